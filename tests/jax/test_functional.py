"""Products of JAX's arrays, against JAX's own."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax_kernels import assert_same, axpy_kernel, whole_numbers

import warploom
import warploom.jax as wj
from warploom import cute
from warploom import operators as ops
from warploom.operators.fusion import activation as act


def test_transposes_are_read_where_they_are(place):
    x, w = whole_numbers((16, 8), (24, 16), dtype=jnp.bfloat16)
    product = jax.jit(lambda x, w: wj.matmul(x.T, w.T))
    assert_same(product(x, w), x.T @ w.T)
    assert not re.search(r"(transpose|copy|fusion)\(", product.lower(x, w).compile().as_text())


def test_every_output_is_returned_and_a_workspace_comes_from_xla(place):
    def epilogue(accum, bias, alpha=2):
        D = alpha * accum + bias
        totals, top = act.sum(D, dim=0), act.max(D)
        return D, totals, top

    a, b, bias = whole_numbers((5, 8), (8, 8), (8,))
    totals = jax.ShapeDtypeStruct((1, 8), jnp.float16)
    found = jax.jit(lambda: wj.matmul(a, b, epilogue, bias=bias, totals=totals))()
    D = 2 * a @ b + bias
    for one, other in zip(found, (D, D.sum(0, keepdims=True), D.max()), strict=True):
        assert_same(one, other)
    assert [x.dtype for x in found] == [jnp.float32, jnp.float16, jnp.float32]


def test_the_one_line_calls_return_arrays_and_write_into_none(place):
    a, b = whole_numbers((5, 8), (8, 8))
    for found in (warploom.matmul(a, np.asarray(b)), jax.jit(warploom.matmul)(a, b)):
        assert isinstance(found, jax.Array)
        assert_same(found, a @ b)
    out = jnp.zeros((5, 8))
    for inputs in ((a, b), (np.asarray(a), np.asarray(b))):
        with pytest.raises(TypeError, match="`out` is an array of JAX, and those are never"):
            warploom.matmul(*inputs, out)
    with pytest.raises(TypeError, match="`accum` is an array of JAX"):
        warploom.matmul(a, b, None, "def f(accum):\n D = -accum\n return D, accum", accum=out)
    assert not out.any()


def test_scaled_operands_may_be_traced(place):
    a, b = whole_numbers((8, 16), (16, 8), dtype=jnp.float8_e4m3fn)
    (scale,) = whole_numbers((8, 1))

    def product(a, b, scale):
        left = ops.ScaledOperand(a, scale, ops.ScaleMode.RowWise)
        right = ops.ScaledOperand(b, scale.T, ops.ScaleMode.RowWise)
        return warploom.matmul(left, right, out_dtype=jnp.float32)

    expected = scale * (a.astype("float32") @ b.astype("float32")) * scale.T
    assert_same(jax.jit(product)(a, b, scale), expected)
    with pytest.raises(NotImplementedError, match="a scaled GEMM has no derivative"):
        jax.grad(lambda x: product(a, b, x).sum())(scale)


class Problem(NamedTuple):
    kind: None = None


@dataclass
class AxpyArguments(ops.RuntimeArguments):
    x: Any
    y: Any
    alpha: float
    out: Any

    def __post_init__(self):
        self.x, self.y, self.out = map(ops.DenseTensor, (self.x, self.y, self.out))

    @classmethod
    def result_of(cls, x, **_):
        return x.shape, x.dtype

    def problem(self):
        return Problem()


def test_a_users_operator_is_dispatched(place, own_operators):
    @ops.CuTeDSLProvider.register
    class Axpy(ops.KernelOperator):
        supported_args_type, designed_for_min_cc = AxpyArguments, 80

        @classmethod
        def rank(cls, problem, device):
            return [0]

        @classmethod
        def build(cls, kind, config):
            @cute.jit
            def launch(x, y, out, alpha):
                axpy_kernel(x, y, out, alpha).launch(grid=x.shape[0], block=x.shape[1])

            return launch

    x, y = whole_numbers((3, 4), (3, 4))
    assert_same(jax.jit(lambda x: ops.dispatch(AxpyArguments, x=x, y=y, alpha=0.5))(x), x / 2 + y)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda x: wj.matmul(x, x), "as many rows as `A` has columns"),
        (lambda x: wj.matmul(x, [1.0]), "`B` must be an array of JAX or NumPy, not list"),
        (lambda x: wj.matmul(x, x.T, bias=x), "no epilogue is"),
        (lambda x: wj.matmul(x, x.T, lambda accum, c: accum + c), "lacks `c`"),
        (lambda x: wj.matmul(x, x.T, lambda accum, c: accum + c, c=x), "does not broadcast"),
        (lambda x: wj.matmul(x, x.T, out_dtype={"y": "float16"}), "is given for `y`"),
        (lambda x: wj.matmul(x, x.T.astype("int8")), "no operator computes"),
    ],
)
def test_bad_arguments(cpu, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(np.zeros((3, 8), np.float32))


@pytest.mark.parametrize("has_64_bits", [False, True])
def test_a_total_of_integers_is_as_wide_as_jax_allows(has_64_bits):
    a = jax.ShapeDtypeStruct((16, 16), "int8")
    with jax.enable_x64(has_64_bits):
        total = jax.eval_shape(lambda a: wj.matmul(a, a, lambda accum: {"t": act.sum(accum)}), a)
    assert total.dtype == ("int64" if has_64_bits else "int32")
