"""A stable counting sort of a router's choices by expert.

An entry is one (token, slot) of `expert_ids`, and entries are numbered by token and then by slot.
Each warp takes a run of them, and counts each expert's. An entry's sorted row is the number of
entries of earlier experts, plus those of its own expert in earlier CTAs, warps, turns and lanes.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import warploom
from warploom import Float32, Int32, Int64, cute, utils

from ..common.dependent_launch import follow_previous_kernel, has_pdl
from ..common.shuffles import scan
from ..common.tensors import Index

NO_EXPERT = -1
_MAX_WARPS = 16
_MAX_CTAS = 128  # Each CTA reads the counts of all the others.
_TURNS_OF_ONE_CTA = 4  # Up to here, a second launch would cost more than it saves.
_TABLES = 2  # Beside a count for each warp, an expert has its total, and that of earlier CTAs.


class SortConfig(NamedTuple):
    """`bins` is the room for experts, a multiple of the CTA's threads."""

    warps: int
    bins: int

    @classmethod
    def fitting(cls, experts: int, shared_bytes: int) -> SortConfig | None:
        """Return the config with the most warps whose counts fit in shared memory, if any does."""
        warps = _MAX_WARPS
        while warps:
            bins = -(-experts // (32 * warps)) * 32 * warps
            if ((warps + _TABLES) * bins + warps) * Int32.bytes <= shared_bytes:
                return cls(warps, bins)
            warps //= 2
        return None

    def partition(self, entries: int) -> tuple[int, int]:
        """Return the number of CTAs, and how many entries each thread takes."""
        loads = max(-(-entries // (32 * self.warps)), 1)
        turns = loads if loads <= _TURNS_OF_ONE_CTA else -(-loads // _MAX_CTAS)
        return -(-loads // turns), turns


class Sort:
    """Sorts `expert_ids`, (tokens, k), and `weights` of that shape with them.

    It writes the end of each expert's rows to `offsets`, each row's token and weight to `tokens`
    and `scales`, and each entry's row to `out`. An entry of `NO_EXPERT` has that as its row, and
    the rows that are left over have the token -1 and the weight 0. Several CTAs need a `workspace`
    of an Int32 for each of them and each expert.
    """

    def __init__(self, config: SortConfig) -> None:
        self._config, self._threads = config, 32 * config.warps

    @cute.jit
    def __call__(
        self,
        expert_ids: cute.Tensor,
        weights: cute.Tensor,
        offsets: cute.Tensor,
        tokens: cute.Tensor,
        scales: cute.Tensor,
        out: cute.Tensor,
        ctas: Int32,
        turns: Int32,
        workspace: Any = None,
    ) -> None:
        by_cta = None
        if workspace is not None:
            counts = cute.recast_ptr(workspace.iterator, dtype=Int32)
            by_cta = cute.make_tensor(counts, cute.make_layout((cute.size(offsets), ctas)))
            self.count_entries(expert_ids, turns, by_cta).launch(
                ctas, self._threads, use_pdl=has_pdl()
            )
        self.sort_entries(expert_ids, weights, offsets, tokens, scales, out, turns, by_cta).launch(
            ctas, self._threads, use_pdl=has_pdl()
        )

    @cute.kernel
    def count_entries(self, expert_ids: cute.Tensor, turns: Int32, by_cta: cute.Tensor) -> None:
        counts = self._cleared(utils.SmemAllocator(), 1)[None, 0]
        follow_previous_kernel()
        experts = by_cta.shape[0]
        for turn in warploom.range(turns, unroll=4):
            expert = _expert_of(expert_ids, self._entry(turn, turns), experts)
            if expert != NO_EXPERT:
                cute.arch.red(counts.iterator + expert, 1, op="add")
        cute.arch.sync_threads()
        for own in range(cute.arch.thread_idx()[0], experts, self._threads):
            by_cta[own, cute.arch.block_idx()[0]] = counts[own]

    @cute.kernel
    def sort_entries(
        self,
        expert_ids: cute.Tensor,
        weights: cute.Tensor,
        offsets: cute.Tensor,
        tokens: cute.Tensor,
        scales: cute.Tensor,
        rows: cute.Tensor,
        turns: Int32,
        by_cta: Any,
    ) -> None:
        smem, warps, experts = utils.SmemAllocator(), self._config.warps, cute.size(offsets)
        counts = self._cleared(smem, warps + _TABLES)
        own = counts[None, cute.arch.warp_idx()]
        follow_previous_kernel()
        for turn in range(turns):
            entry = self._entry(turn, turns)
            if entry < cute.size(weights):
                cute.arch.prefetch(weights.iterator + weights.layout(_coord(weights, entry)))
            expert = _expert_of(expert_ids, entry, experts, is_checked=True)
            if expert != NO_EXPERT:
                cute.arch.red(own.iterator + expert, 1, op="add")
        if by_cta is not None:
            self._add_ctas(by_cta, counts[None, warps], counts[None, warps + 1])
        cute.arch.sync_threads()
        used_rows = self._make_starts(smem, counts, offsets, by_cta is not None)
        cute.arch.sync_threads()

        for turn in range(turns):
            entry = self._entry(turn, turns)
            row = _take_row(own, _expert_of(expert_ids, entry, experts))
            if entry < cute.size(rows):
                coord = _coord(rows, entry)
                rows[coord] = row
                if row != NO_EXPERT:
                    tokens[row], scales[row] = coord[0], Float32(weights[coord])
                if entry >= used_rows:
                    tokens[entry], scales[entry] = -1, 0.0

    def _entry(self, turn: Index, turns: Int32) -> Int32:
        warp = cute.arch.block_idx()[0] * self._config.warps + cute.arch.warp_idx()
        return Int32((warp * turns + turn) * 32 + cute.arch.lane_idx())

    def _cleared(self, smem: utils.SmemAllocator, tables: int) -> cute.Tensor:
        counts = smem.allocate_tensor(Int32, cute.make_layout((self._config.bins, tables)))
        for first in range(0, cute.size(counts), self._threads):
            (counts.iterator + (first + cute.arch.thread_idx()[0])).store(Int32(0))
        cute.arch.sync_threads()
        return counts

    @cute.jit
    def _add_ctas(self, by_cta: cute.Tensor, totals: cute.Tensor, earlier: cute.Tensor) -> None:
        """Sum each expert's counts over all CTAs, and over those before this one."""
        (experts, ctas), warps = by_cta.shape, self._config.warps
        for expert in warploom.range(cute.arch.lane_idx(), experts, 32, unroll=2):
            total, before = Int32(0), Int32(0)
            for first in warploom.range(0, _MAX_CTAS, warps, unroll=_MAX_CTAS // _MAX_WARPS):
                cta, count = first + cute.arch.warp_idx(), Int32(0)
                if cta < ctas:
                    count = by_cta[expert, cta]
                total += count
                before += count if cta < cute.arch.block_idx()[0] else 0
            cute.arch.red(totals.iterator + expert, total, op="add")
            cute.arch.red(earlier.iterator + expert, before, op="add")

    @cute.jit
    def _make_starts(
        self, smem: utils.SmemAllocator, counts: cute.Tensor, offsets: cute.Tensor, has_peers: bool
    ) -> Int32:
        """Replace each warp's count of an expert by its first row, and return the rows in use."""
        warps, used_rows = self._config.warps, Int32(0)
        by_warp = smem.allocate_tensor(Int32, cute.make_layout(warps))
        for first in range(0, cute.size(offsets), self._threads):
            expert = first + cute.arch.thread_idx()[0]
            *own, total, earlier = counts[expert, None].load()
            if not has_peers:
                total = sum(own)
            within, of_all = _inclusive_sum(total, by_warp)
            end = used_rows + within
            used_rows += of_all
            start = end - total + earlier
            for warp, count in enumerate(own):
                counts[expert, warp] = start
                start += count
            if cute.arch.block_idx()[0] == 0 and expert < cute.size(offsets):
                offsets[expert] = end
        return used_rows


def _coord(entries: cute.Tensor, entry: Int32) -> tuple[Int32, Int32]:
    token, slot = divmod(entry, entries.shape[1])
    return token, slot


@cute.jit
def _expert_of(
    expert_ids: cute.Tensor, entry: Int32, experts: Int32, is_checked: bool = False
) -> Int32:
    """Return an entry's expert. One that is out of range counts as none."""
    given = Int64(NO_EXPERT)
    if entry < cute.size(expert_ids):
        given = Int64(expert_ids[_coord(expert_ids, entry)])
    is_valid = (given >= NO_EXPERT) & (given < experts)
    if is_checked:
        cute.arch.device_assert(
            is_valid,
            "an expert id is out of range: it must be -1, or less than the number of experts",
        )
    return Int32(given) if is_valid else Int32(NO_EXPERT)


@cute.jit
def _take_row(next_rows: cute.Tensor, expert: Int32) -> Int32:
    """Give the lanes that have one expert its next rows, in order. A whole warp calls this."""
    peers, row = cute.arch.match_sync(cute.arch.FULL_MASK, expert), Int32(NO_EXPERT)
    if expert != NO_EXPERT:
        row = next_rows[expert] + Int32(cute.arch.popc(peers & cute.arch.lanemask_lt()))
    cute.arch.sync_warp()
    if expert != NO_EXPERT and peers >> cute.arch.lane_idx() == 1:
        next_rows[expert] = row + 1
    cute.arch.sync_warp()
    return row


@cute.jit
def _inclusive_sum(value: Int32, by_warp: cute.Tensor) -> tuple[Int32, Int32]:
    """Return the sum of `value` up to this thread, and over the CTA. The whole CTA calls this."""
    lane, warp = cute.arch.lane_idx(), cute.arch.warp_idx()
    value = scan(value, Int32.__add__)
    if lane == 31:
        by_warp[warp] = value
    cute.arch.sync_threads()
    totals = by_warp.load()
    cute.arch.sync_threads()
    for other, total in enumerate(totals):
        value += total if other < warp else 0
    return value, Int32(sum(totals))
