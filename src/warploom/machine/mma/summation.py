"""The order in which the simulated tensor cores add their products."""

from __future__ import annotations

from typing import Any

import numpy as np


def multiplied(a: Any, b: Any) -> Any:
    """Return A times B's transpose, each element summed in the order of K.

    BLAS chooses its order by the shape, and on a GPU an element's bits don't depend on the tile.
    With K outermost in both factors, `einsum` adds one outer product after another.
    """
    a, b = (np.ascontiguousarray(factor.swapaxes(-1, -2)) for factor in (a, b))
    return np.einsum("...ki,...kj->...ij", a, b)
