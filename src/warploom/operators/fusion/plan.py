"""What is compiled in of an epilogue, and how host code makes a `Fusion` of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ... import cute
from ...cute.passing import Dynamic, TensorSpec
from ...kernels.common.fragments import GROUP_COLUMNS
from ...kernels.common.tensors import with_batch_grouped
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
        """Whether the result has half of the accumulator's columns."""
        return self.program.is_gated

    def by_name(self, arguments: Sequence[Any]) -> dict[str, Any]:
        """Return the numbers, and the tensors as (M, N, L). Call it in a `jit` function."""
        given = zip(self.operands, arguments, strict=True)
        return {name: with_batch_grouped(x) if spec else x for (name, spec), x in given}

    def fusion(
        self,
        arguments: Sequence[Any],
        result: cute.Tensor,
        workspace: cute.Tensor | None = None,
        offsets: cute.Tensor | None = None,
        stream: Any = None,
        row_counts: cute.Tensor | None = None,
        slot_columns: int = GROUP_COLUMNS,
    ) -> Fusion:
        """Return the `Fusion` for a result of shape (M, N, L). Call it in a `jit` function.

        `workspace` is needed if `BoundEpilogue.workspace_bytes` may not be 0, `offsets` by a
        grouped GEMM, and `row_counts` by a masked one. See `Fusion` for `slot_columns`.
        """
        m, n, batches = result.shape
        shape = m, cute.assume(n, self.column_divisor), batches
        result = cute.make_tensor(result.iterator, cute.make_layout(shape, stride=result.stride))
        operands = self.by_name(arguments)
        return Fusion(
            self.program, operands, result, workspace, offsets, stream, row_counts, slot_columns
        )


def extents_for(strides: Sequence[int | None]) -> tuple[int | Dynamic, ...]:
    """Return a spec's shape for (M, N, *L). A broadcast mode counts only if L has several."""
    has_one_batch = len(strides) == 3
    return tuple(
        1 if stride == 0 and (mode < 2 or has_one_batch) else Dynamic()
        for mode, stride in enumerate(strides)
    )
