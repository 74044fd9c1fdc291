"""A matrix times a vector, by FMAs. Each element is read once, straight into a register."""

from __future__ import annotations

from dataclasses import dataclass

import warploom
from warploom import Boolean, Float32, Int32, Int64, TFloat32, cute, utils

from ...common.convolution import Convolution
from ...common.dependent_launch import follow_previous_kernel, has_pdl
from ...common.epilogue.op import EpilogueOp
from ...common.epilogue.split_k import store_totals
from ...common.fragments import GROUP_COLUMNS, own_columns
from ...common.groups import NO_GROUPS, Groups
from ...common.runs import load_if, run_along
from ...common.scales import Scales
from ...common.shuffles import butterfly
from ...common.tensors import Index, batch_offset, is_constant, transposed
from ...common.tile_scheduler import WorkTile
from ...common.workspace import workspace_start
from ...fusion import Fusion
from ..interfaces import SplitKGemm
from ..operands import check_operands

THREADS, WIDTHS = 256, (8, 64)
CTAS_PER_SM = 3  # To fit more, the assembler would start some loads only after others arrive.
_LANE_BITS: tuple[int, ...] = (16, 8, 4, 2, 1)
_LOADED_REGISTERS, _MOST_STEPS = 32, 16


@dataclass(frozen=True)
class GemvConfig:
    """A CTA computes `width` elements of the result, from one of `split_k` parts of K.

    A is the vector, or with `swap_ab` B is.
    """

    width: int = 8
    split_k: int = 1
    swap_ab: bool = False

    def __post_init__(self) -> None:
        if self.width not in WIDTHS or self.split_k < 1:
            raise ValueError(f"{self} needs one of the widths {WIDTHS}, and a positive split_k")

    @property
    def cluster_size(self) -> int:
        return 1


class Gemv(SplitKGemm):
    """A `Gemm` for an M or N of 1, and floats of 16 or 32 bits with any strides."""

    def __init__(self, config: GemvConfig | None = None) -> None:
        self.config = config or GemvConfig()
        self._split_k = self.config.split_k

    @cute.jit
    def __call__(
        self,
        a: cute.Tensor,
        b: cute.Tensor,
        c: cute.Tensor,
        max_clusters: Int32,
        stream: object = None,
        *,
        scales: Scales | None = None,
        groups: Groups = NO_GROUPS,
        fusion: Fusion | None = None,
        workspace: cute.Tensor | None = None,
        convolution: Convolution | None = None,
    ) -> None:
        """Launch it. With a split K, a second launch adds the parts, as a matrix times ones."""
        config = self.config
        if scales or convolution or not groups.is_dense:
            raise ValueError("a GEMV takes no scales, groups or images")
        check_operands(a, b, c, None, groups, fusion, None)
        if config.swap_ab:
            a, b, c, fusion = b, a, transposed(c), fusion and fusion.transposed()
        assert c.shape[0] == 1, "one operand of a GEMV must be a vector"
        (_, n, batches), op = c.shape, EpilogueOp((0,), None, fusion)
        if config.split_k == 1:
            _launch(_DotProducts(b, a, config.width), c, op, stream)
        else:
            size = Int64(n) * self._split_k
            start = workspace_start(workspace, size * batches * 4, Float32, "a split-K GEMV")
            layout = cute.make_layout((n, self._split_k, batches), stride=(1, Int64(n), size))
            partials = cute.make_tensor(start, layout)
            _launch(_DotProducts(b, a, config.width), partials, None, stream)
            _launch(_DotProducts(partials, None, max(WIDTHS)), c, op, stream)
        if fusion is not None:
            fusion.finish(stream)


def loads_in_flight(width: int, is_k_major: bool, run: int, element_bytes: int) -> tuple[int, int]:
    """Return a thread's loads at one place along K, and how many places it takes at once."""
    loads = GROUP_COLUMNS if is_k_major else max(width // (32 * run), 1)
    registers = loads * max(run * element_bytes // 4, 1)
    return loads, min(_LOADED_REGISTERS // registers, _MOST_STEPS)


class _DotProducts:
    """Those of `width` rows of a matrix (rows, K, L) with a vector (1, K, L) or ones, in one CTA.

    Neighbouring threads read neighbouring runs of the matrix's major mode.
    """

    def __init__(self, matrix: cute.Tensor, vector: cute.Tensor | None, width: int) -> None:
        self.matrix, self._vector, self.width = matrix, vector, width
        self._is_k_major = not is_constant(matrix.stride[0], 1)
        self._run = run = run_along(matrix, 1 if self._is_k_major else 0)
        self._row_run, self.k_run = (1, run) if self._is_k_major else (run, 1)
        self._loads, self._steps = loads_in_flight(
            width, self._is_k_major, run, matrix.element_type.bytes
        )
        self._row_threads = width // (self._loads * self._row_run)
        self._k_threads = THREADS // self._row_threads

    @cute.jit
    def compute(self, row: Int32, first: Int32, end: Int32, batch: Int32) -> cute.Tensor:
        """Return shared memory of (width, parts) that adds up to the results for some of K."""
        thread, per_step = cute.arch.thread_idx()[0], self._k_threads * self.k_run
        if self._is_k_major:
            across, along = divmod(thread, self._k_threads)
            distances, parts, part = _LANE_BITS, self._k_threads // 32, along // 32
        else:
            along, across = divmod(thread, self._row_threads)
            distances = tuple([x for x in _LANE_BITS if x >= self._row_threads])
            parts, part = THREADS // 32, thread // 32
        own, apart = across * self._row_run, self._row_threads * self._row_run
        acc = cute.make_rmem_tensor((self._row_run, self._loads), Float32)
        acc.fill(0)
        for k in warploom.range(first, end, per_step * self._steps, unroll=1):
            self._add(acc, row + own, apart, k + along * self.k_run, end, batch)
        shared = utils.SmemAllocator().allocate_tensor(
            Float32, cute.make_layout((self.width, parts)), 16
        )
        totals = [butterfly(value, Float32.__add__, distances) for value in acc.load()]
        if cute.arch.lane_idx() & sum(distances) == 0:
            for index, total in enumerate(totals):
                load, within = divmod(index, self._row_run)
                shared[own + load * apart + within, part] = total
        cute.arch.sync_threads()
        return shared

    def _add(
        self, acc: cute.Tensor, row: Int32, apart: int, k: Int32, end: Int32, batch: Int32
    ) -> None:
        """Start all the loads of some steps, and then add their products."""
        matrix, per_step = self.matrix, self._k_threads * self.k_run
        down, along = map(Int64, matrix.stride[:2])
        corner = matrix.iterator + (row * down + k * along + batch_offset(matrix, batch))
        loaded = []
        for ahead in range(0, per_step * self._steps, per_step):
            has_k = end - k > ahead
            runs = [
                load_if(
                    has_k & (matrix.shape[0] - row > x),
                    corner + (x * down + ahead * along),
                    self._run,
                )
                for x in range(0, self._loads * apart, apart)
            ]
            loaded.append((runs, self._load_vector(has_k, k + ahead, batch)))
        totals = list(acc.load())
        for runs, words in loaded:
            factors = [Float32(1)] if self._vector is None else _floats(words, self._vector)
            for index, value in enumerate(_floats(runs, matrix)):
                at, within = divmod(index, self.k_run)
                totals[at] = cute.math.fma(value, factors[within], totals[at])
        acc.store(cute.TensorSSA(totals, acc.shape))

    def _load_vector(self, has_k: Boolean, k: Int32, batch: Int32) -> list[cute.TensorSSA]:
        if (vector := self._vector) is None:
            return []
        run, step = min(run_along(vector, 1), self.k_run), Int64(vector.stride[1])
        start = vector.iterator + (k * step + batch_offset(vector, batch))
        return [load_if(has_k, start + x * step, run) for x in range(0, self.k_run, run)]


def _floats(loads: list[cute.TensorSSA], source: cute.Tensor) -> list[Float32]:
    dtype = Float32 if source.element_type is TFloat32 else source.element_type
    return [value for words in loads for value in words.bitcast(dtype).to(Float32)]


@cute.jit
def _launch(dots: _DotProducts, result: cute.Tensor, op: EpilogueOp | None, stream: object) -> None:
    """With no `op`, the result is the partial results, (rows, splits, L)."""
    rows, k, _ = dots.matrix.shape
    splits = result.shape[1] if op is None else 1
    counts = Int32(cute.ceil_div(rows, dots.width)), splits, result.shape[2]
    length = Int32(cute.round_up(cute.ceil_div(k, splits), 32 * dots.k_run))
    if cute.size(counts) > 0:
        gemv(dots, result, op, counts, length).launch(
            grid=cute.size(counts),
            block=THREADS,
            stream=stream,
            use_pdl=has_pdl(),
            min_blocks_per_mp=CTAS_PER_SM,
            preferred_smem_carveout=-1,  # The driver's choice, which lets more CTAs fit.
        )


@cute.kernel
def gemv(
    dots: _DotProducts,
    result: cute.Tensor,
    op: EpilogueOp | None,
    counts: tuple[Index, ...],
    length: Int32,
) -> None:
    tile, split, batch = cute.idx2crd(cute.arch.block_idx()[0], counts)
    (rows, k, _), row, first = dots.matrix.shape, tile * dots.width, split * length
    follow_previous_kernel()
    shared = dots.compute(row, first, first + (k - first).minimum(length), Int32(batch))
    thread, own = cute.arch.thread_idx()[0], cute.arch.warp_idx() * GROUP_COLUMNS
    if op is None:
        if thread < dots.width and row + thread < rows:
            result[row + thread, split, batch] = _total(shared, thread)
    elif own < dots.width:
        (pair,) = own_columns(own, GROUP_COLUMNS)
        values = [_total(shared, pair + side) for side in (0, 1)]
        subtile = WorkTile(Int32(0), row + own, Int32(batch), Int32(1), result.shape[1])
        totals = [cute.TensorSSA(values * 2, (2, 2, 1))]
        store_totals(result, op, subtile, GROUP_COLUMNS, lambda: totals)


def _total(shared: cute.Tensor, row: Int32) -> Float32:
    first, *others = shared[row, None].load()
    return sum(others, first)
