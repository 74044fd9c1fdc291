"""Blackwell's tensor memory (TMEM): 128 lanes of 512 columns of 32 bits in each SM.

`utils.TmemAllocator` calls these functions in the usual order.
"""

from __future__ import annotations

from ... import ir
from ...frontend.numeric import Int32, Numeric, Scalar, Uint32, to_ir
from ...frontend.user_op import public_op
from ...hw.spaces import Space
from ...isa.memory import Load
from ...isa.tensor_memory import AllocateTmem, FreeTmem, RelinquishTmem, WaitTmem
from ..pointer import Pointer, check_dtype, make_ptr, recast_ptr
from ..storage import AddressSpace
from .operands import shared_address

_WITH_TMEM = ("sm_100", "sm_101", "sm_103", "sm_110")


def _check_arch(arch: str) -> None:
    if str(getattr(arch, "name", arch)).rstrip("af") not in _WITH_TMEM:
        raise ValueError(f"only {', '.join(_WITH_TMEM)} have TMEM, not {arch!r}")


def get_max_tmem_alloc_cols(compute_capability: str) -> int:
    """Return how many columns of TMEM an architecture such as "sm_100" has."""
    _check_arch(compute_capability)
    return 512


def get_min_tmem_alloc_cols(compute_capability: str) -> int:
    """Return the fewest columns of TMEM that an architecture such as "sm_100" can allocate."""
    _check_arch(compute_capability)
    return 32


def _columns(count: Scalar, arch: str) -> ir.Value:
    least, most = get_min_tmem_alloc_cols(arch), get_max_tmem_alloc_cols(arch)
    columns = to_ir(count, Int32)
    if isinstance(columns, ir.Constant) and (
        not least <= columns.low <= most or columns.low.bit_count() > 1
    ):
        raise ValueError(
            f"TMEM comes in a power of two of columns from {least} to {most}, not "
            f"{columns.low}; utils.get_num_tmem_alloc_cols rounds up"
        )
    return columns


@public_op
def alloc_tmem(
    num_columns: Scalar,
    smem_ptr_to_write_address: Pointer,
    is_two_cta: bool | None = None,
    *,
    arch: str = "sm_100",
) -> None:
    """Allocate TMEM, and write its address to a word of shared memory (`tcgen05.alloc`).

    `num_columns` is a power of two from 32 to 512, and the call waits until so many are free. One
    whole warp calls it, and with `is_two_cta` so does one warp of the pair's other CTA.
    `utils.TmemAllocator` wraps this function and its companions.
    """
    result = shared_address(smem_ptr_to_write_address, "the word for the TMEM address")
    AllocateTmem(2 if is_two_cta else 1)(result, _columns(num_columns, arch))


@public_op
def retrieve_tmem_ptr(
    element_type: type[Numeric], alignment: int, ptr_to_buffer_holding_addr: Pointer
) -> Pointer:
    """Return the TMEM pointer that `alloc_tmem` wrote to shared memory.

    Other warps than the allocating one must first wait at a barrier. `alignment` is ignored.
    """
    check_dtype(element_type)
    place = shared_address(ptr_to_buffer_holding_addr, "the word for the TMEM address")
    words = make_ptr(Uint32, Uint32.wrap(Load(Space.SHARED, ir.U32)(place)), AddressSpace.tmem)
    return recast_ptr(words, dtype=element_type)


@public_op
def relinquish_tmem_alloc_permit(is_two_cta: bool | None = None) -> None:
    """Promise that this CTA allocates no more TMEM, so that another on its SM may."""
    RelinquishTmem(2 if is_two_cta else 1)()


@public_op
def dealloc_tmem(
    tmem_ptr: Pointer, num_columns: Scalar, is_two_cta: bool | None = None, *, arch: str = "sm_100"
) -> None:
    """Free an allocation of TMEM, which a CTA must do before it exits; see `alloc_tmem`."""
    if getattr(tmem_ptr, "memspace", None) is not AddressSpace.tmem:
        raise TypeError(f"expected the pointer that retrieve_tmem_ptr gives, not {tmem_ptr}")
    FreeTmem(2 if is_two_cta else 1)(tmem_ptr._column_of(), _columns(num_columns, arch))


@public_op
def fence_view_async_tmem_load() -> None:
    """Wait for this warp's loads from TMEM, so that what they read may be overwritten."""
    WaitTmem("ld")()


@public_op
def fence_view_async_tmem_store() -> None:
    """Wait for this warp's stores to TMEM, so that what they wrote may be read."""
    WaitTmem("st")()
