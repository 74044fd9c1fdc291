"""Small functions for `cutlass_call`, and data for them."""

import jax.numpy as jnp
import numpy as np

from warploom import cute


@cute.kernel
def axpy_kernel(x, y, out, alpha):
    row, column = cute.arch.block_idx()[0], cute.arch.thread_idx()[0]
    out[row, column] = alpha * x[row, column] + y[row, column]


@cute.jit
def axpy(stream, x, y, out, *, alpha=2.0):
    axpy_kernel(x, y, out, alpha).launch(grid=out.shape[0], block=out.shape[1], stream=stream)


def whole_numbers(*shapes, dtype=jnp.float32):
    """Return arrays whose sums and products are exact."""
    draw = np.random.default_rng(0)
    return [jnp.asarray(draw.integers(-3, 4, shape).astype(dtype)) for shape in shapes]


def assert_same(found, expected):
    assert found.shape == expected.shape
    np.testing.assert_array_equal(np.asarray(found), np.asarray(expected))
