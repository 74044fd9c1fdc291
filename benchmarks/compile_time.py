"""Times tracing and compiling the Hopper GEMM for run-time sizes. It needs NVRTC, but no GPU.

Run it as `python benchmarks/compile_time.py`. Each sample is the first compilation of a new
process. Imports are not counted, and nor is loading NVRTC's and the driver's libraries.
"""

import multiprocessing
import os
import tempfile
import time
from statistics import median

import warploom
from warploom import cute, runtime
from warploom.cute.runtime import make_fake_tensor
from warploom.kernels.gemm.sm90 import Sm90Config, Sm90Gemm
from warploom.runtime.nvrtc import nvrtc_version

SAMPLES = 5


def matrix():
    shape = cute.sym_int32(), cute.sym_int32(divisibility=8)
    strides = cute.sym_int64(divisibility=8), 1
    return make_fake_tensor(warploom.BFloat16, shape, strides, assumed_align=16)


def clocks():
    return time.perf_counter(), time.process_time()


def measure(cache):
    """Return the wall and CPU seconds of tracing, of making machine code, and of both."""
    os.environ["WARPLOOM_CACHE_DIR"] = cache
    nvrtc_version()
    runtime.gpu_count()
    with warploom.simulate(arch="sm_90a"):  # This only sets the target; nothing is run.
        start = clocks()
        compiled = cute.compile(Sm90Gemm(Sm90Config()), matrix(), matrix(), matrix(), 66)
        traced = clocks()
        assert compiled.host_source and all(kernel.cubin for kernel in compiled.kernels)
        end = clocks()
    spans = (start, traced), (traced, end), (start, end)
    return [after - before for span in spans for before, after in zip(*span)]


def main():
    samples = {"cold cache": [], "disk cache": []}
    for _ in range(SAMPLES):
        with tempfile.TemporaryDirectory() as cache:
            for rows in samples.values():
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    rows.append(pool.apply(measure, (cache,)))
    print(f"Median seconds of {SAMPLES}, as wall / CPU")
    print(f"{'':10}{'tracing':>16}{'machine code':>16}{'both':>16}")
    for name, rows in samples.items():
        medians = list(map(median, zip(*rows)))
        cells = [f"{wall:.3f} / {cpu:.3f}" for wall, cpu in zip(medians[::2], medians[1::2])]
        print(name + "".join(f"{cell:>16}" for cell in cells))


if __name__ == "__main__":
    main()
