"""What the cost models share."""

from __future__ import annotations

SECTOR_BYTES = 32  # The least that L2 moves.


def soft_max(*times: float, sharpness: float) -> float:
    """Return the p-norm of some times, which is near the greatest: close limits slow each other."""
    return float(sum([time**sharpness for time in times]) ** (1 / sharpness))
