"""`warploom::linear`."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from ...operators.gemm_call import BIAS
from .. import epilogues
from ..arguments import check_linear, has_dtensor
from ..direct import linear, repeat_linear
from ..epilogues import NO_EPILOGUE
from ..library import Op
from .elementwise import summed_to
from .gemms import is_transposed, multiplications, total, unread_factors, widened
from .matmul import Matmul

_BIAS_TEXT = epilogues.describe(BIAS, (("bias", "tensor"),))[0]


class Linear(Op):
    """`x @ weight.T + bias`, for matrices."""

    schema = "linear(Tensor x, Tensor weight, Tensor? bias) -> Tensor"

    @staticmethod
    def compute(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        check_linear(x, weight, bias)
        result = repeat_linear(x, weight, bias)
        return linear(x, weight, bias) if result is None else result

    @staticmethod
    def new_result(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        check_linear(x, weight, bias)
        return Matmul.new_result(x, weight.T, None, None, None, *bias_epilogue(bias))

    @staticmethod
    def multiplications(x: Tensor, weight: Tensor, bias: Tensor | None) -> int:
        return multiplications(x, weight.T, None)

    @staticmethod
    def unread(needed: Sequence[bool], *_: Any) -> Collection[int]:
        return *unread_factors(needed), 2

    @classmethod
    def gradients(
        cls, gradient: Tensor, needed: Sequence[bool], *args: Any
    ) -> tuple[Tensor | None, ...]:
        x, weight, bias = args
        gradient = gradient.contiguous()
        of_x = of_weight = of_bias = None
        if needed[0]:
            of_x = cls.call(gradient, widened(weight).T, None)
        if needed[1] and is_transposed(weight):
            of_weight = cls.call(widened(x).T, gradient.T, None).T
        elif needed[1]:
            of_weight = cls.call(gradient.T, widened(x).T, None)
        if needed[2]:
            of_bias = _sum_of_rows(gradient, bias.dtype)
        return of_x, of_weight, of_bias

    @classmethod
    def tangent(cls, tangents: Sequence[Tensor | None], *args: Any) -> Tensor:
        (x, weight, _), (of_x, of_weight, of_bias) = args, tangents
        return total(
            None if of_x is None else cls.op(of_x, weight, None),
            None if of_weight is None else cls.op(x, of_weight, None),
            of_bias,
        )

    @classmethod
    def batched(cls, count: int, is_mapped: Sequence[bool], *args: Any) -> Tensor:
        x, weight, bias = args
        if not any(is_mapped[1:]):
            return cls.op(x.flatten(0, 1), weight, bias).unflatten(0, x.shape[:2])
        fused = bias_epilogue(bias)
        flags = [*is_mapped[:2], *[False] * 5, is_mapped[2]][: 5 + len(fused)]
        return Matmul.batched(count, flags, x, weight.mT, None, None, None, *fused)


def _sum_of_rows(gradient: Tensor, dtype: torch.dtype) -> Tensor:
    # Only torch's own sum has rules for a `DTensor`, and for `is_grads_batched`.
    if has_dtensor(gradient) or torch._C._functorch.is_legacy_batchedtensor(gradient):
        return gradient.sum(0, dtype=torch.float32).to(dtype)
    return summed_to(gradient, gradient.shape[1:], dtype)


def bias_epilogue(bias: Tensor | None) -> tuple[Any, ...]:
    """Return the packed epilogue that adds any bias, with its tensors one by one."""
    return (NO_EPILOGUE, []) if bias is None else (_BIAS_TEXT, [], bias)
