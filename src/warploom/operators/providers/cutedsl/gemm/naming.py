"""The part of an operator's name that tells its operands."""

from __future__ import annotations

from typing import Any

from .....cute.pointer import short_name
from ....arguments import ScaleMode
from ....metadata import ScaledOperandConstraints


def operands_name(operands: Any) -> str:
    """Return, for A, B and the result, a text such as "bf16t8".

    That is the type; "t" if stored by rows, "n" by columns, or "x" in any way; the divisibility;
    and the block of any scale, with 0 for a whole extent.
    """
    return "_".join(map(_operand_name, (operands.A, operands.B, operands.out)))


def _operand_name(constraints: Any) -> str:
    if isinstance(constraints, ScaledOperandConstraints):
        block = "x".join(str(side or 0) for side in ScaleMode.block(constraints.mode))
        return f"{_operand_name(constraints.quantized)}s{block}"
    order = "x" if constraints.stride is None else "t" if constraints.stride[-1] else "n"
    return f"{short_name(constraints.dtype)}{order}{constraints.divisibility}"
