"""The IR's types and constants, as C++ spells them."""

from __future__ import annotations

from math import isfinite

from ..ir import F32, F64, PRED, TENSOR_MAP, Constant, Type


def storage(type: Type) -> str:
    """Return the C++ type that holds an IR type. Narrow floats are just their bits."""
    if type in (F32, F64):
        return type.name
    return "bool" if type is PRED else "TensorMap" if type is TENSOR_MAP else f"u{type.bits}"


def literal(constant: Constant) -> str:
    """Return a constant as C++, of its `storage` type."""
    type, number = constant.type, constant.number
    if type is PRED:
        return "true" if number else "false"
    if type in (F32, F64):
        if not isfinite(number):
            return f"{type}_from_bits({type.encode(number):#x}ull)"
        text = f"{number!r}{'f' if type is F32 else ''}"
        return f"({text})" if text.startswith("-") else text
    if type.bits < 32:
        return f"({storage(type)}){type.encode(number)}"
    text = f"{number}{'u' if type.bits == 32 else 'ull'}"
    return f"({text})" if number < 0 else text
