"""What operations work on: values, constants, mutable variables and register arrays."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from math import lcm
from typing import TYPE_CHECKING, Any, NamedTuple

from .types import Number, Type

if TYPE_CHECKING:
    from .structure import Block, Op


class Facts(NamedTuple):
    """What is known of an integer: a divisor of it (0 if it is zero), and its bounds."""

    divisibility: int
    low: int
    high: int


class Offset(NamedTuple):
    """The layout in which an integer is an offset. With `steps`, it is only their part of one."""

    shape: Any
    stride: Any
    steps: list[Any] | None


class Value:
    """A scalar that is assigned once: by an op, as a parameter, or as a loop's counter.

    The facts hold wherever the value can be seen. `may_wrap` says that the op which made it
    could have overflowed, so that it may differ from the same sum or product in Python.
    """

    __slots__ = (
        "block", "divisibility", "high", "is_size", "is_untyped", "key", "low", "may_wrap",
        "name", "offset", "op", "type",
    )  # fmt: skip

    def __init__(
        self, type: Type, block: Block | None, op: Op | None = None, name: str = ""
    ) -> None:
        self.type = type
        self.block = block
        self.op = op
        self.name = name
        self.key: Hashable = self
        self.divisibility = 1
        self.low = type.low
        self.high = type.high
        self.may_wrap = False
        # What it stands for, which tells the front end whether wrapping would be a fault.
        self.is_size = False  # An extent or a stride.
        self.is_untyped = False  # A Python int that was passed.
        self.offset: Offset | None = None

    def __repr__(self) -> str:
        return f"<{self.type} {self.name or 'value'}>"

    @property
    def facts(self) -> Facts:
        return Facts(self.divisibility, self.low, self.high)

    def learn(self, facts: Facts) -> None:
        """Add to what is known. `facts` are those of the exact result, before any wrapping."""
        divisibility, low, high = facts
        if low < self.type.low or high > self.type.high:
            self.may_wrap = True
            divisibility &= -divisibility  # Only powers of two survive wrapping.
        else:
            self.low, self.high = max(self.low, low), min(self.high, high)
        self.divisibility = lcm(self.divisibility, divisibility)


class Constant(Value):
    """A value that is known while tracing. It belongs to no block and is visible everywhere."""

    __slots__ = ("number",)

    def __init__(self, type: Type, number: Number) -> None:
        super().__init__(type, None)
        self.number = number = type.nearest(number)
        if isinstance(number, float):
            self.key = (type, number.hex())  # Tells the zeros apart, and makes NaNs equal.
        else:
            self.key = (type, number)
            self.low = self.high = int(number)
            self.divisibility = abs(self.low)

    def __repr__(self) -> str:
        return f"{self.number}:{self.type}"


@dataclass(eq=False)
class Variable:
    """A mutable scalar of one thread. It carries values out of branches and round loops."""

    type: Type
    name: str = ""


class Array:
    """A register array of one thread. It is addressed in bytes, and read as any type."""

    __slots__ = (
        "block", "contents", "contents_block", "count", "declaration", "is_used_in_place", "name",
        "type",
    )  # fmt: skip

    def __init__(self, type: Type, count: int, block: Block, name: str = "") -> None:
        self.type = type
        self.count = count
        self.block = block
        self.name = name
        self.declaration: Op | None = None
        self.is_used_in_place = False  # By an asynchronous instruction, so it may be in flight.
        # The values stored last, by byte offset. They are good only within `contents_block`.
        self.contents: dict[int, Value] = {}
        self.contents_block: Block | None = None

    def __repr__(self) -> str:
        return f"<{self.type}[{self.count}] {self.name or 'array'}>"

    @property
    def bytes(self) -> int:
        """The size, rounded up so that any aligned word that starts inside also ends inside."""
        return -(-self.count * self.type.bytes // 8) * 8


@dataclass(frozen=True)
class Registers:
    """Words of an array that an asynchronous instruction reads or updates in place."""

    array: Array
    type: Type
    offsets: tuple[int, ...]
    written: bool

    def __repr__(self) -> str:
        return f"{self.array.name or 'array'}[{self.offsets[0]}..]:{len(self.offsets)}x{self.type}"
