"""Times the GEMM as tasks beside the one written by hand, on a Hopper GPU."""

import runpy
from functools import partial
from pathlib import Path

import torch

from warploom import cute, utils
from warploom.cute.runtime import from_dlpack
from warploom.kernels.gemm.sm90 import Sm90Gemm
from warploom.testing import timing

BareGemm = runpy.run_path(str(Path(__file__).parents[1] / "examples/hopper_gemm.py"))["BareGemm"]
SHAPES = [(4096,) * 3, (8192,) * 3, (4096, 6144, 4096), (4096, 28672, 4096), (4096, 4096, 14336)]


def matrix(rows, columns):
    tensor = from_dlpack(torch.randn(rows, columns, device="cuda", dtype=torch.bfloat16), 16)
    return tensor.mark_compact_shape_dynamic(0).mark_compact_shape_dynamic(1, divisibility=8)


def main():
    clusters = utils.HardwareInfo().get_max_active_clusters(2)
    gemms = [cute.compile(kind(), *[matrix(8, 8)] * 3, 1) for kind in (BareGemm, Sm90Gemm)]
    print(torch.cuda.get_device_name())
    for m, n, k in SHAPES:
        sets = [(matrix(m, k), matrix(n, k), matrix(m, n), clusters) for _ in range(2)]
        graphs = [timing.capture([partial(gemm, *each) for each in sets]) for gemm in gemms]
        bare, tasks = timing.burst(graphs)
        print(f"{m}x{n}x{k}: by hand {bare:.1f} us, as tasks {tasks:.1f} us, {tasks / bare:.3f}")


if __name__ == "__main__":
    main()
