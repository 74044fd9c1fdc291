"""Imports nothing until the process imports something that `warploom run` serves."""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec

TYPE_CHECKING = False  # Importing `typing` would double the time that Python takes to start.
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import ModuleType

_SIMULATION = os.environ.get("WARPLOOM_RUN_SIMULATION", "")
_SIMULATED = ("warploom", "torch", "cuda", "cuda.bindings") if _SIMULATION else ()
_PROVIDED = ("cutlass", "cuda", "cuda.bindings")


class _Trigger:
    """Takes the first import of one of some modules, prepares the process, and imports it again."""

    def __init__(self, *names: str) -> None:
        self._names = names

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._names:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is None and name in _PROVIDED:
            spec = ModuleSpec(name, None, is_package=True)
        if spec is not None:
            spec.loader = self  # type: ignore[assignment]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        sys.modules.pop(name, None)  # The import gives whatever is there in the end.
        if self in sys.meta_path:
            sys.meta_path.remove(self)
            from warploom.compat import children, install

            children.keep_startup_on_path()
            if name == "cutlass":
                install()
            else:
                children.Simulation.from_json(_SIMULATION).start()
        __import__(name)


sys.meta_path[:0] = [_Trigger("cutlass"), _Trigger(*_SIMULATED)]
