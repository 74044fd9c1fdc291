"""What the kernels of the backward pass keep for each block of one head's queries."""

from __future__ import annotations

from typing import NamedTuple

from warploom import Float32, Int32, Int64, cute

from ...common.tensors import Index
from ..problem import AttentionKind, AttentionProblem
from ..sequences import Sequences, slot_count
from .config import CONSUMER_THREADS, BackwardConfig

#: A query's statistics. The log-sum-exp's residual is there only if the functions need it.
LSE, MINUS_DELTA, RESIDUAL = range(3)
_PER_ACCESS = 4
_COUNTER_WORDS = 32  # It has a line to itself.


class Slots:
    """Numbers the blocks of `rows` rows of all sequences. A packed one may have an empty block."""

    def __init__(self, sequences: Sequences, rows: int) -> None:
        self.sequences, self._rows = sequences, rows
        self._is_packed = sequences.offsets is not None
        self._per_sequence = cute.ceil_div(sequences.rows, rows)
        self.count = (
            sequences.slots(rows) if self._is_packed else self._per_sequence * sequences.count
        )

    def first(self, sequence: Int32) -> Int32:
        """Return the slot of a sequence's first block."""
        if self._is_packed:
            return self.sequences.first_slot(sequence, self._rows)
        return sequence * self._per_sequence

    def find(self, slot: Int32) -> tuple[Int32, Int32]:
        """Return a slot's sequence, and the first row of its block."""
        if self._is_packed:
            sequence = self.sequences.sequence_at(slot, self._rows)
        else:
            sequence = slot // self._per_sequence
        return sequence, (slot - self.first(sequence)) * self._rows


class Record(NamedTuple):
    """The workspace of one block of queries.

    `dq` is the FP32 sum so far, not yet scaled, in the order of `own_accumulators`. `statistics`
    has each query's `LSE`, then each query's `MINUS_DELTA`, and so on. Delta is the sum of dO * O
    less the gradient of the log-sum-exp. `counter` is the end of the last block of keys that added
    to `dq`.
    """

    dq: cute.Tensor
    statistics: cute.Tensor
    counter: cute.Pointer


def _statistics_words(kind: AttentionKind, config: BackwardConfig) -> int:
    return config.tile_m * (3 if kind.functions.needs_residual else 2)


def _record_words(kind: AttentionKind, config: BackwardConfig) -> int:
    return config.tile_m * config.head_size + _statistics_words(kind, config) + _COUNTER_WORDS


def workspace_bytes(problem: AttentionProblem, config: BackwardConfig) -> int:
    """Return the size of all records."""
    records = slot_count(problem, problem.queries, config.tile_m) * problem.heads
    return int(max(records, 1) * _record_words(problem.kind, config) * Float32.bytes)


class Records:
    """The records of all heads and slots."""

    def __init__(
        self,
        workspace: cute.Tensor,
        kind: AttentionKind,
        config: BackwardConfig,
        queries: Sequences,
    ) -> None:
        self.slots, self.statistics_words = (
            Slots(queries, config.tile_m),
            _statistics_words(kind, config),
        )
        self._dq_words, self._words = config.tile_m * config.head_size, _record_words(kind, config)
        self._start = cute.recast_ptr(workspace.iterator, dtype=Float32)

    def at(self, head: Int32, slot: Int32) -> Record:
        """Return one record."""
        dq = self._start + Int64(head * self.slots.count + slot) * self._words
        statistics = dq + self._dq_words
        return Record(
            cute.make_tensor(dq, self._dq_words),
            cute.make_tensor(statistics, self.statistics_words),
            cute.recast_ptr(statistics + self.statistics_words, dtype=Int32),
        )


def own_accumulators(
    block: cute.Tensor, thread: Index, threads: int = CONSUMER_THREADS
) -> cute.Tensor:
    """Return a thread's accumulators in a block such as dQ's. A warp moves whole lines."""
    shape = _PER_ACCESS, cute.size(block) // (threads * _PER_ACCESS)
    layout = cute.make_layout(shape, stride=(1, threads * _PER_ACCESS))
    return cute.make_tensor(block.iterator + thread * _PER_ACCESS, layout)
