import subprocess
import sys

import pytest

import warploom

PROGRAM = """
import sys

def loaded():
    heavy = {"numpy", "ml_dtypes", "rich", "typer", "torch", "cuda"} & set(sys.modules)
    own = {name.split(".")[1] for name in sys.modules if name.startswith("warploom.")}
    return heavy | own

import warploom
assert loaded() == {"lazy"}, loaded()
assert set(warploom.__all__) <= set(dir(warploom))
assert loaded() == {"lazy"}, loaded()

warploom.RaceError, warploom.layout.Layout
assert loaded() == {"lazy", "environment", "errors", "locations", "layout"}, loaded()

from warploom import cute

@cute.jit
def clamp(x: int):
    if x > 3:
        x = warploom.min(x, 3)  # A name that is loaded in a run-time branch is no change of state.
    return x

assert not loaded() & {"operators", "kernels", "torch", "cuda", "rich", "typer"}, loaded()
assert clamp(warploom.Int32(5)) == 3
"""


def test_only_what_is_used_is_imported(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    subprocess.run([sys.executable, tmp_path / "program.py"], check=True)


def test_a_star_imports_every_name():
    names = {}
    exec("from warploom import *", names)
    assert set(names) - {"__builtins__"} == set(warploom.__all__)
    assert names["max"] is warploom.frontend.control.expressions.max_


@pytest.mark.parametrize("name", ["absent", "__main__"])
def test_other_names_are_missing(name):
    assert not hasattr(warploom, name)
