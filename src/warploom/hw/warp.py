"""The sizes of a warp and of a warpgroup."""

#: The number of lanes in a warp.
WARP_SIZE = 32
#: The mask that names every lane of a warp.
FULL_MASK = (1 << WARP_SIZE) - 1
#: The number of warps in a warpgroup.
WARPGROUP_WARPS = 4
