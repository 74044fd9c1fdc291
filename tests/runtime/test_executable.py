import math
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from runtime.programs import GPU, SIMULATOR, empty, host, kernel, on_gpu, planned, scale, use

from warploom import ir
from warploom.hw.spaces import Space
from warploom.ir import F32, S32, U64
from warploom.isa.arithmetic import Add, Div, Mul
from warploom.isa.debug import Print, Trap
from warploom.isa.memory import Load, Store
from warploom.runtime import describe, executable, simulate


@pytest.mark.parametrize("chosen", [GPU, SIMULATOR])
def test_host_code_computes_in_its_types(gpu, chosen):
    def body(a, x):
        ir.Return((S32, F32))(Add(S32)(a, 1), Mul(F32)(x, 3.0))

    program = host([S32, F32], body)
    tenth = float(np.float32(0.1))
    assert program.run(chosen, [], [2**31 - 1, tenth]) == (-(2**31), float(np.float32(tenth) * 3))
    signs = [math.copysign(1, program.run(chosen, [], [0, zero])[1]) for zero in (0.0, -0.0)]
    assert signs == [1, -1]
    assert planned(program, chosen, [], [0, 0.0]) is None
    assert program.host_source.startswith("def host_program(")


def test_faults_in_host_code_show_the_line():
    divide = host([S32], lambda a: ir.Return((S32,))(Div(S32)(7, a)))
    with pytest.raises(ZeroDivisionError, match=r"Div\(S32\)\(7, a\)"):
        divide.run(SIMULATOR, [], [0])
    with pytest.raises(AssertionError, match=r"(?s)too big.*test_executable\.py"):
        planned(host([], lambda: Trap("too big")()), GPU, [], [])


def test_an_array_is_marked_as_written_after_the_launch(gpu, monkeypatch):
    """For an array of JAX's, marking it waits for the GPU."""
    launched = []
    monkeypatch.setattr(executable, "mark_written", lambda _: launched.append(len(gpu.launches)))
    program, source, target = scale(), *(on_gpu(gpu, np.zeros(4, np.float32)) for _ in range(2))
    views = [(program.function.parameters[1].name, target)]
    program.run(GPU, views, [source.address, target.address, 2.0, 4])
    assert launched == [1]


def test_a_loop_of_launches_is_planned_in_order(gpu):
    def body(count):
        builder = ir.current()
        loop = builder.emit(ir.For(S32), (ir.Constant(S32, 0), count, ir.Constant(S32, 1)))
        with builder.inside(builder.add_block(loop)):
            loop.results = (ir.Value(S32, builder.block, loop),)
            with kernel():
                use(*loop.results)

    gpu.parameter_sizes = (1,)
    planned(host([S32], body), GPU, [], [3])()
    assert [each.arguments[0][0] for each in gpu.launches] == [0, 1, 2]


def test_host_code_that_prints_is_not_planned(gpu, capsys):
    def body(a):
        Print("a is %d\n", (S32,))(a)
        with kernel():
            pass

    program = host([S32], body)
    assert planned(program, GPU, [], [4]) is None
    program.run(GPU, [], [4])
    assert capsys.readouterr().out == "a is 4\n"
    assert len(gpu.launches) == 1


def test_the_simulator_has_no_plans_and_builds_nothing(cache_folder):
    program = empty()
    program.build(SIMULATOR)
    assert planned(program, SIMULATOR, [], []) is None
    assert not cache_folder.exists()


def test_host_code_sees_what_a_simulated_kernel_wrote(no_gpu):
    def body(address):
        with kernel(block=(1, 1, 1)):
            Store(Space.GLOBAL, S32)(address, 42)
        ir.Return((S32,))(Load(Space.GLOBAL, S32)(address))

    view = describe(np.zeros(1, np.int32))
    assert host([U64], body).run(SIMULATOR, [("x", view)], [view.address]) == (42,)


def test_host_code_beside_a_gpu_touches_only_host_memory(gpu):
    program = host([U64], lambda address: ir.Return((S32,))(Load(Space.GLOBAL, S32)(address)))
    near, far = describe(np.array([7], np.int32)), on_gpu(gpu, np.zeros(1, np.int32))
    assert program.run(GPU, [("x", near)], [near.address]) == (7,)
    with pytest.raises(ValueError, match="can't read or write the memory of cuda:0"):
        program.run(GPU, [("x", far)], [far.address])


def test_an_idle_gpu_is_warned_of_once_and_only_for_a_real_launch(gpu):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        host([], lambda: None).run(SIMULATOR, [], [])
        empty(grid=(0, 1, 1)).run(SIMULATOR, [], [])
        with simulate():
            empty().run(SIMULATOR, [], [])
        assert not caught
        for _ in range(2):
            empty().run(SIMULATOR, [], [])
    assert len(caught) == 1
    assert "although a GPU is present" in str(caught[0].message)


def test_simulating_needs_neither_cuda_nor_torch():
    program = f"""
import sys
sys.modules["cuda"] = sys.modules["torch"] = None
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
import numpy as np
from runtime.programs import scale
from warploom.runtime import choose_device, describe
x = np.ones(2, np.float32)
view, program = describe(x), scale()
program.run(choose_device([]), [("x", view)], [view.address, view.address, 3.0, 2])
print(x)
program.kernels[0].ptx
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "[3. 3.]\n"
    assert "warploom[cu13]" in done.stderr.splitlines()[-1]


def test_a_kernel_runs_on_host_arrays(no_gpu):
    x, y = np.arange(40, dtype=np.float32), np.zeros(40, np.float32)
    views = [("x", describe(x[3:])), ("y", describe(y))]
    scale().run(SIMULATOR, views, [views[0][1].address, views[1][1].address, 2.0, 37])
    assert y.tolist() == [*range(6, 80, 2), 0, 0, 0]
