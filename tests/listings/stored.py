"""Compares generated text with a stored file.

SOFTWARP_LISTINGS_DIR names a directory that also gets the actual text, and
SOFTWARP_REFRESH_LISTINGS=1 replaces the stored file.
"""

import difflib
import os
from pathlib import Path

import pytest


def check_listing(stored, actual):
    if directory := os.environ.get("SOFTWARP_LISTINGS_DIR"):
        Path(directory).mkdir(parents=True, exist_ok=True)
        Path(directory, stored.name).write_text(actual)
    if os.environ.get("SOFTWARP_REFRESH_LISTINGS", "0") not in ("", "0"):
        stored.write_text(actual)
    expected = stored.read_text() if stored.exists() else ""
    if actual != expected:
        lines = expected.splitlines(), actual.splitlines()
        diff = "\n".join(difflib.unified_diff(*lines, stored.name, "actual", lineterm=""))
        pytest.fail(f"{diff}\nSet SOFTWARP_REFRESH_LISTINGS=1 to accept this.", pytrace=False)
