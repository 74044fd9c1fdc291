"""Rotary position embeddings, of which `activation` is the public home."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np

from ...kernels.common.fragments import GROUP_COLUMNS
from ...kernels.fusion.program import Partner, Table
from ..utils.tensor import is_torch_tensor
from .applying import apply, is_traced, like
from .expression import call
from .places import column_index

_HALVES_MULTIPLE = 2 * GROUP_COLUMNS  # So that the thread that has a column has its partner.


def rope(
    x: Any, cos: Any, sin: Any, head_dim: int, *, interleaved: bool = False, columns: Any = None
) -> Any:
    """Return `x` with pairs of columns rotated, alike in each head of `head_dim` columns.

    Pair i of a head is its columns i and i + head_dim / 2, or if `interleaved` 2i and 2i + 1. `cos`
    and `sin` have a column for each pair. Only the first `columns` are rotated, by default all.
    """
    multiple = 2 if interleaved else _HALVES_MULTIPLE
    if not isinstance(head_dim, Integral) or head_dim < 1 or head_dim % multiple:
        given = "a parameter" if is_traced(head_dim) else repr(head_dim)
        raise ValueError(
            f"rope's `head_dim` must be a constant multiple of {multiple}, not {given}"
        )
    if isinstance(columns, int) and (columns < 0 or columns % head_dim):
        raise ValueError(f"rope's `columns` must be whole heads of {head_dim}, not {columns}")
    pairs, column = int(head_dim) // 2, column_index(x)
    partner, table = Partner(1 if interleaved else pairs), Table(pairs, 2 if interleaved else 1)
    if is_traced(x):
        other = call("partner", x, *partner)
        cos, sin = (call("table", values, *table) for values in (cos, sin))
    else:
        own = np.arange(x.shape[-1])
        other = x[..., like(partner.source(own), x)]
        cos, sin = (values[..., like(table.source(own), values)] for values in (cos, sin))
    is_first = column % (2 * partner.distance) < partner.distance
    rotated = x * cos + other * apply("where", np.where, is_first, -sin, sin)
    if is_torch_tensor(x):
        rotated = rotated.to(x.dtype)
    return rotated if columns is None else apply("where", np.where, column < columns, rotated, x)
