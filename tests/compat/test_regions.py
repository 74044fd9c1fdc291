from types import SimpleNamespace

import numpy as np
import pytest
from cutlass import Boolean, CompileError, Int32, cute
from cutlass.cutlass_dsl import for_generate, if_generate, while_generate, yield_out


def each_thread(device, compute, threads=8):
    @cute.kernel
    def kernel(out):
        x = cute.arch.thread_idx()[0]
        out[x] = compute(x)

    out = np.zeros(threads, np.int32)
    device.run(cute.jit(lambda out: kernel(out).launch(grid=1, block=threads)), out)
    return out.tolist()


def test_a_branch_has_the_results_of_the_arm_that_is_taken(device):
    def compute(x):
        size, flag = if_generate(
            x < 3, lambda y: (y, 1), lambda y: (2 * y, 0), [x], [Int32, Boolean]
        )
        assert type(flag) is Boolean
        return size + 100 * flag

    assert each_thread(device, compute) == [100, 101, 102, 6, 8, 10, 12, 14]


def test_a_counted_loop_carries_its_values(device):
    def compute(x):
        for _, (a, b), results in for_generate(0, x, 1, [0, 1]):  # noqa: B007
            yield_out([b, a + b])
        return results[0]

    assert each_thread(device, compute) == [0, 1, 1, 2, 3, 5, 8, 13]


def test_nested_loops_carry_a_vector(device):
    def compute(x):
        registers = cute.make_rmem_tensor(2, Int32)
        registers.fill(0)
        for i, outer, result in for_generate(x, iter_args=[registers.load()]):  # noqa: B007
            for _, inner, partial in for_generate(i, iter_args=[outer]):  # noqa: B007
                yield_out([inner + 1])
            yield_out([partial])
        return result[1]

    assert each_thread(device, compute) == [x * (x - 1) // 2 for x in range(8)]


def test_a_while_loop_tests_before_each_iteration(device):
    def compute(x):
        loop = while_generate([x, 0], lambda rest, _: rest > 0)
        with loop as (rest, bits):
            yield_out([rest // 2, bits + 1])
        return loop.results[1]

    assert each_thread(device, compute) == [x.bit_length() for x in range(8)]


def test_a_change_that_is_not_yielded_is_refused(simulator):
    def compute(x):
        state = SimpleNamespace(count=Int32(0))
        for _ in for_generate(x):
            state.count += 1
            yield_out()
        return state.count

    with pytest.raises(CompileError, match="`state` is changed in a generated loop"):
        each_thread(simulator, compute)


def test_a_loop_must_yield_what_it_carries(simulator):
    def compute(x):
        with while_generate([x], lambda rest: rest > 0):
            pass

    with pytest.raises(CompileError, match="must end with yield_out"):
        each_thread(simulator, compute)
    with pytest.raises(CompileError, match="outside for_generate"):
        each_thread(simulator, lambda x: yield_out([x]))
