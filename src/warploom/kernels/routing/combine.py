"""Sums the rows that the experts made of each token."""

from __future__ import annotations

from typing import NamedTuple

import warploom
from warploom import Boolean, Float32, Int32, cute

from ..common.dependent_launch import follow_previous_kernel, has_pdl
from ..common.offsets import index_at
from ..common.strip import Strip

_THREADS = 128
_MAX_SLOTS = 8


class CombineConfig(NamedTuple):
    """`lanes` threads share a token. Each has `width` columns of `slots` rows in flight."""

    width: int
    lanes: int
    slots: int

    @classmethod
    def fitting(cls, columns: int, width: int, k: int) -> CombineConfig:
        """Return the config for `k` rows a token, which may be accessed `width` columns at once."""
        lanes = min(1 << max(columns // width - 1, 0).bit_length(), _THREADS)
        return cls(width, lanes, min(max(k, 1), _MAX_SLOTS))


class Combine:
    """`out[token]` is the sum of `x[rows[token, slot]]`, in FP32 and in the order of the slots.

    A row that is not one of `x`, such as -1, adds nothing.
    """

    def __init__(self, config: CombineConfig) -> None:
        self._config = config

    @cute.jit
    def __call__(self, x: cute.Tensor, rows: cute.Tensor, out: cute.Tensor) -> None:
        (tokens, columns), (width, lanes, _) = out.shape, self._config
        n_ctas = cute.ceil_div(columns, width * lanes)
        ctas = n_ctas * cute.ceil_div(tokens, _THREADS // lanes)
        if ctas > 0:
            self.combine_rows(x, rows, out, n_ctas).launch(ctas, _THREADS, use_pdl=has_pdl())

    @cute.kernel
    def combine_rows(
        self, x: cute.Tensor, rows: cute.Tensor, out: cute.Tensor, n_ctas: Int32
    ) -> None:
        (tokens, columns), (width, lanes, slots) = out.shape, self._config
        m_idx, n_idx = divmod(cute.arch.block_idx()[0], n_ctas)
        within, lane = divmod(cute.arch.thread_idx()[0], lanes)
        token, column = m_idx * (_THREADS // lanes) + within, (n_idx * lanes + lane) * width
        follow_previous_kernel()
        if token < tokens:
            total = cute.full((width,), 0, Float32)
            for first in range(0, rows.shape[1], slots):
                wanted = [first + at for at in warploom.range_constexpr(slots)]
                sources = [index_at(rows[token, None], x, x < rows.shape[1]) for x in wanted]
                has_rows = [(row >= 0) & (row < x.shape[0]) for row in sources]
                values = Strip(sources, has_rows, column, width, columns).fetch(x).values()
                for at in warploom.range_constexpr(slots):
                    total += values[None, at].to(Float32)
            Strip([token], [Boolean(True)], column, width, columns).store(
                out, total.reshape((width, 1))
            )
