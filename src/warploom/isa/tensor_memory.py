"""Blackwell's tensor memory: allocating it, and moving data between it and registers.

It has 128 lanes of 512 columns of 32 bits. An address is a U32: the lane times 2^16, plus the
column. A `cta_group` of 2 means that a pair of CTAs does the instruction together.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

import numpy as np

from ..hw.spaces import Space
from ..ir import F32, S32, TCGEN05, U32, AnyOf, Constant, Type, Value
from ..machine import Waiting, Warp
from ..machine.lanes import as_bytes
from ..machine.mma import tmem_transfers
from ..machine.mma.tensor_memory import ALLOCATION_SIZES
from .arithmetic import Extremum
from .floating import FloatExtremum
from .instruction import Collective, Lanes, require
from .spelling import braced, flag, one_of

# The registers of each thread for one repetition of a shape.
_REGISTERS = {"32x32b": 1, "16x32bx2": 1, "16x64b": 1, "16x128b": 2, "16x256b": 4}
_ONE_ADDRESS = "give all threads the address of the warp's first lane; the shape spreads them out"


def check_columns(columns: Value) -> Value:
    """Return the size of an allocation, unless it is a constant that none can have."""
    if isinstance(columns, Constant):
        one_of("the columns of an allocation of tensor memory", columns.number, ALLOCATION_SIZES)
    return columns


class TmemCollective(Collective):
    """An instruction on tensor memory that a whole warp runs, with the same address."""

    needs = TCGEN05
    is_aligned = True
    needs_whole_warp = True
    only_computes = False


@dataclass(frozen=True)
class TmemManagement(TmemCollective):
    """What the instructions of allocation share. One warp of each CTA of the group runs them."""

    cta_group: int = 1

    def __post_init__(self) -> None:
        one_of("the cta_group", self.cta_group, (1, 2))

    @property
    def _mnemonic(self) -> str:
        return f"{self.name}.cta_group::{self.cta_group}.sync.aligned"


@dataclass(frozen=True)
class AllocateTmem(TmemManagement):
    """`tcgen05.alloc`. The operands are the shared address for the result, and the columns."""

    name = "tcgen05.alloc"
    operand_types = (U32, S32)

    def ptx(self, result: str, columns: str) -> str:
        return f"{self._mnemonic}.shared::cta.b32 [{result}], {columns};"

    def execute(self, warp: Warp, result: Lanes, columns: Lanes) -> Waiting[None]:
        memory, mask = warp.block.tensor_memory, warp.mask
        address = yield from memory.allocate(warp, warp.uniform(columns), self.cta_group)
        warp.mask = mask & -mask
        warp.write(Space.SHARED, result, as_bytes([np.uint32(address)]))
        warp.mask = mask


@dataclass(frozen=True)
class FreeTmem(TmemManagement):
    """`tcgen05.dealloc`. The operands are the address and the number of columns."""

    name = "tcgen05.dealloc"
    operand_types = (U32, S32)

    def ptx(self, address: str, columns: str) -> str:
        return f"{self._mnemonic}.b32 {address}, {columns};"

    def execute(self, warp: Warp, address: Lanes, columns: Lanes) -> Waiting[None]:
        start, width = warp.uniform(address), warp.uniform(columns)
        yield from warp.block.tensor_memory.free(warp, start, width, self.cta_group)


@dataclass(frozen=True)
class RelinquishTmem(TmemManagement):
    """Promise that the CTA allocates no more, so that another on its SM may."""

    name = "tcgen05.relinquish_alloc_permit"

    def ptx(self) -> str:
        return f"{self._mnemonic};"

    def execute(self, warp: Warp) -> None:
        warp.block.tensor_memory.relinquish(warp, self.cta_group)


@dataclass(frozen=True)
class TmemTransfer(TmemCollective):
    """What loads and stores share: `repeat` times a `shape` of lanes by bits.

    If it is `packed`, a register holds the low halves of two neighbouring columns. The second
    half of the threads of a 16x32bx2 is `half_offset` columns on. Registers are of `type`.
    """

    shape: str
    repeat: int
    packed: bool = False
    half_offset: int | None = None
    type: Type = U32

    def __post_init__(self) -> None:
        one_of(f"the shape of {self.name}", self.shape, tuple(_REGISTERS))
        repeats = tuple(1 << n for n in range(8) if _REGISTERS[self.shape] << n <= 128)
        one_of(f"the repetition of {self.shape}", self.repeat, repeats)
        one_of("the type of the registers", self.type, (U32, S32, F32))
        require(
            (self.half_offset is not None) == (self.shape == "16x32bx2"),
            "the shape 16x32bx2, and no other, takes the offset of its second half",
        )

    @property
    def count(self) -> int:
        """The number of registers of each thread."""
        return _REGISTERS[self.shape] * self.repeat

    @property
    def work(self) -> int:
        return 20 + self.count

    @property
    def _fragments(self) -> tmem_transfers.Fragments:
        return tmem_transfers.fragments_of(self.shape, self.count, self.packed, self.half_offset)

    def _mnemonic(self, packing: str) -> str:
        shape = f"{self.shape}.x{self.repeat}{flag(f'.{packing}::16b', self.packed)}"
        return f"{self.name}.sync.aligned.{shape}.b32"

    def _place(self, address: str) -> str:
        return f"[{address}]" + (f", {self.half_offset}" if self.half_offset is not None else "")


@dataclass(frozen=True)
class LoadTmem(TmemTransfer):
    """`tcgen05.ld`: give `count` registers. The memory is in use until `WaitTmem("ld")`."""

    name = "tcgen05.ld"
    operand_types = (U32,)
    moved_operands = ()

    @property
    def result_types(self) -> tuple[Type, ...]:
        return (self.type,) * self.count

    def ptx(self, *names: str) -> str:
        return f"{self._mnemonic('pack')} {braced(names[:-1])}, {self._place(names[-1])};"

    def execute(self, warp: Warp, address: Lanes) -> Lanes:
        words = tmem_transfers.load(warp, self._fragments, warp.uniform(address, _ONE_ADDRESS))
        registers = tuple(words.view(self.type.dtype))
        return registers[0] if self.count == 1 else registers


@dataclass(frozen=True)
class LoadReduceTmem(LoadTmem):
    """`tcgen05.ld.red`: give the registers, and then the "min" or "max" of each thread's.

    Of F32s it can compare the magnitudes, and a NaN is passed over unless it `propagates_nan`.
    """

    operation: str = "max"
    magnitudes: bool = False
    propagates_nan: bool = False

    name = "tcgen05.ld.red"
    needs = AnyOf("sm_103f", "sm_110f")

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of(f"the shape of {self.name}", self.shape, ("32x32b", "16x32bx2"))
        one_of(f"the operation of {self.name}", self.operation, ("min", "max"))
        require(self.repeat > 1 and not self.packed, f"{self.name} needs two whole columns or more")
        require(
            self.type is F32 or not (self.magnitudes or self.propagates_nan),
            "only f32 has `.abs` and `.NaN`",
        )

    @property
    def result_types(self) -> tuple[Type, ...]:
        return (self.type,) * (self.count + 1)

    def ptx(self, *names: str) -> str:
        *registers, reduced, address = names
        form = f"{self.shape}.x{self.repeat}.{self.operation}{flag('.abs', self.magnitudes)}"
        mnemonic = f"{self.name}.sync.aligned.{form}{flag('.NaN', self.propagates_nan)}.{self.type}"
        return f"{mnemonic} {braced(registers)}, {reduced}, {self._place(address)};"

    def execute(self, warp: Warp, address: Lanes) -> Lanes:
        registers, greater = super().execute(warp, address), self.operation == "max"
        if warp.moves_shadow:
            bits = np.bitwise_or.reduce([register.view(np.uint32) for register in registers])
            return (*registers, bits.view(self.type.dtype))
        extremum = (
            FloatExtremum(F32, greater, self.propagates_nan)
            if self.type is F32
            else Extremum(self.type, greater)
        )
        values = map(np.abs, registers) if self.magnitudes else registers
        return (*registers, reduce(extremum.evaluate, values))


@dataclass(frozen=True)
class StoreTmem(TmemTransfer):
    """`tcgen05.st`. The operands are the address and `count` registers."""

    name = "tcgen05.st"

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (U32, *[self.type] * self.count)

    @property
    def moved_operands(self) -> tuple[int, ...]:
        return tuple(range(1, 1 + self.count))

    def ptx(self, address: str, *words: str) -> str:
        return f"{self._mnemonic('unpack')} {self._place(address)}, {braced(words)};"

    def execute(self, warp: Warp, address: Lanes, *words: Lanes) -> None:
        tmem_transfers.store(warp, self._fragments, warp.uniform(address, _ONE_ADDRESS), words)


@dataclass(frozen=True)
class WaitTmem(TmemCollective):
    """`tcgen05.wait`: wait for the warp's loads ("ld") or stores ("st") of tensor memory."""

    what: str

    def __post_init__(self) -> None:
        one_of("what tcgen05.wait waits for", self.what, ("ld", "st"))

    @property
    def name(self) -> str:
        return f"tcgen05.wait::{self.what}"

    def ptx(self) -> str:
        return f"{self.name}.sync.aligned;"

    def execute(self, warp: Warp) -> None:
        warp.block.tensor_memory.wait(warp, writes=self.what == "st")
