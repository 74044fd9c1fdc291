"""The limits of a launch and of an SM that are the same on every architecture."""

from .warp import WARP_SIZE, WARPGROUP_WARPS

#: The most threads in a CTA.
MAX_THREADS = 1024
#: The largest extents of a launch's `block` and `grid`.
MAX_BLOCK = (MAX_THREADS, MAX_THREADS, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)
#: The most CTAs in a cluster, without and with opting in to a size that is not portable.
MAX_PORTABLE_CLUSTER = 8
MAX_CLUSTER = 16
#: The 32-bit registers of an SM, and the most that one thread can own.
REGISTER_FILE = 65536
MAX_THREAD_REGISTERS = 256


def registers_at_launch(warps: int, resident_ctas: int) -> int:
    """Return the most registers a thread can start with, if so many CTAs of `warps` share an SM."""
    threads = (warps + -warps % WARPGROUP_WARPS) * WARP_SIZE * resident_ctas
    return min(REGISTER_FILE // threads // 8 * 8, MAX_THREAD_REGISTERS)
