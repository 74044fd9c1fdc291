"""`warploom::route` and `warploom::combine`, which move values between tokens and sorted rows."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from ...operators.auxiliary.routing import combine, route
from ..library import Op


class Route(Op):
    """The fields of a `Routing`. Its `scales` have derivatives."""

    schema = "route(Tensor expert_ids, Tensor weights, SymInt experts) -> Tensor[]"

    @staticmethod
    def compute(expert_ids: Tensor, weights: Tensor, experts: int) -> list[Tensor]:
        return list(route(expert_ids, weights, experts))

    @staticmethod
    def new_result(expert_ids: Tensor, weights: Tensor, experts: int) -> list[Tensor]:
        shapes = (experts,), (expert_ids.numel(),), expert_ids.shape
        offsets, tokens, rows = [expert_ids.new_empty(x, dtype=torch.int32) for x in shapes]
        return [offsets, tokens, tokens.new_empty((tokens.shape[0], 1), dtype=torch.float32), rows]

    @classmethod
    def setup_context(cls, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        super().setup_context(ctx, inputs, output)
        ctx.dtype = inputs[1].dtype
        ctx.save_for_backward(output[3])

    @classmethod
    def backward(cls, ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        if given[2] is None:
            return None, None, None
        (rows,) = ctx.saved_tensors
        return None, Combine.call(given[2], rows.flatten(), None, ctx.dtype).view(rows.shape), None

    @classmethod
    def tangent(cls, tangents: Sequence[Tensor | None], *args: Any) -> list[Tensor | None]:
        return [None, None, cls.call(args[0], tangents[1], args[2])[2], None]


class Combine(Op):
    """For each row of `rows`, the sum of the rows of `x` that it names. A vector names one each.

    `inverse` says in the same way where each row of `x` goes. It may be None if `rows` is a vector
    that names no row twice.
    """

    schema = "combine(Tensor x, Tensor rows, Tensor? inverse, ScalarType dtype) -> Tensor"

    @staticmethod
    def compute(x: Tensor, rows: Tensor, _: Any, dtype: torch.dtype) -> Tensor:
        rows = rows if rows.dim() == 2 else rows[:, None]
        return combine(x, rows, None if dtype == x.dtype else dtype)

    @staticmethod
    def new_result(x: Tensor, rows: Tensor, _: Any, dtype: torch.dtype) -> Tensor:
        return x.new_empty((rows.shape[0], x.shape[1]), dtype=dtype)

    @staticmethod
    def unread(*_: Any) -> Collection[int]:
        return (0,)

    @classmethod
    def gradients(
        cls, gradient: Tensor, needed: Sequence[bool], *args: Any
    ) -> tuple[Tensor | None, ...]:
        x, rows, inverse, _ = args
        if inverse is None:  # All that are -1 go to a spare place at the end.
            places = torch.arange(rows.shape[0], dtype=rows.dtype, device=rows.device)
            inverse = rows.new_full((x.shape[0] + 1,), -1).index_put((rows,), places)[:-1]
        return cls.call(gradient, inverse, rows, x.dtype), None, None, None

    @classmethod
    def tangent(cls, tangents: Sequence[Tensor | None], *args: Any) -> Tensor:
        return cls.call(tangents[0], *args[1:])
