"""`wgmma.mma_async`: four warps multiply matrices, most of them read from shared memory."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from itertools import product
from typing import Any, ClassVar

from .... import ir
from ....frontend.numeric import (
    BFloat16,
    Boolean,
    Float8E4M3FN,
    Float8E5M2,
    Float16,
    Float32,
    Int8,
    Int32,
    Numeric,
    TFloat32,
    Uint8,
    to_ir,
)
from ....isa.registers import in_place
from ....isa.wgmma import Wgmma, WgmmaFence
from ....layout import Layout, offsets, product_each, same
from ... import atom
from ...storage import AddressSpace
from ...tensor import Tensor
from ..descriptors import DescriptorIterator, Matrix, checked_descriptors, make_descriptors
from ..fragments import fragment_layout
from ..modes import OperandMajorMode

_THREADS = 128


class OperandSource(Enum):
    """Whether a WGMMA reads A from registers or from shared memory."""

    RMEM = "rmem"
    SMEM = "smem"


class Field(atom.FieldEnum):
    """The fields of a WGMMA atom.

    ACCUMULATE says whether `gemm` adds C: D = A B + C if it is true, and D = A B if not. It
    starts out false.
    """

    ACCUMULATE = "accum_c"


class MmaTrait(atom.MmaTrait):
    """The fragments and descriptors of a WGMMA."""

    fields = Field
    op: MmaOp

    def __init__(self, op: MmaOp) -> None:
        m, n, k = op.shape_mnk
        a = fragment_layout(m, k, 32 // op.a_dtype.width, warps=4)
        if op.a_src is OperandSource.SMEM:
            a = Layout((_THREADS, (m, k)), (0, (1, m)))
        b = Layout((_THREADS, (n, k)), (0, (1, n)))
        c = Layout(((4, 8, 4), (2, 2, n // 8)), ((128, 1, 16), (64, 8, 512)))
        super().__init__(op, op.shape_mnk, (op.a_dtype, op.b_dtype, op.acc_dtype), (a, b, c))
        self.accum_c: Any = False

    def _matrix(self, operand: str) -> Matrix | None:
        """Return what an operand's descriptors stand for, or None if it is in registers."""
        op = self.op
        if operand == "B":
            return Matrix(op.b_dtype, op.shape_mnk[1], op.b_major_mode)
        if operand == "A" and op.a_src is OperandSource.SMEM:
            return Matrix(op.a_dtype, op.shape_mnk[0], op.a_major_mode)
        return None

    def make_fragment(self, operand: str, partition: Any) -> Tensor:
        matrix = self._matrix(operand)
        if matrix is None:
            return super().make_fragment(operand, partition)
        if not isinstance(partition, Tensor):
            raise TypeError(f"this WGMMA reads {operand} from shared memory, so it needs a tensor")
        self.check_values(operand, partition)
        self.check_type(operand, partition.element_type)
        return make_descriptors(partition, matrix)

    def _operand(self, operand: str, tensor: Tensor) -> Tensor:
        """Return a checked fragment. A shared tensor stands for its descriptors."""
        matrix = self._matrix(operand)
        if matrix is None:
            if tensor.memspace is not AddressSpace.rmem:
                raise TypeError(f"{operand} of this WGMMA must be in registers, but is {tensor}")
            self.check_values(operand, tensor)
            self.check_type(operand, tensor.element_type)
            return tensor
        if isinstance(tensor.iterator, DescriptorIterator):
            return checked_descriptors(operand, tensor, matrix)
        return self.make_fragment(operand, tensor)

    def multiply(self, d: Tensor, a: Tensor, b: Tensor, c: Tensor) -> None:
        op = self.op
        d, a, b, c = (self._operand(*pair) for pair in zip("CABC", (d, a, b, c)))
        accumulates = to_ir(self.accum_c, Boolean)
        if not _coincide(d, c) and accumulates.high:
            d.store(c.load())
            WgmmaFence()()
        (_, height, depth), (_, width, _) = product_each(a), product_each(b)
        in_registers = op.a_src is OperandSource.RMEM
        transposed = [mode is OperandMajorMode.MN for mode in (op.a_major_mode, op.b_major_mode)]
        transposed[0] &= not in_registers
        types = op.acc_dtype.ir_type, op.a_dtype.ir_type, op.b_dtype.ir_type
        for k, n, m in product(range(depth), range(width), range(height)):
            acc = _registers(d[None, m, n], written=True)
            rows = _registers(a[None, m, k], written=False) if in_registers else None
            descriptors = [b[0, n, k]] if in_registers else [a[0, m, k], b[0, n, k]]
            Wgmma(op.shape_mnk[1], *types, acc, rows, *transposed)(
                *[descriptor.bits for descriptor in descriptors], True if k else accumulates
            )


def _coincide(x: Tensor, y: Tensor) -> bool:
    a, b = x.iterator, y.iterator
    alike = x.layout == y.layout or same(offsets(x.layout), offsets(y.layout))
    return bool(a.array is b.array and a.address.same_as(b.address) and alike)


def _registers(fragment: Tensor, written: bool) -> ir.Registers:
    """Name the words of one instruction's values, which it uses in place."""
    pointer, places = fragment.iterator, offsets(fragment.layout)
    size = pointer.dtype.bytes
    run = 4 // size
    starts = places[::run]
    whole_words = places == tuple(start + index for start in starts for index in range(run))
    if not whole_words or pointer.alignment < 4 or any(start % run for start in starts):
        raise ValueError(
            f"a WGMMA takes {run} neighbouring values from each 32-bit register, but {fragment} "
            "keeps them apart; copy it to a compact register tensor before the fence"
        )
    word = ir.F32 if written and pointer.dtype.ir_type is ir.F32 else ir.U32
    return in_place(pointer.array, pointer.address.ir, [size * at for at in starts], word, written)


@dataclass(frozen=True)
class MmaOp(atom.MmaOp):
    """The base of the WGMMA operations, which the four warps of a warpgroup issue together.

    The instruction's M is 64, its N a multiple of 8 up to 256, and its K 32 bytes. B is read from
    shared memory, and A from where `a_src` says. Only 16-bit operands can be MN-major. An A in
    registers is never transposed, and has the same fragment in either major mode.

    A WGMMA is asynchronous. Call `fence` before `cute.gemm` and `commit_group` after it, and
    `wait_group` before touching the accumulator or an A in registers.
    """

    a_dtype: type[Numeric]
    b_dtype: type[Numeric]
    acc_dtype: type[Numeric]
    shape_mnk: tuple[int, ...]
    a_src: OperandSource
    a_major_mode: OperandMajorMode
    b_major_mode: OperandMajorMode

    descriptive_name: ClassVar[str]
    # The types of A and B, each with the accumulators that it can have.
    _accumulators: ClassVar[dict[type[Numeric], tuple[type[Numeric], ...]]]

    def __post_init__(self) -> None:
        inputs = list(self._accumulators)
        self._require_among("the type of A", self.a_dtype, inputs)
        self._require_among("the type of B", self.b_dtype, inputs)
        acc_dtypes = self._accumulators[self.a_dtype]
        self._require_among(f"the accumulator for {self.a_dtype}", self.acc_dtype, acc_dtypes)
        self._require_among("a_src", self.a_src, list(OperandSource))
        self._check_shape()
        for operand, mode in zip("AB", (self.a_major_mode, self.b_major_mode)):
            self._require_among(f"the major mode of {operand}", mode, list(OperandMajorMode))
            self._require(
                mode is OperandMajorMode.K or self.a_dtype.width == 16,
                f"{operand} must be K-major: only 16-bit operands can be transposed",
            )

    def _check_shape(self) -> None:
        m, n, k = self._settle_shape(self.shape_mnk)
        self._require_among("M", m, (64,))
        self._require(8 <= n <= 256 and n % 8 == 0, f"N must be 8 to 256 in steps of 8, not {n}")
        self._require(
            self.a_dtype.is_float or n <= 32 or n % 16 == 0,
            f"N over 32 must be a multiple of 16 for integers, not {n}",
        )
        self._require_among(f"K for {self.a_dtype}", k, (256 // self.a_dtype.width,))

    def _make_trait(self) -> MmaTrait:
        return MmaTrait(self)


class MmaF16BF16Op(MmaOp):
    """A WGMMA of Float16 or BFloat16 inputs, of shape (64, N, 16).

    The accumulator is Float32, or for Float16 may be Float16. Each input is K-major or MN-major.
    `warpgroup.MmaOp` has the rules for N and for synchronisation.
    """

    descriptive_name = "warpgroup F16/BF16 MMA Operation"
    _accumulators: ClassVar = {Float16: (Float16, Float32), BFloat16: (Float32,)}

    def __init__(
        self,
        ab_dtype: type[Numeric],
        acc_dtype: type[Numeric],
        instruction_shape: Any,
        a_src: OperandSource,
        a_major_mode: OperandMajorMode,
        b_major_mode: OperandMajorMode,
    ) -> None:
        modes = (a_src, a_major_mode, b_major_mode)
        super().__init__(ab_dtype, ab_dtype, acc_dtype, instruction_shape, *modes)


class _EightBitOp(MmaOp):
    def __init__(
        self,
        a_dtype: type[Numeric],
        b_dtype: type[Numeric],
        acc_dtype: type[Numeric],
        instruction_shape: Any,
        a_src: OperandSource,
        a_major_mode: OperandMajorMode,
        b_major_mode: OperandMajorMode,
    ) -> None:
        modes = (a_src, a_major_mode, b_major_mode)
        super().__init__(a_dtype, b_dtype, acc_dtype, instruction_shape, *modes)


class MmaF8Op(_EightBitOp):
    """A WGMMA of Float8E4M3FN or Float8E5M2 inputs in any mix, of shape (64, N, 32).

    The accumulator is Float16 or Float32, and both inputs are K-major. `warpgroup.MmaOp` has the
    rules for N and for synchronisation.
    """

    descriptive_name = "warpgroup F8 MMA Operation"
    _accumulators: ClassVar = {Float8E4M3FN: (Float16, Float32), Float8E5M2: (Float16, Float32)}


class MmaI8Op(_EightBitOp):
    """A WGMMA of Int8 or Uint8 inputs in any mix, of shape (64, N, 32).

    The accumulator is an Int32 that wraps, both inputs are K-major, and an N over 32 is a multiple
    of 16. `warpgroup.MmaOp` has the other rules.
    """

    descriptive_name = "warpgroup I8 MMA Operation"
    _accumulators: ClassVar = {Int8: (Int32,), Uint8: (Int32,)}


class MmaTF32Op(MmaOp):
    """A WGMMA of TFloat32 inputs, of shape (64, N, 8), with a Float32 accumulator.

    Both inputs are K-major, and Float32 ones are truncated. `warpgroup.MmaOp` has the other rules.
    """

    descriptive_name = "warpgroup TF32 MMA Operation"
    _accumulators: ClassVar = {TFloat32: (Float32,)}

    def __init__(
        self,
        instruction_shape: Any,
        a_src: OperandSource,
        a_major_mode: OperandMajorMode = OperandMajorMode.K,
        b_major_mode: OperandMajorMode = OperandMajorMode.K,
    ) -> None:
        modes = (a_src, a_major_mode, b_major_mode)
        super().__init__(TFloat32, TFloat32, Float32, instruction_shape, *modes)
