"""The primitive that runs a stage: as the epilogue of a GEMM, or alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from types import SimpleNamespace
from typing import Any

import jax.numpy as jnp

from ..frontend.numeric import Numeric
from ..kernels.fusion.program import RESULT
from ..kernels.gemm.dtypes import mma_dtype
from ..operators import (
    ConvolutionArguments,
    GemmArguments,
    GroupedGemmArguments,
    KGroupedGemmArguments,
)
from ..operators.arguments.operand import Packing
from ..operators.auxiliary import elementwise
from ..operators.fusion.binding import is_number
from ..operators.fusion.stage import Stage
from ..operators.gemm_call import IDENTITY, GemmCall, identity_stage
from ..operators.results import result_shape
from .dtypes import jax_to_cutlass_dtype, stored_bits
from .operations import Lowering
from .primitives import alike, lower_by, new_primitive


@dataclass(frozen=True, repr=False)
class StageCall:
    """All that a call says beside its arrays, which are its factors and then the stage's tensors.

    The factors of a `gemm` are A, B and its other operands but the epilogue's. With no GEMM, the
    stage runs over `shape`, and they are any offsets.
    """

    stage: Stage
    gemm: GemmCall | None
    shape: tuple[int, ...] = ()
    numbers: Mapping[str, int | float] = field(default_factory=dict, compare=False)
    texts: str = ""  # Of the numbers, since 1 equals 1.0, and 0.0 equals -0.0.

    def __repr__(self) -> str:
        kind = "elementwise" if self.gemm is None else self.gemm.args_type.__name__
        return (
            f"{kind}({', '.join(self.stage.traced.inputs)})->{','.join(self.stage.traced.outputs)}"
        )

    @property
    def tensor_names(self) -> list[str]:
        """The stage's inputs that are arrays."""
        return [name for name in self.stage.traced.inputs if name not in self.numbers]

    @property
    def is_plain(self) -> bool:
        """Whether it is a GEMM with no epilogue."""
        return self.gemm is not None and self.stage.traced.terms == IDENTITY.terms

    def split(self, arrays: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
        """Return the factors among a call's arrays, and all the stage's inputs by name."""
        names = self.tensor_names
        first = len(arrays) - len(names)
        return arrays[:first], {**self.numbers, **dict(zip(names, arrays[first:]))}

    def row_offsets(self, factors: Sequence[Any]) -> Any:
        """Return the offsets that divide the rows into groups, or None."""
        if self.gemm is None:
            return factors[0] if factors else None
        return factors[2] if self.gemm.args_type is GroupedGemmArguments else None

    def shape_of_result(self, factors: Sequence[Any]) -> tuple[int, ...]:
        """Return the shape that D has, or would have."""
        if self.gemm is None:
            return self.shape
        gemm = self.gemm
        given: dict[str, Any] = dict(zip(gemm.names, factors))
        for name, packing in zip("AB", gemm.packings):
            if packing is not None:
                given[name] = SimpleNamespace(shape=_values_shape(given[name], packing))
        for name, is_transposed in zip("AB", gemm.gathers):
            if is_transposed is not None:
                shape = *given[f"{name}.indices"].shape, *given[name].shape[1:]
                given[name] = SimpleNamespace(shape=shape[::-1] if is_transposed else shape)
        given |= zip(("stride", "padding", "dilation"), gemm.steps)
        return result_shape(gemm.args_type, given, self.stage.is_gated)

    def results(self, arrays: Sequence[Any]) -> list[tuple[tuple[int, ...], Any]]:
        """Return the shape and the type of each output."""
        factors, _ = self.split(arrays)
        offsets = self.row_offsets(factors)
        groups = 1 if offsets is None else offsets.shape[0]
        shapes = self.stage.output_shapes(self.shape_of_result(factors), groups)
        return [(shape, getattr(jnp, kind.dtype)) for shape, kind in zip(shapes, self.stage.types)]

    def __call__(self, factors: Sequence[Any], values: Mapping[str, Any]) -> Sequence[Any]:
        """Return the stage's outputs. `values` has at least its inputs."""
        inputs = {name: values[name] for name in self.stage.traced.inputs}
        numbers = {name: x for name, x in inputs.items() if is_number(x)}
        tensors = [x for x in inputs.values() if not is_number(x)]
        if len(self.shape) > 3:
            tensors = [_with_one_batch_stride(x, self.shape) for x in tensors]
        call = replace(self, numbers=numbers, texts=repr(numbers))
        outputs: Sequence[Any] = stage_p.bind(*alike([*factors, *tensors]), call=call)
        return outputs


def _values_shape(data: Any, packing: Packing) -> tuple[int, ...]:
    shape = list(data.shape)
    shape[packing.axis] *= stored_bits(data.dtype) // packing.dtype.width
    return (*shape[:-2], *shape[:-3:-1]) if packing.is_transposed else (*shape,)


def input_dtype(gemm: GemmCall, factors: Sequence[Any]) -> type[Numeric]:
    """Return the type in which a GEMM's A is multiplied."""
    a, b = (
        packing.dtype if packing else jax_to_cutlass_dtype(x.dtype)
        for packing, x in zip(gemm.packings, factors)
    )
    return mma_dtype(a, b)


def _with_one_batch_stride(x: Any, shape: Sequence[int]) -> Any:
    """The elementwise kernel has one mode for the batch."""
    if prod(x.shape[:-2]) == 1:
        return x
    return jnp.broadcast_to(x.reshape(x.shape[-len(shape) :]), (*shape[:-2], *x.shape[-2:]))


def plain(gemm: GemmCall, factors: Sequence[Any], dtype: Any) -> Any:
    """Return a GEMM with no epilogue."""
    return StageCall(identity_stage(jnp.dtype(dtype).name), gemm)(factors, {})[0]


def _lower(platform: str, ctx: Any, *operands: Any, call: StageCall) -> Sequence[Any]:
    gemm, traced = call.gemm, call.stage.traced
    majors = {} if gemm is None else _majors(gemm, ctx.avals_in)
    lowering = Lowering(platform, ctx, operands, majors)
    factors, values = call.split(lowering.inputs)
    values |= zip(traced.outputs, lowering.outputs)
    if gemm is None:
        offsets = call.row_offsets(factors)
        return lowering.emit(*elementwise.operation_of(traced, call.shape, values, offsets))
    result = [values.pop(RESULT)] if traced.has_result else []
    operation = gemm._replace(epilogue=None if call.is_plain else traced, operand_names=(*values,))
    return lowering.emit(operation, [*factors, *values.values(), *result])


def _majors(gemm: GemmCall, factors: Sequence[Any]) -> dict[int, bool | None]:
    """Say how XLA is to store A and B. TMA's kernels transpose only some, of 16 bits."""
    is_tf32 = gemm.performance is not None and gemm.performance.allow_tf32
    majors: tuple[bool | None, bool | None]
    bits = min(stored_bits(x.dtype) for x in factors[:2])
    if gemm.args_type is ConvolutionArguments:
        return {}
    if gemm.args_type is KGroupedGemmArguments:
        majors = True, False
    elif bits < 16 or (is_tf32 and factors[0].dtype == jnp.float32):
        majors = False, True
    else:
        majors = None if gemm.args_type is GemmArguments else False, None
    found = {at: major for at, major in enumerate(majors) if gemm.gathers[at] is None}
    # Bytes are contiguous along the axis that they pack.
    return found | {at: x.axis == -2 for at, x in enumerate(gemm.packings) if x}


stage_p = new_primitive("warploom_stage", lambda *avals, call: call.results(avals))
lower_by(stage_p, _lower)
