"""Operands for the tests of GEMM kernels, as (rows, columns, batch), and their references."""

from math import gcd

import ml_dtypes
import numpy as np
import products

from warploom import cute, runtime
from warploom.cute.runtime import from_dlpack, make_fake_tensor

BF16, E4M3, E5M2 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
POISON = 77


def integers(shape, dtype=BF16, seed=0):
    """Return small integers, whose sums are exact in every order."""
    low = 0 if np.dtype(dtype).kind == "u" else -2
    return np.random.default_rng([seed, *shape]).integers(low, 3, shape).astype(dtype)


def matrices(rows, columns, batches=1, dtype=BF16, by_rows=True, seed=0):
    shape = (batches, rows, columns) if by_rows else (batches, columns, rows)
    return integers(shape, dtype, seed).transpose((1, 2, 0) if by_rows else (2, 1, 0))


def poisoned(rows, columns, batches=1, dtype=np.float32, by_rows=True):
    result = matrices(rows, columns, batches, dtype, by_rows)
    result[...] = POISON
    return result


def product(a, b):
    a, b = (np.moveaxis(x.astype(np.float64), 2, 0) for x in (a, b))
    return np.moveaxis(a @ b.transpose(0, 2, 1), 0, 2)


def scaled(operand, block):
    """Return powers of two for each block, and the operand that they stand for."""
    height, length = (size or extent for size, extent in zip(block, operand.shape))
    rows, k, batches = operand.shape
    factors = 2 ** matrices(-(-rows // height), -(-k // length), batches, np.float32, False)
    return factors, operand * factors.repeat(height, 0).repeat(length, 1)[:rows, :k]


def grouped_product(a, b, ends):
    return products.grouped_product(a[..., 0], b.transpose(2, 1, 0), ends)[..., None]


def convolved(x, weight, moves):
    """Return a convolution as (pixels, filters, 1)."""
    result = products.convolved(x, weight, moves.stride, moves.padding, moves.dilation)
    return result.reshape(-1, len(weight), 1)


def assert_equal(c, expected):
    np.testing.assert_array_equal(c.astype(np.float64), expected.astype(c.dtype).astype(np.float64))


def stand_in(array):
    """Return a fake tensor with run-time sizes, that promises what is true of an array."""
    tensor = from_dlpack(array)
    size = tensor.element_type.bytes
    last = len(tensor.shape) - 1

    def symbol(make, number):
        return make(divisibility=gcd(number, 16 // size))

    shape = [
        1 if (mode, extent) == (last, 1) else symbol(cute.sym_int32, extent)
        for mode, extent in enumerate(tensor.shape)
    ]
    strides = [
        1 if mode == tensor.leading_dim else symbol(cute.sym_int64, stride * (extent > 1))
        for mode, (extent, stride) in enumerate(zip(tensor.shape, tensor.stride))
    ]
    alignment = gcd(tensor.view.address, 16)
    return make_fake_tensor(tensor.element_type, shape, strides, assumed_align=alignment)


def run(device, function, *arrays, options=""):
    """Compile a `jit` function for stand-ins, call it, and update the arrays in place."""
    placed = [device.put(array) for array in arrays]
    compiled = cute.compile(function, *map(stand_in, placed), options=options)
    compiled(*placed)
    assert runtime.gpu_count() or all(kernel.cubin for kernel in compiled.kernels)
    for array, there in zip(arrays, placed):
        array[...] = device.get(there)
    return compiled
