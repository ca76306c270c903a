"""The property file that tells Intel's SYCL runtime about a device image."""

import base64
import re
import struct
from collections.abc import Iterable

from softwarp.ir.model import Function, Module
from softwarp.passes.specialize import Lowered
from softwarp.passes.sycl_split import attribute, numbers_of, strings_of, used_by

Properties = dict[str, int | bytes]

_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_ALPHABET = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
_REVERSED_DIGITS = bytes.maketrans(
    _ALPHABET, bytes(_ALPHABET[_REVERSED_BITS[digit] >> 2] for digit in range(64))
)

_REAL = (
    "a?(sin|cos|tan)h?|atan2|exp(2|m1)?|log(2|10|1p|b)?|ilogb|pow|sqrt|cbrt|hypot|erfc?|[lt]gamma"
    "|fmod|remainder|remquo|nextafter|fdim|fma|frexp|ldexp|modf|scalbn"
)
_COMPLEX = "c(a?(sin|cos|tan)h?|abs|arg|real|imag|exp|log|pow|sqrt|proj|polar)"
# The bit of the fallback library that defines each __devicelib_ function. The first match counts.
_LIBRARIES = {
    "assert_fail": 1,
    f"({_REAL})f|l{{0,2}}(abs|div)": 2,
    _REAL: 4,
    f"{_COMPLEX}f|__(mul|div)sc3": 8,
    f"{_COMPLEX}|__(mul|div)dc3": 16,
    "mem(cpy|set|cmp)": 32,
    r"imf_\w*(bf16|bfloat16)\w*": 256,
    r"imf_(\w*double\w*|d(add|sub|mul|div|rcp)_r.|(fma|sqrt)_r.|floor|ceil|trunc|rint|nearbyint"
    r"|r?sqrt|inv|fabs|fma|fmax|fmin|copysign|exp10|rcp64h)": 128,
    r"imf_\w+": 64,
}
_GROUP_SIZE = "reqd_work_group_size_uint64_t"
_NO_ARGUMENT = 0xFFFFFFFF


def encode(data: bytes) -> str:
    """The size in bits and then the data, in a base64 that takes bits from the low end."""
    payload = (struct.pack("<Q", 8 * len(data)) + data).translate(_REVERSED_BITS)
    return base64.b64encode(payload).rstrip(b"=").translate(_REVERSED_DIGITS).decode()


def property_file(
    module: Module,
    entries: list[Function],
    lowered: Lowered | None,
    is_split: bool,
    has_defaults_folded: bool,
) -> str:
    descriptors = lowered.descriptors if lowered else {}
    sets: dict[str, Properties] = {
        "devicelib req mask": {"DeviceLibReqMask": _library_mask(module)},
        "device requirements": dict(sorted(_requirements(module, entries).items())),
        "specialization constants": {
            id: _packed("I", (number for piece in pieces for number in piece))
            for id, pieces in descriptors.items()
        },
        "specialization constants default values": (
            {"all": lowered.defaults} if lowered and descriptors else {}
        ),
        "misc properties": _settings(entries),
        "assert used": {kernel.name: 1 for kernel in _asserting(module, entries)},
        "implicit local arg": {
            entry.name: _implicit_argument(entry)
            for entry in entries
            if attribute(entry, "sycl-work-group-static") is not None
        },
    }
    if not is_split:  # the kernels may then disagree
        sets["device requirements"].pop(_GROUP_SIZE, None)
    if has_defaults_folded:
        sets["misc properties"]["specConstsReplacedWithDefault"] = 1
    lines = []
    for title, properties in sets.items():
        lines += [f"[SYCL/{title}]"] if properties else []
        for key, value in properties.items():
            lines.append(
                f"{key}=1|{value}" if isinstance(value, int) else f"{key}=2|{encode(value)}"
            )
    return "".join(f"{line}\n" for line in lines)


def _packed(code: str, numbers: Iterable[int]) -> bytes:
    size = struct.calcsize(code)
    return b"".join((number % (1 << 8 * size)).to_bytes(size, "little") for number in numbers)


def _library_mask(module: Module) -> int:
    mask = 0
    for name, function in module.functions.items():
        if name.startswith("__devicelib_") and not function.blocks:
            short = name.removeprefix("__devicelib_")
            mask |= next(
                (bit for names, bit in _LIBRARIES.items() if re.fullmatch(names, short)), 0
            )
    return mask


def _requirements(module: Module, entries: list[Function]) -> Properties:
    functions = module.functions.values()

    def union(name: str) -> list[int]:
        return sorted({n for function in functions for n in numbers_of(function, name) if n >= 0})

    def first(name: str, owners: Iterable[Function]) -> list[int]:
        return next(filter(None, (numbers_of(owner, name) for owner in owners)), [])

    found: Properties = {"aspects": _packed("I", union("sycl_used_aspects"))}
    if targets := union("sycl_fixed_targets"):
        found["fixed_target"] = _packed("I", targets)
    if sizes := first("reqd_work_group_size", functions):
        found[_GROUP_SIZE] = _packed("Q", sizes)
    if dimensions := first("work_group_num_dim", functions):
        found["work_group_num_dim"] = dimensions[0]
    if width := first("intel_reqd_sub_group_size", entries):
        found["reqd_sub_group_size"] = width[0]
    for function in functions:
        for key in ("joint_matrix", "joint_matrix_mad"):
            for text in filter(None, strings_of(function, f"sycl_{key}")[:1]):
                found[key] = text.encode(errors="surrogateescape")
    return found


def _settings(entries: list[Function]) -> Properties:
    keys = {name: name for name in ("sycl-register-alloc-mode", "sycl-grf-size")}
    found: Properties = {}
    for name, key in {**keys, "sycl-optlevel": "optLevel"}.items():
        values = (attribute(entry, name) or "" for entry in entries)
        if value := next(filter(str.isdecimal, values), ""):
            found[key] = int(value)
    return found


def _implicit_argument(kernel: Function) -> int:
    """Which argument points to the work-group's scratch memory."""
    marks = ['"sycl-implicit-local-arg"' in argument.attributes for argument in kernel.arguments]
    return marks.index(True) if True in marks else _NO_ARGUMENT


def _asserting(module: Module, entries: list[Function]) -> list[Function]:
    handler = module.functions.get("__devicelib_assert_fail")
    kernels = [entry for entry in entries if handler and entry.convention == "spir_kernel"]
    return [kernel for kernel in kernels if handler in used_by(kernel)]
