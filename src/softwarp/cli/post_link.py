"""softwarp post-link"""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from softwarp.cli._shared import write_output
from softwarp.compiler.post_link import DeviceImage, Options, post_link
from softwarp.compiler.sources import read_source

_MODES = {"native": "native", "emulation": "emulation", "rt": "native", "default": "emulation"}
_DEFAULT_IMAGES = "generate-device-image-default-spec-consts"


class _LlvmFlags(click.Command):
    """As in LLVM's tools, a flag has one dash or two, and short flags are never run together."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = {name: option for option in self.get_params(ctx) for name in option.opts}
        spelled: list[str] = []
        words = iter(args)
        for word in words:
            if word == "--":
                spelled += [word, *words]
            elif word == "-" or not word.startswith("-"):
                spelled.append(word)
            else:
                name, equals, value = word.partition("=")
                flag = name[1:] if name.startswith("--") else name
                if flag not in options:
                    raise click.UsageError(f"the flag {name} is not supported", ctx)
                takes_value = not getattr(options[flag], "is_flag", False)
                if takes_value and not equals:
                    value = next(words, "")
                if takes_value != bool(value):
                    need = "needs a value" if takes_value else "takes no value"
                    raise click.UsageError(f"the flag {name} {need}", ctx)
                spelled += [flag, value] if takes_value else [flag]
        return super().parse_args(ctx, spelled)


@click.command(cls=_LlvmFlags, context_settings={"help_option_names": ["-h", "-help"]})
@click.argument("file", default="-")
@click.option(
    "-spec-const",
    "mode",
    type=click.Choice(list(_MODES)),
    help="Lower constants to SPIR-V's (native, once rt) or to loads (emulation, once default).",
)
@click.option(
    "-split", type=click.Choice(["auto", "source", "kernel"]), help="Make several images."
)
@click.option("-properties", is_flag=True, help="Write a .prop file for each image.")
@click.option("-symbols", is_flag=True, help="Write a .sym file for each image.")
@click.option("-S", "as_text", is_flag=True, help="Write IR as text, not as bitcode.")
@click.option("-ir-output-only", "whole", is_flag=True, help="Write one module, and no table.")
@click.option(f"-{_DEFAULT_IMAGES}", "default_images", is_flag=True, help="Add folded images.")
@click.option("-o", "outputs", multiple=True, metavar="FILE", help="[default: NAME.files]")
def command(
    file: str,
    mode: str | None,
    split: str | None,
    properties: bool,
    symbols: bool,
    as_text: bool,
    whole: bool,
    default_images: bool,
    outputs: Sequence[str],
) -> None:
    """Lower the specialization constants of SYCL device IR, with the flags of sycl-post-link."""
    if not (mode or split or properties or symbols):
        raise click.UsageError("nothing to do; give -spec-const, -split, -properties or -symbols")
    for_tables = {
        f"split={split}": split in ("source", "kernel"),
        "properties": properties,
        "symbols": symbols,
        _DEFAULT_IMAGES: default_images,
    }
    for flag, is_given in for_tables.items():
        if whole and is_given:
            raise click.UsageError(f"-{flag} cannot be used with -ir-output-only")
    output = _output(outputs, file, whole)
    source = sys.stdin.buffer.read() if file == "-" else read_source(Path(file))
    options = Options(_MODES.get(mode or ""), split, as_text, default_images)
    images = post_link(source, "<stdin>" if file == "-" else file, options, whole)
    columns = {"Code": ".ll" if as_text else ".bc"}
    columns |= {"Properties": ".prop"} if properties else {}
    columns |= {"Symbols": ".sym"} if symbols else {}
    files = {output: images[0].code} if whole else _table_files(output, images, columns)
    for path in files:
        if file != "-" and os.path.exists(path) and os.path.samefile(path, file):
            raise click.UsageError(f"the output {path} would replace the input")
    for path, data in files.items():
        write_output(Path(path), data)


def _output(outputs: Sequence[str], file: str, whole: bool) -> str:
    if len(outputs) > 1:
        raise click.UsageError("only one -o is supported")
    output = outputs[0] if outputs else Path(file).stem + (".out" if whole else ".files")
    target, comma, _ = output.partition(",")
    if comma and target.startswith(("intel_", "nvidia_gpu_", "amd_gpu_", "spir64")):
        raise click.UsageError(f"-o {target},FILE is not supported: images are not filtered")
    if not whole and ("|" in output or "\n" in output):
        raise click.UsageError("a file table cannot list a path with '|' or a line break")
    return output


def _table_files(
    table: str, images: list[DeviceImage], columns: dict[str, str]
) -> dict[str, bytes]:
    """The contents of each file by its path, the table last."""
    stem = os.path.splitext(table)[0]
    files: dict[str, bytes] = {}
    rows = [f"[{'|'.join(columns)}]"]
    for number, image in enumerate(images):
        row = {f"{stem}_{number}{end}": getattr(image, key.lower()) for key, end in columns.items()}
        files |= row
        rows.append("|".join(row))
    return {**files, table: os.fsencode("".join(f"{row}\n" for row in rows))}
