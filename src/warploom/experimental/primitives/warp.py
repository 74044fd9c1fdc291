"""Exchanging and combining registers between the lanes of a warp.

A mask names the lanes that take part. All of them that have not exited must make the call.
"""

from __future__ import annotations

from typing import Any

from ...cute import arch
from ...frontend.numeric import Boolean, Int32, Scalar, Uint32, as_numeric, to_ir
from ...frontend.user_op import public_op
from ...isa.collective import Elect, Shuffle
from .modifiers import Modifier, word


class Shfl(Modifier):
    """How `shfl_sync` finds the lane that it reads."""

    IDX = "idx"
    UP = "up"
    DOWN = "down"
    BFLY = "bfly"


class VoteSync(Modifier):
    """What `vote_sync` asks of the lanes."""

    ALL = "all"
    ANY = "any"
    UNI = "uni"
    BALLOT = "ballot"


class MatchSync(Modifier):
    """Whether `match_sync` looks for ANY lanes that agree, or asks if ALL do."""

    ANY = "any"
    ALL = "all"


class ReductionKind(Modifier):
    """How `redux_sync` combines the values of the lanes."""

    ADD = "add"
    MIN = "min"
    MAX = "max"
    UMIN = "umin"
    UMAX = "umax"
    AND = "and"
    OR = "or"
    XOR = "xor"
    FMIN = "fmin"
    FMAX = "fmax"


@public_op
def elect_sync(membermask: Scalar | None = None) -> Any:
    """Return a Boolean that is true in exactly one lane of `membermask`.

    By default that is the lanes that get here.
    """
    if membermask is None:
        return arch.elect_sync()
    return Boolean.wrap(Elect()(to_ir(membermask, Uint32))[1])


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
    mode = word("kind", kind, Shfl)
    if not return_value_and_is_valid:
        return arch.shuffle_sync_op(val, offset, thread_mask, mask_and_clamp, mode)
    number = as_numeric(val)
    controls = [to_ir(control, Uint32) for control in (offset, mask_and_clamp, thread_mask)]
    value, is_valid = Shuffle(mode, number.ir.type, has_predicate=True)(number.ir, *controls)
    return number.wrap(value), Boolean.wrap(is_valid)


@public_op
def vote_sync(mask: Scalar, pred: Scalar, kind: VoteSync | str) -> Any:
    """Return whether `pred` holds in ALL lanes or ANY, or is UNIform; or its BALLOT, a mask."""
    return getattr(arch, f"vote_{word('kind', kind, VoteSync)}_sync")(pred, mask)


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
    operation = word("kind", kind, ReductionKind)
    return arch.warp_redux_sync(val, operation, mask_and_clamp, abs=abs, nan=nan)


@public_op
def match_sync(thread_mask: Scalar, val: Scalar, kind: MatchSync | str) -> Any:
    """Return the mask of the lanes whose `val` has this one's bits.

    ALL gives a pair: `thread_mask` and true if all of them agree, and else 0 and false.
    """
    mode = word("kind", kind, MatchSync)
    lanes = Int32(arch.match_sync(thread_mask, val, mode))
    return lanes if mode == "any" else (lanes, lanes != 0)
