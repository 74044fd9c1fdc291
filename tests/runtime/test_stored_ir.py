"""IR that has been stored is the IR that was traced."""

import dataclasses
import pkgutil
import re
import sys
from importlib import import_module

import pytest
from runtime.programs import Ptx, host, kernel, prefetching, scale, use

from warploom import ir, isa
from warploom.runtime import CompileOptions, Executable, stored_ir
from warploom.runtime.archive import Archive
from warploom.runtime.saving import SavedExecutable, save


def kinds_of(base):
    for kind in base.__subclasses__():
        yield kind
        yield from kinds_of(kind)


def test_no_instruction_has_a_field_that_is_not_data():
    for module in pkgutil.walk_packages(isa.__path__, f"{isa.__name__}."):
        import_module(module.name)
    for kind in kinds_of(ir.Operation):
        if kind.__module__.startswith("warploom.") and dataclasses.is_dataclass(kind):
            for field in dataclasses.fields(kind):
                assert not re.search(r"\b(Any|object|Callable|set|bytes)\b", field.type), kind


@pytest.mark.parametrize("make", [scale, prefetching])
def test_it_gives_the_same_code_and_the_same_plan(make):
    program = make()
    read = Executable(stored_ir.from_bytes(stored_ir.to_bytes(program.function)))
    assert [each.cuda for each in read.kernels] == [each.cuda for each in program.kernels]
    assert read.outline.to_bytes() == program.outline.to_bytes()


def test_a_users_instruction_is_found_but_never_imported(monkeypatch):
    def body(number):
        with kernel():
            use(number)

    data = stored_ir.to_bytes(host([ir.S32], body).function)
    assert "Ptx" in Executable(stored_ir.from_bytes(data)).kernels[0].ir
    monkeypatch.delitem(sys.modules, Ptx.__module__)
    with pytest.raises(ValueError, match="programs:Ptx, which this program has not defined"):
        stored_ir.from_bytes(data)


def test_ir_that_is_not_data_leaves_only_the_machine_code():
    class Local(Ptx):
        pass

    def body():
        with kernel():
            Local()()

    program = host([], body)
    with pytest.raises(TypeError, match=r"program can't be saved: its code holds a .*Local"):
        save(program, machine_code=False)
    saved = SavedExecutable(Archive.from_bytes(save(program).to_bytes()))
    assert saved.launch_plan.kernels[0].cubin == program.kernels[0].cubin
    with pytest.raises(ValueError, match=r"can't be simulated, since its code holds a .*Local"):
        saved.kernels  # noqa: B018


def test_a_saved_function_dumps_no_files_where_it_is_loaded(tmp_path):
    options = CompileOptions(2, keep_ptx=True, keep_cubin=True, keep_sass=True, dump_dir=tmp_path)
    saved = SavedExecutable(save(scale(options=options), machine_code=False))
    assert saved.options == CompileOptions(2)
