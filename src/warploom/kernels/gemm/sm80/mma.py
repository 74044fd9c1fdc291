"""One warp's MMAs, a step along K at a time. Accumulators are (4, blocks of rows, of columns)."""

from __future__ import annotations

from typing import Protocol

from warploom import Float32, Int32, Numeric, TFloat32, cute
from warploom.cute.nvgpu import warp

from ...common.tensors import SWIZZLE_BYTES, is_fp8
from ..dtypes import TENSOR_CORE_DTYPES, AccDtypes
from .fma import FmaMma
from .loader import StageLoader

#: Float32 keeps all its bits, without the tensor cores.
DTYPES: AccDtypes = TENSOR_CORE_DTYPES | {(Float32, Float32): Float32}
_MMA_K_BYTES = 32


class WarpMma(Protocol):
    """Multiplies a warp's part of a stage, in `steps` along K of which `unroll` go together."""

    acc_dtype: type[Numeric]
    steps: int
    unroll: int

    def start(self, a: cute.Tensor, b: cute.Tensor) -> None:
        """Take this warp's rows of the stages of A and B."""

    def multiply(self, stage: Int32, step: Int32, acc: cute.Tensor) -> None:
        """Add the product of one step of a stage to `acc`."""

    def finish(self, acc: cute.Tensor) -> None:
        """Leave `acc` in the layout of `fragments`. Every thread of the CTA calls this."""


def mma_for(a: StageLoader, b: StageLoader) -> WarpMma:
    """Return what multiplies the stages of two loaders, or refuse their types."""
    if (a.dtype, b.dtype) not in DTYPES:
        pairs = ", ".join(f"{left} by {right}" for left, right in DTYPES)
        raise TypeError(f"the sm_80 GEMM can't multiply {a.dtype} by {b.dtype}; only {pairs}")
    return FmaMma(a, b) if a.dtype is Float32 else TensorCoreMma(a, b)


class TensorCoreMma:
    """Multiplies by `mma.sync`."""

    def __init__(self, a: StageLoader, b: StageLoader) -> None:
        self.acc_dtype, self._k = DTYPES[a.dtype, b.dtype], _MMA_K_BYTES // a.dtype.bytes
        self.steps = SWIZZLE_BYTES // _MMA_K_BYTES
        # Hopper widens FP8 fragments to 16 bits, which leaves no registers to load ahead in.
        self.unroll = 1 if is_fp8(a.dtype) else self.steps
        operation = _operation(a.dtype, b.dtype, (16, 8, self._k))
        self._mma = cute.make_tiled_mma(operation, permutation_mnk=(16, 16, self._k))
        of_a, of_b = (_fragment_load(x.dtype, x.is_transposed) for x in (a, b))
        self._copies = (
            cute.make_tiled_copy_A(of_a, self._mma),
            cute.make_tiled_copy_B(of_b, self._mma),
        )

    def start(self, a: cute.Tensor, b: cute.Tensor) -> None:
        lane, mma = cute.arch.lane_idx(), self._mma
        shapes = (
            mma.partition_shape_A((cute.size(a, [0]), self._k)),
            mma.partition_shape_B((cute.size(b, [0]), self._k)),
        )
        self._fragments = mma.make_fragment_A(shapes[0]), mma.make_fragment_B(shapes[1])
        self._smem = tuple(
            copy.get_slice(lane).partition_S(smem) for copy, smem in zip(self._copies, (a, b))
        )

    def multiply(self, stage: Int32, step: Int32, acc: cute.Tensor) -> None:
        for copy, smem, fragment in zip(self._copies, self._smem, self._fragments):
            cute.copy(copy, smem[None, None, step, stage], copy.retile(fragment)[None, None, 0])
        cute.gemm(self._mma, acc, *self._fragments, acc)

    def finish(self, acc: cute.Tensor) -> None:
        """Do nothing: `mma.sync` has that layout."""


def _fragment_load(dtype: type[Numeric], is_transposed: bool) -> cute.CopyAtom:
    if is_transposed and dtype.width == 32:  # ldmatrix transposes only 16-bit elements.
        return cute.make_copy_atom(cute.nvgpu.CopyUniversalOp(), dtype, num_bits_per_copy=32)
    return cute.make_copy_atom(warp.LdMatrix8x8x16bOp(is_transposed, 4), dtype)


def _operation(a: type[Numeric], b: type[Numeric], shape: tuple[int, int, int]) -> cute.MmaOp:
    if a.is_integer:
        return warp.MmaI8Op(a, b, Int32, shape)
    if a is TFloat32:
        return warp.MmaTF32Op(shape)
    if is_fp8(a):
        return warp.MmaFP8Op(a, Float32, shape, b)
    return warp.MmaF16BF16Op(a, Float32, shape)
