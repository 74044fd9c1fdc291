"""The arithmetic and bit functions of `cute.arch`."""

import math
import operator
from functools import partial

import pytest
from isa import references
from isa.agreement import Call, Case, check, flush, nearest, uniform

from warploom import BFloat16, Float32, Int8, Int64, cute
from warploom.cute import arch
from warploom.ir import BF16, F32, S8, S16, S32, S64, U32, U64


def call(function, types, results, expect, *operands, **tolerance):
    return Case(Call(function, types, results, str(function)), expect, operands, **tolerance)


def _packed(operation, count, **options):
    def function(*numbers):
        pairs = [(number, -number) for number in numbers]
        return getattr(arch, f"{operation}_packed_f32x2")(*pairs, **options)

    one = references.arithmetic(operation, F32, options.get("rnd", "rn"), options.get("ftz"))
    return call(
        function, (F32,) * count, (F32, F32), lambda *xs: (one(*xs), one(*[-x for x in xs]))
    )


def _low_24(word):
    return (word + 2**23) % 2**24 - 2**23


def _saturated(number):
    return min(max(number, S32.low), S32.high)


def test_floats(device):
    extremum, two, near = references.extremum, (F32, F32), uniform(-9.0, 9.0)
    check(
        device,
        [
            call(arch.fmax, two, (F32,), lambda a, b: extremum(a, b, True)),
            call(
                partial(arch.fmax, abs=True),
                two,
                (F32,),
                lambda a, b: math.copysign(
                    extremum(abs(a), abs(b), True), math.copysign(1, a) * math.copysign(1, b)
                ),
            ),
            call(
                partial(arch.fmin, nan=True, ftz=True),
                two,
                (F32,),
                lambda a, b: extremum(flush(a), flush(b), False, True),
            ),
            call(arch.rcp_approx, (F32,), (F32,), lambda a: 1 / a, near, ulps=2),
            call(arch.exp2, (F32,), (F32,), lambda a: 2**a, near, ulps=3),
            call(
                lambda a: arch.exp_packed_f32x2((0.0, a))[1],
                (F32,),
                (F32,),
                math.exp,
                near,
                ulps=16,
            ),
            _packed("add", 2, rnd="rm"),
            _packed("sub", 2),
            _packed("mul", 2, ftz=True),
            _packed("fma", 3, rnd="rz", ftz=False),
            call(arch.cvt_f32_bf16, (F32,), (BF16,), lambda a: nearest(a, BF16)),
            call(arch.cvt_i8_bf16, (S8,), (BF16,), float),
            call(arch.cvt_f32_tf32, (F32,), (S32,), lambda a: F32.encode(1025.0), 1024.5),
        ],
    )


def test_integers(device):
    check(
        device,
        [
            call(arch.popc, (S8,), (S8,), lambda a: (a % 256).bit_count()),
            call(arch.popc, (U64,), (U64,), int.bit_count),
            call(arch.clz, (U32,), (U32,), lambda a: 32 - a.bit_length()),
            call(arch.bfind, (U64,), (S32,), lambda a: a.bit_length() - 1),
            call(arch.brev, (U32,), (U32,), lambda a: int(f"{a:032b}"[::-1], 2)),
            call(lambda a: arch.bfe(a, 4, 8), (U32,), (U32,), lambda a: a >> 4 & 255),
            call(lambda a: arch.bfi(5, a, 4, 4), (U32,), (U32,), lambda a: a & ~0xF0 | 0x50),
            call(
                lambda a, b: arch.prmt(a, b, 0x7632),
                (U32, U32),
                (S32,),
                lambda a, b: a >> 16 | b & ~0xFFFF,
            ),
            call(lambda *x: arch.lop3(*x, 0x96), (S32,) * 3, (S32,), lambda a, b, c: a ^ b ^ c),
            call(
                lambda a, b: arch.shf(a, b, 40, "wrap_right"),
                (U32, U32),
                (S32,),
                lambda a, b: a >> 8 | b << 24,
            ),
            call(
                lambda a, b: arch.shf(a, b, 40), (U32, U32), (S32,), lambda a, b: a >> 24 | b << 8
            ),
            call(arch.mul24, (U32, U32), (U32,), lambda a, b: (a % 2**24) * (b % 2**24)),
            call(
                partial(arch.mad24, hi=True),
                (S32,) * 3,
                (S32,),
                lambda a, b, c: (_low_24(a) * _low_24(b) >> 16) + c,
            ),
            call(arch.add_sat_int, (S32, S32), (S32,), lambda a, b: _saturated(a + b)),
            call(arch.sub_sat_int, (S32, S32), (S32,), lambda a, b: _saturated(a - b)),
            call(lambda a: arch.log2_of_pow2_int(1 << a % 31), (S32,), (S32,), lambda a: a % 31),
            call(arch.mul_hi, (U32, U32), (U32,), lambda a, b: a * b >> 32),
            call(arch.mul_hi, (S64, S64), (S64,), lambda a, b: a * b >> 64),
            call(arch.mul_wide, (S16, S16), (S32,), operator.mul),
            call(arch.mul_wide, (U32, U32), (U64,), operator.mul),
        ],
    )


def test_vectors_are_converted():
    bytes_ = cute.TensorSSA([Int8(n) for n in (-128, -1, 0, 127)], 4, Int8)
    for vector, dtype in (
        (arch.cvt_i8x4_to_f32x4(bytes_), Float32),
        (arch.cvt_i8_bf16_intrinsic(bytes_, 4), BFloat16),
    ):
        assert (vector.dtype, [float(x) for x in vector.elements]) == (dtype, [-128, -1, 0, 127])
    with pytest.raises(TypeError, match="2 elements"):
        arch.cvt_i8x2_to_f32x2(bytes_)


def test_bad_arguments_are_refused():
    with pytest.raises(TypeError, match="32 or 64 bits, not a Float32"):
        arch.clz(1.0)
    with pytest.raises(TypeError, match="use mul_hi"):
        arch.mul_wide(Int64(1), 2)
    with pytest.raises(ValueError, match="takes pairs"):
        arch.add_packed_f32x2((1, 2, 3), (1, 2))
