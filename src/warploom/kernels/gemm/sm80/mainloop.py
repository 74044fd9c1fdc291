"""The loop over K, in which every warp loads a later stage and multiplies the oldest."""

from __future__ import annotations

from collections.abc import Callable

import warploom
from warploom import Boolean, Int32, cute, utils

from .accumulator import WarpAccumulator
from .loader import CpAsyncLoader, Fetched

_SPARE_REGISTERS = 136  # For accumulators and fetched values, beside addresses and fragments.


class Mainloop:
    """Takes the stages of two loaders through a warp's accumulators. It is made in host code.

    What can't go by `cp.async` is fetched into registers before a stage is multiplied, and put
    into the other of two stages afterwards.
    """

    def __init__(
        self, a: CpAsyncLoader, b: CpAsyncLoader, acc: WarpAccumulator, warps: int
    ) -> None:
        self.loaders, self.acc, self._warps = (a, b), acc, warps
        fetched = a.fetched_registers + b.fetched_registers
        self._fetches = 0 < fetched <= _SPARE_REGISTERS - acc.registers
        if fetched:  # Less shared memory lets more CTAs hide each other's waits.
            a.stages = b.stages = 2

    @cute.jit
    def run(self, allocator: utils.SmemAllocator, first: Int32, count: Int32) -> None:
        """Accumulate `count` K tiles from `first` on. The loaders and `acc` have been started."""
        acc = self.acc
        if not acc.splits_fp32:
            self._loop(first, count, acc.add_stage)
            return
        flags = allocator.allocate_tensor(Int32, cute.make_layout(self._warps), 16)
        needs_fmas = Boolean(True)
        if count > 1:  # On a shorter K, FMAs are the more accurate.
            self._loop(first, count, acc.add_split_stage)
            needs_fmas = _in_any_thread(acc.needs_fmas(), flags)
        if needs_fmas:
            kept = acc.begin_again(count > 1)
            self._loop(first, count, acc.add_stage)
            acc.restore(kept)

    @cute.jit
    def _loop(self, first: Int32, count: Int32, add: Callable[[Int32, Int32], None]) -> None:
        ahead, end = self.loaders[0].stages - 1, first + count
        for k in warploom.range(ahead, unroll=1):
            self._deposit(self._load(first + k, end, k), k)
        reading, writing = Int32(0), Int32(ahead)
        for k in warploom.range(first, end, unroll=1):
            cute.arch.cp_async_wait_group(ahead - 1)
            cute.arch.sync_threads()  # This stage is full, and all have left the one before.
            fetched = self._load(k + ahead, end, writing)
            add(reading, k)
            self._deposit(fetched, writing)
            reading, writing = Int32(0) if reading == ahead else reading + 1, reading

    @cute.jit
    def _load(self, k: Int32, end: Int32, stage: Int32) -> list[tuple[CpAsyncLoader, Fetched]]:
        fetching = [x for x in self.loaders if self._fetches and not x.is_async]
        if k < end:
            for loader in self.loaders:
                if loader not in fetching:
                    loader.load(k, stage)
        cute.arch.cp_async_commit_group()  # Even an empty group, so that waits count stages.
        return [(loader, loader.fetch(k, k < end)) for loader in fetching]

    def _deposit(self, fetched: list[tuple[CpAsyncLoader, Fetched]], stage: Int32) -> None:
        for loader, values in fetched:
            loader.deposit(values, stage)


@cute.jit
def _in_any_thread(flag: Boolean, flags: cute.Tensor) -> Boolean:
    """Return whether any thread of the CTA has a flag, by way of a word for each warp."""
    in_warp = cute.arch.vote_any_sync(flag)
    if cute.arch.lane_idx() == 0:
        flags[cute.arch.warp_idx()] = Int32(in_warp)
    cute.arch.sync_threads()
    return cute.any_(flags.load() != 0)
