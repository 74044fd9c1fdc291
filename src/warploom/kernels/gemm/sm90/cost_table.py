"""Finds the config that the cost model likes best, at a tenth of the cost of asking it.

A server meets new values of M all the time, and a prediction takes over a hundred NumPy calls of
about a microsecond each, for one M or for many. So the costly part is tabulated for a page of
neighbouring values at once, with an entry for each config and number of tiles.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from .cost import CostModel, Partial

_SHORT_M, _SHORT_PAGE = 256, 16  # Up to here most tiles are partly empty, and each M has entries.
_LONGEST_PAGE = 1024
_TABULATED_M = 1 << 16  # Past it, two values seldom share a page.
_REMEMBERED_PAGES = 512  # Of about 100 KB each.


def best_index(model: CostModel, m: int) -> int:
    """Return `model.predict(m).argmin()`."""
    if not 0 < m <= _TABULATED_M:
        return int(model.predict(m).argmin())
    size = _SHORT_PAGE if m <= _SHORT_M else min(1 << (m - 1).bit_length() - 1, _LONGEST_PAGE)
    page = _page(model, (m - 1) // size * size + 1, size, model.splits_sectors(m))
    return int(model.complete(page.partial(m), m).argmin())


class _Page:
    """The model's `partial` for `size` values of M from `first` on."""

    def __init__(self, model: CostModel, first: int, size: int, splits_sectors: bool) -> None:
        self._steps = steps = model.steps(first)
        lowest, highest = -(-first // steps), -(-(first + size - 1) // steps)
        counts = highest - lowest + 1
        # The entry of a config for n steps of M is at its origin plus n.
        origins = np.cumsum(counts) - counts - lowest
        owners = np.repeat(np.arange(len(steps)), counts)
        m = (np.arange(len(owners)) - origins[owners]) * steps[owners]
        self._entries = np.array(model.repeated(owners).partial(m.astype(float), splits_sectors))
        self._shifts = origins * steps + steps - 1

    def partial(self, m: int) -> Partial:
        entries = self._entries.take((self._shifts + m) // self._steps, axis=1)
        return Partial(entries[0], entries[1], entries[2])


_page = lru_cache(maxsize=_REMEMBERED_PAGES)(_Page)
