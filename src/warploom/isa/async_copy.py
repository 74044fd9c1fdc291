"""Asynchronous copies of a few bytes for each thread: `cp.async`, `st.async` and `red.async`."""

from __future__ import annotations

from dataclasses import dataclass

from ..hw.spaces import Space
from ..ir import S32, SM_90, U32, U64, Type
from ..machine import Warp
from ..machine.lanes import as_bytes
from ..machine.sync.mbarrier import Mbarrier
from ..machine.tma import copies
from .atomic import combine, reduction_type
from .instruction import DeviceInstruction, Lanes, require
from .spelling import flag, one_of, vector, vector_type


@dataclass(frozen=True)
class CopyAsync(DeviceInstruction):
    """`cp.async`: start to copy 4, 8 or 16 `bytes` from global to shared memory.

    The operands are the U32 destination and the U64 source; then, if `has_source_size`, the S32
    number of bytes to read, the rest being zeros; then a U64 cache policy if `has_policy`.
    """

    bytes: int
    cache: str = "ca"
    has_source_size: bool = False
    prefetch: int | None = None
    has_policy: bool = False

    work = 30

    def __post_init__(self) -> None:
        one_of("the cache operator of cp.async", self.cache, ("ca", "cg"))
        sizes = (4, 8, 16) if self.cache == "ca" else (16,)
        one_of(f"the size of {self.name} in bytes", self.bytes, sizes)
        one_of("the prefetch size", self.prefetch, (None, 64, 128, 256))

    @property
    def name(self) -> str:
        return f"cp.async.{self.cache}"

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (
            U32,
            U64,
            *([S32] if self.has_source_size else []),
            *([U64] if self.has_policy else []),
        )

    def ptx(self, destination: str, source: str, *rest: str) -> str:
        hints = flag(".L2::cache_hint", self.has_policy) + (
            f".L2::{self.prefetch}B" if self.prefetch else ""
        )
        operands = ", ".join([f"[{destination}]", f"[{source}]", str(self.bytes), *rest])
        return f"{self.name}.shared.global{hints} {operands};"

    def execute(self, warp: Warp, destination: Lanes, source: Lanes, *rest: Lanes) -> None:
        read = rest[0] if self.has_source_size else S32.dtype.type(self.bytes)
        copies.copy_async(warp, destination, source, self.bytes, read)


@dataclass(frozen=True)
class CopyAsyncCommit(DeviceInstruction):
    """Close the thread's group of `cp.async`s."""

    name = "cp.async.commit_group"

    def ptx(self) -> str:
        return f"{self.name};"

    def execute(self, warp: Warp) -> None:
        warp.copy_groups.commit(warp.mask)


@dataclass(frozen=True)
class CopyAsyncWait(DeviceInstruction):
    """Wait for all but the thread's newest `pending` groups; with None, `cp.async.wait_all`."""

    pending: int | None = 0

    def __post_init__(self) -> None:
        require((self.pending or 0) >= 0, f"{self.pending} groups can't be left pending")

    @property
    def name(self) -> str:
        return "cp.async.wait_all" if self.pending is None else "cp.async.wait_group"

    def ptx(self) -> str:
        return f"{self.name};" if self.pending is None else f"{self.name} {self.pending};"

    def execute(self, warp: Warp) -> None:
        if self.pending is None:
            warp.copy_groups.commit(warp.mask)
        warp.copy_groups.wait(warp, self.pending or 0)


@dataclass(frozen=True)
class CopyAsyncArrive(DeviceInstruction):
    """Arrive on the mbarrier at a U32 address once the thread's `cp.async`s so far are done.

    If it `increments`, the phase first expects one arrival more; otherwise it is `.noinc`.
    """

    increments: bool = True

    operand_types = (U32,)

    @property
    def name(self) -> str:
        return f"cp.async.mbarrier.arrive{'' if self.increments else '.noinc'}"

    def ptx(self, address: str) -> str:
        return f"{self.name}.shared::cta.b64 [{address}];"

    def execute(self, warp: Warp, address: Lanes) -> None:
        for (at,) in warp.each_group(address):
            copies.arrive_after_copies(warp, Mbarrier.at(warp, Space.SHARED, at), self.increments)


@dataclass(frozen=True)
class StoreAsync(DeviceInstruction):
    """`st.async`: write to a CTA of the cluster, and count the bytes on an mbarrier there.

    The operands are the address, `count` values of 32 or 64 bits, and the mbarrier's address.
    """

    type: Type
    count: int = 1

    name = "st.async"
    needs = SM_90
    needs_cluster = True
    work = 30

    def __post_init__(self) -> None:
        one_of("the width of st.async's type", self.type.bits, (32, 64))
        one_of("the length of a vector", self.count, (1, 2, 4) if self.type.bits == 32 else (1, 2))

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (U32, *[self.type] * self.count, U32)

    @property
    def moved_operands(self) -> tuple[int, ...]:
        return tuple(range(1, 1 + self.count))

    def ptx(self, address: str, *names: str) -> str:
        moved = vector_type(self.type, self.count)
        mnemonic = f"st.async.weak.shared::cluster.mbarrier::complete_tx::bytes{moved}"
        return f"{mnemonic} [{address}], {vector(names[:-1])}, [{names[-1]}];"

    def execute(self, warp: Warp, address: Lanes, *operands: Lanes) -> None:
        copies.store_async(warp, address, as_bytes(operands[:-1]), operands[-1])


@dataclass(frozen=True)
class ReduceAsync(DeviceInstruction):
    """`red.async`: as `StoreAsync` of one integer, which is combined with what memory holds."""

    operation: str
    type: Type

    name = "red.async"
    needs = SM_90
    needs_cluster = True
    work = 40

    def __post_init__(self) -> None:
        operations = ("add", "min", "max", "inc", "dec", "and", "or", "xor")
        one_of("the operation of red.async", self.operation, operations)
        types = {"add": (U32, S32, U64), "inc": (U32,), "dec": (U32,)}
        one_of(
            f"the type of this {self.operation}", self.type, types.get(self.operation, (U32, S32))
        )

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (U32, self.type, U32)

    def ptx(self, address: str, value: str, barrier: str) -> str:
        mnemonic = f"{self.name}.relaxed.cluster.shared::cluster.mbarrier::complete_tx::bytes"
        operation = self.operation + reduction_type(self.operation, self.type)
        return f"{mnemonic}.{operation} [{address}], {value}, [{barrier}];"

    def execute(self, warp: Warp, address: Lanes, value: Lanes, barrier: Lanes) -> None:
        def reduce(*words: Lanes) -> Lanes:
            return combine(self.operation, *[word.view(self.type.dtype) for word in words])

        copies.store_async(warp, address, as_bytes([value]), barrier, reduce)
