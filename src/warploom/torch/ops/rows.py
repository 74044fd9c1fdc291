"""How the GEMMs of a layer are computed, in both passes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from torch import Tensor

from ...operators.fusion.stage import Stage
from ..library import Unsaved
from .gemms import plain
from .matmul import gemm_gradients, multiply, shape_of

#: Which of its two `Operands` a tensor is needed as.
Uses: TypeAlias = tuple[bool, bool]
ROWWISE: Uses = True, False
COLUMNWISE: Uses = False, True


class Operands(NamedTuple):
    """A matrix as an input of the GEMM whose K is its columns, and of that whose K is its rows.

    Either is a tensor, or a named tuple that holds some. One that is not asked for may be None.
    """

    rowwise: Any
    columnwise: Any


class Rows:
    """A layer's GEMMs, which lead from tokens to rows of activations and back.

    Here each token has one row. A subclass may give it several, as a mixture of experts does, or
    quantise the inputs. One that holds tensors is a named tuple, so that they can be saved.
    """

    @property
    def offsets(self) -> Tensor | None:
        """The ends of the groups of rows that share a weight, if there are several."""
        return None

    def of_tokens(self, x: Tensor, uses: Uses, is_gradient: bool = False) -> Operands:
        """Return a tensor that has a row for each token, as `to_rows` and `outer` take it."""
        return Operands(x, x)

    def of_rows(self, a: Tensor, uses: Uses, is_gradient: bool = False) -> Operands:
        """Return activations, or their gradient, as `to_tokens` and `outer` take them."""
        return Operands(a, a)

    def of_weight(self, weight: Tensor, uses: Uses) -> Operands:
        """Return a weight, (..., N, K), as the `b` of the forward pass and of the backward pass."""
        return Operands(weight.mT, weight)

    def shape_of(self, stage: Stage, x: Tensor, b: Any) -> tuple[int, ...]:
        """Return the shape that D has, or would have, after `to_rows`. It reads only shapes."""
        return shape_of(stage, x, b, None)

    def to_rows(self, x: Any, b: Any, stage: Stage, values: Mapping[str, Any]) -> Sequence[Tensor]:
        """Return the outputs of a stage, after the GEMM of each row's token in `x` by `b`."""
        return multiply(x, b, None, None, stage, values)

    def to_operand(self, x: Any, b: Any, stage: Stage, values: Mapping[str, Any]) -> Any:
        """Return the one output of `to_rows` as `to_tokens` takes it, for no other use."""
        (hidden,) = self.to_rows(x, b, stage, values)
        return self.of_rows(hidden, ROWWISE).rowwise

    def to_tokens(self, a: Any, b: Any) -> Tensor:
        """Return the sum over each token's rows of `a @ b`."""
        return plain(a, b, None, None)

    def outer(self, x: Any, a: Any, like: Unsaved, total: Tensor | None) -> Tensor | None:
        """Return the rows' tokens in `x`, transposed, times `a`; or else add that to `total`.

        It is a weight's gradient, and has the major order of `like`, which saves autograd a copy.
        """
        return gemm_gradients(a, (False, True), x, like, None, None, total)[1]
