"""The operations of one warp: `mma.sync`, `ldmatrix` and `stmatrix`."""

from .copy import (
    LdMatrix8x8x16bOp,
    LdMatrix8x16x8bOp,
    LdMatrix16x16x8bOp,
    StMatrix8x8x16bOp,
    StMatrix16x8x8bOp,
)
from .mma import MmaF16BF16Op, MmaFP8Op, MmaI8Op, MmaTF32Op

__all__ = [
    "LdMatrix8x8x16bOp",
    "LdMatrix8x16x8bOp",
    "LdMatrix16x16x8bOp",
    "MmaF16BF16Op",
    "MmaFP8Op",
    "MmaI8Op",
    "MmaTF32Op",
    "StMatrix8x8x16bOp",
    "StMatrix16x8x8bOp",
]
