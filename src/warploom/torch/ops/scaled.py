"""The ops of scaled GEMMs: `warploom::scaled_matmul`, and `fused_scaled_matmul`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from ...operators.fusion.stage import Stage
from .. import stages
from ..direct import needs_no_dispatch
from ..epilogues import EPILOGUE
from ..library import Op
from .gemms import (
    SCALED_INPUTS,
    Scaled,
    computed,
    empty_result,
    gemm_inputs,
    multiplications,
    operands_of,
    parts_of,
)
from .matmul import computed_stage, shape_of


class ScaledMatmul(Op):
    """As `Matmul`, for quantized operands. The swizzle is given by name."""

    schema = (
        f"scaled_matmul({SCALED_INPUTS}, str swizzle, ScalarType? out_dtype, {EPILOGUE}) -> Tensor"
    )

    @staticmethod
    def compute(*args: Any) -> Tensor:
        inputs = gemm_inputs(*operands_of(*args[:7], swizzle=args[7]), args[2])
        return computed(*inputs, None, *args[8:])

    @staticmethod
    def new_result(*args: Any) -> Tensor:
        return empty_result(*gemm_inputs(*args[:3]), True, *args[8:])

    multiplications = staticmethod(multiplications)


class FusedScaledMatmul(Op):
    """As `FusedMatmul`, for FP8 operands. It has no derivative."""

    schema = f"fused_scaled_matmul({SCALED_INPUTS}, {stages.STAGE}) -> Tensor[]"

    @staticmethod
    def compute(*args: Any) -> list[Tensor]:
        return _multiplied(args[:7], *stages.unpack(args[0].dtype, *args[7:]))

    @staticmethod
    def new_result(a: Tensor, b: Tensor, offsets: Any, *rest: Any) -> list[Tensor]:
        stage, _ = stages.unpack(a.dtype, *rest[4:])
        return list(stages.new_outputs(stage, a, shape_of(stage, a, b, offsets), offsets).values())

    multiplications = staticmethod(multiplications)


def multiply_scaled(
    a: Scaled, b: Scaled, offsets: Tensor | None, stage: Stage, values: Mapping[str, Any]
) -> Sequence[Tensor]:
    """Return the outputs of a stage after a scaled GEMM. `values` has at least its inputs."""
    parts, inputs = parts_of(a, b, offsets), {name: values[name] for name in stage.traced.inputs}
    if needs_no_dispatch((*parts, *inputs.values())):
        return _multiplied(parts, stage, inputs)
    return FusedScaledMatmul.call(*parts, *stages.pack(stage, inputs))  # type: ignore[no-any-return]


def _multiplied(parts: Sequence[Any], stage: Stage, inputs: dict[str, Any]) -> list[Tensor]:
    kind, given = gemm_inputs(*operands_of(*parts), parts[2])
    return computed_stage(kind, given, parts[0], None, stage, inputs)
