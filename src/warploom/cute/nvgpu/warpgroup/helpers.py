"""The shared-memory layouts of a WGMMA's operands, and the instructions that order WGMMAs."""

from __future__ import annotations

from enum import Enum
from operator import index
from typing import Any

from ....frontend.numeric import Numeric
from ....frontend.user_op import public_op
from ....isa.wgmma import WgmmaCommit, WgmmaFence, WgmmaWait
from ....layout import ComposedLayout
from ..swizzles import layout_atom


class SmemLayoutAtomKind(Enum):
    """The kinds of shared-memory layout atom that both TMA and WGMMA accept.

    A name gives the major mode and the width of the swizzle in bytes. INTER has no swizzle.
    """

    MN_INTER = 1
    MN_SW32 = 2
    MN_SW64 = 3
    MN_SW128 = 4
    K_INTER = 5
    K_SW32 = 6
    K_SW64 = 7
    K_SW128 = 8


@public_op
def make_smem_layout_atom(kind: SmemLayoutAtomKind, element_type: type[Numeric]) -> ComposedLayout:
    """Return the swizzled layout atom (MN, K) of this kind, to be repeated by `tile_to_shape`.

    It has eight lines of 16 to 128 contiguous bytes. Its `outer` layout counts elements, and its
    `inner` swizzle acts on byte addresses, so that belongs on the pointer.
    """
    if not isinstance(kind, SmemLayoutAtomKind):
        raise TypeError(f"expected a SmemLayoutAtomKind, not {kind!r}")
    return layout_atom(kind.name, element_type)


@public_op
def fence() -> None:
    """Order the warpgroup's earlier register accesses before the next WGMMAs (`wgmma.fence`)."""
    WgmmaFence()()


@public_op
def commit_group() -> None:
    """Commit the warpgroup's uncommitted WGMMAs as one group (`wgmma.commit_group`)."""
    WgmmaCommit()()


@public_op
def wait_group(group: Any) -> None:
    """Wait until at most the newest `group` of the warpgroup's WGMMA groups are pending.

    `group` is a constant, and 0 waits for all.
    """
    WgmmaWait(index(group))()
