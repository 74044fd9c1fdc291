"""Matrix descriptors: how the tensor cores find an operand in shared memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ... import ir
from ...frontend.immutable import Immutable
from ...frontend.numeric import Numeric, Uint32, Uint64, as_numeric
from ...hw.tensor_map import SwizzleMode
from ...isa.arithmetic import Add, split_constant
from ...isa.conversion import pack
from ...layout import Layout, is_static, transform_leaf
from ...layout.leaf import divisibility, equals, floor_div
from ..pointer import Pointer
from ..storage import AddressSpace
from ..tensor import Tensor
from .modes import OperandMajorMode
from .swizzles import swizzle_mode, widest_atom, with_swizzled_pointer

_UNIT_BYTES = 16  # Addresses and strides are counted in these.
_FIELD_LIMIT = 1 << 14
_ADDRESS_MASK = _FIELD_LIMIT * _UNIT_BYTES - 1  # Above it is the CTA's rank in its cluster.
_SWIZZLE_CODES = {
    SwizzleMode.NONE: 0,
    SwizzleMode.BYTES_128_ATOM_32: 1,
    SwizzleMode.BYTES_128: 2,
    SwizzleMode.BYTES_64: 4,
    SwizzleMode.BYTES_32: 6,
}
_TCGEN05_VERSION = 1 << 14  # All that tells Blackwell's descriptors from Hopper's.


class Matrix(NamedTuple):
    """What one instruction, the `reader`, takes from shared memory: `rows` by some bytes of K."""

    dtype: type[Numeric]
    rows: int
    major: OperandMajorMode
    reader: str = "WGMMA"
    depth_bytes: int = 32

    def __str__(self) -> str:
        depth = self.elements_in(self.depth_bytes)
        return f"{self.major.name}-major {self.rows}x{depth} {self.dtype}"

    def elements_in(self, count: int) -> int:
        """Return how many elements so many bytes hold."""
        return 8 * count // self.dtype.width


class DescriptorIterator(Immutable):
    """A descriptor that moves in steps of 16 bytes. Only its low word, the address, changes."""

    dtype = Uint64
    memspace = AddressSpace.smem

    def __init__(self, low: Uint32, high: int, matrix: Matrix) -> None:
        self.low = low
        self.high = high
        self.matrix = matrix

    def _split(self) -> tuple[object, tuple[Any, ...]]:
        return (self.high, self.matrix), (self.low,)

    def _rejoin(self, parts: Sequence[Any]) -> Any:
        return DescriptorIterator(parts[0], self.high, self.matrix)

    def __repr__(self) -> str:
        return f"smem_desc<{self.matrix}>"

    def __add__(self, offset: Any) -> DescriptorIterator:
        # With the constant added last, the steps within a stage share the stage's sum.
        steps = as_numeric(offset).ir
        varying, constant = split_constant(steps, Add) or (steps, 0)
        low = self.low + Uint32(varying) + Uint32(constant)
        return DescriptorIterator(low, self.high, self.matrix)

    @property
    def bits(self) -> ir.Value:
        """The 64 bits that the instruction takes."""
        return pack([self.low.ir, ir.Constant(ir.U32, self.high)])


def make_descriptors(partition: Tensor, matrix: Matrix) -> Tensor:
    """Turn a shared tensor (V, ...), where V is a whole `matrix`, into descriptors (1, ...)."""
    if not isinstance(partition.iterator, Pointer) or partition.memspace is not AddressSpace.smem:
        raise TypeError(
            f"this operand of a {matrix.reader} must be in shared memory, but is {partition}"
        )
    tensor = with_swizzled_pointer(partition)
    pointer, rest = tensor.iterator, tensor.layout[1:]
    mode, unit = swizzle_mode(pointer.swizzle), matrix.elements_in(_UNIT_BYTES)
    strides = _strides(tensor.layout[0], matrix, mode)
    if strides is None:
        atom = widest_atom(matrix.major, mode.span, is_operand_of=matrix.dtype)
        raise ValueError(
            f"no descriptor expresses {tensor} as a {matrix} operand; check the major mode, and "
            f"make the layout by tile_to_shape from make_smem_layout_atom({atom}) or the like"
        )

    def in_units(extent: Any, stride: Any) -> Any:
        if not equals(extent, 1) and divisibility(stride) % unit:
            raise ValueError(f"the matrices of {tensor} must lie multiples of 16 bytes apart")
        return floor_div(stride, unit)

    if pointer.alignment < _UNIT_BYTES:
        raise ValueError(
            f"a {matrix.reader}'s operand must be known to be aligned to 16 bytes: {tensor}"
        )
    leading, stride = strides
    low = ((pointer.address & _ADDRESS_MASK) >> 4) + (leading << 16)
    version = 0 if matrix.reader == "WGMMA" else _TCGEN05_VERSION
    iterator = DescriptorIterator(low, stride | version | _SWIZZLE_CODES[mode] << 29, matrix)
    steps = transform_leaf(in_units, rest.shape, rest.stride)
    return Tensor(iterator, Layout((1, *rest.shape), (0, *steps)))


def checked_descriptors(operand: str, tensor: Tensor, matrix: Matrix) -> Tensor:
    """Return descriptors, unless they were made for another instruction's matrix."""
    if tensor.iterator.matrix != matrix:
        raise TypeError(
            f"{operand} of this {matrix.reader} is {matrix}, not {tensor.iterator.matrix}"
        )
    return tensor


def _strides(layout: Layout, matrix: Matrix, mode: SwizzleMode) -> tuple[int, int] | None:
    """Return the leading and the stride offset with which the hardware reads `layout`, if any."""
    unit, line, depth = map(matrix.elements_in, (_UNIT_BYTES, mode.span, matrix.depth_bytes))
    is_k_major = matrix.major is OperandMajorMode.K
    needs_wide_chunks = not is_k_major and matrix.dtype.width == 32
    if not is_static(layout) or (mode is SwizzleMode.BYTES_128_ATOM_32) != needs_wide_chunks:
        return None
    rows = [layout(row) for row in range(matrix.rows)]
    columns = [layout(matrix.rows * column) for column in range(depth)]
    # The hardware reads blocks of eight lines of `line` elements, and strides between blocks.
    if is_k_major:
        across = _blocked(rows, 8, line)
        deep = _blocked(columns, min(line, depth), 1)
        leading, stride = ((unit if depth <= line else None) if mode else deep), across
    else:
        across = _blocked(rows, line, 1)
        deep = _blocked(columns, 4 if needs_wide_chunks else 8, line)
        leading, stride = (across, deep) if mode else (deep, across)
    if across is None or deep is None or leading is None or stride is None:
        return None
    fits = all(step % unit == 0 and 0 <= step // unit < _FIELD_LIMIT for step in (leading, stride))
    return (leading // unit, stride // unit) if fits else None


def _blocked(places: Sequence[int], count: int, step: int) -> int | None:
    """If places go in blocks of `count` that lie `step` apart, return the distance of blocks."""
    jump = places[count] if len(places) > count else 0
    expected = [index // count * jump + index % count * step for index in range(len(places))]
    return jump if list(places) == expected else None
