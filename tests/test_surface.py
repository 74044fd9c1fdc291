"""The public interface is what `surface.txt` lists, so that any change to it shows in a diff."""

import re
import subprocess
import sys

import pytest
import surface


@pytest.fixture(scope="module")
def lines():
    """What is listed, and what is there in a process whose classes the alias has not added to."""
    command = [sys.executable, "-c", "import surface; print(*surface.listing(), sep='\\n')"]
    present = subprocess.check_output(command, cwd=surface.LISTING.parent, text=True)
    return set(surface.LISTING.read_text("utf-8").splitlines()), set(present.splitlines())


def test_nothing_public_is_removed_or_changed(lines):
    listed, present = lines
    broken = sorted(listed - present)
    assert not broken, "programs may rely on these; if the break is meant, run `make surface`"


def test_nothing_becomes_public_by_accident(lines):
    listed, present = lines
    assert not sorted(present - listed), "hide these, or list them with `make surface`"


def test_no_public_name_is_also_that_of_a_module(lines):
    """To import the module would put it in the name's place."""
    names = {re.match(r"[\w.]*", line)[0] for line in lines[0] if not line.endswith(": module")}
    paths = [surface.PACKAGE.parent.joinpath(*name.split(".")) for name in names if "." in name]
    assert [path for path in paths if path.is_dir() or path.with_suffix(".py").exists()] == []
