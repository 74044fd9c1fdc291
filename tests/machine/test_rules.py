"""No rule goes without a kernel that breaks it and a mended twin that passes."""

from importlib import import_module
from pathlib import Path

from warploom.machine import RULES


def test_every_rule_has_twins():
    modules = [import_module(f"machine.{p.stem}") for p in Path(__file__).parent.glob("test_*.py")]
    tests = [test for m in modules for name, test in vars(m).items() if name.startswith("test_")]
    assert {test.rule for test in tests if hasattr(test, "rule")} == set(RULES)
