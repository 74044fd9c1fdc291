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
    """The smallest layouts that TMA and WGMMA both know: a major mode and a swizzle in bytes."""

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
    """Return eight lines of 16 to 128 bytes as a layout (MN, K), to be tiled by `tile_to_shape`.

    `outer` counts elements. `inner` swizzles byte addresses, so it belongs on the pointer.
    """
    if not isinstance(kind, SmemLayoutAtomKind):
        raise TypeError(f"expected a SmemLayoutAtomKind, not {kind!r}")
    return layout_atom(kind.name, element_type)


@public_op
def fence() -> None:
    """Order this warpgroup's earlier accesses to registers before the WGMMAs that follow."""
    WgmmaFence()()


@public_op
def commit_group() -> None:
    """Close the group of the WGMMAs that were issued since the last one."""
    WgmmaCommit()()


@public_op
def wait_group(group: Any) -> None:
    """Wait until at most `group`, a constant, of the newest groups are pending."""
    WgmmaWait(index(group))()
