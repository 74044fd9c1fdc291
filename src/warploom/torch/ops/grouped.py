"""Groups along K, which `warploom::matmul` takes as offsets with a matrix for `b`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from .products import Controls, plain


def row_offsets(b: Any, offsets: Tensor | None) -> Tensor | None:
    """Return a product's offsets if they divide its rows. Groups along K are a batch of results."""
    return None if len(b.shape) == 2 else offsets


def k_grouped_gradients(
    gradient: Tensor, needed: Sequence[bool], a: Any, b: Any, offsets: Tensor, controls: Controls
) -> tuple[Tensor | None, Tensor | None]:
    """Return the gradients of `a` and `b`. Each is a product with groups of rows."""
    return (
        plain(b.to(gradient.dtype), gradient.mT, offsets, controls).T if needed[0] else None,
        plain(a.to(gradient.dtype).T, gradient, offsets, controls) if needed[1] else None,
    )
