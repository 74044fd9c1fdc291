"""What every operation tells the IR about itself."""

from __future__ import annotations

from enum import Enum, auto
from typing import Any

from . import builder
from .target import SM_80, AnyOf, Target
from .types import Number, Type
from .values import Constant, Facts, Registers, Value


class Effect(Enum):
    """How far an op may be shared, moved or dropped."""

    PURE = auto()  # A function of its operands that is safe to compute on any input.
    PARTIAL = auto()  # A function of its operands that some inputs fault, such as a division.
    READS = auto()  # Depends on state but changes none: dropped if its results are unused.
    WRITES = auto()


class Operation:
    """The static part of an op. Subclasses are frozen dataclasses whose fields are modifiers.

    Calling an operation emits it: `Add(S32)(x, 1)`. Python numbers become constants of the
    operand's type. The call gives None, the result, or a tuple if there are several. The hooks
    `fold`, `simplify` and `facts` take one argument for each operand.
    """

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return ()

    @property
    def result_types(self) -> tuple[Type, ...]:
        return ()

    @property
    def effect(self) -> Effect:
        return Effect.WRITES

    @property
    def needs(self) -> Target | AnyOf:
        """The first architecture that has this operation."""
        return SM_80

    @property
    def runs_on_host(self) -> bool:
        return True

    @property
    def runs_on_device(self) -> bool:
        return True

    @property
    def registers(self) -> tuple[Registers, ...]:
        """The parts of register arrays that the operation uses in place."""
        return ()

    @property
    def name(self) -> str:
        """What to call the operation in a message."""
        return type(self).__name__

    def fold(self, *numbers: Any, **_: Any) -> Number | None:
        """Return the result for constant operands, or None to leave it until run time."""
        return None

    def simplify(self, *operands: Any, **_: Any) -> Value | None:
        """Return a simpler value that equals the result, or None if there is none."""
        return None

    def facts(self, *operands: Any, **_: Any) -> Facts | None:
        """Return what is known of the exact result, if it is an integer or a predicate."""
        return None

    def __call__(self, *operands: Value | Number) -> Any:
        values = self._typed(operands)
        if self.effect in (Effect.PURE, Effect.PARTIAL) and len(self.result_types) == 1:
            return self._compute(values)
        results = builder.current(self).emit(self, values).results
        return results[0] if len(results) == 1 else results or None

    def _typed(self, operands: tuple[Value | Number, ...]) -> tuple[Value, ...]:
        values = []
        for operand, expected in zip(operands, self.operand_types, strict=True):
            if not isinstance(operand, Value):
                operand = Constant(expected, operand)
            elif operand.type is not expected:
                raise TypeError(f"{self.name} takes {self.operand_types}, but got {operands}")
            values.append(operand)
        return tuple(values)

    def _compute(self, operands: tuple[Value, ...]) -> Value:
        (result_type,) = self.result_types
        numbers = [operand.number for operand in operands if isinstance(operand, Constant)]
        if len(numbers) == len(operands) and (folded := self.fold(*numbers)) is not None:
            return Constant(result_type, folded)
        facts = None if result_type.is_float else self.facts(*operands)
        if facts and facts.low == facts.high and result_type.holds(facts.low):
            return Constant(result_type, facts.low)
        result = self.simplify(*operands) or builder.current(self).emit_once(self, operands)
        if facts and result.block is not None:
            result.learn(facts)
        return result
