"""What a `tcgen05.mma` atom does: it makes fragments, checks them, and issues the instructions."""

from __future__ import annotations

from itertools import product
from typing import TYPE_CHECKING, Any, ClassVar

from .... import ir
from ....frontend.control.branches import only_if
from ....frontend.numeric import Boolean, Numeric, Uint8, Uint16, Uint32, to_ir
from ....isa.tcgen05 import Umma
from ....layout import (
    Layout,
    coalesce,
    composition,
    concat,
    pretty_str,
    product_each,
    rank,
    same,
    size,
)
from ....layout.leaf import divisibility
from ... import atom
from ...arch.election import elect_sync
from ...pointer import Pointer
from ...storage import AddressSpace
from ...tensor import Tensor
from ..descriptors import DescriptorIterator, Matrix, checked_descriptors, make_descriptors
from ..modes import OperandMajorMode
from .layouts import LANES, in_tensor_memory, lane_stride, repeat_in_tensor_memory, tmem_pointer

if TYPE_CHECKING:
    from .mma import BlockScaledMmaOp, MmaOp


class Field(atom.FieldEnum):
    """The fields of a tcgen05 MMA atom.

    ACCUMULATE says whether `gemm` adds C, and starts out false. NEGATE_A and NEGATE_B are for
    floats. SFA and SFB point to one instruction's scales in TMEM.
    """

    ACCUMULATE = "accum_c"
    NEGATE_A = "neg_a"
    NEGATE_B = "neg_b"
    SFA = "sf_a"
    SFB = "sf_b"


class MmaTrait(atom.MmaTrait):
    """A dense MMA of floats. Its "threads" are the one or two CTAs that do it."""

    fields: ClassVar[Any] = (Field.ACCUMULATE, Field.NEGATE_A, Field.NEGATE_B)
    op: MmaOp
    sf_vec_size: int | None = None

    def __init__(self, op: MmaOp) -> None:
        (m, n, k), ctas = op.shape_mnk, op.cta_group.value

        def shared_out(rows: int, columns: int) -> Layout:
            share = rows // ctas
            return Layout((ctas, (share, columns)), (share * (ctas - 1), (1, rows)))

        layouts = shared_out(m, k // self.compression), shared_out(n, k), shared_out(m, n)
        dtypes = (self._stored_as(op, op.a_dtype), self._stored_as(op, op.b_dtype), op.acc_dtype)
        super().__init__(op, op.shape_mnk, dtypes, layouts)
        self.accum_c: Any = False
        self.neg_a: Any = False
        self.neg_b: Any = False

    @staticmethod
    def _stored_as(op: MmaOp, dtype: type[Numeric]) -> type[Numeric]:
        """Where narrow floats may mix with 8-bit ones, each takes the room of a byte."""
        return Uint8 if dtype.width < op._stored_bits else dtype

    def check_type(self, operand: str, dtype: type[Numeric]) -> None:
        named = {"A": self.op.a_dtype, "B": self.op.b_dtype}.get(operand)
        if named is None or named is self.dtypes[operand]:
            super().check_type(operand, dtype)
        elif dtype.width != 8 or dtype.is_float:
            raise TypeError(
                f"this {type(self.op).__name__} takes {named} padded to bytes, not {dtype}; "
                "make the tensor of Uint8, and fill it by TMA with internal_type=Uint8"
            )

    def _matrix(self, operand: str) -> Matrix | None:
        """Return what an operand's descriptors stand for, or None if it is in TMEM."""
        if operand == "C" or (operand == "A" and self.op._reads_a_from_tmem):
            return None
        rows, depth = product_each(self.layouts[operand][1])
        major = self.op.a_major_mode if operand == "A" else self.op.b_major_mode
        dtype = self.dtypes[operand]
        return Matrix(dtype, rows, major, "tcgen05.mma", depth * dtype.width // 8)

    def _lanes(self, operand: str) -> Layout:
        """Return one CTA's share of A or C, as a layout to (lane + 128 * place in the lane)."""
        rows, columns = product_each(self.layouts[operand][1])
        if rows == LANES or (operand == "A" and size(self.thr_id) == 2):  # Then A is there twice.
            return Layout((LANES, columns), (1, LANES))
        if size(self.thr_id) == 1:
            return Layout(((16, 4), columns), ((1, 32), LANES))
        return Layout((64, (columns // 2, 2)), (1, (LANES, 64)))

    def _spacing(self, operand: str) -> int:
        """Each element of the accumulator has a column to itself, and those of A are packed."""
        return 32 // self.dtypes["C"].width if operand == "C" else 1

    def make_fragment(self, operand: str, partition: Any) -> Tensor:
        if matrix := self._matrix(operand):
            if not isinstance(partition, Tensor):
                raise TypeError(f"this MMA reads {operand} from shared memory, so needs a tensor")
            self.check_values(operand, partition)
            self.check_type(operand, partition.element_type)
            return make_descriptors(partition, matrix)
        shape, dtype = getattr(partition, "shape", partition), self.dtypes[operand]
        if rank(shape) < 3:
            raise ValueError(
                f"expected a shape (V, ., ., ...), as partition_shape_{operand} gives, "
                f"not {pretty_str(shape)}"
            )
        # A and C must be in the same lanes, which neither would be if it shared its columns.
        layout = repeat_in_tensor_memory(
            self._lanes(operand),
            tuple(shape[1:]),
            dtype.width,
            self._spacing(operand),
            shares_columns=not self.op._reads_a_from_tmem,
        )
        return Tensor(Pointer(dtype, AddressSpace.tmem, Uint32(0)), layout)

    def _operand(self, operand: str, tensor: Tensor) -> Tensor:
        """Return a checked fragment. A shared tensor stands for its descriptors."""
        if matrix := self._matrix(operand):
            if isinstance(tensor.iterator, DescriptorIterator):
                return checked_descriptors(operand, tensor, matrix)
            return self.make_fragment(operand, tensor)
        dtype = tmem_pointer(f"{operand} of this MMA", tensor).dtype
        self.check_type(operand, dtype)
        needed = in_tensor_memory(self._lanes(operand), dtype.width, self._spacing(operand))
        _check_first_mode(operand, tensor, needed, f"make_fragment_{operand}")
        return tensor

    def multiply(self, d: Tensor, a: Tensor, b: Tensor, c: Tensor) -> None:
        op = self.op
        d, a, b, c = (self._operand(*pair) for pair in zip("CABC", (d, a, b, c)))
        accumulates = to_ir(self.accum_c, Boolean)
        in_place = d.iterator.address.same_as(c.iterator.address) and same(d.layout, c.layout)
        op._require(in_place or not accumulates.high, "it adds in place, so D must be C")
        (_, height, depth), (_, width, _) = product_each(a), product_each(b)
        self._check_companions(height, width, depth)
        sparse, block = self.compression > 1, self.sf_vec_size
        instruction = Umma(op._kind, op.cta_group.value, op._reads_a_from_tmem, sparse, block)
        with only_if(elect_sync()):
            for k, n, m in product(range(depth), range(width), range(height)):
                instruction(
                    _column(d, m, n),
                    _column(a, m, k) if op._reads_a_from_tmem else a[0, m, k].bits,
                    b[0, n, k].bits,
                    *self._controls(m, n, k),
                    True if k else accumulates,
                )

    def _check_companions(self, height: int, width: int, depth: int) -> None:
        """Refuse scales or metadata that don't serve so many instructions in M, N and K."""

    def _controls(self, m: int, n: int, k: int) -> list[ir.Value]:
        """Return the operands that follow B in one instruction."""
        return [self._descriptor(self.op._acc_format << 4).ir]

    def _descriptor(self, own_fields: Any) -> Any:
        """Return the instruction descriptor, given the fields that differ between the kinds."""
        op = self.op
        m, n, _ = op.shape_mnk
        modes = [mode is OperandMajorMode.MN for mode in (op.a_major_mode, op.b_major_mode)]
        fixed = (self.compression > 1) << 2 | modes[0] << 15 | modes[1] << 16
        fixed |= op._formats[op.a_dtype] << 7 | op._formats[op.b_dtype] << 10
        fixed |= n >> 3 << 17 | m >> 4 << 24
        signs = Uint32(Boolean(self.neg_a)) << 13 | Uint32(Boolean(self.neg_b)) << 14
        return Uint32(fixed) | signs | own_fields


class IntegerTrait(MmaTrait):
    """An MMA of integers, which can't negate."""

    fields = (Field.ACCUMULATE,)


class BlockScaledTrait(MmaTrait):
    """An MMA whose operands have a scale for each `sf_vec_size` of K."""

    fields = Field
    op: BlockScaledMmaOp

    def __init__(self, op: BlockScaledMmaOp) -> None:
        super().__init__(op)
        self.sf_vec_size = op.sf_vec_size
        self.sf_a: Pointer | Tensor | None = None
        self.sf_b: Pointer | Tensor | None = None

    def scale_layout(self, rows: int, across: int = 1, deep: int = 1) -> Layout:
        """Return where the scales lie, for so many instructions of `rows` of M or N and along K.

        Each quarter of the lanes has a copy, with 32 rows to a column and four of K to a word.
        """
        block, lane = self.op.sf_vec_size, lane_stride(8)
        scales, span = self.op.shape_mnk[2] // block, rows // 32 * 4
        one = Layout((((32, rows // 32), 4), (block, scales)), (((lane, 4), 32 * lane), (0, 1)))
        along_k = Layout((4 // scales, -(-deep * scales // 4)), (scales, span * across))
        return concat(one, coalesce(Layout(across, span)), coalesce(composition(along_k, deep)))

    def accompany(self, operand: str, tensor: Tensor) -> None:
        tmem_pointer(f"the scales of {operand}", tensor)
        rows = LANES if operand == "A" else -(-self.op.shape_mnk[1] // LANES) * LANES
        maker = f"make_tmem_layout_sf{operand.lower()}"
        _check_first_mode(f"SF{operand}", tensor, self.scale_layout(rows)[0], maker)
        setattr(self, f"sf_{operand.lower()}", tensor)

    def _check_companions(self, height: int, width: int, depth: int) -> None:
        for name, scales, count in (("SFA", self.sf_a, height), ("SFB", self.sf_b, width)):
            self.op._require(
                getattr(scales, "memspace", None) is AddressSpace.tmem,
                f"gemm needs {name} in TMEM, not {scales}",
                f"pass the operand as [values, scales], or set Field.{name} to a pointer",
            )
            assert scales is not None
            self.op._require(
                scales.dtype is self.op.sf_dtype,
                f"{name} must hold {self.op.sf_dtype}, not {scales.dtype}",
            )
            _check_counts(name, scales, (count, depth))

    def _controls(self, m: int, n: int, k: int) -> list[ir.Value]:
        a, b = (
            scales[None, row, k].iterator if isinstance(scales, Tensor) else scales
            for scales, row in ((self.sf_a, m), (self.sf_b, n))
        )
        assert a is not None and b is not None
        own_fields = a._byte_of() << 29 | b._byte_of() << 4 | self.op._scale_format << 23
        return [self._descriptor(own_fields).ir, a._column_of(), b._column_of()]


class SparseTrait(MmaTrait):
    """An MMA that is given half of A's elements, and four bits for each group of them."""

    compression = 2
    metadata: Tensor | None = None

    def metadata_layout(self, counts: Any) -> Layout:
        """Return where each 16 bits of each row's metadata lie, for so many instructions."""
        if self.dtypes["A"].width == 8:
            lanes = Layout((LANES, 4), (1, LANES))
        else:  # Rows eight apart share a word, and the second 16 bits are eight lanes on.
            lanes = Layout(((8, 2, 8), 2), ((1, LANES, 16), 8))
        return repeat_in_tensor_memory(lanes, counts, Uint16.width)

    def accompany(self, operand: str, tensor: Tensor) -> None:
        if operand != "A":
            super().accompany(operand, tensor)
        dtype = tmem_pointer("the metadata of A", tensor).dtype
        self.op._require(dtype.width == 16, f"the metadata is a tensor of Uint16, not of {dtype}")
        _check_first_mode("the metadata", tensor, self.metadata_layout(()), "make_tmem_layout_e")
        self.metadata = tensor

    def _check_companions(self, height: int, width: int, depth: int) -> None:
        self.op._require(self.metadata is not None, "gemm needs A as [values, metadata]")
        _check_counts("the metadata", self.metadata, (height, depth))

    def _controls(self, m: int, n: int, k: int) -> list[ir.Value]:
        assert self.metadata is not None
        # The address is that of an even column, and the descriptor selects the odd one.
        column = Uint32.wrap(_column(self.metadata, m, k))
        selector = column & 1 if self.dtypes["A"].width > 8 else 0
        return [(column - selector).ir, self._descriptor(self.op._acc_format << 4 | selector).ir]


class SparseIntegerTrait(SparseTrait, IntegerTrait):
    """A sparse MMA of integers."""


def _column(fragment: Tensor, *instruction: int) -> ir.Value:
    """Return the address in TMEM of one instruction's share of a fragment."""
    offset, pointer = fragment.layout((0, *instruction)), fragment.iterator
    if divisibility(offset) * pointer.dtype.width % 32:
        raise ValueError(f"each instruction's share of {fragment} must start at a whole column")
    column: ir.Value = pointer._column_of(offset)
    return column


def _check_first_mode(what: str, tensor: Tensor, needed: Layout, maker: str) -> None:
    if coalesce(concat(tensor.layout[0])) != coalesce(needed):
        raise ValueError(
            f"the MMA has {what} in TMEM as {needed}, which is not the first mode of "
            f"{tensor.layout}; take the layout from {maker}"
        )


def _check_counts(what: str, companion: Any, counts: tuple[int, int]) -> None:
    """A pointer serves one instruction."""
    given = product_each(companion)[1:] if isinstance(companion, Tensor) else (1, 1)
    if given != counts:
        raise ValueError(
            f"this gemm has {pretty_str(counts)} instructions along its operand, but {what} serves "
            f"{pretty_str(given)}; give a tensor with the operand's later modes"
        )
