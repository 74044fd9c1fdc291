from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

import cutlass
import pytest
from cutlass.cute.nvgpu import tcgen05, warp

from warploom import CompileError
from warploom.compat.refused import REFUSED
from warploom.compat.spellings import RENAMED

# What quack, FlashAttention, flashinfer and cudnn-frontend use beyond NVIDIA's examples.
LIBRARY_NAMES = Path(__file__).with_name("library_names.txt").read_text().split()


def found(name):
    return resolve_name(f"cutlass.{name}")


def test_every_name_that_the_libraries_use_is_there():
    names = [*(name.removeprefix("cutlass.") for name in LIBRARY_NAMES), *RENAMED]
    names.remove("base_dsl.runtime.cuda.cuda")  # It needs cuda.bindings.
    missing = []
    for name in names:
        try:
            found(name)
        except AttributeError:
            missing.append(name)
    assert len(LIBRARY_NAMES) > 200
    assert missing == []


def test_a_refused_name_says_why_when_it_is_called():
    for name, lack in REFUSED.items():
        with pytest.raises(CompileError) as caught:
            found(name)(1, loc=None)
        assert f"`cutlass.{name}` can't be used: {lack.cause}" in str(caught.value)
        assert caught.value.location.filename == __file__


def test_a_refused_class_can_be_subclassed_but_not_made():
    @dataclass(frozen=True)
    class Wider(warp.MmaMXF8F6F4Op):
        extra: int

    assert not isinstance(1, Wider | warp.MmaMXF8Op)
    with pytest.raises(CompileError, match=r"MmaMXF8F6F4Op.*sm_120"):
        Wider(1)


def test_a_member_of_a_refused_name_may_be_a_default_but_decides_nothing():
    member = tcgen05.CollectorOp.FILL
    assert member is tcgen05.CollectorOp.FILL
    for use in (bool, lambda x: 1 in x, lambda x: x[0], lambda x: x()):
        with pytest.raises(CompileError, match=r"CollectorOp\.FILL.*sm_107"):
            use(member)


def test_a_private_part_can_be_patched(monkeypatch):
    from cutlass.base_dsl.ast_preprocessor import DSLPreprocessor

    assert not hasattr(DSLPreprocessor, "_is_patched")
    monkeypatch.setattr(DSLPreprocessor, "visit_If", len)
    assert DSLPreprocessor.visit_If is len


def test_a_numeric_type_of_a_program_is_refused():
    from cutlass.base_dsl.typing import FloatMeta

    assert isinstance(cutlass.Float16, FloatMeta)
    assert not isinstance(cutlass.Int32, FloatMeta)
    with pytest.raises(CompileError, match="Complex can't be defined"):

        class Complex(cutlass.Float32, metaclass=FloatMeta, width=64):
            pass


def test_a_class_that_overrides_a_hook_is_refused_when_it_is_made():
    from cutlass.experimental.task_scheduling.task import Task

    class Hooked(Task):
        def _run_task_body_impl(self, work_tile):
            pass

    with pytest.raises(CompileError, match=r"Task\._run_task_body_impl.*task scheduler"):
        Hooked()
