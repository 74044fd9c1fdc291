"""Where a warp's epilogue subtile lies in a matrix, and its loads and stores."""

from __future__ import annotations

from functools import cached_property
from math import gcd
from typing import NamedTuple

from warploom import (
    BFloat16,
    Boolean,
    Int32,
    Int64,
    Numeric,
    Uint8,
    Uint32,
    cute,
)

from ..common.fragments import GROUP_COLUMNS, own_columns, own_rows
from ..common.runs import WORDS, store_if, unpack_bf16
from ..common.tensors import Index, divisor_of, is_constant
from .columns import Elements


class Fetched(NamedTuple):
    """Words as they were loaded. Nothing waits for them until they are unpacked."""

    words: cute.TensorSSA
    dtype: type[Numeric]
    shape: tuple[int, int, int]

    def values(self) -> cute.TensorSSA:
        """Return them in their own type, or pairs of BF16 as FP32, for one instruction each."""
        if self.dtype is BFloat16 and self.words.dtype is Uint32:
            return unpack_bf16(self.words, self.shape)
        return self.words.bitcast(self.dtype).reshape(self.shape)


class Subtile:
    """16 rows by some groups of eight columns, in the accumulator fragment layout of one warp.

    Values have the shape (2, 2, groups), as in `fragments`. `coords` is the first row and column,
    a multiple of eight, and `limits` the row and column from which on nothing is accessed.
    """

    def __init__(
        self, coords: tuple[Index, Index], groups: int, limits: tuple[Index, Index]
    ) -> None:
        self.shape, self.limits = (2, 2, groups), limits
        self.coords = Int32(coords[0]), cute.assume(Int32(coords[1]), GROUP_COLUMNS)
        self.lane = cute.arch.lane_idx()
        self.row = own_rows(self.coords[0])[0]
        self.column = own_columns(self.coords[1], GROUP_COLUMNS)[0]
        self._room = limits[0] - self.row, limits[1] - self.column
        self._has_whole_pairs = divisor_of(limits[1]) % 2 == 0

    def has_row(self, lower: int) -> Boolean:
        """Whether this lane's upper or lower row, 0 or 1, is within the limit."""
        return self._room[0] > 8 * lower

    def has_column(self, second: int, group: int) -> Boolean:
        """Whether the first or second column, 0 or 1, of this lane's pair is within the limit."""
        return self._room[1] > GROUP_COLUMNS * group + (0 if self._has_whole_pairs else second)

    def rows_inside(self) -> cute.TensorSSA:
        """Return whether each row is within its limit, with the extent 1 along the columns."""
        return cute.TensorSSA([self.has_row(0), self.has_row(1)], (1, 2, 1), Boolean)

    def columns_inside(self) -> cute.TensorSSA:
        """Return whether each column is within its limit, with the extent 1 along the rows."""
        shape = 2, 1, self.shape[2]
        return cute.TensorSSA([self.has_column(j, g) for j, _, g in _coords(shape)], shape, Boolean)

    @cached_property
    def elements(self) -> Elements:
        """This lane's values, for the operands whose columns are rearranged."""
        columns = self.column, GROUP_COLUMNS, divisor_of(self.coords[1])
        rows, has_rows = own_rows(self.coords[0]), list(self.rows_inside())
        return Elements(self.shape, rows, has_rows, *columns, self.limits[1])

    def row_indices(self) -> cute.TensorSSA:
        """Return the row of each value, with the extent 1 along the columns."""
        return cute.TensorSSA(own_rows(self.coords[0]), (1, 2, 1), Int32)

    def column_indices(self) -> cute.TensorSSA:
        """Return the column of each value, with the extent 1 along the rows."""
        shape = 2, 1, self.shape[2]
        columns = [self.column + (GROUP_COLUMNS * g + j) for j, _, g in _coords(shape)]
        return cute.TensorSSA(columns, shape, Int32)

    def fetch(self, matrix: cute.Tensor) -> Fetched:
        """Start to read a matrix's values, with zeros past the limits.

        Along a mode of stride 0 a value is read once, and the values have the extent 1.
        """
        has_rows, has_columns = (not is_constant(stride, 0) for stride in matrix.stride)
        shape = (2 if has_columns else 1, 2 if has_rows else 1, self.shape[2] if has_columns else 1)
        dtype = Uint8 if matrix.element_type is Boolean else matrix.element_type
        width = self._access_width(matrix)
        word = WORDS[dtype.width * width]
        words = []
        for j, i, g in _coords(shape)[::width]:
            source = cute.make_tensor(cute.recast_ptr(self._at(matrix, j, i, g), dtype=word), 1)
            words.append(source.load(mask=cute.full(1, self.has_row(i) & self.has_column(j, g)))[0])
        return Fetched(cute.TensorSSA(words, len(words)), dtype, shape)

    def store(self, matrix: cute.Tensor, values: cute.TensorSSA | None) -> None:
        """Store the values that are within the limits, converted to the matrix's type.

        None, which an epilogue with no D gives, stores nothing.
        """
        if values is None:
            return
        dtype, width = matrix.element_type, self._access_width(matrix)
        converted = values.to(dtype).to(Uint8) if dtype is Boolean else values.to(dtype)
        words = converted.bitcast(WORDS[converted.dtype.width * width])
        for word, (j, i, g) in zip(words, _coords(self.shape)[::width]):
            store_if(self.has_row(i) & self.has_column(j, g), self._at(matrix, j, i, g), word)

    def _access_width(self, matrix: cute.Tensor) -> int:
        """Two neighbours move together if they are aligned, and are inside or outside together."""
        row_stride, column_stride = matrix.stride
        size = matrix.element_type.bytes
        if size > 4 or not (self._has_whole_pairs and is_constant(column_stride, 1)):
            return 1
        return gcd(2, divisor_of(row_stride), matrix.iterator.alignment // size)

    def _at(self, matrix: cute.Tensor, second: int, lower: int, group: int) -> cute.Pointer:
        row_stride, column_stride = matrix.stride
        first = matrix.iterator + (
            Int64(self.row) * row_stride + Int64(self.column) * column_stride
        )
        return (
            first
            + 8 * lower * Int64(row_stride)
            + (GROUP_COLUMNS * group + second) * Int64(column_stride)
        )


def _coords(shape: tuple[int, int, int]) -> list[tuple[int, int, int]]:
    return [(j, i, g) for g in range(shape[2]) for i in range(shape[1]) for j in range(shape[0])]
