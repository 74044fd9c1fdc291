"""A program with its operands, as a GEMM's kernel uses it."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from typing import Any

from warploom import Int64, cute

from ..common.fragments import GROUP_COLUMNS
from ..common.offsets import clear_masked_rows, clear_ungrouped_rows
from ..common.tensors import Index, is_constant, transposed
from .functions import DTYPES, Evaluation, ready_to_store
from .program import ACCUM, RESULT, Node, Output, Program
from .reduction import Reductions
from .subtile import Fetched, Subtile

_COARSE_MANTISSA = 7  # That of a BFloat16.


class Fusion:
    """What a GEMM does to its accumulators before it stores them. It is made in host code.

    `operands` has a number or a tensor for each input and output but `accum` and `D`. A tensor has
    the modes (M, N, L) of `result`, with a static stride of 0 where it is broadcast or reduced,
    and twice the columns if it is taken in halves. Reductions need a `workspace` of
    `workspace_bytes`, aligned to eight bytes. A grouped GEMM gives its `offsets`, and L is then
    the group. A masked GEMM gives its `row_counts`.
    """

    def __init__(
        self,
        program: Program,
        operands: Mapping[str, Any],
        result: cute.Tensor,
        workspace: cute.Tensor | None = None,
        offsets: cute.Tensor | None = None,
        stream: object = None,
        row_counts: cute.Tensor | None = None,
    ) -> None:
        self.is_gated = program.is_gated
        self._program, self._operands = program, dict(operands)
        self._shape, self._offsets, self._row_counts = result.shape, offsets, row_counts
        self._stored = tuple(o for o in program.outputs if o.name != RESULT and not o.reduction)
        self._dtypes = {
            o.name: (result if o.name == RESULT else operands[o.name]).element_type
            for o in program.outputs
        }
        self._is_coarse = all(
            dtype.is_float and dtype.mantissa_width <= _COARSE_MANTISSA
            for dtype in self._dtypes.values()
        )
        self._reductions = Reductions(
            program, operands, self._shape, workspace, offsets, stream, row_counts is not None
        )

    def transposed(self) -> Fusion:
        """Return the same function, for a kernel that computes the transpose of the result."""
        if not self._program.is_elementwise:
            raise ValueError("an epilogue with halves or a reduction can't be transposed")
        twin, (m, n, batches) = copy(self), self._shape
        twin._shape = n, m, batches
        twin._operands = {
            name: transposed(x) if isinstance(x, cute.Tensor) else x
            for name, x in self._operands.items()
        }
        return twin

    def fetch(
        self,
        coords: tuple[Index, Index],
        columns: int,
        batch: Index,
        row_limit: Index | None = None,
    ) -> dict[Node, Fetched]:
        """Start to read a subtile's broadcast inputs, which take few registers, ahead of `apply`.

        This is optional. Doing it for several subtiles first makes their waits for memory one.
        """
        subtile = self._subtile(coords, columns, row_limit)
        return {
            node: subtile.fetch(self._matrix(node.name, node.half, batch))
            for node in self._program.nodes
            if node.function == "input" and self._is_broadcast(node.name)
        }

    def apply(
        self,
        sums: Any,
        coords: tuple[Index, Index],
        batch: Index,
        row_limit: Index | None = None,
        fetched: Mapping[Node, Fetched] | None = None,
    ) -> cute.TensorSSA:
        """Return D for the accumulators of one `Subtile`, and store or reduce the other outputs.

        Whole warps call it, with each element of the result once. Rows from `row_limit` on, by
        default M, and columns past N are left alone. If `is_gated`, `sums` is a pair, from the
        first and second halves of the product's columns, and `coords` are those in the result.
        `fetched` is what `fetch` returned for this subtile.
        """
        count = cute.size((sums[0] if self.is_gated else sums).shape)
        subtile = self._subtile(coords, 2 * count, row_limit)

        def leaf(node: Node) -> Any:
            if node.name == ACCUM:
                return (sums if node.half is None else sums[node.half]).reshape(subtile.shape)
            if fetched and node in fetched:
                return fetched[node].values()
            if isinstance(self._operands[node.name], cute.Tensor):
                return subtile.fetch(self._matrix(node.name, node.half, batch)).values()
            return DTYPES[node.dtype](self._operands[node.name])

        values = Evaluation(self._program, leaf, self._is_coarse)

        def whole(output: Output) -> cute.TensorSSA:
            if output.reduction:
                value = values[output.reduction.node]
            else:
                value = ready_to_store(values[output.node], self._dtypes[output.name])
            if isinstance(value, cute.TensorSSA):
                return value.broadcast_to(subtile.shape)
            return cute.full(subtile.shape, value)

        # All is read before anything is written, since an output may replace an input.
        computed = {output: whole(output) for output in self._program.outputs}
        for output in self._stored:
            subtile.store(self._matrix(output.name, output.half, batch), computed[output])
        self._reductions.add(subtile, computed, batch)
        return next(value for output, value in computed.items() if output.name == RESULT)

    def finish(self, stream: object = None) -> None:
        """Complete the outputs other than D. Call it in host code, after the GEMM's launch."""
        self._reductions.finish(stream)
        for output in self._stored:
            matrix = self._matrix(output.name, output.half, 0)
            if self._offsets is not None:
                clear_ungrouped_rows(matrix, self._offsets, stream)
            elif self._row_counts is not None:
                step = self._operands[output.name].stride[2]
                layout = cute.append(matrix.layout, cute.make_layout(self._shape[2], stride=step))
                matrices = cute.make_tensor(matrix.iterator, layout)
                clear_masked_rows(matrices, self._row_counts, stream)

    def _is_broadcast(self, name: str) -> bool:
        operand = self._operands.get(name)
        is_tensor = isinstance(operand, cute.Tensor) and name != ACCUM
        return is_tensor and any(is_constant(step, 0) for step in self._operands[name].stride[:2])

    def _subtile(
        self, coords: tuple[Index, Index], columns: int, row_limit: Index | None
    ) -> Subtile:
        m, n, _ = self._shape
        return Subtile(coords, columns // GROUP_COLUMNS, (m if row_limit is None else row_limit, n))

    def _matrix(self, name: str, half: int | None, batch: Index) -> cute.Tensor:
        tensor, (m, n, _) = self._operands[name], self._shape
        row_stride, column_stride, batch_stride = tensor.stride
        offset = Int64(batch) * batch_stride + Int64(n if half else 0) * column_stride
        layout = cute.make_layout((m, n), stride=(row_stride, column_stride))
        return cute.make_tensor(tensor.iterator + offset, layout)
