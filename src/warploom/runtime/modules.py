"""Machine code loaded into a context."""

from __future__ import annotations

from functools import cache
from math import prod
from threading import Lock

from ..hw.limits import MAX_PORTABLE_CLUSTER
from . import driver
from .checks import Geometry

_DEFAULT_SHARED_LIMIT = 48 * 1024


class LoadedFunction:
    """A kernel in the current context. `handle` is its CUfunction."""

    def __init__(self, cubin: bytes, symbol: str, carveout: int | None) -> None:
        with driver.beside_capture():
            module = driver.call("cuModuleLoadData", cubin)
            self.handle = driver.call("cuModuleGetFunction", module, symbol.encode())
        self._shared_limit = _DEFAULT_SHARED_LIMIT
        self._lock = Lock()
        if carveout is not None:
            self._set("PREFERRED_SHARED_MEMORY_CARVEOUT", carveout)

    def allow(self, geometry: Geometry) -> None:
        """Opt in to what a launch needs beyond the defaults. Earlier launches stay valid."""
        with self._lock:
            if geometry.shared_bytes > self._shared_limit:
                self._set("MAX_DYNAMIC_SHARED_SIZE_BYTES", geometry.shared_bytes)
                self._shared_limit = geometry.shared_bytes
        if prod(geometry.cluster) > MAX_PORTABLE_CLUSTER:
            self._set("NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 1)

    def _set(self, name: str, value: int) -> None:
        attribute = getattr(driver.load().CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        driver.call("cuFuncSetAttribute", self.handle, attribute, value)


@cache
def load_function(context: int, cubin: bytes, symbol: str, carveout: int | None) -> LoadedFunction:
    """Load a kernel into the current context, whose id is `context`.

    It is never unloaded, as a captured graph may still launch it, so equal kernels share a copy.
    """
    return LoadedFunction(cubin, symbol, carveout)
