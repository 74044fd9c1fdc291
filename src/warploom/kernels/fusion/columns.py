"""Operands whose columns are not the result's own: alternating ones, and those that RoPE reads."""

from __future__ import annotations

from collections.abc import Sequence
from math import gcd
from typing import Any, NamedTuple

from warploom import Boolean, Int32, Int64, Uint32, cute

from ..common.strip import LoadedWords, Strip
from ..common.tensors import Index, divisor_of, is_constant
from .program import ALTERNATING, EVEN, ROW, Node, Output, Partner, Table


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


class Elements:
    """A thread's elements of a result of `n` columns: `shape[0]` from each of `starts`, in `rows`.

    It reaches the operands that are `is_rearranged`, with accesses as wide as their columns allow.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        rows: Sequence[Int32],
        has_rows: Sequence[Boolean],
        starts: Sequence[Int32],
        n: Index,
    ) -> None:
        self._shape, self._rows, self._has_rows = shape, rows, has_rows
        self._starts, self._n = starts, n
        self._run = gcd(shape[0], divisor_of(n))  # So many are inside or outside together.
        self._loads: dict[Any, tuple[LoadedWords, ...]] = {}

    def fetch(self, node: Node, matrix: cute.Tensor) -> Rearranged:
        """Start to read an input's values, given its whole matrix."""
        run, moved = self._run, node.columns
        if isinstance(moved, Table):
            run = gcd(run, moved.period * moved.repeat)
            taken = [moved.source(at) for at in range(run)]
        elif isinstance(moved, Partner):
            is_within = run % (2 * moved.distance) == 0
            run = run if is_within else gcd(run, moved.distance)
            taken = [moved.source(at) if is_within else at for at in range(run)]
        else:
            taken = [2 * at + (node.half != EVEN) for at in range(run)]
        if (key := (node.name, moved)) not in self._loads:  # The two halves share their loads.
            width = max(taken) + 1 if moved else 2 * run
            starts = [
                (column, Int32(moved.source(Uint32(column))) - taken[0] if moved else 2 * column)
                for column in self._columns(run)
            ]
            self._loads[key] = tuple([self._strip(*x, width).fetch(matrix) for x in starts])
        loads = self._loads[key]
        shape = self._shape[0], loads[0].shape[1], *self._shape[2:]
        return Rearranged(loads, tuple(taken), shape)

    def store(self, matrix: cute.Tensor, even: cute.TensorSSA, odd: cute.TensorSSA) -> None:
        """Store two values in the alternating columns of a matrix of twice the width."""
        run, rows = self._run, len(self._rows)
        runs = self._shape[0] // run
        both = _alternated(even, odd).reshape((2 * run, runs, rows, len(self._starts)))
        for at, column in enumerate(self._columns(run)):
            values = both[None, at % runs, None, at // runs]
            self._strip(column, 2 * column, 2 * run).store(matrix, values)

    def _columns(self, run: int) -> list[Int32]:
        return [start + at for start in self._starts for at in range(0, self._shape[0], run)]

    def _strip(self, own: Int32, first: Int32, width: int) -> Strip:
        strip = Strip(self._rows, self._has_rows, first, width, self._n)
        strip.has_columns = own < self._n
        return strip
