"""`warploom::grouped_outer`, the product whose groups divide K."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from torch import Tensor

from ...operators import KGroupedGemmArguments, calls
from ..library import Op
from .products import (
    plain,
    total,
)


class GroupedOuter(Op):
    """`a[start:end].T @ b[start:end]` for each group."""

    schema = "grouped_outer(Tensor a, Tensor b, Tensor offsets) -> Tensor"

    @staticmethod
    def compute(a: Tensor, b: Tensor, offsets: Tensor) -> Tensor:
        return calls.compute(KGroupedGemmArguments, (a.T, b, offsets), None, None, {}, None, None)

    @staticmethod
    def new_result(a: Tensor, b: Tensor, offsets: Tensor) -> Tensor:
        return a.new_empty((offsets.shape[0], a.shape[1], b.shape[1]))

    @staticmethod
    def multiplications(a: Tensor, b: Tensor, offsets: Tensor) -> int:
        return prod(a.shape) * b.shape[1]  # type: ignore[no-any-return]

    @classmethod
    def gradients(
        cls, gradient: Tensor, needed: Sequence[bool], *args: Any
    ) -> tuple[Tensor | None, ...]:
        a, b, offsets = args
        return (
            plain(b, gradient.mT, offsets, None) if needed[0] else None,
            plain(a, gradient, offsets, None) if needed[1] else None,
            None,
        )

    @classmethod
    def tangent(cls, tangents: Sequence[Tensor | None], *args: Any) -> Tensor:
        (a, b, offsets), (of_a, of_b, _) = args, tangents
        return total(
            None if of_a is None else cls.op(of_a, b, offsets),
            None if of_b is None else cls.op(a, of_b, offsets),
        )
