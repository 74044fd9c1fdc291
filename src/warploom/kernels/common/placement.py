"""Numbers the clusters of a grid so that those on neighbouring SMs have neighbouring numbers.

SMs of one GPC that load the same line at the same time share one request to L2, unless the load is
a multicast. A raster gives consecutive tiles the same rows of that operand, but an idle GPU deals
consecutive clusters to its GPCs in turn. The numbering here undoes the dealing. It is always a
permutation, so a GPU that places the clusters otherwise loses only the sharing.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import groupby, islice

from warploom import Int32, cute

_FIELD_BITS = 6
_STRETCHES = 2
_DIVISION_BITS = 16  # Of the reciprocal of a count of GPCs. It divides exactly up to 1024.


def placement_of(max_active_clusters: Callable[[int], int]) -> int:
    """Return how a GPU deals out clusters of two CTAs, given how many of each size it holds.

    First come the TPCs that take no larger cluster. Then there are stretches of rounds, in which
    the same GPCs have a TPC left. The fields are that count, and each stretch's GPCs and rounds.
    """
    held = {size: max_active_clusters(size) for size in (2, 4, 6, 8, 9, 10, 12, 14, 16)}
    # The GPCs that have so many TPCs. One with twice as many holds two clusters.
    having = {tpcs: held[2 * tpcs] for tpcs in (5, 6, 7, 8)}
    having[9] = held[9] - having[5]
    having[4] = held[8] - having[8]
    having[3] = held[6] - having[6] - having[9]
    having[1] = having[2] = held[4] - having[4] - having[6] - having[8]
    rounds = [having[tpcs] for tpcs in sorted(having)]
    fields = [held[2] - sum(rounds)]
    for gpcs, equal in islice(groupby(rounds), _STRETCHES):
        fields += gpcs, len(list(equal))
    if not all(0 <= field < 1 << _FIELD_BITS for field in fields):
        return 0
    return sum(field << _FIELD_BITS * place for place, field in enumerate(fields))


class Placement:
    """What `placement_of` gave, or None to keep the grid's order. It is made in host code."""

    def __init__(self, packed: Int32 | None = None) -> None:
        self._stretches = []
        if packed is None:
            return
        first, *fields = (
            packed >> _FIELD_BITS * place & (1 << _FIELD_BITS) - 1
            for place in range(1 + 2 * _STRETCHES)
        )
        for gpcs, rounds in zip(fields[::2], fields[1::2]):
            reciprocal = (1 << _DIVISION_BITS) // gpcs.maximum(1) + 1
            self._stretches.append((first, gpcs * rounds, gpcs, reciprocal))
            first = first + gpcs * rounds

    def own_number(self, axis: int = 2) -> Int32:
        """Return the number of this CTA's cluster, in a grid whose clusters lie along one axis."""
        return self.number(cute.arch.cluster_idx()[axis], cute.arch.cluster_dim()[axis])

    def number(self, index: Int32, count: Int32) -> Int32:
        """Return the number of one of `count` clusters."""
        number = index
        for first, length, gpcs, reciprocal in self._stretches:
            offset, dealt = (index - first).minimum(length), (count - first).minimum(length)
            turn, rounds = (x * reciprocal >> _DIVISION_BITS for x in (offset, dealt))
            gpc, in_last_round = offset - turn * gpcs, dealt - rounds * gpcs
            moved = first + gpc * rounds + gpc.minimum(in_last_round) + turn
            number = cute.where((offset >= 0) & (offset < dealt), moved, number)
        return number
