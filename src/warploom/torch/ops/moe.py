"""`warploom::moe`: a mixture of experts, which is `mlp` on tokens that are sorted by expert.

A row's routing weight scales its activations, in the first GEMM's epilogue. So the experts'
results only have to be added, and the weight's gradient is a sum along a row in that epilogue's
derivative: no backward kernel reads those results, and they are not saved.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from ...kernels.fusion.program import RESULT
from ...operators.fusion.expression import Expression, parameter, term_of
from ...operators.fusion.stage import Stage
from ...operators.fusion.traced import from_terms
from .. import stages
from ..arguments import FLOATS
from ..epilogues import EPILOGUE
from ..library import FusedOp
from .gathered import Sorting
from .layers import as_one_call, through_layers, two_layers
from .routing import Route

_SCALES = "expert_weights.sorted"  # No parameter has such a name.


class Moe(FusedOp):
    """For each token of `x`, the weighted sum of its experts. A weight may have a `main_grad`."""

    schema = (
        "moe(Tensor x, Tensor w_in, Tensor w_out, Tensor expert_ids, Tensor expert_weights, "
        f"Tensor? main_grad_in, Tensor? main_grad_out, {EPILOGUE}) -> Tensor"
    )

    @staticmethod
    def compute(*args: Any) -> Tensor:
        return as_one_call(_forward, 5, args)

    @staticmethod
    def new_result(x: Tensor, w_in: Tensor, w_out: Tensor, *rest: Any) -> Tensor:
        _check_types(x, w_in, w_out)
        activation(x, w_in, w_out, *rest)
        return x.new_empty((x.shape[0], w_out.shape[1]))

    @staticmethod
    def multiplications(x: Tensor, w_in: Tensor, w_out: Tensor, ids: Tensor, *_: Any) -> int:
        return ids.numel() * (w_in.numel() + w_out.numel()) // w_in.shape[0]  # type: ignore[no-any-return]

    @classmethod
    def unfused(cls, *args: Any) -> Tensor:
        return _forward(*args)

    @classmethod
    def recorded(cls, *args: Any) -> Tensor:
        _check_types(*args[:3])
        sorting, stage, values = routed(*args)
        return two_layers(sorting, args[0], args[1:3], args[5:7], stage, values, recompute=True)


def _forward(*args: Any) -> Tensor:
    _check_types(*args[:3])
    sorting, stage, values = routed(*args)
    return through_layers(sorting, args[0], args[1:3], stage, values)


def routed(*args: Any) -> tuple[Sorting, Stage, dict[str, Any]]:
    """Sort the tokens, and return the first GEMM's stage too, and that one's inputs."""
    stage, values = activation(*args)
    offsets, tokens, values[_SCALES], rows = Route.call(*args[3:5], args[1].shape[0])
    return Sorting(offsets, tokens, rows), _scaled(stage), values


@lru_cache(maxsize=1024)
def _scaled(stage: Stage) -> Stage:
    result = Expression(stage.traced.terms[0]) * parameter(_SCALES)
    inputs = *stage.traced.inputs, _SCALES
    return Stage(from_terms(inputs, {RESULT: term_of(result)}), stage.types)


def activation(
    x: Tensor, w_in: Tensor, w_out: Tensor, ids: Tensor, weights: Tensor, *rest: Any
) -> tuple[Stage, dict[str, Any]]:
    """Check the op's arguments, and return the activation's stage, and that one's inputs."""
    if ids.dtype not in (torch.int32, torch.int64) or weights.dtype not in FLOATS:
        raise TypeError(
            "`expert_ids` must be of int32 or int64, and `expert_weights` of float16, bfloat16 or "
            f"float32, not {ids.dtype} and {weights.dtype}"
        )
    if not (x.device == w_in.device == w_out.device == ids.device == weights.device):
        devices = sorted({str(each.device) for each in (x, w_in, w_out, ids, weights)})
        raise ValueError(f"the tensors must be on one device, not on {' and '.join(devices)}")
    shape = ids.shape
    if not (x.dim() == len(shape) == 2 and shape[0] == x.shape[0] and shape == weights.shape):
        raise ValueError(
            "`x` must be (tokens, hidden), and `expert_ids` and `expert_weights` (tokens, k), not "
            f"{tuple(x.shape)}, {tuple(shape)} and {tuple(weights.shape)}"
        )
    stage, values = stages.unpack(x.dtype, "", *rest[2:])
    halves, shape = 2 if stage.is_gated else 1, w_out.shape
    if len(shape) != 3 or w_in.shape != (shape[0], halves * shape[2], x.shape[1]) or not shape[0]:
        inner = "2 * inner" if halves == 2 else "inner"
        raise ValueError(
            f"for this activation, and {x.shape[1]} features in `x`, `w_in` must be (experts, "
            f"{inner}, {x.shape[1]}) and `w_out` (experts, N, inner), with one expert at least, "
            f"not {tuple(w_in.shape)} and {tuple(shape)}"
        )
    _check_operands(values, shape[0])
    return stage, values


def _check_types(x: Tensor, w_in: Tensor, w_out: Tensor) -> None:
    if not (x.dtype == w_in.dtype == w_out.dtype and x.dtype in FLOATS):
        raise TypeError(
            "`x`, `w_in` and `w_out` must all be of float16, of bfloat16 or of float32, not "
            f"{x.dtype}, {w_in.dtype} and {w_out.dtype}"
        )


def _check_operands(values: Mapping[str, Any], experts: int) -> None:
    """The rows are in no order that the caller knows, so no operand may vary along them."""
    for name, operand in values.items():
        if isinstance(operand, Tensor) and operand.dim() > 1:
            *leading, rows, _ = operand.shape
            if rows != 1 or leading not in ([], [1], [experts]):
                raise ValueError(
                    f"the activation's `{name}` has shape {tuple(operand.shape)}, but must be the "
                    f"same for all tokens: (N,), or ({experts}, 1, N) with a row for each expert"
                )
