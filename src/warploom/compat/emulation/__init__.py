"""One simulated GPU behind PyTorch's "cuda" device and `cuda.bindings`."""

from __future__ import annotations

import os
from functools import cache
from importlib.util import find_spec
from types import ModuleType

from ... import runtime
from ...runtime import driver, simulated
from . import bindings, stand_ins, streams, triton
from .importing import after_import


@cache
def emulate_cuda() -> None:
    """Serve the program's CUDA calls on the CPU, for the rest of this process.

    Kernels run on the simulator, with the options of `runtime.simulate_by_default`. A real GPU is
    left alone. PyTorch and the bindings are adapted when they are imported, if they ever are.
    """
    if runtime.simulation() is None:
        runtime.simulate_by_default()
    driver.forgo_gpus()
    simulated.route_launches(streams.submit)
    if not (find_spec("cuda") and find_spec("cuda.bindings")):
        stand_ins.install()
    after_import("cuda.bindings.driver", bindings.serve_driver)
    after_import("cuda.bindings.runtime", bindings.serve_runtime)
    after_import("torch", _serve_torch)
    os.environ.setdefault("TRITON_INTERPRET", "1")
    after_import("triton.testing", triton.serve_testing)
    after_import("triton.runtime.autotuner", triton.serve_autotuner)
    after_import("jax", lambda jax: jax.config.update("jax_platforms", "cpu"))


def _serve_torch(torch: ModuleType) -> None:
    from . import torch_autograd, torch_cuda, torch_library, torch_tensors

    torch_tensors.install()
    torch_autograd.install()
    torch_library.install()
    torch_cuda.install()
    after_import("torch._dynamo", _serve_dynamo)


def _serve_dynamo(dynamo: ModuleType) -> None:
    from . import torch_compile

    torch_compile.install()
