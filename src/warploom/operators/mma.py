"""The matrix instructions that an operator's design can name."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..frontend.numeric import Int8, Uint8
from ..kernels.gemm.dtypes import MIXED_DTYPES
from .arch import TargetSm

if TYPE_CHECKING:
    from .metadata import DesignMetadata, OperandsMetadata

__all__ = [
    "AmpereMma", "BlackwellTcgen05Mma", "BlackwellTcgen05MmaSparse", "HopperWgmma",
    "MmaInstruction",
]  # fmt: skip

_K_BITS = 256  # What one dense instruction takes from each row, on every architecture.


def _types(operands: OperandsMetadata | None, names: tuple[str, ...] = ("A", "B")) -> list[Any]:
    named = [getattr(operands, name, None) for name in names]
    return [getattr(x, "quantized", x).dtype for x in named if x is not None]


def _widest_input(operands: OperandsMetadata) -> int:
    types = _types(operands)
    if not types:
        raise TypeError(f"{type(operands).__name__} has no operands A and B to multiply")
    return int(max(dtype.width for dtype in types))


class MmaInstruction:
    """An instruction that multiplies matrices. Its subclasses are used as they are."""

    @staticmethod
    def supported_targets(
        design: DesignMetadata | None = None, operands: OperandsMetadata | None = None
    ) -> list[TargetSm]:
        """Return the earliest target of each family that has the instruction for these operands."""
        raise NotImplementedError("MmaInstruction is abstract, and its subclasses know the targets")

    @staticmethod
    def shape_k(operands: OperandsMetadata) -> int:
        """Return the K of one instruction."""
        return _K_BITS // _widest_input(operands)


class AmpereMma(MmaInstruction):
    """`mma.sync`, which one warp runs."""

    @staticmethod
    def supported_targets(
        design: DesignMetadata | None = None, operands: OperandsMetadata | None = None
    ) -> list[TargetSm]:
        inputs = _types(operands)
        if len(inputs) == 2 and (*inputs,) in MIXED_DTYPES:  # The narrow one is widened first.
            inputs = []
        types = inputs + _types(operands, ("out",))  # The conversions to FP8 came with its MMA.
        has_fp8 = any(dtype.is_float and dtype.width == 8 for dtype in types)
        return [TargetSm(89 if has_fp8 else 80)]


class HopperWgmma(MmaInstruction):
    """`wgmma`, which a warpgroup runs."""

    @staticmethod
    def supported_targets(
        design: DesignMetadata | None = None, operands: OperandsMetadata | None = None
    ) -> list[TargetSm]:
        return [TargetSm("90a")]


class BlackwellTcgen05Mma(MmaInstruction):
    """`tcgen05.mma`, whose accumulators are in TMEM."""

    @staticmethod
    def supported_targets(
        design: DesignMetadata | None = None, operands: OperandsMetadata | None = None
    ) -> list[TargetSm]:
        has_integers = bool({Int8, Uint8} & set(_types(operands)))
        return list(map(TargetSm, ("100a", "110a") if has_integers else ("100f", "110f")))

    @staticmethod
    def shape_k(operands: OperandsMetadata) -> int:
        width = _widest_input(operands)
        # Narrow values take a byte each, except for scaled 4-bit ones on both sides.
        is_packed = width == 4 and hasattr(getattr(operands, "A", None), "scale")
        return _K_BITS // (width if is_packed else max(width, 8))


class BlackwellTcgen05MmaSparse(MmaInstruction):
    """`tcgen05.mma.sp`, for an A of which half is zeros."""

    @staticmethod
    def supported_targets(
        design: DesignMetadata | None = None, operands: OperandsMetadata | None = None
    ) -> list[TargetSm]:
        if {dtype.width for dtype in _types(operands)} == {4}:
            return list(map(TargetSm, ("100a", "103a", "110a")))
        return BlackwellTcgen05Mma.supported_targets(design, operands)

    @staticmethod
    def shape_k(operands: OperandsMetadata) -> int:
        return 2 * BlackwellTcgen05Mma.shape_k(operands)
