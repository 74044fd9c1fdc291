"""Registers that one piece of inline PTX declares, and others use."""

import numpy as np
from machine.support import breaks, counting, launch, simulate, thread, zeros

from warploom import Int32, cute
from warploom.cute import arch

LANES = np.arange(32)


def asm(text, *operands, **options):
    arch.inline_asm(None, operands, text, ",".join("r" * len(operands)), **options)


def value_of(text, *operands, **options):
    return arch.inline_asm(Int32, operands, text, "=r" + ",r" * len(operands), **options)


def test_a_register_lives_through_loops_and_branches(device):
    @cute.kernel
    def kernel(steps, out):
        asm(".reg .b64 pair_<2>; mov.b64 pair_0, {$0, 7}; mov.b64 pair_1, 0;", thread())
        for step in range(steps[2]):
            if thread() % 2 == 0:
                asm("{ .reg .b64 t; cvt.u64.u32 t, $0; add.u64 pair_0, pair_0, t; } // Sum.", step)
            asm("{ .reg .b64 pair_0; mov.b64 pair_0, 100; add.u64 pair_1, pair_1, pair_0; }")
        out[0, thread()] = value_of("mov.b64 {$0, _}, pair_0;")
        out[1, thread()] = value_of("cvt.u32.u64 $0, pair_1; add.s32 $0, $0, $1;", thread())

    out = zeros((2, 32))
    launch(device, kernel, counting(4), out)
    assert (out == [LANES + 3 * (LANES % 2 == 0), 300 + LANES]).all()


def test_registers_of_every_kind_are_shared(device):
    @cute.kernel
    def kernel(out):
        asm(".reg .pred %odd; .reg .v2 .f32 v; .reg .b8 $$byte; .reg .b128 wide;")
        asm("setp.lt.u32 %odd, $0, 9; cvt.rn.f32.u32 v.y, $0; cvt.u8.u32 $$byte, $0;", thread())
        asm("mov.f32 v.x, 2.0; { .reg .b64 t; mov.b64 t, {0, 5}; mov.b128 wide, {t, t}; }")
        out[0, thread()] = value_of("selp.b32 $0, 1, 0, %odd;")
        out[1, thread()] = value_of("{ .reg .f32 t; mul.f32 t, v.x, v.y; cvt.rzi.s32.f32 $0, t; }")
        out[2, thread()] = value_of("cvt.u32.u8 $0, $$byte;")
        out[3, thread()] = value_of(".reg .b64 a, b; mov.b128 {a, b}, wide; mov.b64 {_, $0}, b;")

    out = zeros((4, 32))
    launch(device, kernel, out)
    assert (out == [LANES < 9, 2 * LANES, LANES, 0 * LANES + 5]).all()


def test_a_declaration_may_be_repeated_and_pure_text_sees_each_value(device):
    def twice(number):
        asm(".reg .b32 held; add.s32 held, $0, $0;", number)
        return value_of("mov.b32 $0, held;", has_side_effects=False)

    @cute.kernel
    def kernel(out):
        out[thread()] = twice(thread()) + twice(100)
        asm(".reg .f64 held; mov.f64 held, 3.0;")
        out[thread()] += value_of("cvt.rzi.s32.f64 $0, held;")

    out = zeros(32)
    launch(device, kernel, out)
    assert (out == 2 * LANES + 203).all()


def test_a_branch_on_a_register_of_each_lane_diverges(device):
    @cute.kernel
    def kernel(out):
        asm(".reg .b32 mine; mov.b32 mine, $0;", thread())
        if value_of("mov.b32 $0, mine;") >= 7:
            with arch.elect_one():
                out[0] = thread()

    out = zeros(4)
    launch(device, kernel, out)
    assert out[0] == 7


def test_a_register_in_braces_is_private():
    @cute.kernel
    def kernel(out):
        asm("{ .reg .b32 hidden; mov.b32 hidden, 1; }")
        out[0] = value_of("mov.b32 $0, hidden;")

    with breaks("unsupported", "`hidden` is neither a register"):
        simulate(kernel, zeros(4), block=1)
