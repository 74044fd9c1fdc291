"""Writes the run-time lengths of all domain loops in terms of as few unknowns as can be.

A loader's `range(n)` and a consumer's `range(m)` and `range(m, n)` have two unknowns, `m` and
`n - m`, and the loader's length is their sum.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from itertools import count
from math import gcd
from typing import NamedTuple

import numpy as np

from ..model.program import Extent
from ..model.steps import DomainLoop

Terms = Mapping[Hashable, int]


class Span(NamedTuple):
    """A domain spans `offset` plus a weighted sum of unknowns, and `least` or more, in `step`s."""

    weights: Mapping[int, int]
    offset: int
    step: int
    least: int

    def at(self, unknowns: Sequence[int]) -> int:
        return self.offset + sum(weight * unknowns[at] for at, weight in self.weights.items())

    def trips(self, unknowns: Sequence[int]) -> int:
        return max(-(-self.at(unknowns) // self.step), 0)


class Domains:
    """The spans of some tasks' loops. If it `shares_unknowns`, unrelated values are equal."""

    def __init__(self, tasks: Sequence[Mapping[DomainLoop, Extent]]) -> None:
        self._basis: list[Terms] = []
        extents = {loop: extent for task in tasks for loop, extent in task.items()}
        # The pieces of a range come first, so that the whole is their sum and none is negative.
        by_pieces = sorted(tasks, key=lambda x: (-len(x), sum(len(e.terms) for e in x.values())))
        weights = {loop: self._weights(task[loop].terms) for task in by_pieces for loop in task}
        groups = [{at for loop in task for at in weights[loop]} for task in tasks]
        shared = _shared_unknowns(len(self._basis), groups)
        self.count = len(set(shared))
        self.shares_unknowns = self.count < len(shared)
        shifts = [_shift(at, weights, extents) for at in range(len(shared))]
        self.spans = {}
        for loop, extent in extents.items():
            offset = extent.offset - sum(by * shifts[at] for at, by in weights[loop].items())
            own = {shared[at]: by for at, by in weights[loop].items()}
            self.spans[loop] = Span(own, offset, extent.step, extent.least)

    def _weights(self, terms: Terms) -> dict[int, int]:
        """Return a sum of terms as one of the values in the basis, to which it is added if new."""
        if not terms:
            return {}
        names = list(dict.fromkeys(name for each in (*self._basis, terms) for name in each))
        *columns, wanted = ([each.get(name, 0) for name in names] for each in (*self._basis, terms))
        if columns:
            matrix = np.transpose(columns)
            solution = np.linalg.lstsq(matrix, wanted)[0].round().astype(int)
            if (matrix @ solution).tolist() == wanted:
                return {at: int(weight) for at, weight in enumerate(solution) if weight}
        factor = gcd(*terms.values())
        self._basis.append({name: scale // factor for name, scale in terms.items()})
        return {len(self._basis) - 1: factor}


def _shared_unknowns(values: int, groups: Sequence[set[int]]) -> list[int]:
    """Give each value the first unknown that no other value of the same task has."""
    shared: list[int] = []
    for value in range(values):
        taken = {shared[at] for group in groups if value in group for at in group if at < value}
        shared.append(next(unknown for unknown in count() if unknown not in taken))
    return shared


def _shift(
    value: int,
    weights: Mapping[DomainLoop, Mapping[int, int]],
    extents: Mapping[DomainLoop, Extent],
) -> int:
    """Make an unknown count from where the longest domain that has only it is empty."""
    alone = {loop: each[value] for loop, each in weights.items() if each.keys() == {value}}
    if len(set(alone.values())) != 1:
        return 0
    return max(extents[loop].offset // weight for loop, weight in alone.items())
