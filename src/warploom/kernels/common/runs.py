"""Accesses to neighbouring elements of global memory, as words that are as wide as they may be."""

from __future__ import annotations

from collections.abc import Iterable
from math import gcd
from typing import Any

from warploom import Boolean, Float32, Numeric, Uint8, Uint16, Uint32, Uint64, cute

from .tensors import CHUNK_BYTES, divisor_of, is_constant

WORD_BYTES = 4
#: The unsigned integer of each width in bits.
WORDS: dict[int, type[Numeric]] = {8: Uint8, 16: Uint16, 32: Uint32, 64: Uint64}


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
    word = WORDS[min(count * start.dtype.width, 32)]
    start = cute.make_ptr(start.dtype, start, assumed_align=count * start.dtype.bytes)
    run = cute.recast_tensor(cute.make_tensor(start, count), word)
    values = cute.make_rmem_tensor(run.shape, run.element_type)
    values.fill(0)
    if is_wanted:
        values.store(run.load())
    return values.load()


@cute.jit
def store_if(is_wanted: Boolean, pointer: cute.Pointer, value: Numeric | cute.TensorSSA) -> None:
    """Store a number, or a few by one access, where a condition holds."""
    if is_wanted:
        cute.arch.store(pointer, value)


def unpack_bf16(words: Iterable[Uint32], shape: Any) -> cute.TensorSSA:
    """Return pairs of BF16 as Float32 values of a shape, for one instruction each."""
    halves = [half for word in words for half in (word << 16, word & 0xFFFF0000)]
    return cute.TensorSSA(halves, shape).bitcast(Float32)
