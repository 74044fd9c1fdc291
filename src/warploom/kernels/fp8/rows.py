"""Quantises by rows in one pass, with each row held in the registers of one CTA."""

from __future__ import annotations

from typing import NamedTuple

import warploom
from warploom import Int32, Uint32, cute, utils

from ..common.dependent_launch import follow_previous_kernel, has_pdl
from ..common.fp8 import factor_of, scale_of
from .sources import Sources
from .values import RUN, as_float, greatest, load_runs, magnitudes, store_runs, widened

_RUNS = 8
_LANES = (4, 8, 16, 32, 64, 128, 256, 512)
_MIN_THREADS = 128


class RowsConfig(NamedTuple):
    """`lanes` threads share a row. Each has `runs` of it, and loads `width` values at a time."""

    width: int
    lanes: int
    runs: int = _RUNS

    @classmethod
    def fitting(cls, columns: int, width: int) -> RowsConfig | None:
        """Return the config for rows of some length, unless they are too long for a CTA."""
        lanes = next((x for x in _LANES if x * _RUNS * RUN >= columns), None)
        if lanes == _LANES[-1] and width == RUN:  # Then an SM has room for two CTAs.
            return cls(width, lanes // 2, 2 * _RUNS)
        return None if lanes is None else cls(width, lanes)


class QuantizeRows:
    """Its tensors are those of `QuantizeTiles`, without the transposed copy."""

    def __init__(self, config: RowsConfig) -> None:
        self._config, self._threads = config, max(config.lanes, _MIN_THREADS)

    @cute.jit
    def __call__(
        self,
        x: cute.Tensor,
        q: cute.Tensor,
        scale: cute.Tensor,
        offsets: cute.Tensor | None = None,
        indices: cute.Tensor | None = None,
    ) -> None:
        sources = Sources.of(x, offsets, indices)
        m_ctas = cute.ceil_div(sources.rows, self._threads // self._config.lanes)
        ctas = m_ctas * x.shape[0]
        if ctas > 0:
            self.quantize_rows(x, q, scale, sources, m_ctas).launch(
                ctas,
                self._threads,
                min_blocks_per_mp=_LANES[-1] // self._threads,
                use_pdl=has_pdl(),
            )

    @cute.kernel
    def quantize_rows(
        self, x: cute.Tensor, q: cute.Tensor, scale: cute.Tensor, sources: Sources, m_ctas: Int32
    ) -> None:
        width, lanes, count = self._config
        batch, m_idx = divmod(cute.arch.block_idx()[0], m_ctas)
        within, lane = divmod(cute.arch.thread_idx()[0], lanes)
        row = m_idx * (self._threads // lanes) + within
        columns = [(at * lanes + lane) * RUN for at in warploom.range_constexpr(count)]
        follow_previous_kernel()
        has_row, is_read = row < sources.rows, row < sources.end()
        found = sources.find([row], [is_read])
        runs = [load_runs(x[batch, None, None], *found, column, width) for column in columns]
        amax = self._over_lanes(greatest(each for run in runs for each in magnitudes(run)))
        own = scale_of(as_float(amax, x.element_type), q.element_type)
        factor = factor_of(own)
        for column, run in zip(columns, runs):
            store_runs(q[batch, None, None], [row], [has_row], column, widened(run) * factor)
        if has_row and lane == 0:
            scale[batch, row, 0] = own
        sources.check(row, is_read)

    @cute.jit
    def _over_lanes(self, amax: Uint32) -> Uint32:
        lanes = self._config.lanes
        if lanes < 32:
            return cute.arch.warp_reduction(amax, Uint32.maximum, threads_in_group=lanes)
        amax = cute.arch.warp_redux_sync(amax, "max")
        if lanes == 32:
            return amax
        layout = cute.make_layout((lanes // 32, self._threads // lanes))
        by_warp = utils.SmemAllocator().allocate_tensor(Uint32, layout, byte_alignment=16)
        thread = cute.arch.thread_idx()[0]
        if thread % 32 == 0:
            by_warp[thread // 32] = amax
        cute.arch.sync_threads()
        return greatest(by_warp[None, thread // lanes].load())
