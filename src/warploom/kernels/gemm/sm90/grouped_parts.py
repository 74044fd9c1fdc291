"""Chooses the parts of a Hopper GEMM that has groups, of any form, and gathers."""

from __future__ import annotations

from warploom import Boolean, Int32, Int64, cute

from ...common.fragments import GROUP_COLUMNS, WARPGROUP_ROWS
from ...common.gather_load import GatherLoader
from ...common.grouped_scheduler import GroupedTileScheduler, KGroupedTileScheduler, NumberedTiles
from ...common.groups import Groups
from ...common.k_grouped_load import KGroupedLoader
from ...common.tensors import is_constant, is_fp8, tile_k_of
from ...common.tile_scheduler import Axis
from ...common.tma_load import Staging, TmaLoader
from ..interfaces import Loader, Mainloop
from .block_scales import BlockScaleLoader
from .config import K_STEP, Sm90Config
from .grouped_mainloop import (
    GroupedMainloop,
    GroupedPromotingMainloop,
    KGroupedMainloop,
    KGroupedPromotingMainloop,
)
from .mainloop import PromotingMainloop, WgmmaMainloop

_WIDEST_WITH_FINE_STEPS = 160
# The steps by which a swapped tile's WGMMAs may be short of all its rows. Each takes time to
# compile, and a tile of few rows waits for its loads anyway, so there are few of those.
_STEPS_SHORT = (10, 8, 6, 4, 3, 2, 1, 0)


def swapped_heights(config: Sm90Config) -> list[int]:
    """Return the numbers of a group's rows that a swapped tile has WGMMAs for, rising."""
    heights = (config.tile_n - row_step(config) * steps for steps in _STEPS_SHORT)
    return [height for height in heights if height > 0]


def row_step(config: Sm90Config) -> int:
    """Return the steps in which a tile can have fewer of a group's rows, and take less time."""
    if not config.swap_ab:
        return min(config.tile_m, WARPGROUP_ROWS)
    return GROUP_COLUMNS * (1 if config.tile_n <= _WIDEST_WITH_FINE_STEPS else 2)


def has_whole_k_tiles(groups: Groups, a: cute.Tensor) -> bool:
    """Whether groups along K begin where K tiles do. Those of FP8 must, as it has block scales."""
    return groups.k_offsets is not None and is_fp8(a.element_type)


def grouped_loaders(
    groups: Groups, a: cute.Tensor, b: cute.Tensor, of_a: Staging, of_b: Staging
) -> tuple[Loader, Loader]:
    """Return the loaders of A and of B."""
    if has_whole_k_tiles(groups, a):
        return TmaLoader(a, of_a), TmaLoader(b, of_b)

    def loader(operand: cute.Tensor, indices: cute.Tensor | None, staging: Staging) -> Loader:
        if indices is not None:
            return GatherLoader(operand, indices, staging, K_STEP)
        if groups.k_offsets is not None:
            return KGroupedLoader(operand, staging, K_STEP)
        return TmaLoader(operand, staging)

    load_a, load_b = loader(a, groups.a_indices, of_a), loader(b, groups.b_indices, of_b)
    groups.check_major_modes(load_a.is_k_major, load_b.is_k_major)
    if groups.k_offsets is None and not is_constant(b.shape[2], 1):
        # B is read once where a cluster spans a group, as short tiles are chosen to.
        span, m = of_a.rows * of_a.cluster[0], a.shape[0]
        if groups.offsets is not None:
            rows = m if groups.a_indices is None else cute.size(groups.a_indices)
            m = 2 * Int64(rows) // Int32(b.shape[2]).maximum(1)  # Twice the mean.
        load_b.evict_first_if(Boolean(m <= span) | (span <= WARPGROUP_ROWS))
    return load_a, load_b


def grouped_mainloop(
    config: Sm90Config,
    groups: Groups,
    a: Loader,
    b: Loader,
    promotes: bool,
    scales: BlockScaleLoader | None,
) -> Mainloop:
    """Return a warpgroup's mainloop."""
    if groups.k_offsets is not None:
        if scales:
            return KGroupedPromotingMainloop(a, b, config.rows, scales, config.defers_promotion)
        if is_fp8(a.dtype):
            raise TypeError(f"groups along K of {a.dtype} need block scales")
        return KGroupedMainloop(a, b, config.rows)
    can_skip = config.tile_m * config.cluster_m > WARPGROUP_ROWS
    if promotes:
        kind = GroupedPromotingMainloop if can_skip else PromotingMainloop
        return kind(a, b, config.rows, scales, config.defers_promotion)
    return (GroupedMainloop if can_skip else WgmmaMainloop)(a, b, config.rows)


def grouped_scheduler(
    config: Sm90Config, groups: Groups, a: cute.Tensor, m: Int32, columns: Axis
) -> NumberedTiles:
    """Return the tile scheduler of a result of `m` rows."""
    k, tile_k = Int32(groups.k_of(a)), tile_k_of(a.element_type)
    if groups.k_offsets is not None:
        return KGroupedTileScheduler(
            Axis(m, config.tile_m, shifts=True),
            columns,
            groups.k_offsets,
            k,
            tile_k,
            cluster=config.cluster[:2],
            swizzle_size=config.swizzle_size,
            raster_along_m=config.raster_along_m,
            has_whole_tiles=has_whole_k_tiles(groups, a),
        )
    return row_scheduler(config, groups, m, columns, Int32(cute.ceil_div(k, tile_k)))


def row_scheduler(
    config: Sm90Config, groups: Groups, m: Int32, columns: Axis, k_tiles: Int32
) -> GroupedTileScheduler:
    """Return the tile scheduler of groups of rows, masked or not."""
    assert groups.of_rows is not None
    return GroupedTileScheduler(
        m,
        config.unswapped_tile[0],
        columns,
        groups.of_rows,
        k_tiles,
        cluster=config.unswapped_cluster,
        swizzle_size=config.swizzle_size,
        is_masked=groups.offsets is None,
        row_step=row_step(config),
    )
