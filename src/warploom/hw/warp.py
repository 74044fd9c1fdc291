"""The size of a warp."""

WARP_SIZE = 32
FULL_MASK = (1 << WARP_SIZE) - 1
