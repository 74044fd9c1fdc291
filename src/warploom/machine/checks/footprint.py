"""The shape of an access, apart from where it lies. Kernels use few, so each is studied once."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ...hw.warp import FULL_MASK, WARP_SIZE
from ..lanes import Lanes, first_lane, flags_of, lanes_in

LINE_BYTES = 1024


class Footprint:
    """Runs of `size` bytes at `starts`, the lowest of which is 0, and the lane that owns each."""

    __slots__ = (
        "_index",
        "_lines",
        "is_aligned",
        "lanes",
        "mask",
        "repeats",
        "size",
        "span",
        "starts",
    )

    def __init__(self, lanes: Sequence[int], starts: Sequence[int], size: int) -> None:
        self.lanes = lanes
        self.starts = starts
        self.size = size
        self.mask = sum([1 << lane for lane in set(lanes)])
        self.span = max(starts) + size
        self.is_aligned = not any(start % size for start in starts)
        self.repeats = len(set(starts)) < len(starts)
        self._index: Any = None
        self._lines: dict[int, list[tuple[int, int]] | None] = {}

    @property
    def index(self) -> Any:
        """The offset of each byte, in a row for each of the 32 lanes; absent lanes start at 0."""
        if self._index is None:
            starts = np.zeros((WARP_SIZE, 1), np.intp)
            starts[self.lanes, 0] = self.starts
            self._index = starts + np.arange(self.size)
        return self._index

    def lines(self, offset: int) -> list[tuple[int, int]]:
        """Return each line that it touches, with a bit for each byte, from `offset` in line 0."""
        lines = self._lines.get(offset)
        if lines is None:
            touched: dict[int, int] = {}
            for start in self.starts:
                line, first = divmod(start + offset, LINE_BYTES)
                end = first + self.size
                while end > 0:
                    bits = _run(first, min(end, LINE_BYTES))
                    touched[line] = touched[line] | bits if line in touched else bits
                    line, first, end = line + 1, 0, end - LINE_BYTES
            # History keeps every footprint, and a gather's is never seen again.
            self._lines[offset] = list(touched.items()) if offset in self._lines else None
            return list(touched.items())
        return lines


@lru_cache(maxsize=8192)
def _run(first: int, end: int) -> int:
    return (1 << end) - (1 << first)


def footprint_of(address: Lanes, mask: int, size: int) -> tuple[int, Footprint]:
    """Return the lowest address that the lanes in `mask` access, and the shape of the access."""
    if not address.ndim:
        return int(address), _from_distances(b"", mask, size)[1]
    if mask != FULL_MASK:
        address = address[flags_of(mask)]
    first = address[0]
    lowest, footprint = _from_distances((address - first).tobytes(), mask, size)
    return int(first) + lowest, footprint


@lru_cache(maxsize=2048)
def _from_distances(distances: bytes, mask: int, size: int) -> tuple[int, Footprint]:
    lanes = lanes_in(mask)
    if not distances:
        return 0, Footprint(lanes, [0] * len(lanes), size)
    starts = np.frombuffer(distances, f"i{len(distances) // len(lanes)}").tolist()
    lowest = min(starts)
    return lowest, Footprint(lanes, [start - lowest for start in starts], size)


def footprint_of_runs(starts: Any, mask: int, size: int) -> tuple[int, Footprint]:
    """The same for runs at an array of addresses, all accessed for the first lane of `mask`."""
    lowest = int(starts.min())
    return lowest, _from_runs((starts - lowest).astype(np.int64).tobytes(), first_lane(mask), size)


@lru_cache(maxsize=512)
def _from_runs(starts: bytes, lane: int, size: int) -> Footprint:
    runs = np.frombuffer(starts, np.int64).tolist()
    return Footprint([lane] * len(runs), runs, size)


@lru_cache(maxsize=2048)
def contacts(a: Footprint, b: Footprint, distance: int) -> dict[tuple[int, int], int]:
    """Return the pairs of lanes that touch the same byte when `b` starts `distance` after `a`.

    With each comes the offset of such a byte from the start of `a`.
    """
    ours, theirs = np.array(a.starts)[:, None], np.array(b.starts) + distance
    rows, columns = np.nonzero((ours < theirs + b.size) & (theirs < ours + a.size))
    found: dict[tuple[int, int], int] = {}
    for row, column in zip(rows.tolist(), columns.tolist()):
        offset = max(a.starts[row], b.starts[column] + distance)
        found.setdefault((a.lanes[row], b.lanes[column]), offset)
    return found


@lru_cache(maxsize=4096)
def lanes_keep_apart(a: Footprint, b: Footprint, distance: int) -> bool:
    """Whether a lane's bytes in one access are touched by no other lane in the other."""
    return all(ours == theirs for ours, theirs in contacts(a, b, distance))
