"""What one thread of a memory-bound kernel has of a matrix, and its loads and stores."""

from __future__ import annotations

from collections.abc import Sequence
from math import gcd
from typing import Any, NamedTuple

from warploom import Boolean, Int32, Int64, Numeric, Uint8, cute

from .runs import WORDS
from .tensors import CHUNK_BYTES, Index, divisor_of, is_constant

MAX_WIDTH = 8  # The columns of a strip: 16 bytes of a 16-bit type.


class LoadedWords(NamedTuple):
    """Words as they were loaded. Nothing waits for them until they are unpacked."""

    words: cute.TensorSSA
    dtype: type[Numeric]
    shape: tuple[int, int]

    def values(self) -> cute.TensorSSA:
        """Return them in their own type."""
        return self.words.bitcast(self.dtype).reshape(self.shape)


class Strip:
    """`width` neighbouring columns in each of a few rows. Values have the shape (width, rows).

    `width` divides `column`. Unless there is a `run` that divides both it and the number of
    `columns`, it divides that too, so a row's part is inside the matrix or outside it as a whole.
    A row is accessed only if its flag in `has_rows` is true.
    """

    def __init__(
        self,
        rows: Sequence[Int32],
        has_rows: Sequence[Boolean],
        column: Int32,
        width: int,
        columns: Index,
        run: int | None = None,
    ) -> None:
        self.shape, self._run, self._columns = (width, len(rows)), run or width, columns
        self.rows, self.has_rows = tuple(rows), tuple(has_rows)
        self.column, self.has_columns = cute.assume(column, width), column < columns

    def inside(self) -> cute.TensorSSA:
        """Return whether each value is within the matrix."""
        has_columns = [self._has_column(at) for at in range(self.shape[0])]
        flags = [has_row & has_column for has_row in self.has_rows for has_column in has_columns]
        return cute.TensorSSA(flags, self.shape, Boolean)

    def _has_column(self, at: int) -> Boolean:
        first = at - at % self._run
        return self.column + first < self._columns if first else self.has_columns

    def row_indices(self) -> cute.TensorSSA:
        """Return the row of each value, with the extent 1 along the columns."""
        return cute.TensorSSA(self.rows, (1, len(self.rows)), Int32)

    def column_indices(self) -> cute.TensorSSA:
        """Return the column of each value, with the extent 1 along the rows."""
        width = self.shape[0]
        return cute.TensorSSA([self.column + at for at in range(width)], (width, 1), Int32)

    def fetch(self, matrix: cute.Tensor) -> LoadedWords:
        """Start to read a matrix's values, with zeros outside it.

        Along a mode of stride 0 a value is read once, and the values have the extent 1.
        """
        has_rows, has_columns = (not is_constant(stride, 0) for stride in matrix.stride)
        shape = self.shape[0] if has_columns else 1, self.shape[1] if has_rows else 1
        dtype = Uint8 if matrix.element_type is Boolean else matrix.element_type
        words: list[Any] = []
        for row, has_row in zip(self.rows[: shape[1]], self.has_rows):
            for has_column, vector in self._vectors(matrix, row, shape[0]):
                words += _load_if(has_column & has_row if has_rows else has_column, vector)
        return LoadedWords(cute.TensorSSA(words, len(words)), dtype, shape)

    def store(self, matrix: cute.Tensor, values: cute.TensorSSA) -> None:
        """Store the values that are within a matrix, converted to its type."""
        dtype = matrix.element_type
        converted = values.to(dtype).to(Uint8) if dtype is Boolean else values.to(dtype)
        for at, (row, has_row) in enumerate(zip(self.rows, self.has_rows)):
            has_columns, vectors = zip(*self._vectors(matrix, row, self.shape[0]))
            words = converted[None, at].bitcast(vectors[0].element_type)
            by_vector = words.reshape((cute.size(vectors[0]), len(vectors)))
            for index, vector in enumerate(vectors):
                _store_if(has_row & has_columns[index], vector, by_vector[None, index])

    def _vectors(
        self, matrix: cute.Tensor, row: Int32, count: int
    ) -> list[tuple[Boolean, cute.Tensor]]:
        """Return whether each access to `count` columns is inside, and its words.

        It is as wide as is known to be aligned.
        """
        (row_stride, column_stride), size = matrix.stride, matrix.element_type.bytes
        step = 1
        if is_constant(column_stride, 1):
            alignment = gcd(matrix.iterator.alignment, CHUNK_BYTES)
            step = gcd(count, self._run, divisor_of(row_stride), max(alignment // size, 1))
        word_bytes = max(size, min(step * size, 4))
        first = matrix.iterator + (Int64(row) * row_stride + Int64(self.column) * column_stride)
        starts = {
            at: cute.recast_ptr(first + at * Int64(column_stride), dtype=WORDS[8 * word_bytes])
            for at in range(0, count, step)
        }
        words = step * size // word_bytes
        return [(self._has_column(at), cute.make_tensor(x, words)) for at, x in starts.items()]


@cute.jit
def _load_if(is_wanted: Boolean, vector: cute.Tensor) -> cute.TensorSSA:
    words = cute.full(vector.shape, 0, vector.element_type)
    if is_wanted:
        words = vector.load()
    return words


@cute.jit
def _store_if(is_wanted: Boolean, vector: cute.Tensor, words: cute.TensorSSA) -> None:
    if is_wanted:
        vector.store(words)
