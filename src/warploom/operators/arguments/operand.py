"""The ways in which an operand is stored."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from math import prod
from typing import Any, NamedTuple, TypeAlias

from ...frontend.numeric import Int8, Numeric, Uint8
from ...kernels.gemm.dtypes import NARROW_DTYPES
from ...runtime import register_reader, signature
from ...runtime.view import row_major_strides
from ..typing import NumericLike, TensorLike
from ..utils.common import ceil_div, round_up
from ..utils.dtype import array_name, to_cutlass_type
from ..utils.tensor import TensorWrapper, is_compact, is_torch_tensor
from .base import MisfitError, Operand

__all__ = ["DenseTensor", "PackedTensor", "ScaleMode", "ScaleSwizzleMode", "ScaledOperand"]

Block: TypeAlias = tuple[int | None, ...]


class DenseTensor(Operand):
    """An operand whose values are those of one tensor."""

    def __init__(self, tensor: TensorLike) -> None:
        self.tensor: TensorWrapper = TensorWrapper(
            tensor.tensor if isinstance(tensor, DenseTensor) else tensor
        )
        # A repeated call costs least on torch's own tensors.
        self._torch_tensor = tensor if is_torch_tensor(tensor) else None

    def __repr__(self) -> str:
        return f"DenseTensor({self.dtype}, shape={self.shape}, stride={self.stride})"

    @property
    def dtype(self) -> type[Numeric]:
        return self.tensor.dtype

    @property
    def element_type(self) -> type[Numeric]:
        return self.tensor.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tensor.shape

    @property
    def stride(self) -> tuple[int, ...]:
        return self.tensor.stride

    def numel(self) -> int:
        """The number of elements."""
        return self.tensor.numel()

    def tensors(self, name: str) -> dict[str, TensorWrapper]:
        return {name: self.tensor}


class Packing(NamedTuple):
    """All that a `PackedTensor` says of its bytes."""

    dtype: type[Numeric]
    axis: int  # Counted from the last.
    is_transposed: bool = False


class PackedTensor(DenseTensor):
    """Values of `dtype` in an array of bytes, for the types that a framework lacks.

    Two values of 4 bits share a byte, the first in the low bits. They are neighbours along `axis`,
    whose stride must be 1, and which is then twice as long.
    """

    def __init__(self, data: TensorLike, dtype: NumericLike, axis: int = -1) -> None:
        self.data, dtype = _as_dense(data), to_cutlass_type(dtype)
        rank = len(self.data.shape)
        if dtype not in NARROW_DTYPES:
            raise TypeError(f"bytes can hold {', '.join(map(str, NARROW_DTYPES))}, not {dtype}")
        if self.data.dtype not in (Int8, Uint8, dtype):
            raise TypeError(f"`data` must hold bytes or {dtype}, not {self.data.dtype}")
        if type(axis) is not int or not -rank <= axis < rank:
            raise ValueError(f"`data` of shape {self.data.shape} has no axis {axis!r}")
        self.packing = Packing(dtype, axis % rank - rank)
        self.tensor, self._torch_tensor = _unpacked(self.data.tensor, self.packing), None

    def __repr__(self) -> str:
        return f"PackedTensor({self.dtype}, shape={self.shape}, stride={self.stride})"

    @property
    def mT(self) -> PackedTensor:
        """The same values, with the last two modes exchanged."""
        other = self.copy()
        other.packing = self.packing._replace(is_transposed=not self.packing.is_transposed)
        other.tensor = transposed_view(self.tensor)
        return other


def packed_tensor(data: TensorLike, packing: Packing) -> PackedTensor:
    """Return the tensor that has some `data` and a `packing`."""
    packed = PackedTensor(data, packing.dtype, packing.axis)
    return packed.mT if packing.is_transposed else packed


def transposed_view(tensor: TensorWrapper) -> TensorWrapper:
    """Return a tensor with its last two modes exchanged."""
    if len(tensor.shape) < 2:
        raise ValueError(f"a tensor of shape {tensor.shape} has no two modes to exchange")
    return tensor.laid_out(*[(*x[:-2], x[-1], x[-2]) for x in (tensor.shape, tensor.stride)])


def _unpacked(data: TensorWrapper, packing: Packing) -> TensorWrapper:
    dtype, axis, values = packing.dtype, packing.axis, data.read_as(packing.dtype)
    if dtype.width == data.dtype.width:
        return values
    shape, strides = list(data.shape), [2 * stride for stride in data.stride]
    if data.stride[axis] != 1 and shape[axis] > 1 and 0 not in shape:
        raise ValueError(
            f"the bytes of {dtype} must be contiguous along axis {axis}, but the strides are "
            f"{data.stride}; transpose the PackedTensor, by `.mT`, and not its data"
        )
    shape[axis], strides[axis] = 2 * shape[axis], 1
    name = f"{array_name(dtype)}_packed"
    values.view = data.view._replace(shape=(*shape,), strides=(*strides,), dtype=name)
    return values


def _as_dense(tensor: TensorLike) -> DenseTensor:
    return tensor if isinstance(tensor, DenseTensor) else DenseTensor(tensor)


def as_given(tensor: DenseTensor) -> Any:
    """Return the tensor of torch that an operand was made from, if any, or else the operand."""
    return tensor if tensor._torch_tensor is None else tensor._torch_tensor


def _read(dense: DenseTensor, values: list[Any], owners: list[Any]) -> Any:
    return signature([dense.tensor], values, owners)[0]


register_reader(DenseTensor, _read)
register_reader(PackedTensor, _read)


class ScaleMode(Enum):
    """The block of (L, M or N, K) that shares one factor. None stands for a whole extent."""

    TensorWise = (1, None, None)
    RowWise = (1, 1, None)
    Blockwise1x16 = (1, 1, 16)
    Blockwise1x32 = (1, 1, 32)
    Blockwise1x64 = (1, 1, 64)
    Blockwise1x128 = (1, 1, 128)
    Blockwise128x128 = (1, 128, 128)

    @staticmethod
    def block(mode: ScaleMode | Sequence[int | None]) -> Block:
        """Return a mode as (L, M or N, K). In a tuple, L may be left out."""
        if isinstance(mode, ScaleMode):
            return tuple(mode.value)
        is_block = isinstance(mode, tuple | list) and len(mode) in (2, 3)
        if not is_block or not all(x is None or (type(x) is int and x > 0) for x in mode):
            raise ValueError(f"a scale mode is a ScaleMode or a block (L, M, K), not {mode!r}")
        return (1, *mode)[-3:]

    @staticmethod
    def numel(mode: ScaleMode | Sequence[int | None]) -> int:
        """Return how many elements share one factor."""
        block = ScaleMode.block(mode)
        if None in block:
            raise ValueError(f"the size of the block {block} depends on that of the operand")
        return prod(extent or 1 for extent in block)


class ScaleSwizzleMode(Enum):
    """How factors are ordered: as (L, M or N, K) by rows, or in Blackwell's tiles of 128 by 4."""

    SwizzleNone = 0
    Swizzle32x4x4 = 1


class ScaledOperand(Operand):
    """An operand whose values are those of `quantized`, each times the factor of its block.

    A `scale` that has the shape of the operand's blocks is indexed as `quantized` is, so that
    `w.T` goes with `scale.T`. One of any other shape is contiguous, and is read as (L, M or N, K)
    with K the fastest. One that could be meant either way is refused. The factors of one matrix
    serve a whole batch.

    Integers may have a `zero_point` for each factor, which is subtracted first.
    """

    def __init__(
        self,
        quantized: TensorLike,
        scale: TensorLike,
        mode: ScaleMode | Block,
        swizzle: ScaleSwizzleMode = ScaleSwizzleMode.SwizzleNone,
        *,
        zero_point: TensorLike | None = None,
    ) -> None:
        if not isinstance(swizzle, ScaleSwizzleMode):
            raise TypeError(f"`swizzle` must be a ScaleSwizzleMode, not {swizzle!r}")
        block = ScaleMode.block(mode)
        self.quantized, self.scale = _as_dense(quantized), _as_dense(scale)
        self.mode = mode if isinstance(mode, ScaleMode) else block
        self.swizzle = swizzle
        self.zero_point = None if zero_point is None else _as_dense(zero_point)
        if self.zero_point is not None and not self.dtype.is_integer:
            raise TypeError(f"only integers have a `zero_point`, but the values are {self.dtype}")
        if self.zero_point is not None and self.zero_point.shape != self.scale.shape:
            raise ValueError(
                f"`zero_point` must have the shape of `scale`, {self.scale.shape}, not "
                f"{self.zero_point.shape}"
            )

    def __repr__(self) -> str:
        zero = "" if self.zero_point is None else f", zero_point={self.zero_point}"
        return f"ScaledOperand({self.quantized}, {self.scale}, {self.mode}, {self.swizzle}{zero})"

    @property
    def dtype(self) -> type[Numeric]:
        return self.quantized.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.quantized.shape

    @property
    def stride(self) -> tuple[int, ...]:
        return self.quantized.stride

    @property
    def mT(self) -> ScaledOperand:
        """The transpose, which makes B of a weight of (N, K). The mode stays that of (N, K)."""

        def transposed(factors: DenseTensor) -> DenseTensor:
            is_flat = len(factors.shape) < 2 or self.swizzle is not ScaleSwizzleMode.SwizzleNone
            return factors if is_flat else DenseTensor(transposed_view(factors.tensor))

        other, values = self.copy(), self.quantized
        if isinstance(values, PackedTensor):
            other.quantized = values.mT
        else:
            other.quantized = DenseTensor(transposed_view(values.tensor))
        other.scale = transposed(self.scale)
        other.zero_point = self.zero_point and transposed(self.zero_point)
        return other

    def tensors(self, name: str) -> dict[str, TensorWrapper]:
        found = {name: self.quantized.tensor, f"{name}.scale": self.scale.tensor}
        if self.zero_point is not None:
            found[f"{name}.zero_point"] = self.zero_point.tensor
        return found

    @staticmethod
    def numel_scale(
        quantized_shape: Sequence[int],
        mode: ScaleMode | Block,
        swizzle: ScaleSwizzleMode = ScaleSwizzleMode.SwizzleNone,
    ) -> int:
        """Return the number of factors for an operand of (L, M or N, K). L may be left out."""
        return prod(_block_counts(quantized_shape, mode, swizzle))

    def factors(self, name: str, k_first: bool) -> TensorWrapper:
        """Return the factors as (L, M or N, K). With `k_first`, the operand's K is before N."""
        return self._of_blocks(self.scale.tensor, f"{name}.scale", k_first)

    def zero_points(self, name: str, k_first: bool) -> TensorWrapper | None:
        """Return any zero points in the same way."""
        if self.zero_point is None:
            return None
        return self._of_blocks(self.zero_point.tensor, f"{name}.zero_point", k_first)

    def _of_blocks(self, scale: TensorWrapper, name: str, k_first: bool) -> TensorWrapper:
        *batch, rows, k = self.shape
        shape = (*batch, k, rows) if k_first else self.shape
        counts = _block_counts(shape, self.mode, self.swizzle)
        if counts[0] > 1 and scale.numel() == counts[1] * counts[2]:
            counts = (1, *counts[1:])
        as_operand = (counts[0], counts[2], counts[1]) if k_first else counts
        is_unswizzled = self.swizzle is ScaleSwizzleMode.SwizzleNone  # Or its shape means nothing.
        is_like_operand = is_unswizzled and (1, 1, 1, *scale.shape)[-3:] == as_operand
        if scale.numel() != prod(counts):
            raise MisfitError(
                f"`{name}` must have {prod(counts)} factors, {counts} as (L, rows, K), for "
                f"{self.mode} over shape {self.shape}, but its shape is {scale.shape}"
            )
        own = [mode for mode in zip(scale.shape, scale.stride) if mode[0] != 1]
        if len(own) <= 1 and sum(count > 1 for count in counts) <= 1:
            return scale.laid_out(counts, [own[0][1] if own else 1] * 3)
        is_contiguous = is_compact(scale.shape, scale.stride)
        is_square = k_first and counts[1] == counts[2] > 1
        if is_like_operand and is_contiguous and is_square:
            raise ValueError(
                f"`{name}` is square and contiguous, so its blocks could be in either order; "
                "pass scale.mT if it is indexed by (N, K), or scale.mT.flatten() if by (K, N)"
            )
        if not is_like_operand:
            extents, wanted = [extent for extent, _ in own], [x for x in counts if x != 1]
            is_permuted = is_unswizzled and extents != wanted and sorted(extents) == sorted(wanted)
            if is_permuted or not is_contiguous:
                raise ValueError(
                    f"`{name}` must be unswizzled and of shape {as_operand}, or contiguous "
                    f"and in the order of {counts}, but its shape is {scale.shape} and its strides "
                    f"are {scale.stride}"
                )
            return scale.laid_out(counts, row_major_strides(counts))
        l, first, second = (0, *scale.stride)[-3:]
        return scale.laid_out(counts, (l, second, first) if k_first else (l, first, second))


class Scaling(NamedTuple):
    """All that a `ScaledOperand` says beside its tensors."""

    mode: ScaleMode | Block
    swizzle: ScaleSwizzleMode
    has_zero_point: bool


class ScaledArrays(NamedTuple):
    """What `calls.compute` takes a `ScaledOperand` apart into. Making one checks nothing."""

    quantized: Any
    scale: Any
    scaling: Scaling

    @property
    def shape(self) -> tuple[int, ...]:
        return self.quantized.shape  # type: ignore[no-any-return]

    @property
    def dtype(self) -> Any:
        return self.quantized.dtype


def scaling_of(operand: Any) -> Scaling | None:
    """Return that of an operand, if it is scaled."""
    if not isinstance(operand, ScaledOperand):
        return None
    return Scaling(operand.mode, operand.swizzle, operand.zero_point is not None)


def _block_counts(
    shape: Sequence[int], mode: ScaleMode | Block, swizzle: ScaleSwizzleMode
) -> tuple[int, int, int]:
    if len(shape) not in (2, 3):
        raise ValueError(f"a scaled operand has rank 2 or 3, not shape {tuple(shape)}")
    extents = zip((1, *shape)[-3:], ScaleMode.block(mode))
    l, rows, k = (1 if side is None else ceil_div(extent, side) for extent, side in extents)
    if swizzle is ScaleSwizzleMode.Swizzle32x4x4:
        return l, round_up(rows, 128), round_up(k, 4)
    return l, rows, k
