"""Combines values across the lanes of a warp. A whole warp calls each of these."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

from warploom import Int32, cute

_T = TypeVar("_T")


def scan(value: Int32, combine: Callable[[Int32, Int32], Int32]) -> Int32:
    """Combine each lane's value with those of the lanes before it. Zero must change nothing."""
    for distance in (1, 2, 4, 8, 16):
        before = cute.arch.shuffle_sync_up(value, distance)
        value = combine(value, cute.where(cute.arch.lane_idx() >= distance, before, 0))
    return value


def butterfly(value: _T, combine: Callable[[_T, _T], _T], distances: Iterable[int]) -> _T:
    """Combine each lane's value with that of the lane at each of some XOR `distances`, in turn."""
    for distance in distances:
        value = combine(value, cute.arch.shuffle_sync_bfly(value, distance))
    return value
