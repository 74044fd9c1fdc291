"""One warp's product, a step along K at a time. Sums are (4, pieces down, groups across)."""

from __future__ import annotations

from typing import Any

from warploom import Int32, TFloat32, cute
from warploom.cute.nvgpu import warp

from .config import TILE_K_BYTES
from .constraints import Product

_MMA_K_BYTES = 32
_FMA_DEPTH = 4  # What one load from shared memory brings of a row.


class TensorCoreMultiplier:
    """Multiplies by `mma.sync`, with fragments from `ldmatrix`. Make it on the host."""

    def __init__(self, product: Product, transposed: tuple[bool, bool]) -> None:
        self._depth = _MMA_K_BYTES // product.a.bytes
        self.steps = TILE_K_BYTES // _MMA_K_BYTES
        # Hopper widens FP8 fragments to 16 bits, which leaves no registers to load ahead in.
        self.unroll = 1 if product.is_fp8 else self.steps
        operation = _operation(product, (16, 8, self._depth))
        self._mma = cute.make_tiled_mma(operation, permutation_mnk=(16, 16, self._depth))
        of_a, of_b = (
            cute.make_copy_atom(warp.LdMatrix8x8x16bOp(is_transposed, 4), dtype)
            for dtype, is_transposed in zip((product.a, product.b), transposed)
        )
        self._copies = (
            cute.make_tiled_copy_A(of_a, self._mma),
            cute.make_tiled_copy_B(of_b, self._mma),
        )

    def start(self, a: cute.Tensor, b: cute.Tensor) -> None:
        """Take this warp's rows of the two rings."""
        lane, mma = cute.arch.lane_idx(), self._mma
        shapes = (
            mma.partition_shape_A((cute.size(a, [0]), self._depth)),
            mma.partition_shape_B((cute.size(b, [0]), self._depth)),
        )
        self._fragments = mma.make_fragment_A(shapes[0]), mma.make_fragment_B(shapes[1])
        self._rings = tuple(
            copy.get_slice(lane).partition_S(ring) for copy, ring in zip(self._copies, (a, b))
        )

    def multiply(self, stage: Int32, step: Int32, sums: cute.Tensor) -> None:
        """Add the product of one of a stage's `steps` to the sums."""
        for copy, ring, fragment in zip(self._copies, self._rings, self._fragments):
            cute.copy(copy, ring[None, None, step, stage], copy.retile(fragment)[None, None, 0])
        cute.gemm(self._mma, sums, *self._fragments, sums)


def _operation(product: Product, shape: tuple[int, int, int]) -> Any:
    a, b, sums = product
    if a.is_integer:
        return warp.MmaI8Op(a, b, sums, shape)
    if a is TFloat32:
        return warp.MmaTF32Op(shape)
    return warp.MmaFP8Op(a, sums, shape, b) if a.width == 8 else warp.MmaF16BF16Op(a, sums, shape)


class FmaMultiplier:
    """Multiplies in true FP32. Each thread has the sums that the tensor cores would give it."""

    steps, unroll = TILE_K_BYTES // (4 * _FMA_DEPTH), 1

    def start(self, a: cute.Tensor, b: cute.Tensor) -> None:
        """Take this warp's rows of the two rings."""
        row, pair = divmod(cute.arch.lane_idx(), 4)
        rows = cute.flat_divide(a, (8, _FMA_DEPTH))[row, None, None, None, None]
        self._a = cute.group_modes(rows, 0, 2)
        columns = cute.flat_divide(b, (cute.make_layout((2, 4)), _FMA_DEPTH))
        self._b = cute.group_modes(columns[(None, pair), None, None, None, None], 0, 3)

    def multiply(self, stage: Int32, step: Int32, sums: cute.Tensor) -> None:
        """Add the product of one of a stage's `steps` to the sums."""
        _, down, across = sums.shape
        a = self._a[None, step, stage].load().reshape((_FMA_DEPTH, 2, down))
        b = self._b[None, step, stage].load().reshape((2, _FMA_DEPTH, across))
        total = sums.load().reshape((2, 2, down, across))
        for k in range(_FMA_DEPTH):
            of_rows = a[k, None, None].reshape((1, 2, down, 1))
            total = cute.math.fma(of_rows, b[None, k, None].reshape((2, 1, 1, across)), total)
        sums.store(total)
