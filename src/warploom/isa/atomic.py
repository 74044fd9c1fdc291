"""Atomic read-modify-write operations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..hw.spaces import Space
from ..ir import BF16, F16, F32, F64, S32, S64, SM_80, SM_90, U16, U32, U64, Target, Type
from ..machine import Warp
from ..machine.lanes import as_bytes
from .instruction import DeviceInstruction, Lanes, require
from .rounding import flushed
from .spelling import SCOPES, flag, one_of, vector

_WORDS = (U32, S32, U64, S64)
_TYPES = {
    "add": (*_WORDS, F16, BF16, F32, F64),
    "min": _WORDS,
    "max": _WORDS,
    "inc": (U32,),
    "dec": (U32,),
    "and": _WORDS,
    "or": _WORDS,
    "xor": _WORDS,
    "exch": (*_WORDS, F32, F64),
    "cas": (U16, *_WORDS, F32, F64),
}
_ON_BITS = ("and", "or", "xor", "exch", "cas")


def combine(operation: str, old: Any, operand: Any) -> Any:
    """Return what a reduction leaves in memory that held `old`."""
    match operation:
        case "inc":
            return np.where(old >= operand, 0, old + 1).astype(old.dtype)
        case "dec":
            return np.where((old == 0) | (old > operand), operand, old - 1)
        case "exch":
            return operand
    functions = {"add": np.add, "min": np.fmin, "max": np.fmax}
    return (functions.get(operation) or getattr(np, f"bitwise_{operation}"))(old, operand)


def flushed_add(old: Any, operand: Any) -> Any:
    """Return what an addition leaves in memory if it flushes subnormal inputs and results."""
    return flushed(flushed(old) + flushed(operand))


def reduction_type(operation: str, type: Type) -> str:
    """Return the qualifiers that follow a reduction's operation."""
    if operation in _ON_BITS:
        return f".b{type.bits}"
    if type in (F16, BF16) and operation == "add":
        return f".noftz.{type}"
    return ".u64" if (operation, type) == ("add", S64) else f".{type}"


@dataclass(frozen=True)
class Reduce(DeviceInstruction):
    """`red`: combine values with memory. The operands are the address and `count` values.

    `operation` is add, min, max, inc, dec, and, or or xor. A `packed` value is a U32 that holds
    two F16s or BF16s. Vectors of 2 or 4 F32s or packed values can be added to global memory.
    With `has_policy`, the last operand is a U64 L2 cache policy.
    """

    space: Space
    operation: str
    type: Type
    order: str = "relaxed"
    scope: str = "gpu"
    packed: bool = False
    count: int = 1
    has_policy: bool = False

    work = 40

    def __post_init__(self) -> None:
        one_of("the operation of red", self.operation, tuple(_TYPES)[:-2])
        one_of("the memory order of red", self.order, ("relaxed", "release"))
        self._validate()

    def _validate(self) -> None:
        one_of(f"the type of an atomic {self.operation}", self.type, _TYPES[self.operation])
        one_of("the scope", self.scope, SCOPES)
        one_of("the length of a vector", self.count, (1, 2, 4))
        require(
            not self.has_policy or not (self.space.is_shared or self.operation == "cas"),
            "a cache policy is for global memory, and not for cas",
        )
        require(not self.packed or self.type in (F16, BF16), "only f16 and bf16 come in pairs")
        require(
            self.count == 1
            or (
                self.operation == "add"
                and (self.packed or self.type is F32)
                and not self.space.is_shared
            ),
            "a vector atomic adds f32s or pairs of halves to global memory",
        )

    @property
    def _qualifiers(self) -> str:
        type = reduction_type(self.operation, self.type) + ("x2" if self.packed else "")
        if self.count > 1:
            modifier, _, scalar = type.rpartition(".")
            type = f"{modifier}.v{self.count}.{scalar}"
        hint = flag(".L2::cache_hint", self.has_policy)
        return f".{self.order}.{self.scope}{self.space.value}.{self.operation}{hint}{type}"

    @property
    def name(self) -> str:
        return f"red{self._qualifiers}"

    @property
    def word(self) -> Type:
        """The type of each operand and result."""
        return U32 if self.packed else self.type

    @property
    def operand_types(self) -> tuple[Type, ...]:
        count = 2 if self.operation == "cas" else self.count
        policy = [U64] if self.has_policy else []
        return (self.space.address_type, *[self.word] * count, *policy)

    @property
    def needs(self) -> Target:
        clustered = self.space is Space.SHARED_CLUSTER or self.scope == "cluster"
        return SM_90 if clustered or self.type is BF16 or self.count > 1 else SM_80

    def ptx(self, *names: str) -> str:
        return f"{self.name} [{names[0]}], {self._values(names[1:])};"

    def _values(self, names: Sequence[str]) -> str:
        """Spell the operands that follow the address."""
        return ", ".join([vector(names[: self.count]), *names[self.count :]])

    def execute(self, warp: Warp, address: Lanes, *values: Lanes) -> Any:
        self._update(warp, address, values)

    def _update(self, warp: Warp, address: Lanes, values: tuple[Lanes, ...]) -> Any:
        dtype = np.dtype(f"u{self.type.bytes}") if self.operation in _ON_BITS else self.type.dtype
        operands = as_bytes(values[:-1] if self.has_policy else values).view(dtype)

        def change(old: Any, lanes: Any, is_shared: bool) -> Any:
            old, operand = old.view(dtype), operands[lanes]
            if self.operation == "cas":
                return np.where(old == operand[:, :1], operand[:, 1:], old)
            if self.type is F32 and self.operation == "add" and not is_shared:
                return flushed_add(old, operand)
            return combine(self.operation, old, operand)

        size, reads = self.word.bytes * self.count, bool(self.result_types)
        return warp.update(self.space, address, size, change, self.order, self.scope, reads)


@dataclass(frozen=True)
class Atomic(Reduce):
    """`atom`: as `Reduce`, but give the old values.

    It also has the orders "acquire" and "acq_rel", and the operations "exch" and "cas". The
    operands of "cas" are the address, the expected value and the new one.
    """

    moved_operands = ()

    def __post_init__(self) -> None:
        one_of("the operation of atom", self.operation, tuple(_TYPES))
        one_of("the memory order", self.order, ("relaxed", "acquire", "release", "acq_rel"))
        self._validate()

    @property
    def name(self) -> str:
        return f"atom{self._qualifiers}"

    @property
    def result_types(self) -> tuple[Type, ...]:
        return (self.word,) * self.count

    def ptx(self, *names: str) -> str:
        address, *values = names[self.count :]
        return f"{self.name} {vector(names[: self.count])}, [{address}], {self._values(values)};"

    def execute(self, warp: Warp, address: Lanes, *values: Lanes) -> Lanes:
        old = self._update(warp, address, values).view(self.word.dtype).T
        return old[0] if self.count == 1 else tuple(old)
