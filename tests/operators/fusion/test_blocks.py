"""`block_quantize`, through each kernel that runs epilogues."""

from contextlib import nullcontext

import numpy as np
import pytest
from fp8_references import assert_same, quantized
from products import BF16, E4M3, E5M2, Framed, integers, poisoned, wide, without_hopper

import warploom
from warploom import operators as ops
from warploom.operators.auxiliary.elementwise import evaluate
from warploom.operators.fusion.activation import block_quantize, rope, swiglu
from warploom.operators.fusion.expression import parameter, term_of
from warploom.operators.fusion.traced import from_terms
from warploom.operators.fusion.tracing import trace

BLOCK = 1, 128


def with_bias(accum, bias):
    value = accum + bias
    D, scale = block_quantize(value)
    return D, scale, value


def gated(accum):
    value = swiglu(accum)
    D, scale = block_quantize(value)
    return D, scale, value


def alternating(accum):
    value = accum[..., ::2] * accum[..., 1::2]
    D, scale = block_quantize(value)
    return D, scale, value


def rotated(accum, bias):
    value = rope(accum + bias, 0.6, 0.8, 64)
    D, scale = block_quantize(value)
    return D, scale, value


def check(device, epilogue, m, n, k=32, ends=None, inputs=None, call=warploom.matmul):
    """The FP8 outputs must be what quantising the FP32 `value` gives. Return that."""
    columns = 2 * n if epilogue in (gated, alternating) else n
    b = integers((columns, k) if ends is None else (len(ends), columns, k), seed=1)
    if inputs is None:
        inputs = [device.put(x) for x in (integers((m, k)), b.mT)]
    given = {"value": poisoned(device, (m, n), np.float32)}
    given["scale"] = poisoned(device, (m, -(-n // 128)), np.float32, "columns")
    operands = {name: x.view for name, x in given.items()}
    if epilogue in (with_bias, rotated):
        bias = np.random.default_rng(0).normal(size=(m, n)).astype(np.float32)
        bias[1, 3], bias[2, -1] = np.inf, np.nan
        operands["bias"] = device.put(bias)
    if ends is not None:
        inputs, call = [*inputs, device.put(np.int32(ends))], warploom.grouped_matmul
    q = device.get(call(*inputs, epilogue=epilogue, **operands))
    value, scale = (x.read().astype(np.float32) for x in given.values())
    used = m if ends is None else ends[-1]
    assert_same((q[:used], scale[:used]), quantized(value[:used], BLOCK, E4M3))
    assert np.nan_to_num(value).any()
    assert not wide(q[used:]).any()
    assert not scale[used:].any()
    return value


@pytest.mark.parametrize(
    ("is_hopper", "epilogue", "n", "ends"),
    [(True, with_bias, 144, None), (False, gated, 136, [3, 17]), (False, rotated, 192, None)],
)
def test_a_gemm_gives_the_bits_of_the_quantising_kernel(device, is_hopper, epilogue, n, ends):
    with nullcontext() if is_hopper else without_hopper():
        check(device, epilogue, 20, n, ends=ends)


def test_a_gate_follows_a_product_of_block_scaled_fp8(device):
    x, w = integers((9, 256)), integers((256, 256), seed=1)
    a, b = (quantized(y, block, E4M3) for y, block in [(x, BLOCK), (w, (128, 128))])
    inputs = [
        ops.ScaledOperand(*map(device.put, a), ops.ScaleMode.Blockwise1x128),
        ops.ScaledOperand(*[device.put(y.T) for y in b], ops.ScaleMode.Blockwise128x128),
    ]
    value = check(device, gated, 9, 128, inputs=inputs)
    np.testing.assert_allclose(value, swiglu(wide(x) @ wide(w).T), rtol=1e-4, atol=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("is_hopper", "epilogue", "m", "n", "ends"),
    [
        (True, with_bias, 3000, 2000, None),
        (True, with_bias, 700, 333, [0, 300, 650]),
        (True, gated, 3000, 1000, None),
        (True, alternating, 300, 264, None),
        (True, rotated, 300, 320, None),
        (False, with_bias, 3000, 1001, None),
        (False, alternating, 300, 264, None),
    ],
)
def test_larger_and_ragged_products(is_hopper, epilogue, m, n, ends):
    from devices import Gpu

    with nullcontext() if is_hopper else without_hopper():
        check(Gpu(), epilogue, m, n, 512, ends)


def test_blackwell(blackwell):
    check(blackwell, gated, 5, 136)


@pytest.mark.parametrize(
    ("shape", "layout", "ends"), [((2, 3, 264), "rows", None), ((9, 131), "odd", [2, 7])]
)
def test_the_elementwise_kernel(device, shape, layout, ends):
    q, scale = map(term_of, block_quantize(parameter("x") + 1, E5M2))
    x = np.random.default_rng(0).normal(size=shape).astype(BF16)
    x[..., 0, :128], x[..., 1, -1] = -1, np.inf
    expected = quantized(x.astype(np.float32) + 1, BLOCK, E5M2)
    assert_same(block_quantize(x.astype(np.float32) + 1, E5M2), expected)
    outputs = [poisoned(device, y.shape, y.dtype, layout) for y in expected]
    operands = {"x": Framed(device, x, layout).view, "q": outputs[0].view, "s": outputs[1].view}
    offsets = ends and device.put(np.int32(ends))
    evaluate(from_terms(("x",), {"q": q, "s": scale}), shape, operands, offsets)
    for found, wanted in zip(outputs, expected):
        if ends:
            wanted[ends[-1] :] = 0
        np.testing.assert_array_equal(found.read(), wide(wanted))


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (lambda q, scale: {"D": q * scale}, "can only be returned as it is"),
        (lambda q, scale: {"D": q, "s": scale, "t": scale.sum()}, "can only be returned as it is"),
        (lambda q, scale: {"D": q}, "both the values and the scales"),
        (lambda q, scale: {"D": q, "again": q, "s": scale}, "each once"),
        (lambda q, scale: {"D": scale, "q": q}, "the scales not as `D`"),
        (lambda q, scale: {"D": q.chunk(2, -1)[0], "s": scale}, "can't be taken in halves"),
    ],
)
def test_both_outputs_must_be_returned_as_they_are(outputs, message):
    with pytest.raises(ValueError, match=message):
        trace(lambda accum: outputs(*block_quantize(accum)))


def test_ampere_has_no_fp8():
    def beside(accum):
        q, scale = block_quantize(accum)
        return {"D": accum, "q": q, "scale": scale}

    outputs = {"q": np.zeros((4, 8), E4M3), "scale": np.zeros((4, 1), np.float32)}
    with warploom.simulate(arch="sm_80"), pytest.raises(ValueError, match="needs sm_89"):
        warploom.matmul(integers((4, 16)), integers((16, 8)), epilogue=beside, **outputs)


def test_the_outputs_have_their_own_types_and_shapes(simulator):
    a, b, value = integers((4, 16)), integers((16, 400)), np.zeros((4, 200), np.float32)
    scale = np.zeros((4, 2), np.float32)
    with pytest.raises(TypeError, match="gives `D` in float8_e4m3fn, not in bfloat16"):
        warploom.matmul(a, b, epilogue=gated, out_dtype=BF16, scale=scale, value=value)
    with pytest.raises(ValueError, match=r"`scale` must have shape \(4, 2\)"):
        warploom.matmul(a, b, epilogue=gated, scale=value.copy(), value=value)
    with pytest.raises(TypeError, match="makes float8_e4m3fn or float8_e5m2, not int8"):
        block_quantize(value, np.int8)
