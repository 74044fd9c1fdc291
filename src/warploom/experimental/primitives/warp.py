"""Exchanging and combining registers between the lanes of a warp.

A mask names the lanes that take part. All of them that have not exited must make the call.
"""

from __future__ import annotations

from typing import Any

from ...cute import arch
from ...cute.arch.operands import choice
from ...frontend.numeric import Boolean, Scalar, Uint32, as_numeric, to_ir
from ...frontend.user_op import public_op
from ...isa.collective import Shuffle
from .modifiers import ReductionKind, Shfl, VoteSync


@public_op
def shfl_sync(
    thread_mask: Scalar,
    val: Scalar,
    offset: Scalar,
    mask_and_clamp: Scalar,
    kind: Shfl | str,
    *,
    return_value_and_is_valid: bool | None = None,
) -> Any:
    """Return another lane's `val`; see `cute.arch.shuffle_sync_op`.

    With `return_value_and_is_valid`, return a pair: a value of 32 bits, and whether the lane that
    was named is in range.
    """
    mode = choice("kind", kind, Shfl).value
    if not return_value_and_is_valid:
        return arch.shuffle_sync_op(val, offset, thread_mask, mask_and_clamp, mode)
    number = as_numeric(val)
    controls = [to_ir(control, Uint32) for control in (offset, mask_and_clamp, thread_mask)]
    value, is_valid = Shuffle(mode, number.ir.type, has_predicate=True)(number.ir, *controls)
    return number.wrap(value), Boolean.wrap(is_valid)


@public_op
def vote_sync(mask: Scalar, pred: Scalar, kind: VoteSync | str) -> Any:
    """Return whether `pred` holds in ALL lanes or ANY, or is UNIform; or its BALLOT, a mask."""
    return getattr(arch, f"vote_{choice('kind', kind, VoteSync).value}_sync")(pred, mask)


@public_op
def redux_sync(
    val: Scalar,
    kind: ReductionKind | str,
    mask_and_clamp: Scalar,
    *,
    abs: bool | None = None,
    nan: bool | None = None,
) -> Any:
    """Combine a 32-bit `val` over the lanes of a mask; see `cute.arch.warp_redux_sync`."""
    operation = choice("kind", kind, ReductionKind).value
    return arch.warp_redux_sync(val, operation, mask_and_clamp, abs=abs, nan=nan)
