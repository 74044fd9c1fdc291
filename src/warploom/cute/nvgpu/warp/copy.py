"""`ldmatrix` and `stmatrix`: a warp moves 8x8 matrices between shared memory and registers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from ....frontend.control.branches import only_if
from ....frontend.numeric import Numeric
from ....ir import U32, Operation
from ....isa.matrix import LoadByteMatrix, LoadMatrix, StoreByteMatrix, StoreMatrix
from ....layout import Layout, recast_layout, size
from ...atom import CopyOp, CopyTrait
from ...bounds import access
from ...tensor import Tensor
from ...transfer import (
    REGISTERS,
    SHARED,
    Vectors,
    check_same_type,
    guard_of_each_call,
    pointer_in,
    refuse_options,
    run_offsets,
)
from ..fragments import from_words, to_words

_ROW_BYTES = 16


class MatrixTrait(CopyTrait):
    """Each lane gives the address of one row, and holds a 32-bit word of each matrix."""

    op: MatrixOp

    def copy(self, src: Tensor, dst: Tensor, guards: Sequence[Any]) -> None:
        op = self.op
        op._require(not op.transpose or self.value_type.width < 32, "it transposes 16 bits, not 32")
        source = pointer_in(self, "source", src, SHARED if op._loads else REGISTERS)
        target = pointer_in(self, "destination", dst, REGISTERS if op._loads else SHARED)
        check_same_type(src, dst)
        guards = guard_of_each_call(self, src, dst, guards)
        shared, registers = (src, dst) if op._loads else (dst, src)
        rows = run_offsets(self, shared, 8 * _ROW_BYTES // self.value_type.width, _ROW_BYTES)
        fragments, instruction = Vectors(registers, self.values), op._instruction()
        for call, (guard, row) in enumerate(zip(guards, rows)):
            with only_if(guard):
                if op._loads:
                    loaded = access(instruction, source.address_of(row), reads=source)
                    words = loaded if isinstance(loaded, tuple) else [loaded]
                    fragments.store_share(call, from_words(words, target.dtype))
                else:
                    words = to_words(fragments.load_share(call), U32)
                    access(instruction, target.address_of(row), *words, writes=target)


@dataclass(frozen=True)
class MatrixOp(CopyOp):
    """One, two or four matrices of eight rows of 16 bytes."""

    transpose: bool = False
    num_matrices: int = 1
    unpack_bits: int | None = None

    _loads: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self._require_among("num_matrices", self.num_matrices, (1, 2, 4))
        self._require(isinstance(self.transpose, bool), "transpose must be a Python bool")
        self._require(self.unpack_bits is None, "unpacking narrow elements is not implemented")

    def _instruction(self) -> Operation:
        return (LoadMatrix if self._loads else StoreMatrix)(self.num_matrices, self.transpose)

    def _held_bits(self, width: int) -> Layout:
        """Return the layout from (lane, bit of its registers) to a bit of the rows."""
        # Words can't be transposed, but epilogues make such an atom just to tile by its size.
        if self.transpose and width < 32:
            return Layout(((4, 8), (16, 2, self.num_matrices)), ((256, 16), (1, 128, 1024)))
        return Layout((32, (32, self.num_matrices)), (32, (1, 1024)))

    def _make_trait(self, copy_internal_type: type[Numeric], **options: Any) -> CopyTrait:
        refuse_options(self, options)
        width = copy_internal_type.width
        self._require_among("the width of the elements", width, (4, 8, 16, 32))
        words = self._held_bits(width)
        # The layouts count bits. With fewer than 32 rows, the last lanes' addresses are not used.
        count = size(words) // 128
        rows = Layout((32, 128), (128, 1))
        if count < 32:
            rows = Layout(((count, 32 // count), 128), ((128, 0), 1))
        rows, words = (recast_layout(width, 1, bits) for bits in (rows, words))
        src, dst = (rows, words) if self._loads else (words, rows)
        return MatrixTrait(self, copy_internal_type, src, dst, words)


class LdMatrix8x8x16bOp(MatrixOp):
    """A warp's load of 8x8 matrices of 16-bit elements from shared memory (`ldmatrix.m8n8.b16`).

    `num_matrices` is 1, 2 or 4. A lane gets two adjacent elements of a row of each matrix, or with
    `transpose` of a column. `unpack_bits` must be None.
    """


class LdMatrix8x16x8bOp(MatrixOp):
    """A warp's load of 1, 2 or 4 matrices of 8x16 bytes by `ldmatrix`, without transposing."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(not self.transpose, "a matrix of 8x16 bytes can't be transposed")


class StMatrix8x8x16bOp(MatrixOp):
    """A warp's store of 8x8 matrices of 16-bit elements to shared memory (`stmatrix.m8n8.b16`).

    It is the reverse of `LdMatrix8x8x16bOp`, and needs sm_90.
    """

    _loads = False


class ByteMatrixOp(MatrixOp):
    """Blackwell's matrices of bytes, which are always transposed."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(self.transpose, "it always transposes, so give transpose=True")
        with self._checked_by_isa():
            self._instruction()

    def _instruction(self) -> Operation:
        return (LoadByteMatrix if self._loads else StoreByteMatrix)(self.num_matrices)


class LdMatrix16x16x8bOp(ByteMatrixOp):
    """A warp's transposing load of 16x16 matrices of bytes (`ldmatrix.m16n16.trans.b8`, sm_100).

    `num_matrices` is 1 or 2, and `transpose` must be true. A lane gets four rows of two columns.
    """

    def _held_bits(self, width: int) -> Layout:
        self._require_among("the width of the elements", width, (8,))
        return Layout(((4, 8), (8, 4, 2, self.num_matrices)), ((512, 8), (1, 128, 64, 2048)))


class StMatrix16x8x8bOp(ByteMatrixOp):
    """A warp's transposing store of 16x8 matrices of bytes (`stmatrix.m16n8.trans.b8`, sm_100).

    `num_matrices` is 1, 2 or 4, and `transpose` must be true. A lane gives two rows of two columns.
    """

    _loads = False

    def _held_bits(self, width: int) -> Layout:
        self._require_among("the width of the elements", width, (8,))
        return Layout(((4, 8), (8, 2, 2, self.num_matrices)), ((256, 8), (1, 128, 64, 1024)))
