"""Running a function of arrays as a kernel, and barriers for it."""

import numpy as np

from warploom import AddressSpace, Array, Int64, cute
from warploom.experimental import cuda
from warploom.experimental import primitives as prims

LANES = np.arange(32)


def run(device, body, *arrays, block=32, blocks=1):
    """Run `body` in one cluster. Each matrix but the last is passed as a map of 4 x 8 boxes."""
    kernel = cute.kernel(body)

    @cute.jit
    def launch(*tensors):
        maps = [cuda.create_tensor_map_tiled_from_view(tensor, (4, 8)) for tensor in tensors[:-1]]
        kernel(*maps, tensors[-1]).launch(grid=blocks, block=block, cluster=blocks)

    return device.run(launch, *arrays)


def shared(dtype, shape, **options):
    return Array(dtype, shape, space=AddressSpace.smem, **options)


def meet_cluster():
    prims.barrier_cluster_arrive()
    prims.barrier_cluster_wait()


@cute.jit
def new_barrier(count):
    barrier = shared(Int64, 1)
    if prims.elect_sync():
        prims.mbarrier_init(barrier, count)
    prims.fence_mbarrier_init()
    meet_cluster()
    return barrier


@cute.jit
def wait(barrier):
    while not prims.mbarrier_try_wait_parity(barrier, 0, time_limit=10_000_000):
        pass


def run_on(device, body, *arrays, block=32):
    """Run `body` in one block, on the arrays themselves."""
    kernel = cute.kernel(body)

    @cute.jit
    def launch(*tensors):
        kernel(*tensors).launch(block=block)

    return device.run(launch, *arrays)
