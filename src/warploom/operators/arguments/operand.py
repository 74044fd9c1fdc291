"""The ways in which an operand is stored."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from math import prod
from typing import TypeAlias

from ...frontend.numeric import Numeric
from ...runtime import register_reader, signature
from ...runtime.view import row_major_strides
from ..typing import TensorLike
from ..utils.common import ceil_div, round_up
from ..utils.tensor import TensorWrapper, is_compact
from .base import MisfitError, Operand

__all__ = ["DenseTensor", "ScaleMode", "ScaleSwizzleMode", "ScaledOperand"]

Block: TypeAlias = tuple[int | None, ...]


class DenseTensor(Operand):
    """An operand whose values are those of one tensor."""

    def __init__(self, tensor: TensorLike) -> None:
        self.tensor: TensorWrapper = TensorWrapper(
            tensor.tensor if isinstance(tensor, DenseTensor) else tensor
        )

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


register_reader(DenseTensor, lambda dense, *read: signature([dense.tensor], *read)[0])


class ScaleMode(Enum):
    """The block of (L, M or N, K) that shares one factor. None stands for a whole extent."""

    TensorWise = (1, None, None)
    RowWise = (1, 1, None)
    Blockwise1x16 = (1, 1, 16)
    Blockwise1x32 = (1, 1, 32)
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
    """

    def __init__(
        self,
        quantized: TensorLike,
        scale: TensorLike,
        mode: ScaleMode | Block,
        swizzle: ScaleSwizzleMode = ScaleSwizzleMode.SwizzleNone,
    ) -> None:
        if not isinstance(swizzle, ScaleSwizzleMode):
            raise TypeError(f"`swizzle` must be a ScaleSwizzleMode, not {swizzle!r}")
        block = ScaleMode.block(mode)
        self.quantized, self.scale = DenseTensor(quantized), DenseTensor(scale)
        self.mode = mode if isinstance(mode, ScaleMode) else block
        self.swizzle = swizzle

    def __repr__(self) -> str:
        return f"ScaledOperand({self.quantized}, {self.scale}, {self.mode}, {self.swizzle})"

    @property
    def dtype(self) -> type[Numeric]:
        return self.quantized.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.quantized.shape

    @property
    def stride(self) -> tuple[int, ...]:
        return self.quantized.stride

    def tensors(self, name: str) -> dict[str, TensorWrapper]:
        return {name: self.quantized.tensor, f"{name}.scale": self.scale.tensor}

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
        *batch, rows, k = self.shape
        shape = (*batch, k, rows) if k_first else self.shape
        counts, scale = _block_counts(shape, self.mode, self.swizzle), self.scale.tensor
        if counts[0] > 1 and scale.numel() == counts[1] * counts[2]:
            counts = (1, *counts[1:])
        as_operand = (counts[0], counts[2], counts[1]) if k_first else counts
        is_unswizzled = self.swizzle is ScaleSwizzleMode.SwizzleNone  # Or its shape means nothing.
        is_like_operand = is_unswizzled and (1, 1, 1, *scale.shape)[-3:] == as_operand
        if scale.numel() != prod(counts):
            raise MisfitError(
                f"`{name}.scale` must have {prod(counts)} factors, {counts} as (L, rows, K), for "
                f"{self.mode} over shape {self.shape}, but its shape is {scale.shape}"
            )
        own = [mode for mode in zip(scale.shape, scale.stride) if mode[0] != 1]
        if len(own) <= 1 and sum(count > 1 for count in counts) <= 1:
            return scale.laid_out(counts, [own[0][1] if own else 1] * 3)
        is_contiguous = is_compact(scale.shape, scale.stride)
        is_square = k_first and counts[1] == counts[2] > 1
        if is_like_operand and is_contiguous and is_square:
            raise ValueError(
                f"`{name}.scale` is square and contiguous, so its blocks could be in either order; "
                "pass scale.mT if it is indexed by (N, K), or scale.mT.flatten() if by (K, N)"
            )
        if not is_like_operand:
            extents, wanted = [extent for extent, _ in own], [x for x in counts if x != 1]
            is_permuted = is_unswizzled and extents != wanted and sorted(extents) == sorted(wanted)
            if is_permuted or not is_contiguous:
                raise ValueError(
                    f"`{name}.scale` must be unswizzled and of shape {as_operand}, or contiguous "
                    f"and in the order of {counts}, but its shape is {scale.shape} and its strides "
                    f"are {scale.stride}"
                )
            return scale.laid_out(counts, row_major_strides(counts))
        l, first, second = (0, *scale.stride)[-3:]
        return scale.laid_out(counts, (l, second, first) if k_first else (l, first, second))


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
