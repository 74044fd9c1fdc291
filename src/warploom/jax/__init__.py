"""warploom for JAX: kernels and GEMMs as XLA's custom calls."""

from typing import TYPE_CHECKING, Any

from ..lazy import on_demand
from .availability import is_available, require_jax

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


def _unavailable(name: str) -> Any:
    if name in __all__:
        require_jax(f"`{name}`")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


if not is_available():
    __getattr__ = _unavailable
elif not TYPE_CHECKING:
    from . import execution as execution  # An exported function finds its handlers from now on.

    __getattr__, __dir__ = on_demand(__name__)
