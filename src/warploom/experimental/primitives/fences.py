"""Fences between threads, and between the proxies through which memory is accessed."""

from __future__ import annotations

from ...cute.arch.operands import choice
from ...frontend.user_op import public_op
from ...isa.fence import Fence
from .modifiers import MemOrder


@public_op
def fence_sync_restrict(order: MemOrder | str) -> None:
    """RELEASE this block's shared memory to the cluster, or ACQUIRE the cluster's."""
    Fence(choice("order", order, MemOrder).value, "cluster", shared_only=True)()
