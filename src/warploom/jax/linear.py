"""A linear map whose transpose is given, as a primitive that every transformation can pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from .primitives import beside


@dataclass(frozen=True, eq=False, repr=False)
class LinearMap:
    """Its functions take the residuals, and then the map's inputs or the cotangents of its outputs.

    A cotangent that is zero is None, but one at least is not. `results` has the outputs' shapes
    and types.
    """

    apply: Callable[[Sequence[Any], Sequence[Any]], Sequence[Any]]
    transpose: Callable[[Sequence[Any], Sequence[Any]], Sequence[Any]]
    residual_count: int
    results: Sequence[tuple[Sequence[int], Any]]

    def __repr__(self) -> str:
        return "LinearMap"

    def __call__(self, residuals: Sequence[Any], inputs: Sequence[Any]) -> Sequence[Any]:
        outputs: Sequence[Any] = _linear_p.bind(*residuals, *inputs, linear=self)
        return outputs


def jvp_of(function: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    """As `jax.jvp`, for a primitive's rule, in which some tangents are `ad.Zero`."""
    moving = [at for at, x in enumerate(tangents) if type(x) is not ad.Zero]

    def of_moving(*arrays: Any) -> Any:
        given = dict(zip(moving, arrays))
        return list(function(*[given.get(at, x) for at, x in enumerate(primals)]))

    found, changes = jax.jvp(of_moving, *[[x[at] for at in moving] for x in (primals, tangents)])
    return found, [
        zero_for(x) if y.dtype == jax.dtypes.float0 else y for x, y in zip(found, changes)
    ]


def zero_for(array: Any) -> Any:
    """Return the tangent of an array that does not change."""
    return ad.Zero(jax.typeof(array).to_tangent_aval())


def _applied(*arrays: Any, linear: LinearMap) -> list[Any]:
    return list(linear.apply(arrays[: linear.residual_count], arrays[linear.residual_count :]))


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, linear: LinearMap) -> Any:
    return jvp_of(lambda *arrays: _applied(*arrays, linear=linear), primals, tangents)


def _transpose(cotangents: Sequence[Any], *arrays: Any, linear: LinearMap) -> list[Any]:
    given = [None if type(x) is ad.Zero else x for x in cotangents]
    if all(x is None for x in given):
        return [None] * len(arrays)
    residuals, inputs = arrays[: linear.residual_count], arrays[linear.residual_count :]
    found = zip(inputs, linear.transpose(residuals, given))
    return [*[None] * len(residuals), *[y if ad.is_undefined_primal(x) else None for x, y in found]]


def _batched(arrays: Sequence[Any], dims: Sequence[int | None], *, linear: LinearMap) -> Any:
    first = linear.residual_count
    count = next(x.shape[dim] for x, dim in zip(arrays, dims) if dim is not None)
    inputs = [batching.bdim_at_front(x, dim, count) for x, dim in zip(arrays[first:], dims[first:])]
    axes = tuple(dims[:first]), 0
    mapped = LinearMap(
        jax.vmap(linear.apply, axes),
        jax.vmap(linear.transpose, axes),
        first,
        [((count, *shape), dtype) for shape, dtype in linear.results],
    )
    return mapped(arrays[:first], inputs), [0] * len(linear.results)


_linear_p = Primitive("warploom_linear")
_linear_p.multiple_results = True
_linear_p.def_impl(_applied)
_linear_p.def_abstract_eval(lambda *avals, linear: [beside(avals, *x) for x in linear.results])
mlir.register_lowering(_linear_p, mlir.lower_fun(_applied, multiple_results=True))
ad.primitive_jvps[_linear_p] = _jvp
ad.primitive_transposes[_linear_p] = _transpose
batching.primitive_batchers[_linear_p] = _batched
