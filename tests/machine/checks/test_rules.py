"""No rule goes without a kernel that breaks it and a mended twin that passes."""

from importlib import import_module
from pathlib import Path

from warploom.machine import RULES


def test_every_rule_has_twins():
    root = Path(__file__).parents[2]
    paths = [path.relative_to(root) for path in root.glob("machine/**/test_*.py")]
    modules = [import_module(".".join(path.with_suffix("").parts)) for path in paths]
    tests = [test for m in modules for name, test in vars(m).items() if name.startswith("test_")]
    assert {test.rule for test in tests if hasattr(test, "rule")} == set(RULES)
