"""One warpgroup's WGMMAs of 16-bit operands into FP32."""

from __future__ import annotations

from warploom import Float32, Numeric, cute
from warploom.cute.nvgpu import warpgroup
from warploom.utils import hopper_helpers

from ..common.fragments import WARPGROUP_ROWS


def make_mma(dtype: type[Numeric], columns: int, a: str, b: str) -> cute.TiledMma:
    """Return an MMA of 64 rows. `a` and `b` are major modes, "K" or "MN"; `a` may be "RMEM"."""
    major, source = warpgroup.OperandMajorMode, warpgroup.OperandSource
    a_major, a_source = (major.K, source.RMEM) if a == "RMEM" else (major[a], source.SMEM)
    return hopper_helpers.make_trivial_tiled_mma(
        dtype, dtype, a_major, major[b], Float32, (1, 1, 1), (WARPGROUP_ROWS, columns), a_source
    )


def issue(
    mma: cute.TiledMma, acc: cute.Tensor, a: cute.Tensor, b: cute.Tensor, accumulates: bool
) -> None:
    """Issue the WGMMAs of one GEMM, as a commit group of their own."""
    mma = mma.with_()
    mma.set(warpgroup.Field.ACCUMULATE, accumulates)
    warpgroup.fence()
    cute.gemm(mma, acc, a, b, acc)
    warpgroup.commit_group()
