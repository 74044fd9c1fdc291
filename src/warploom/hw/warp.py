"""The size of a warp."""

#: The number of lanes in a warp.
WARP_SIZE = 32
#: The mask that names every lane of a warp.
FULL_MASK = (1 << WARP_SIZE) - 1
