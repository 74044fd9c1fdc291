"""The kernels before and after the main one. Each CTA has one block of one head's queries."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from warploom import Float32, Int32, Int64, cute, utils

from ...common.dependent_launch import follow_previous_kernel
from ...common.tensors import CHUNK_BYTES
from ..log_sum_exp import LogSumExp
from ..sequences import Span
from ..softmax import LOG2_E
from .config import CONSUMER_THREADS, BackwardConfig
from .gemms import dq_share
from .workspace import LSE, MINUS_DELTA, RESIDUAL, Record, Records, own_accumulators

CHUNK = CHUNK_BYTES // 2


def chunk_of(
    tensor: cute.Tensor, span: Span, head: Int32, row: Int32, column: Int32
) -> cute.Tensor:
    """Return 16 bytes of a sequence's row, in a tensor like Q or K."""
    coord = span.batch, span.start + row, head, column
    modes = zip(coord[-cute.rank(tensor) :], tensor.stride)
    offset = sum((Int64(index) * stride for index, stride in modes), Int64(0))
    return cute.make_tensor(tensor.iterator + cute.assume(offset, CHUNK), CHUNK)


class _Block(NamedTuple):
    span: Span
    head: Int32
    row: Int32
    record: Record

    def chunk(self, tensor: cute.Tensor, row: Int32, column: Int32) -> cute.Tensor:
        """Return 16 bytes of a row of the block, in a tensor like Q."""
        return chunk_of(tensor, self.span, self.head, self.row + row, column)

    def statistic(self, tensor: cute.Tensor, row: Int32) -> Float32:
        """Return a row's value in a tensor like the log-sum-exp."""
        coord = self.span.batch, self.head, self.span.start + self.row + row
        return tensor[coord[-cute.rank(tensor) :]]


def _own_block(records: Records, heads: Int32) -> _Block:
    slot, head = divmod(cute.arch.block_idx()[0], heads)
    sequence, row = records.slots.find(slot)
    return _Block(records.slots.sequences.span(sequence), head, row, records.at(head, slot))


def _lanes_per_row(config: BackwardConfig) -> int:
    chunks = config.head_size // CHUNK
    return min(chunks & -chunks, 16)


def _own_rows(config: BackwardConfig) -> Iterator[tuple[Int32, list[Int32]]]:
    """Yield this thread's rows, each with its chunks' columns. The last may be past the block."""
    lanes = _lanes_per_row(config)
    row, lane = divmod(cute.arch.thread_idx()[0], lanes)
    columns = [lane * CHUNK + first for first in range(0, config.head_size, lanes * CHUNK)]
    for first in range(0, config.tile_m, CONSUMER_THREADS // lanes):
        yield first + row, columns


@cute.kernel
def prepare_queries(
    config: BackwardConfig,
    records: Records,
    out: cute.Tensor,
    d_out: cute.Tensor,
    lse: LogSumExp,
    d_lse: cute.Tensor | None,
) -> None:
    """Write a record's statistics, and zero its dQ and counter.

    The log-sum-exp is converted to base 2, unless it has a residual: then only that is converted.
    """
    follow_previous_kernel()
    thread, block = cute.arch.thread_idx()[0], _own_block(records, out.shape[-2])
    rows, lanes = (block.span.length - block.row).minimum(config.tile_m), _lanes_per_row(config)
    statistics = cute.zipped_divide(block.record.statistics, config.tile_m)  # (query, which)
    if rows > 0:
        # Rows past the end read the last one, so that no branch keeps the loads apart.
        totals = [
            (row, _dot(block, out, d_out, row.minimum(rows - 1), columns))
            for row, columns in _own_rows(config)
        ]
        if thread < config.tile_m:
            # A query that sees no key, or does not exist, gets weights of exp2(-inf).
            log = block.statistic(lse.rounded, thread.minimum(rows - 1))
            has_keys = (thread < rows) & (log != -Float32.inf)
            log = log * LOG2_E if lse.residual is None else log
            statistics[thread, LSE] = cute.where(has_keys, log, Float32.inf)
            if lse.residual is not None:
                residual = block.statistic(lse.residual, thread.minimum(rows - 1))
                statistics[thread, RESIDUAL] = residual * LOG2_E
        for row, part in totals:
            total = cute.arch.warp_reduction_sum(part, threads_in_group=lanes)
            if d_lse is not None:
                total -= block.statistic(d_lse, row.minimum(rows - 1))
            if thread % lanes == 0 and row < config.tile_m:
                statistics[row, MINUS_DELTA] = cute.where(row < rows, -total, 0.0)
        own_accumulators(block.record.dq, thread).fill(0)
        if thread == 0:
            cute.arch.store(block.record.counter, Int32(0))


def _dot(
    block: _Block, a: cute.Tensor, b: cute.Tensor, row: Int32, columns: list[Int32]
) -> Float32:
    total = Float32(0)
    for column in columns:
        for x, y in zip(*[block.chunk(each, row, column).load().to(Float32) for each in (a, b)]):
            total = cute.math.fma(x, y, total)
    return total


@cute.kernel
def finish_dq(config: BackwardConfig, records: Records, dq: cute.Tensor, scale: Float32) -> None:
    """Scale and round a record's dQ, and store it as rows."""
    # The padding keeps the rows of a fragment in different banks.
    shape, pitch = (config.tile_m, config.head_size), config.head_size + CHUNK
    layout = cute.make_layout(shape, stride=(pitch, 1))
    buffer = utils.SmemAllocator().allocate_tensor(dq.element_type, layout, CHUNK_BYTES)
    follow_previous_kernel()
    thread, block = cute.arch.thread_idx()[0], _own_block(records, dq.shape[-2])
    rows = (block.span.length - block.row).minimum(config.tile_m)
    if rows > 0:
        own = dq_share(config, buffer, thread)
        acc = own_accumulators(block.record.dq, thread).load()
        own.store((acc * scale).to(dq.element_type).reshape(own.shape))
        cute.arch.sync_threads()
        for row, columns in list(_own_rows(config)):
            if row < rows:
                for column in columns:
                    chunk = cute.make_tensor(buffer.iterator + (row * pitch + column), CHUNK)
                    block.chunk(dq, row, column).store(chunk.load())
