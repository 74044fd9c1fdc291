"""What a few queries need to keep the GPU busy: a group's heads in one tile, and keys split up.

Each split leaves its own result and log-sum-exp in FP32. A second kernel combines them in a fixed
order, so that the result is the same at every run.
"""

from __future__ import annotations

from typing import NamedTuple

import warploom
from warploom import Boolean, Float32, Int32, Int64, cute
from warploom.cute.nvgpu import cpasync

from ..common.fragments import own_rows
from ..common.tensors import CHUNK_BYTES, Index
from .config import ForwardConfig
from .problem import AttentionProblem, Window
from .scheduler import Place, QueryScheduler, QueryTile, Row
from .sequences import Sequences, Span
from .softmax import NO_MAXIMUM
from .tiles import Stages, copy_ends


class DecodingScheduler(QueryScheduler):
    """Tiles that have `config.group` heads of each of their queries, and one split of the keys.

    `group_size` heads share their keys. A tile has all of those and then some padding, or just one.
    """

    def __init__(
        self,
        queries: Sequences,
        keys: Sequences,
        heads: Int32,
        window: Window,
        config: ForwardConfig,
        max_ctas: Int32,
        group_size: Int32,
        splits: Int32 | None,
    ) -> None:
        splits = Int32(1) if splits is None else splits
        self._group, self._splits = config.group, cute.FastDivmodDivisor(splits)
        self._own_heads = group_size if config.group > 1 else Int32(1)
        self._groups = cute.FastDivmodDivisor(heads // self._own_heads)
        tile = config.tile_m // config.group, config.tile_n
        super().__init__(queries, keys, self._groups.divisor * splits, window, tile, max_ctas)

    def tile_at(self, place: Place, is_valid: Boolean | bool = True) -> QueryTile:
        split, group = divmod(place.head, self._groups)
        tile = super().tile_at(place._replace(head=group * self._own_heads))
        first, end = ((split + x) * tile.steps // self._splits for x in (0, 1))
        first_whole, end_whole, steps = (
            (x.minimum(end) - first).maximum(1) for x in (tile.first_whole, tile.end_whole, end)
        )
        last = cute.where(first < end, tile.last_block - first, self.block_of_zeros(tile.keys))
        return tile._replace(
            last_block=last, first_whole=first_whole, end_whole=end_whole, steps=steps, split=split
        )

    def rows_of(self, tile: QueryTile, first: Int32) -> list[Row]:
        places = [(tile.row + x // self._group, x % self._group) for x in own_rows(first)]
        return [
            Row(tile.head + head, query, (head < self._own_heads) & (query < tile.queries.length))
            for query, head in places
        ]


class GroupLoader(Stages):
    """Loads `rows` rows of Q, which are `group` heads of one query, then those of the next.

    Rows that pad the tile may be anything, since no row of the result depends on another.
    """

    def __init__(self, q: cute.Tensor, rows: int, stages: int, group: int) -> None:
        super().__init__(q, rows, stages)
        (*batch, length, heads, size), (*batch_step, step, head_step, _) = q.shape, q.stride
        layout = cute.make_layout(
            ((heads, length), size, *batch), stride=((head_step, step), 1, *batch_step)
        )
        self._tile = (group, rows // group), size
        self._atom, self._coords = cpasync.make_tiled_tma_atom(
            cpasync.CopyBulkTensorTileG2SOp(),
            cute.make_tensor(q.iterator, layout),
            self.stage_layout,
            self._tile,
        )

    def prefetch_descriptor(self) -> None:
        """Fetch the tensor map ahead of its first use."""
        cpasync.prefetch_descriptor(self._atom)

    def load(
        self, span: Span, head: Int32, row: Int32, stage: Index, barrier: cute.Pointer
    ) -> None:
        """Start the copy from `head` of query `row` on. A whole warp calls this."""
        matrix = self._coords[(None, None, span.batch)[: cute.rank(self._coords)]]
        origin, buffer = ((head, span.start + row), 0), self.smem[None, None, stage]
        target, source = copy_ends(self._atom, buffer, matrix, origin, self._tile)
        cute.copy(self._atom, source, target, tma_bar_ptr=barrier)


def partials_bytes(problem: AttentionProblem, splits: int) -> int:
    """Return the workspace for the results of the splits."""
    queries = problem.queries * (1 if problem.kind.is_packed else problem.batch)
    return int(splits * queries * problem.heads * (problem.kind.head_size + 1) * Float32.bytes)


class Partials(NamedTuple):
    """The result (split, batch, length, heads, size) and the log-sum-exp of each split."""

    out: cute.Tensor
    lse: cute.Tensor

    @staticmethod
    def within(workspace: cute.Tensor, out: cute.Tensor, splits: Int32) -> Partials:
        """Return the partial results for `out`."""
        batch, length, heads, size = (1, *out.shape)[-4:]
        start = cute.make_ptr(Float32, workspace.iterator, assumed_align=CHUNK_BYTES)
        rows = Int64(batch) * length * heads
        steps = rows, Int64(length) * heads, Int64(heads), 1
        of_out = cute.make_layout(
            (splits, batch, length, heads, size), stride=(*[x * size for x in steps], 1)
        )
        of_lse = cute.make_layout((splits, batch, heads, length), stride=(*steps[:2], 1, heads))
        return Partials(
            cute.make_tensor(start, of_out), cute.make_tensor(start + rows * splits * size, of_lse)
        )

    def launch_combination(self, out: cute.Tensor, lse: cute.Tensor | None) -> None:
        """Launch the kernel that writes the whole result, after the one that writes these."""
        _, batch, length, heads, size = self.out.shape
        combine_splits(self, out, lse).launch(grid=batch * length * heads, block=size, use_pdl=True)


@cute.kernel
def combine_splits(partials: Partials, out: cute.Tensor, lse: cute.Tensor | None) -> None:
    cute.arch.griddepcontrol_launch_dependents()  # A check of the lengths need not wait.
    splits, batches, length, heads, _ = partials.out.shape
    head, query, batch = cute.idx2crd(cute.arch.block_idx()[0], (heads, length, batches))
    column = cute.arch.thread_idx()[0]
    maximum, total, acc = Float32(NO_MAXIMUM), Float32(0), Float32(0)
    cute.arch.griddepcontrol_wait()
    for split in warploom.range(splits, unroll=8):
        log, value = (
            partials.lse[split, batch, head, query],
            partials.out[split, batch, query, head, column],
        )
        before, maximum = maximum, cute.arch.fmax(maximum, log)
        correction, weight = (cute.math.exp(x - maximum, fastmath=True) for x in (before, log))
        total = cute.math.fma(total, correction, weight)
        acc = cute.math.fma(acc, correction, weight * value)
    result = cute.where(total == 0, total, acc * cute.arch.rcp_approx(total))
    out[(batch, query, head, column)[-cute.rank(out) :]] = result.to(out.element_type)
    if lse is not None and column == 0:
        lse[(batch, head, query)[-cute.rank(lse) :]] = maximum + cute.math.log(total, fastmath=True)
