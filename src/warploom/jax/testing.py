"""Test data for kernels that JAX calls, and the shapes and modes of a GEMM's operands."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import jax
import jax.numpy as jnp

__all__ = [
    "create_tensor", "gemm_a_major", "gemm_a_mode", "gemm_a_shape", "gemm_b_major", "gemm_b_mode",
    "gemm_b_shape", "gemm_c_major", "gemm_c_mode", "gemm_c_shape",
]  # fmt: skip


def create_tensor(
    shape: Sequence[int],
    dtype: Any,
    key: Any,
    *,
    minval: float = -2.0,
    maxval: float = 2.0,
    fill_value: float | None = None,
    fill_arange: bool = False,
) -> jax.Array:
    """Return an array of uniform random values; or else all of `fill_value`, or counting up."""
    if fill_value is not None and fill_arange:
        raise ValueError("give `fill_value` or `fill_arange`, but not both")
    if fill_value is not None:
        return jnp.full(shape, fill_value, dtype)
    if fill_arange:
        return jnp.arange(prod(shape)).reshape(shape).astype(dtype)
    return jax.random.uniform(key, shape, jnp.float32, minval, maxval).astype(dtype)


def _order(modes: str, major: str) -> str:
    if major not in (*modes,):
        raise ValueError(f"the major mode must be {modes[0]!r} or {modes[1]!r}, not {major!r}")
    return f"l{modes.replace(major, '')}{major}"


def _mode(modes: str, major: str) -> tuple[int, ...]:
    return tuple(map(_order(modes, major).index, f"{modes}l"))


def _shape(modes: str, major: str, **extents: int) -> tuple[int, ...]:
    return tuple([extents[mode] for mode in _order(modes, major)])


def gemm_a_major(major: str) -> str:
    """Return the modes of a row-major array that holds an A of this major mode, such as "lmk"."""
    return _order("mk", major)


def gemm_b_major(major: str) -> str:
    """Return the modes of a row-major array that holds a B of this major mode, such as "lnk"."""
    return _order("nk", major)


def gemm_c_major(major: str) -> str:
    """Return the modes of a row-major array that holds a C of this major mode, such as "lmn"."""
    return _order("mn", major)


def gemm_a_mode(major: str) -> tuple[int, ...]:
    """Return the `TensorSpec.mode` that shows a kernel an A of this major mode as (M, K, L)."""
    return _mode("mk", major)


def gemm_b_mode(major: str) -> tuple[int, ...]:
    """Return the `TensorSpec.mode` that shows a kernel a B of this major mode as (N, K, L)."""
    return _mode("nk", major)


def gemm_c_mode(major: str) -> tuple[int, ...]:
    """Return the `TensorSpec.mode` that shows a kernel a C of this major mode as (M, N, L)."""
    return _mode("mn", major)


def gemm_a_shape(l: int, m: int, k: int, major: str) -> tuple[int, ...]:
    """Return the shape of a row-major array that holds an A of this major mode."""
    return _shape("mk", major, l=l, m=m, k=k)


def gemm_b_shape(l: int, n: int, k: int, major: str) -> tuple[int, ...]:
    """Return the shape of a row-major array that holds a B of this major mode."""
    return _shape("nk", major, l=l, n=n, k=k)


def gemm_c_shape(l: int, m: int, n: int, major: str) -> tuple[int, ...]:
    """Return the shape of a row-major array that holds a C of this major mode."""
    return _shape("mn", major, l=l, m=m, n=n)
