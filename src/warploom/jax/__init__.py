"""warploom for JAX: kernels and products as XLA's custom calls."""

import sys
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from ..lazy import on_demand

if TYPE_CHECKING:
    from . import testing
    from .call import cutlass_call
    from .dtypes import cutlass_to_jax_dtype, jax_to_cutlass_dtype
    from .exporting import get_export_disabled_safety_checks
    from .functional import grouped_matmul, matmul
    from .spec import TensorSpec

__all__ = [
    "TensorSpec", "cutlass_call", "cutlass_to_jax_dtype", "get_export_disabled_safety_checks",
    "grouped_matmul", "is_available", "jax_to_cutlass_dtype", "matmul", "testing",
]  # fmt: skip

_OLDEST_JAX = 0, 10


def is_available() -> bool:
    """Whether JAX is installed, and recent enough. If not, no other name here can be used."""
    if "jax" not in sys.modules and find_spec("jaxlib") is None:
        return False
    import jax

    return bool(jax.__version_info__ >= _OLDEST_JAX)


def _unavailable(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    raise ImportError(f"`{name}` needs JAX 0.10 or later: pip install 'warploom[jax]'")


if not is_available():
    __getattr__ = _unavailable
elif not TYPE_CHECKING:
    from . import execution as execution  # An exported function finds its handlers from now on.

    __getattr__, __dir__ = on_demand(__name__)
