"""The grouped GEMMs between tokens and the rows that a router has sorted them into.

The loader gathers the tokens. Only a derivative of one of these GEMMs takes a copy of them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from ...operators import GatheredOperand, GroupedGemmArguments, KGroupedGemmArguments, calls
from ...operators.fusion.stage import Stage
from .. import stages
from ..direct import needs_no_dispatch, torchs_performance
from ..library import FusedOp, wants_gradient
from .accumulation import add_product, gathered_along_k
from .gemms import is_transposed, plain
from .matmul import FusedMatmul, computed_stage
from .routing import Combine
from .rows import Rows

_SORTING = "Tensor offsets, Tensor tokens, Tensor rows"


class _Vectors(NamedTuple):
    offsets: Tensor
    tokens: Tensor
    rows: Tensor


class Sorting(_Vectors, Rows):
    """The `Rows` of a mixture of experts: a `Routing` without its scales."""

    def shape_of(self, stage: Stage, x: Tensor, b: Any) -> tuple[int, int]:
        return self.tokens.shape[0], b.shape[-1] // (2 if stage.is_gated else 1)

    def copy_to_rows(self, x: Tensor) -> Tensor:
        """Return the token of each row."""
        return Combine.call(x, self.tokens, self.rows, x.dtype)

    def to_rows(self, x: Any, b: Any, stage: Stage, values: Mapping[str, Any]) -> Sequence[Tensor]:
        inputs = {name: values[name] for name in stage.traced.inputs}
        arguments = (x, b, self.offsets, *inputs.values())
        if needs_no_dispatch(arguments) and not wants_gradient(arguments):
            return _multiplied(x, b, self, stage, inputs)
        return GatheredMatmul.call(x, b, *self, *stages.pack(stage, inputs))  # type: ignore[no-any-return]

    def to_tokens(self, a: Any, b: Any) -> Tensor:
        return Combine.call(plain(a, b, self.offsets, None), self.rows, self.tokens, a.dtype)

    def outer(self, x: Any, a: Any, like: Any, total: Tensor | None) -> Tensor | None:
        is_turned = is_transposed(like if total is None else total)
        if total is None:
            found = GatheredOuter.call(x, a, *self, is_turned)
            return found.mT if is_turned else found
        left, right, *indices = _factors(x, a, self.tokens, is_turned)
        add_product(total.mT if is_turned else total, left, right, self.offsets, None, *indices)
        return None


class GatheredMatmul(FusedOp):
    """The outputs of a stage, after the GEMM of `x[tokens]` by each group's matrix of `b`."""

    schema = f"gathered_matmul(Tensor x, Tensor b, {_SORTING}, {stages.STAGE}) -> Tensor[]"

    @staticmethod
    def compute(x: Tensor, b: Tensor, *rest: Any) -> list[Tensor]:
        return _multiplied(x, b, Sorting(*rest[:3]), *stages.unpack(x.dtype, *rest[3:]))

    @staticmethod
    def new_result(x: Tensor, b: Tensor, *rest: Any) -> list[Tensor]:
        sorting, (stage, _) = Sorting(*rest[:3]), stages.unpack(x.dtype, *rest[3:])
        outputs = stages.new_outputs(stage, x, sorting.shape_of(stage, x, b), sorting.offsets)
        return list(outputs.values())

    @staticmethod
    def multiplications(x: Tensor, b: Tensor, offsets: Tensor, tokens: Tensor, *_: Any) -> int:
        return tokens.shape[0] * b.shape[1] * b.shape[2]  # type: ignore[no-any-return]

    @classmethod
    def unfused(cls, *args: Any) -> Any:
        (x, b), sorting = args[:2], Sorting(*args[2:5])
        return FusedMatmul.call(sorting.copy_to_rows(x), b, sorting.offsets, None, None, *args[5:])

    recorded = unfused


def _multiplied(
    x: Tensor, b: Tensor, sorting: Sorting, stage: Stage, inputs: dict[str, Any]
) -> list[Tensor]:
    given = {
        "A": GatheredOperand(with_unit_columns(x), sorting.tokens),
        "B": b,
        "offsets": sorting.offsets,
    }
    performance, shape = torchs_performance(x), sorting.shape_of(stage, x, b)
    return computed_stage(GroupedGemmArguments, given, x, performance, stage, inputs, shape=shape)


class GatheredOuter(FusedOp):
    """`x[tokens].T @ a` over the rows of each group, or its transpose if it `is_turned`."""

    schema = f"gathered_outer(Tensor x, Tensor a, {_SORTING}, bool is_turned) -> Tensor"

    @staticmethod
    def compute(x: Tensor, a: Tensor, offsets: Tensor, tokens: Tensor, *rest: Any) -> Tensor:
        factors = *gathered_along_k(*_factors(x, a, tokens, rest[1])), offsets
        performance = torchs_performance(x)
        return calls.compute(KGroupedGemmArguments, factors, None, None, {}, None, performance)

    @staticmethod
    def new_result(x: Tensor, a: Tensor, offsets: Tensor, *rest: Any) -> Tensor:
        left, right = (a, x) if rest[2] else (x, a)
        return x.new_empty((offsets.shape[0], left.shape[1], right.shape[1]))

    @staticmethod
    def multiplications(x: Tensor, a: Tensor, *_: Any) -> int:
        return x.shape[1] * a.numel()  # type: ignore[no-any-return]

    @classmethod
    def unfused(cls, *args: Any) -> Any:
        (x, a), sorting, is_turned = args[:2], Sorting(*args[2:5]), args[5]
        x = sorting.copy_to_rows(x)
        left, right = (a, x) if is_turned else (x, a)
        return plain(left.T, right, sorting.offsets, None)

    recorded = unfused


def _factors(x: Tensor, a: Tensor, tokens: Tensor, is_turned: bool) -> tuple[Any, ...]:
    """Return A and B of the GEMM that `GatheredOuter` is, and then the indices of each."""
    x = with_unit_columns(x)
    return (a.T, x, None, tokens) if is_turned else (x.T, a, tokens, None)


def with_unit_columns(x: Tensor) -> Tensor:
    """The loader gathers whole rows, so a token's features must be neighbours."""
    return x if x.stride(1) == 1 and x.stride(0) >= x.shape[1] else x.contiguous()
