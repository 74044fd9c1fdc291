"""The one definition that an instruction has: its operands, its text and its semantics."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..hw.warp import FULL_MASK
from ..ir import Effect, Number, Operation, Target, Value
from ..machine.lanes import Lanes

__all__ = ["Collective", "DeviceInstruction", "Instruction", "Lanes", "Pure", "Text", "require"]


def require(holds: object, rule: str) -> None:
    """Refuse a combination of modifiers that PTX forbids."""
    if not holds:
        raise ValueError(rule)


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
    and `ptx` otherwise. Its semantics are `evaluate` if it is a function of each lane's operands,
    and `execute` if it has effects or looks at the machine. With both, a kernel runs `execute`.
    """

    # Whether registers that asynchronous instructions use must not be touched across this one.
    fences_registers = False
    # Whether it changes how many registers the warp owns.
    resizes_registers = False
    # Whether its operands only feed its results, so that an uninitialised one is not yet a fault.
    only_computes = False
    # What it is said to do with an undefined operand, whose name takes the place of {}.
    reliance = "is given {} as an address or another operand that it relies on"

    @property
    def moved_operands(self) -> tuple[int, ...] | None:
        """For an instruction that only moves bits, the operands that are data; otherwise None.

        To follow uninitialised bits, the simulator may `execute` such an instruction a second
        time, with shadow bits in place of those operands and of the contents of memory.
        """
        return None

    @property
    def needs_cluster(self) -> bool:
        """Whether a GPU traps on it in a launch without clusters. A cluster of one CTA will do."""
        return False

    @property
    def work(self) -> int:
        """What simulating it costs, in units of one addition."""
        return 1

    def spelled_for(self, target: Target) -> Instruction:
        """Return the instruction whose text suits a target, where PTX has several spellings."""
        return self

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

    def execute(self, *warp_and_operands: Any, **_: Any) -> Any:
        """Do the instruction for the lanes in `warp.mask`, given a `Warp` and then the operands.

        Returns what `evaluate` would, or None. Operands must not be changed in place, and those
        of other lanes hold anything. An instruction that may wait is a generator; unless it is a
        `Collective`, the lanes that run it together have the same operands.
        """
        raise NotImplementedError


class DeviceInstruction(Instruction):
    """An instruction that means nothing in host code."""

    @property
    def runs_on_host(self) -> bool:
        return False


class Collective(DeviceInstruction):
    """A `.sync` instruction, in which lanes of a warp meet.

    Before `execute` the simulator gathers the `members` that have not exited, reports those
    that never come, and orders their memory accesses. `warp.mask` then holds all of them.
    """

    only_computes = True
    # Whether it is undefined in a warp that is short of lanes, as the matrix instructions are.
    needs_whole_warp = False

    @property
    def is_aligned(self) -> bool:
        """Whether the lanes must come to the same place in the code, not only the same kind."""
        return False

    def members(self, *operands: Any, **_: Any) -> Lanes | int:
        """Return the mask of lanes that meet: an operand, or by default the whole warp."""
        return FULL_MASK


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
