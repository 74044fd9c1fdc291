"""Running a plain function as a kernel of one block, for the tests of atoms."""

import numpy as np

import warploom as wl
from warploom import cute

REFUSED = (wl.CompileError, TypeError, ValueError)


def launch(device, body, *arrays, threads=1, blocks=1, dynamic=False, prepare=None):
    """Run `body(*tensors)` in one cluster, and return the compiled kernel.

    `prepare(*tensors)` runs on the host, and gives the arguments in their place.
    """

    @cute.kernel
    def kernel(arguments):
        body(*arguments)

    @cute.jit
    def host(*tensors):
        shape = (blocks, 1, 1)
        kernel(prepare(*tensors) if prepare else tensors).launch(shape, (threads, 1, 1), shape)

    return device.run(host, *arrays, dynamic=dynamic).kernels[0]


def numbers(*shape, dtype=np.float32):
    """Return small integers, the same ones for the same shape."""
    low = 0 if np.dtype(dtype).kind == "u" else -4
    return np.random.default_rng(shape).integers(low, 5, shape).astype(dtype)


def shared_tensor(dtype, layout):
    """Allocate a tensor. A composed layout's swizzle goes on the pointer."""
    pointer = cute.arch.alloc_smem(dtype, cute.cosize(layout), 1024)
    if isinstance(layout, cute.ComposedLayout):
        pointer, layout = cute.recast_ptr(pointer, layout.inner), layout.outer
    return cute.make_tensor(pointer, layout)


@cute.jit
def expecting(count):
    """Return an mbarrier, ready in the whole cluster, whose first phase takes `count` bytes."""
    barrier = cute.arch.alloc_smem(wl.Int64, 1)
    if cute.arch.thread_idx()[0] == 0:
        cute.arch.mbarrier_init(barrier, 1)
        cute.arch.mbarrier_init_fence()
        cute.arch.mbarrier_arrive_and_expect_tx(barrier, count)
    cluster_sync()
    return barrier


def cluster_sync():
    cute.arch.cluster_arrive()
    cute.arch.cluster_wait()
