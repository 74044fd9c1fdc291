"""One warp's MMAs, a step along K at a time. Accumulators are (4, blocks of rows, of columns)."""

from __future__ import annotations

from typing import Protocol

from warploom import Float32, Int32, Numeric, TFloat32, cute
from warploom.cute.nvgpu import warp

from ...common.tensors import SWIZZLE_BYTES, Index, is_fp8
from ..dtypes import TENSOR_CORE_DTYPES, AccDtypes
from .loader import CpAsyncLoader

#: Float32 keeps all its bits: see `FmaMma`, and `split_fp32`.
DTYPES: AccDtypes = TENSOR_CORE_DTYPES | {(Float32, Float32): Float32}
_MMA_K_BYTES = 32
_FMA_K = 4  # What one load from shared memory brings of a row.


class WarpMma(Protocol):
    """Multiplies a warp's part of a stage, in `steps` along K of which `unroll` go together."""

    acc_dtype: type[Numeric]
    steps: int
    unroll: int

    def start(self, a: cute.Tensor, b: cute.Tensor) -> None:
        """Take this warp's rows of the stages of A and B."""

    def multiply(self, stage: Int32, step: Int32, acc: cute.Tensor) -> None:
        """Add the product of one step of a stage to `acc`."""


def mma_for(a: CpAsyncLoader, b: CpAsyncLoader) -> WarpMma:
    """Return what multiplies the stages of two loaders, or refuse their types."""
    if (a.dtype, b.dtype) not in DTYPES:
        pairs = ", ".join(f"{left} by {right}" for left, right in DTYPES)
        raise TypeError(f"the sm_80 GEMM can't multiply {a.dtype} by {b.dtype}; only {pairs}")
    return FmaMma() if a.dtype is Float32 else TensorCoreMma(a, b)


class TensorCoreMma:
    """Multiplies by `mma.sync`. With `read_as`, the elements are taken to be of that type."""

    def __init__(
        self, a: CpAsyncLoader, b: CpAsyncLoader, read_as: type[Numeric] | None = None
    ) -> None:
        types = read_as or a.dtype, read_as or b.dtype
        self.acc_dtype, self._k = DTYPES[a.dtype, b.dtype], _MMA_K_BYTES // a.dtype.bytes
        self.steps = SWIZZLE_BYTES // _MMA_K_BYTES
        # Hopper widens FP8 fragments to 16 bits, which leaves no registers to load ahead in.
        self.unroll = 1 if is_fp8(a.dtype) else self.steps
        operation = _operation(*types, (16, 8, self._k))
        self._mma = cute.make_tiled_mma(operation, permutation_mnk=(16, 16, self._k))
        of_a, of_b = map(_fragment_load, types, (a.is_transposed, b.is_transposed))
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
        cute.gemm(self._mma, acc, self._load(0, stage, step), self._load(1, stage, step), acc)

    def _load(self, operand: int, stage: Int32, step: Index) -> cute.Tensor:
        copy, smem, fragment = self._copies[operand], self._smem[operand], self._fragments[operand]
        cute.copy(copy, smem[None, None, step, stage], copy.retile(fragment)[None, None, 0])
        return fragment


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


class FmaMma:
    """Multiplies in true FP32. Each thread has the accumulators that `mma.sync` would give it."""

    acc_dtype: type[Numeric] = Float32
    steps, unroll = SWIZZLE_BYTES // (4 * _FMA_K), 1

    def start(self, a: cute.Tensor, b: cute.Tensor) -> None:
        row, pair = divmod(cute.arch.lane_idx(), 4)
        rows = cute.flat_divide(a, (8, _FMA_K))[row, None, None, None, None]
        self._a = cute.group_modes(rows, 0, 2)
        columns = cute.flat_divide(b, (cute.make_layout((2, 4)), _FMA_K))
        self._b = cute.group_modes(columns[(None, pair), None, None, None, None], 0, 3)

    def multiply(self, stage: Int32, step: Int32, acc: cute.Tensor) -> None:
        _, mma_m, mma_n = acc.shape
        a = self._a[None, step, stage].load().reshape((_FMA_K, 2, mma_m))
        b = self._b[None, step, stage].load().reshape((2, _FMA_K, mma_n))
        total = acc.load().reshape((2, 2, mma_m, mma_n))
        for k in range(_FMA_K):
            of_rows = a[k, None, None].reshape((1, 2, mma_m, 1))
            total = cute.math.fma(of_rows, b[None, k, None].reshape((2, 1, 1, mma_n)), total)
        acc.store(total)
