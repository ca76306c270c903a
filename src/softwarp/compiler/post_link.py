"""What Intel's ``sycl-post-link`` does for specialization constants: split, lower, describe."""

from dataclasses import dataclass
from typing import NamedTuple

from softwarp.compiler.child import isolated, naming
from softwarp.compiler.llvm_input import read_input
from softwarp.compiler.sycl_properties import property_file
from softwarp.ir.llvm import Unit
from softwarp.ir.model import Function, Global, Module
from softwarp.ir.printer import print_module
from softwarp.ir.reader import BITCODE_MAGICS, read_unit
from softwarp.passes.rewriting import keep_only
from softwarp.passes.spec_constants import find_reads
from softwarp.passes.specialize import Lowered, fold_reads, lower_to_loads, lower_to_spirv
from softwarp.passes.sycl_split import group_entry_points, shared_variables, view_of

_LOWERINGS = {"native": lower_to_spirv, "emulation": lower_to_loads}


@dataclass(frozen=True)
class Options:
    mode: str | None = None  # "native" or "emulation"
    split: str | None = None  # "auto", "source" or "kernel"
    as_text: bool = False
    # Whether an image with constants is followed by a copy that has their defaults folded in.
    default_images: bool = False


class DeviceImage(NamedTuple):
    code: bytes
    properties: bytes
    symbols: bytes


def post_link(source: bytes, name: str, options: Options, whole: bool = False) -> list[DeviceImage]:
    """With `whole`, there is one image whatever the `split`."""
    return isolated(_post_link, source, name, options, whole, name=name)


def _post_link(source: bytes, name: str, options: Options, whole: bool) -> list[DeviceImage]:
    module = read_input(source, name)
    as_parsed = not options.split and not source.startswith(BITCODE_MAGICS)
    images = []
    with naming(name):
        for group in group_entry_points(module, None if whole else options.split):
            part, entries = _extract(module, group)
            reads = find_reads(part, as_parsed)
            lowered = _LOWERINGS[options.mode](part, reads) if options.mode else None
            images.append(_image(part, entries, options, lowered))
            if options.default_images and reads:
                part, entries = _extract(module, group)
                fold_reads(part, find_reads(part), {})
                kernels = [entry for entry in entries if entry.convention == "spir_kernel"]
                images.append(_image(part, kernels, options, None, has_defaults_folded=True))
    return images


def _extract(module: Module, group: list[Function]) -> tuple[Module, list[Function]]:
    """A copy of what the entry points in `group` use, and those entry points in the copy."""
    roots: list[Global] = [*group, *shared_variables(module)]
    part = read_unit(Unit(print_module(view_of(module, roots) if group else module)))
    entries = [part.functions[entry.name] for entry in group]
    if entries:
        keep_only(part, [*entries, *shared_variables(part)])
    return part, entries


def _image(
    module: Module,
    entries: list[Function],
    options: Options,
    lowered: Lowered | None,
    has_defaults_folded: bool = False,
) -> DeviceImage:
    unit = Unit(print_module(module))
    properties = property_file(module, entries, lowered, bool(options.split), has_defaults_folded)
    symbols = "".join(f"{entry.name}\n" for entry in entries)
    return DeviceImage(
        str(unit).encode() if options.as_text else unit.bitcode(),
        properties.encode(errors="surrogateescape"),
        symbols.encode(errors="surrogateescape"),
    )
