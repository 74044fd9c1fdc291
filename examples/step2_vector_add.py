"""Step 2: a vector add.

A `@cute.kernel` is what each thread does, and a `@cute.jit` function launches it. Both are run
once, with stand-ins for the data, to record what they do; that is called tracing. The record
becomes CUDA C++ for a GPU, or runs on the simulator.
"""

import numpy as np
from placement import on_device

import warploom
from warploom import cute


@cute.kernel
def add_kernel(a: cute.Tensor, b: cute.Tensor, out: cute.Tensor):
    thread, _, _ = cute.arch.thread_idx()
    cta, _, _ = cute.arch.block_idx()  # A CTA is a thread block.
    threads, _, _ = cute.arch.block_dim()
    i = cta * threads + thread

    # Python's print runs once, while tracing, and shows what is not known yet as `?`.
    print(f"While tracing: the layout of a is {a.layout}.")

    # An `if` on a run-time value becomes a branch. The last CTA has threads to spare.
    if i < cute.size(out):
        out[i] = a[i] + b[i]
        if i == 7:
            cute.printf(f"While running: {a[i]:.1f} + {b[i]:.1f} = {out[i]:.1f}")


@cute.jit
def add(a: cute.Tensor, b: cute.Tensor, out: cute.Tensor, threads: warploom.Constexpr = 128):
    # `threads` is compiled in. The vectors' length is not, so one compilation serves every length.
    ctas = cute.ceil_div(cute.size(out), threads)
    add_kernel(a, b, out).launch(grid=ctas, block=threads)


def main():
    for length in (1000, 77):
        a = np.arange(length, dtype=np.float32)
        b, out = a * 2, np.zeros_like(a)
        with on_device(a, b, out) as tensors:
            add(*tensors)
        np.testing.assert_array_equal(out, a + b)
        print(f"All {length} sums are right.")

    # The first call compiled `add`. cute.compile does only that, and shows what it made.
    compiled = cute.compile(add, a, b, out)
    print(compiled.cuda, compiled.summary, sep="\n")


if __name__ == "__main__":
    main()
