"""Loading exported functions in Python."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ... import runtime
from ...frontend.calling import interface
from ...frontend.calling.arguments import Binding, ScalarSpec, Spec, StreamSpec
from ...frontend.calling.calls import Calls
from ...frontend.compiled import CompiledFunction
from ...frontend.dtypes import dtype as dtype_named
from ...runtime import driver
from ...runtime.archive import Archive
from ...runtime.devices import gpu_device
from ...runtime.export import files
from ...runtime.export.toolchain import HostTarget
from ...runtime.plan import Argument, Size
from ...runtime.saving import SavedExecutable
from ...runtime.streams import torch_with_cuda
from ..passing import Dynamic, PointerSpec, SymbolSpec, TensorSpec
from ..storage import AddressSpace


class LoadedFunction(CompiledFunction):
    """An exported function. It takes the arguments that the compiled one took, and checks them.

    A constant that is passed must be None, or look like the one that was compiled in.
    """

    _executable: SavedExecutable

    def __init__(self, archive: Archive, path: Path) -> None:
        self.__name__ = archive.name
        self._executable = SavedExecutable(archive, f"`{archive.name}` in {path}")
        self._interface = described = archive.description["interface"]
        specs = {argument.name: _spec(argument) for argument in self._executable.arguments}
        self._specs = interface.specs_in(described, specs.__getitem__)
        self._signatures = interface.signatures_in(described)
        self._omittable = set(described["omittable"])
        self._result = described["result"]
        self._calls = Calls()
        self._watched = []
        self._host_target = HostTarget()

    def _run_bound(self, device: runtime.Device, binding: Binding) -> Any:
        numbers = iter(self._executable.run(device, binding.views, binding.numbers))
        return interface.result_in(self._result, lambda dtype: dtype(next(numbers)))

    def _check_runs_here(self) -> None:
        """Raise an error unless the simulation in force, or else one of the GPUs, can run it."""
        if runtime.simulation() is not None:
            self._executable.check_runs_on(runtime.choose_device(()))
        elif _has_started_cuda() and (count := runtime.gpu_count()):
            for ordinal in range(1, count):
                with suppress(ValueError):
                    return self._executable.check_runs_on(gpu_device(ordinal))
            self._executable.check_runs_on(gpu_device(0))
        return None


def _has_started_cuda() -> bool:
    """Starting it takes long, and spoils a later fork. Until then, the target waits for a call."""
    is_used_by_torch = "cuda.bindings.driver" in sys.modules and torch_with_cuda() is not None
    return is_used_by_torch or driver.load.cache_info().currsize > 0


def _spec(argument: Argument) -> Spec:
    def leaves(sizes: tuple[int | Size, ...]) -> tuple[int | Dynamic, ...]:
        return tuple([size if isinstance(size, int) else Dynamic(*size) for size in sizes])

    if argument.kind == "stream":
        return StreamSpec()
    dtype = dtype_named(argument.dtype)
    if argument.kind == "scalar":
        return ScalarSpec(dtype) if argument.size is None else SymbolSpec(Dynamic(*argument.size))
    pointer = PointerSpec(dtype, AddressSpace.gmem, argument.alignment)
    if argument.kind == "pointer":
        return pointer
    return TensorSpec(pointer, leaves(argument.shape), leaves(argument.strides))


class Module:
    """The functions of a file, as attributes or as items. Iterating gives their names."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._functions = {each.name: LoadedFunction(each, path) for each in files.read(path)}
        # A library may have a variant for each architecture.
        *others, last = self._functions.values()
        for function in others:
            with suppress(ValueError):
                return function._check_runs_here()
        last._check_runs_here()

    def __repr__(self) -> str:
        return f"<module {self._path}: {', '.join(self)}>"

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def __getitem__(self, name: str) -> LoadedFunction:
        if name not in self._functions:
            raise KeyError(self._lacks(name))
        return self._functions[name]

    def __getattr__(self, name: str) -> LoadedFunction:
        functions: dict[str, LoadedFunction] = vars(self).get("_functions", {})
        if name not in functions:
            raise AttributeError(self._lacks(name) if functions else name)
        return functions[name]

    def _lacks(self, name: str) -> str:
        return f"{self._path} has no function `{name}`; it has {', '.join(self)}"


def load_module(file_path: str | os.PathLike[str], enable_tvm_ffi: bool = False) -> Module:
    """Load what `export_to_c` wrote: an object file, or a shared library linked from some.

    It needs no compiler, traces nothing, and runs none of the file's host code. A file that is
    damaged, of a later version or for another target raises a ValueError that names it.
    `enable_tvm_ffi` is ignored.
    """
    return Module(Path(file_path))


def find_runtime_libraries(*, enable_tvm_ffi: bool = False) -> list[str]:
    """Return the libraries that an exported object must be linked with. There are none."""
    return []
