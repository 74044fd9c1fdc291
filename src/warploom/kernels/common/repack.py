"""Copies matrices of any strides and alignment into K-major ones that TMA can load."""

from __future__ import annotations

from math import gcd

import warploom
from warploom import Int32, Int64, Numeric, Uint32, cute, utils

from .dependent_launch import follow_previous_kernel, has_pdl
from .runs import WORD_BYTES, WORDS, load_if, run_along
from .tensors import CHUNK_BYTES, SWIZZLE_BYTES, Index, divisor_of, is_constant

_THREADS = 256
_ALONG_ROWS, _ALONG_K = 0, 1


def padded_pitch(k: Index, element_bytes: int) -> Index:
    """Return the elements from one row of a copy to the next.

    TMA makes about twice the requests for rows that straddle lines of 128 bytes.
    """
    line, chunk = SWIZZLE_BYTES // element_bytes, CHUNK_BYTES // element_bytes
    short, long = (k + chunk - 1) // chunk * chunk, (k + line - 1) // line * line
    if isinstance(k, int):
        return short if k < line else long
    return cute.assume(cute.where(k < line, short, long), chunk)


def packed_like(source: cute.Tensor, start: cute.Pointer) -> tuple[cute.Tensor, Int64]:
    """Return the place at `start` for a copy of (rows, K, L), and its bytes in whole lines.

    A mode of L that is broadcast stays so.
    """
    dtype, (rows, k, batches) = source.element_type, source.shape
    pitch = Int64(padded_pitch(k, dtype.bytes))
    size, strides = pitch * rows, []
    for extent, stride in zip(*map(cute.flatten_to_tuple, (batches, source.stride[2]))):
        strides.append(0 if is_constant(stride, 0) else size)
        size *= 1 if is_constant(stride, 0) else extent
    stride = pitch, 1, tuple(strides) if len(strides) > 1 else strides[0]
    start = cute.make_ptr(dtype, start.toint(), cute.AddressSpace.gmem, assumed_align=CHUNK_BYTES)
    target = cute.make_tensor(start, cute.make_layout(source.shape, stride=stride))
    return target, Int64(cute.round_up(size * dtype.bytes, SWIZZLE_BYTES))


def _distinct(tensor: cute.Tensor) -> cute.Layout:
    """Return a tensor's layout, with one matrix for each mode of L that is broadcast."""
    modes = list(zip(*map(cute.flatten_to_tuple, (tensor.shape[2], tensor.stride[2]))))
    kept = [mode for mode in modes if not is_constant(mode[1], 0)] or [(1, 0)]
    batches, strides = kept[0] if len(kept) == 1 else zip(*kept)
    return cute.make_layout((*tensor.shape[:2], batches), stride=(*tensor.stride[:2], strides))


class Repack:
    """Copies `source`, of shape (rows, K, L), to `target`. L may have several modes.

    The rows of `target` are contiguous, aligned to 16 bytes, and padded to a multiple of that.
    A tile is 128 bytes each way, and is transposed in shared memory if it is read along the rows.
    """

    def __init__(self, source: cute.Tensor, target: cute.Tensor) -> None:
        self._bits = bits = WORDS[source.element_type.width]
        self._source, self._target = (
            cute.make_tensor(cute.recast_ptr(x.iterator, dtype=bits), _distinct(x))
            for x in (source, target)
        )
        self._side = SWIZZLE_BYTES // bits.bytes
        self._squares = 2 if bits.width == 32 else 1  # Along K, for enough loads in flight.
        rows, k, batches = self._source.shape
        tiles = cute.ceil_div((k, rows), (self._squares * self._side, self._side))
        self._counts = *map(Int32, tiles), Int32(cute.size(batches))
        self.tiles = Int32(cute.size(self._counts))
        self.shared_words = self._squares * self._side * SWIZZLE_BYTES // WORD_BYTES

    @cute.jit
    def copy_tile(self, index: Int32, shared: cute.Pointer) -> None:
        """Copy one tile. Every thread of the CTA calls this."""
        k_idx, row_idx, batch = cute.idx2crd(index, self._counts)
        source, target = (x[None, None, batch] for x in (self._source, self._target))
        row, k = row_idx * self._side, k_idx * (self._squares * self._side)
        row_stride, k_stride = source.stride
        if warploom.const_expr(is_constant(k_stride, 1)):
            self._copy(source, target, row, k)
        elif warploom.const_expr(is_constant(row_stride, 1)) or 0 < abs(row_stride) < abs(k_stride):
            self._transpose(source, target, row, k, shared)
        else:
            self._copy(source, target, row, k)

    def _copy(self, source: cute.Tensor, target: cute.Tensor, row: Int32, k: Int32) -> None:
        for (line, within), words in self._load(source, _ALONG_K, row, k):
            _store(target, row + line, k + within, words)

    def _transpose(
        self, source: cute.Tensor, target: cute.Tensor, row: Int32, k: Int32, shared: cute.Pointer
    ) -> None:
        """A thread takes a word from several lines along K, and so has a chunk of some rows."""
        per_word, per_chunk = WORD_BYTES // self._bits.bytes, CHUNK_BYTES // self._bits.bytes

        def at(line: Int32, word: Int32) -> cute.Pointer:
            swizzled = word ^ line // per_chunk % 8 * 4
            return shared + cute.assume(line * 32 + swizzled, gcd(divisor_of(word), 4))

        for (line, within), words in self._load(source, _ALONG_ROWS, row, k):
            cute.arch.store(at(line, within // per_word), words)
        cute.arch.sync_threads()
        word, chunk = divmod(cute.arch.thread_idx()[0], 8)
        for square in range(self._squares):
            first = square * self._side + chunk * per_chunk
            loaded = [at(first + line, word).load() for line in range(per_chunk)]
            block = cute.TensorSSA(loaded, per_chunk).bitcast(self._bits)
            for own in range(per_word):
                values = block.reshape((per_word, per_chunk))[own, None]
                _store(target, row + word * per_word + own, k + first, values.bitcast(Uint32))
        cute.arch.sync_threads()

    def _load(
        self, source: cute.Tensor, mode: int, row: Int32, k: Int32
    ) -> list[tuple[tuple[Int32, Int32], cute.TensorSSA]]:
        """Return this thread's words of a tile whose lines run along `mode`, zeros past the edges.

        With each come its line in the tile, and its place in that line.
        """
        bits, extents = self._bits, (self._side, self._squares * self._side)
        length, lines = extents[mode], extents[1 - mode]
        start, first_line = (row, k)[mode], (row, k)[1 - mode]
        run = run_along(source, mode)
        count = max(run, WORD_BYTES // bits.bytes)
        line, within = divmod(cute.arch.thread_idx()[0], length // count)
        within, step = within * count, _THREADS * count // length
        along, across = source.stride[mode], source.stride[1 - mode]
        corner = source.iterator + (
            Int64(start + within) * along + Int64(first_line + line) * across
        )
        room = source.shape[mode] - start - within, source.shape[1 - mode] - first_line - line
        loaded = []
        for down in range(0, lines, step):
            values: list[Numeric] = []
            for offset in range(0, count, run):
                at = corner + (Int64(across) * down + Int64(along) * offset)
                values += load_if((room[0] > offset) & (room[1] > down), at, run)
            words = cute.TensorSSA(values, len(values)).bitcast(Uint32)
            loaded.append(((line + down, within), words))
        return loaded


@cute.jit
def _store(target: cute.Tensor, row: Int32, k: Int32, words: cute.TensorSSA) -> None:
    if row < target.shape[0] and k < target.shape[1]:
        cute.arch.store(target.iterator + (Int64(row) * target.stride[0] + k), words)


@cute.jit
def launch_repack(copies: tuple[Repack, ...], max_ctas: Index, stream: object = None) -> None:
    """Launch one kernel that makes some copies. It may overlap the kernels around it."""
    tiles = sum(copy.tiles for copy in copies)
    if tiles > 0:
        repack(copies, tiles).launch(
            grid=min(tiles, max_ctas), block=_THREADS, stream=stream, use_pdl=has_pdl()
        )


@cute.kernel
def repack(copies: tuple[Repack, ...], tiles: Int32) -> None:
    words = max(copy.shared_words for copy in copies)
    shared = utils.SmemAllocator().allocate_array(Uint32, words, byte_alignment=SWIZZLE_BYTES)
    follow_previous_kernel()
    for index in warploom.range(cute.arch.block_idx()[0], tiles, cute.arch.grid_dim()[0], unroll=1):
        first = Int32(0)
        for copy in copies:
            if first <= index < first + copy.tiles:
                copy.copy_tile(index - first, shared)
            first += copy.tiles
