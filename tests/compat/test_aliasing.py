import functools
import importlib
import runpy
import sys
from pathlib import Path
from types import ModuleType

import cutlass
import pytest

import warploom
from warploom import compat

# What real programs for Ampere, Hopper and Blackwell use.
NAMES = Path(__file__).with_name("names.txt").read_text().split()


def test_every_name_that_real_programs_use_resolves():
    missing = []
    for name in NAMES:
        try:
            functools.reduce(getattr, name.split(".")[1:], cutlass)
        except AttributeError:
            missing.append(name)
    assert len(NAMES) > 300
    assert missing == []


@pytest.mark.parametrize("name", ["", ".cute", ".cute.nvgpu.cpasync", ".cute.testing", ".utils"])
def test_a_module_is_the_same_under_both_names(name):
    module = importlib.import_module(f"cutlass{name}")
    assert module is importlib.import_module(f"warploom{name}")
    assert module.__spec__.name == module.__name__
    assert module.__name__.startswith("warploom")


def test_legacy_modules_can_be_imported_in_every_way():
    import cutlass._mlir.dialects.llvm as llvm
    from cutlass._mlir import dialects
    from cutlass.base_dsl.common import DSLRuntimeError
    from cutlass.cute.core import make_layout
    from cutlass.cute.typing import Int32

    assert dialects.llvm is llvm
    assert (Int32, make_layout) == (warploom.Int32, warploom.cute.make_layout)
    assert issubclass(warploom.CompileError, DSLRuntimeError)


@pytest.mark.parametrize(
    ("statement", "error", "name"),
    [
        ("import cutlass.absent.deeper", ModuleNotFoundError, "cutlass.absent"),
        ("from cutlass.cute import absent", ImportError, "cutlass.cute.absent"),
        ("from cutlass.cutlass_dsl import absent", ImportError, "cutlass.cutlass_dsl.absent"),
        ("cutlass.cute.arch.absent", AttributeError, "cutlass.cute.arch.absent"),
        (
            "cutlass._mlir.dialects.nvvm.absent",
            AttributeError,
            "cutlass._mlir.dialects.nvvm.absent",
        ),
    ],
)
def test_what_is_lacking_is_named(statement, error, name):
    with pytest.raises(error, match=f"warploom.* has no `{name}`"):
        exec(statement, {"cutlass": cutlass})


def test_installing_again_changes_nothing():
    finders = list(sys.meta_path)
    compat.install()
    assert sys.meta_path == finders


def test_another_cutlass_is_not_mixed_with_ours(monkeypatch):
    monkeypatch.setitem(sys.modules, "cutlass", ModuleType("cutlass"))
    with pytest.raises(RuntimeError, match="imported already"):
        compat.install()


def test_names_that_are_loaded_on_demand_survive_the_alias(monkeypatch):
    monkeypatch.delitem(vars(warploom), "conv", raising=False)
    assert cutlass.conv is cutlass.operators.conv


def test_a_module_runs_as_a_program_under_its_alias(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["aot_config", "--libs", "--target", "riscv64"])
    with pytest.raises(SystemExit, match="1"):
        runpy.run_module("cutlass.cute.export.aot_config", run_name="__main__")
    assert "the only host target" in capsys.readouterr().err


def test_a_renamed_name_may_be_one_that_its_module_loads_on_demand():
    from cuda.bindings import driver
    from cutlass.base_dsl.runtime import cuda

    assert cuda.cuda is driver


def test_the_spellings_of_the_guide_to_exporting():
    from cuda.bindings import driver
    from cutlass.cute import from_dlpack, runtime
    from cutlass.cute.cuda import CUstream

    assert (CUstream, from_dlpack) == (driver.CUstream, runtime.from_dlpack)
