"""The same place as an address of another state space, or in another CTA of the cluster."""

from __future__ import annotations

from typing import Any

from ...cute import AddressSpace, arch
from ...cute.raw import Array, Pointer, inttoptr
from ...cute.raw.array import rebased
from ...frontend.control.parts import is_integer
from ...frontend.numeric import Int32, Scalar, Uint8, Uint32, Uint64, dtype_of, to_ir
from ...frontend.user_op import public_op
from .addresses import Address, pointer_to
from .modifiers import Modifier, word


class CvtaSpace(Modifier):
    """The state space that `cvta_to` converts to."""

    GLOBAL = "global"
    SHARED = "shared"
    SHARED_CTA = "shared::cta"
    SHARED_CLUSTER = "shared::cluster"


class CvtaSize(Modifier):
    """The width of an address that `cvta_to` returns as an integer."""

    U32 = "u32"
    U64 = "u64"


_SPACES = {"global": AddressSpace.gmem, "shared::cluster": AddressSpace.dsmem}


@public_op
def mapa(addr: Address, cta_rank: Scalar, *, addrspace: AddressSpace | int = 7) -> Any:
    """Return the same array or pointer in the shared memory of the cluster's CTA `cta_rank`.

    It is in the cluster's shared space, or with an `addrspace` of 0 in the generic one.
    """
    if addrspace not in (AddressSpace.dsmem, AddressSpace.generic):
        raise ValueError(f"`addrspace` is 7 (dsmem) or 0 (generic), not {addrspace}")
    if to_ir(cta_rank, Int32).high < 0:
        raise ValueError(f"the rank of a CTA is not negative, but this is {cta_rank}")
    return _like(addr, Pointer(arch.mapa(pointer_to(addr), cta_rank)).tospace(addrspace))


@public_op
def cvta_to(addr: Any, space: CvtaSpace | str, *, size: CvtaSize | str = CvtaSize.U64) -> Any:
    """Return a generic address, which is an array, a pointer or an integer, as one of a space."""
    memspace = _SPACES.get(word("space", space, CvtaSpace), AddressSpace.smem)
    is_narrow = word("size", size, CvtaSize) == "u32"
    if not is_integer(addr):
        return _like(addr, Pointer(pointer_to(addr)).tospace(memspace))
    number = inttoptr(addr, AddressSpace.generic, Uint8).tospace(memspace).address
    return Uint32(number) if is_narrow else dtype_of(addr)(Uint64(number))


def _like(address: Address, start: Pointer) -> Any:
    return rebased(address, start) if isinstance(address, Array) else start
