"""Functions of where an element lies, of which `activation` is the public home."""

from __future__ import annotations

from math import prod
from numbers import Integral
from typing import Any

import numpy as np

from ...kernels.fusion.program import COLUMN, ROW
from ...kernels.fusion.random import random_bits
from .applying import apply, as_numpy, is_traced, like
from .expression import Expression, call, term

_EXACT_IN_A_CONSTANT = 2**53


def row_index(x: Any) -> Any:
    """Return the row of each element of `x`, counted through all of its modes but the last."""
    if is_traced(x):
        return _index(ROW)
    return like(_rows_of(x), x)


def column_index(x: Any) -> Any:
    """Return the column of each element of `x`."""
    if is_traced(x):
        return _index(COLUMN)
    return like(np.arange(x.shape[-1]), x)


def dropout(x: Any, p: Any = 0.5, seed: Any = None, *, training: bool = True) -> Any:
    """Return `x / (1 - p)`, with each element replaced by zero with the probability `p`.

    Which are dropped depends only on `p`, on the integer `seed`, and on their rows and columns.
    """
    if not training:
        return x
    if seed is None or isinstance(seed, bool | float):
        raise TypeError(
            f"dropout needs an integer `seed`, not {seed}; make that a parameter of the epilogue"
        )
    if isinstance(p, int | float):
        if not 0 <= p <= 1:
            raise ValueError(f"dropout's `p` is a probability, from 0 to 1, not {p}")
        scale = 1 / (1 - p) if p < 1 else 0
    else:
        scale = (p < 1) / (1 - p * (p < 1))
    if not is_traced(x, p, seed):
        return apply("where", np.where, like(_kept(x, p, seed), x), x * scale, 0)
    if isinstance(seed, Integral) and abs(int(seed)) > _EXACT_IN_A_CONSTANT:
        raise ValueError(f"a constant has only 53 bits; pass the seed {seed} as a parameter")
    return call("where", call("keeps", seed, _index(ROW), _index(COLUMN), p), x * scale, 0)


def _index(mode: str) -> Expression:
    return Expression(term("index", (), (mode, None)))


def _rows_of(x: Any) -> Any:
    return np.arange(prod(x.shape[:-1])).reshape(*x.shape[:-1], 1)


def _kept(x: Any, p: Any, seed: Any) -> Any:
    def u32(value: Any) -> Any:
        return np.array(value, ndmin=1).astype(np.uint32)

    def u64(value: Any) -> Any:
        return np.array(value, ndmin=1).astype(np.uint64)

    bits = random_bits(as_numpy(seed), _rows_of(x), divmod(np.arange(x.shape[-1]), 2), u32, u64)
    return bits >= np.trunc(as_numpy(p).astype(np.float32).astype(np.float64) * 2.0**32)
