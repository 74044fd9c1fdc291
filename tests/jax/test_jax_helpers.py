import jax
import jax.numpy as jnp
import numpy as np
import pytest

import warploom
import warploom.jax as wj
from warploom.jax import testing


@pytest.mark.parametrize("name", ["bool", "int4", "uint16", "bfloat16", "float4_e2m1fn", "float32"])
def test_types_go_both_ways(name):
    assert wj.cutlass_to_jax_dtype(wj.jax_to_cutlass_dtype(getattr(jnp, name))) == jnp.dtype(name)


def test_types_that_one_side_lacks():
    assert wj.cutlass_to_jax_dtype(warploom.TFloat32) == jnp.float32
    with pytest.raises(TypeError, match="no type for Int128"):
        wj.cutlass_to_jax_dtype(warploom.Int128)


@pytest.mark.parametrize("operand, modes", [("a", "mk"), ("b", "nk"), ("c", "mn")])
def test_a_mode_shows_the_kernel_its_own_order(operand, modes):
    shape_of, mode_of = (getattr(testing, f"gemm_{operand}_{x}") for x in ("shape", "mode"))
    for at, major in enumerate(modes):
        seen = np.empty(shape_of(2, 3, 4, major), np.int8).transpose(mode_of(major))
        assert seen.shape == (3, 4, 2) and seen.strides[at] == 1
    with pytest.raises(ValueError, match="major mode"):
        mode_of("l")


def test_create_tensor():
    x = testing.create_tensor((50,), jnp.float16, jax.random.key(0), minval=1)
    assert x.dtype == jnp.float16 and 1 <= x.min() < x.max() <= 2
    assert testing.create_tensor((1, 2), jnp.int8, None, fill_arange=True).tolist() == [[0, 1]]


def test_an_old_jax_is_named(monkeypatch):
    assert wj.is_available()
    monkeypatch.setattr(jax, "__version_info__", (0, 9, 2))
    assert not wj.is_available()
    with pytest.raises(ImportError, match=r"`matmul` needs JAX 0\.10"):
        wj._unavailable("matmul")
