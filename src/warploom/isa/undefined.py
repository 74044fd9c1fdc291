"""What a kernel gets for a constant index past its registers, or for dividing by a constant zero.

Libraries do both where the result is never needed, so neither stops the trace or the kernel.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .. import ir
from ..ir import Effect, Type, Value
from ..machine import Warp
from ..machine.checks.undefined import Source, Undefined, whole_shadow
from .faults import fault
from .instruction import DeviceInstruction, Lanes


@dataclass(frozen=True)
class Undef(DeviceInstruction):
    """A value that nothing may rely on, because of `cause`. To do so breaks `rule`."""

    type: Type
    cause: str
    rule: str

    name = "an expression"
    effect = Effect.READS  # So that each has its own line.
    only_computes = True

    @property
    def result_types(self) -> tuple[Type, ...]:
        return (self.type,)

    def cuda(self) -> str:
        return "0"

    def execute(self, warp: Warp) -> Lanes:
        zero = np.zeros((), self.type.dtype)[()]
        if not warp.device.check:
            return zero
        source = Source(warp.site, self.cause, self.rule)
        return Undefined(zero, whole_shadow(np.True_, zero.dtype), source)


@dataclass(frozen=True)
class DroppedStore(DeviceInstruction):
    """Stands for a store of an undefined operand. Memory keeps what it held, as with LLVM."""

    type: Type

    name = "a store"
    reliance = "writes {} to memory"

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (self.type,)

    def ptx(self, value: str) -> str:
        return ""

    def execute(self, warp: Warp, value: Lanes) -> None:
        """Do nothing: the simulator has already reported the operand."""


def undefined(type: Type, error: IndexError | ZeroDivisionError) -> Value:
    """Return an undefined value in a kernel. In host code, `error` is raised as in Python."""
    builder = ir.active()
    if builder is None or not isinstance(builder.function, ir.Kernel):
        fault(error)
        return ir.Constant(type, 0)
    rule = "undefined-value" if isinstance(error, IndexError) else "division-by-zero"
    value: Value = Undef(type, str(error), rule)()
    return value
