"""Hopper's asynchronous MMA, which the four warps of a warpgroup issue together."""

from ..modes import OperandMajorMode
from .helpers import SmemLayoutAtomKind, commit_group, fence, make_smem_layout_atom, wait_group
from .mma import Field, MmaF8Op, MmaF16BF16Op, MmaI8Op, MmaOp, MmaTF32Op, OperandSource

__all__ = [
    "Field",
    "MmaF8Op",
    "MmaF16BF16Op",
    "MmaI8Op",
    "MmaOp",
    "MmaTF32Op",
    "OperandMajorMode",
    "OperandSource",
    "SmemLayoutAtomKind",
    "commit_group",
    "fence",
    "make_smem_layout_atom",
    "wait_group",
]
