"""What a beginner sees after a mistake: their own line, the cause, and the way out.

Each mistake is a few lines, put into a kernel, into host code or into plain Python. The last of
them is the one to blame, unless another ends in `# here`.
"""

import os
import re
import runpy
import subprocess
import sys
import textwrap
import traceback
from pathlib import Path
from typing import NamedTuple

import pytest

import warploom
from warploom import runtime

PACKAGE = Path(warploom.__file__).parent
PRELUDE = """\
import math
import numpy as np
import warploom
from warploom import Float16, Float32, cute, utils
from warploom.cute.nvgpu import CopyUniversalOp, warp
from warploom.cute.runtime import from_dlpack

@cute.kernel
def fill(v: cute.Tensor):
    v[cute.arch.thread_idx()[0]] = 1

@cute.jit
def launch_fill(v: cute.Tensor):
    fill(v).launch(grid=1, block=32)

a, v, table = np.ones((8, 8), np.float32), np.ones(32, np.float32), np.ones(4, np.float32)
"""
KERNEL = """
@cute.kernel
def kernel(a, v, n):
{}

@cute.jit
def launch(a, v, n):
    kernel(a, v, n).launch(grid=1, block=32)

launch(a, v, 4)
"""
HOST = "\n@cute.jit\ndef launch(a, v, n):\n{}\n\nlaunch(a, v, 4)\n"
PYTHON = "\nif True:\n{}\n"


class Mistake(NamedTuple):
    place: str
    lines: str
    cause: str
    way_out: str

    @property
    def blamed(self):
        lines = [line.strip() for line in self.lines.splitlines()]
        return next((line for line in lines if line.endswith("# here")), lines[-1])

    def write(self, folder):
        path = folder / "script.py"
        path.write_text(PRELUDE + self.place.format(textwrap.indent(self.lines, "    ")), "utf-8")
        return str(path)

    def check(self, shown):
        assert self.blamed in shown
        explanation = re.sub(r"(?m)^    .*\n", "", shown)  # Without the quoted source.
        assert self.cause in explanation
        assert self.way_out in explanation
        assert shown.count(str(PACKAGE)) <= 1
        assert len(shown.splitlines()) <= 20


def loop(items, body="pass"):
    return f"for i in {items}:  # here\n{textwrap.indent(body, '    ')}"


TOO_LONG = "unrolls into more than 32,768 iterations", "use a run-time loop"
TOO_LARGE = "can unroll at most 32,768", "only its own part"
HUGE = "whole = cute.make_tensor(v.iterator, (40960, 4096))\n"
REGISTERS = "r = cute.make_rmem_tensor(4, Float32)\n"
TILE = "cute.local_tile(v, (4,), (0,))"

# fmt: off
MISTAKES = [Mistake(*row) for row in [
    # What is known while compiling, and what only at run time.
    (KERNEL, loop("warploom.range_constexpr(n)"), "must be known while compiling", "use range"),
    (KERNEL, "if warploom.const_expr(n > 0): pass", "run-time value", "leave out const_expr"),
    (KERNEL, loop("reversed(range(n))"), "Python needs an int", "plain `for i in range(n)`"),
    (KERNEL, "v[0] = [1.0, 2.0][n]", "Python needs an int", "needs a tensor"),
    (KERNEL, "cute.make_rmem_tensor(n, Float32)", "static layout", "warploom.Constexpr"),
    (KERNEL, "v.load()", "can't be loaded as a whole", "take a tile"),
    (KERNEL, "if n > 0:\n    y = 1\nv[0] = y", "only some paths", "give it a value before"),
    (KERNEL, "ys = []\n" + loop("range(n)", "ys.append(i)"), "changes size", "range_constexpr"),
    (KERNEL, "if n > 0:\n    raise ValueError", "happens while compiling", "use `assert`"),
    (KERNEL, "f = lambda n: n * f(n - 1) if n > 1 else 1  # here\nf(n)", "recursion", "use a loop"),
    (PYTHON, "def relu(x):\n    return x if x > 0 else 0  # here\n"
     "cute.compile(lambda x: relu(x), 1)", "can't be tested", "decorate it with @cute.jit"),

    # Habits from NumPy and PyTorch.
    (KERNEL, "v[0] = math.exp(v[0])", "Python float", "use cute.math"),
    (KERNEL, "v[0] = np.sqrt(v[0])", "ufuncs", "use cute.math"),
    (KERNEL, REGISTERS + "math.exp(r.load())", "not TensorSSA", "use cute.math"),
    (KERNEL, "v[0] = np.sum(v)", "`sum` can't take a Tensor", "loop over its elements"),
    (KERNEL, "np.zeros(4)[0] = v[0]", "Python float", "cute.make_rmem_tensor"),
    (HOST, "import torch\ntorch.empty_like(v)", "must be Tensor", "make outputs before the call"),
    (KERNEL, "v[0] = table[n]", "valid indices", "pass it as an argument"),
    (KERNEL, "len(v)", "no len()", "cute.size"),
    (KERNEL, "v.numel()", "no attribute", "cute.size"),
    (KERNEL, "a.T", "no attribute", "cute.select"),
    (KERNEL, "v + v", "unsupported operand", "tile.load()"),
    (KERNEL, "v[0] = a[0, None]", "not Tensor", "compute with an element"),
    (KERNEL, "v[0].item()", "no attribute", "used as it is"),
    (KERNEL, "v[0].to(np.float16)", "numpy.float16", "such as warploom.Float32"),
    (KERNEL, "cute.make_rmem_tensor(4, np.float32)", "numpy.float32", "such as warploom.Float32"),
    (KERNEL, REGISTERS + "if r.load() > 0: pass", "no single truth value", "cute.where"),
    (KERNEL, "cute.printf('%f' % v[0])", "Python float", "cute.printf to format it"),
    (KERNEL, "cute.printf('{} {}', v[0])", "has 2 places", "{} for each argument"),

    # Indices and layouts.
    (KERNEL, "a[0, 0, 0] = 1", "has rank 3", "an index for each mode"),
    (KERNEL, "a[0][0] = 1", "item assignment", "tensor[i, j]"),
    (KERNEL, "a[:, 0]", "got slice", "None keeps a whole mode"),
    (KERNEL, "v[n / 2] = 1", "expected an integer", "use `//`"),
    (KERNEL, loop("range(n / 2)"), "are integers", "use `//`"),
    (KERNEL, "v[cute.arch.thread_idx()] = 1", "has rank 3", "unpack them"),
    (KERNEL, "cute.arch.thread_idx().x", "no attribute", "unpack it"),
    (KERNEL, "cute.arch.thread_idx() + 1", "concatenate tuple", "take one item"),
    (KERNEL, "if n < v.shape: pass", "'Int32' and 'tuple'", "take one item"),
    (KERNEL, "cute.arch.thread_idx[0]", "not subscriptable", "call it first"),
    (KERNEL, "v[-1] = 1", "writes v[-1]", "doesn't count from the end"),
    (KERNEL, "cute.local_tile(a, (5, 5), (1, 1)).fill(0)", "has shape (8, 8)", "doesn't divide"),
    (PYTHON, "cute.make_layout((4, 4), stride=(1,))", "the stride (1)", "nested like the shape"),
    (PYTHON, "cute.make_layout((4, 4))(1, 2, 3)", "has rank 3", "has rank 2"),

    # Memory and atoms.
    (KERNEL, "utils.SmemAllocator().allocate_tensor(Float32, (256, 256))", "232,448",
     "smaller tiles"),
    (HOST, "utils.SmemAllocator().allocate(4)", "only in a kernel", "@cute.kernel"),
    (KERNEL, REGISTERS + "v[0] = r[0]", "uninitialised", "initialise the register tensor"),
    (KERNEL, "v[0] = cute.arch.thread_idx()[0]", "several lanes at once", "its own address"),
    (KERNEL, "if cute.arch.lane_idx() < 16:\n    cute.arch.sync_threads()  # here\nv[0] = 1",
     "whole warp", "out of the branch"),
    (KERNEL, "warp.MmaF16BF16Op(Float32, Float32, (16, 8, 16))", "not Float32", "must be Float16"),
    (KERNEL, f"cute.autovec_copy({TILE}, cute.make_rmem_tensor(4, Float16))", "doesn't convert",
     ".to(Float16)"),
    (KERNEL, "atom = cute.make_copy_atom(CopyUniversalOp(), Float32, num_bits_per_copy=128)\n"
     f"{REGISTERS}cute.copy(atom, {TILE}, r)", "runs of 16 bytes", "assumed_align"),
    (KERNEL, "cute.make_tiled_copy_tv(cute.make_copy_atom(CopyUniversalOp(), Float32), (4, 8), 1)",
     "expected a layout", "cute.make_layout"),
    (KERNEL, "cute.make_tiled_mma(cute.nvgpu.MmaUniversalOp(Float32)).partition_A(a)",
     "no attribute", ".get_slice(thread)"),

    # Launching and calling.
    (HOST, "fill(v)", "never launched", "add .launch("),
    (HOST, "fill.launch(grid=1, block=32)", "no attribute", "kernel(arguments).launch("),
    (HOST, "fill[1, 32](v)", "not subscriptable", "kernel(arguments).launch("),
    (HOST, "fill(v).launch(grid=1, threads=32)", "'threads'", "block=..."),
    (HOST, "launch_fill(v).launch(grid=1)", "no attribute", "@cute.kernel"),
    (HOST, "fill(v).launch(block=(64, 64))", "4096 threads", "a larger grid"),
    (HOST, "fill(v).launch(grid=n / 32)", "three integers", "cute.ceil_div"),
    (HOST, "fill(v).launch(grid=3, cluster=2)", "not divisible", "round it up"),
    (HOST, "fill(table).launch()", "did not receive", "make it an argument"),
    (HOST, "cute.arch.thread_idx()", "this is host code", "@cute.kernel"),
    (KERNEL, "fill(v)", "called from a kernel", "@cute.jit"),
    (KERNEL, "return v[0]", "can't return a value", "write it to a tensor"),
    (KERNEL, "if n > 0:\n    return v[0]", "can't return a value", "write it to a tensor"),
    (PYTHON, "fill(v).launch(grid=1, block=32)", "from plain Python", "from a @cute.jit function"),
    (PYTHON, "cute.arch.thread_idx()", "being compiled", "@cute.kernel"),
    (PYTHON, "cute.compile(fill, v)", "is a kernel", "function that launches it"),
    (PYTHON, "cute.compile(launch_fill(v))", "not NoneType", "without calling it"),
    (PYTHON, "launch_fill([1.0, 2.0])", "not list", "pass a NumPy array"),
    (PYTHON, "launch_fill(v.astype(complex))", "complex128", "only bool, int8"),
    (PYTHON, "cute.compile(launch_fill, from_dlpack(v))(v[:8])", "compiled in as 32",
     "mark_layout_dynamic"),
    (PYTHON, "half = a.astype(np.float16)\nwarploom.matmul(half, half[:4])", "(8, 8), (4, 8)",
     "as many rows as `A` has columns"),
    (PYTHON, "warploom.matmul(a, a, epilogue=lambda accum: accum if accum > 0 else 0)",
     "can't test them", "use where"),

    # Unrolling too much.
    (KERNEL, loop("warploom.range_constexpr(10**9)", "v[0] += 1"), *TOO_LONG),
    (KERNEL, loop("warploom.range(10**9, unroll_full=True)", "v[0] += 1"), *TOO_LONG),
    (KERNEL, loop("warploom.range_constexpr(10**6)", "if v[0] > i: break"), *TOO_LONG),
    (KERNEL, "while warploom.const_expr(True): pass", *TOO_LONG),
    (KERNEL, "for j in warploom.range_constexpr(1000):\n"
     "    for k in warploom.range_constexpr(1000): a[j, k] += 1", *TOO_LONG),
    (KERNEL, "r = cute.make_rmem_tensor(1000, Float32)\n"
     "for j in range(1000):\n    for k in range(50): r[k] += r[j]", *TOO_LONG),
    (KERNEL, "cute.make_rmem_tensor((1024, 1024), Float32)", "over 65536 bytes", "one thread's"),
    (KERNEL, HUGE + "whole.fill(0)", *TOO_LARGE),
    (KERNEL, HUGE + "cute.autovec_copy(whole, whole)", *TOO_LARGE),
    (KERNEL, HUGE + "cute.basic_copy(whole, whole)", *TOO_LARGE),
    (KERNEL, "cute.full((40960, 4096), 0.0)", *TOO_LARGE),
]]
# fmt: on


@pytest.fixture(autouse=True)
def _as_for_a_user(monkeypatch):
    monkeypatch.delenv("WARPLOOM_FULL_TRACEBACK", raising=False)


def shown_for(mistake, folder):
    """Return what Python prints when the script fails."""
    script = mistake.write(folder)
    with pytest.raises(Exception) as caught:
        runpy.run_path(script)
    first = caught.tb
    while first.tb_frame.f_code.co_filename != script:
        first = first.tb_next
    return "".join(traceback.format_exception(caught.type, caught.value, first))


@pytest.mark.parametrize("mistake", MISTAKES, ids=lambda mistake: mistake.blamed)
@pytest.mark.sampled(1)
def test_mistake(simulator, mistake, tmp_path):
    mistake.check(shown_for(mistake, tmp_path))


@pytest.mark.parametrize("command", [[], ["-m", "warploom", "run"]], ids=["python", "warploom run"])
@pytest.mark.parametrize(
    "mistake",
    [
        Mistake(KERNEL, "cute.arch.syncthreads()", "syncthreads", "sync_threads'"),
        Mistake(KERNEL, "v[100] = 1", "writes v[100]", "guard it"),
    ],
    ids=lambda mistake: mistake.blamed,
)
@pytest.mark.sampled(1)
def test_on_a_terminal(command, mistake, tmp_path):
    environment = os.environ | {"PYTHONPATH": str(PACKAGE.parent), "CUDA_VISIBLE_DEVICES": ""}
    words = [sys.executable, *command, mistake.write(tmp_path)]
    done = subprocess.run(words, env=environment, capture_output=True, text=True)
    assert done.returncode
    mistake.check(done.stderr)


def test_the_full_traceback_can_be_asked_for(simulator, monkeypatch, tmp_path):
    monkeypatch.setenv("WARPLOOM_FULL_TRACEBACK", "1")
    assert shown_for(MISTAKES[0], tmp_path).count(str(PACKAGE)) > 3


def test_printing_a_run_time_number_is_warned_of(simulator, tmp_path, capsys):
    script = Mistake(KERNEL, "print(v[0])\nprint(f'{n}')\nprint(a.layout)", "", "").write(tmp_path)
    with pytest.warns(UserWarning, match="cute.printf prints its value") as caught:
        runpy.run_path(script)
    assert [warning.filename for warning in caught] == [script] * 2
    assert capsys.readouterr().out == "?\n?\n(?,?):(?,1)\n"


@pytest.mark.parametrize("test", ["cute.arch.thread_idx() == 0", "v != 0"])
def test_a_comparison_that_cannot_vary_is_warned_of(simulator, test, tmp_path):
    script = Mistake(KERNEL, f"if {test}: pass", "", "").write(tmp_path)
    with pytest.warns(UserWarning, match="never equals a number") as caught:
        runpy.run_path(script)
    assert caught[0].filename == script


def test_a_hint_is_not_given_for_another_mistake(simulator, tmp_path):
    assert "hint:" not in shown_for(Mistake(KERNEL, "n & v[0]", "", ""), tmp_path)


def test_tensors_on_two_devices():
    with pytest.raises(ValueError, match="on cuda:0 and the host; move them together"):
        runtime.choose_device([None, 0])
