"""Machine code as text, by NVIDIA's `nvdisasm`."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ..errors import CompileError


def _find_nvdisasm() -> str:
    toolkits = [os.environ.get(name) for name in ("CUDA_HOME", "CUDA_PATH")]
    wheels = [os.path.join(folder, "nvidia", "cu13") for folder in sys.path]
    folders = [os.path.join(root, "bin") for root in (*toolkits, *wheels) if root]
    found = shutil.which("nvdisasm", path=os.pathsep.join([*folders, *os.get_exec_path()]))
    if found is None:
        raise CompileError(
            "SASS is made by nvdisasm, which was not found",
            "run `pip install nvidia-cuda-nvdisasm`, or set CUDA_HOME to a CUDA Toolkit",
        )
    return found


def disassemble(cubin: bytes, options: Sequence[str]) -> str:
    """Return the SASS of a cubin. `options` are those of `nvdisasm`."""
    program = _find_nvdisasm()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.cubin")
        path.write_bytes(cubin)
        done = subprocess.run([program, *options, path], capture_output=True, text=True)
    if done.returncode:
        hint = "it must be from a release of CUDA that is as new as NVRTC"
        raise CompileError(f"{program} failed: {done.stderr.strip()}", hint)
    return done.stdout
