"""Carries the shadow bits of undefined values through an instruction, and reports their use."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ..isa.arithmetic import Add, Division, Extremum, Mul, Sub
from ..isa.assumption import Assume
from ..isa.async_copy import CopyAsync
from ..isa.collective import Match, Vote, WarpReduce
from ..isa.conversion import Bitcast, Convert, ConvertPair, Extract, Pack, Resize
from ..isa.instruction import Instruction, Pure
from ..isa.logic import And, Compare, Not, Or, Select, ShiftLeft, ShiftRight, Xor
from ..machine import Warp
from ..machine.checks.undefined import (
    Undefined,
    bits_of,
    shadow_of,
    source_of,
    value_of,
    whole_shadow,
    with_shadow,
)
from ..machine.lanes import Lanes, mask_of
from .semantics import may_wait


def defined(warp: Warp, value: Any, fault: str) -> Lanes:
    """Return a plain value, having reported it if it is undefined in an active lane."""
    if type(value) is not Undefined:
        return value
    if lanes := warp.mask & mask_of(bits_of(value.shadow) != 0):
        value.source.report(warp, fault, lanes)
    return value.value


def guarded_evaluate(instruction: Instruction) -> Callable[..., Any]:
    """Return `evaluate` for operands that may be `Undefined`."""
    evaluate = instruction.evaluate

    def call(*operands: Any) -> Any:
        if Undefined not in map(type, operands):
            return evaluate(*operands)
        return _shadow_lanewise(instruction, operands, evaluate(*map(value_of, operands)))

    return call


def _shadow_lanewise(instruction: Instruction, operands: Sequence[Any], results: Any) -> Any:
    shadow = _result_shadow(instruction, operands)
    if shadow is None:
        return _spread(results, operands, _wholly_undefined(operands))
    return with_shadow(results, shadow, source_of(*operands))


def guarded_execute(instruction: Instruction) -> Callable[..., Any]:
    """Return `execute` for operands, and memory, that may be undefined."""
    execute, moved = instruction.execute, instruction.moved_operands

    def move(warp: Warp, *operands: Any) -> Any:
        warp.has_read_undefined = False
        if Undefined not in map(type, operands):
            results = execute(warp, *operands)
            if not warp.has_read_undefined:
                return results
            plain = operands
        else:
            plain = _plain(warp, instruction, operands)
            results = execute(warp, *plain)
            if not (warp.has_read_undefined and _are_defined(warp, operands)):
                warp.undefined_source = source_of(*operands)
        source, warp.moves_shadow = warp.undefined_source, True
        assert source is not None
        shadow = execute(
            warp,
            *[
                shadow_of(operands[at]) if at in (moved or ()) else value
                for at, value in enumerate(plain)
            ],
        )
        warp.moves_shadow = False
        if isinstance(results, tuple):
            return tuple([with_shadow(*pair, source) for pair in zip(results, shadow)])
        return None if results is None else with_shadow(results, shadow, source)

    def compute(warp: Warp, *operands: Any) -> Any:
        if Undefined not in map(type, operands):
            return execute(warp, *operands)
        results = execute(warp, *map(value_of, operands))
        if isinstance(instruction, Pure):
            return _shadow_lanewise(instruction, operands, value_of(results))
        if isinstance(instruction, Vote | Match | WarpReduce):
            return _shadow_collective(warp, instruction, operands, results)
        # Lanes may feed one another, so only what they all lack is surely lacking in the result.
        everywhere = np.all(_wholly_undefined(operands) | ~warp.active)
        everywhere &= not isinstance(results, tuple)
        return _spread(results, operands, everywhere, through_nans=True)

    def rely(warp: Warp, *operands: Any) -> Any:
        if Undefined in map(type, operands):
            operands = tuple([defined(warp, each, instruction.reliance) for each in operands])
        return execute(warp, *operands)

    def copy(warp: Warp, destination: Any, source: Any, size: Any, *rest: Any) -> Any:
        """A lane that reads no bytes doesn't rely on their address."""
        if type(source) is Undefined:
            reads = whole_shadow(value_of(size) != 0, source.shadow.dtype)
            source = with_shadow(source.value, source.shadow & reads, source.source)
        return rely(warp, destination, source, size, *rest)

    if isinstance(instruction, CopyAsync) and instruction.has_source_size:
        return copy
    if may_wait(instruction):
        return rely
    return move if moved is not None else compute if instruction.only_computes else rely


def _are_defined(warp: Warp, operands: Sequence[Any]) -> bool:
    """Whether only inactive lanes have undefined bits."""
    return not any(warp.mask & mask_of(bits_of(shadow_of(each)) != 0) for each in operands)


def _shadow_collective(
    warp: Warp, instruction: Vote | Match | WarpReduce, operands: Sequence[Any], results: Any
) -> Any:
    """Mark the results of an instruction that combines the values of all its members."""
    value, mask = operands[0], defined(warp, operands[1], "is given {} as its mask")
    undefined = bits_of(shadow_of(value)) != 0
    if isinstance(instruction, Vote) and instruction.mode == "ballot":
        return with_shadow(
            results, instruction.execute(warp, undefined, mask), source_of(*operands)
        )
    flags = Vote("any").execute(warp, undefined, mask)
    if isinstance(instruction, Vote) and instruction.mode != "uni":
        # One member with a defined vote can decide it.
        votes = value_of(value) if instruction.mode == "any" else ~value_of(value)
        flags = flags & ~Vote("any").execute(warp, votes & ~undefined, mask)
    return _spread(results, operands, flags)


def _plain(warp: Warp, instruction: Instruction, operands: Sequence[Any]) -> tuple[Lanes, ...]:
    moved, fault = instruction.moved_operands or (), instruction.reliance
    return tuple(
        [
            value_of(operand) if at in moved else defined(warp, operand, fault)
            for at, operand in enumerate(operands)
        ]
    )


def _is_whole(shadow: Lanes) -> Lanes:
    return ~bits_of(shadow) == 0


def _wholly_undefined(operands: Sequence[Any]) -> Lanes:
    """A word that is only partly undefined may be a pair whose other half is all that matters."""
    flags = [_is_whole(operand.shadow) for operand in operands if type(operand) is Undefined]
    return reduce(np.logical_or, flags)


def _spread(results: Any, operands: Sequence[Any], flags: Lanes, through_nans: bool = False) -> Any:
    if results is None:
        return None
    if isinstance(results, tuple):
        return tuple([_spread(result, operands, flags, through_nans) for result in results])
    if through_nans and results.dtype.kind == "f":
        flags = np.isnan(results)  # Uninitialised memory holds NaNs, which go where it does.
    return with_shadow(results, whole_shadow(flags, results.dtype), source_of(*operands))


def _result_shadow(instruction: Instruction, operands: Sequence[Any]) -> Lanes | None:
    """Return the result's exact shadow bits, for the instructions whose reach is known."""
    shadow = [shadow_of(operand) for operand in operands]
    values = [value_of(operand) for operand in operands]
    match instruction:
        case Bitcast() | Pack() | Extract() | Resize() | Assume():
            return instruction.evaluate(*shadow)
        case ConvertPair(type):
            halves = [whole_shadow(_is_whole(each), type.dtype) for each in shadow]
            return Pack(type, 2).evaluate(*halves)
        case Select(type):
            chosen = bits_of(instruction.evaluate(values[0], *shadow[1:]))
            return (chosen | bits_of(whole_shadow(shadow[0], type.dtype))).view(type.dtype)
        case And() | Or():
            a, b = values if isinstance(instruction, And) else [~value for value in values]
            return shadow[0] & (b | shadow[1]) | shadow[1] & a
        case Xor() | Not():
            return reduce(np.bitwise_or, shadow)
        case Add(type) | Sub(type) | Mul(type) if type.is_integer:
            either = shadow[0] | shadow[1]
            if isinstance(instruction, Mul):  # A defined zero masks the other factor.
                for value, own in zip(values, shadow):
                    either = either & whole_shadow(value | own != 0, type.dtype)
            return either | ~either + type.dtype.type(1)  # Carries go upwards only.
        case Compare() | Convert() | Division() | Extremum():
            flags = reduce(np.logical_or, [bits_of(each) != 0 for each in shadow])
            return whole_shadow(flags, instruction.result_types[0].dtype)
        case ShiftLeft() | ShiftRight() if not isinstance(operands[1], Undefined):
            return instruction.evaluate(shadow[0], values[1])
    return None
