"""Quantises in tiles of 128 by 128, each of which gives its part of a transposed copy too."""

from __future__ import annotations

from typing import Any, NamedTuple

import warploom
from warploom import Boolean, Float32, Int32, Uint32, cute, utils

from ..common.dependent_launch import follow_previous_kernel, has_pdl
from ..common.fp8 import LEAST_SCALE, factor_of, scale_of
from ..common.scales import BLOCK_K, PER_TENSOR, Block
from .sources import Sources, Span
from .values import RUN, as_float, greatest, load_runs, magnitudes, store_runs, widened

_TILE = BLOCK_K
_SIDE = _TILE // RUN  # The threads are a square, and each has a square of RUN by RUN values.
_THREADS = _SIDE * _SIDE
_RUN_WORDS = RUN // 4


class TilesConfig(NamedTuple):
    """The `block` that shares a scale, in either copy. `x` is loaded `width` values at a time."""

    block: Block
    width: int

    @property
    def has_two_passes(self) -> bool:
        """Whether a block may be longer than a tile."""
        return self.block[1] is None

    def maxima(self, rows: Any, columns: Any) -> Any:
        """Return how many greatest magnitudes of each matrix the first of two passes finds."""
        return 1 if self.block == PER_TENSOR else rows + columns


class _Copy(NamedTuple):
    """The values and the scales of the plain copy or the transposed one, as (L, rows, K)."""

    values: cute.Tensor
    scales: cute.Tensor


#: The plain copy and the transposed one, or None for one that is not wanted.
_Copies = list[_Copy | None]
#: The tiles down a matrix and across it.
_Counts = tuple[Int32, Int32]


class _Tile(NamedTuple):
    batch: Int32
    m_idx: Int32
    n_idx: Int32
    span: Span


class QuantizeTiles:
    """Makes `q` and `scale`, or `q_t` and `scale_t`, or both, of a stack `x` of (L, rows, columns).

    The rows of `q` and `q_t` have room for whole runs. `offsets` and `indices` are as in `Sources`.
    In `q_t` each group begins a tile, and `k_offsets` gets the ends of the groups so padded.
    If a block is longer than a tile, a first pass leaves its greatest magnitude in the `workspace`.
    """

    def __init__(self, config: TilesConfig) -> None:
        self._config, self._by_line = config, config.block[0] == 1

    @cute.jit
    def __call__(
        self,
        x: cute.Tensor,
        q: cute.Tensor | None = None,
        scale: cute.Tensor | None = None,
        q_t: cute.Tensor | None = None,
        scale_t: cute.Tensor | None = None,
        offsets: cute.Tensor | None = None,
        indices: cute.Tensor | None = None,
        k_offsets: cute.Tensor | None = None,
        workspace: cute.Tensor | None = None,
    ) -> None:
        sources, (batches, _, columns) = Sources.of(x, offsets, indices), x.shape
        pairs = (q, scale), (q_t, scale_t)
        copies = [None if y is None or z is None else _Copy(y, z) for y, z in pairs]
        # Even a matrix with no values has scales, unless they are by blocks.
        tiles = sources.tiles, cute.ceil_div(columns, _TILE).maximum(1)
        ctas, maxima = batches * tiles[0] * tiles[1], None
        is_packed = x.element_type.width == 16 and self._config.width > 1
        options = {"min_blocks_per_mp": 3 if is_packed else 2, "use_pdl": has_pdl()}
        if workspace is not None:
            count = self._config.maxima(sources.rows, columns)
            start = cute.recast_ptr(workspace.iterator, dtype=Uint32)
            maxima = cute.make_tensor(start, cute.make_layout((count, batches)))
            if ctas > 0:
                clearing = cute.ceil_div(cute.size(maxima), _THREADS).maximum(1)
                clear_maxima(maxima).launch(clearing, _THREADS, use_pdl=has_pdl())
                first = self.find_maxima(x, sources, copies, tiles, maxima)
                first.launch(ctas, _THREADS, **options)
        if ctas > 0:
            last = self.quantize_tiles(x, sources, copies, tiles, maxima, k_offsets)
            last.launch(ctas, _THREADS, **options)

    @cute.kernel
    def find_maxima(
        self, x: cute.Tensor, sources: Sources, copies: _Copies, tiles: _Counts, maxima: cute.Tensor
    ) -> None:
        # Backwards: what the kernel before wrote last may be in L2, and what this reads last stays.
        index = cute.arch.grid_dim()[0] - 1 - cute.arch.block_idx()[0]
        tile = _find_tile(index, tiles, sources, None)
        values = self._load(x, sources, tile)
        amax = self._within_tile(utils.SmemAllocator(), values, copies)
        place, is_own = self._place_of_maximum(tile, sources, x.shape[2], copies)
        if is_own and (self._by_line or cute.arch.thread_idx()[0] == 0):
            cute.arch.atomic_max(maxima.iterator + maxima.layout((place, tile.batch)), amax)

    @cute.kernel
    def quantize_tiles(
        self,
        x: cute.Tensor,
        sources: Sources,
        copies: _Copies,
        tiles: _Counts,
        maxima: cute.Tensor | None,
        k_offsets: cute.Tensor | None,
    ) -> None:
        smem, (plain, transposed) = utils.SmemAllocator(), copies
        tile = _find_tile(cute.arch.block_idx()[0], tiles, sources, k_offsets)
        if sources.offsets is not None and tile.m_idx > 0 and tile.span.start >= tile.span.end:
            self._store_scale(Float32(LEAST_SCALE), tile, copies)
            if transposed:
                _store_transposed(transposed, tile, cute.full((_RUN_WORDS, RUN), 0, Uint32))
            return
        amax = Uint32(0)
        if maxima is not None:
            place, is_own = self._place_of_maximum(tile, sources, x.shape[2], copies)
            if is_own:
                amax = maxima[place, tile.batch]
        values = self._load(x, sources, tile)
        if maxima is None:
            amax = self._within_tile(smem, values, copies)
        dtype = next(filter(None, copies)).values.element_type
        scale = scale_of(as_float(amax, x.element_type), dtype)
        self._store_scale(scale, tile, copies)
        of_rows, of_columns = self._own_factors(smem, factor_of(scale))
        down, across = _own_square()
        squares: Any = _new_squares(smem) if transposed else None
        rows, has_rows = _run_from(tile.span.start + down * RUN, tile.span.end)
        for at in warploom.range_constexpr(RUN):
            run = widened(values[None, at])
            if transposed:
                squares[None, at, across, down].store((run * of_columns).to(dtype).bitcast(Uint32))
            if plain:
                place = [rows[at]], [has_rows[at]], tile.n_idx * _TILE + across * RUN
                store_runs(plain.values[tile.batch, None, None], *place, run * of_rows[at])
        if transposed:
            cute.arch.sync_threads()
            turned = _transposed(squares[None, None, down, across].load())
            _store_transposed(transposed, tile, turned)
        row = tile.span.start + cute.arch.thread_idx()[0] % _TILE
        sources.check(row, tile.span.is_read & (row < tile.span.end))

    def _load(self, x: cute.Tensor, sources: Sources, tile: _Tile) -> cute.TensorSSA:
        """Return this thread's square of a tile, as (columns, rows)."""
        span, (down, across) = tile.span, _own_square()
        end = cute.where(span.is_read, span.end, 0)
        found = sources.find(*_run_from(span.start + down * RUN, end))
        column = tile.n_idx * _TILE + across * RUN
        return load_runs(x[tile.batch, None, None], *found, column, self._config.width)

    @cute.jit
    def _within_tile(
        self, smem: utils.SmemAllocator, values: cute.TensorSSA, copies: _Copies
    ) -> Uint32:
        """Return the greatest magnitude of the tile, or else that of this thread's line.

        The lines are the tile's rows, and then its columns.
        """
        thread, keys = cute.arch.thread_idx()[0], magnitudes(values)
        if not self._by_line:
            by_warp = smem.allocate_tensor(Uint32, cute.make_layout(_THREADS // 32), 16)
            amax = cute.arch.warp_redux_sync(greatest(keys), "max")
            if thread % 32 == 0:
                by_warp[thread // 32] = amax
            cute.arch.sync_threads()
            return greatest(by_warp.load())
        pitch = 2 * _TILE + 4  # So that the stores of neighbours go to other banks.
        layout = cute.make_layout(((RUN, 2 * _SIDE), _SIDE), stride=((1, RUN), pitch))
        partials = smem.allocate_tensor(Uint32, layout, 16)
        (down, across), (plain, transposed) = _own_square(), copies
        if plain is not None:
            of_rows = [greatest(keys[None, at]) for at in warploom.range_constexpr(RUN)]
            partials[(None, down), across].store(cute.TensorSSA(of_rows, RUN))
        if transposed is not None:
            of_columns = [greatest(keys[at, None]) for at in warploom.range_constexpr(RUN)]
            partials[(None, _SIDE + across), down].store(cute.TensorSSA(of_columns, RUN))
        cute.arch.sync_threads()
        amax = Uint32(0)
        if _has_line(copies):
            amax = greatest(partials[thread, None].load())
        return amax

    def _place_of_maximum(
        self, tile: _Tile, sources: Sources, columns: Int32, copies: _Copies
    ) -> tuple[Any, Boolean]:
        """Return where the workspace has the greatest magnitude of this thread's line, if any."""
        if not self._by_line:
            return 0, Boolean(True)
        row, column, is_row = _own_line(tile)
        is_inside = cute.where(is_row, row < tile.span.end, column < columns)
        return cute.where(is_row, row, sources.rows + column), is_inside & _has_line(copies)

    @cute.jit
    def _store_scale(self, scale: Float32, tile: _Tile, copies: _Copies) -> None:
        """Of the tiles of a longer block, only the first has its place within the scales."""
        batch, m_idx, n_idx, span = tile
        row, column, is_row = _own_line(tile)
        is_first = cute.arch.thread_idx()[0] == 0
        places = [(m_idx, n_idx, is_first), (n_idx, m_idx, is_first)]
        if self._by_line:
            places = [(row, n_idx, is_row & (row < span.end)), (column, m_idx, ~is_row)]
        for copy, (line, k, is_own) in zip(copies, places):
            if copy and is_own and line < copy.scales.shape[1] and k < copy.scales.shape[2]:
                copy.scales[batch, line, k] = scale

    def _own_factors(self, smem: utils.SmemAllocator, factor: Float32) -> tuple[Any, Any]:
        """Return the factors of the rows and of the columns of this thread's square."""
        if not self._by_line:
            return [factor] * RUN, factor
        factors = smem.allocate_tensor(Float32, cute.make_layout((RUN, 2 * _SIDE)), 16)
        factors[cute.arch.thread_idx()[0]] = factor
        cute.arch.sync_threads()
        down, across = _own_square()
        return factors[None, down].load(), factors[None, _SIDE + across].load()


@cute.kernel
def clear_maxima(maxima: cute.Tensor) -> None:
    index = cute.arch.block_idx()[0] * _THREADS + cute.arch.thread_idx()[0]
    follow_previous_kernel()
    if index < cute.size(maxima):
        (maxima.iterator + index).store(Uint32(0))


def _find_tile(
    index: Int32, tiles: _Counts, sources: Sources, k_offsets: cute.Tensor | None
) -> _Tile:
    """Wait for the kernel ahead, which may write the offsets, and return tile number `index`."""
    layer, n_idx = divmod(index, tiles[1])
    batch, m_idx = divmod(layer, tiles[0])
    follow_previous_kernel()
    return _Tile(batch, m_idx, n_idx, sources.span(m_idx, k_offsets))


def _store_transposed(copy: _Copy, tile: _Tile, words: cute.TensorSSA) -> None:
    """Store this thread's square of the transposed tile."""
    matrix, (down, across) = copy.values[tile.batch, None, None], _own_square()
    rows, has_rows = _run_from(tile.n_idx * _TILE + down * RUN, matrix.shape[0])
    column = tile.m_idx * _TILE + across * RUN
    store_runs(matrix, rows, has_rows, column, words.bitcast(matrix.element_type))


def _own_square() -> tuple[Int32, Int32]:
    return divmod(cute.arch.thread_idx()[0], _SIDE)


def _own_line(tile: _Tile) -> tuple[Int32, Int32, Boolean]:
    """Return the row and the column that this thread's line may be, and whether it is the row."""
    half, within = divmod(cute.arch.thread_idx()[0], _TILE)
    return tile.span.start + within, tile.n_idx * _TILE + within, half == 0


def _has_line(copies: _Copies) -> Boolean:
    """Whether this thread's line is one of a copy that is wanted."""
    wanted = [Boolean(copy is not None) for copy in copies]
    return Boolean(cute.where(cute.arch.thread_idx()[0] < _TILE, *wanted))


def _run_from(first: Int32, end: Int32) -> tuple[list[Int32], list[Boolean]]:
    return [first + at for at in range(RUN)], [at < end - first for at in range(RUN)]


def _new_squares(smem: utils.SmemAllocator) -> cute.Tensor:
    """Return room for the threads' squares of FP8, as (words, rows, across, down)."""
    pitch = (_SIDE + 1) * _RUN_WORDS  # So that both ways through it are free of bank conflicts.
    shape, stride = (_RUN_WORDS, RUN, _SIDE, _SIDE), (1, _SIDE * pitch, _RUN_WORDS, pitch)
    return smem.allocate_tensor(Uint32, cute.make_layout(shape, stride=stride), 16)


def _transposed(square: cute.TensorSSA) -> cute.TensorSSA:
    """Return the transpose of a square of bytes, which is given as (words, rows)."""
    words = [
        word
        for across in range(_RUN_WORDS)
        for halves in zip(*[
            _transposed_words([square[across, top + at] for at in range(4)]) for top in (0, 4)
        ])
        for word in halves
    ]  # fmt: skip
    return cute.TensorSSA(words, square.shape, Uint32)


def _transposed_words(rows: list[Uint32]) -> list[Int32]:
    """Return the transpose of four by four bytes."""
    prmt, (a, b, c, d) = cute.arch.prmt, rows
    pairs = [(prmt(a, b, pick), prmt(c, d, pick)) for pick in (0x5140, 0x7362)]
    return [prmt(*pair, pick) for pair in pairs for pick in (0x5410, 0x7632)]
