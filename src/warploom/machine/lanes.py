"""Sets of lanes as 32-bit masks, and values that hold one number for each lane."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..hw.warp import FULL_MASK, WARP_SIZE

# One value for each lane of a warp, or a NumPy scalar that all the lanes share.
Lanes: TypeAlias = Any
Bytes: TypeAlias = NDArray[np.uint8]

LANE_IDS = np.arange(WARP_SIZE, dtype=np.int32)


@lru_cache(maxsize=4096)
def lanes_in(mask: int) -> tuple[int, ...]:
    """Return the numbers of the lanes in a mask, in order."""
    return tuple([lane for lane in range(WARP_SIZE) if mask >> lane & 1])


@lru_cache(maxsize=4096)
def flags_of(mask: int) -> NDArray[np.bool_]:
    """Return a mask as 32 booleans, which must not be changed."""
    flags: NDArray[np.bool_] = mask >> LANE_IDS.astype(np.int64) & 1 == 1
    flags.flags.writeable = False
    return flags


@lru_cache(maxsize=4096)
def _packed(flags: bytes) -> int:
    return sum(1 << lane for lane, flag in enumerate(flags) if flag)


def mask_of(flags: Lanes) -> int:
    """Return the mask of the lanes in which a predicate is true."""
    if flags.ndim:
        return _packed(flags.tobytes())
    return FULL_MASK if flags else 0


def first_lane(mask: int) -> int:
    """Return the lowest lane of a mask that is not empty."""
    return (mask & -mask).bit_length() - 1


def every_lane(value: Lanes) -> NDArray[Any]:
    """Return a value as an array of 32, even if the lanes share it."""
    return value if value.ndim else np.full(WARP_SIZE, value)


def in_lane(value: Lanes, lane: int) -> Any:
    """Return one lane's value as a Python number."""
    return (value[lane] if value.ndim else value).item()


def _is_uniform(value: Lanes) -> bool:
    if not value.ndim:
        return True
    raw: bytes = value.tobytes()
    return raw == raw[: value.itemsize] * WARP_SIZE


def group_lanes(mask: int, *values: Lanes) -> dict[tuple[Any, ...], int]:
    """Return each combination of numbers that the values take, with the lanes that have it."""
    if not mask & mask - 1 or all(map(_is_uniform, values)):
        lane = first_lane(mask)
        return {tuple([in_lane(value, lane) for value in values]): mask}
    rows = list(zip(*[every_lane(value).tolist() for value in values]))
    groups: dict[tuple[Any, ...], int] = {}
    for lane in lanes_in(mask):
        groups[rows[lane]] = groups.get(rows[lane], 0) | 1 << lane
    return groups


def spell_numbers(noun: str, numbers: list[int] | tuple[int, ...]) -> str:
    """Return sorted numbers in words, such as "lane 3" or "warps 0-3, 8"."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    parts = [str(low) if low == high else f"{low}-{high}" for low, high in runs]
    shown = ", ".join(parts if len(parts) <= 6 else [*parts[:4], "...", parts[-1]])
    return f"{noun}{'s' if len(numbers) > 1 else ''} {shown}"


def spell_lanes(mask: int) -> str:
    """Return a mask in words."""
    return spell_numbers("lane", lanes_in(mask))


def as_bytes(values: tuple[Lanes, ...] | list[Lanes]) -> Bytes:
    """Return values of one type side by side, as a row of bytes for each lane."""
    rows = np.empty((WARP_SIZE, len(values)), values[0].dtype)
    for column, value in enumerate(values):
        rows[:, column] = value
    return rows.view(np.uint8)
