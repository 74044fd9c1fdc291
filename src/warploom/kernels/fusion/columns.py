"""Operands whose columns are not the result's own: alternating ones, and those that RoPE reads."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from math import gcd, prod
from typing import Any, NamedTuple

from warploom import Boolean, Int32, Int64, Numeric, Uint32, cute

from ..common.strip import LoadedWords, Strip
from ..common.tensors import Index, divisor_of, is_constant
from .program import ALTERNATING, EVEN, ROW, Node, Output, Partner, Table

_HELD_TABLE_BYTES = 256  # Of a row. They take 32 registers, as two subtiles of FP32 would.


def index_values(node: Node, rows: Any, columns: Any, n: Index) -> Any:
    """Return the values of an "index", at some rows and columns of a result of `n` columns."""
    if node.name == ROW:
        return rows
    if node.columns:
        return node.columns.source(columns)
    if node.half in ALTERNATING:
        return 2 * columns + (node.half - EVEN)
    return columns + n if node.half else columns


def half_of_columns(tensor: cute.Tensor, half: int | None, n: Index) -> tuple[cute.Pointer, Any]:
    """Return the start and the strides of a half of a tensor (M, 2 `n`, L), or of all of it."""
    down, across, apart = tensor.stride
    if half is not None and half in ALTERNATING:
        return tensor.iterator + Int64(half - EVEN) * across, (down, 2 * across, apart)
    return tensor.iterator + Int64(n if half else 0) * across, tensor.stride


def is_rearranged(operand: Node | Output, tensor: cute.Tensor) -> bool:
    """Whether `Elements` has to access an operand's tensor, since its columns are not a range."""
    has_map = isinstance(operand, Node) and operand.columns is not None
    return (has_map or operand.half in ALTERNATING) and not is_constant(tensor.stride[1], 0)


def deinterleaved(values: cute.TensorSSA) -> tuple[cute.TensorSSA, cute.TensorSSA]:
    """Return the even and the odd columns of a fragment, each as a fragment of half the width.

    A lane has one of the four even columns in each of two groups, and needs two neighbours of
    those eight. Four lanes trade them in two shuffles.
    """
    lane = cute.arch.lane_idx()
    is_even, is_low = lane % 2 == 0, lane % 4 < 2
    source = lane - lane % 4 + lane % 2 * 2 + lane % 4 // 2
    pairs = cute.size(values.shape) // 8
    by_group = values.reshape((2, 2, 2, pairs))
    left, right = by_group[None, None, 0, None], by_group[None, None, 1, None]
    early = cute.arch.shuffle_sync(cute.where(is_even, left, right), source)
    late = cute.arch.shuffle_sync(cute.where(is_even, right, left), source ^ 1)
    firsts, seconds = cute.where(is_low, early, late), cute.where(is_low, late, early)
    even, odd = (
        _alternated(firsts[half, None, None], seconds[half, None, None]).reshape((2, 2, pairs))
        for half in (0, 1)
    )
    return even, odd


def with_pairs_swapped(values: cute.TensorSSA) -> cute.TensorSSA:
    """Return a fragment in which each column has the values of its neighbour."""
    return _alternated(values[1, None, None], values[0, None, None]).reshape(values.shape)


def _alternated(first: cute.TensorSSA, second: cute.TensorSSA) -> cute.TensorSSA:
    values = [value for pair in zip(first, second) for value in pair]
    return cute.TensorSSA(values, len(values))


class Rearranged(NamedTuple):
    """Loads that have been started, and which of each one's columns a run of elements takes."""

    loads: tuple[LoadedWords, ...]
    taken: tuple[int, ...]
    shape: tuple[int, ...]

    def values(self) -> cute.TensorSSA:
        """Return them in their own type."""
        loads, runs = [load.values() for load in self.loads], self.shape[0] // len(self.taken)
        values = [
            load[column, row]
            for first in range(0, len(loads), runs)
            for row in range(self.shape[1])
            for load in loads[first : first + runs]
            for column in self.taken
        ]
        return cute.TensorSSA(values, self.shape)


def is_held(node: Node, dtype: type[Numeric]) -> bool:
    """Whether an input is a table of RoPE's that is small enough for `HeldTables`."""
    table = node.columns
    return isinstance(table, Table) and table.period * dtype.bytes <= _HELD_TABLE_BYTES


class HeldTables:
    """Keeps RoPE's tables in registers while a warp goes along some rows, from head to head."""

    def __init__(self) -> None:
        self._held: dict[tuple[Node, int, tuple[int, ...]], Rearranged] = {}

    def reused(self, inputs: Mapping[Node, Any], column: int) -> dict[Node, Any]:
        """Return a subtile's fetched inputs, with the loads of earlier subtiles where those do.

        `column` is counted from anywhere, alike for all. The loads that are replaced are pruned.
        """
        found = dict(inputs)
        for node, loads in inputs.items():
            if isinstance(loads, Rearranged) and is_held(node, loads.loads[0].dtype):
                key = node, column % prod(node.columns or ()), loads.shape
                found[node] = self._held.setdefault(key, loads)
        return found


class Elements:
    """A thread's elements of a result of `n` columns, which reach the operands `is_rearranged`.

    In each of `rows` it has `shape[0]` columns from `first` on, and for any third mode as many
    from each `step` further. Its part of the result starts less than a `step` before `first`, on a
    multiple of `alignment`.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        rows: Sequence[Int32],
        has_rows: Sequence[Boolean],
        first: Int32,
        step: int,
        alignment: int,
        n: Index,
    ) -> None:
        self._shape, self._rows, self._has_rows, self._n = shape, rows, has_rows, n
        self._first, self._step, self._alignment = first, step, alignment
        self._run = gcd(shape[0], divisor_of(n))  # So many are inside or outside together.
        self._loads: dict[Any, tuple[LoadedWords, ...]] = {}

    def fetch(self, node: Node, matrix: cute.Tensor) -> Rearranged:
        """Start to read an input's values, given its whole matrix."""
        moved = node.columns
        if isinstance(moved, Table):
            block = moved.period * moved.repeat
        else:  # Neighbours that swap are in one run, if that has two.
            block = moved.distance if moved and (moved.distance > 1 or self._run == 1) else 0
        run = gcd(self._run, block)
        first = 0 if node.half == EVEN else 1
        sources = [moved.source(at) if moved else first + 2 * at for at in range(run)]
        width = len({*sources}) if moved else 2 * run
        if (key := (node.name, moved)) not in self._loads:  # The two halves share their loads.
            windows = self._windows(matrix, moved, block, run, width)
            self._loads[key] = tuple([strip.fetch(shifted) for strip, shifted in windows])
        loads = self._loads[key]
        shape = self._shape[0], loads[0].shape[1], *self._shape[2:]
        return Rearranged(loads, tuple([source % width for source in sources]), shape)

    def store(self, matrix: cute.Tensor, even: cute.TensorSSA, odd: cute.TensorSSA) -> None:
        """Store two values in the alternating columns of a matrix of twice the width."""
        run, runs = self._run, self._shape[0] // self._run
        both = _alternated(even, odd).reshape((2 * run, runs, len(self._rows), self._steps))
        for at, (strip, shifted) in enumerate(self._windows(matrix, None, 0, run, 2 * run)):
            strip.store(shifted, both[None, at % runs, None, at // runs])

    @property
    def _steps(self) -> int:
        return prod(self._shape[2:])

    def _windows(
        self, matrix: cute.Tensor, moved: Partner | Table | None, block: int, run: int, width: int
    ) -> Iterator[tuple[Strip, cute.Tensor]]:
        """Yield the `width` columns of a matrix that each run of elements accesses.

        Within a `block` of the result's columns, or anywhere if that is 0, they move on evenly.
        So runs can share an address, and differ by a constant that the instruction holds.
        """
        block = block and gcd(block, self._alignment)
        block = run if block % self._step else block
        rows, has_rows, is_table = self._rows, self._has_rows, isinstance(moved, Table)
        if is_table:  # It has every column that is asked for, so needs no mask.
            rows = [cute.where(has_row, row, 0) for row, has_row in zip(rows, has_rows)]
            has_rows = [Boolean(True)] * len(rows)
        for turn, at in product(range(self._steps), range(0, self._shape[0], run)):
            offset = turn * self._step + at
            rest = offset % block if block else offset
            column = self._first + (offset - rest)
            column = Int32(moved.source(Uint32(column)) // width * width) if moved else 2 * column
            strip = Strip(rows, has_rows, column, width, self._n)
            strip.has_columns = Boolean(True) if is_table else self._first + offset < self._n
            start = matrix.iterator + rest * width // run * Int64(matrix.stride[1])
            yield strip, cute.make_tensor(start, matrix.layout)
