"""The state spaces, and where they lie among the addresses."""

from __future__ import annotations

from enum import Enum

from ..ir import U32, U64, Type

# As on sm_90: the system keeps the first KiB, and a CTA's rank is the top byte of an address.
SHARED_START = 0x400
RANK_SHIFT = 24
OFFSET_MASK = (1 << RANK_SHIFT) - 1

# Generic addresses that no host pointer can have.
PARAMETER_WINDOW = 0x3000 << 48
SHARED_WINDOW = 0x4000 << 48


def in_block(address: int, rank: int) -> int:
    """Return the same place as a shared address, in another CTA of the cluster."""
    return address & OFFSET_MASK | rank << RANK_SHIFT


class Space(Enum):
    """Where an address points. The value is the PTX qualifier."""

    GENERIC = ""
    GLOBAL = ".global"
    SHARED = ".shared::cta"
    SHARED_CLUSTER = ".shared::cluster"

    @property
    def is_shared(self) -> bool:
        return self is Space.SHARED or self is Space.SHARED_CLUSTER

    @property
    def address_type(self) -> Type:
        """U32 for the shared spaces, and U64 for the others."""
        return U32 if self.is_shared else U64
