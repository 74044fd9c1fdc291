"""What a few queries need to keep the GPU busy: a group's heads in one tile, and keys split up.

Each split leaves its own result, maximum and sum in FP32. A second kernel combines them in a
fixed order, so that the result is the same at every run.
"""

from __future__ import annotations

import warploom
from warploom import Float32, Int32, Int64, cute
from warploom.cute.nvgpu import cpasync

from ..common.tensors import CHUNK_BYTES, Index
from .outputs import Output
from .problem import AttentionProblem
from .sequences import Span
from .softmax import LOWEST
from .tiles import Stages, copy_ends

_FEW_SPLITS = 4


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
    return int(splits * queries * problem.heads * (problem.kind.head_size + 2) * Float32.bytes)


class Partials(Output):
    """Each split's result, (split, batch, length, heads, size), and its `sums`.

    Those are (split, batch, heads, length, 2): a maximum, and the sum relative to it. Their
    log-sum-exp would lose the sum beside a huge maximum.
    """

    def __init__(self, workspace: cute.Tensor, out: cute.Tensor, splits: Int32) -> None:
        batch, length, heads, size = (1, *out.shape)[-4:]
        start = cute.make_ptr(Float32, workspace.iterator, assumed_align=CHUNK_BYTES)
        rows = Int64(batch) * length * heads
        steps = rows, Int64(length) * heads, Int64(heads), 1
        of_out = cute.make_layout(
            (splits, batch, length, heads, size), stride=(*[x * size for x in steps], 1)
        )
        of_sums = cute.make_layout(
            (splits, batch, heads, length, 2), stride=(*[2 * steps[x] for x in (0, 1, 3, 2)], 1)
        )
        self.out = cute.make_tensor(start, of_out)
        self.sums = cute.make_tensor(start + rows * splits * size, of_sums)
        super().__init__(self.out, self.sums)

    def _put(
        self, lse: cute.Tensor, coord: tuple[Index, ...], maximum: Float32, total: Float32
    ) -> None:
        lse[(*coord, 0)], lse[(*coord, 1)] = maximum, total

    @cute.jit
    def launch_combination(self, out: cute.Tensor, lse: cute.Tensor | None) -> None:
        """Launch the kernel that writes the whole result, after the one that writes these."""
        splits, batch, length, heads, size = self.out.shape
        launch = {"grid": batch * length * heads, "block": size, "use_pdl": True}
        if splits <= _FEW_SPLITS:
            combine_splits(self, out, lse, _FEW_SPLITS).launch(**launch)
        else:
            combine_splits(self, out, lse, cute.arch.WARP_SIZE).launch(**launch)


@cute.kernel
def combine_splits(
    partials: Partials, out: cute.Tensor, lse: cute.Tensor | None, at_once: warploom.Constexpr[int]
) -> None:
    """A thread has one column, and a lane weighs one of the splits that are read `at_once`."""
    cute.arch.griddepcontrol_launch_dependents()  # A check of the lengths need not wait.
    splits, batches, length, heads, _ = partials.out.shape
    head, query, batch = cute.idx2crd(cute.arch.block_idx()[0], (heads, length, batches))
    column, own = cute.arch.thread_idx()[0], cute.arch.lane_idx() % at_once
    values = partials.out[None, batch, query, head, column]
    sums = partials.sums[None, batch, head, query, None]
    maximum, total, acc = Float32(LOWEST), Float32(0), Float32(0)
    cute.arch.griddepcontrol_wait()
    for first in warploom.range(0, splits, at_once, unroll=1):
        own_maximum, own_total = (sums[min(first + own, splits - 1), x] for x in (0, 1))
        terms = [values[min(first + x, splits - 1)] for x in range(at_once)]
        greatest = cute.arch.warp_reduction_max(own_maximum, threads_in_group=at_once)
        before, maximum = maximum, cute.arch.fmax(maximum, greatest)
        correction, factor = (
            cute.math.exp(x - maximum, fastmath=True) for x in (before, own_maximum)
        )
        weight = cute.where(first + own < splits, own_total * factor, Float32(0))
        total = total * correction + cute.arch.warp_reduction_sum(weight, threads_in_group=at_once)
        acc *= correction
        for lane, term in enumerate(terms):
            acc = cute.math.fma(cute.arch.shuffle_sync(weight, lane), term, acc)
    result = cute.where(total == 0, total, acc * cute.arch.rcp_approx(total))
    out[(batch, query, head, column)[-cute.rank(out) :]] = result.to(out.element_type)
    if lse is not None and column == 0:
        lse[(batch, head, query)[-cute.rank(lse) :]] = maximum + cute.math.log(total, fastmath=True)
