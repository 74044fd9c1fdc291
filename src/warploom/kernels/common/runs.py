"""Loads of neighbouring elements from global memory, as wide as a tensor's type allows."""

from __future__ import annotations

from math import gcd

from warploom import Boolean, Numeric, Uint8, Uint16, Uint32, cute

from .tensors import CHUNK_BYTES, divisor_of, is_constant

WORD_BYTES = 4
_BITS: dict[int, type[Numeric]] = {8: Uint8, 16: Uint16, 32: Uint32}


def bits_of(dtype: type[Numeric]) -> type[Numeric]:
    """Return the unsigned integer of a type's width."""
    return _BITS[dtype.width]


def run_along(tensor: cute.Tensor, mode: int) -> int:
    """Return how many elements along a mode are known to be neighbours, aligned, and all there."""
    modes = [*zip(*map(cute.flatten_to_tuple, (tensor.shape, tensor.stride)))]
    extent, stride = modes.pop(mode)
    steps = [divisor_of(step) for size, step in modes if not is_constant(size, 1)]
    aligned = 8 * min(tensor.iterator.alignment, CHUNK_BYTES) // tensor.element_type.width
    return gcd(aligned, divisor_of(extent), *steps) if is_constant(stride, 1) else 1


@cute.jit
def load_if(is_wanted: Boolean, start: cute.Pointer, count: int) -> cute.TensorSSA:
    """Return the bits of an aligned run in words of up to 32, or else zeros."""
    word = _BITS[min(count * start.dtype.width, 32)]
    start = cute.make_ptr(start.dtype, start, assumed_align=count * start.dtype.bytes)
    run = cute.recast_tensor(cute.make_tensor(start, count), word)
    values = cute.make_rmem_tensor(run.shape, run.element_type)
    values.fill(0)
    if is_wanted:
        values.store(run.load())
    return values.load()
