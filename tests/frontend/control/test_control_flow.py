import contextlib
import os
from dataclasses import dataclass

import numpy as np
import pytest
from threads import agrees_with_python, per_thread

import warploom
from warploom import Float32, Int32, Int64, const_expr, cute


class Box:
    def __init__(self, value=0):
        self.value = value

    @cute.jit
    def set_after_branch(self, x):
        if x > 0:
            x = x * 2
        self.value = x + 1


def agrees(device, function, *columns, results=1):
    expected = [function(*row) for row in zip(*columns)]
    got = per_thread(device, function, *columns, results=results)
    return got == [list(row) if results > 1 else row for row in expected]


def test_a_descending_range(device):
    def total(n):
        result = 0
        for i in range(n, 0, -1):
            result += i
        return result

    assert per_thread(device, total, [10, 0, -3]) == [55, 0, 0]


def test_a_range_that_ends_near_the_largest_integer(device):
    def count(start, stop, step):
        trips = 0
        for _ in range(start, stop, step):
            trips += 1
        return trips

    top = 2**31 - 1
    assert agrees(device, count, [top - 10, 10 - top, 0], [top, -top, top], [7, -7, 2**30])


def test_only_the_chosen_arm_stores(device):
    @cute.kernel
    def kernel(out):
        thread, _, _ = cute.arch.thread_idx()

        def store(column):
            out[thread, column] = 1
            return True

        store(0) if thread == 0 else store(1)
        thread == 0 and store(2)
        thread == 0 or store(3)

    out = np.zeros((2, 4), np.int32)
    device.run(cute.jit(lambda out: kernel(out).launch(block=2)), out)
    assert out.tolist() == [[1, 0, 1, 0], [0, 1, 0, 1]]


def test_a_method_sets_a_field_after_a_branch(device):
    def read(x):
        box = Box()
        box.set_after_branch(x)
        return box.value

    assert per_thread(device, read, [3, -3]) == [7, -2]


def test_a_loop_variable_keeps_its_last_or_old_value(device):
    def last(n):
        i = 99
        for i in range(n):  # noqa: B007
            pass
        return i

    assert per_thread(device, last, [4, 0]) == [3, 99]


def test_a_kernel_returns_early(device):
    @cute.kernel
    def kernel(out):
        thread, _, _ = cute.arch.thread_idx()
        for i in range(4):
            if i == thread:
                return
            out[thread] += 1

    out = np.zeros(6, np.int32)
    device.run(cute.jit(lambda out: kernel(out).launch(block=6)), out)
    assert out.tolist() == [0, 1, 2, 3, 4, 4]


def test_what_a_region_leaves_alone_stays_static():
    @cute.jit
    def function(x):
        size, box, other = 4, Box(8), Box()
        for _ in range(x):
            if const_expr(False):
                size = 5
            if x > 3:
                box.value = 8
                other.value += 1
        return const_expr(size + box.value), other.value

    assert function(5) == (12, 5)


def test_types_widen_without_loss():
    @cute.jit
    def function(n, big: Int64):
        wide, real, flag = 0, 0, False
        for i in range(n):
            wide += big
            real += Float32(0.5)
            flag = i == 1
        return wide, real, flag is True

    assert function(2, 2**40) == (2**41, 1.0, True)


def test_tensors_and_frozen_objects_are_merged(device):
    @dataclass(frozen=True)
    class Window:
        row: object
        scale: int

    @cute.kernel
    def kernel(table, out):
        thread, _, _ = cute.arch.thread_idx()
        window = Window(table[0, None], 1)
        for _ in range(thread):
            window = Window(cute.make_tensor(window.row.iterator + 4, (4,)), window.scale * 2)
        assert window.row.iterator.alignment == 16
        out[thread] = window.row.load()[1] * window.scale

    table, out = np.arange(12, dtype=np.int32).reshape(3, 4), np.zeros(3, np.int32)
    device.run(cute.jit(lambda table, out: kernel(table, out).launch(block=3)), table, out)
    assert out.tolist() == [1, 10, 36]


def test_register_tensors_take_run_time_indices(device):
    def pick(index):
        squares = cute.make_rmem_tensor(8, Int32)
        for i in range(8):
            squares[i] = i * i
        squares[index] += 100
        return squares[3]

    assert per_thread(device, pick, [3, 4]) == [109, 9]


def test_a_static_loop_that_indexes_registers_is_unrolled():
    @cute.kernel
    def kernel(out):
        sums = cute.make_rmem_tensor(4, Float32)
        sums.fill(0)
        for k in range(100):
            for i in range(4):
                if i > 0:
                    sums[i] += sums[i - 1] + k
        out.store(sums.load())

    launch = cute.jit(lambda out: kernel(out).launch())
    (compiled,) = cute.compile(launch, cute.runtime.from_dlpack(np.zeros(4, np.float32))).kernels
    assert compiled.ir.count("For[") == 1
    assert ".local" not in compiled.ptx


def test_a_static_loop_may_build_a_list():
    @cute.jit
    def function(x):
        items = []
        for i in range(3):
            items.append(x * i)
        return items

    assert function(5) == [0, 5, 10]


def test_a_retraced_loop_prints_and_nests_once(capfd):
    @cute.jit
    def nest(boxes, n):
        if const_expr(len(boxes) == 0):
            print("innermost")
            os.write(2, b".")  # Unlike printing, this shows on every pass.
            return
        for _ in range(n):
            boxes[0].value += 1
            nest(boxes[1:], n)

    @cute.jit
    def function(n):
        boxes = [Box() for _ in range(8)]
        nest(boxes, n)
        return boxes[-1].value

    assert function(2) == 256
    printed, passes = capfd.readouterr()
    assert printed == "innermost\n"
    assert 1 <= len(passes) <= 9


def test_long_chains_of_elif_compile(tmp_path):
    arms = "".join(f"    elif x == {n}:\n        y = {n * n}\n" for n in range(1, 40))
    path = tmp_path / "chain.py"
    path.write_text(f"def f(x):\n    y = -1\n    if x == 0:\n        y = 7\n{arms}    return y\n")
    namespace = {}
    exec(compile(path.read_text(), str(path), "exec"), namespace)
    function = cute.jit(namespace["f"])
    assert [function(x) for x in (0, 39, 40)] == [7, 1521, -1]


def test_static_jumps_run_their_cleanups():
    log = []

    @contextlib.contextmanager
    def managed():
        yield
        log.append("left")

    @cute.jit
    def function():
        for i in (1, 2, 3):
            try:
                with managed():
                    if i == 2:
                        return "two"
            finally:
                if i > 0:
                    log.append(i)
        return "none"

    assert function() == "two"
    assert log == ["left", 1, "left", 2]


def test_super_and_private_names():
    class Base:
        def scale(self, x):
            return 2 * x

    class Derived(Base):
        __offset = 5

        @cute.jit
        def scale(self, x):
            return super().scale(x) + self.__offset if x > 0 else Derived.__offset

    assert [Derived().scale(x) for x in (1, -1)] == [7, 5]


def test_a_run_time_assertion_is_checked_at_run_time():
    @cute.jit
    def function(x):
        assert x > 0, "x must be positive"
        return x

    assert function(1) == 1
    with pytest.raises(AssertionError, match="x must be positive"):
        function(0)


def test_a_certain_fault_on_an_untaken_path_is_harmless():
    @cute.jit
    def function(x, divisor: warploom.Constexpr):
        return x // divisor if x > 100 else x

    assert function(3, 0) == 3
    with pytest.raises(AssertionError, match="by zero"):
        function(300, 0)


def test_a_nested_generator_yields_run_time_values():
    def function(x):
        def multiples(step=x if x > 0 else 1):
            for i in range(3):
                yield i * step

        return sum(multiples())

    assert [cute.jit(function)(x) for x in (-4, 5)] == [3, 15]


def test_a_delay_line_of_64_values():
    def delay(x):
        line = [0] * 64
        for step in range(x):
            for i in warploom.range_constexpr(63):
                line[i] = line[i + 1]
            line[63] = step
        return line[0]

    assert cute.jit(delay)(70) == 6


def test_an_assignment_expression_in_a_lazy_operand():
    def function(x):
        total, last = 0, -1
        if x > 0 and (value := x + 1) > 2:
            total += value
        while x > 0 and (half := x // 2) > 0:
            total, x = total + half, half
        if x == 0 or (last := 5) < x:
            total += 100
        total += (last := last + 1) if total > 3 else 0
        return total, last, 0 < x < (last := 9), last

    agrees_with_python(function)


def test_arms_that_only_read_registers_are_selected_and_no_branch(device):
    """So a lane that has no data may compute on its garbage, as the padded rows of a tile do."""

    @cute.kernel
    def kernel(x):
        lane = cute.arch.lane_idx()
        sums = cute.make_rmem_tensor(1, Float32)
        if lane < 2:
            sums[0] = x[lane]
        is_empty = sums[0] == 0.0 or sums[0] != sums[0]
        scale = 1.0 if is_empty else sums[0]
        if lane < 2:
            x[lane] = scale

    x = np.array([0, 3], np.float32)
    device.run(cute.jit(lambda x: kernel(x).launch(block=32)), x)
    assert x.tolist() == [1, 3]
