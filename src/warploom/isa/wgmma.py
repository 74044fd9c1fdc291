"""The asynchronous matrix multiplication of a warpgroup."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from ..ir import BF16, E4M3, E5M2, F16, F32, PRED, S8, S32, SM_90A, U8, U32, U64, Registers, Type
from ..machine import Waiting, Warp
from ..machine.lanes import LANE_IDS
from ..machine.mma.descriptors import MatrixOperand
from ..machine.mma.formats import decode, format_of
from ..machine.mma.summation import multiplied
from ..machine.mma.warpgroup import Arithmetic
from .instruction import Collective, Lanes, require
from .spelling import flag, one_of

# The types that can be multiplied by one another, and the accumulators that each family has.
_FAMILIES = {
    (F16,): (F16, F32),
    (BF16,): (F32,),
    (F32,): (F32,),
    (E4M3, E5M2): (F16, F32),
    (S8, U8): (S32,),
}
_K_BYTES = 32


class WarpgroupInstruction(Collective):
    """An instruction that all four warps of a warpgroup must run."""

    needs = SM_90A
    is_aligned = True
    needs_whole_warp = True
    only_computes = False


@dataclass(frozen=True)
class Wgmma(WarpgroupInstruction):
    """`wgmma.mma_async`: D = A * B + D, for A of 64 x K and B of K x `n`, K being 32 bytes.

    An `a_type` and `b_type` of F32 mean tf32. `d` is written, and holds F32 words for an F32
    `d_type` and U32 words otherwise. `a` is four U32 or F32 words, or None for A in shared memory.
    The operands are the U64 descriptors of A (unless it is in registers) and B, and a predicate
    that says whether to add D. A transposed operand is MN-major.
    """

    n: int
    d_type: Type
    a_type: Type
    b_type: Type
    d: Registers
    a: Registers | None = None
    transpose_a: bool = False
    transpose_b: bool = False
    negate_a: bool = False
    negate_b: bool = False
    saturate: bool = False

    name = "wgmma.mma_async"
    work = 60

    def __post_init__(self) -> None:
        family = next((types for types in _FAMILIES if self.a_type in types), ())
        require(self.b_type in family, f"wgmma can't multiply {self.a_type} by {self.b_type}")
        one_of(f"the accumulator of {self.a_type}", self.d_type, _FAMILIES[family])
        n, integer = self.n, self.d_type is S32
        require(n % 8 == 0 and 8 <= n <= 256, f"N must be a multiple of 8 up to 256, not {n}")
        require(
            not integer or n <= 32 or n % 16 == 0,
            f"an integer N over 32 is a multiple of 16, not {n}",
        )
        require(
            self.a_type.bits == 16 or not (self.transpose_a or self.transpose_b),
            f"only f16 and bf16 operands can be MN-major, not {self.a_type}",
        )
        require(not (self.a and self.transpose_a), "A in registers can't be transposed")
        require(not (integer and (self.negate_a or self.negate_b)), "only floats can be negated")
        require(integer or not self.saturate, "only an integer accumulator saturates")
        words, word = n * self.d_type.bytes // 8, (F32,) if self.d_type is F32 else (U32, S32)
        require(
            len(self.d.offsets) == words and self.d.type in word and self.d.written,
            f"the accumulator must be {words} written words of {word[0]}, not {self.d}",
        )
        require(
            not self.a or (len(self.a.offsets) == 4 and self.a.type.bits == 32),
            f"A must be four 32-bit words, not {self.a}",
        )

    @property
    def k(self) -> int:
        return _K_BYTES // self.a_type.bytes

    @property
    def registers(self) -> tuple[Registers, ...]:
        return (self.d, self.a) if self.a else (self.d,)

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (U64, PRED) if self.a else (U64, U64, PRED)

    def ptx(self, *names: str) -> str:
        inputs = f".{format_of(self.a_type)}.{format_of(self.b_type)}"
        shape = f"m64n{self.n}k{self.k}{flag('.satfinite', self.saturate)}"
        immediates = []
        if self.d_type is not S32:
            # CUDA 13.0's assembler negates a constant register of A as if it were an integer.
            immediates += [1, -1 if self.negate_a != self.negate_b else 1]
        if self.a_type.bits == 16:
            immediates += ([int(self.transpose_a)] if not self.a else []) + [int(self.transpose_b)]
        operands = ", ".join([*names, *map(str, immediates)])
        return f"{self.name}.sync.aligned.{shape}.{self.d_type}{inputs} {operands};"

    def execute(self, warp: Warp, *operands: Lanes) -> None:
        *descriptors, accumulates = (warp.uniform(operand) for operand in operands)
        b = MatrixOperand(descriptors[-1], self.transpose_b)
        a = self.a or MatrixOperand(descriptors[0], self.transpose_a)
        warp.warpgroup.multiply(warp, self._arithmetic, a, b, self.d, accumulates)

    @cached_property
    def _arithmetic(self) -> Arithmetic:
        a_places = _fragment(4 // self.a_type.bytes, self.k)
        return Arithmetic(self.n, self.d_type.dtype, a_places, _fragment(2, self.n), self._multiply)

    def _multiply(self, a: Any, b: Any, d: Any) -> Any:
        """Return the new D, given the bytes of A's rows and B's columns, and the old D or None."""
        total = multiplied(decode(a, format_of(self.a_type)), decode(b, format_of(self.b_type)))
        if self.negate_a != self.negate_b:
            total = -total
        if d is not None:
            total += d
        if self.d_type is S32:
            total = (total.clip(S32.low, S32.high) if self.saturate else total).astype(np.int64)
        return total.astype(self.d_type.dtype, copy=False)


@cache
def _fragment(run: int, columns: int) -> Any:
    """Where each lane's elements lie in its warp's 16 rows, flattened.

    Four lanes share a row, and hold `run` neighbouring elements each. A lane's next run is eight
    rows down, and the one after that is back up, to the right of the four.
    """
    lane, element = LANE_IDS[:, None], np.arange(columns // 2)
    row = lane // 4 + element // run % 2 * 8
    column = element // (2 * run) * (4 * run) + lane % 4 * run + element % run
    return row * columns + column


@dataclass(frozen=True)
class WgmmaFence(WarpgroupInstruction):
    """Order earlier accesses to registers before the WGMMAs that follow."""

    name = "wgmma.fence"
    fences_registers = True

    def ptx(self) -> str:
        return "wgmma.fence.sync.aligned;"

    def execute(self, warp: Warp) -> None:
        warp.warpgroup.fence(warp)


@dataclass(frozen=True)
class WgmmaCommit(WarpgroupInstruction):
    """Close the group of WGMMAs."""

    name = "wgmma.commit_group"

    def ptx(self) -> str:
        return "wgmma.commit_group.sync.aligned;"

    def execute(self, warp: Warp) -> None:
        warp.warpgroup.commit(warp)


@dataclass(frozen=True)
class WgmmaWait(WarpgroupInstruction):
    """Wait for all but the newest `pending` groups of WGMMAs."""

    pending: int = 0

    name = "wgmma.wait_group"
    fences_registers = True

    def __post_init__(self) -> None:
        require(self.pending >= 0, f"{self.pending} groups can't be left pending")

    def ptx(self) -> str:
        return f"wgmma.wait_group.sync.aligned {self.pending};"

    def execute(self, warp: Warp) -> Waiting[None]:
        yield from warp.warpgroup.wait(warp, self.pending)
