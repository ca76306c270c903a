"""Damaged modules give an error with a place, or else valid IR. They never give a traceback."""

import random
import re
from pathlib import Path

import pytest

from ptx.snippets import lift
from softwarp import ptx
from softwarp.errors import CompileError

INPUTS = sorted(Path(__file__).parents[1].glob("listings/*.ptx"))
TOKEN = re.compile(r"\.?[\w$%]+|\S")
ODD_TOKENS = (
    *[
        "_",
        "!",
        "-",
        "|",
        "{",
        "}",
        "[",
        "]",
        "(",
        ")",
        ",",
        ";",
        ":",
        "@",
        "<",
        ">",
        "=",
        '"',
        "/*",
        ".x",
        ".v2",
        ".pred",
        ".b128",
        ".reg",
        ".param",
        ".extern",
        "é",
        "\x00",
    ],
    *("0", "-1", "1.5", "0f7FC00000", "1<<63", "9" * 30, "%tid", "%clock64", "{1, 2}", "[0]", "[]"),
)


def damaged(text, rng):
    tokens = list(TOKEN.finditer(text))
    victim, other = rng.choice(tokens), rng.choice(tokens)[0]
    alike = rng.choice(
        [token[0] for token in tokens if (token[0][0] == ".") == (victim[0][0] == ".")]
    )
    odd = rng.choice(ODD_TOKENS)
    new = rng.choice(("", other, alike, alike, alike, odd, odd, f"{victim[0]} {odd}"))
    return text[: victim.start()] + new + text[victim.end() :]


def outcome(text):
    try:
        program = ptx.read(text, "k.ptx")
        assert program.functions is not None
        for name in program.kernels:
            lift(program, name)
    except CompileError as error:
        assert re.fullmatch(r"k\.ptx:\d+:\d+: error: .+\n.*\n +\^~*", str(error))
        return "refused"
    return "lifted"


@pytest.mark.parametrize("path", INPUTS, ids=lambda path: path.stem)
def test_damage(path):
    rng, text = random.Random(path.stem), re.sub("//.*", "", path.read_text())
    outcomes = {outcome(damaged(text, rng)) for _ in range(120)}
    assert outcomes == {"refused", "lifted"}
