"""Inline PTX: a GPU runs the text, and the simulator what it parses from it."""

import math
import operator

import numpy as np
import pytest
from isa import references
from isa.agreement import LANES, Case, check, flush, nearest, packed, uniform, unpacked
from isa.test_assembly import CHOICES, accepted, blackwell_choices
from machine.blackwell import descriptor, descriptor_bits, instruction_descriptor
from machine.support import (
    Mapped,
    block,
    breaks,
    cluster_sync,
    counting,
    initialised,
    launch,
    mbarrier,
    op,
    shared,
    simulate,
    thread,
    zeros,
)

from warploom import cute, ir
from warploom.cute import Int32, Uint32, arch
from warploom.ir import BF16, E2M1, E4M3, F16, F32, F64, PRED, S8, S16, S32, S64, U8, U16, U32, U64
from warploom.isa import narrowing, tcgen05
from warploom.isa.inline import InlinePtx
from warploom.isa.inline.expansion import expand
from warploom.isa.inline.instruction import UnknownStatement
from warploom.isa.matrix import MatrixInstruction
from warploom.isa.tensor_map import TensorMapAddress

REGISTERS = {"b": PRED, "h": U16, "r": U32, "l": U64, "f": F32, "d": F64}


def ptx(text, signature, expect, *operands, **options):
    """`signature` has a constraint's letter for each result, a colon, and one for each operand."""
    outputs, inputs = (tuple(map(REGISTERS.get, part)) for part in signature.split(":"))
    return Case(InlinePtx(text, outputs, inputs), expect, operands, **options)


def signed(function, type=S32):
    return lambda *words: function(*map(type.wrap, words))


def clamp(number, type):
    return min(max(number, type.low), type.high)


def of_halves(function, type):
    return lambda *words: packed(type, *map(function, *[unpacked(type, word) for word in words]))


def halves(type, *words):
    return zip(*[unpacked(type, word) for word in words])


def test_integer_statements(device):
    small = uniform(0, 70)
    check(
        device,
        [
            ptx("add.s32 $0, $1, -0x10;", "r:r", lambda a: a - 16),
            ptx("sub.u64 ${0}, ${1}, 010U;", "l:l", lambda a: a - 8),
            ptx("add.sat.s32 $0, $1, $2;", "r:rr", signed(lambda a, b: clamp(a + b, S32))),
            ptx("mul.lo.s16 $0, $1, $2;", "h:hh", operator.mul),
            ptx("mul.hi.s32 $0, $1, $2;", "r:rr", signed(lambda a, b: a * b >> 32)),
            ptx("mul.hi.u64 $0, $1, $2;", "l:ll", lambda a, b: a * b >> 64),
            ptx("mul.wide.s32 $0, $1, $2;", "l:rr", signed(operator.mul)),
            ptx("mad.wide.u32 $0, $1, $2, $3;", "l:rrl", lambda a, b, c: a * b + c),
            ptx(
                "div.s32 $0, $2, 7; rem.u32 $1, $2, 7;",
                "rr:r",
                lambda a: (int(S32.wrap(a) / 7), a % 7),
            ),
            ptx("abs.s32 $0, $2; neg.s32 $1, $2;", "rr:r", signed(lambda a: (abs(a), -a))),
            ptx("min.s64 $0, $1, $2;", "l:ll", signed(min, S64)),
            ptx("max.u16 $0, $1, $2;", "h:hh", max),
            ptx("min.relu.s32 $0, $1, $2;", "r:rr", signed(lambda a, b: max(min(a, b), 0))),
            ptx("shl.b64 $0, $1, $2;", "l:lr", operator.lshift, None, small),
            ptx("shr.s16 $0, $1, $2;", "h:hr", lambda a, n: S16.wrap(a) >> n, None, small),
            ptx("shr.b32 $0, $1, $2;", "r:rr", operator.rshift),
            ptx(
                "and.b32 $0, $1, ~0xff; xor.b32 $0, $0, 0b101; not.b32 $0, $0;",
                "r:r",
                lambda a: ~(a & ~255 ^ 5),
            ),
            ptx("or.pred $0, $1, $2;", "b:bb", operator.or_),
            ptx("cnot.b32 $0, $1;", "r:r", operator.not_),
            ptx(
                "lop3.b32 $0, $1, $2, $3, (0xF0 & 0xCC) | 0xAA;", "r:rrr", lambda a, b, c: a & b | c
            ),
            ptx("shf.l.wrap.b32 $0, $1, $1, 8;", "r:r", lambda a: a << 8 | a >> 24),
            ptx("prmt.b32 $0, $1, $2, 0x5410;", "r:rr", lambda a, b: a & 0xFFFF | b << 16),
            ptx("prmt.b32.rc8 $0, $1, 0, 0;", "r:r", lambda a: a % 256 * 0x01010101),
            ptx(
                "popc.b64 $0, $2; clz.b64 $1, $2;",
                "rr:l",
                lambda a: (a.bit_count(), 64 - a.bit_length()),
            ),
            ptx("bfind.u32 $0, $1;", "r:r", lambda a: a.bit_length() - 1),
            ptx("brev.b32 $0, $1;", "r:r", lambda a: int(f"{a:032b}"[::-1], 2)),
            ptx("bfe.s32 $0, $1, 8, 8;", "r:r", lambda a: S8.wrap(a >> 8)),
            ptx("bfi.b32 $0, $1, 0, 4, 4;", "r:r", lambda a: a % 16 * 16),
            ptx(
                "dp4a.s32.u32 $0, $1, 0x01010101, 1;", "r:r", lambda a: 1 + sum(unpacked(S8, a, 4))
            ),
        ],
    )


def test_float_statements(device):
    rounded = references.arithmetic
    check(
        device,
        [
            ptx("add.rm.ftz.f32 $0, $1, $2;", "f:ff", rounded("add", F32, "rm", ftz=True)),
            ptx("mul.f32 $0, $1, 0f40400000;", "f:f", lambda a: nearest(a * 3, F32)),
            ptx("sub.sat.f32 $0, 1.5, $1;", "f:f", lambda a: rounded("sub", F32, sat=True)(1.5, a)),
            ptx("mad.rz.f64 $0, $1, $2, $3;", "d:ddd", rounded("fma", F64, "rz")),
            ptx("div.rn.f64 $0, $1, 0d4008000000000000;", "d:d", lambda a: a / 3),
            ptx("sqrt.rp.f32 $0, $1;", "f:f", rounded("sqrt", F32, "rp")),
            ptx("div.full.f32 $0, $1, 4.0;", "f:f", lambda a: a / 4, uniform(-9.0, 9.0), ulps=2),
            ptx("ex2.approx.ftz.f32 $0, $1;", "f:f", math.exp2, uniform(-9.0, 9.0), ulps=3),
            ptx("tanh.approx.f32 $0, $1;", "f:f", math.tanh, ulps=2**13),
            ptx("neg.f64 $0, $1;", "d:d", operator.neg),
            ptx("abs.ftz.f32 $0, $1;", "f:f", lambda a: abs(flush(a))),
            ptx("copysign.f32 $0, $2, $1;", "f:ff", math.copysign),
            ptx(
                "max.NaN.f32 $0, $1, $2;",
                "f:ff",
                lambda a, b: references.extremum(a, b, True, True),
            ),
            ptx(
                "fma.rn.f16x2 $0, $1, $2, $3;",
                "r:rrr",
                of_halves(rounded("fma", F16), F16),
                view=F16,
            ),
            ptx(
                "add.rn.bf16x2 $0, $1, $2;",
                "r:rr",
                of_halves(rounded("add", BF16), BF16),
                view=BF16,
            ),
            ptx("neg.f16x2 $0, $1;", "r:r", of_halves(operator.neg, F16), view=F16),
            ptx(
                "testp.finite.f32 $0, $2; testp.notanumber.f32 $1, $2;",
                "bb:f",
                lambda a: (math.isfinite(a), a != a),
            ),
            ptx("testp.subnormal.f32 $0, $1;", "b:f", lambda a: 0 < abs(a) < 2**-126),
        ],
    )


def test_a_comparison_that_gives_a_float(device):
    # Beside a `selp.f32`, CUDA 13.0's assembler would make the widened result of `set` 1, not 1.0.
    select = "{ .reg .pred p; setp.lt.f32 p, $1, $2; selp.f32 $0, $1, $2, p; }"
    check(
        device,
        [
            ptx("set.le.f32.f32 $0, $1, $2;", "f:ff", lambda a, b: float(a <= b)),
            ptx(
                "set.lt.ftz.f16.f32 $0, $1, $2;",
                "h:ff",
                lambda a, b: packed(F16, flush(a) < flush(b)),
            ),
            ptx("set.hi.f32.u64 $0, $1, $2;", "f:ll", lambda a, b: float(a > b)),
            ptx(select, "f:ff", lambda a, b: a if a < b else b),
        ],
    )


def test_comparisons_conversions_and_moves(device):
    def to(type, rounding="rn"):
        return lambda x: references.converted(x, F32, type, rounding)

    ordinary = packed(F16, 1.5, -300.0)
    check(
        device,
        [
            ptx("setp.lt.s32 $0|$1, $2, $3;", "bb:rr", signed(lambda a, b: (a < b, a >= b))),
            ptx("setp.hs.and.u64 $0, $1, $2, !$3;", "b:llb", lambda a, b, c: a >= b and not c),
            ptx(
                "setp.ne.f32 $0, $2, $3; setp.geu.f32 $1, $2, $3;",
                "bb:ff",
                lambda a, b: (a < b or a > b, not a < b),
            ),
            ptx("setp.nan.f64 $0, $1, $2;", "b:dd", lambda a, b: a != a or b != b),
            ptx("set.gt.u32.f32 $0, $1, $2;", "r:ff", lambda a, b: -(a > b)),
            ptx("selp.f32 $0, $1, 0fFF800000, $2;", "f:fb", lambda a, c: a if c else -math.inf),
            ptx("mov.b64 $0, {$1, $2};", "l:rr", lambda a, b: a | b << 32),
            ptx("mov.b64 {$0, _, $1, _}, $2;", "hh:l", lambda a: (a, a >> 32)),
            ptx("mov.u32 $0, %laneid;", "r:", lambda: range(32), whole_warp=True),
            ptx(
                "cvt.s32.s8 $0, $2; cvt.s64.s32 $1, $2;",
                "rl:r",
                lambda a: (S8.wrap(a), S32.wrap(a)),
            ),
            ptx("cvt.sat.s8.s32 $0, $1;", "r:r", signed(lambda a: clamp(a, S8))),
            ptx("cvt.rmi.s32.f32 $0, $1;", "r:f", to(S32, "rm")),
            ptx("cvt.rni.f32.f32 $0, $1;", "f:f", to(F32)),
            ptx("cvt.sat.f32.f32 $0, $1;", "f:f", lambda a: min(a, 1) if a > 0 else 0.0),
            ptx("cvt.rz.f32.u64 $0, $1;", "f:l", lambda a: references.converted(a, U64, F32, "rz")),
            ptx("cvt.rn.f16.f32 $0, $1;", "h:f", lambda a: packed(F16, to(F16)(a)), view=F16),
            ptx(
                "cvt.rn.satfinite.f16.f32 $0, $1;",
                "h:f",
                lambda a: packed(F16, to(F16)(references.finite(a, F16))),
                view=F16,
            ),
            ptx(
                "cvt.rn.bf16x2.f32 $0, $2, $1;",
                "r:ff",
                lambda *xs: packed(BF16, *map(to(BF16), xs)),
                view=BF16,
            ),
            ptx(
                "cvt.rn.satfinite.e4m3x2.f32 $0, $2, $1;",
                "h:ff",
                lambda *xs: packed(E4M3, *map(to(E4M3), xs)),
                view=E4M3,
            ),
            ptx(
                "cvt.rn.satfinite.e4m3x2.f16x2 $0, $1;",
                "h:r",
                lambda _: packed(E4M3, 1.5, -288.0),
                ordinary,
            ),
            ptx(
                "cvt.rn.f16x2.e4m3x2 $0, $1;",
                "r:h",
                lambda a: packed(F16, *unpacked(E4M3, a)),
                view=F16,
            ),
            ptx("cvt.rna.tf32.f32 $0, $1;", "r:f", lambda _: packed(F32, 1025.0), 1024.5),
        ],
    )


@pytest.mark.runs("FindNthSet", "HalfDotProduct", "SaturatingPack")
def test_rarer_integer_statements(device):
    def field(word, bits, is_signed=False):
        return word % (1 << bits) - (is_signed and bits and (word >> bits - 1 & 1) << bits)

    def nth(mask, base, n):
        places = range(base, 32) if n >= 0 else range(base, -1, -1)
        found = [place for place in places if mask >> place & 1 and (n or place == base)]
        return [*found, *[-1] * 9][max(abs(n), 1) - 1]

    def wide(operation):
        def expect(a, b, c, d):
            total = operation(a | b << 32, c | d << 32)
            return total, total >> 32, total >> 64

        return expect

    def pairs(function, type):
        return lambda *words: packed(U16, *[function(*xs) % 65536 for xs in halves(type, *words)])

    def dot(a, b):
        return 3 + sum(map(operator.mul, unpacked(S16, a), unpacked(U8, b, 4)[2:]))

    count, other = uniform(0, 40), uniform(0, 40, 1)
    check(
        device,
        [
            ptx(
                "add.cc.u32 $0, $3, $5; addc.cc.u32 $1, $4, $6; addc.u32 $2, 0, 0;",
                "rrr:rrrr",
                wide(operator.add),
            ),
            ptx(
                "sub.cc.s32 $0, $3, $5; subc.cc.s32 $1, $4, $6; subc.u32 $2, 0, 0;",
                "rrr:rrrr",
                wide(operator.sub),
            ),
            ptx(
                "mad.lo.cc.u32 $0, $2, $3, $2; madc.hi.u32 $1, $2, $3, 0;",
                "rr:rr",
                lambda a, b: (a * b + a, a * b + a >> 32),
            ),
            ptx(
                "mad.hi.sat.s32 $0, $1, $2, $1;",
                "r:rr",
                signed(lambda a, b: clamp((a * b >> 32) + a, S32)),
            ),
            ptx(
                "mul24.hi.s32 $0, $1, $2;",
                "r:rr",
                lambda a, b: field(a, 24, True) * field(b, 24, True) >> 16,
            ),
            ptx(
                "mad24.lo.u32 $0, $1, $2, 5;", "r:rr", lambda a, b: field(a, 24) * field(b, 24) + 5
            ),
            ptx("sad.s32 $0, $1, $2, 1;", "r:rr", signed(lambda a, b: abs(a - b) + 1)),
            ptx(
                "fns.b32 $0, $1, $2, $3;",
                "r:rrr",
                lambda a, b, n: nth(a, b, S32.wrap(n)),
                None,
                uniform(0, 32),
                uniform(-4, 5, 1),
            ),
            ptx(
                "szext.clamp.s32 $0, $1, $2;",
                "r:rr",
                lambda a, n: field(a, min(n, 32), True),
                None,
                count,
            ),
            ptx("szext.wrap.u32 $0, $1, $2;", "r:rr", lambda a, n: field(a, n % 32), None, count),
            ptx("bmsk.clamp.b32 $0, $1, $2;", "r:rr", lambda a, b: (1 << b) - 1 << a, count, other),
            ptx(
                "bmsk.wrap.b32 $0, $1, $2;",
                "r:rr",
                lambda a, b: (1 << b % 32) - 1 << a % 32,
                count,
                other,
            ),
            ptx("dp2a.hi.s32.u32 $0, $1, $2, 3;", "r:rr", dot),
            ptx("add.u16x2 $0, $1, $2;", "r:rr", pairs(operator.add, U16)),
            ptx("min.relu.s16x2 $0, $1, $2;", "r:rr", pairs(lambda a, b: max(min(a, b), 0), S16)),
            ptx(
                "lop3.and.b32 $0|$1, $2, $3, 0, 0xC0, $4;",
                "rb:rrb",
                lambda a, b, q: (a & b, bool(a & b and q)),
            ),
            ptx("slct.u32.f32 $0, 1, 2, $1;", "r:f", lambda c: 1 if c >= 0 else 2),
            ptx(
                "cvt.pack.sat.u8.s32.b32 $0, $1, $2, 7;",
                "r:rr",
                signed(lambda a, b: 7 << 16 | clamp(a, U8) << 8 | clamp(b, U8)),
            ),
            ptx("mov.b32 $0, 7 / 2 + 7 % 4;", "r:", lambda: [6] * 32, whole_warp=True),
        ],
    )


def test_packed_comparisons_and_signed_magnitudes(device):
    def xorsign(a, b):
        larger = references.extremum(abs(a), abs(b), True, False)
        return math.copysign(larger, math.copysign(1, a) * math.copysign(1, b))

    def tf32(rounding, relu=False, most=math.inf):
        def expect(x):
            x = 0.0 if relu and x <= 0 else min(max(x, -most), most)
            if x and math.isfinite(x):
                unit = 2.0 ** (max(math.frexp(x)[1], -125) - 11)
                x = math.copysign(rounding(abs(x) / unit) * unit, x)
            return packed(F32, x)

        return expect

    ties = np.float32(uniform(1024, 2048) + 0.5)
    away = tf32(lambda x: math.floor(x + 0.5), most=(2 - 2**-10) * 2.0**127)
    ones = of_halves(lambda a, b: float(not a >= b), F16)
    numbers = uniform(0x3000, 0x3004) * 0x10001 + uniform(0, 2, 1)
    others = uniform(0x3000, 0x3004, 2) * 0x10001
    vectors = """.reg .v2 .b32 v, w; mov.b32 v.x, $2; mov.b32 v.g, 3; mov.v2.b32 w, v;
        mov.b64 $0, w; mov.b32 $1, w.y;"""
    check(
        device,
        [
            ptx(
                "set.ge.u32.bf16x2 $0, $1, $2;",
                "r:rr",
                lambda *ws: packed(U16, *[0xFFFF * (a >= b) for a, b in halves(BF16, *ws)]),
            ),
            ptx("set.ltu.f16x2.f16x2 $0, $1, $2;", "r:rr", ones),
            ptx("set.gt.bf16.s32 $0, $1, $2;", "h:rr", signed(lambda a, b: packed(BF16, a > b))),
            ptx(
                "setp.eq.f16x2 $0|$1, $2, $3;",
                "bb:rr",
                lambda *ws: tuple(a == b for a, b in halves(F16, *ws)),
                numbers,
                others,
            ),
            ptx("max.xorsign.abs.f32 $0, $1, $2;", "f:ff", xorsign),
            ptx("max.xorsign.abs.bf16x2 $0, $1, $2;", "r:rr", of_halves(xorsign, BF16), view=BF16),
            ptx("cvt.rn.tf32.f32 $0, $1;", "r:f", tf32(round), ties),
            ptx("cvt.rz.relu.tf32.f32 $0, $1;", "r:f", tf32(math.floor, True), view=F32),
            ptx("cvt.rna.satfinite.tf32.f32 $0, $1;", "r:f", away, view=F32),
            ptx(
                "cvt.rn.relu.f16x2.e4m3x2 $0, $1;",
                "r:h",
                lambda a: packed(F16, *[0.0 if x <= 0 else x for x in unpacked(E4M3, a)]),
                view=F16,
            ),
            ptx(
                "rcp.approx.ftz.f64 $0, $1;", "d:d", lambda a: 1 / a, uniform(1.0, 9.0), ulps=2**34
            ),
            ptx(vectors, "lr:r", lambda a: (a | 3 << 32, 3)),
        ],
    )


def test_the_conversions_and_arithmetic_of_blackwell(blackwell):
    def nibbles(byte):
        return np.uint8([byte % 16, byte // 16 % 16]).view(E2M1.dtype).astype(float).tolist()

    def mixed(a, b, c):
        return references.arithmetic("fma", F32, "rz")(*unpacked(F16, a | b << 16), c)

    byte = ".reg .b8 byte; cvt.u8.u32 byte, $1;"
    exact = [uniform(0, 5, seed) for seed in range(4)]
    check(
        blackwell,
        [
            ptx("fma.rz.f32.f16 $0, $1, $2, $3;", "f:hhf", mixed),
            ptx(
                "add.f32.bf16 $0, $1, $2;",
                "f:hf",
                lambda a, c: references.arithmetic("add", F32)(unpacked(BF16, a)[0], c),
            ),
            ptx(
                "max.abs.f32 $0, $1, $2, -2.0;",
                "f:ff",
                lambda *xs: max(2, *map(abs, xs)),
                uniform(-9.0, 9.0),
                uniform(-9.0, 9.0, 1),
            ),
            ptx(f"{byte} cvt.rn.f16x2.e2m1x2 $0, byte;", "r:r", lambda a: packed(F16, *nibbles(a))),
            ptx(
                "cvt.rn.bf16x2.ue8m0x2 $0, $1;",
                "r:h",
                lambda a: packed(BF16, 2.0 ** (a - 127), 2.0**-127),
                uniform(0, 255),
            ),
            ptx(
                ".reg .b8 byte; cvt.rn.satfinite.e2m1x2.f32 byte, $1, 7.0; cvt.u32.u8 $0, byte;",
                "r:f",
                lambda a: 7 | E2M1.encode(a) << 4,
                uniform(-6.0, 6.0),
            ),
            ptx(
                "cvt.rs.satfinite.e4m3x4.f32 $0, {$4, $3, $2, $1}, $5;",
                "r:ffffr",
                lambda *xs: packed(E4M3, *xs[:4]),
                *exact,
            ),
            ptx(
                "cvt.rs.f16x2.f32 $0, $2, $1, $3;",
                "r:ffr",
                lambda *_: packed(F16, 1024, 2050),
                np.full(LANES, 1024.75),
                np.full(LANES, 2048.25),
                np.full(LANES, 0x1FFF0000),
            ),
        ],
    )


def test_scaled_conversions():
    # These need PTX 9.1 or later, which the assembler of CUDA 13.0 doesn't take.
    statements = [
        "cvt.rn.scaled::n2::ue8m0.bf16x2.e2m1x2 $0, 0xB7, 0x7E81;",
        "cvt.rn.satfinite.scaled::n2::ue8m0.bf16x2.s2f6x2 $0, 0x8003, 0xFE85;",
        "cvt.rn.satfinite.scaled::n2::ue8m0.s2f6x2.f32 $0, -1.0, 9.0, 0x807F;",
    ]

    @cute.kernel
    def kernel(out):
        for at, text in enumerate(statements):
            out[at] = op(InlinePtx(text, (U32,)))

    out = zeros(3, np.uint32)
    simulate(kernel, out, block=1, arch="sm_100a")
    assert out.tolist() == [packed(BF16, 24, -0.75), 0xFF7F0000 | packed(BF16, 3), 0xE07F]


COLLATZ = """{
    .reg .pred %p<2>; .reg .b32 n, odd;   // The steps that it takes to reach 1.
    mov.b32 n, $1; mov.b32 $0, 0;
$$again:
    setp.eq.u32 %p0, n, 1; @%p0 bra done;
    and.b32 odd, n, 1; setp.ne.u32 %p1, odd, 0;
    @%p1 mad.lo.u32 n, n, 3, 1; /* or else; */ @!%p1 shr.u32 n, n, 1;
    add.u32 $0, $0, 1;
    bra $$again;
done:
}"""
SCOPES = """.reg .b32 t; mov.b32 t, 1;
    { .reg .b32 t; mov.b32 t, 20; bra skip; mov.b32 t, 7; skip: mov.b32 $0, t; }
    { bra.uni skip; trap; skip: add.u32 $0, $0, t; }"""


def test_branches_scopes_and_collectives(device):
    def steps(n):
        return n > 1 and 1 + steps(3 * n + 1 if n % 2 else n // 2)

    def warp(text, signature, expect, *operands):
        def lanes(*columns):
            return [expect(lane, *columns) for lane in range(32)]

        return ptx(text, signature, lanes, *operands, whole_warp=True)

    ones = packed(F16, 1.0, 1.0)
    check(
        device,
        [
            ptx(COLLATZ, "r:r", steps, uniform(1, 12)),
            ptx(SCOPES, "r:", lambda: [21] * 32, whole_warp=True),
            warp(
                "shfl.sync.down.b32 $0|$1, $2, 1, 31, -1;",
                "rb:r",
                lambda i, a: (a[min(i + 1, 31)], i < 31),
            ),
            warp("shfl.sync.bfly.b32 $0, $1, 2, 0x1f, 0xffffffff;", "f:f", lambda i, a: a[i ^ 2]),
            warp(
                "vote.sync.ballot.b32 $0, !$1, -1;",
                "r:b",
                lambda i, a: sum((not x) << at for at, x in enumerate(a)),
            ),
            warp("elect.sync _|$0, -1;", "b:", lambda i: i == 0),
            warp("activemask.b32 $0; match.all.sync.b32 $1, 5, $0;", "rr:", lambda i: (-1, -1)),
            warp("redux.sync.max.u32 $0, $1, -1;", "r:r", lambda i, a: max(a)),
            warp(
                "movmatrix.sync.aligned.m8n8.trans.b16 $0, $1;",
                "r:r",
                lambda i, a: 0x00050005,
                0x00050005,
            ),
            warp(
                "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
                "{$0,$1,$2,$3}, {$4,$4}, {$4}, {$5,$5,$5,$5};",
                "ffff:rf",
                lambda i, a, c: (c[i] + 8,) * 4,
                ones,
                uniform(0, 9),
            ),
        ],
    )


def run(text, *operands, results=()):
    """Emit inline PTX whose operands are numbers, pointers and tensors."""
    operands = [each.iterator if isinstance(each, cute.Tensor) else each for each in operands]
    return arch.inline_ptx(text, write_only_types=results, read_only_args=operands)


def test_memory_statements(device):
    @cute.kernel
    def kernel(source, out, totals):
        t, cells = thread(), shared(Int32, 128)
        run("prefetch.global.L2 [$0];", source)
        loading = """.reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0;
            ld.global.nc.L1::no_allocate.L2::cache_hint.v4.u32 {$0, $1, $2, $3}, [$4], policy;"""
        a, b, c, d = run(loading, source.iterator + 4 * t, results=[Int32] * 4)
        run(
            "st.shared.v4.b32 [$0], {$4, $3, $2, $1}; bar.sync 0;",
            cells.iterator + 4 * t,
            a,
            b,
            c,
            d,
        )
        generic = """.reg .b64 wide; cvt.u64.u32 wide, $1; cvta.shared.u64 wide, wide;
            ld.volatile.u32 $0, [wide + 2*4];"""
        out[0, t] = run(generic, cells.iterator + 4 * (31 - t), results=[Int32])
        out[1, t] = run("ld.global.s8 $0, [$1+-4];", source.iterator + 4 * t + 4, results=[Int32])
        run("st.release.gpu.global.u16 [$0], $1;", out[2, None].iterator + t, t - 65536)
        out[3, t] = run(
            "atom.global.cas.b32 $0, [$1], 0, 9;", out[4, None].iterator + t, results=[Int32]
        )
        run("red.add.release.gpu.s32 [$0], $1; membar.gl; fence.acq_rel.cta;", totals, t)
        out[5, t] = run("bar.red.popc.u32 $0, 1, 32, $1; bar.warp.sync -1;", t < 5, results=[Int32])
        matrix = "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {$0}, [$1];"
        out[6, t] = word = run(matrix, cells.iterator + 4 * t, results=[Int32])
        arch.sync_warp()
        run("stmatrix.sync.aligned.m8n8.x1.shared.b16 [$0], {$1};", cells.iterator + 4 * t, -word)
        arch.sync_warp()
        out[7, t] = cells[t]

    out, totals, t = zeros((8, 32)), zeros(4), np.arange(32)
    launch(device, kernel, counting(128), out, totals)
    signs = (4 * t + 4).astype(np.int8)
    assert (
        out == [126 - 4 * t, signs, t, 0 * t, 0 * t + 9, 0 * t + 5, (t ^ 3) + 1, -(t ^ 3) - 1]
    ).all()
    assert totals[0] == t.sum()


WAIT = """{ .reg .pred ready;
    waiting: mbarrier.try_wait.parity.shared::cta.b64 ready, [$0], $1, 1000; @ready bra ended;
    bra waiting; ended: }"""


def test_asynchronous_copies(device):
    @cute.kernel
    def kernel(source, tiles, out):
        t, cells, barrier = thread(), shared(Int32, 128, alignment=128), mbarrier()
        tensor_map = cute.Uint64(TensorMapAddress()(tiles.value))
        if t == 0:
            run("mbarrier.init.shared.b64 [$0], 1; fence.proxy.async.shared::cta;", barrier)
            run("mbarrier.arrive.expect_tx.shared.b64 _, [$0], 256;", barrier)
            run("prefetch.tensormap [$0];", tensor_map)
            copy = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
            run(f"{copy} [$0], [$1], 128, [$2];", cells, source, barrier)
            copy = copy.replace("bulk", "bulk.tensor.2d")
            run(f"{copy} [$0+128], [$1, {{0, 2}}], [$2];", cells, tensor_map, barrier)
        run(
            "cp.async.ca.shared.global [$0+256], [$1], 4, $2;",
            cells.iterator + t,
            source.iterator + t,
            t >= 8,
        )
        run("cp.async.ca.shared.global [$0+384], [$1], 4;", cells.iterator + t, source)
        run("cp.async.commit_group; cp.async.wait_group 0; fence.proxy.async; barrier.sync 0;")
        run(WAIT, barrier, 0)
        if t == 0:
            run("cp.async.bulk.global.shared::cta.bulk_group [$0], [$1], 512;", out, cells)
            run("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;")

    out, t = zeros((4, 32)), np.arange(32)
    launch(device, kernel, counting(32), Mapped(counting((4, 32)), (32, 1)), out)
    assert (out == [t + 1, t + 65, (t + 1) * (t < 8), 0 * t + 1]).all()


def test_reductions_in_bulk_and_of_vectors(device):
    @cute.kernel
    def kernel(tiles, out, halves):
        t, cells = thread(), shared(cute.Float32, 32, alignment=128)
        tensor_map = cute.Uint64(TensorMapAddress()(tiles.value))
        cells[t] = cute.Float32(t)
        run("fence.proxy.async.shared::cta; bar.sync 0;")
        if t == 0:
            run("cp.async.bulk.prefetch.L2.global [$0], 128;", out)
            run("cp.async.bulk.prefetch.tensor.2d.L2.global.tile [$0, {0, 1}];", tensor_map)
            reduce = "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32"
            run(f"{reduce} [$0], [$1], 128;", out, cells)
            reduce = "cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.tile.bulk_group"
            run(f"{reduce} [$0, {{0, 1}}], [$1];", tensor_map, cells)
            run("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;")
        vector = """.reg .v4 .f32 v; mov.f32 v.x, 1.0; mov.f32 v.y, 2.0; mov.f32 v.z, 3.0;
            mov.f32 v.w, 4.0; red.global.add.v4.f32 [$0 + 128], v;"""
        run(vector, out)
        one, two = cute.Float16(1), cute.Float16(2)
        run("red.global.add.noftz.v4.f16 [$0], {$1, $2, $2, $1};", halves, one, two)

    matrix, out, halves = counting((2, 32), np.float32), counting(36, np.float32), zeros(8, "f2")
    launch(device, kernel, Mapped(matrix, (32, 1)), out, halves)
    t = np.arange(32)
    assert (matrix == [t + 1, 2 * t + 33]).all()
    assert out.tolist() == [*2 * t + 1, 65, 98, 131, 164]
    assert halves[:4].tolist() == [32, 64, 64, 32]


def test_rows_are_gathered_and_scattered(blackwell):
    @cute.kernel
    def kernel(source, target, copy):
        cells, barrier = shared(Int32, 32, alignment=128), initialised(1)
        maps = [cute.Uint64(TensorMapAddress()(each.value)) for each in (source, target)]
        if thread() == 0:
            arch.mbarrier_arrive_and_expect_tx(barrier, 128)
            load = "cp.async.bulk.tensor.2d.shared::cta.global.tile::gather4"
            load += ".mbarrier::complete_tx::bytes [$0], [$1, {8, 5, 0, 99, 2}], [$2];"
            run(load, cells, maps[0], barrier)
            run(WAIT, barrier, 0)
            store = "cp.async.bulk.tensor.2d.global.shared::cta.tile::scatter4.bulk_group"
            run(f"{store} [$0, {{0, 3, 2, 1, 0}}], [$1];", maps[1], cells)
            run("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;")
            wide = "ld.global.v8.b32 {r0, r1, r2, r3, r4, r5, r6, r7}, [$0];"
            run(f".reg .b32 r<8>; {wide} st.global.v8.b32 [$0 + 32], {{{'r7, ' * 7}r0}};", copy)

    matrix, out, copy = counting((6, 16)), counting((4, 8)), counting(16)
    launch(blackwell, kernel, Mapped(matrix, (8, 1)), Mapped(out, (8, 1)), copy)
    assert (out == [matrix[2, 8:], [0] * 8, matrix[0, 8:], matrix[5, 8:]]).all()
    assert copy[8:].tolist() == [8] * 7 + [1]
    with breaks("tensor-map", "box has 2 rows"):
        simulate(kernel, Mapped(matrix, (8, 2)), Mapped(out, (8, 1)), copy, arch="sm_100a")


def test_a_tensor_map_is_edited_and_published(device):
    @cute.kernel
    def kernel(tiles, slot, out):
        t, copy, cells = (
            thread(),
            shared(Int32, 32, alignment=128),
            shared(Int32, 32, alignment=128),
        )
        barrier, tensor_map = initialised(1), cute.Uint64(TensorMapAddress()(tiles.value))
        copy[t] = run("ld.b32 $0, [$1];", tensor_map + cute.Uint64(4 * t), results=[Int32])
        arch.sync_warp()
        if t == 0:
            run("tensormap.replace.tile.global_dim.shared::cta.b1024.b32 [$0], 0, $1;", copy, 20)
        arch.sync_warp()
        publish = "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu"
        run(f"{publish}.sync.aligned [$0], [$1], 128;", slot, copy)
        run("fence.proxy.tensormap::generic.acquire.gpu [$0], 128;", slot)
        if t == 0:
            arch.mbarrier_arrive_and_expect_tx(barrier, 128)
            load = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
            run(f"{load} [$0], [$1, {{0, 0}}], [$2];", cells, slot, barrier)
        run(WAIT, barrier, 0)
        out[t] = cells[t]

    out, t = zeros(32), np.arange(32)
    launch(device, kernel, Mapped(counting((2, 32)), (32, 1)), zeros(32), out)
    assert (out == (t + 1) * (t < 20)).all()


def test_where_an_address_points(device):
    @cute.kernel
    def kernel(out):
        asking = """.reg .b32 far; .reg .b64 wide; .reg .pred p<3>;
            mapa.shared::cluster.u32 far, $4, 1; getctarank.shared::cluster.u32 $0, far;
            cvt.u64.u32 wide, far; cvta.shared::cluster.u64 wide, wide;
            isspacep.shared::cta p0, wide; isspacep.shared::cluster p1, wide;
            isspacep.global p2, wide;
            selp.b32 $1, 1, 0, p0; selp.b32 $2, 1, 0, p1; selp.b32 $3, 1, 0, p2;"""
        for at, answer in enumerate(run(asking, shared(Int32, 4), results=[Int32] * 4)):
            out[block(), at] = answer

    out = zeros((2, 4))
    launch(device, kernel, out, block=1, grid=2, cluster=2)
    assert out.tolist() == [[1, 0, 1, 0], [1, 1, 1, 0]]


def test_a_cluster_exchanges_values(device):
    @cute.kernel
    def kernel(out):
        t, cells, barrier = thread(), shared(Int32, 32), mbarrier()
        if t == 0:
            arch.mbarrier_init(barrier, 1)
            run("fence.mbarrier_init.release.cluster;")
            arch.mbarrier_arrive_and_expect_tx(barrier, 128)
        arch.sync_warp()
        run("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;")
        remote = [
            run("mapa.shared::cluster.u32 $0, $1, $2;", pointer, 1 - block(), results=[Uint32])
            for pointer in (cells.iterator + t, barrier)
        ]
        store = "st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [$0], $2, [$1];"
        run(store, *remote, 100 * block() + t)
        run(WAIT, barrier, 0)
        out[block(), t] = cells[t]

    out = zeros((2, 32))
    launch(device, kernel, out, grid=2, cluster=2)
    assert (out == [100 + np.arange(32), np.arange(32)]).all()


@pytest.mark.runs("ReduceAsync")
def test_a_cluster_reduces_into_one_block(device):
    @cute.kernel
    def kernel(out):
        t, cells, barrier = thread(), shared(Int32, 2), initialised(1)
        if t < 2:
            cells[t] = 7
        if t == 0 and block() == 0:
            arch.mbarrier_arrive_and_expect_tx(barrier, 2 * 256)
        cluster_sync()
        first = [
            run("mapa.shared::cluster.u32 $0, $1, 0;", x, results=[Uint32])
            for x in (cells, barrier)
        ]
        reduce = "red.async.relaxed.cluster.shared::cluster.mbarrier::complete_tx::bytes"
        both = f"{reduce}.add.u32 [$0], $2, [$1]; {reduce}.min.s32 [$0 + 4], $2, [$1];"
        run(both, *first, t - 40 * block())
        if block() == 0:
            run(WAIT, barrier, 0)
            out[t] = cells[t % 2]

    out = zeros(32)
    launch(device, kernel, out, grid=2, cluster=2)
    assert out[:2].tolist() == [7 + 2 * sum(range(32)) - 40 * 32, -40]


def test_warpgroup_mmas(device):
    text = """.reg .pred adds; setp.ne.b32 adds, $4, 0; wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {$0, $1, $2, $3}, $5, $5, 0, 1, 1, 0, 0;
        wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16
            {$0, $1, $2, $3}, {$6, $6, $6, $6}, $5, adds, 1, -1, 0;
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"""

    @cute.kernel
    def kernel(out):
        twos = shared(cute.Float16, 1024, alignment=128)
        for at in range(8):
            twos[8 * thread() + at] = 2.0
        run("fence.proxy.async; bar.sync 0;")
        operands = (1, cute.Uint64(twos.iterator.toint() >> 4) | 16 << 32 | 8 << 16)
        sums = run(text, *operands, Uint32(packed(F16, 0.5, 0.5)), results=[cute.Float32] * 4)
        out[thread()] = sum(sums)

    out = zeros(128, np.float32)
    launch(device, kernel, out, block=128)
    assert (out == 4 * 16 * (2 * 2 - 0.5 * 2)).all()


SPIN = """.reg .pred unset;
    poll: nanosleep.u32 20; ld.acquire.gpu.global.b32 $0, [$1]; setp.eq.u32 unset, $0, 0;
    @unset bra poll;"""


def test_a_spin_loop_waits_for_another_warp(device):
    @cute.kernel
    def kernel(flag, out):
        if thread() < 32:
            out[thread()] = run(SPIN, flag, results=[Int32]) + flag[1]
        elif thread() == 32:
            flag[1] = 40
            run("st.release.gpu.global.b32 [$0], 2; exit;", flag)
            flag[2] = 1

    flag, out = zeros(4), zeros(32)
    launch(device, kernel, flag, out, block=64)
    assert (out == 42).all()
    assert flag[2] == 0


def test_the_checks_see_inside():
    @cute.kernel
    def spins(flag):
        run(SPIN, flag, results=[Int32])

    @cute.kernel
    def overruns(out):
        arch.inline_asm(None, [out.iterator], "st.global.b32 [$0+16], 1;", "l")

    with breaks("endless-spin"):
        simulate(spins, zeros(4))
    with breaks("out-of-bounds", "st.global.b32", "arch.inline_asm(None"):
        simulate(overruns, zeros(4), block=1)


@pytest.mark.parametrize(
    ("text", "phrases"),
    [
        ("vadd.s32.s32.s32 $0, $1, $1;", ["`vadd.s32.s32.s32`", "instruction is not known"]),
        ("ld.local.u32 $0, [$1];", ["`ld.local.u32`", "`.local`"]),
        ("mov.u32 $0, %pm0;", ["`mov.u32`"]),
    ],
)
def test_unknown_text_compiles_and_is_refused_where_it_runs(simulator, text, phrases):
    @cute.kernel
    def kernel(out):
        if out[0] != 0:
            out[1] = arch.inline_asm(Int32, [thread()], text, "=r,r")

    launch(simulator, kernel, zeros(4), block=1)
    with breaks("unsupported", *phrases, "out[1] = arch.inline_asm"):
        simulate(kernel, counting(4), block=1)


@pytest.mark.parametrize(
    "text",
    [
        "add.s32 $0;",
        "add.s32 $0, $1, $1, $1;",
        "mov.b32 $0, nowhere;",
        "bra nowhere;",
        "@q exit;",
        "} } ?;",
        "min.f32 $0;",
        "ld.u32 $0, $1;",
    ],
)
def test_malformed_text_is_refused(text):
    @cute.kernel
    def kernel(out):
        out[0] = op(InlinePtx(text, (U32,), (U32,)), thread())

    with breaks("unsupported", "in inline PTX"):
        simulate(kernel, zeros(4), block=1)


TCGEN05 = """
    .reg .b32 base, word<2>; .reg .pred first, never, done;
    tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [$1], 32;
    tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;
    ld.shared.b32 base, [$1];
    mov.b32 word0, 0x3F800000;
    tcgen05.st.sync.aligned.16x32bx2.x1.b32 [base + 24], 1, {word0};
    tcgen05.wait::st.sync.aligned;
    tcgen05.fence::before_thread_sync;
    elect.sync _|first, 0xffffffff;
    setp.eq.b32 never, base, 1;
    @first tcgen05.cp.cta_group::1.128x256b [base + 16], $3;
    @first tcgen05.mma.cta_group::1.kind::f16 [base], [base + 16], $3, $4, never;
    @first tcgen05.mma.cta_group::1.kind::f16 [base], $3, $3, $4, first, 1;
    @first tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [$2];
    again: mbarrier.try_wait.parity.shared.b64 done, [$2], 0; @!done bra again;
    tcgen05.fence::after_thread_sync;
    tcgen05.ld.sync.aligned.32x32b.x1.b32 {word0}, [base];
    tcgen05.ld.sync.aligned.16x32bx2.x1.b32 {word1}, [base + 24], 1;
    tcgen05.wait::ld.sync.aligned;
    add.f32 $0, word0, word1;
    tcgen05.dealloc.cta_group::1.sync.aligned.b32 base, 32;
"""


def test_tensor_memory_and_its_mmas(blackwell):
    @cute.kernel
    def kernel(out):
        ones, slot, done = shared(cute.Float16, 256), shared(Uint32, 1), initialised(1)
        for at in range(8):
            ones[8 * thread() + at] = 1.0
        arch.fence_proxy("async.shared")
        matrix, shape = descriptor(ones, descriptor_bits(128, 0)), instruction_descriptor(128, 8)
        code = InlinePtx(TCGEN05, (F32,), (U32, U32, U64, U32))
        out[thread()] = op(code, slot, done, matrix, shape)

    out = zeros(32, np.float32)
    launch(blackwell, kernel, out)
    assert (out == 16 + 16 / 2 + 1).all()


def test_a_load_from_tensor_memory_that_reduces():
    text = """.reg .b32 base; .reg .f32 v<2>;
        tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [$1], 32;
        ld.shared.b32 base, [$1]; cvt.rn.f32.u32 v0, %laneid; mov.f32 v1, -9.0;
        tcgen05.st.sync.aligned.32x32b.x2.b32 [base], {v0, v1}; tcgen05.wait::st.sync.aligned;
        tcgen05.ld.red.sync.aligned.32x32b.x2.max.abs.f32 {v0, v1}, $0, [base];
        tcgen05.wait::ld.sync.aligned; tcgen05.dealloc.cta_group::1.sync.aligned.b32 base, 32;"""

    @cute.kernel
    def kernel(out):
        out[thread()] = op(InlinePtx(text, (F32,), (U32,)), shared(Uint32, 1))

    out = zeros(32, np.float32)
    simulate(kernel, out, arch="sm_103a")
    assert (out == np.arange(32).clip(9)).all()


def test_a_cluster_is_cancelled(blackwell):
    text = """.reg .b128 answer; .reg .pred found; mov.b32 $0, -1;
        mbarrier.arrive.expect_tx.shared.b64 _, [$2], 16;
        clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.b128
            [$1], [$2];
        again: mbarrier.try_wait.parity.shared.b64 found, [$2], 0; @!found bra again;
        ld.shared.b128 answer, [$1];
        clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 found, answer;
        @found clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128 $0, answer;"""

    @cute.kernel
    def kernel(out):
        taken = run(text, shared(Int32, 4), initialised(1), results=[Int32])
        out[block()] += 1
        if taken >= 0:
            out[taken] += 1

    out = zeros(40)
    launch(blackwell, kernel, out, block=1, grid=40)
    assert (out == 1).all()


# Those whose text has no hint that the simulator drops.
EXACT = (tcgen05.Umma, tcgen05.CopyToTmem, MatrixInstruction, narrowing.NarrowPair)


def text_of(instruction):
    count = len(instruction.result_types + instruction.operand_types)
    return instruction.ptx(*[f"${{{at}}}" for at in range(count)])


def translated(instruction, target):
    """Return the operations that the simulator makes of an instruction's own text."""
    outputs, inputs = (
        tuple(type if type is PRED else ir.integer_type(max(type.bits, 16)) for type in types)
        for types in (instruction.result_types, instruction.operand_types)
    )
    kernel = ir.Kernel("translated", target)
    with ir.building(kernel):
        operands = [kernel.add_parameter(type) for type in inputs]
        expand(InlinePtx(text_of(instruction), outputs, inputs), operands, ir.Variable(U32))
    return [op.operation for op in kernel.body.walk()]


def test_the_text_of_each_instruction_is_translated_back():
    targets, faults = list(map(ir.Target.parse, ("sm_90a", "sm_100a", "sm_103a"))), []
    for choices in (*CHOICES, *blackwell_choices(1)):
        forms = list(accepted(*choices))
        for form in forms[:: len(forms) // 40 + 1]:
            made = translated(form, next(each for each in targets if each.includes(form.needs)))
            faults += [each for each in made if isinstance(each, UnknownStatement)]
            texts = [text_of(each) for each in made if type(each) is type(form)]
            if isinstance(form, EXACT) and text_of(form) not in texts:
                faults.append(form)
    assert not faults, "\n".join(map(str, faults))
