import numpy as np
import pytest
from machine.support import aligned

from warploom import CompileError, Float32, cute
from warploom.cute import experimental

TILE = (4, 16)


@experimental.kernel
def add_one(source, target, space: cute.AddressSpace):
    thread, block = cute.arch.thread_idx()[0], cute.arch.block_idx()[:2]
    layout_tv = cute.make_layout(((4, 2), 4), stride=((8, 1), 2))
    src, dst = (
        experimental.partition(
            cute.local_tile(each, TILE, block), thread, layout_tv=layout_tv, tiler=(2, 16)
        )
        for each in (source, target)
    )
    whole = experimental.allocate(Float32, space, cute.make_layout((4, 2, 8)), alignment=16)
    own = whole[None, None, thread if space == cute.AddressSpace.smem else 0]
    atom = cute.make_copy_atom(cute.nvgpu.CopyUniversalOp(), Float32, num_bits_per_copy=128)
    experimental.copy(src, own, copy_atom=atom)
    own.store(own.load() + 1)
    experimental.copy(own, dst, copy_atom=atom)


@pytest.mark.parametrize("space", [cute.AddressSpace.rmem, cute.AddressSpace.smem])
def test_copies_keep_within_the_arguments(device, space):
    @experimental.jit
    def launch(source, target):
        views = [
            cute.make_tensor(x.iterator.align(16), cute.make_layout((5, 18), stride=(20, 1)))
            for x in (source, target)
        ]
        add_one(*views, space).launch(grid=(2, 2), block=8)

    source = aligned(np.arange(6 * 20, dtype="f4").reshape(6, 20))
    target = aligned(np.zeros_like(source))
    device.run(launch, source, target)
    assert (target == np.pad(source[:5, :18] + 1, ((0, 1), (0, 2)))).all()


def test_a_tensor_of_unknown_bounds_is_refused(simulator):
    @experimental.kernel
    def kernel(source):
        atom = cute.make_copy_atom(cute.nvgpu.CopyUniversalOp(), Float32)
        view = cute.make_tensor(source.iterator, 4)
        experimental.copy(view, cute.make_rmem_tensor(4, Float32), copy_atom=atom)

    @experimental.jit
    def launch(source):
        kernel(source).launch()

    with pytest.raises((CompileError, ValueError), match="are not known"):
        simulator.run(launch, np.zeros(4, "f4"))
