"""The ops on the parts of a quantised weight: `warploom::quantized_matmul` and `dequantize`.

They have no derivatives. A `QuantizedTensor` gets those from the ops that it is taken apart in.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from math import prod
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from ...frontend.numeric import Float4E2M1FN, Float8E4M3FN, Int4, Int8, Numeric, Uint4, Uint8
from ...kernels.common.widening import RUN
from ...kernels.dequantize import DequantizeConfig
from ...kernels.fusion.program import RESULT
from ...operators import GatheredOperand, PackedTensor, ScaledOperand, ScaleMode, calls
from ...operators.auxiliary.dequantization import dequantize
from ...operators.dispatcher import shortcuts
from ...operators.fusion.stage import Stage
from ...operators.gemm_call import IDENTITY, GemmCall
from ...operators.utils.common import round_up
from .. import stages
from ..library import Op
from ..quantization.formats import Parts, as_plain, typed_scale
from .gemms import Controls, gemm_inputs, performance_of, shape_of_result

_WEIGHT = "str format, int? group_size, SymInt columns, Tensor codes, Tensor scale, Tensor? zeros"
_TYPES = {"int4": Int4, "int8": Int8, "fp8": Float8E4M3FN, "mxfp4": Float4E2M1FN}
_UNSIGNED = {"int4": Uint4, "int8": Uint8}


def code_type(parts: Parts) -> type[Numeric]:
    """Return the type of a weight's codes."""
    return (_TYPES if parts.zero_point is None else _UNSIGNED)[parts.format]


def narrow_operand(parts: Parts) -> ScaledOperand:
    """Return `weight.mT` as B of a mixed-input GEMM."""
    _, group_size, _, codes, scale, zero_point, _ = as_plain(parts)
    return ScaledOperand(
        PackedTensor(codes, code_type(parts)).mT,
        typed_scale(scale.mT),
        ScaleMode.RowWise if group_size is None else (1, 1, group_size),
        zero_point=None if zero_point is None else zero_point.mT,
    )


def gemm_of(
    a: Tensor, parts: Parts, offsets: Tensor | None, tokens: Tensor | None, controls: Controls
) -> tuple[GemmCall, tuple[Any, ...]]:
    """Return `a @ weight.mT` as a call of the dispatcher, and its operands but the result.

    Those are at the addresses of `operands_of`, which need no views and so serve a repeated call.
    """
    b = narrow_operand(parts)
    kind, inputs = gemm_inputs(a if tokens is None else GatheredOperand(a, tokens), b, offsets)
    return calls.taken_apart(kind, [*inputs.values()], performance_of(a, controls), ())


def operands_of(a: Tensor, parts: Parts, offsets: Any, tokens: Any) -> list[Tensor]:
    """Return the tensors of a GEMM, in the order of a `GemmCall`'s."""
    given = a, parts.codes, offsets, parts.scale, parts.zero_point, tokens
    return [x for x in given if x is not None]


class QuantizedMatmul(Op):
    """The outputs of a stage after `a @ weight.mT`. Any `tokens` gather the rows of `a`."""

    schema = (
        f"quantized_matmul(Tensor a, {_WEIGHT}, Tensor? offsets, Tensor? tokens, int[]? controls, "
        f"{stages.STAGE}) -> Tensor[]"
    )

    @staticmethod
    def compute(a: Tensor, *args: Any) -> list[Tensor]:
        parts, (offsets, tokens, controls) = Parts(*args[:6]), args[6:9]
        stage, inputs = stages.unpack(a.dtype, *args[9:])
        has_more = stage.traced.outputs != (RESULT,)
        outputs = _new_outputs(a, parts, offsets, tokens, stage) if has_more else {}
        named = inputs | outputs
        out = (named.pop(RESULT, None),) if stage.traced.has_result else ()
        absent = parts.zero_point is None, offsets is None, tokens is None
        name: Hashable = *args[:3], absent, controls and tuple(controls), *args[9:11]
        given = *operands_of(a, parts, offsets, tokens), *named.values(), *out
        if (result := shortcuts.repeat(name, given)) is None:
            call, views = gemm_of(a, parts, offsets, tokens, controls)
            call = _through(call, stage, named)
            result = shortcuts.run(name, call, (*views, *named.values(), *out), given)
        return list(outputs.values()) if has_more else [result]

    @staticmethod
    def new_result(a: Tensor, *args: Any) -> list[Tensor]:
        stage, _ = stages.unpack(a.dtype, *args[9:])
        return list(_new_outputs(a, Parts(*args[:6]), args[6], args[7], stage).values())

    @staticmethod
    def multiplications(a: Tensor, *args: Any) -> int:
        return prod(_shape(a, Parts(*args[:6]), *args[6:8])) * a.shape[-1]  # type: ignore[no-any-return]


def _through(call: GemmCall, stage: Stage, named: Mapping[str, Any]) -> GemmCall:
    traced = stage.traced
    dtype = getattr(torch, stage.types[0].dtype) if traced.outputs == (RESULT,) else None
    epilogue = None if traced == IDENTITY else traced
    return call._replace(epilogue=epilogue, operand_names=(*named,), out_dtype=dtype)


def _shape(
    a: Tensor, parts: Parts, offsets: Any, tokens: Any, is_gated: bool = False
) -> Sequence[int]:
    *batch, rows, columns = parts.shape
    a = a if tokens is None else SimpleNamespace(shape=(tokens.shape[0], a.shape[1]))
    b = SimpleNamespace(shape=(*batch, columns, rows))
    return shape_of_result(*gemm_inputs(a, b, offsets), is_gated)


def _new_outputs(
    a: Tensor, parts: Parts, offsets: Any, tokens: Any, stage: Stage
) -> dict[str, Tensor]:
    return stages.new_outputs(stage, a, _shape(a, parts, offsets, tokens, stage.is_gated), offsets)


class Dequantize(Op):
    """The weight as `dtype`, with its columns in the order of its codes, and padded to eight."""

    schema = f"dequantize({_WEIGHT}, ScalarType dtype) -> Tensor"

    @staticmethod
    def compute(*args: Any) -> Tensor:
        parts, out = Parts(*args[:6]), Dequantize.new_result(*args)
        given = parts.codes, typed_scale(parts.scale), parts.zero_point, out
        stacks = [x if x is None or x.dim() == 3 else x[None] for x in given]
        dequantize(DequantizeConfig(code_type(parts), parts.group_size), *stacks)
        return out

    @staticmethod
    def new_result(*args: Any) -> Tensor:
        parts = Parts(*args[:6])
        shape = *parts.shape[:-1], round_up(parts.columns, RUN)
        return parts.codes.new_empty(shape, dtype=args[6])
