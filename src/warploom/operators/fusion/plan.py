"""What is compiled in of an epilogue, and how host code makes a `Fusion` of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ... import cute
from ...cute.passing import TensorSpec
from ...kernels.fusion import Fusion, Program


@dataclass(frozen=True)
class EpiloguePlan:
    """Equal for epilogues that one compilation serves, whatever their sizes and numbers.

    `operands` has the name of each run-time argument, with its spec if it is a tensor.
    `column_divisor` is known to divide the result's columns.
    """

    program: Program
    operands: tuple[tuple[str, TensorSpec | None], ...]
    column_divisor: int

    @property
    def is_gated(self) -> bool:
        """Whether the result has half of the product's columns."""
        return self.program.is_gated

    def fusion(
        self,
        arguments: Sequence[Any],
        result: cute.Tensor,
        workspace: cute.Tensor | None = None,
        offsets: cute.Tensor | None = None,
        stream: Any = None,
        row_counts: cute.Tensor | None = None,
    ) -> Fusion:
        """Return the `Fusion` for a result of shape (M, N, L). Call it in a `jit` function.

        `workspace` is needed if `BoundEpilogue.workspace_bytes` may not be 0, `offsets` by a
        grouped GEMM, and `row_counts` by a masked one.
        """
        m, n, batches = result.shape
        shape = m, cute.assume(n, self.column_divisor), batches
        result = cute.make_tensor(result.iterator, cute.make_layout(shape, stride=result.stride))
        operands = {name: value for (name, _), value in zip(self.operands, arguments, strict=True)}
        return Fusion(self.program, operands, result, workspace, offsets, stream, row_counts)
