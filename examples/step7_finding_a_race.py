"""Step 7: finding a race, and then a bank conflict.

A kernel with a race may give the right numbers for months. The simulator doesn't wait for bad
luck: it tracks what orders each pair of accesses, and stops at the first pair that nothing does.

To check a whole program under several schedules of its warps, and write a timeline of what led to
a fault, which ui.perfetto.dev opens: warploom check --trace trace.json program.py
"""

import numpy as np
from placement import on_device

import warploom
from warploom import Constexpr, Float32, cute, utils
from warploom.simulator import Traffic

SIDE = 32


@cute.kernel
def transpose_kernel(source, target, has_barrier: Constexpr, padding: Constexpr):
    x, y, _ = cute.arch.thread_idx()
    layout = cute.make_layout((SIDE, SIDE), stride=(SIDE + padding, 1))
    tile = utils.SmemAllocator().allocate_tensor(Float32, layout)
    tile[y, x] = source[y, x]
    if has_barrier:  # An `if` on a constant is decided while tracing.
        cute.arch.sync_threads()
    target[y, x] = tile[x, y]  # Another warp wrote this element.


@cute.jit
def transpose(source, target, has_barrier: Constexpr, padding: Constexpr):
    transpose_kernel(source, target, has_barrier, padding).launch(block=(SIDE, SIDE))


def main():
    source = np.arange(SIDE * SIDE, dtype=np.float32).reshape(SIDE, SIDE)
    target = np.zeros_like(source)

    try:
        with warploom.simulate():
            transpose(source, target, has_barrier=False, padding=0)
    except warploom.RaceError as error:
        print(f"Without the barrier, the simulator says:\n{error}")
    else:
        raise AssertionError("the simulator missed the race")

    # With the barrier the kernel is right, but slow: a column of the tile lies in one bank of
    # shared memory. The simulator can count that too. One element of padding mends it.
    for padding in (0, 1):
        traffic = Traffic()
        with warploom.simulate(traffic=traffic):
            transpose(source, target, has_barrier=True, padding=padding)
        print(f"\nWith the barrier, and a padding of {padding}:\n{traffic}")

    target[...] = 0
    print()
    with on_device(source, target) as tensors:
        transpose(*tensors, has_barrier=True, padding=1)
    np.testing.assert_array_equal(target, source.T)
    print("The mended kernel is right.")


if __name__ == "__main__":
    main()
