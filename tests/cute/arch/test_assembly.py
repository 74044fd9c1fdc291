"""How operands and results reach inline PTX."""

import pytest
from isa.agreement import Call, Case, check, uniform
from machine.support import simulate, thread, zeros

from warploom import Boolean, CompileError, Float16, Float32, Int8, Int32, Int64, cute
from warploom.cute.arch import inline_asm, inline_ptx
from warploom.ir import F16, F32, PRED, S8, S32, S64


def call(function, types, results, expect, *operands):
    return Case(
        Call(function, types, results, f"line {function.__code__.co_firstlineno}"), expect, operands
    )


def test_constraints(device):
    both = "add.s32 $0, $0, $2; sub.s32 $1, $1, $2;"
    check(
        device,
        [
            call(
                lambda a: inline_asm(Int32, [a, -3], "mul.lo.s32 $0, $1, $2;", "=r,r,n"),
                (S32,),
                (S32,),
                lambda a: -3 * a,
            ),
            call(
                lambda a: inline_asm(
                    Float32, [0.5, a], "mul.rn.f32 ${0}, ${1}, ${2:reg};", "=f,i,f"
                ),
                (F32,),
                (F32,),
                lambda a: a / 2,
            ),
            call(
                lambda a: inline_asm(
                    Float32, [a, 2], "mul.rn.f32 $0, $1, $2;", "=&f,f,f,~{memory}"
                ),
                (F32,),
                (F32,),
                lambda a: a * 2,
            ),
            call(
                lambda a: inline_asm(Float32, [a], "xor.b32 $0, $1, 0x80000000;", "=r,r"),
                (F32,),
                (F32,),
                lambda a: -a,
            ),
            call(
                lambda a: inline_asm(Float16, [a], "neg.f16 $0, $1;", "=h,h"),
                (F16,),
                (F16,),
                lambda a: -a,
            ),
            call(
                lambda a: inline_asm(Int8, [a], "shr.s32 $0, $1, 1;", "=r,r"),
                (S8,),
                (S8,),
                lambda a: a >> 1,
            ),
            call(
                lambda a: inline_asm(Boolean, [a], "xor.b32 $0, $1, 1;", "=r,r"),
                (PRED,),
                (PRED,),
                lambda a: not a,
            ),
            call(
                lambda a: inline_asm(Boolean, [a], "not.pred $0, $1;", "=b,b"),
                (PRED,),
                (PRED,),
                lambda a: not a,
            ),
            call(
                lambda a, b: inline_asm(Int64, [a, b], "sub.s64 $0, $2, $1;", "=l,l,0"),
                (S64, S64),
                (S64,),
                lambda a, b: b - a,
            ),
            call(
                lambda a, b: inline_asm([Int32, Int32], [a, b, 5], both, "+r,+r,r"),
                (S32, S32),
                (S32, S32),
                lambda a, b: (a + 5, b - 5),
            ),
        ],
    )


def test_named_operands_and_predicates(device):
    def updated(text):
        def function(a, c):
            return inline_ptx(text, read_write_args=[a], read_only_args=[2], predicate=c)

        return function

    def mixed(a, b):
        text = "mov.b32 {$w0}, {$rw0}; add.rn.f32 {$rw0}, {$rw0}, {$r0};"
        return inline_ptx(text, write_only_types=[Float32], read_write_args=[a], read_only_args=[b])

    once = "add.s32 {$rw0}, {$rw0}, {$r0};"
    check(
        device,
        [
            call(updated(once), (S32, PRED), (S32,), lambda a, c: a + 2 * c),
            call(updated(once * 2), (S32, PRED), (S32,), lambda a, c: a + 4 * c),
            call(
                mixed,
                (F32, F32),
                (F32, F32),
                lambda a, b: (a, a + b),
                uniform(0, 9),
                uniform(0, 9, 1),
            ),
        ],
    )


def test_only_text_without_effects_is_shared_or_dropped(simulator):
    def twice(text, constraints, operand, **options):
        return [inline_asm(Int32, [operand], text, constraints, **options) for _ in range(2)]

    @cute.kernel
    def kernel(x):
        x[0] = sum(twice("not.b32 $0, $1;", "=r,r", thread(), has_side_effects=False))
        twice("neg.s32 $0, $1;", "=r,r", thread(), has_side_effects=False)
        twice("abs.s32 $0, $1;", "=r,r", thread())
        twice("ld.global.b32 $0, [$1];", "=r,l", x.iterator, has_side_effects=False)

    @cute.jit
    def program(x):
        kernel(x).launch()

    source = simulator.run(program, zeros(4)).kernels[0].cuda
    assert [source.count(name) for name in ("not.", "neg.", "abs.", "ld.global")] == [1, 0, 2, 2]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (
            lambda x: inline_asm(Int32, [], "", "=r,r"),
            "1 results and 1 operands, but there are 1 and 0",
        ),
        (lambda x: inline_asm(None, [1], "nanosleep.u32 $1;", "r"), r"uses \$1"),
        (lambda x: inline_asm(None, [1], "", "m"), "not a constraint"),
        (lambda x: inline_asm(None, [thread()], "", "n"), "known while compiling"),
        (lambda x: inline_asm(None, [x.iterator], "", "r"), "needs the constraint 'l'"),
        (lambda x: inline_asm(None, [x], "", "l"), "numbers and pointers"),
        (lambda x: inline_asm(Int64, [], "", "=f"), "does not fit the constraint 'f'"),
        (lambda x: inline_ptx("{$r1}", read_only_args=[1]), "has 1 of that kind"),
    ],
)
def test_bad_arguments_are_refused(misuse, message):
    @cute.kernel
    def kernel(x):
        misuse(x)

    with pytest.raises((CompileError, TypeError, ValueError), match=message):
        simulate(kernel, zeros(4))
