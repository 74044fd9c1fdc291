import ctypes
import re

import numpy as np
import pytest

from warploom import CompileError, Constexpr, Float16, Float32, Int8, Int32, Int64, Uint32, cute


@pytest.fixture
def printed(device, capfd):
    """Run a function of some arguments in one thread of a kernel, and return what it prints."""

    def run(body, *args, **options):
        @cute.kernel
        def kernel(args):
            body(*args)

        @cute.jit
        def launch(*args):
            kernel(args).launch()

        capfd.readouterr()
        device.run(launch, *args, **options)
        if device.is_gpu:
            import torch

            torch.cuda.synchronize()
            ctypes.CDLL(None).fflush(None)
        return without_addresses(capfd.readouterr().out)

    return run


def without_addresses(text):
    return re.sub(r"raw_ptr\(0x[0-9a-f]{16}: (\w+), \w+, align<\d+>\)", r"\1*", text)


def test_numbers_print_by_their_types(printed):
    def body(n):
        cute.printf("{} {} {} {}", n, Uint32(n), Int64(n) << 32, Int8(n))
        cute.printf("{} {} {} {}", Float16(n) / 2, n < 0, 0.25, True)
        cute.printf(n, (n, (2, None)))
        cute.printf("{:04x}|{:.2f}", -n, Float32(n), end="!\n")

    assert printed(body, -3) == (
        "-3 4294967293 -12884901888 -3\n-1.500000 1 0.250000 1\n-3, (-3,(2,_))\n0003|-3.00!\n"
    )


def test_c_formats_take_the_width_of_the_argument(printed):
    def body(n):
        cute.printf("%d %5ld|%-4u|%#x %c\n", Int64(n) << 33, n, n, n, n + 58)
        cute.printf("%.1f %e %6s 100%% {}", n, Float32(n), "text", n)

    expected = "60129542144     7|7   |0x7 A\n7.0 7.000000e+00   text 100% 7\n"
    assert printed(body, 7) == expected


def test_text_stays_text(printed):
    text = '50% done "); %s %n \\ ??/ é {x}'

    def body(n):
        cute.printf(text)
        cute.printf(text + " {} {}", n, text + "{}")

    assert printed(body, 1) == f"{text}\n{text} 1 {text}{{}}\n"


def test_more_than_32_numbers(printed):
    expected = f"({','.join(map(str, range(5, 75)))})\n"
    assert printed(lambda n: cute.printf([n + i for i in range(70)]), 5) == expected


def test_layouts_and_tensors(printed):
    def body(n, tensor):
        cute.printf("{}", cute.make_layout((n, 2)))
        cute.printf("{} at {}", tensor, tensor.iterator)

    assert printed(body, 8, np.array([[1, 2], [3, 4]], np.int32)) == (
        "(8,2):(1,8)\ni32* o (2,2):(2,1) = \n  ( 1, 3, 2, 4 ) at i32*\n"
    )


def test_a_tensor_at_a_null_pointer_shows_no_elements(printed):
    def body(n, pointer):
        cute.printf("{}", cute.make_tensor(pointer, cute.make_layout(n)))

    assert printed(body, 8, cute.runtime.nullptr(Int32)).endswith(" o 8:1 = \n  (  )\n")


CUBE = """\
tensor(f32* o (2,3,2):(6,2,1), data=
       [[[-2.000000,  0.000000,  2.000000, ],
         [ 4.000000,  6.000000,  8.000000, ]],

        [[-1.000000,  1.000000,  3.000000, ],
         [ 5.000000,  7.000000,  9.000000, ]]])
"""
LISTED = """\
tensor(i32* o (2,2):(2,1), data= (
\t(0,0)= 0
\t(0,1)= 1
\t(1,0)= 2
\t(1,1)= 3
)
"""


@pytest.mark.parametrize("dynamic", [False, True])
def test_print_tensor(printed, dynamic):
    def body(cube, square):
        cute.print_tensor(cube)
        cute.print_tensor(square, verbose=True)

    cube = np.arange(-2, 10, dtype=np.float32).reshape(2, 3, 2)
    square = np.arange(4, dtype=np.int32).reshape(2, 2)
    assert printed(body, cube, square, dynamic=dynamic) == CUBE + LISTED


def test_values_and_coordinates(printed):
    def body(vector):
        cute.print_tensor(vector.load() * 2)
        cute.print_tensor(cute.make_identity_tensor((2, 2)))

    assert printed(body, np.array([1, -2], np.int32)) == (
        "tensor(i32* o (2):(1), data=\n       [ 2, ],\n       [-4, ])\n"
        "tensor((0,0) o (2,2):(1@0,1@1), data=\n"
        "       [[ (0,0),  (0,1), ],\n        [ (1,0),  (1,1), ]])\n"
    )


def test_the_host_prints_at_each_call(capsys):
    @cute.jit
    def show(a: Int32, b: Constexpr, tensor):
        cute.printf("{} {} {}", a, b, cute.make_layout((a, b)))
        cute.print_tensor(tensor)

    tensor = np.arange(300, dtype=np.int32)
    compiled = cute.compile(show, 8, 2, cute.runtime.from_dlpack(tensor))
    assert capsys.readouterr().out == ""
    compiled(9, tensor)
    first, _, *rows = capsys.readouterr().out.splitlines()
    assert first == "9 2 (9,2):(1,9)"
    assert [int(re.search(r"\d+", row)[0]) for row in rows] == list(range(300))


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("{} {}", 1), "has 2 places"),
        (("%d", 1, 2), "places for 1 of printf's 2"),
        (("%d", 1.5), "%d prints an integer"),
        (("%s", 1), "%s prints text"),
        (("%f", (1, 2)), "%f prints a number"),
        (("%n", 1), "places for 0"),
        (("{}", {1}), "can't print a set"),
    ],
)
def test_formats_are_checked(args, message):
    @cute.jit
    def show():
        cute.printf(*args)

    with pytest.raises(CompileError, match=message):
        cute.compile(show)


def test_an_f_string_shows_its_run_time_values(printed):
    @cute.jit
    def body(n):
        layout, width = cute.make_layout((n * 4, 2)), 6
        cute.printf(f"{n} {n / 2:.1f} [{n:{width}}|{n:<3}|{n:03x}] {n=} {Int32(7)} {'a'!r} 5%")
        cute.printf(f"{layout} {(n, 1)} {(2, 1)} {Float32}")
        cute.printf(f"{n} and {{}}, {{}} and {n}", n + 1, f"<{-n}>")

    assert printed(body, 11).splitlines() == [
        "11 5.5 [    11|11 |00b] n=11 7 'a' 5%",
        "(44,2):(1,44) (11,1) (2, 1) Float32",
        "11 and 12, <-11> and 11",
    ]


def test_a_saved_f_string_keeps_the_values_that_it_was_made_with(printed):
    @cute.jit
    def body(n):
        text, items = f"n={n}", [n]
        listed = f"{items}"
        n, items[0] = n + 1, n + 2
        cute.printf("<" + text + f"|{text} {n}>")
        cute.printf(listed)

    assert printed(body, 4).splitlines() == ["<n=4|n=4 5>", "[Int32(?)]"]


def test_f_strings_are_carried_through_branches_and_loops(printed):
    @cute.jit
    def body(n):
        text = f"x={n}"
        for i in range(n):
            cute.printf(text)
            text = f"x={i * 10}" if i % 2 else f"x={-i}"
        cute.printf(text)

    assert printed(body, 3).split() == ["x=3", "x=0", "x=10", "x=-2"]


def test_an_f_string_is_still_text_for_python(simulator, capsys):
    @cute.jit
    def program(n: Int32):
        print(f"{n} of {3:02}")
        cute.printf(f"{n:^5}")

    with (
        pytest.raises(CompileError, match=r"can't format a run-time Int32 as '\^5'"),
        pytest.warns(),
    ):
        program(1)
    assert capsys.readouterr().out == "? of 03\n"
