"""A thread's runs of eight neighbouring values: loading them, and their greatest magnitudes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from warploom import BFloat16, Boolean, Float32, Int32, Numeric, Uint16, Uint32, cute

from ..common.runs import unpack_bf16
from ..common.strip import Strip

RUN = 8  # The values that make one store of FP8.


def load_runs(
    matrix: cute.Tensor,
    rows: Sequence[Int32],
    has_rows: Sequence[Boolean],
    column: Int32,
    width: int,
) -> cute.TensorSSA:
    """Return a run of each row as (RUN, rows), `width` at a time, with zeros outside the matrix."""
    runs = Strip(rows, has_rows, column, RUN, matrix.shape[1], width).fetch(matrix).values()
    if width > 1 or runs.dtype is Float32:
        return runs
    # The compiler sees through any other way to pair them, and keeps a register for each value.
    halves = runs.bitcast(Uint16).elements
    words = [cute.arch.prmt(*pair, 0x5410) for pair in zip(halves[::2], halves[1::2])]
    return cute.TensorSSA(words, len(words)).bitcast(runs.dtype).reshape(runs.shape)


def store_runs(
    matrix: cute.Tensor,
    rows: Sequence[Int32],
    has_rows: Sequence[Boolean],
    column: Int32,
    values: cute.TensorSSA,
) -> None:
    """Store (RUN, rows) in a matrix whose pitch is padded to whole runs."""
    Strip(rows, has_rows, column, RUN, matrix.shape[1]).store(
        matrix, values.reshape((RUN, len(rows)))
    )


def widened(values: cute.TensorSSA) -> cute.TensorSSA:
    """Return values as Float32. A pair of BF16 stays in one register until then."""
    # The assembler moves nothing above this. It would widen all runs at once, and spill them.
    cute.arch.inline_ptx("pmevent.mask 0;")
    if values.dtype is not BFloat16:
        return values.to(Float32)
    return unpack_bf16(values.bitcast(Uint32), values.shape)


def magnitudes(values: cute.TensorSSA) -> cute.TensorSSA:
    """Return Uint32s that are ordered as the magnitudes are, with NaNs above the infinities.

    Each has a value's bits but for the sign at its top, and anything below them.
    """
    words = values.bitcast(Uint32)
    if values.dtype is Float32:
        return words << 1
    return cute.TensorSSA([x for word in words for x in (word << 17, word << 1)], values.shape)


def greatest(numbers: Any) -> Uint32:
    """Return the greatest of some `magnitudes`."""
    return reduce(Uint32.maximum, numbers)


def as_float(magnitude: Uint32, dtype: type[Numeric]) -> Float32:
    """Return what one of the `magnitudes` of a type's values stands for."""
    bits = magnitude >> 1 if dtype is Float32 else Uint16(magnitude >> 17)
    return Float32(bits.bitcast(dtype))
