"""Loads the tiles of an operand that is gathered, by `cp.async`, into the stages that TMA would."""

from __future__ import annotations

from warploom import Boolean, Int32, Int64, Uint32, cute, utils
from warploom.cute.arch import WARP_SIZE
from warploom.cute.nvgpu import cpasync
from warploom.utils import hopper_helpers

from .k_grouped_load import skipped_padding
from .tensors import CHUNK_BYTES, SWIZZLE_BYTES
from .tile_scheduler import WorkTile
from .tma_load import Staging

GATHER_WARPS = 4
_LANES_PER_LINE = SWIZZLE_BYTES // CHUNK_BYTES
_LINES_PER_WARP = WARP_SIZE // _LANES_PER_LINE  # That one instruction copies.
_LINES_PER_COPY = GATHER_WARPS * _LINES_PER_WARP
_HELD_STAGES = 8  # Reading indices takes longer than a stage lasts, so it is done for many at once.


class GatherLoader:
    """Loads an operand (rows, K, 1), of which `indices` pick lines along the major mode.

    The lines are rows if it is K-major, and otherwise elements along K, in groups along K. A line
    is zeros if it is outside the tile's group or its index is bad. The four warps of a warpgroup
    call `begin` and `load`, and then have a barrier wait for their copies. A mainloop that skips
    padding along K gives its `k_step`.
    """

    smem: cute.Tensor
    stage_bytes = 0  # No barrier counts them.

    def __init__(
        self,
        operand: cute.Tensor,
        indices: cute.Tensor,
        staging: Staging,
        k_step: int | None = None,
    ) -> None:
        self._k_step = k_step or staging.tile_k
        self.dtype, self.order = operand.element_type, utils.LayoutEnum.from_tensor(operand)
        self.is_k_major = self.order == utils.LayoutEnum.ROW_MAJOR
        self.rows, self.tile_k = max(staging.rows, staging.min_rows), staging.tile_k
        self.k_tiles = cute.ceil_div(operand.shape[1], self.tile_k)
        self._operand, self._indices, self._is_gated = operand, indices, staging.is_gated
        self._chunk = CHUNK_BYTES // self.dtype.bytes
        self._mode = 0 if self.is_k_major else 1  # That of the lines' numbers.
        sides = staging.rows, self.tile_k
        self._lines, self._width = sides[self._mode], sides[1 - self._mode]
        if self._lines % _LINES_PER_COPY or self._width * self.dtype.bytes % SWIZZLE_BYTES:
            raise ValueError(
                f"a gathered tile has a multiple of {_LINES_PER_COPY} lines, each a multiple of "
                f"{SWIZZLE_BYTES} bytes, not {self._lines} of {self._width} elements"
            )
        self._layout = hopper_helpers.make_smem_layout_a(
            self.order, (self.rows, None, self.tile_k), self.dtype, staging.stages
        )

    def evict_first_if(self, is_read_once: Boolean) -> None:
        """Do nothing: indices may repeat."""

    def prefetch_descriptor(self) -> None:
        """Do nothing: there is no tensor map."""

    def prefetch_to_l2(self, row: Int32, k: Int32, batch: Int32) -> None:
        """Do nothing: the indices can't be read yet."""

    def start(self, allocator: utils.SmemAllocator) -> None:
        """Allocate `smem`, which is (rows, K, stage)."""
        layout = self._layout
        self.smem = allocator.allocate_tensor(self.dtype, layout.outer, 1024, layout.inner)

    def begin(self, tile: WorkTile) -> None:
        """Start to read a tile's indices, or those of its first stages if they are along K."""
        if self.is_k_major:
            self._start, self._length = tile.row, (tile.row_limit - tile.row).maximum(0)
            self._held = [self._index_at(line) for line in self._own_lines()]
        else:
            self._start, self._padding = tile.k_start, tile.k_padding
            self._length = tile.k_count * self.tile_k - tile.k_padding
            self._held = self._read_stages(Int32(0), skipped_padding(tile, self._k_step))

    def _read_stages(self, first: Int32, skipped: Int32 | int = 0) -> list[Int32]:
        """Return this lane's share of its warp's indices, for the stages from `first` on."""
        own = self._lines // GATHER_WARPS
        k, place = divmod(cute.arch.lane_idx(), own)
        line = self._line(*divmod(place, _LINES_PER_WARP))
        start = (first + k) * self.tile_k + line - self._padding
        later = range(WARP_SIZE // own, _HELD_STAGES, WARP_SIZE // own)
        positions = (
            start + cute.where(k == 0, skipped, 0),
            *(start + x * self.tile_k for x in later),
        )
        return [self._index_at(position) for position in positions]

    @cute.jit
    def _index_at(self, position: Int32) -> Int32:
        """Return the index of a line of the group, or of the tile if the lines are rows."""
        index = Int32(-1)
        if Uint32(position) < Uint32(self._length):
            # Being unsigned, the sum is not split into 64-bit terms that would all be kept.
            index = self._indices[Uint32(self._start) + Uint32(position)]
        return index

    def _line(self, copy: int | Int32, within: Int32) -> Int32:
        """Return the number in the tile of one of the lines that a copy of this warp moves."""
        warp = cute.arch.thread_idx()[0] // WARP_SIZE % GATHER_WARPS
        return Int32(copy * _LINES_PER_COPY + warp * _LINES_PER_WARP + within)

    def _own_lines(self) -> list[Int32]:
        within = cute.arch.lane_idx() // _LANES_PER_LINE
        return [self._line(copy, within) for copy in range(self._lines // _LINES_PER_COPY)]

    def _first_place(self) -> Int32:
        return Int32(cute.arch.lane_idx() % _LANES_PER_LINE * self._chunk)

    def _own_indices(self, k: Int32) -> list[Int32]:
        """Return the index of each of this lane's lines in K tile `k`."""
        if self.is_k_major:
            # Since they depend on `k`, the compiler keeps no address for each, which would spill.
            is_past_end = self._position(self._first_place(), Int32(0), k) >= self._operand.shape[1]
            return [cute.where(is_past_end, -1, index) for index in self._held]
        own, held = self._lines // GATHER_WARPS, self._held[0]
        number, first = divmod(Uint32(k) % _HELD_STAGES * own, WARP_SIZE)
        for at, other in enumerate(self._held):
            held = cute.where(number == at, other, held)
        first += cute.arch.lane_idx() // _LANES_PER_LINE
        return [cute.arch.shuffle_sync(held, first + at) for at in range(0, own, _LINES_PER_WARP)]

    @cute.jit
    def load(self, row: Int32, k: Int32, batch: Int32, stage: Int32, barrier: cute.Pointer) -> None:
        """Start the copies of K tile `k`, from `row` on. A tile's stages are loaded in order."""
        operand, mode = self._operand, self._mode
        step = _LANES_PER_LINE * self._chunk
        places = [at + self._first_place() for at in range(0, self._width, step)]
        positions = [self._position(place, row, k) for place in places]
        for line, index in zip(self._own_lines(), map(Uint32, self._own_indices(k))):
            exists = index < Uint32(operand.shape[mode])
            start = operand.iterator + Int64(index) * operand.stride[mode]
            for place, position in zip(places, positions):
                is_checked = self.is_k_major and place is places[0]  # By `_own_indices`.
                is_inside = exists if is_checked else exists & (position < operand.shape[1 - mode])
                coord = line, place
                self._copy(start + position, (coord[mode], coord[1 - mode], stage), is_inside)
        if not self.is_k_major and (k + 1) % _HELD_STAGES == 0:
            self._held = self._read_stages(k + 1)

    def _position(self, place: Int32, row: Int32, k: Int32) -> Int32:
        """Return where a place in a line of the tile is in a line of the operand."""
        if self.is_k_major:
            return k * self.tile_k + place
        if not self._is_gated:
            return row + place
        half, place = divmod(place, self._width // 2)
        return Int32(row + place + half * (self._operand.shape[0] // 2))

    def _copy(self, source: cute.Pointer, coord: tuple[Int32, ...], is_inside: Boolean) -> None:
        operation = cpasync.CopyG2SOp(cute.nvgpu.LoadCacheMode.GLOBAL)
        atom = cute.make_copy_atom(operation, self.dtype, num_bits_per_copy=8 * CHUNK_BYTES)
        source = cute.make_ptr(self.dtype, source, assumed_align=CHUNK_BYTES)
        target = self.smem.iterator + cute.assume(self.smem.layout(coord), self._chunk)
        ends = (cute.make_tensor(pointer, self._chunk) for pointer in (source, target))
        cute.copy(atom, *ends, pred=cute.full(1, is_inside))  # type: ignore[arg-type]
