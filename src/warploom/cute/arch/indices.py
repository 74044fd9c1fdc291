"""Where a thread is in its launch, how large the launch is, and the time."""

from __future__ import annotations

from typing import Any

from ...frontend.numeric import Int32, Int64, Uint32
from ...frontend.user_op import public_op
from ...hw.warp import WARP_SIZE
from ...isa.special import SpecialRegister

Triple = tuple[Int32, Int32, Int32]


def _read(register: str) -> Int32:
    return Int32.wrap(SpecialRegister(register)())


def _read_axes(vector: str) -> Triple:
    return _read(f"{vector}.x"), _read(f"{vector}.y"), _read(f"{vector}.z")


@public_op
def thread_idx() -> Triple:
    """Return the thread's index (x, y, z) in its CTA, which is CUDA's `threadIdx`."""
    return _read_axes("tid")


@public_op
def block_dim() -> Triple:
    """Return the CTA's size (x, y, z) in threads, which is CUDA's `blockDim`."""
    return _read_axes("ntid")


@public_op
def block_idx() -> Triple:
    """Return the CTA's index (x, y, z) in the grid, which is CUDA's `blockIdx`."""
    return _read_axes("ctaid")


@public_op
def grid_dim() -> Triple:
    """Return the grid's size (x, y, z) in CTAs, which is CUDA's `gridDim`."""
    return _read_axes("nctaid")


@public_op
def cluster_idx() -> Triple:
    """Return the cluster's index (x, y, z) in the grid."""
    return _read_axes("clusterid")


@public_op
def cluster_dim() -> Triple:
    """Return the grid's size (x, y, z) in clusters."""
    return _read_axes("nclusterid")


@public_op
def block_in_cluster_idx() -> Triple:
    """Return the CTA's index (x, y, z) in its cluster."""
    return _read_axes("cluster_ctaid")


@public_op
def block_in_cluster_dim() -> Triple:
    """Return the cluster's size (x, y, z) in CTAs."""
    return _read_axes("cluster_nctaid")


@public_op
def block_idx_in_cluster() -> Int32:
    """Return the CTA's rank, which is its linear index in its cluster."""
    return _read("cluster_ctarank")


@public_op
def cluster_size() -> Int32:
    """Return the number of CTAs in a cluster."""
    return _read("cluster_nctarank")


@public_op
def lane_idx() -> Int32:
    """Return the thread's lane in its warp, from 0 to 31."""
    return _read("laneid")


@public_op
def warp_idx() -> Any:
    """Return the warp's index in its CTA. Pass it to `make_warp_uniform` to branch on it."""
    (x, y, z), (width, height, _) = thread_idx(), block_dim()
    return (x + width * (y + height * z)) // WARP_SIZE


@public_op
def physical_warp_id() -> Int32:
    """Return the warp's slot in its SM, which may change while the kernel runs."""
    return _read("warpid")


@public_op
def nwarpid() -> Int32:
    """Return how many warps an SM has room for, which `physical_warp_id` is less than."""
    return _read("nwarpid")


@public_op
def warpsize() -> Int32:
    """Return `WARP_SIZE`."""
    return Int32(WARP_SIZE)


@public_op
def gridid() -> Int32:
    """Return the low 32 bits of the ID that distinguishes this launch from others."""
    return _read("gridid")


@public_op
def smid() -> Int32:
    """Return the ID of the SM that runs the thread."""
    return _read("smid")


@public_op
def nsmid() -> Int32:
    """Return the number of SM IDs, which is at least the number of SMs."""
    return _read("nsmid")


@public_op
def lanemask_eq() -> Uint32:
    """Return the mask of this lane alone."""
    return Uint32(_read("lanemask_eq"))


@public_op
def lanemask_lt() -> Uint32:
    """Return the mask of the lanes below this one."""
    return Uint32(_read("lanemask_lt"))


@public_op
def lanemask_le() -> Uint32:
    """Return the mask of this lane and those below it."""
    return Uint32(_read("lanemask_le"))


@public_op
def lanemask_gt() -> Uint32:
    """Return the mask of the lanes above this one."""
    return Uint32(_read("lanemask_gt"))


@public_op
def lanemask_ge() -> Uint32:
    """Return the mask of this lane and those above it."""
    return Uint32(_read("lanemask_ge"))


@public_op
def clock() -> Int32:
    """Return the low 32 bits of the SM's cycle counter."""
    return _read("clock")


@public_op
def clock64() -> Int64:
    """Return the SM's cycle counter."""
    return Int64.wrap(SpecialRegister("clock64")())


@public_op
def globaltimer() -> Int64:
    """Return the device's time in nanoseconds."""
    return Int64.wrap(SpecialRegister("globaltimer")())


@public_op
def globaltimer_lo() -> Int32:
    """Return the low 32 bits of `globaltimer`."""
    return _read("globaltimer_lo")
