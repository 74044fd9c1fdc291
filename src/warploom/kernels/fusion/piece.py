"""Where a warp's fragment lies in a matrix, and its loads and stores."""

from __future__ import annotations

from math import gcd
from typing import Any, NamedTuple

from warploom import Boolean, Int32, Int64, Uint8, Uint16, Uint32, Uint64, cute

from ..fragments import GROUP_COLUMNS, own_columns, own_rows

_WORDS = {8: Uint8, 16: Uint16, 32: Uint32, 64: Uint64}


def divisor_of(size: Any) -> int:
    """Return a number that is known to divide a size. For the constant 0, it is 0."""
    return abs(size) if isinstance(size, int) else int(size.divisibility)


def is_constant(size: Any, value: int) -> bool:
    """Whether a size is known, while compiling, to be `value`."""
    return bool(cute.is_static(size) and size == value)


def transposed(matrices: cute.Tensor) -> cute.Tensor:
    """Return a view of (M, N, L) as (N, M, L)."""
    return cute.make_tensor(matrices.iterator, cute.select(matrices.layout, [1, 0, 2]))


@cute.jit
def store_if(is_wanted: Boolean, pointer: cute.Pointer, value: Any) -> None:
    """Store a number, or a few by one access, where a condition holds."""
    if is_wanted:
        cute.arch.store(pointer, value)


class Fetched(NamedTuple):
    """Words as they were loaded. Nothing waits for them until they are unpacked."""

    words: cute.TensorSSA
    dtype: Any
    shape: tuple[int, int, int]

    def values(self) -> cute.TensorSSA:
        """Return them in their own type."""
        return self.words.bitcast(self.dtype).reshape(self.shape)


class Piece:
    """16 rows by some groups of eight columns, spread over a warp as tensor cores leave them.

    Values have the shape (2, 2, groups), as in `fragments`. `coords` is the first row and column,
    a multiple of eight, and `limits` the row and column from which on nothing is accessed.
    """

    def __init__(self, coords: tuple[Any, Any], groups: int, limits: tuple[Any, Any]) -> None:
        self.shape, self.limits = (2, 2, groups), limits
        self.coords = Int32(coords[0]), cute.assume(Int32(coords[1]), GROUP_COLUMNS)
        self.lane = cute.arch.lane_idx()
        self.row = own_rows(self.coords[0])[0]
        self.column = own_columns(self.coords[1], GROUP_COLUMNS)[0]
        self._room = limits[0] - self.row, limits[1] - self.column
        self._has_whole_pairs = divisor_of(limits[1]) % 2 == 0

    def has_row(self, lower: int) -> Any:
        """Whether this lane's upper or lower row, 0 or 1, is within the limit."""
        return self._room[0] > 8 * lower

    def has_column(self, second: int, group: int) -> Any:
        """Whether the first or second column, 0 or 1, of this lane's pair is within the limit."""
        return self._room[1] > GROUP_COLUMNS * group + (0 if self._has_whole_pairs else second)

    def inside(self) -> cute.TensorSSA:
        """Return whether each value is within both limits."""
        flags = [self.has_row(i) & self.has_column(j, g) for j, i, g in _places(self.shape)]
        return cute.TensorSSA(flags, self.shape, Boolean)

    def fetch(self, matrix: cute.Tensor) -> Fetched:
        """Start to read a matrix's values, with zeros past the limits.

        Along a mode of stride 0 a value is read once, and the values have the extent 1.
        """
        has_rows, has_columns = (not is_constant(stride, 0) for stride in matrix.stride)
        shape = (1 + has_columns, 1 + has_rows, self.shape[2] if has_columns else 1)
        dtype = Uint8 if matrix.element_type is Boolean else matrix.element_type
        width = self._access_width(matrix)
        word = _WORDS[dtype.width * width]
        words = []
        for j, i, g in _places(shape)[::width]:
            source = cute.make_tensor(cute.recast_ptr(self._at(matrix, j, i, g), dtype=word), 1)
            words.append(source.load(mask=cute.full(1, self.has_row(i) & self.has_column(j, g)))[0])
        return Fetched(cute.TensorSSA(words, len(words)), dtype, shape)

    def store(self, matrix: cute.Tensor, values: cute.TensorSSA) -> None:
        """Store the values that are within the limits, converted to the matrix's type."""
        dtype, width = matrix.element_type, self._access_width(matrix)
        converted = values.to(dtype).to(Uint8) if dtype is Boolean else values.to(dtype)
        words = converted.bitcast(_WORDS[converted.dtype.width * width])
        for word, (j, i, g) in zip(words, _places(self.shape)[::width]):
            store_if(self.has_row(i) & self.has_column(j, g), self._at(matrix, j, i, g), word)

    def _access_width(self, matrix: cute.Tensor) -> int:
        """Two neighbours move together if they are aligned, and are inside or outside together."""
        down, across = matrix.stride
        size = matrix.element_type.bytes
        if size > 4 or not (self._has_whole_pairs and is_constant(across, 1)):
            return 1
        return gcd(2, divisor_of(down), matrix.iterator.alignment // size)

    def _at(self, matrix: cute.Tensor, second: int, lower: int, group: int) -> Any:
        down, across = matrix.stride
        first = matrix.iterator + (Int64(self.row) * down + Int64(self.column) * across)
        return first + 8 * lower * Int64(down) + (GROUP_COLUMNS * group + second) * Int64(across)


def _places(shape: tuple[int, int, int]) -> list[tuple[int, int, int]]:
    return [(j, i, g) for g in range(shape[2]) for i in range(shape[1]) for j in range(shape[0])]
