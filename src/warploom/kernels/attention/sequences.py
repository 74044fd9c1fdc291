"""Where each sequence's rows are. Offsets are read on the device, so that the host never waits.

Offsets are Int32, one more than there are sequences: sequence `i` has the rows from `offsets[i]`
to before `offsets[i + 1]`. They are clamped, so that a kernel stays inside its tensors.
"""

from __future__ import annotations

from typing import NamedTuple

import warploom
from warploom import Int32, cute

from ..common.tensors import Index
from .problem import AttentionProblem

CHECKING_WARPS = 4  # In a CTA.


class Span(NamedTuple):
    """The rows of one sequence: `length` of them from `start`, in one `batch` of a tensor."""

    batch: Int32
    start: Int32
    length: Int32


class Sequences:
    """The sequences of a tensor of shape (batch, length, ...), or (length, ...) with `offsets`."""

    def __init__(self, tensor: cute.Tensor, offsets: cute.Tensor | None) -> None:
        self.offsets, self.checking_ctas = offsets, 0 if offsets is None else 1
        self.rows = Int32(tensor.shape[1 if offsets is None else 0])
        self.count = Int32(tensor.shape[0] if offsets is None else cute.size(offsets) - 1)

    def start(self, sequence: Int32) -> Int32:
        """Return a packed sequence's first row.

        The rows that come before all sequences are number -1, and those after them number `count`.
        """
        assert self.offsets is not None
        start = self.offsets[sequence.maximum(0).minimum(self.count)].maximum(0).minimum(self.rows)
        return cute.where(sequence < 0, 0, cute.where(sequence > self.count, self.rows, start))

    def span(self, sequence: Index) -> Span:
        """Return the rows of a sequence."""
        sequence = Int32(sequence)
        if self.offsets is None:
            return Span(sequence, Int32(0), self.rows)
        start = self.start(sequence)
        return Span(Int32(0), start, (self.start(sequence + 1) - start).maximum(0))

    def first_slot(self, sequence: Int32, tile_rows: int) -> Int32:
        """Return where a packed sequence's tiles begin, in a numbering that needs no prefix sum.

        Each sequence, from -1 to `count`, has a slot for each of its tiles and at most one more.
        """
        return self.start(sequence) // tile_rows + sequence + 1

    def slots(self, tile_rows: int) -> Int32:
        """Return how many slots all packed sequences have."""
        return self.rows // tile_rows + self.count + 2

    @cute.jit
    def sequence_at(self, slot: Int32, tile_rows: int) -> Int32:
        """Return the packed sequence that has a slot."""
        low, high = Int32(-1), self.count + 1
        while high - low > 1:
            middle = (low + high) >> 1
            if self.first_slot(middle, tile_rows) <= slot:
                low = middle
            else:
                high = middle
        return low

    @cute.jit
    def check(self, warp: Int32, warps: Int32) -> None:
        """Fail unless any offsets rise within the rows. So many whole warps share this."""
        offsets, first = self.offsets, 32 * warp + cute.arch.lane_idx()
        if offsets is not None:
            for at in warploom.range(first, self.count + 1, 32 * warps, unroll=1):
                cute.arch.device_assert(
                    offsets[at] >= offsets[(at - 1).maximum(0)],
                    "attention's offsets decrease: if you have the sequences' lengths, pass 0 and "
                    "then their cumulative sum",
                )
                cute.arch.device_assert(
                    (offsets[at] >= 0) & (offsets[at] <= self.rows),
                    "attention has an offset that is negative or past the last row",
                )


def slot_count(problem: AttentionProblem, length: int, rows: int) -> int:
    """Return how many slots of `rows` rows a problem's queries or keys have, given their length."""
    if problem.kind.is_packed:
        return length // rows + problem.batch + 2
    return -(-length // rows) * problem.batch


def launch_offsets_check(*sequences: Sequences) -> None:
    """Check any offsets, beside a kernel that was just launched and has `follow_previous_kernel`.

    An assertion is a function call, and a kernel with any call has its WGMMAs serialised.
    """
    if ctas := checking_ctas(sequences):
        check_offsets(sequences).launch(grid=ctas, block=32 * CHECKING_WARPS, use_pdl=True)


def checking_ctas(sequences: tuple[Sequences, ...]) -> int:
    """Return how many CTAs check some sequences."""
    return max(each.checking_ctas for each in sequences)


def check_all(sequences: tuple[Sequences, ...]) -> None:
    """Do a CTA's part of the checks. It is one of the grid's first `checking_ctas`."""
    warp = cute.arch.block_idx()[0] * CHECKING_WARPS + cute.arch.warp_idx()
    for each in sequences:
        each.check(warp, Int32(checking_ctas(sequences) * CHECKING_WARPS))


@cute.kernel
def check_offsets(sequences: tuple[Sequences, ...]) -> None:
    cute.arch.griddepcontrol_launch_dependents()
    check_all(sequences)
    cute.arch.griddepcontrol_wait()  # The next kernel waits only for this one.
