"""Predicts the time of a GEMM from its sizes, its config and the number of SMs.

A stage takes as long as the slowest of the tensor cores, the TMA unit and the paths from L2, and
the whole no less than memory needs. Moving data also costs power, and so clock speed.

"Slowest" is a p-norm, whose terms are kept raised to the power p.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from functools import lru_cache
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from ...common.epilogue.split_k import REDUCTION_CTA_COLUMNS
from ...common.fragments import WARP_ROWS, WARPGROUP_ROWS
from ...common.scales import BLOCK_ROWS
from ...common.stream_k import partition
from ...common.tensors import SWIZZLE_BYTES, is_fp8
from ..cost import SECTOR_BYTES
from ..problem import GemmKind, GemmProblem, TensorKind
from .config import FEW_ACC_REGS, MAX_STAGES, Sm90Config
from .epilogue_cost import bytes_moved, tile_cost
from .rates import RATES, Rates

#: A value for each config.
Each: TypeAlias = NDArray[np.float64]
_T = TypeVar("_T")

_SMEM_ROWS = 1680  # About what shared memory has room for, in all stages.
_STREAM_K_FACTOR = 1.015  # It must pay for its workspace, and for having no stand-in.
# This is an estimate, since the timings are of plain GEMMs.
SEVERAL_SCALES_FACTOR = 1.12  # On promotion, when a tile's columns have more than one scale.
_DEFERRAL_FACTOR = 0.95  # On promotion, with `defers_promotion`.
#: On promotion, when each column has a scale, which takes a second instruction.
COLUMN_SCALES_FACTOR = 1.33


def promotes_fp8(kind: GemmKind, fast_accumulation: bool) -> bool:
    """Whether the mainloop adds each stage's product in FP32, outside the tensor cores."""
    return kind.has_block_scales or (is_fp8(kind.a.element_type) and not fast_accumulation)


class _Waves(NamedTuple):
    """What follows from the number of tiles. Terms of a stage are raised to the sharpness."""

    later: Each  # The waves after the first.
    last_share: Each  # Of K, that a tile of the last wave keeps.
    pieces: Each  # That Stream-K cuts off such a tile.
    stage_floor: Each  # The terms of a stage that depend on M in no other way.
    l2_row: Each  # The time of a merged request in L2.
    merged_a: Each  # The requests that reach L2, for each row of A.
    merged_b: Each  # Those for all of B.
    store_value: Each
    uneven: Each  # The factor on DRAM's time.
    fixed: Each  # The launch, the first stage, and split-K's second kernel but for its loads.


class Partial(NamedTuple):
    """A prediction but for the traffic that grows with each row. See `CostModel.steps`."""

    computing: Each  # Raised to the memory's sharpness.
    uneven: Each
    fixed: Each


class CostModel:
    """Predicts for many configs at once, on problems that differ from `problem` only in M.

    `resident` has how many clusters of each size run at once. Here a tile's sides are those along
    the problem's M and N, whether or not a config swaps A and B.
    """

    def __init__(
        self,
        problem: GemmProblem,
        configs: Sequence[Sm90Config],
        sm_count: int,
        resident: Mapping[int, int],
        rates: Rates = RATES,
    ) -> None:
        self._problem, self._sm_count, self._rates = problem, sm_count, rates
        self._configs = own = _columns_of(tuple(configs))
        at_once = np.array([resident[size] for size in own.cluster_size.tolist()], float)
        # From here on, a cluster is the CTAs that multicast to each other.
        self._resident = at_once * own.cluster_size / own.multicast_size
        self._batch, kind = max(problem.batch, 1), problem.kind
        self._row_bytes = problem.k * kind.a.element_type.bytes
        self._k_tiles = np.ceil(np.ceil(self._row_bytes / SWIZZLE_BYTES) / own.split_k)
        self._result_bytes = kind.c.element_type.bytes / (2 if kind.is_gated else 1)
        self._read_bytes, self._stored_bytes = bytes_moved(kind)
        fused = _tile_costs(kind, tuple(configs)) * (own.split_k == 1)
        self._fused_value, self._exposed_fused_value, self._fused_rows = fused
        self._stores_rows = own.swap_ab == (kind.c.major == "m")  # As the kernel sees its result.
        self._promotes = promotes_fp8(kind, problem.fast_accumulation)
        self._n_clusters = np.maximum(np.ceil(problem.n / own.span_n), 1)
        self._clusters_per_row = self._n_clusters * self._batch * own.split_k
        self._prepare_loads()
        self._prepare_stores()
        self._prepare_memory()
        self._mma = self._mma_time() ** rates.sharpness

    def predict(self, m: int) -> Each:
        """Return each config's nanoseconds."""
        return self.complete(self.partial(m, self.splits_sectors(m)), m)

    def steps(self, least_m: int) -> NDArray[np.int64]:
        """Return each config's step, to which `partial` lets an M of `least_m` or more be rounded.

        It is rounded up. Once a tile is full, M counts only by the number of tiles.
        """
        own = self._configs
        spans = own.span_m.astype(int)
        steps = np.where(
            own.has_second_kernel, np.gcd(spans, self._reduction_cta_m.astype(int)), spans
        )
        return np.where(least_m < spans, 1, steps)

    def repeated(self, indices: NDArray[np.int64]) -> CostModel:
        """Return the model of the configs with these indices, to predict each for its own M."""
        model = _indexed(self, indices)
        model._configs = _indexed(self._configs, indices)
        return model

    def splits_sectors(self, m: int) -> bool:
        """Whether the contiguous runs of the result end inside sectors of L2."""
        run = m if self._problem.kind.c.major == "m" else self._problem.n
        return run * self._result_bytes % SECTOR_BYTES > 0

    def complete(self, partial: Partial, m: int) -> Each:
        """Return each config's nanoseconds, given its `partial` for this M."""
        q, rows = self._rates.memory_sharpness, np.array(float(m))
        memory = (self._dram_row * rows + self._dram_b) * partial.uneven
        return (
            (partial.computing + memory**q) ** (1 / q) + partial.fixed + self._reduction_row * rows
        )

    def partial(self, m: int | Each, splits_sectors: bool) -> Partial:
        """Return all that is costly to predict."""
        own, rates, problem = self._configs, self._rates, self._problem
        p, waves = rates.sharpness, self._count_waves(m)

        rows = np.minimum(own.tile_m, m)
        requested = rows * self._a_requests + self._b_requested
        zero_filled = np.minimum(own.tile_m - rows, self._a_slice) + self._b_zero_filled
        tma = requested * rates.row_requested_ns + zero_filled * rates.row_zero_filled_ns
        merged = rows * waves.merged_a + waves.merged_b
        terms = waves.stage_floor + tma**p + (merged * waves.l2_row) ** p
        power = self._received_power + requested * rates.requested_power_ns
        mainloop = self._k_tiles * (terms ** (1 / p) + power)

        values = rows * self._values_per_row + self._swapped_values
        store_value = waves.store_value * self._off_sector if splits_sectors else waves.store_value
        store = self._store_floor + values * store_value
        exposed = store * self._exposed_share
        if problem.kind.epilogue is not None:
            store = store + values * self._fused_value
            exposed = exposed + values * self._exposed_fused_value
        later = (mainloop**p + (store * rates.store_rate_share) ** p) ** (1 / p) + exposed
        fixup = waves.pieces * rates.fixup_ns
        computing = mainloop * waves.last_share + fixup + store + waves.later * later
        computing = computing * self._time_factor
        return Partial(computing**rates.memory_sharpness, waves.uneven, waves.fixed)

    def _mma_time(self) -> Each:
        """The time of a stage in the tensor cores, with every SM busy."""
        own, rates, p = self._configs, self._rates, self._rates.sharpness
        reading = (own.width + WARPGROUP_ROWS) * rates.smem_row_ns
        one = ((own.width * rates.mma_column_ns) ** p + reading**p) ** (1 / p)
        every = np.ceil(own.height / WARPGROUP_ROWS) * one
        if not self._promotes:
            form = np.where(own.ping_pong, rates.ping_pong_factor, 1)
            return every * np.where(own.warpgroups == 3, rates.three_wg_factor, form)
        # A warpgroup that promotes waits for each WGMMA, and only another can fill the gap.
        each_wait = one * rates.promotion_wait_factor + rates.promotion_wait_ns
        waiting = own.warpgroup_rows / WARPGROUP_ROWS * each_wait
        promoted = ((every * rates.promotion_factor) ** p + waiting**p) ** (1 / p)
        promoted = promoted * np.where(own.defers_promotion, _DEFERRAL_FACTOR, 1)
        if self._problem.kind.has_column_scales:
            return promoted * COLUMN_SCALES_FACTOR
        has_several = self._problem.kind.has_block_scales & (BLOCK_ROWS % own.width > 0)
        return promoted * np.where(has_several, SEVERAL_SCALES_FACTOR, 1)

    def _prepare_loads(self) -> None:
        own, rates, problem, p = self._configs, self._rates, self._problem, self._rates.sharpness
        a, b, pitch = problem.kind.a, problem.kind.b, problem.a_pitch or self._row_bytes
        of_a = self._requests(a, own.tile_m, pitch if a.major == "k" else SWIZZLE_BYTES)
        of_b = self._requests(
            b, own.tile_n, pitch if b.major == "k" else problem.n * b.element_type.bytes
        )
        received = own.tile_m + own.tile_n
        self._received_power = received * rates.received_power_ns
        # Only a matrix that is smaller than a tile leaves rows for TMA to fill with zeros.
        b_rows = np.minimum(problem.n, own.tile_n)
        self._a_requests, self._b_requested = of_a / own.cluster_n, b_rows / own.cluster_m * of_b
        self._a_lines = of_a**rates.straddle_l2_exponent / own.cluster_n
        self._b_lines = of_b**rates.straddle_l2_exponent * b_rows / own.cluster_m
        is_multicast = np.array((own.cluster_n, own.cluster_m)) > 1
        merging = np.where(
            own.cluster_size == 1, rates.ctas_merge_exponent, rates.pairs_merge_exponent
        )
        self._merging = -np.where(is_multicast, rates.multicast_merge_exponent, merging)
        self._a_slice = own.tile_m / own.cluster_n
        self._b_zero_filled = np.minimum(own.tile_n - b_rows, own.tile_n / own.cluster_m)
        room = _SMEM_ROWS - own.received_rows - self._fused_rows
        stages = np.clip(room // (np.maximum(own.height, 64) + own.width), 2, MAX_STAGES)
        self._stage_floor = (
            rates.min_stage_ns**p
            + (rates.latency_ns / (stages - 1)) ** p
            + (received * rates.row_received_ns) ** p
        )
        # A tile stores all of its columns, as the kernel sees them, and the rows that exist.
        self._values_per_row = np.where(own.swap_ab, 0, own.tile_n)
        self._swapped_values = np.where(own.swap_ab, b_rows * own.tile_m, 0)

    def _requests(self, operand: TensorKind, tile: Each, pitch: int) -> Each:
        """The requests for each row of an operand's tile, given the bytes between its lines."""
        rates, requests = self._rates, np.ones_like(tile)
        for unit, factor in (128, rates.off_line_factor), (SECTOR_BYTES, rates.off_sector_factor):
            if pitch % unit:
                requests = requests * factor
        if operand.major == "k":
            return requests
        boxes = 64 / np.gcd(tile.astype(int), 64)
        return requests * rates.transposed_factor * boxes**rates.transposed_exponent

    def _prepare_stores(self) -> None:
        own, rates = self._configs, self._rates
        is_whole = own.split_k == 1
        subtiles = (own.width // 64 + np.bitwise_count(own.width.astype(int) % 64)) * (
            own.warpgroup_rows // WARPGROUP_ROWS
        )
        self._store_floor = np.where(is_whole, subtiles * rates.store_subtile_ns, 0)
        order = np.where(self._stores_rows, 1, rates.store_m_major_factor)
        scattering = np.where(self._stores_rows, 1, rates.cluster_m_major_factor)
        sent = rates.cluster_send_ns * (1 - 1 / own.split_k)
        in_cluster = sent + scattering * rates.cluster_store_ns / own.split_k
        split_value = np.where(own.cluster_split_k, in_cluster, rates.partial_store_ns)
        self._store_value = np.where(is_whole, order * rates.store_value_ns, split_value)
        self._time_factor = np.where(own.stream_k, _STREAM_K_FACTOR, 1)
        self._store_per_sm = is_whole * order * self._stored_bytes * rates.store_l2_byte_ns
        self._off_sector = np.where(is_whole, rates.store_off_sector_factor, 1)
        packed = own.acc_regs * max(self._stored_bytes, 1) / 4
        deferred = np.minimum(own.spare_registers / packed, 1)
        deferred = deferred * (is_whole & (own.acc_regs > FEW_ACC_REGS) & (not self._promotes))
        deferred = deferred * ~own.stream_k
        cooperative = 1 - deferred * (1 - rates.store_deferred_share)
        self._exposed_share = np.where(own.ping_pong, rates.store_ping_pong_share, cooperative)

    def _prepare_memory(self) -> None:
        own, rates, problem = self._configs, self._rates, self._problem
        share = rates.dram_write_share * np.where(own.raster_along_m, rates.dram_along_m_factor, 1)
        written = problem.n * self._stored_bytes * share
        splits_sectors = self._stores_rows & (own.width * self._result_bytes % SECTOR_BYTES > 0)
        written = written * np.where(splits_sectors, rates.dram_split_sector_factor, 1)
        byte = self._batch * rates.dram_byte_ns
        self._dram_row = (self._row_bytes + problem.n * self._read_bytes + written) * byte
        b_bytes = problem.n * self._row_bytes
        self._dram_b = np.full_like(written, b_bytes) * byte
        is_single = own.cluster_size == 1
        self._uneven_exponent = np.where(
            is_single, rates.uneven_ctas_exponent, rates.uneven_clusters_exponent
        )
        self._paired_slack = np.where(is_single, 2, np.inf)

        splits = np.where(own.has_second_kernel, own.split_k, 0)
        in_cluster = rates.cluster_reduction_ns + own.split_k * rates.cluster_each_split_ns
        in_cluster = in_cluster + (own.received_rows == 0) * rates.cluster_wait_ns
        self._fixed = (
            rates.launch_ns
            + (own.height + own.width) * rates.first_row_ns
            + (splits > 0) * rates.reduction_ns
            + own.cluster_split_k * in_cluster
            + (own.multicast_size > 1) * rates.multicast_launch_ns
        )
        self._crowded_cta = splits * rates.crowded_cta_ns
        scattering = (splits > 0) * np.where(self._stores_rows, 0, rates.reduction_m_major_ns)
        self._reduction_row = (
            problem.n * self._batch * (splits * rates.partial_load_ns + scattering)
        )
        self._reduction_cta_m = np.where(own.swap_ab, REDUCTION_CTA_COLUMNS, float(WARP_ROWS))
        cta_n = np.where(own.swap_ab, WARP_ROWS, REDUCTION_CTA_COLUMNS)
        self._reduction_ctas_per_row = np.ceil(problem.n / cta_n) * self._batch

    def _count_waves(self, m: int | Each) -> _Waves:
        own, rates = self._configs, self._rates
        m_clusters = np.ceil(np.maximum(m, 1) / own.span_m)
        clusters = m_clusters * self._clusters_per_row
        waves = np.ceil(clusters / self._resident)
        in_wave = clusters / waves
        cut = partition(clusters, self._resident, self._k_tiles, np.where)
        pieces = cut.pieces * own.stream_k
        in_wave = np.where(pieces > 0, np.minimum(clusters * (1 + pieces), self._resident), in_wave)
        busy = in_wave * own.multicast_size
        slack = self._sm_count / busy
        mma = self._mma * slack ** (-rates.idle_boost_exponent * rates.sharpness)
        uneven = np.where(slack < self._paired_slack, slack, slack / 2) ** self._uneven_exponent

        idle = self._sm_count - busy
        ctas = np.ceil(m / self._reduction_cta_m) * self._reduction_ctas_per_row
        crowd = np.minimum(np.ceil(ctas / np.maximum(idle, 1)), rates.most_crowded_ctas) * (
            idle > 0
        )
        of_a, of_b = self._merged_shares(m_clusters)
        return _Waves(
            later=waves - 1,
            last_share=1 - pieces * cut.piece_k_tiles / self._k_tiles,
            pieces=pieces,
            stage_floor=self._stage_floor + mma,
            l2_row=busy * rates.row_from_l2_ns,
            merged_a=of_a * self._a_lines,
            merged_b=of_b * self._b_lines,
            store_value=self._store_value + busy * self._store_per_sm,
            uneven=uneven,
            fixed=self._fixed
            + crowd * self._crowded_cta
            + own.cluster_split_k * (waves - 1) * rates.cluster_wave_ns
            + (own.stream_k & (pieces == 0)) * rates.launch_ns,
        )

    def _merged_shares(self, m_clusters: Each) -> Each:
        """The share of the requests for A and for B that is left, once neighbours' are merged."""
        own = self._configs
        # A strip of the raster is up to `swizzle_size` broad, and as long as the other side.
        counts = np.array((m_clusters, self._n_clusters))
        breadth, length = np.where(own.is_broad_along_m, counts, counts[::-1])
        breadth, run = np.minimum(breadth, own.swizzle_size), own.neighbours
        crossed = 1 + (run - np.gcd(run, breadth.astype(int))) / breadth  # Steps along the strip.
        sharers = np.array((np.clip(run / breadth, 1, length), run / crossed))
        return np.where(own.is_broad_along_m, sharers, sharers[::-1]) ** self._merging


class _Columns:
    """The fields of some configs as arrays. `height` and `width` are the kernel's own tile."""

    def __init__(self, configs: Sequence[Sm90Config]) -> None:
        def numbers(name: str) -> Each:
            return np.array([getattr(config, name) for config in configs], float)

        self.swap_ab, self.ping_pong = numbers("swap_ab") > 0, numbers("ping_pong") > 0
        self.raster_along_m = numbers("raster_along_m") > 0
        self.is_broad_along_m = self.raster_along_m == self.swap_ab
        self.height, self.width = tile = np.array([numbers("tile_m"), numbers("tile_n")])
        cluster = np.array([numbers("cluster_m"), numbers("cluster_n")])
        self.tile_m, self.tile_n = np.where(self.swap_ab, tile[::-1], tile)
        self.cluster_m, self.cluster_n = np.where(self.swap_ab, cluster[::-1], cluster)
        self.span_m, self.span_n = self.tile_m * self.cluster_m, self.tile_n * self.cluster_n
        self.cluster_size, self.split_k = numbers("cluster_size"), numbers("split_k")
        self.swizzle_size, self.warpgroups = numbers("swizzle_size"), numbers("warpgroups")
        self.warpgroup_rows, self.acc_regs = numbers("rows"), numbers("acc_regs")
        self.spare_registers = numbers("spare_registers")
        self.multicast_size, self.stream_k = cluster.prod(axis=0), numbers("stream_k") > 0
        # The clusters with consecutive tiles that share a GPC. See `common/placement.py`.
        self.neighbours = np.select((self.cluster_size == 1, self.cluster_size == 2), (16, 4), 1)
        self.defers_promotion = numbers("defers_promotion") > 0
        self.has_second_kernel = numbers("has_second_kernel") > 0
        self.cluster_split_k = numbers("cluster_split_k") > 0
        # The shared memory that is set aside for the parts of a tile.
        has_room = self.cluster_split_k & (numbers("receives_in_stages") == 0)
        self.received_rows = has_room * tile.prod(axis=0) * 4 / SWIZZLE_BYTES


@lru_cache(maxsize=1024)
def _tile_costs(kind: GemmKind, configs: tuple[Sm90Config, ...]) -> Each:
    """Return each field of the epilogue's `TileCost`, for each config."""
    return np.array([tile_cost(kind, config) for config in configs], float).reshape(-1, 3).T


def _indexed(arrays: _T, indices: NDArray[np.int64]) -> _T:
    """Return a copy of an object, with those entries of each of its arrays."""
    indexed = copy(arrays)
    for name, value in vars(arrays).items():
        if isinstance(value, np.ndarray):
            setattr(indexed, name, value[..., indices])
    return indexed


_columns_of = lru_cache(maxsize=1024)(_Columns)
