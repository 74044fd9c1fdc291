"""Step 3: a tiled copy.

Memory is fastest when each thread moves 16 bytes at once, next to those of its neighbours. A copy
atom is that one instruction. A tiled copy repeats it over a CTA's threads, and works out from
the layouts which elements are whose, so the kernel has no index arithmetic.
"""

import numpy as np
from placement import on_device

import warploom
from warploom import Boolean, Float16, cute
from warploom.cute.runtime import from_dlpack

TILE = (32, 64)


@cute.kernel
def double_kernel(tiled_copy: cute.TiledCopy, source: cute.Tensor, target: cute.Tensor):
    cta_m, cta_n, _ = cute.arch.block_idx()
    mine = tiled_copy.get_slice(cute.arch.thread_idx()[0])

    def share_of(matrix):
        """The CTA takes a tile, and the thread a part of that: (vector, rows, columns)."""
        return mine.partition_S(cute.local_tile(matrix, TILE, (cta_m, cta_n)))

    # The last tiles hang over the edge. An identity tensor holds each element's own coordinate,
    # so cutting it in the same way tells which of this thread's vectors are inside.
    where = share_of(cute.make_identity_tensor(source.shape))[0, None, None]
    is_inside = cute.make_rmem_tensor(where.shape, Boolean)
    for i in warploom.range_constexpr(cute.size(where)):  # This loop is unrolled while tracing.
        is_inside[i] = cute.elem_less(where[i], source.shape)

    registers = cute.make_fragment_like(share_of(source))
    cute.copy(tiled_copy, share_of(source), registers, pred=is_inside)
    registers.store(registers.load() * 2)  # load() gives a value that computes like an array.
    cute.copy(tiled_copy, registers, share_of(target), pred=is_inside)


@cute.jit
def double(source: cute.Tensor, target: cute.Tensor):
    atom = cute.make_copy_atom(cute.nvgpu.CopyUniversalOp(), Float16, num_bits_per_copy=128)
    threads = cute.make_layout((16, 8), stride=(8, 1))  # Eight neighbouring threads along a row,
    values = cute.make_layout((1, 8))  # with eight neighbouring elements each.
    tiled_copy = cute.make_tiled_copy_tv(atom, threads, values)
    grid = cute.ceil_div(source.shape, TILE)
    double_kernel(tiled_copy, source, target).launch(grid=grid, block=cute.size(threads))


def main():
    source = np.random.default_rng(0).standard_normal((100, 200)).astype(np.float16)
    target = np.zeros_like(source)
    with on_device(source, target) as tensors:
        # A 16-byte access must be aligned. from_dlpack compiles in the alignment, the shape and
        # the strides, so that this can be proved; each call checks that they still hold.
        double(*[from_dlpack(tensor, assumed_align=16) for tensor in tensors])
    np.testing.assert_array_equal(target, source * 2)
    print("Every element was doubled.")


if __name__ == "__main__":
    main()
