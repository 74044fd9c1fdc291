"""The rules by which JAX differentiates a stage, and maps it over a batch.

A GEMM is bilinear, and a stage's derivatives are stages again. So every order runs in kernels.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from math import prod
from operator import add
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad, batching

from ..kernels.fusion.program import ACCUM
from ..operators import GemmArguments, GroupedGemmArguments, KGroupedGemmArguments
from ..operators.fusion.backward import Derivative, derivative
from ..operators.fusion.binding import is_number
from ..operators.fusion.gradients import StageRunner
from ..operators.fusion.stage import Stage
from ..operators.gemm_call import GemmCall
from ..operators.results import saved_type
from .dtypes import cutlass_to_jax_dtype
from .linear import LinearMap, jvp_of, zero_for
from .primitives import alike, looped
from .stages import StageCall, input_dtype, plain, stage_p


class _Runner(StageRunner):
    def run(
        self,
        stage: Stage,
        values: Mapping[str, Any],
        like: Any,
        shape: Sequence[int],
        offsets: Any = None,
    ) -> Sequence[Any]:
        outputs = StageCall(stage, None, (*shape,))([] if offsets is None else [offsets], values)
        return alike([like, *outputs])[1:]  # A stage may read no array.

    def dtype_name(self, dtype: Any) -> str:
        return str(jnp.dtype(dtype).name)

    def as_type(self, x: Any, dtype: Any) -> Any:
        return x.astype(dtype)

    def zeros(self, like: Any, shape: Sequence[int], dtype: Any) -> Any:
        return alike([like, jnp.zeros(shape, dtype)])[1]

    def spread_over_groups(self, rows: Any, offsets: Any) -> Any:
        owners = (jnp.arange(rows.shape[-2])[:, None] >= offsets).sum(-1)
        return jnp.where((owners == jnp.arange(len(offsets))[:, None])[..., None], rows, 0)


_runner = _Runner()


def _gradient_type(dtype: Any) -> Any:
    """A gradient is not rounded to eight bits, so neither is what it is multiplied by."""
    return dtype if dtype.itemsize > 1 else jnp.dtype(jnp.bfloat16)


def _is_moving(tangent: Any) -> bool:
    return type(tangent) is not ad.Zero and tangent.dtype != jax.dtypes.float0


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, call: StageCall) -> Any:
    (factors, values), (of_factors, of_values) = call.split(primals), call.split(tangents)
    moving = {name: of_values[name] for name in call.tensor_names if _is_moving(of_values[name])}
    gemm, precision = call.gemm, "float32"
    if gemm is not None:
        _check_differentiable(gemm)
        if 1 in (factors[0].ndim, factors[1].ndim):
            return jvp_of(partial(_with_matrices, call), primals, tangents)
        precision = saved_type(call.stage, input_dtype(gemm, factors))
        if _is_moving(of_factors[0]) or _is_moving(of_factors[1]):
            own = cutlass_to_jax_dtype(input_dtype(gemm, factors))
            dtype = call.stage.types[0].dtype if call.is_plain else _gradient_type(own)
            moving[ACCUM] = _gemm_tangent(gemm, factors, of_factors, dtype)
    if not moving or not any("float" in kind.dtype for kind in call.stage.types):
        outputs = call(factors, values)
        return outputs, [zero_for(x) for x in outputs]
    if call.is_plain:
        return call(factors, values), [moving[ACCUM]]

    plan = derivative(call.stage, (*moving,), precision)
    outputs = replace(call, stage=plan.forward)(factors, values)
    values |= zip(map(plan.value_name, plan.forward.traced.outputs), outputs)
    count, shape = len(call.stage.types), call.shape_of_result(factors)
    own = dict(zip(call.stage.traced.outputs, outputs))
    floats = {name: x for name, x in own.items() if jnp.issubdtype(x.dtype, jnp.floating)}
    changes = _stage_tangents(plan, values, moving, floats, shape, call.row_offsets(factors))
    return outputs[:count], [changes[x] if x in changes else zero_for(y) for x, y in own.items()]


def _check_differentiable(gemm: GemmCall) -> None:
    if any(gemm.scalings):
        obstacle = "a scaled GEMM"
    elif any(gemm.packings):
        obstacle = "a GEMM with a PackedTensor"
    elif gemm.gathers != (None, None):
        obstacle = "a GEMM with a gathered operand"
    elif gemm.args_type not in (GemmArguments, GroupedGemmArguments, KGroupedGemmArguments):
        obstacle = f"a call with {gemm.args_type.__name__}"
    else:
        return
    raise NotImplementedError(
        f"{obstacle} has no derivative in JAX; give it one with jax.custom_vjp"
    )


def _with_matrices(call: StageCall, *arrays: Any) -> Sequence[Any]:
    """Compute a GEMM with a vector apart from its epilogue, whose modes would be others."""
    assert call.gemm is not None
    (a, b), values = call.split(arrays)
    matrices = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    shape = call.shape_of_result((a, b))
    if call.is_plain:
        return [plain(call.gemm, matrices, call.stage.types[0].dtype).reshape(shape)]
    dtype = jnp.float32 if input_dtype(call.gemm, (a, b)).is_float else jnp.int32
    shape = (*shape[:-1], 2 * shape[-1]) if call.stage.is_gated else shape
    accum = plain(call.gemm, matrices, dtype).reshape(shape)
    return _runner.run_unfused(call.stage, values, accum)


def _gemm_tangent(
    gemm: GemmCall, factors: Sequence[Any], tangents: Sequence[Any], dtype: Any
) -> Any:
    a, b, *offsets = factors
    pairs = [
        pair
        for at, pair in enumerate([(tangents[0], b), (a, tangents[1])])
        if _is_moving(tangents[at])
    ]
    return reduce(add, [plain(gemm, [*pair, *offsets], dtype) for pair in pairs])


def _stage_tangents(
    plan: Derivative,
    values: Mapping[str, Any],
    moving: Mapping[str, Any],
    outputs: Mapping[str, Any],
    shape: Sequence[int],
    offsets: Any,
) -> dict[str, Any]:
    """Return the tangents of some outputs, in such a way that their transpose is the gradient."""
    read = {name: x for name, x in values.items() if name in plan.reads}
    numbers = {name: x for name, x in read.items() if is_number(x)}
    names, is_grouped = [name for name in read if name not in numbers], offsets is not None
    # The closures must keep no array.
    wanted, results = (
        {name: jax.ShapeDtypeStruct(x.shape, x.dtype) for name, x in arrays.items()}
        for arrays in (moving, outputs)
    )

    def restored(residuals: Sequence[Any]) -> tuple[dict[str, Any], Any]:
        return numbers | dict(zip(names, residuals)), residuals[-1] if is_grouped else None

    def apply(residuals: Sequence[Any], tangents: Sequence[Any]) -> list[Any]:
        (kept, ends), like = restored(residuals), tangents[0]
        found = _runner.tangents(plan, kept, dict(zip(wanted, tangents)), like, shape, ends)
        return [
            found[name] if name in found else _runner.zeros(like, x.shape, x.dtype)
            for name, x in results.items()
        ]

    def transpose(residuals: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        kept, ends = restored(residuals)
        found = _runner.gradients(plan, kept, dict(zip(results, cotangents)), wanted, shape, ends)
        return [found[name] for name in wanted]

    residuals = [read[name] for name in names]
    if is_grouped:
        residuals.append(offsets)
    arrays = alike([*residuals, *moving.values()])
    types = [(x.shape, x.dtype) for x in results.values()]
    linear = LinearMap(apply, transpose, len(residuals), types)
    return dict(zip(results, linear(arrays[: len(residuals)], arrays[len(residuals) :])))


def _transpose(cotangents: Sequence[Any], *arrays: Any, call: StageCall) -> list[Any]:
    unknown = [at for at, x in enumerate(arrays) if ad.is_undefined_primal(x)]
    if not call.is_plain or unknown not in ([0], [1]):
        raise NotImplementedError("only a GEMM with no epilogue is linear, in one of its inputs")
    assert call.gemm is not None
    _check_differentiable(call.gemm)
    (at,), (gradient,) = unknown, cotangents
    found: list[Any] = [None] * len(arrays)
    if type(gradient) is not ad.Zero:
        aval = arrays[at].aval
        known = arrays[1 - at], *arrays[2:]
        found[at] = _factor_gradient(call.gemm, at, aval.shape, aval.dtype, gradient, *known)
    return found


# Outside `jit` too, it is compiled as a whole, so that no transpose is a copy.
@partial(jax.jit, static_argnums=(0, 1, 2, 3), inline=True)
def _factor_gradient(
    gemm: GemmCall, at: int, shape: Any, dtype: Any, gradient: Any, other: Any, *offsets: Any
) -> Any:
    """Return the gradient of A or B, whose `shape` and `dtype` these are, given the `other`."""
    own = _gradient_type(dtype)
    gradient, other = gradient.astype(own), other.astype(own)

    def multiply(args_type: Any, a: Any, b: Any) -> Any:
        return plain(gemm._replace(args_type=args_type), [a, b, *offsets], own)

    if 1 in (len(shape), other.ndim):
        raise NotImplementedError("a GEMM is transposed only if both inputs are matrices")
    if gemm.args_type is KGroupedGemmArguments:
        if at == 0:
            found = multiply(GroupedGemmArguments, other, gradient.mT).T
        else:
            found = multiply(GroupedGemmArguments, other.T, gradient)
    elif at == 0:
        found = multiply(gemm.args_type, gradient, other.mT)
    else:
        if offsets or len(shape) == 2:
            other, gradient = (
                x.reshape(prod(x.shape[:-1]), x.shape[-1]) for x in (other, gradient)
            )
        found = multiply(KGroupedGemmArguments if offsets else GemmArguments, other.mT, gradient)
    return _runner.summed_to(found, shape, dtype)


def _batched(arrays: Sequence[Any], dims: Sequence[int | None], *, call: StageCall) -> Any:
    """Make the mapped mode the first of the batch, if that means the same."""
    count = next(x.shape[dim] for x, dim in zip(arrays, dims) if dim is not None)
    arrays = [x if dim is None else jnp.moveaxis(x, dim, 0) for x, dim in zip(arrays, dims)]
    items = [
        jax.ShapeDtypeStruct(x.shape if dim is None else x.shape[1:], x.dtype)
        for x, dim in zip(arrays, dims)
    ]
    factors, _ = call.split(items)
    shape = call.shape_of_result(factors)
    stage = call.stage.counted_from_end(len(shape))
    if not (stage.takes_more_batch_modes and _has_batch_form(call, stage, factors)):
        return looped(stage_p, arrays, [None if dim is None else 0 for dim in dims], call=call)

    results, is_of_vector = call.results(items), bool(factors) and factors[0].ndim == 1
    if is_of_vector:
        shape = *shape[:-1], 1, shape[-1]

    def with_batch(at: int) -> Any:
        extents = items[at].shape
        if is_of_vector and at != 1:
            extents = *extents[:-1], 1, *(extents[-1:] or (1,))
        if dims[at] is None:
            return arrays[at].reshape(extents)
        return arrays[at].reshape(count, *(*[1] * len(shape), *extents)[-len(shape) :])

    factors, values = call.split([with_batch(at) for at in range(len(arrays))])
    if call.gemm is None:
        call = replace(call, shape=(count, *shape))
    elif dims[0] is None and dims[1] is None:
        a = factors[0].reshape((*[1] * len(shape), *factors[0].shape)[-len(shape) :])
        factors = jnp.broadcast_to(a, (count, *a.shape)), factors[1]
    outputs = replace(call, stage=stage)(factors, values)
    return [x.reshape(count, *own) for x, (own, _) in zip(outputs, results)], [0] * len(outputs)


def _has_batch_form(call: StageCall, stage: Stage, factors: Sequence[Any]) -> bool:
    """Whether a call is dense, and reduces no mode of a batch, since a kernel takes all or none."""
    lowest = -1 if factors and factors[0].ndim == 1 else -2
    if any(min(dim or ()) < lowest for _, dim in stage.traced.reduced_modes):
        return False
    if call.gemm is None:
        return not factors
    is_dense = call.gemm.args_type is GemmArguments and len(factors) == 2
    return is_dense and factors[1].ndim > 1 and not any(call.gemm.packings)


ad.primitive_jvps[stage_p] = _jvp
ad.primitive_transposes[stage_p] = _transpose
batching.primitive_batchers[stage_p] = _batched
