"""Every instruction is run by a test that takes `device` or `blackwell`, and so runs on a GPU."""

import ast
import importlib
import operator
import pkgutil
import re
from pathlib import Path

import pytest
from isa.agreement import Case, check

from warploom import isa
from warploom.ir import F32, S32
from warploom.isa.arithmetic import Add, Neg
from warploom.isa.instruction import Instruction

NEVER_ON_A_GPU = {
    "AssertFail": "it would leave the process without a usable CUDA context",
    "Breakpoint": "with no debugger it would leave the process without a usable CUDA context",
    "LoadReduceTmem": "only sm_103 and sm_110 have it, and no fixture offers those",
    "Trap": "it would leave the process without a usable CUDA context",
    "UnknownStatement": "only the simulator makes it",
}


def _instructions(kind=Instruction):
    """Yield the classes that are instructions themselves, not only bases of others."""
    heirs = [heir for heir in kind.__subclasses__() if heir.__module__.startswith(isa.__name__)]
    if not heirs or (kind is not Instruction and {"ptx", "execute"} <= set(vars(kind))):
        yield kind
    for heir in heirs:
        yield from _instructions(heir)


def _names_run_on_a_device(path):
    """Return what a file's device tests mention, and the definitions that they mention in turn."""
    definitions, pending, names = {}, [], set()
    for node in ast.parse(path.read_text()).body:
        if isinstance(node, ast.Assign):
            definitions[ast.unparse(node.targets[0])] = node
        elif isinstance(node, ast.FunctionDef):
            definitions[node.name] = node
            fixtures = {arg.arg for arg in node.args.args}
            if node.name.startswith("test_") and fixtures & {"device", "blackwell"}:
                pending.append(node)
    while pending:
        for node in ast.walk(pending.pop()):
            name = getattr(node, "id", None) or getattr(node, "attr", None)
            if name not in names:
                names.add(name)
                pending += [definitions[name]] if name in definitions else []
    return names


def test_every_instruction_has_an_agreement_case():
    for module in pkgutil.walk_packages(isa.__path__, f"{isa.__name__}."):
        importlib.import_module(module.name)
    tested = set().union(*map(_names_run_on_a_device, Path(__file__).parent.glob("test_*.py")))
    for path in Path(__file__).parents[1].rglob("test_*.py"):
        for names in re.findall(r"^@pytest.mark.runs\((.*)\)$", path.read_text("utf-8"), re.M):
            tested.update(re.findall(r"\w+", names))
    every = {kind.__name__ for kind in _instructions() if kind.runs_on_device is not False}
    assert {"Add", "Reduce", "Wgmma", *NEVER_ON_A_GPU} <= every
    assert sorted(every - tested - set(NEVER_ON_A_GPU)) == []


@pytest.mark.parametrize(
    "case",
    [
        Case(Add(S32), operator.or_),
        Case(Neg(F32), lambda x: 0 - x),  # Only the sign of zero is wrong.
        Case(Neg(F32), lambda x: x * -1.000001, ulps=4),
    ],
)
def test_a_disagreement_is_noticed(simulator, case):
    with pytest.raises(AssertionError, match="expected"):
        check(simulator, [case])
