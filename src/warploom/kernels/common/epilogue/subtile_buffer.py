"""A warp's subtile in shared memory, between its registers and 16-byte chunks of a matrix."""

from __future__ import annotations

from typing import NamedTuple

from warploom import Boolean, Float16, Float32, Int64, Numeric, Uint32, cute, utils
from warploom.cute.nvgpu import warp
from warploom.utils import hopper_helpers

from ..fragments import WARP_ROWS
from ..tensors import CHUNK_BYTES, Coord, Index, divisor_of, is_constant


def has_whole_chunks(matrices: cute.Tensor, tile_n: int, at_any_row: bool) -> bool:
    """Whether tiles of a width are sure to be whole, aligned chunks of (M, N, L)."""
    dtype = matrices.element_type
    if dtype is Boolean or dtype.width not in (8, 16, 32) or cute.rank(matrices, [2]) > 1:
        return False
    count = CHUNK_BYTES // dtype.bytes
    for mode in (1,) if at_any_row else (1, 0):
        others = [x for x in range(3) if x != mode and not is_constant(matrices.shape[x], 1)]
        steps = [matrices.stride[other] for other in others]
        if is_constant(matrices.stride[mode], 1) and not any(
            divisor_of(x) % count for x in (tile_n, matrices.shape[mode], *steps)
        ):
            is_broadcast = any(is_constant(step, 0) for step in steps)
            return bool(matrices.iterator.alignment >= CHUNK_BYTES and not is_broadcast)
    return False


def registers_for(columns: int, dtype: type[Numeric]) -> int:
    """Return the registers of each thread that a subtile takes, packed."""
    return int(WARP_ROWS * columns * dtype.bytes // (32 * Uint32.bytes))


class Chunk(NamedTuple):
    """The same 16 bytes in a buffer and in a matrix, and whether the matrix has them."""

    in_buffer: cute.Tensor
    in_matrix: cute.Tensor
    exists: Boolean


class SubtileLayout:
    """How 16 rows by `width` columns of `matrices` lie in a buffer: swizzled, as TMA takes them."""

    def __init__(self, matrices: cute.Tensor, width: int) -> None:
        self._dtype = dtype = matrices.element_type
        order = utils.LayoutEnum.from_tensor(matrices)
        self._mode = 0 if order.is_m_major_c() else 1
        self.tile = (WARP_ROWS, width)
        self.layout = hopper_helpers.make_smem_layout_epi(dtype, order, self.tile, 1)(None, None, 0)
        self._count = CHUNK_BYTES // dtype.bytes
        self.chunks = WARP_ROWS * width // self._count
        # Every MMA has the same accumulator layout, so any one will do to make the copies.
        mma = cute.make_tiled_mma(
            warp.MmaF16BF16Op(Float16, Float32, (WARP_ROWS, 8, 16)),
            permutation_mnk=(*self.tile, 16),
        )
        ops: list[cute.CopyOp] = [cute.nvgpu.CopyUniversalOp()] * 2
        if dtype.width == 16:
            form = order.is_m_major_c(), 2 if width == 8 else 4
            ops = [warp.StMatrix8x8x16bOp(*form), warp.LdMatrix8x8x16bOp(*form)]
        self._to_buffer, self._from_buffer = (
            cute.make_tiled_copy_C(cute.make_copy_atom(op, dtype), mma) for op in ops
        )

    def buffer_at(self, start: cute.Pointer) -> cute.Tensor:
        """Return the buffer that begins at an address."""
        typed = cute.recast_ptr(start, self.layout.inner, dtype=self._dtype)
        return cute.make_tensor(typed, self.layout.outer)

    def write(self, buffer: cute.Tensor, values: cute.TensorSSA) -> None:
        """Put a warp's values in a buffer, rounded to the matrix's type."""
        own = self._to_buffer.get_slice(cute.arch.lane_idx())
        rounded = cute.make_rmem_tensor(own.partition_S(buffer).shape, self._dtype)
        rounded.store(values)
        cute.copy(self._to_buffer, rounded, own.partition_D(buffer))

    def read(self, buffer: cute.Tensor) -> cute.TensorSSA:
        """Return a warp's values from a buffer, packed in words."""
        own = self._from_buffer.get_slice(cute.arch.lane_idx())
        values = cute.make_rmem_tensor(own.partition_D(buffer).shape, self._dtype)
        cute.copy(self._from_buffer, own.partition_S(buffer), values)
        return values.load().bitcast(Uint32)

    def chunk(
        self,
        turn: Index,
        buffer: cute.Tensor,
        matrix: cute.Tensor,
        origin: Coord,
        limits: Coord,
        offsets: tuple[Index, Index] = (0, 0),
    ) -> Chunk:
        """Return this lane's among the 32 chunks number `turn` of the subtile at `origin`.

        Static `offsets` from there are added last, so that subtiles share one address.
        """
        per_line = self.tile[self._mode] // self._count
        line, within = divmod(cute.arch.lane_idx(), per_line)
        own, step = [within * self._count] * 2, [0, 0]
        own[1 - self._mode], step[1 - self._mode] = line, turn * (32 // per_line)
        inside = buffer.layout((own[0] + step[0], own[1] + step[1]))
        far, exists = matrix.iterator, Boolean(True)
        for start, lane, stride in zip(origin, own, matrix.stride):
            far += Int64(start + lane) * stride
        for mode in (0, 1):
            further = step[mode] + offsets[mode]
            far += further * Int64(matrix.stride[mode])
            exists &= further < limits[mode] - origin[mode] - own[mode]
        return Chunk(
            cute.make_tensor(buffer.iterator + cute.assume(inside, self._count), self._count),
            cute.make_tensor(cute.make_ptr(self._dtype, far, assumed_align=16), self._count),
            exists,
        )
