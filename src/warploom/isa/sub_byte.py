"""Numbers of 4 and 6 bits as memory holds them: side by side, the first in the lowest bits."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from ..ir import E2M1, F32, U8, U32, Value
from .arithmetic import made_by
from .conversion import Convert, ConvertPair, bitcast, convert
from .logic import And, Or, ShiftLeft, ShiftRight


def to_bytes(values: Sequence[Value], bits: int) -> list[Value]:
    """Return the U8s that some values fill exactly. Each has only zeros above its `bits`."""
    type = values[0].type
    singles = [made[0] for value in values if (made := made_by(value, Convert))]
    if type is E2M1 and len(singles) == len(values) and singles[0].type is F32:
        return [ConvertPair(E2M1)(*pair) for pair in zip(singles[::2], singles[1::2])]
    codes = [convert(bitcast(value, U8), U32) for value in values]
    packed = []
    for start in range(0, len(values) * bits, 8):
        parts = [
            _shifted(codes[index], index * bits - start)
            for index in range(start // bits, (start + 7) // bits + 1)
        ]
        packed.append(convert(reduce(Or(U32), parts), U8))
    return packed


def _shifted(word: Value, left: int) -> Value:
    return ShiftLeft(U32)(word, left) if left >= 0 else ShiftRight(U32)(word, -left)


def from_bytes(packed: Sequence[Value], bits: int) -> list[Value]:
    """Return the fields of so many bits that fill some U8s exactly, each as a U8."""
    return [
        field(packed[start // 8], packed[(start + bits - 1) // 8], start % 8, bits)
        for start in range(0, 8 * len(packed), bits)
    ]


def field(first: Value, last: Value, shift: Value | int, bits: int) -> Value:
    """Return the field that starts `shift` bits into the U8 `first`, and ends in `last`."""
    word = convert(first, U32)
    if last is not first:
        word = Or(U32)(word, ShiftLeft(U32)(convert(last, U32), 8))
    return convert(And(U32)(ShiftRight(U32)(word, shift), (1 << bits) - 1), U8)
