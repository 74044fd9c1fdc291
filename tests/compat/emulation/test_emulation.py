"""The emulation lasts for a whole process, so these start their own."""

import re
import subprocess
import sys
from pathlib import Path

PROGRAMS = [str(path) for path in Path(__file__).parent.glob("*_program.py")]
WITHOUT_BINDINGS = """
import sys
from importlib.machinery import PathFinder

find_spec = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name == "cuda" else find_spec(name, *rest)
sys.meta_path[:] = [f for f in sys.meta_path if "cuda" not in repr(f).lower()]
for name in [name for name in sys.modules if name.partition(".")[0] == "cuda"]:
    del sys.modules[name]

from warploom import compat

compat.emulate_cuda()
import cuda.bindings.driver as cu
import cuda.bindings.runtime as cudart

assert cu.__spec__.origin is None
status, address = cu.cuMemAlloc(8)
assert status is cu.CUresult.CUDA_SUCCESS and isinstance(address, cu.CUdeviceptr)
cu.cuMemcpyHtoD(address, b"warploom", 8)
back = bytearray(8)
cudart.cudaMemcpy(back, int(address), 8, cudart.cudaMemcpyKind.cudaMemcpyDeviceToHost)
print(back.decode(), int(cu.CUstream(5)), "torch" in sys.modules)
"""


def python(*words):
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_tests_for_a_gpu_pass_without_one():
    pytest = ["-m", "pytest", "-q", "-p", "no:cacheprovider", *PROGRAMS]
    summary = python("-m", "warploom", "run", "--simulate", *pytest).splitlines()[-1]
    assert int(re.search(r"(\d+) passed", summary)[1]) >= 30


def test_the_bindings_need_not_be_installed():
    assert python("-c", WITHOUT_BINDINGS) == "warploom 5 False\n"
