import numpy as np
import pytest
from threads import per_thread

import warploom as wl
from warploom import Float16, Int32, Vector
from warploom.experimental import primitives as prims


def test_pairs_are_narrowed_in_ptxs_order(device):
    def narrowed(x, y):
        fp8, pair = wl.Float8E4M3FN, Vector([x, y])
        low = prims.cvt_packfloat_f32(y, x, 0, "e4m3x2", rnd="rn", sat="satfinite")
        return (
            wl.Uint16(prims.convert(pair, fp8)),
            wl.Uint16(prims.cvt_f32x2_to_f8x2(x, y, fp8, relu=True)),
            prims.cvt_packfloat_f32(x, x, low, prims.CVTPackFloat.E4M3X2, extract_hi=True),
            prims.convert(pair, Float16, rnd="rz", sat="satfinite").bitcast(Int32)[0],
            prims.cvt_packfloat(low << 16, 0, "e4m3x2", "f16x2", extract_hi=True),
            prims.convert_f8x2_to_bf16x2(pair.to(fp8)).bitcast(Int32)[0],
        )

    (found,) = per_thread(device, narrowed, np.full(1, 1e6, "f4"), np.full(1, -2, "f4"), results=6)
    expected = [0xC07E, 0x7E00, 0x7E7EC07E, 0xC0007BFF, 0xC0005F00, 0xC00043E0]
    assert [number % 2**32 for number in found] == expected


def test_floats_are_rounded_to_integers_and_to_tf32(device):
    def rounded(x):
        return (
            prims.convert_float_to_integer(x),
            prims.convert_float_to_integer(x, rnd="rpi"),
            prims.convert_float_to_integer(x * 100, result_type=wl.Int8, sat=True),
            prims.convert_float_to_integer(-x, result_type=wl.Int8, is_signed=False),
            prims.convert_float_to_tf32(x),
            prims.convert_float_to_tf32(x, rnd="rn"),
        )

    found = per_thread(device, rounded, np.full(1, 2 + 2.0**-10, "f4"), results=6)
    assert found == [[2, 3, 127, 0, 0x40002000, 0x40000000]]


def test_blackwells_narrowest_floats(blackwell):
    def narrowed(x):
        fp4, four = wl.Float4E2M1FN, Vector([x, x, -x, 4 * x])
        random = prims.convert(four, fp4, random_bits=0).bitcast(wl.Uint16)[0]
        six = prims.cvt_packfloat_f32(x, -x, 0, "e3m2x2")
        widened = prims.cvt_packfloat(six, 0, "e3m2x2", "f16x2")
        return prims.cvt_f32x2_to_f4x2(x, -x, fp4), random, widened

    found = per_thread(blackwell, narrowed, np.full(1, 1.5, "f4"), results=3)
    assert found == [[0x3B, 0x7B33, 0x3E00BE00]]


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="converts 2 values, not 4"):
        prims.convert(wl.full(4, 1.0), wl.Float8E5M2)
    with pytest.raises(ValueError, match="scale the inputs"):
        prims.cvt_f32x2_to_f8x2(1.0, 1.0, wl.Float8E5M2, scale_factor=1)
