"""Writes IR in the shape that Intel's SYCL compiler gives it."""

import re
import struct

from softwarp.compiler import post_link

HEADING = 'target triple = "spir64_x86_64-unknown-unknown"\n'
GENERIC, GLOBAL = "ptr addrspace(4)", "ptr addrspace(1)"
SCALAR_READER = "_Z37__sycl_getScalar2020SpecConstantValue"
COMPOSITE_READER = "_Z40__sycl_getComposite2020SpecConstantValue"
_ALPHABET = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"


class Constant:
    """A `specialization_id`. `default` is typed, since its type may differ from the constant's."""

    def __init__(self, name, type, default, symbol=None, tag=None):
        self.type, self.default = type, default
        self.symbol = symbol or f"_ZL{len(name)}{name}"
        self.id = f"uid1___{self.symbol}"
        self.is_scalar = bool(re.fullmatch(r"i\d+|float|double", type))
        base = SCALAR_READER if self.is_scalar else COMPOSITE_READER
        self.reader = f'@"{base}I{tag or type.replace("%", "")}E"'

    def variables(self):
        held, value = self.default
        holder = "zeroinitializer" if value == "zeroinitializer" else f"{{ {held} {value} }}"
        text = f'[{len(self.id) + 1} x i8] c"{self.id}\\00"'
        return (
            f"@{self.symbol}.id = private addrspace(4) constant {text}\n"
            f"@{self.symbol} = internal addrspace(1) constant {{ {held} }} {holder}\n"
        )

    def declaration(self):
        three = ", ".join([GENERIC] * 3)
        if self.is_scalar:
            return f"declare {self.type} {self.reader}({three})\n"
        return f"declare void {self.reader}({GENERIC} sret({self.type}), {three})\n"

    def read_into(self, pointer, buffer="%buffer", id=None):
        """Instructions that store the constant at the generic `pointer`."""
        holder = f"addrspacecast ({GLOBAL} @{self.symbol} to {GENERIC})"
        operands = f"{GENERIC} {id or f'@{self.symbol}.id'}, {GENERIC} {holder}, {GENERIC} {buffer}"
        if not self.is_scalar:
            return f"call void {self.reader}({GENERIC} sret({self.type}) {pointer}, {operands})\n"
        stored, cast = ("i8", "zext") if self.type == "i1" else (self.type, "bitcast")
        return (
            f"{pointer}.value = call {self.type} {self.reader}({operands})\n"
            f"{pointer}.stored = {cast} {self.type} {pointer}.value to {stored}\n"
            f"store {stored} {pointer}.stored, {GENERIC} {pointer}\n"
        )


def scalar(name, type, default, **options):
    return Constant(name, type, ("i8" if type == "i1" else type, default), **options)


def reading_kernel(name, constants, stride=64, suffix=""):
    """A kernel that stores each of `constants` in its own `stride` bytes of the output."""
    body = "".join(
        f"%at{n} = getelementptr i8, {GENERIC} %base, i64 {n * stride}\n" + c.read_into(f"%at{n}")
        for n, c in enumerate(constants)
    )
    return f"""define spir_kernel void @{name}({GLOBAL} %out, {GLOBAL} align 1 %hidden) {suffix} {{
        %base = addrspacecast {GLOBAL} %out to {GENERIC}
        %buffer = addrspacecast {GLOBAL} %hidden to {GENERIC}
        {body}
        ret void
    }}
    """


def program(constants, *functions):
    declarations = dict.fromkeys(constant.declaration() for constant in constants)
    return "".join([HEADING, *(c.variables() for c in constants), *functions, *declarations])


def with_declarations(text):
    """`text`, and a declaration of each builtin that it calls. One name may have many types."""
    declarations = {}

    def declare(call):
        result, name, operands = call.groups()
        types = ", ".join(x.rpartition(" ")[0] for x in operands.split(", ") if x)
        suffix = re.sub(r"\W", "", types + result)
        symbol = f"_Z{len(name)}{name}{suffix}"
        declarations[symbol] = f"declare {result} @{symbol}({types})\n"
        return f"call {result} @{symbol}({operands})"

    body = re.sub(r"call (.+?) @(__spirv_\w+)\((.*)\)", declare, text)
    return HEADING + body + "".join(declarations.values())


def saved(folder, text, name="kernel.ll"):
    path = folder / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def images(text, mode, split="auto", **options):
    """What post-link makes of `text`, without the cost of a child process."""
    settings = post_link.Options(mode, split, as_text=True, **options)
    return post_link._post_link(text.encode(), "kernel.ll", settings, False)


def properties(image):
    """The sets of a property file, with each byte array decoded."""
    sets = {}
    for line in image.properties.decode().splitlines():
        if line.startswith("["):
            entries = sets[line[6:-1]] = {}
            continue
        key, kind, value = re.fullmatch(r"(.*)=([12])\|(.*)", line).groups()
        entries[key] = int(value) if kind == "1" else _decode(value)
    return sets


def _decode(text):
    number = sum(_ALPHABET.index(digit) << 6 * place for place, digit in enumerate(text))
    size = (number & (1 << 64) - 1) // 8
    assert len(text) == -(-8 * (8 + size) // 6)
    return (number >> 64).to_bytes(size, "little")


def descriptors(image):
    entries = properties(image)["specialization constants"]
    return {id: list(struct.iter_unpack("<3I", data)) for id, data in entries.items()}


def defaults(image):
    return properties(image)["specialization constants default values"]["all"]
