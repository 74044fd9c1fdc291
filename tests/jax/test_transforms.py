"""Derivatives and `vmap` of products, against those of JAX's own."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import warploom.jax as wj
from warploom.operators.fusion import activation as act


@pytest.fixture(autouse=True)
def _exact_references():
    with jax.default_matmul_precision("highest"):
        yield


def normal(*shapes):
    draw = np.random.default_rng(0)
    return [draw.standard_normal(shape, np.float32) / 2 for shape in shapes]


def assert_alike(transform, ours, theirs, *inputs):
    found, expected = (jax.jit(transform(x))(*inputs) for x in (ours, theirs))
    for one, other in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        assert (one.shape, one.dtype) == (other.shape, other.dtype)
        assert np.linalg.norm(one - other) <= 1e-4 * np.linalg.norm(other)


def gradient(function):
    def of_all(*inputs):
        return jax.grad(lambda given: loss(function(*given)))(inputs)

    return of_all


def loss(outputs):
    return sum(jnp.square(x - 1).sum() for x in jax.tree.leaves(outputs))


def tangent(function):
    return lambda *inputs: jax.jvp(function, inputs, inputs)


def biased_silu(accum, bias):
    return act.silu(accum + bias)


def layer(x, w, bias):
    return wj.matmul(x, w, biased_silu, bias=bias)


def jaxs_layer(x, w, bias):
    return jax.nn.silu(x @ w + bias)


def test_the_gradient_of_a_fused_mlp(place):
    def ours(x, w_in, bias, w_out):
        return wj.matmul(layer(x, w_in, bias), w_out)

    def theirs(x, w_in, bias, w_out):
        return jaxs_layer(x, w_in, bias) @ w_out

    assert_alike(gradient, ours, theirs, *normal((2, 4, 8), (8, 8), (8,), (8, 8)))


def test_forward_mode_and_a_second_order(place):
    assert_alike(lambda f: tangent(gradient(f)), layer, jaxs_layer, *normal((8, 8), (8, 8), (8,)))


def test_groups(place):
    offsets, groups = np.int32([3, 3, 7]), np.int32([0, 0, 0, 2, 2, 2, 2, 3])

    def theirs(x, w):
        return jnp.einsum("mk,mkn->mn", x, jnp.pad(w, ((0, 1), (0, 0), (0, 0)))[groups])

    assert_alike(
        gradient, partial(wj.grouped_matmul, offsets=offsets), theirs, *normal((8, 8), (3, 8, 8))
    )


@pytest.mark.parametrize("axes, shape", [((0, None, None), (8, 8)), ((1, None, None), (4, 2, 8))])
def test_vmap_is_one_product(place, axes, shape):
    inputs = normal(shape, (8, 8), (8,))
    assert_alike(partial(jax.vmap, in_axes=axes), layer, jaxs_layer, *inputs)
    assert "scan" not in str(jax.make_jaxpr(jax.vmap(layer, axes))(*inputs))


def test_a_replicated_weights_gradient_is_summed_over_a_shard_map(cpu):
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:2], ("rows",))
    mapped = partial(jax.shard_map, mesh=mesh, in_specs=(P("rows"), P(), P()), out_specs=P("rows"))
    assert_alike(gradient, mapped(layer), jaxs_layer, *normal((16, 8), (8, 8), (8,)))
