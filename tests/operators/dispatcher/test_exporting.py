"""An exported operator takes its own operands, and launches what `run` does."""

import ctypes
import runpy
import subprocess
from pathlib import Path

import numpy as np
import pytest
from products import integers, wide
from runtime.c_driver import (
    LINKING,
    CDriver,
    CFunction,
    Refused,
    cc,
    forwarder,
    parameter_sizes,
    taken,
)
from runtime.fake_driver import CudaArray
from runtime.programs import empty

from warploom import Float16, Float32, cute
from warploom import operators as ops
from warploom.runtime.export.files import Export
from warploom.runtime.export.toolchain import HostTarget

EXAMPLES = Path(__file__).parents[3] / "examples"
HALF = np.float16


@pytest.fixture
def cache_folder():
    """The session's cache will do."""


@pytest.fixture
def example():
    return runpy.run_path(str(EXAMPLES / "export_gemm.py"))


def loaded(operator, args, folder, **options):
    """Under the simulator, exporting compiles nothing."""
    operator.compile(args).export_to_c(
        object_file_path=folder / "f.o", function_name="f", **options
    )
    return cute.runtime.load_module(folder / "f.o").f


def test_the_c_program_links_and_hands_the_driver_what_python_does(gpu, example, tmp_path):
    m, n, k = 200, example["N"], example["K"]
    operator, c = example["export"](tmp_path), CDriver(gpu, tmp_path)
    sources = [example["PROGRAM"], f"-I{tmp_path}", tmp_path / "gemm.o", "-Wall", "-Werror"]
    cc(*sources, forwarder(), *LINKING, "-o", tmp_path / "call_gemm")
    usage = subprocess.run([tmp_path / "call_gemm"], capture_output=True, check=False)
    assert b"give the number of rows" in usage.stderr

    function = cute.runtime.load_module(tmp_path / "gemm.o").gemm
    gpu.parameter_sizes = parameter_sizes(function.plan)
    (tmp_path / "inputs").write_bytes(bytes(2 * m * k + 2 * n * k + 4 * n))
    fopen = ctypes.CDLL(None).fopen
    fopen.restype = ctypes.c_void_p
    files = [fopen(bytes(tmp_path / "inputs"), b"rb"), fopen(bytes(tmp_path / "result"), b"wb")]
    c.link(*sources).multiply(m, *map(ctypes.c_void_p, files))
    in_c = taken(gpu)

    # Python is given the very memory that the program allocated.
    layouts = (
        np.zeros((m, k), HALF),
        np.zeros((n, k), HALF).T,
        np.zeros(n, "f4"),
        np.zeros((m, n), HALF),
    )
    arrays = list(map(CudaArray, gpu._allocations, layouts))
    operator.run(example["arguments"](*arrays))
    assert taken(gpu) == in_c != []
    function(*arrays, 0.125)
    assert taken(gpu) == in_c


@pytest.mark.gpu
@pytest.mark.parametrize("m", [1, 1000])
def test_the_c_program_gives_pythons_bits(example, tmp_path, m):
    example["compare"](example["export"](tmp_path), tmp_path, m)


def test_only_m_may_change(simulator, tmp_path):
    def layer(accum, residual, column, alpha):
        D = alpha * accum + residual * column
        return D

    def operands(m):
        shapes = (m, 16), (16, 16), (m, 16), (m, 1)
        return [
            *[integers(x, HALF, seed=at) for at, x in enumerate(shapes)],
            np.zeros((m, 16), HALF),
        ]

    a, b, residual, column, d = operands(16)  # No size can be told from another.
    fused = ops.EpilogueArguments(layer, residual=residual, column=column, alpha=1.0, D=d)
    args = ops.GemmArguments(a, b, d, Float32, epilogue=fused)
    function = loaded(ops.get_operators(args, target_sm="80")[0], args, tmp_path)

    a, b, residual, column, d = operands(40)
    function(A=a, B=b, residual=residual, column=column, D=d, alpha=2.0)
    assert (d == 2 * wide(a) @ wide(b) + residual * column).all()
    with pytest.raises(
        ValueError, match=r"`column.shape\[0\]` is 8, but must equal `A.shape\[0\]`"
    ):
        function(a, b, residual, column[:8], d, 2.0)
    with pytest.raises(ValueError, match=r"`B.shape\[0\]` was compiled in as 16"):
        function(a, b[:8], residual, column, d, 2.0)


def test_a_workspace_is_one_argument_and_fixes_every_size(simulator, tmp_path):
    def layer(accum):
        D = accum
        totals = sum(D, dim=-1)
        return D, totals

    a, b = integers((8, 16), HALF), integers((16, 8), HALF, seed=1)
    d, totals = np.zeros((8, 8), HALF), np.zeros(8, np.float32)
    fused = ops.EpilogueArguments(layer, D=d, totals=totals)
    args = ops.GemmArguments(a, b, d, Float32, epilogue=fused)
    operator = ops.get_operators(args, target_sm="80")[0]
    function = loaded(operator, args, tmp_path)
    workspace = np.zeros(operator.get_workspace_size(args).size_bytes, np.uint8)
    function(A=a, B=b, D=d, totals=totals, workspace=workspace)
    assert (totals == (wide(a) @ wide(b)).sum(1)).all()
    with pytest.raises(ValueError, match=r"`A.shape\[0\]` was compiled in as 8"):
        function(A=a[:4], B=b, D=d[:4], totals=totals[:4], workspace=workspace)
    with pytest.raises(ValueError, match=r"`workspace.shape\[0\]` was compiled in"):
        function(A=a, B=b, D=d, totals=totals, workspace=workspace[:-1])


def test_a_symbolic_size_that_would_be_compiled_in_is_refused(simulator, tmp_path):
    m, k = cute.sym_int(), cute.sym_int(divisibility=8)
    a, b, out = (
        cute.runtime.make_fake_compact_tensor(Float16, x, stride_order=(1, 0), assumed_align=16)
        for x in ((m, k), (k, 64), (m, 64))
    )
    args = ops.GemmArguments(a, b, out, Float32)
    with pytest.raises(ValueError, match="`A` has a symbolic size"):
        loaded(ops.get_operators(args, target_sm="80")[0], args, tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_kernel_whose_ctas_wait_for_each_other_needs_its_sms(gpu, tmp_path):
    program = empty()
    interface = {"specs": {}, "parameters": [], "signatures": [[]], "omittable": [], "result": None}
    export = Export(program, interface, [], HostTarget(), least_sm_count=133)
    export.write_with_header(tmp_path, "f", "f")
    with pytest.raises(ValueError, match=r"exported for 133 SMs, but cuda:0 .* has 132"):
        cute.runtime.load_module(tmp_path / "f.o").f()
    c = CDriver(gpu, tmp_path)
    with pytest.raises(Refused, match="exported for 133 SMs, but cuda:1 has 132"):
        CFunction(c.link(tmp_path / "f.o"))
    c.sm_count = 133
    CFunction(c.link(tmp_path / "f.o"))()
    assert len(gpu.launches) == 1
