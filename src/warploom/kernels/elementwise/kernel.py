"""The kernel that evaluates a program at each element of its operands."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from math import gcd
from typing import Any

import warploom
from warploom import Float32, Int32, cute, utils

from ..common.dependent_launch import follow_previous_kernel, has_pdl
from ..common.group_checks import assert_offsets
from ..common.offsets import group_end
from ..common.strip import Strip
from ..common.tensors import Index, batch_offset, divisor_of
from ..fusion import Node, Output, Program
from ..fusion.blocks import quantize_strip, store_scales
from ..fusion.casts import ready_to_store
from ..fusion.columns import Elements, half_of_columns, index_values, is_rearranged
from ..fusion.functions import DTYPES, Evaluation, are_coarse, broadcast
from ..fusion.program import ALTERNATING, EVEN, ODD
from ..fusion.reduction import Reductions
from .config import THREADS, ElementwiseConfig
from .reduction import StripReducer


class Elementwise:
    """Runs a program that has no `accum` and no `D` over a shape (M, N, L). Make it in host code.

    `operands`, `workspace` and `offsets` are as for `Fusion`, but a slot of the workspace covers
    a CTA's tile, which has `cta_rows` rows.
    """

    def __init__(
        self,
        config: ElementwiseConfig,
        program: Program,
        operands: Mapping[str, Any],
        shape: tuple[Int32, Int32, Int32],
        cta_rows: Int32,
        workspace: cute.Tensor | None = None,
        offsets: cute.Tensor | None = None,
    ) -> None:
        self._config, self._program, self._operands = config, program, dict(operands)
        self._shape, self._cta_rows, self._offsets = shape, cta_rows, offsets
        self._scales = {each.values: operands[each.scales] for each in program.quantized}
        computed = [x for x in program.outputs if x.name not in program.scale_outputs]
        self._stored = tuple([output for output in computed if not output.reduction])
        self._is_coarse = are_coarse(operands[output.name].element_type for output in computed)
        self._reductions = Reductions(
            program,
            operands,
            shape,
            workspace,
            offsets,
            None,
            slot=(cta_rows, config.tile[1]),
            make_reducer=partial(StripReducer, config),
        )

    @cute.jit
    def launch(self) -> None:
        """Launch the kernel, and those that complete its reductions."""
        m, n, batches = self._shape
        m_ctas, n_ctas = cute.ceil_div(m, self._cta_rows), cute.ceil_div(n, self._config.tile[1])
        ctas = m_ctas * n_ctas * batches
        if ctas > 0:
            # Left to choose, the assembler spills registers to fit one more CTA.
            self.elementwise(m_ctas, n_ctas).launch(
                ctas, THREADS, min_blocks_per_mp=1, use_pdl=has_pdl()
            )
        self._reductions.finish(None)

    @cute.kernel
    def elementwise(self, m_ctas: Int32, n_ctas: Int32) -> None:
        layer, n_idx = divmod(cute.arch.block_idx()[0], n_ctas)
        batch, m_idx = divmod(layer, m_ctas)
        smem = utils.SmemAllocator()
        for _, reducer in self._reductions.reducers:
            reducer.begin(smem, m_idx, n_idx)
        start = m_idx * self._cta_rows
        limit = start + min(self._cta_rows, self._shape[0] - start)
        follow_previous_kernel()
        if self._offsets is None:
            self._take_rows(start, limit, n_idx, batch)
        else:
            group = _group_of(self._offsets, start)
            while start < limit and group < cute.size(self._offsets):
                end = group_end(self._offsets, group, start, limit)
                if end > start:
                    self._take_rows(start, end, n_idx, group)
                start, group = end, group + 1
            self._zero_rows(start, limit, n_idx)
            if cute.arch.block_idx()[0] == 0 and cute.arch.warp_idx() == 0:
                assert_offsets(self._offsets, self._shape[0])

    @cute.jit
    def _take_rows(self, start: Int32, end: Int32, n_idx: Int32, batch: Int32) -> None:
        for first in warploom.range(start, end, self._config.tile[0], unroll=1):
            self._evaluate(self._strip(first, end, n_idx), batch)
        for _, reducer in self._reductions.reducers:
            reducer.flush(batch)

    @cute.jit
    def _zero_rows(self, start: Int32, end: Int32, n_idx: Int32) -> None:
        for first in warploom.range(start, end, self._config.tile[0], unroll=1):
            strip = self._strip(first, end, n_idx)
            for output in self._stored:
                strip.store(self._matrix(output, 0), cute.full(strip.shape, 0, Int32))
            for scales in self._scales.values():
                store_scales(strip, [Float32(0)] * strip.shape[1], scales, 0)

    def _strip(self, first: Int32, end: Int32, n_idx: Int32) -> Strip:
        """Return this thread's part of the rows that the CTA takes in one turn."""
        config = self._config
        within, lane = divmod(cute.arch.thread_idx()[0], config.lanes)
        places = [within + at for at in range(0, config.tile[0], THREADS // config.lanes)]
        rows, has_rows = [first + x for x in places], [x < end - first for x in places]
        column = (n_idx * config.lanes + lane) * config.width
        n = self._shape[1]
        return Strip(rows, has_rows, column, config.width, n, gcd(config.width, divisor_of(n)))

    def _evaluate(self, strip: Strip, batch: Int32) -> None:
        # All loads start before anything waits for one, and before an output replaces an input.
        n, width = self._shape[1], strip.shape[0]
        elements = Elements(strip.shape, strip.rows, strip.has_rows, strip.column, width, width, n)
        fetched = {
            node: elements.fetch(node, self._matrix(node._replace(half=None), batch))
            if is_rearranged(node, self._operands[node.name])
            else strip.fetch(self._matrix(node, batch))
            for node in self._program.nodes
            if node.function == "input" and isinstance(self._operands[node.name], cute.Tensor)
        }

        def leaf(node: Node) -> Any:
            if node.function == "index":
                rows = strip.row_indices() + (
                    batch * self._shape[0] if self._offsets is None else 0
                )
                return index_values(node, rows, strip.column_indices(), n)
            if node in fetched:
                return fetched[node].values()
            return DTYPES[node.dtype](self._operands[node.name])

        values = Evaluation(self._program, leaf, self._is_coarse)

        stored = {}
        for output in self._stored:
            name, half = output.name, output.half
            dtype = self._operands[name].element_type
            stored[name, half] = broadcast(ready_to_store(values[output.node], dtype), strip.shape)
            if name in self._scales:
                given = stored[name, half], dtype, self._scales[name], batch
                stored[name, half] = quantize_strip(strip, self._config.lanes, *given)
            if half not in ALTERNATING:
                strip.store(self._matrix(output, batch), stored[name, half])
            elif half == ODD:
                matrix = self._matrix(output._replace(half=None), batch)
                elements.store(matrix, stored[name, EVEN], stored[name, ODD])
        for output, reducer in self._reductions.reducers:
            reduced = values[(output.reduction or output).node]
            reducer.add_strip(strip, broadcast(reduced, strip.shape), batch)

    def _matrix(self, operand: Node | Output, batch: Index) -> cute.Tensor:
        tensor, (m, n, _) = self._operands[operand.name], self._shape
        start, (row_stride, column_stride, _) = half_of_columns(tensor, operand.half, n)
        layout = cute.make_layout((m, n), stride=(row_stride, column_stride))
        return cute.make_tensor(start + batch_offset(tensor, batch), layout)


@cute.jit
def _group_of(offsets: cute.Tensor, row: Int32) -> Int32:
    """Return the number of groups that end at or before a row. A whole warp calls this."""
    count = Int32(0)
    for group in warploom.range(cute.arch.lane_idx(), cute.size(offsets), 32, unroll=4):
        count += Int32(offsets[group] <= row)
    return Int32(cute.arch.warp_redux_sync(count, "add"))
