"""The one definition that an instruction has: its operands, its text and its meaning."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from ..ir import Effect, Number, Operation, Value

# One value for each lane of a warp, or a NumPy scalar that all the lanes share.
Lanes: TypeAlias = Any


class Text(str):
    """The C++ spelling of an operand. Integers are held unsigned, so that they wrap."""

    value: Value

    @property
    def signed(self) -> str:
        """The operand as its type says, for the operators that depend on the sign."""
        return f"({self.value.type}){self}" if self.value.type.is_signed else self


class Instruction(Operation):
    """An operation of the GPU.

    Its text is `cuda` if C++ has an operator for it, which lets the compiler reason about it,
    and `ptx` otherwise. Its meaning is `evaluate` if it is a function of each lane's operands.
    """

    # Whether registers that asynchronous instructions use must not be touched across this one.
    fences_registers = False
    # Whether it changes how many registers the warp owns.
    resizes_registers = False

    def cuda(self, *operands: Any, **_: Any) -> str | None:
        """Return a C++ expression for the result, given a `Text` for each operand."""
        return None

    def ptx(self, *names: Any, **_: Any) -> str:
        """Return PTX statements, given a name for each result, register group and operand.

        A group's name is a vector in braces. Predicates are predicate registers, and 8-bit
        values lie in 16-bit registers. The text has a scope of its own for labels and `.reg`.
        """
        raise NotImplementedError

    def evaluate(self, *operands: Any, **_: Any) -> Lanes:
        """Return the result (a tuple of them if several), in the dtype of the result type."""
        raise NotImplementedError


class Pure(Instruction):
    """An instruction that has one result, a function of its operands lane by lane."""

    def __call__(self, *operands: Value | Number) -> Value:
        return self._compute(self._typed(operands))

    @property
    def effect(self) -> Effect:
        return Effect.PURE

    def fold(self, *numbers: Any, **_: Any) -> Number | None:
        operands = [type.dtype.type(number) for type, number in zip(self.operand_types, numbers)]
        with np.errstate(all="ignore"):
            result: Number = np.asarray(self.evaluate(*operands)).item()
        return result
