"""Exchanging and combining registers between the lanes of a warp.

`mask` names the lanes that take part. All of them that have not exited must make the call.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from ...frontend.numeric import (
    Boolean,
    Float32,
    Int32,
    Scalar,
    Uint32,
    as_numeric,
    from_ir,
    select,
    to_ir,
)
from ...frontend.user_op import public_op
from ...hw.warp import FULL_MASK, WARP_SIZE
from ...ir import PRED, U32, Value, current, integer_type
from ...isa.collective import ActiveMask, FloatWarpReduce, Match, Shuffle, Vote, WarpReduce
from ...isa.conversion import bitcast, convert, pack, unpack
from .. import math
from ..ssa import TensorSSA
from .operands import word_of

_LAST_LANE = WARP_SIZE - 1


def _bits(value: Value) -> Value:
    """Return a value's bits as a U32 or U64."""
    if value.type is not PRED:
        value = bitcast(value, integer_type(value.type.bits))
    return convert(value, U32) if value.type.bits < 32 else value


@public_op
def shuffle_sync_op(
    value: Any,
    offset: Scalar,
    mask: Scalar = FULL_MASK,
    mask_and_clamp: Scalar = _LAST_LANE,
    kind: Any = "idx",
) -> Any:
    """Return another lane's `value`, which is a number of any type or a `TensorSSA`.

    `kind` is "idx", "up", "down" or "bfly". Bits 0 to 4 of `mask_and_clamp` bound the source
    lane, and bits 8 to 12 split the warp into segments. A lane out of range keeps its own value.
    """
    controls = [to_ir(control, Uint32) for control in (offset, mask_and_clamp, mask)]
    is_tensor = isinstance(value, TensorSSA)
    numbers = value.elements if is_tensor else [as_numeric(value)]
    dtype = type(numbers[0])
    type_ = dtype.ir_type
    # Narrow elements travel together, as many as divide both a word and the tensor.
    step = 1 if type_ is PRED else min(max(32 // type_.bits, 1), len(numbers) & -len(numbers))
    moved: list[Value] = []
    for start in range(0, len(numbers), step):
        parts = [number.ir for number in numbers[start : start + step]]
        whole = parts[0] if step == 1 else pack(parts)
        words = [whole] if whole.type.bits == 32 else unpack(_bits(whole), U32)
        words = [Shuffle(word_of(kind), word.type)(word, *controls) for word in words]
        if whole.type.bits != 32:
            narrow = PRED if type_ is PRED else integer_type(whole.type.bits)
            words = [convert(pack(words), narrow)]
        moved += unpack(words[0], type_)
    results = [dtype.wrap(each) for each in moved]
    return value._rejoin(results) if is_tensor else results[0]


@public_op
def shuffle_sync(
    value: Any, offset: Scalar, mask: Scalar = FULL_MASK, mask_and_clamp: Scalar = _LAST_LANE
) -> Any:
    """Return the `value` of lane `offset`, as `__shfl_sync` does.

    `value` is a number of any type or a `TensorSSA`. `mask` names the lanes that take part, and all
    of those that have not exited must make the call. For `mask_and_clamp`, see `shuffle_sync_op`.
    """
    return shuffle_sync_op(value, offset, mask, mask_and_clamp, "idx")


@public_op
def shuffle_sync_up(
    value: Any, offset: Scalar, mask: Scalar = FULL_MASK, mask_and_clamp: Scalar = 0
) -> Any:
    """Return the `value` of the lane `offset` below this one, or else this lane's own.

    The arguments are as for `shuffle_sync`.
    """
    return shuffle_sync_op(value, offset, mask, mask_and_clamp, "up")


@public_op
def shuffle_sync_down(
    value: Any, offset: Scalar, mask: Scalar = FULL_MASK, mask_and_clamp: Scalar = _LAST_LANE
) -> Any:
    """Return the `value` of the lane `offset` above this one, or else this lane's own.

    The arguments are as for `shuffle_sync`.
    """
    return shuffle_sync_op(value, offset, mask, mask_and_clamp, "down")


@public_op
def shuffle_sync_bfly(
    value: Any, offset: Scalar, mask: Scalar = FULL_MASK, mask_and_clamp: Scalar = _LAST_LANE
) -> Any:
    """Return the `value` of the lane `lane_idx() ^ offset`; see `shuffle_sync`."""
    return shuffle_sync_op(value, offset, mask, mask_and_clamp, "bfly")


def _vote(mode: str, pred: Scalar, mask: Scalar) -> Any:
    return from_ir(Vote(mode)(to_ir(pred, Boolean), to_ir(mask, Uint32)))


@public_op
def vote_ballot_sync(pred: Scalar, mask: Scalar = FULL_MASK) -> Int32:
    """Return a bit mask of the lanes of `mask` in which `pred` is true."""
    return Int32(_vote("ballot", pred, mask))


@public_op
def vote_any_sync(pred: Scalar, mask: Scalar = FULL_MASK) -> Boolean:
    """Return whether `pred` is true in any lane of `mask`."""
    return Boolean(_vote("any", pred, mask))


@public_op
def vote_all_sync(pred: Scalar, mask: Scalar = FULL_MASK) -> Boolean:
    """Return whether `pred` is true in every lane of `mask`."""
    return Boolean(_vote("all", pred, mask))


@public_op
def vote_uni_sync(pred: Scalar, mask: Scalar = FULL_MASK) -> Boolean:
    """Return whether `pred` is the same in every lane of `mask`."""
    return Boolean(_vote("uni", pred, mask))


@public_op
def activemask() -> Uint32:
    """Return the mask of the lanes that happen to make this call together."""
    return Uint32.wrap(ActiveMask()())


@public_op
def match_sync(mask: Scalar, value: Scalar, kind: Any = "any") -> Uint32:
    """Compare the bits of `value` between the lanes of `mask`.

    The `kind` "any" gives the mask of the lanes that agree with this one. "all" gives `mask` if
    they all agree, and 0 if not.
    """
    bits = _bits(as_numeric(value).ir)
    match = Match(word_of(kind), bits.type)
    results = match(bits, to_ir(mask, Uint32))
    return Uint32.wrap(results[0] if match.mode == "all" else results)


@public_op
def warp_reduction(val: Any, op: Callable[[Any, Any], Any], *, threads_in_group: int = 32) -> Any:
    """Reduce `val` by the function `op` over each group of `threads_in_group` adjacent lanes.

    The whole warp makes the call, and every lane gets its group's result.
    """
    size = operator.index(threads_in_group)
    if size not in (1, 2, 4, 8, 16, 32):
        raise ValueError(f"threads_in_group must be a power of two up to 32, not {size}")
    while size := size // 2:
        val = op(val, shuffle_sync_bfly(val, size))
    return val


@public_op
def warp_reduction_sum(val: Any, *, threads_in_group: int = 32) -> Any:
    """Return the sum of `val` over each group of adjacent lanes; see `warp_reduction`."""
    return warp_reduction(val, operator.add, threads_in_group=threads_in_group)


@public_op
def warp_reduction_max(val: Any, *, threads_in_group: int = 32) -> Any:
    """Return the maximum of `val` over each group of lanes, ignoring NaNs; see `warp_reduction`."""
    return warp_reduction(val, math.max, threads_in_group=threads_in_group)


@public_op
def warp_redux_sync(
    value: Scalar,
    kind: Any,
    mask_and_clamp: Scalar = FULL_MASK,
    *,
    abs: bool | None = None,
    nan: bool | None = None,
) -> Any:
    """Reduce a 32-bit `value` over the lanes in the mask `mask_and_clamp` (`redux.sync`).

    `kind` is "add", "min", "max", "umin", "umax", "and", "or" or "xor" for integers, and "fmin" or
    "fmax" for floats. Floats are taken without their signs if `abs`, and a NaN wins if `nan`.
    """
    number, operation, mask = as_numeric(value), word_of(kind), to_ir(mask_and_clamp, Uint32)
    if number.width > 32:
        raise TypeError(f"warp_redux_sync combines 32 bits, not a {type(number)}")
    if operation in ("fmin", "fmax") or (type(number).is_float and operation in ("min", "max")):
        single = Float32(number)
        native = FloatWarpReduce(operation[-3:], bool(abs), bool(nan))
        if current(native).function.target.includes(native.needs):
            return Float32.wrap(native(single.ir, mask))
        return _float_redux(math.abs(single) if abs else single, operation[-3:], mask, bool(nan))
    if type(number).is_float or abs or nan:
        raise TypeError(f"floats, `abs` and `nan` go with 'fmin' or 'fmax', not {operation!r}")
    dtype = Uint32 if isinstance(number, Uint32) else Int32
    compared = Uint32 if operation in ("umin", "umax") else dtype
    reduce = WarpReduce(operation.removeprefix("u"), compared.ir_type)
    return dtype(reduce(to_ir(number, compared), mask))


def _float_redux(value: Float32, operation: str, mask: Value, nan_wins: bool) -> Any:
    """Floats are ordered as integers are, once the magnitudes of negative ones are inverted."""

    def flipped(bits: Any) -> Any:
        return bits ^ (bits >> 31 & 0x7FFFFFFF)

    nan_key = Int32(0x7FFFFFFF if (operation == "max") == nan_wins else -0x80000000)
    key = select(math.isnan(value), nan_key, flipped(value.bitcast(Int32)))
    return flipped(Int32.wrap(WarpReduce(operation)(key.ir, mask))).bitcast(Float32)
