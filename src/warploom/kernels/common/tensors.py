"""What is known of a tensor while compiling, and views of tensors of shape (rows, columns, L)."""

from __future__ import annotations

from typing import TypeAlias

from warploom import BFloat16, Float32, Int32, Int64, Numeric, cute

#: A size or a coordinate, which may be known while compiling.
Index: TypeAlias = int | Int32
#: A row and a column.
Coord: TypeAlias = tuple[Int32, Int32]

CHUNK_BYTES = 16  # The widest access of a thread, and the alignment that TMA needs.
SWIZZLE_BYTES = 128  # One row of the widest swizzle.


def tile_k_of(dtype: type[Numeric]) -> int:
    """Return how many elements fill one row of the widest swizzle, which is the K of a stage."""
    return int(8 * SWIZZLE_BYTES // dtype.width)


def is_fp8(dtype: type[Numeric]) -> bool:
    """Whether a type is an 8-bit float."""
    return bool(dtype.is_float and dtype.width == 8)


def acc_dtype_of(dtype: type[Numeric]) -> type[Numeric]:
    """Return the type in which MMAs accumulate, given that of their operands."""
    return Float32 if dtype.is_float else Int32


def divisor_of(size: Index | Int64) -> int:
    """Return a number that is known to divide a size. For the constant 0, it is 0."""
    return abs(size) if isinstance(size, int) else int(size.divisibility)


def is_constant(size: Index | Int64, value: int) -> bool:
    """Whether a size is known, while compiling, to be `value`."""
    return bool(cute.is_static(size) and size == value)


def shape_only(m: Int32, n: Int32, batches: Index = 1) -> cute.Tensor:
    """Return what a GEMM takes as its result if the epilogue has no D. It is never accessed."""
    nowhere = cute.make_ptr(BFloat16, 0, cute.AddressSpace.gmem)
    return cute.make_tensor(nowhere, cute.make_layout((m, n, batches), stride=(0, 0, 0)))


def is_shape_only(result: cute.Tensor) -> bool:
    """Whether `shape_only` made a result. No other has all of its rows in one place."""
    return is_constant(result.stride[0], 0) and not cute.is_static(result.shape[0])


def transposed(matrices: cute.Tensor) -> cute.Tensor:
    """Return a view of (M, N, L) as (N, M, L)."""
    return cute.make_tensor(matrices.iterator, cute.select(matrices.layout, [1, 0, 2]))


def with_batch_grouped(tensor: cute.Tensor) -> cute.Tensor:
    """Return (rows, columns, *L) as (rows, columns, L), where L has several modes or one."""
    rank = cute.rank(tensor)
    return tensor if rank == 3 else cute.group_modes(tensor, 2, rank)


def batch_of(tensor: cute.Tensor, batch: Index) -> Index:
    """Return where a tensor keeps a batch. One whose static L is 1 is broadcast."""
    return 0 if is_constant(tensor.shape[2], 1) else batch


def batch_offset(tensor: cute.Tensor, batch: Index) -> Int64:
    """Return the offset at which a batch begins. A static L of 1 is broadcast."""
    if cute.rank(tensor, [2]) == 1:
        return Int64(batch_of(tensor, batch)) * tensor.stride[2]
    modes = zip(cute.idx2crd(batch, tensor.shape[2]), tensor.stride[2])
    return sum((Int64(index) * stride for index, stride in modes), Int64(0))
