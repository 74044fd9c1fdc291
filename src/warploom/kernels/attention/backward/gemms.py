"""A consumer warpgroup's five GEMMs, and the arithmetic between them.

Scores have a row for each key, so that P and dS are the A operands of dV and dK as they lie in the
registers. Only dQ reads dS from shared memory.

    S = K Q^T     P = exp(scale * S - lse)     dV += P dO     dQ = dS^T K
    dP = V dO^T   dS = P * (dP - delta)        dK += dS Q
"""

from __future__ import annotations

from typing import NamedTuple

from warploom import Float32, Int32, Numeric, cute
from warploom.cute.nvgpu import warp

from ...common.fragments import GROUP_COLUMNS, WARPGROUP_ROWS, WARPGROUP_THREADS
from ...common.tensors import Index, transposed
from ..mma import issue, make_mma
from .config import BackwardConfig
from .workspace import MINUS_DELTA


class Buffers(NamedTuple):
    """A CTA's shared memory. The matrices are (rows, columns, stage); dS has a row for each key.

    `scores` is how the warpgroup that accumulates dV hands S to one that has only dK.
    """

    q: cute.Tensor
    k: cute.Tensor
    v: cute.Tensor
    d_out: cute.Tensor
    ds: cute.Tensor
    dq: cute.Tensor
    statistics: cute.Tensor  # (a record's statistics, stage)
    scores: cute.Tensor | None


def _dq_mma(config: BackwardConfig, dtype: type[Numeric]) -> cute.TiledMma:
    queries, columns = config.dq_tile
    return make_mma(dtype, queries if config.transposes_dq else columns, "MN", "MN")


def _dq_place(config: BackwardConfig, group: Index) -> tuple[Index, Index]:
    """Return which `dq_tile` of a step's dQ is a warpgroup's."""
    return (0, group) if config.dq_tile[0] == config.tile_m else (group, 0)


def dq_share(config: BackwardConfig, dq: cute.Tensor, thread: Int32) -> cute.Tensor:
    """Return the elements of a step's dQ for which a consumer thread has the accumulators."""
    group, within = divmod(thread, WARPGROUP_THREADS)
    own = cute.local_tile(dq, config.dq_tile, _dq_place(config, group))
    if config.transposes_dq:
        own = cute.make_tensor(own.iterator, cute.select(own.layout, [1, 0]))
    return _dq_mma(config, dq.element_type).get_slice(within).partition_C(own)


def _rows(matrices: cute.Tensor, rows: int, block: Index) -> cute.Tensor:
    """Return one block of the rows of each stage."""
    return cute.local_tile(matrices, (rows, cute.size(matrices, [1])), (block, 0, None))


def _a(mma: cute.TiledMma, matrices: cute.Tensor) -> cute.Tensor:
    return mma.make_fragment_A(mma.get_slice(0).partition_A(matrices))


def _b(mma: cute.TiledMma, matrices: cute.Tensor) -> cute.Tensor:
    return mma.make_fragment_B(mma.get_slice(0).partition_B(matrices))


def _accumulators(mma: cute.TiledMma, rows: int, columns: int) -> cute.Tensor:
    return mma.make_fragment_C(mma.partition_shape_C((rows, columns)))


def _stage(fragments: cute.Tensor, stage: Index) -> cute.Tensor:
    return fragments[None, None, None, stage]


class Gemms:
    """The operands of warpgroup number `group`, and its accumulators of `dk` and `dv`."""

    def __init__(self, config: BackwardConfig, smem: Buffers, group: Index) -> None:
        self._config, self._smem, self._dtype = config, smem, smem.q.element_type
        self.key_block: Index = group if config.splits_keys else 0

        self._score_mma = mma = make_mma(self._dtype, config.tile_m, "K", "K")
        self._k, self._v = (
            _stage(_a(mma, _rows(x, WARPGROUP_ROWS, self.key_block)), 0) for x in (smem.k, smem.v)
        )
        self._q, self._d_out = _b(mma, smem.q), _b(mma, smem.d_out)

        self._dkv_mma = mma = make_mma(self._dtype, config.head_size, "RMEM", "MN")
        self._q_columns, self._d_out_columns = (
            _b(mma, transposed(x)) for x in (smem.q, smem.d_out)
        )
        dk = _accumulators(mma, WARPGROUP_ROWS, config.head_size)
        dv = _accumulators(mma, WARPGROUP_ROWS, config.head_size)
        dk.fill(0)
        dv.fill(0)
        self.dk, self.dv = dk, dv

        self._dq_mma = mma = _dq_mma(config, self._dtype)
        halves = zip((smem.ds, smem.k), config.dq_tile, _dq_place(config, group))
        ds, k = (_rows(transposed(x), rows, block) for x, rows, block in halves)
        of_ds, of_k = (_b, _a) if config.transposes_dq else (_a, _b)
        self._ds, self._k_columns = of_ds(mma, ds), _stage(of_k(mma, k), 0)

    def new_scores(self, stage: Int32) -> tuple[cute.Tensor, cute.Tensor]:
        """Return the accumulators of S and of dP.

        These start from -delta, which then needs no registers. If they were written while S runs,
        the assembler would wait for it first.
        """
        scores = _accumulators(self._score_mma, WARPGROUP_ROWS, self._config.tile_m)
        dp = _accumulators(self._score_mma, WARPGROUP_ROWS, self._config.tile_m)
        dp.store(self.statistic(MINUS_DELTA, stage))
        return scores, dp

    def issue_scores(self, scores: cute.Tensor, stage: Int32) -> None:
        """Start S."""
        issue(self._score_mma, scores, self._k, _stage(self._q, stage), accumulates=False)

    def issue_dp(self, dp: cute.Tensor, stage: Int32) -> None:
        """Start to add dP to its accumulators."""
        issue(self._score_mma, dp, self._v, _stage(self._d_out, stage), accumulates=True)

    def issue_dv(self, weights: cute.Tensor, stage: Int32) -> None:
        """Start to add a step to `dv`."""
        issue(self._dkv_mma, self.dv, weights, _stage(self._d_out_columns, stage), accumulates=True)

    def issue_dk(self, ds: cute.Tensor, stage: Int32) -> None:
        """Start to add a step to `dk`."""
        issue(self._dkv_mma, self.dk, ds, _stage(self._q_columns, stage), accumulates=True)

    def issue_dq(self, ds_stage: Index) -> cute.Tensor:
        """Start this warpgroup's half of a step's dQ, and return its accumulators."""
        (rows, columns), a, b = self._config.dq_tile, _stage(self._ds, ds_stage), self._k_columns
        if self._config.transposes_dq:
            rows, columns, a, b = columns, rows, b, a
        dq = _accumulators(self._dq_mma, rows, columns)
        issue(self._dq_mma, dq, a, b, accumulates=False)
        return dq

    def statistic(self, which: int, stage: Int32) -> cute.TensorSSA:
        """Return one of a record's statistics, for the query of each of a thread's scores."""
        queries = self._config.tile_m
        count = cute.size(self._smem.statistics, [0]) // queries
        first = (count * stage + which) * queries + cute.arch.lane_idx() % 4 * 2
        layout = cute.make_layout((2, queries // GROUP_COLUMNS), stride=(1, GROUP_COLUMNS))
        own = list(cute.make_tensor(self._smem.statistics.iterator + first, layout).load())
        values = [x for at in range(0, len(own), 2) for x in own[at : at + 2] * 2]
        return cute.TensorSSA(values, ((2, 2, queries // GROUP_COLUMNS), 1, 1), Float32)

    def rounded(self, values: cute.TensorSSA) -> cute.Tensor:
        """Return P or dS as an A operand, whose values are in the order of the accumulators."""
        mma = self._dkv_mma
        operand = mma.make_fragment_A(mma.partition_shape_A((WARPGROUP_ROWS, self._config.tile_m)))
        operand.store(values.to(self._dtype).reshape(operand.shape))
        return operand

    def write_ds(self, ds: cute.Tensor, stage: Index) -> None:
        """Put this warpgroup's rows of dS in shared memory."""
        atom = cute.make_copy_atom(warp.StMatrix8x8x16bOp(False, 4), self._dtype)
        copy = cute.make_tiled_copy_C(atom, self._score_mma)
        own = copy.get_slice(cute.arch.thread_idx()[0] % WARPGROUP_THREADS)
        rows = _rows(self._smem.ds, WARPGROUP_ROWS, self.key_block)
        target = own.partition_D(rows)[None, None, None, stage]
        cute.copy(copy, cute.make_tensor(ds.iterator, target.shape), target)
