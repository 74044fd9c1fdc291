"""Mixed inputs as users give them: one-line calls, refusals, metadata, export and tuning."""

import ml_dtypes
import numpy as np
import pytest
from narrow_inputs import as_bytes, draw_values, narrow_input
from products import BF16, E4M3, integers, wide, without_hopper

import warploom
from warploom import BFloat16, Int4, Int8, Uint4, matmul
from warploom import operators as ops
from warploom.cute.runtime import packed
from warploom.operators import PackedTensor, ScaledOperand, ScaleMode

X, BYTES = np.ones((4, 64), BF16), np.ones((8, 32), np.uint8)
Q, SCALE = PackedTensor(BYTES, Uint4).mT, np.ones((2, 8), BF16)


def scaled(values=Q, scale=SCALE, mode=(1, 32), **options):
    return ScaledOperand(values, scale, mode, **options)


def test_a_call_is_repeated_with_other_rows_and_ranks(device):
    b, values = narrow_input(device, (24, 96), Uint4, 32, zero_type=np.uint8)
    with without_hopper():
        for shape in [(5, 96), (2, 3, 96), (96,)] + [(5, 96), (5, 96), (7, 96)] * device.is_gpu:
            x = integers(shape)
            y = device.get(matmul(device.put(x), b))
            assert y.dtype == BF16
            assert y.tolist() == (wide(x) @ values.T).astype(BF16).tolist()


def test_a_narrow_a_gives_fractions_of_the_wide_type(device):
    a, b = integers((5, 32), np.int8), (integers((32, 8)) / 2).astype(np.float16)
    with without_hopper():
        y = device.get(matmul(device.put(a), device.put(b), epilogue=lambda accum: accum + 1))
    assert y.dtype == np.float16
    assert y.tolist() == (wide(a) @ wide(b) + 1).tolist()


def test_a_packed_array_may_have_rows_that_start_within_a_byte(simulator):
    x, w = integers((3, 7)), draw_values(np.random.default_rng(0), Int4, (5, 7), True)
    assert matmul(x, packed(w.T)).tolist() == (wide(x) @ wide(w).T).tolist()


def test_split_k_and_fp8_run_on_sm_80():
    x, w = integers((3, 512)), integers((16, 512), E4M3)
    scale, out = np.float32(np.arange(128).reshape(16, 8) % 3), np.zeros((3, 16), np.float32)
    args = ops.GemmArguments(
        x, ScaledOperand(w.T, scale.T, ScaleMode.Blockwise1x64), out, np.float32
    )
    with warploom.simulate(arch="sm_80"):
        found = ops.get_operators(args, target_sm="80")
        next(each for each in found if each.config.split_k > 1).run(args)
    assert out.tolist() == (wide(x) @ (wide(w) * scale.repeat(64, 1)).T).tolist()


def test_jax_takes_bytes_and_its_own_int4():
    jax = pytest.importorskip("jax")
    x, w = integers((3, 64)), draw_values(np.random.default_rng(0), Int4, (8, 64), True)

    @jax.jit
    def both(x, data, w, scale):
        b = ScaledOperand(PackedTensor(data, Int4).mT, scale, ScaleMode.RowWise)
        return matmul(x, b), matmul(w, x.T)

    with without_hopper():
        y, transposed = both(x, as_bytes(w, 1), w, np.full(8, 2, np.float32))
    assert y.dtype == transposed.dtype == BF16
    assert (
        wide(y).tolist() == (2 * wide(x) @ wide(w).T).tolist() == (2 * wide(transposed).T).tolist()
    )


def test_torch_records_a_gradient_only_where_it_has_one():
    torch = pytest.importorskip("torch")
    x, w = torch.ones(32, 4, dtype=torch.bfloat16, requires_grad=True), torch.ones(8, 32).char()
    with without_hopper():
        y = matmul(w, x)
        y.sum().backward()
    assert y.dtype == torch.bfloat16 and (y == 32).all() and (x.grad == 8).all()
    assert matmul(w.to("meta"), x.to("meta")).dtype == torch.bfloat16
    with pytest.raises(RuntimeError, match="automatic differentiation"):
        matmul(PackedTensor(w[:, :16], Int4), x)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: PackedTensor(X, Int4), TypeError, "must hold bytes"),
        (lambda: PackedTensor(BYTES, BFloat16), TypeError, "bytes can hold Int4"),
        (lambda: PackedTensor(BYTES, Int4, 2), ValueError, "no axis 2"),
        (lambda: PackedTensor(BYTES.T, Int4), ValueError, "contiguous along axis -1"),
        (lambda: matmul(X, np.ones((64, 8), ml_dtypes.int4)), TypeError, "runtime.packed"),
        (lambda: matmul(X, Q.mT), ValueError, "as many rows"),
        (lambda: matmul(np.float32(X), Q), TypeError, "Float32 can't multiply `B` of Uint4"),
        (lambda: matmul(Q.mT, Q), TypeError, "Uint4 can't multiply `B` of Uint4"),
        (lambda: scaled(zero_point=SCALE[0]), ValueError, "the shape of `scale`"),
        (lambda: scaled(X.astype(E4M3), zero_point=SCALE), TypeError, "only integers"),
        (lambda: matmul(X, scaled(mode=(1, 64))), ValueError, "must have 8 factors"),
        (lambda: matmul(X, scaled(mode=(1, 48))), ValueError, "modes TensorWise, RowWise"),
        (lambda: matmul(X, scaled(scale=np.int8(SCALE))), TypeError, "has a scale that must hold"),
        (lambda: matmul(X, scaled(zero_point=np.int8(SCALE))), TypeError, "must hold Uint8"),
        (lambda: matmul(scaled(X, X[:, :2]), Q), ValueError, "only the narrow input, `B`"),
    ],
)
def test_mistakes_are_named(simulator, call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_two_8_bit_inputs_take_no_zero_point(simulator):
    values, scale = np.ones((16, 16), np.int8), np.ones(16, np.float32)
    plain = ScaledOperand(values, scale, ScaleMode.RowWise)
    with pytest.raises(ValueError, match="must have no zero point"):
        matmul(plain, ScaledOperand(values, scale, ScaleMode.RowWise, zero_point=values[0]))


def test_operators_tell_formats_apart(simulator):
    operands = [
        Q,
        PackedTensor(BYTES, Int4).mT,
        PackedTensor(np.ones((64, 8), np.uint8), Int8),
        scaled(),
        scaled(scale=np.float32(SCALE)),
        scaled(zero_point=SCALE),
        scaled(zero_point=np.uint8(SCALE)),
    ]
    every = [ops.GemmArguments(X, b, np.ones((4, 8), BF16), np.float32) for b in operands]
    found = [ops.get_operators(args)[0] for args in every]
    for operator, own in zip(found, every):
        accepts = operator.metadata.operands.supports
        assert [bool(accepts(args)) for args in every] == [args is own for args in every]
    assert len({x._tuning_key(args) for x, args in zip(found, every)}) == len(every)
    assert not ops.get_operators(ops.GemmArguments(X, Q, every[0].out, np.float16))


def test_an_exported_operator_takes_the_bytes_and_any_m(device, tmp_path):
    b, values = narrow_input(device, (16, 64), Uint4, 32, zero_type=np.uint8)

    def operands(m):
        return device.put(integers((m, 64))), device.put(np.zeros((m, 16), np.float32))

    x, out = operands(4)
    args = ops.GemmArguments(x, b, out, np.float32)
    operator = ops.get_operators(args, lambda m: m.operator_class.designed_for_min_cc == 80)[0]
    operator.compile(args).export_to_c(tmp_path, "product")
    function = warploom.cute.runtime.load_module(tmp_path / "product.o").product
    x, out = operands(6)
    function(
        x,
        b.quantized.tensor.compile_time_tensor,
        *[y.tensor.view.owner for y in (b.scale, b.zero_point)],
        out,
    )
    assert device.get(out).tolist() == (wide(device.get(x)) @ values.T).tolist()
