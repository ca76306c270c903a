"""softwarp opt"""

import sys
from pathlib import Path

import click

from softwarp.cli._shared import write_output
from softwarp.compiler.llvm_input import PASSES, run_passes
from softwarp.compiler.sources import read_source


@click.command()
@click.argument("file", default="-")
@click.option(
    "--pass",
    "passes",
    multiple=True,
    required=True,
    type=click.Choice(list(PASSES)),
    help="Several run in the order given.",
)
@click.option("-o", "output", type=click.Path(path_type=Path), help="[default: standard output]")
def command(file: str, passes: tuple[str, ...], output: Path | None) -> None:
    """Run a pass on LLVM IR or bitcode, and print the IR. FILE is standard input by default."""
    if file == "-":
        source, name = sys.stdin.buffer.read(), "<stdin>"
    else:
        source, name = read_source(Path(file)), file
    write_output(output, run_passes(source, name, list(passes)))
