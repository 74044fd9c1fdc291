"""`warploom::mlp`: two GEMMs, between which no elementwise kernel runs in either direction."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ...operators.fusion.stage import Stage
from .. import stages
from ..epilogues import EPILOGUE, dtype_name
from ..library import FusedOp
from .gemms import plain
from .layers import as_one_call, through_layers, two_layers
from .matmul import FusedMatmul
from .rows import Rows


class Mlp(FusedOp):
    """`epilogue(x @ w_in.T) @ w_out.T`, for matrices. Each weight may have a `main_grad`.

    With `recompute`, the activations are not saved if the first GEMM's result is.
    """

    schema = (
        "mlp(Tensor x, Tensor w_in, Tensor w_out, Tensor? main_grad_in, Tensor? main_grad_out, "
        f"bool recompute, {EPILOGUE}) -> Tensor"
    )

    @staticmethod
    def compute(*args: Any) -> Tensor:
        return as_one_call(_forward, 3, (*args[:5], *args[6:]))

    @staticmethod
    def new_result(x: Tensor, w_in: Tensor, w_out: Tensor, *rest: Any) -> Tensor:
        activation(x, w_in, w_out, w_out.dtype, *rest[3:])
        dtype = getattr(torch, stages.floating_type(w_out.dtype))
        return x.new_empty((x.shape[0], w_out.shape[0]), dtype=dtype)

    @staticmethod
    def multiplications(x: Tensor, w_in: Tensor, w_out: Tensor, *_: Any) -> int:
        return x.shape[0] * (w_in.numel() + w_out.numel())  # type: ignore[no-any-return]

    @classmethod
    def recorded(cls, *args: Any) -> Tensor:
        x, w_in, w_out, main_grad_in, main_grad_out, recompute, *packed = args
        stage, values = activation(x, w_in, w_out, w_out.dtype, *packed)
        main_grads = main_grad_in, main_grad_out
        return two_layers(Rows(), x, (w_in, w_out), main_grads, stage, values, recompute)

    @classmethod
    def unfused(cls, *args: Any) -> Tensor:
        x, w_in, w_out = args[:3]
        packed = stages.pack(*activation(x, w_in, w_out, w_out.dtype, *args[6:]))
        (hidden,) = FusedMatmul.call(x, w_in.T, None, None, None, *packed)
        return plain(hidden, w_out.T, None, None)

    @classmethod
    def under_transform(cls, *args: Any) -> Tensor:
        return cls.unfused(*args)


def _forward(x: Tensor, w_in: Tensor, w_out: Tensor, *rest: Any) -> Tensor:
    stage, values = activation(x, w_in, w_out, w_out.dtype, *rest[2:])
    return through_layers(Rows(), x, (w_in, w_out), stage, values)


def activation(
    x: Tensor, w_in: Tensor, w_out: Tensor, dtype: torch.dtype, *rest: Any
) -> tuple[Stage, dict[str, Any]]:
    """Check the weights against a packed activation of `dtype`. Return its stage and inputs."""
    stage, values = stages.unpack(x.dtype, dtype_name(dtype), *rest)
    halves = 2 if stage.is_gated else 1
    are_matrices = x.dim() == w_in.dim() == w_out.dim() == 2
    if not are_matrices or w_in.shape != (halves * w_out.shape[1], x.shape[1]):
        inner = "2 * inner" if halves == 2 else "inner"
        raise ValueError(
            f"for this activation, and {x.shape[-1]} features in `x`, `w_in` must be ({inner}, "
            f"{x.shape[-1]}) and `w_out` (N, inner), not {tuple(w_in.shape)} and "
            f"{tuple(w_out.shape)}"
        )
    if not w_out.is_floating_point():
        raise TypeError(f"the activations take the type of `w_out`, which can't be {w_out.dtype}")
    return stage, values
