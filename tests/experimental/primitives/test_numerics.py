import numpy as np
from experimental.primitives.support import (
    LANES,
    run,
    run_on,
)
from threads import per_thread

import warploom as wl
from warploom import Array, Float32, Int32, Vector, cute
from warploom.experimental import primitives as prims


def test_bytes_are_permuted_and_integers_packed(device):
    def body(out: Array):
        lane = cute.arch.lane_idx()
        out[0, lane] = prims.prmt(0x33221100 + lane, 0x4430, prims.PermuteMode.DEFAULT, hi=0x44)
        out[1, lane] = prims.mov_b32(wl.Float32(lane), target_type=wl.Uint32)
        big = (lane - 16) * 4000
        out[2, lane] = prims.convert_and_pack_integer(big, lane, wl.Int16, is_signed=True)
        out[3, lane] = prims.convert_and_pack_integer(lane, big, wl.Int8, src_c=0x123)

    out, lanes = np.zeros((4, 32), np.int32), np.arange(32)
    run(device, body, out)
    big = (lanes - 16) * 4000
    assert (out[0] == 0x44443300 + lanes).all()
    assert (out[1].view("f4") == lanes).all()
    assert (out[2] == big.clip(-32768, 32767) * 65536 + lanes).all()
    assert (out[3] == 0x1230000 + lanes * 256 + big.clip(0, 255)).all()


def test_products_of_integers(device):
    def products(a, b):
        halves, bytes_ = Vector([a]).bitcast(wl.Int16), Vector([b]).bitcast(wl.Int8)
        return (
            prims.mul(a, b, "lo"),
            prims.mul(a, b, prims.MulMode.HI),
            prims.mul(a, b, "wide", is_signed=False) >> 32,
            prims.dot_accumulate_4way(a, "unsigned", bytes_, "signed", 1),
            prims.dot_accumulate_2way(halves, "signed", bytes_, "signed", 1, False),
            prims.dot_accumulate_2way(halves, "unsigned", bytes_, "unsigned", 1, True),
        )

    a, b = -0x1FFFD, 0x0405FF07  # The halves 3 and -2, and the bytes 7, -1, 5 and 4.
    (found,) = per_thread(device, products, [a], [b], results=6)
    assert found[:3] == [np.int64(a * b).astype("i4"), a * b >> 32, (a + 2**32) * b >> 32]
    assert found[3:] == [1 + 21 + 254 * 5 + 255 * 4, 1 + 21 + 2, 1 + 15 + 65534 * 4]


def test_pairs_of_floats_come_back_as_they_were_given(device):
    def pairs(x):
        low, high = prims.add_packed_f32x2((x, x), (2.0**-30, 1.0), rnd=prims.FPRoundingMode.RP)
        vector = prims.fma_packed_f32x2(Vector([x, high]), (2.0, 3.0), (1.0, 1.0))
        word = vector.to(wl.BFloat16).bitcast(Int32)[0]
        return low, *Vector([prims.mul_bf16x2(word, word)]).bitcast(wl.BFloat16).to(Float32)

    found = per_thread(device, pairs, np.ones(1, "f4"), results=3, dtype=np.float32)
    assert found == [[1 + 2.0**-23, 9, 49]]


def test_inline_ptx_takes_an_array_and_a_predicate(device):
    def body(out: Array):
        lane = cute.arch.lane_idx()
        arguments = [out.subview(lane), lane]
        prims.inline_ptx_hl(
            "st.global.b32 [{$r0}], {$r1};", read_only_args=arguments, pred=lane > 9
        )

    out = np.zeros(32, np.int32)
    run_on(device, body, out)
    assert (out == LANES * (LANES > 9)).all()
