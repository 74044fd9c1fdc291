"""Adapts a module once the program has imported it, since importing it may take seconds."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Adapt = Callable[[ModuleType], None]


def after_import(name: str, adapt: Adapt) -> None:
    """Call `adapt` with a module as soon as it is imported, which may be now."""
    if name in sys.modules:
        adapt(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Watcher(name, adapt))


class _Watcher(MetaPathFinder):
    def __init__(self, name: str, adapt: Adapt) -> None:
        self._name, self._adapt = name, adapt

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name:
            return None
        for finder in sys.meta_path:
            spec = None if finder is self else finder.find_spec(name, path, target)
            if spec is not None:
                spec.loader = _Adapting(spec.loader, self._adapt)
                return spec
        return None


class _Adapting(Loader):
    def __init__(self, loader: Any, adapt: Adapt) -> None:
        self._loader, self._adapt = loader, adapt

    def create_module(self, spec: ModuleSpec) -> Any:
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._adapt(module)
