"""Packages whose names are imported when they are first used."""

from __future__ import annotations

import ast
import sys
import time
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

#: When the package was imported. A file that is newer may not be what this process runs.
IMPORTED_NS = time.time_ns()


def on_demand(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return the `__getattr__` and `__dir__` of a package.

    They serve its submodules, and whatever it imports under `if TYPE_CHECKING:`. So each name is
    declared once, in the place where type checkers and editors look.
    """
    namespace = vars(sys.modules[package])

    def load(name: str) -> Any:
        if origin := _declared(package).get(name):
            module, attribute = origin
            return namespace.setdefault(name, getattr(import_module(module, package), attribute))
        if name.isidentifier() and name[0] != "_" and find_spec(f"{package}.{name}"):
            return import_module(f"{package}.{name}")
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return load, lambda: sorted({*namespace, *namespace["__all__"]})


@cache
def _declared(package: str) -> dict[str, tuple[str, str]]:
    """The module that each name comes from, and what it is called there."""
    loader: Any = sys.modules[package].__spec__.loader  # type: ignore[union-attr]
    return {
        alias.asname or alias.name: ("." * statement.level + statement.module, alias.name)
        for block in ast.parse(loader.get_source(package)).body
        if isinstance(block, ast.If) and ast.unparse(block.test) == "TYPE_CHECKING"
        for statement in block.body
        if isinstance(statement, ast.ImportFrom) and statement.module
        for alias in statement.names
    }
