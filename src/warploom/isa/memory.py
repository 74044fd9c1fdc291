"""Loads, stores, cache hints and the conversion of addresses."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..hw.spaces import OFFSET_MASK, RANK_SHIFT, SHARED_WINDOW, Space
from ..ir import (
    F32,
    PRED,
    S32,
    SM_80,
    SM_90,
    SM_100,
    TENSOR_MAP,
    U32,
    U64,
    Effect,
    Facts,
    Target,
    Type,
    Value,
)
from ..machine import Warp
from ..machine.lanes import as_bytes
from .instruction import DeviceInstruction, Instruction, Lanes, require
from .spelling import SCOPES, flag, one_of, qualifier, vector, vector_type

_L2_EVICTIONS = ("evict_normal", "evict_unchanged", "evict_first", "evict_last")
_L1_EVICTIONS = (*_L2_EVICTIONS, "no_allocate")


@dataclass(frozen=True)
class Transfer(Instruction):
    """What loads and stores share. `count` is 1, 2 or 4, for at most 16 bytes.

    From sm_100 on, eight values of 32 bits or four of 64 can go to or from global memory.

    `order` is "weak", "volatile", "relaxed", or "acquire" for a load and "release" for a store;
    the last three need a `scope`. "mmio" is a relaxed access of scope "sys" that is never merged.
    `eviction` is an L1 priority such as "evict_first", and `cache` a cache operator such as "cg".
    With `has_policy`, the last operand is a U64 L2 cache policy.
    """

    space: Space
    type: Type
    count: int = 1
    order: str = "weak"
    scope: str | None = None
    eviction: str | None = None
    cache: str | None = None
    has_policy: bool = False

    def _validate(self, ordered: str, operators: tuple[str, ...]) -> None:
        require(self.type not in (PRED, TENSOR_MAP), f"a {self.type} can't be loaded or stored")
        one_of("the length of a vector", self.count, (1, 2, 4, 8))
        require(self.count < 8 or self.type.bits == 32, f"no vector has eight of {self.type}")
        most = 16 if self.space.is_shared else 32
        require(self.bytes <= most, f"one access moves at most {most} bytes, not {self.bytes}")
        one_of("the memory order", self.order, ("weak", "volatile", "relaxed", ordered, "mmio"))
        scoped = self.order in ("relaxed", ordered, "mmio")
        require(
            self.order != "mmio"
            or (self.scope, self.count, self.eviction, self.has_policy, self.space.is_shared)
            == ("sys", 1, None, False, False),
            "an mmio access is one value in global memory, with the scope sys and no cache hint",
        )
        one_of(f"the scope of a {self.order} access", self.scope, SCOPES if scoped else (None,))
        one_of("the eviction priority", self.eviction, (None, *_L1_EVICTIONS))
        one_of("the cache operator", self.cache, (None, *operators))
        require(
            not self.cache or (self.order == "weak" and not self.eviction),
            "a cache operator goes with neither a memory order nor an eviction priority",
        )
        require(
            not (self.eviction or self.has_policy)
            or not (self.space.is_shared or self.order == "volatile"),
            "eviction priorities and cache policies are for global memory, and not volatile",
        )

    @property
    def bytes(self) -> int:
        """How much each lane moves, which is also the alignment that its address needs."""
        return self.type.bytes * self.count

    @property
    def needs(self) -> Target:
        if self.bytes > 16:
            return SM_100
        return SM_90 if self.space is Space.SHARED_CLUSTER or self.scope == "cluster" else SM_80

    @property
    def runs_on_host(self) -> bool:
        return not self.space.is_shared

    @property
    def work(self) -> int:
        return 10

    @property
    def _ordering(self) -> str:
        return "relaxed" if self.order == "mmio" else self.order

    def _mnemonic(self, stem: str, coherence: str = "", prefetch: str = "") -> str:
        order = "" if self.order == "weak" else f".{self._ordering}{qualifier(self.scope)}"
        order = flag(".mmio", self.order == "mmio") + order
        space = ".shared" if self.space is Space.SHARED else self.space.value
        hints = (
            qualifier(self.eviction, "L1::") + flag(".L2::cache_hint", self.has_policy) + prefetch
        )
        moved = vector_type(self.type, self.count)
        return f"{stem}{order}{space}{qualifier(self.cache)}{coherence}{hints}{moved}"


@dataclass(frozen=True)
class Load(Transfer):
    """`ld`: give the `count` values at an address.

    `prefetch` asks L2 for 64, 128 or 256 bytes. `non_coherent` promises that the kernel does not
    write the data.
    """

    prefetch: int | None = None
    non_coherent: bool = False

    moved_operands = ()

    def __post_init__(self) -> None:
        self._validate("acquire", ("ca", "cg", "cs", "lu", "cv"))
        one_of("the prefetch size", self.prefetch, (None, 64, 128, 256))
        require(not (self.prefetch and self.space.is_shared), "only global memory is prefetched")
        require(not (self.prefetch and self.order == "mmio"), "an mmio load is not prefetched")
        require(
            not self.non_coherent
            or (self.space, self.order, self.cache in ("lu", "cv"))
            == (Space.GLOBAL, "weak", False),
            "ld.nc is a weak load from global memory, with no cache operator but ca, cg or cs",
        )

    @property
    def name(self) -> str:
        prefetch = f".L2::{self.prefetch}B" if self.prefetch else ""
        return self._mnemonic("ld", flag(".nc", self.non_coherent), prefetch)

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (self.space.address_type, *([U64] if self.has_policy else []))

    @property
    def result_types(self) -> tuple[Type, ...]:
        return (self.type,) * self.count

    @property
    def effect(self) -> Effect:
        return Effect.READS if self.order == "weak" else Effect.WRITES

    def ptx(self, *names: str) -> str:
        address, *policy = names[self.count :]
        return f"{self.name} {', '.join([vector(names[: self.count]), f'[{address}]', *policy])};"

    def execute(self, warp: Warp, address: Lanes, *policy: Lanes) -> Lanes:
        data = warp.read(self.space, address, self.bytes, self._ordering, self.scope)
        values = data.view(self.type.dtype)
        values = values.T if address.ndim else values[warp.first_lane]
        return values[0] if self.count == 1 else tuple(values)


@dataclass(frozen=True)
class Store(Transfer):
    """`st`: write `count` values, which follow the address among the operands."""

    def __post_init__(self) -> None:
        self._validate("release", ("wb", "cg", "cs", "wt"))

    @property
    def name(self) -> str:
        return self._mnemonic("st")

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (
            self.space.address_type,
            *[self.type] * self.count,
            *([U64] if self.has_policy else []),
        )

    @property
    def moved_operands(self) -> tuple[int, ...]:
        return tuple(range(1, 1 + self.count))

    def ptx(self, address: str, *names: str) -> str:
        values, policy = names[: self.count], names[self.count :]
        return f"{self.name} {', '.join([f'[{address}]', vector(values), *policy])};"

    def execute(self, warp: Warp, address: Lanes, *values: Lanes) -> None:
        warp.write(self.space, address, as_bytes(values[: self.count]), self._ordering, self.scope)


@dataclass(frozen=True)
class CreatePolicy(DeviceInstruction):
    """`createpolicy.fractional`: a U64 L2 policy, `primary` for a `fraction` of the accesses."""

    primary: str
    secondary: str = "evict_unchanged"
    fraction: float = 1.0

    name = "createpolicy"
    result_types = (U64,)
    effect = Effect.PURE

    def __post_init__(self) -> None:
        one_of("the primary priority", self.primary, _L2_EVICTIONS)
        one_of("the secondary priority", self.secondary, ("evict_first", "evict_unchanged"))
        require(0 < self.fraction <= 1, f"the fraction must be in (0, 1], not {self.fraction}")

    def ptx(self, d: str) -> str:
        priorities = f"L2::{self.primary}.L2::{self.secondary}"
        return f"createpolicy.fractional.{priorities}.b64 {d}, 0f{F32.encode(self.fraction):08X};"

    def evaluate(self) -> Lanes:
        return np.uint64(0)  # A policy is opaque, and the simulator has no cache.


@dataclass(frozen=True)
class Prefetch(DeviceInstruction):
    """`prefetch`: a hint to bring the line at an address into `level`, "L1" or "L2"."""

    space: Space = Space.GLOBAL
    level: str = "L2"
    eviction: str | None = None

    operand_types = (U64,)

    def __post_init__(self) -> None:
        require(not self.space.is_shared, "only global memory is prefetched")
        one_of("the cache level", self.level, ("L1", "L2"))
        one_of("the eviction priority", self.eviction, (None, "evict_last", "evict_normal"))
        require(
            not self.eviction or (self.space, self.level) == (Space.GLOBAL, "L2"),
            "an eviction priority needs the global space and L2",
        )

    @property
    def name(self) -> str:
        return f"prefetch{self.space.value}.{self.level}{flag(f'::{self.eviction}', self.eviction)}"

    def ptx(self, address: str) -> str:
        return f"{self.name} [{address}];"

    def execute(self, warp: Warp, address: Lanes) -> None:
        """A hint has no effect, and does not fault."""


@dataclass(frozen=True)
class PrefetchUniform(DeviceInstruction):
    """`prefetchu`: a hint to bring the line at a generic address into the uniform cache."""

    name = "prefetchu.L1"
    operand_types = (U64,)

    def ptx(self, address: str) -> str:
        return f"{self.name} [{address}];"

    def execute(self, warp: Warp, address: Lanes) -> None:
        """A hint has no effect, and does not fault."""


@dataclass(frozen=True)
class StoreBulk(DeviceInstruction):
    """`st.bulk`: write zeros at a U32 shared address, over a U64 multiple of 8 bytes."""

    name = "st.bulk"
    operand_types = (U32, U64)
    needs = SM_100
    moved_operands = ()
    work = 100

    def ptx(self, address: str, size: str) -> str:
        return f"st.bulk.weak.shared::cta [{address}], {size}, 0;"

    def execute(self, warp: Warp, address: Lanes, size: Lanes) -> None:
        zeros = as_bytes([np.uint64(0)])
        for start, count in warp.each_group(address, size):
            if count % 8:
                warp.fail("invalid-operand", f"needs a size that is a multiple of 8, not {count}")
            for at in range(start, start + count, 8):
                warp.write(Space.SHARED, np.uint32(at), zeros)


@dataclass(frozen=True)
class AddressConversion(DeviceInstruction):
    """What the two directions of `cvta` share. They keep an address's alignment."""

    space: Space

    effect = Effect.PURE

    def __post_init__(self) -> None:
        require(self.space is not Space.GENERIC, "cvta converts to or from a named space")

    @property
    def needs(self) -> Target:
        return SM_90 if self.space is Space.SHARED_CLUSTER else SM_80

    @property
    def runs_on_host(self) -> bool:
        return self.space is Space.GLOBAL

    def facts(self, address: Value) -> Facts:
        return _aligned_like(address, self.result_types[0])


def _aligned_like(address: Value, type: Type) -> Facts:
    return Facts(min(address.divisibility & -address.divisibility or 1024, 1024), 0, type.high)


@dataclass(frozen=True)
class ToGeneric(AddressConversion):
    """`cvta`: the generic address of an address in `space`."""

    name = "cvta"
    result_types = (U64,)

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (self.space.address_type,)

    def ptx(self, d: str, a: str) -> str:
        if self.space.is_shared:
            return f"cvt.u64.u32 {d}, {a}; cvta{self.space.value}.u64 {d}, {d};"
        return f"cvta.global.u64 {d}, {a};"

    def evaluate(self, a: Lanes) -> Lanes:
        return a.astype(np.uint64) + np.uint64(SHARED_WINDOW) if self.space.is_shared else a


@dataclass(frozen=True)
class FromGeneric(AddressConversion):
    """`cvta.to`: the address in `space` of a generic address that points there."""

    name = "cvta.to"
    operand_types = (U64,)

    @property
    def result_types(self) -> tuple[Type, ...]:
        return (self.space.address_type,)

    def ptx(self, d: str, a: str) -> str:
        if self.space.is_shared:
            return (
                f".reg .b64 wide; cvta.to{self.space.value}.u64 wide, {a}; cvt.u32.u64 {d}, wide;"
            )
        return f"cvta.to.global.u64 {d}, {a};"

    def evaluate(self, a: Lanes) -> Lanes:
        return a.astype(self.space.address_type.dtype)


@dataclass(frozen=True)
class MapToBlock(DeviceInstruction):
    """`mapa`: the same place in the shared memory of another CTA of the cluster.

    The operands are an address in `space`, SHARED_CLUSTER or GENERIC, and the CTA's S32 rank.
    """

    space: Space = Space.SHARED_CLUSTER

    name = "mapa"
    effect = Effect.PURE
    needs = SM_90

    def __post_init__(self) -> None:
        one_of("the space of mapa", self.space, (Space.SHARED_CLUSTER, Space.GENERIC))

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (self.space.address_type, S32)

    @property
    def result_types(self) -> tuple[Type, ...]:
        return (self.space.address_type,)

    def ptx(self, d: str, a: str, rank: str) -> str:
        return f"mapa{self.space.value}.{self.space.address_type} {d}, {a}, {rank};"

    def facts(self, address: Value, rank: Value) -> Facts:
        return _aligned_like(address, address.type)

    def evaluate(self, a: Lanes, rank: Lanes) -> Lanes:
        word = a.dtype.type
        return a & ~word(U32.high ^ OFFSET_MASK) | (rank.astype(word) & word(255)) << word(
            RANK_SHIFT
        )
