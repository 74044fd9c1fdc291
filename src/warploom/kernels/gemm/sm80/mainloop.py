"""The loop over K, in which every warp loads a later stage and multiplies the oldest."""

from __future__ import annotations

from typing import Any

import warploom
from warploom import Boolean, Int32, cute

from .accumulator import WarpAccumulator
from .loader import KTile, StageLoader

_SPARE_REGISTERS = 136  # For accumulators and fetched values, beside addresses and fragments.


class Mainloop:
    """Takes the stages of two loaders through a warp's accumulators. It is made in host code.

    Only the last K tile may be short. It is taken first, so that the loop need not look for the
    end of K. What can't go by `cp.async` is fetched into registers before a stage is multiplied,
    and put into a later stage afterwards.
    """

    def __init__(self, a: StageLoader, b: StageLoader, acc: WarpAccumulator) -> None:
        self.loaders, self.acc, self._ahead = (a, b), acc, a.stages - 1
        fetched = a.fetched_registers + b.fetched_registers
        self._fetches = 0 < fetched <= _SPARE_REGISTERS - acc.registers

    @cute.jit
    def run(self, first: Int32, count: Int32, k: Int32) -> None:
        """Accumulate `count` tiles of `k` from `first` on. All parts have been started."""
        ahead, last = self._ahead, first + count - 1
        for turn in warploom.range(ahead, unroll=1):
            k_tile = last if turn == 0 else first + turn - 1
            self._deposit(self._load(k_tile, turn < count, turn, is_whole=False), turn)
        reading, writing, done = Int32(0), Int32(ahead), 0
        if self.acc.skips_steps:
            if count > 0:
                self._wait()
                self._load(first + ahead - 1, ahead < count, writing, is_whole=True)
                self.acc.add_short_stage(reading, k - last * self.loaders[0].tile_k)
            reading, writing, done = Int32(1), Int32(0), 1
        for turn in warploom.range(done, count, unroll=1):
            self._wait()
            fetched = self._load(
                first + turn + ahead - 1, turn + ahead < count, writing, is_whole=True
            )
            self.acc.add_stage(reading, last if turn == 0 else first + turn - 1)
            self._deposit(fetched, writing)
            reading, writing = Int32(0) if reading == ahead else reading + 1, reading
        self.acc.finish()

    def _wait(self) -> None:
        """Wait until the oldest stage is full, and all have left the one before."""
        cute.arch.cp_async_wait_group(self._ahead - 1)
        cute.arch.sync_threads()

    @cute.jit
    def _load(
        self, k_tile: Int32, exists: Boolean, stage: Int32, is_whole: bool
    ) -> list[tuple[StageLoader, Any]]:
        fetching = [x for x in self.loaders if self._fetches and not x.is_async]
        if exists:
            for loader in self.loaders:
                if loader not in fetching:
                    loader.load(KTile(k_tile, is_whole), stage)
        cute.arch.cp_async_commit_group()  # Even an empty group, so that waits count stages.
        return [(loader, loader.fetch(KTile(k_tile, is_whole), exists)) for loader in fetching]

    def _deposit(self, fetched: list[tuple[StageLoader, Any]], stage: Int32) -> None:
        for loader, values in fetched:
            loader.deposit(values, stage)
