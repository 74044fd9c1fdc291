"""What a few queries need to keep the GPU busy: a group's heads in one tile, and keys split up.

Each split leaves its own result, maximum and sum in FP32. A second kernel combines them in a
fixed order, so that the result is the same at every run.
"""

from __future__ import annotations

from functools import reduce
from math import prod
from typing import Any, NamedTuple

import warploom
from warploom import Float32, Int32, Int64, cute
from warploom.cute.nvgpu import cpasync

from ..common.tensors import CHUNK_BYTES, Index
from .log_sum_exp import LogSumExp
from .outputs import Output
from .problem import AttentionProblem
from .sequences import CHECKING_WARPS, Sequences, Span, check_all, checking_ctas
from .softmax import LOWEST
from .tiles import Stages, copy_ends

_THREADS, _COLUMNS = 32 * CHECKING_WARPS, 4  # Of a CTA that combines, and of each of its threads.
_SPLITS_AT_ONCE, _MOST_SHIFT = 4, 4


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


class _SplitStatistics(NamedTuple):
    """(split, batch, heads, length, 2): each split's maximum, and its sum relative to that."""

    pairs: cute.Tensor

    def store(self, coord: tuple[Index, ...], maximum: Float32, total: Float32) -> None:
        self.pairs[(*coord, 0)], self.pairs[(*coord, 1)] = maximum, total


class Partials(Output):
    """Each split's result, of the shape (split, batch, length, heads, size), and `statistics`."""

    def __init__(self, workspace: cute.Tensor, out: cute.Tensor, splits: Int32) -> None:
        batch, length, heads, size = (1, *out.shape)[-4:]
        start = cute.make_ptr(Float32, workspace.iterator, assumed_align=CHUNK_BYTES)
        rows = Int64(batch) * length * heads
        steps = rows, Int64(length) * heads, Int64(heads), 1
        of_out = cute.make_layout(
            (splits, batch, length, heads, size), stride=(*[x * size for x in steps], 1)
        )
        of_statistics = cute.make_layout(
            (splits, batch, heads, length, 2), stride=(*[2 * steps[x] for x in (0, 1, 3, 2)], 1)
        )
        self.out = cute.make_tensor(start, of_out)
        self.statistics = cute.make_tensor(start + rows * splits * size, of_statistics)
        super().__init__(self.out, _SplitStatistics(self.statistics))

    def launch_combination(
        self, out: cute.Tensor, lse: LogSumExp | None, sequences: tuple[Sequences, ...]
    ) -> None:
        """Launch the kernel that writes the whole result, and that checks the sequences too."""
        splits, batch, length, heads, size = self.out.shape
        shift = sum(Int32(splits > _SPLITS_AT_ONCE << x) for x in range(_MOST_SHIFT))
        threads = batch * length * heads * (size // _COLUMNS) << shift
        divisors = cute.FastDivmodDivisor(heads), cute.FastDivmodDivisor(length)
        ctas = checking_ctas(sequences) + cute.ceil_div(threads, _THREADS)
        combine_splits(sequences, self, out, lse, shift, *divisors).launch(
            grid=ctas, block=_THREADS, min_blocks_per_mp=1, use_pdl=True
        )


@cute.kernel
def combine_splits(sequences: tuple[Sequences, ...], *combined: Any) -> None:
    cute.arch.griddepcontrol_launch_dependents()
    cta = cute.arch.block_idx()[0] - checking_ctas(sequences)
    if cta < 0:
        check_all(sequences)
    else:
        _combine(cta * _THREADS + cute.arch.thread_idx()[0], *combined)


@cute.jit
def _combine(
    thread: Int32,
    partials: Partials,
    out: cute.Tensor,
    lse: LogSumExp | None,
    shift: Int32,
    heads: cute.FastDivmodDivisor,
    length: cute.FastDivmodDivisor,
) -> None:
    """`2 ** shift` neighbouring lanes share the splits of the same few columns of a row."""
    (splits, *modes, size), sharers = partials.out.shape, Int32(1) << shift
    rows, chunks = prod(modes), size // _COLUMNS
    index, own = thread >> shift, thread & (sharers - 1)
    row, chunk = divmod(min(index, rows * chunks - 1), chunks)
    maximum, total, acc = Float32(LOWEST), Float32(0), cute.full(_COLUMNS, 0, Float32)
    cute.arch.griddepcontrol_wait()
    for first in warploom.range(own, splits, sharers * _SPLITS_AT_ONCE, unroll=1):
        wanted = [first + x * sharers for x in range(_SPLITS_AT_ONCE)]
        read = [min(x, splits - 1) for x in wanted]
        terms = [_chunk_at(partials.out, (x * rows + row) * chunks + chunk).load() for x in read]
        pairs = [_chunk_at(partials.statistics, x * rows + row, 2).load() for x in read]
        before, maximum = maximum, reduce(cute.arch.fmax, [x[0] for x in pairs], maximum)
        total, acc = total * _exp(before - maximum), acc * _exp(before - maximum)
        for split, pair, term in zip(wanted, pairs, terms):
            weight = cute.where(split < splits, pair[1] * _exp(pair[0] - maximum), Float32(0))
            total, acc = total + weight, acc + term * weight
    distance = Int32(1)
    while distance < sharers:
        theirs = [cute.arch.shuffle_sync_bfly(x, distance) for x in (maximum, total, *acc.elements)]
        before, maximum = maximum, cute.arch.fmax(maximum, theirs[0])
        ours, weight = _exp(before - maximum), _exp(theirs[0] - maximum)
        total = total * ours + theirs[1] * weight
        acc = acc * ours + cute.TensorSSA(theirs[2:], _COLUMNS, Float32) * weight
        distance *= 2
    if own == 0 and index < rows * chunks:
        place, head = divmod(row, heads)
        batch, query = divmod(place, length)
        result = acc * cute.where(total == 0, total, cute.arch.rcp_approx(total))
        target = out[(batch, query, head, None)[-cute.rank(out) :]]
        _chunk_at(target, chunk).store(result.to(out.element_type))
        if lse is not None and chunk == 0:
            lse.store((batch, head, query), maximum, total)


def _chunk_at(tensor: cute.Tensor, index: Int32, size: int = _COLUMNS) -> cute.Tensor:
    return cute.make_tensor(tensor.iterator + Int64(index) * size, size)


def _exp(x: Float32) -> Float32:
    return Float32(cute.math.exp(x, fastmath=True))
