"""`ldmatrix` and `stmatrix`: a warp moves 8x8 matrices between shared memory and registers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from ....frontend.branches import only_if
from ....frontend.numeric import Numeric
from ....ir import U32
from ....isa.matrix import LoadMatrix, StoreMatrix
from ....layout import Layout, recast_layout
from ...atom import CopyOp, CopyTrait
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
        fragments = Vectors(registers, self.values)
        for call, (guard, row) in enumerate(zip(guards, rows)):
            with only_if(guard):
                if op._loads:
                    loaded = LoadMatrix(op.num_matrices, op.transpose)(source.address_of(row))
                    words = loaded if op.num_matrices > 1 else [loaded]
                    fragments.store_share(call, from_words(words, target.dtype))
                else:
                    words = to_words(fragments.load_share(call), U32)
                    StoreMatrix(op.num_matrices, op.transpose)(target.address_of(row), *words)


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
        self._require(self.unpack_bits is None, "unpacking narrow elements needs sm_100")

    def _make_trait(self, copy_internal_type: type[Numeric], **options: Any) -> CopyTrait:
        refuse_options(self, options)
        width, count = copy_internal_type.width, self.num_matrices
        self._require_among("the width of the elements", width, (4, 8, 16, 32))
        # The layouts count bits. With fewer than four matrices the last lanes' rows are not used.
        rows = Layout((32, 128), (128, 1))
        if count < 4:
            rows = Layout(((8 * count, 4 // count), 128), ((128, 0), 1))
        words = Layout((32, (32, count)), (32, (1, 1024)))
        # Words can't be transposed, but epilogues make such an atom just to tile by its size.
        if self.transpose and width < 32:
            words = Layout(((4, 8), (16, 2, count)), ((256, 16), (1, 128, 1024)))
        rows, words = (recast_layout(width, 1, bits) for bits in (rows, words))
        src, dst = (rows, words) if self._loads else (words, rows)
        return MatrixTrait(self, copy_internal_type, src, dst, words)


class LdMatrix8x8x16bOp(MatrixOp):
    """`ldmatrix.m8n8.b16`. With `transpose`, a lane gets neighbours in a column."""


class LdMatrix8x16x8bOp(MatrixOp):
    """`ldmatrix` of 8x16 matrices of 8-bit elements, which can't be transposed."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(not self.transpose, "a matrix of 8x16 bytes can't be transposed")


class StMatrix8x8x16bOp(MatrixOp):
    """`stmatrix.m8n8.b16`. With `transpose`, a lane gives neighbours in a column."""

    _loads = False
