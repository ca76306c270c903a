"""Divides the entry points of a SYCL module among device images, as Intel's tool does."""

from dataclasses import replace

from softwarp.ir.flow import reachable
from softwarp.ir.model import Constant, Function, Global, Module, Node, Value, Variable
from softwarp.ir.spelling import unquote
from softwarp.passes.rewriting import definitions, parts, parts_and_metadata, split_attributes

_DISCARDABLE = ("private", "internal", "linkonce", "linkonce_odr", "available_externally")


def attribute(function: Function | Variable, name: str) -> str | None:
    """The value of a string attribute. One that has no value gives the empty string."""
    for word in split_attributes(function.attributes):
        key, _, value = word.partition('"=')
        if key.strip('"') == name:
            return unquote(value)
    return None


def operands_of(function: Function, name: str) -> list[Value | str]:
    return dict(function.metadata).get(name, Node()).operands


def numbers_of(function: Function, name: str) -> list[int]:
    """The integers in attached metadata. An aspect may be a pair of its name and its number."""
    operands = operands_of(function, name)
    lasts = [x.operands[-1] if isinstance(x, Node) and x.operands else x for x in operands]
    return [x.signed for x in lasts if isinstance(x, Constant)]


def strings_of(function: Function, name: str) -> list[str]:
    return [unquote(x[1:]) for x in operands_of(function, name) if isinstance(x, str)]


def used_by(function: Value) -> list[Value]:
    """`function` and all that it leads to: instructions, callees and variables."""
    return reachable([function], parts)


def entry_points(module: Module) -> list[Function]:
    """The kernels, and the functions marked ``SYCL_EXTERNAL``."""

    def is_entry(function: Function) -> bool:
        if function.convention in ("spir_kernel", "ptx_kernel", "amdgpu_kernel"):
            return True
        is_builtin = function.name.lstrip("_Z0123456789").startswith(("spirv_", "sycl_", "esimd_"))
        return attribute(function, "sycl-module-id") is not None and not is_builtin

    return list(filter(is_entry, definitions(module)))


def group_entry_points(module: Module, mode: str | None) -> list[list[Function]]:
    """The entry points of each image, for the `mode` auto, source, kernel, or none at all."""
    entries = entry_points(module)
    if not mode or not entries or (mode == "auto" and _has_indirect_calls(module)):
        return [entries]
    groups: dict[str, list[Function]] = {}
    for entry in entries:
        groups.setdefault(entry.name if mode == "kernel" else _category(entry), []).append(entry)
    return [groups[key] for key in sorted(groups, reverse=True)]


def _has_indirect_calls(module: Module) -> bool:
    return any(
        attribute(function, "referenced-indirectly") is not None
        or any(x.op == "call" and not x.callee for x in function.instructions())
        for function in definitions(module)
    )


def _category(entry: Function) -> str:
    """Kernels share an image when they come from one file and ask the same of the device.

    The images are numbered in falling order of this text, so its spelling matters.
    """
    settings = (
        "sycl-module-id",
        "indirectly-callable",
        "sycl-register-alloc-mode",
        "sycl-grf-size",
    )
    sizes = ("reqd_work_group_size", "work_group_num_dim", "intel_reqd_sub_group_size")
    aspects = sorted(number % (1 << 32) for number in numbers_of(entry, "sycl_used_aspects"))

    def listed(items: list[int] | list[str]) -> str:
        return "".join(f"-{item}" for item in items)

    fields = [
        *(attribute(entry, name) for name in settings),
        listed(aspects),
        *(listed(numbers_of(entry, name)) for name in sizes),
        attribute(entry, "sycl-optlevel"),
        *(listed(strings_of(entry, n)) for n in ("sycl_joint_matrix", "sycl_joint_matrix_mad")),
    ]
    return "".join(f"{field or ''}-" for field in fields)


def shared_variables(module: Module) -> list[Variable]:
    """The variables that the host can name, which every image keeps."""
    return [
        variable
        for variable in module.variables.values()
        if variable.initializer
        and variable.linkage not in (*_DISCARDABLE, "appending")
        and attribute(variable, "sycl-device-image-scope") in (None, "false")
    ]


def view_of(module: Module, roots: list[Global]) -> Module:
    """A module with what `roots` and the named metadata lead to. It shares them with `module`."""
    named = [node for nodes in module.metadata.values() for node in nodes]
    used = set(reachable([*roots, *named], parts_and_metadata))
    return replace(
        module,
        variables={name: x for name, x in module.variables.items() if x in used},
        aliases={name: x for name, x in module.aliases.items() if x in used},
        functions={name: x for name, x in module.functions.items() if x in used},
    )
