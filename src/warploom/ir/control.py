"""Structured control flow, variables and register arrays: the operations of the IR itself."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .builder import current
from .operation import Effect, Operation
from .types import PRED, S32, Type
from .values import Array, Value, Variable


@dataclass(frozen=True)
class If(Operation):
    """Run the first block if the operand is true, and the second otherwise."""

    operand_types = (PRED,)


@contextmanager
def if_then(condition: Value) -> Iterator[None]:
    """Emit an `If` that has no second arm, and append to its first for the duration."""
    builder = current("a run-time condition")
    op = builder.emit(If(), (condition,))
    with builder.inside(builder.add_block(op)):
        yield
    builder.add_block(op)


@dataclass(frozen=True)
class For(Operation):
    """Run the block for each number in Python's `range(start, stop, step)`.

    The op's result is the counter, which is visible only inside the block. A step of zero runs
    nothing. `unroll` is a hint for the assembler; 0 leaves the choice to it.
    """

    type: Type
    unroll: int = 0

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (self.type,) * 3


@dataclass(frozen=True)
class Loop(Operation):
    """Run the block again and again, until an `Exit` or `Return` leaves it."""


@dataclass(frozen=True, eq=False)
class Scope(Operation):
    """Run the block once. An `Exit` that names this scope goes on after it."""


@dataclass(frozen=True)
class Exit(Operation):
    """Leave an enclosing scope. This is `break`, `continue` and a helper's early `return`."""

    scope: Scope


@dataclass(frozen=True)
class Return(Operation):
    """End this thread of a kernel, or the host function with the operands as its results."""

    types: tuple[Type, ...] = ()

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return self.types


@dataclass(frozen=True)
class Read(Operation):
    """Give a variable's present value."""

    variable: Variable
    effect = Effect.READS

    @property
    def result_types(self) -> tuple[Type, ...]:
        return (self.variable.type,)


@dataclass(frozen=True)
class Assign(Operation):
    """Set a variable."""

    variable: Variable

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (self.variable.type,)


@dataclass(frozen=True)
class Declare(Operation):
    """Bring a register array into being, uninitialised, for the rest of the block."""

    array: Array


@dataclass(frozen=True)
class LoadRegister(Operation):
    """Give the value of `type` at a byte offset in a register array."""

    array: Array
    type: Type
    effect = Effect.READS
    operand_types = (S32,)

    @property
    def result_types(self) -> tuple[Type, ...]:
        return (self.type,)


@dataclass(frozen=True)
class StoreRegister(Operation):
    """Write the second operand at a byte offset, the first, in a register array."""

    array: Array
    type: Type

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (S32, self.type)
