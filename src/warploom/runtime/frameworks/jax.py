"""What the runtime knows of JAX. It is never imported for that."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, Any

from ..dlpack import Imported
from ..view import PACKED_BITS, ArrayView, paired, row_major_strides

if TYPE_CHECKING:
    from ..settings import Simulation


def is_jax_array(value: object) -> bool:
    """Whether a value is one of JAX's arrays, traced or not."""
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(value, getattr(jax, "Array", ()))


def is_jax_tracer(value: object) -> bool:
    """Whether a value stands for an array while JAX transforms a function."""
    return is_jax_array(value) and isinstance(value, sys.modules["jax"].core.Tracer)


def jax_array_in(value: object) -> Any:
    """Return the array of JAX that a value is, or that a view's owner was exported by; or None."""
    array = value.producer if isinstance(value, Imported) else value
    return array if is_jax_array(array) else None


def compact_view(
    address: int, shape: Sequence[int], dtype: str, strides: Sequence[int] | None = None
) -> ArrayView:
    """Return the view of one of XLA's buffers, by default row-major. It packs the narrow floats."""
    name = f"{dtype}_packed" if f"{dtype}_packed" in PACKED_BITS else dtype
    return paired(
        ArrayView(address, (*shape,), (*(strides or row_major_strides(shape)),), name, None)
    )


@dataclass(frozen=True)
class _SimulationKey:
    parts: Hashable
    kept: object = field(compare=False)  # So that no other object gets an id that is in `parts`.


def simulation_key(setting: Simulation) -> Hashable:
    """Return what is equal for the same settings, with the very same recorders."""
    target, options = setting
    plain = replace(options, traffic=None, timeline=None)
    return _SimulationKey((target, plain, id(options.traffic), id(options.timeline)), setting)


def traced_anew(setting: Simulation) -> AbstractContextManager[Any]:
    """Keep JAX, for the duration, from reusing what it has compiled under other settings."""
    if not hasattr(sys.modules.get("jax"), "make_user_context"):
        return nullcontext()
    context: AbstractContextManager[Any] = _user_context()(simulation_key(setting))
    return context


@cache
def _user_context() -> Any:
    return sys.modules["jax"].make_user_context()
