"""The static persistent tile scheduler, which assigns tiles to resident clusters in turn."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import Any, Self

from ..cute.integers import FastDivmodDivisor, bounded
from ..frontend.control.expressions import min_
from ..frontend.numeric import Boolean, Int32, Scalar, is_dynamic, select
from ..frontend.user_op import public_op
from ..layout import Layout, ceil_div, make_layout, rank, size

__all__ = ["PersistentTileSchedulerParams", "StaticPersistentTileScheduler", "WorkTileInfo"]


@dataclass(frozen=True, eq=False)
class WorkTileInfo:
    """The tile that a scheduler gives a CTA. Its coordinate `tile_idx` holds if `is_valid_tile`."""

    tile_idx: Any
    is_valid_tile: Boolean

    def __post_init__(self) -> None:
        object.__setattr__(self, "is_valid_tile", Boolean(self.is_valid_tile))


class PersistentTileSchedulerParams:
    """The problem size and raster order of a persistent tile scheduler. Make it in host code.

    - `problem_shape_ntile_mnl` is the number of CTA tiles along M and N, and of batches.
    - `cluster_shape_mnk` is the cluster's shape in CTAs, with a K of 1.
    - `swizzle_size` cuts each batch into bands that are so many clusters wide; the last may be
      narrower. Consecutive clusters go across a band first, so that they share operands in L2.
    - `raster_along_m` says whether the bands run along M or along N.
    """

    @public_op
    def __init__(
        self,
        problem_shape_ntile_mnl: Any,
        cluster_shape_mnk: Any,
        swizzle_size: Scalar = 1,
        raster_along_m: bool = True,
    ) -> None:
        if rank(problem_shape_ntile_mnl) != 3 or rank(cluster_shape_mnk) != 3:
            raise ValueError(
                "the tile counts and the cluster shape must each have three modes, but are "
                f"{problem_shape_ntile_mnl} and {cluster_shape_mnk}"
            )
        if cluster_shape_mnk[2] != 1:
            raise ValueError(f"a cluster can't extend along K, as {cluster_shape_mnk} does")
        if not is_dynamic(swizzle_size) and swizzle_size < 1:
            raise ValueError(f"swizzle_size must be at least 1, not {swizzle_size}")
        self.problem_shape_ntile_mnl = problem_shape_ntile_mnl
        self.cluster_shape_mnk = tuple(cluster_shape_mnk)
        self.cluster_shape_mn = self.cluster_shape_mnk[:2]
        self.swizzle_size = swizzle_size
        self.raster_along_m = bool(raster_along_m)

        tiles = tuple(size(mode) for mode in problem_shape_ntile_mnl)
        self._clusters_mnl = m, n, _ = ceil_div(tiles, self.cluster_shape_mnk)
        self.num_clusters = prod(self._clusters_mnl)
        length, breadth = (m, n) if self.raster_along_m else (n, m)
        self._whole_bands, rest = divmod(breadth, swizzle_size)
        self._batch = _divisor(m * n)
        self._band = _divisor(length * swizzle_size)
        self._width = _divisor(swizzle_size)
        self._last_width = _divisor(rest) if is_dynamic(rest) or rest else None

    @property
    def problem_layout_ncluster_mnl(self) -> Layout:
        """The column-major layout of the problem, counted in clusters."""
        return make_layout(self._clusters_mnl)

    @public_op
    def get_grid_shape(self, max_active_clusters: Scalar) -> tuple[Any, Any, Any]:
        """Return the grid to launch: (cluster M, cluster N, number of persistent clusters).

        That number is `max_active_clusters`, or fewer if the problem has fewer.
        """
        m, n = self.cluster_shape_mn
        return m, n, min_(self.num_clusters, max_active_clusters)

    def cluster_coord(self, index: Int32) -> tuple[Int32, Int32, Int32]:
        """Return the coordinate (m, n, l), in clusters, at position `index` of the raster order."""
        batch, index = divmod(index, self._batch)
        band, index = divmod(index, self._band)
        along, across = divmod(index, self._width)
        if self._last_width is not None:
            is_last = band == self._whole_bands
            last_along, last_across = divmod(index, self._last_width)
            along, across = select(is_last, last_along, along), select(is_last, last_across, across)
        across = bounded(across + band * self._width.divisor, 0)
        return (along, across, batch) if self.raster_along_m else (across, along, batch)


def _divisor(extent: Scalar) -> FastDivmodDivisor:
    """An empty problem has no valid tile, but the coordinates of invalid ones are computed."""
    return FastDivmodDivisor(Int32(extent).maximum(1))


class StaticPersistentTileScheduler:
    """A persistent tile scheduler in which cluster i of c takes the work i, i + c, i + 2c, ...

    Make it in the kernel with `create`. Start from `initial_work_tile_info`, and while the tile is
    valid, call `advance_to_next_work` and `get_current_work`. Where the cluster shape does not
    divide the problem, some CTAs get tiles past its edge.
    """

    def __init__(
        self,
        params: PersistentTileSchedulerParams,
        num_persistent_clusters: Scalar,
        current_work_linear_idx: Scalar,
        cta_id_in_cluster: Any,
        num_tiles_executed: Scalar,
    ) -> None:
        self.params = params
        self.num_persistent_clusters = Int32(num_persistent_clusters)
        self.cta_id_in_cluster = cta_id_in_cluster
        self._current_work_linear_idx = Int32(current_work_linear_idx)
        self._num_tiles_executed = Int32(num_tiles_executed)

    @classmethod
    @public_op
    def create(cls, params: PersistentTileSchedulerParams, block_idx: Any, grid_dim: Any) -> Self:
        """Return the scheduler of CTA `block_idx`, in a grid that `get_grid_shape` gave."""
        x, y, z = block_idx
        m, n = params.cluster_shape_mn
        return cls(params, size(grid_dim) // (m * n), z, (x % m, y % n, Int32(0)), 0)

    @staticmethod
    @public_op
    def get_grid_shape(
        params: PersistentTileSchedulerParams, max_active_clusters: Scalar
    ) -> tuple[Any, Any, Any]:
        """Return the grid to launch, of at most `max_active_clusters` clusters.

        `HardwareInfo.get_max_active_clusters` gives the number that fills the GPU.
        """
        return params.get_grid_shape(max_active_clusters)

    @property
    def num_tiles_executed(self) -> Int32:
        """How many times the scheduler has advanced."""
        return bounded(self._num_tiles_executed, 0)

    @public_op
    def get_current_work(self) -> WorkTileInfo:
        """Return this CTA's current tile, as (m, n, l)."""
        return self._get_current_work_for_linear_idx(self._current_work_linear_idx)

    @public_op
    def _get_current_work_for_linear_idx(self, current_work_linear_idx: Scalar) -> WorkTileInfo:
        """Programs call this to look ahead, and override it to visit tiles in another order."""
        index = bounded(Int32(current_work_linear_idx), 0)
        cluster = self.params.cluster_coord(index)
        modes = zip(cluster, self.params.cluster_shape_mnk, self.cta_id_in_cluster)
        tile = tuple(bounded(at * extent + block, 0) for at, extent, block in modes)
        return WorkTileInfo(tile, index < self.params.num_clusters)

    @public_op
    def initial_work_tile_info(self) -> WorkTileInfo:
        """Return this CTA's first tile."""
        return self.get_current_work()

    @public_op
    def advance_to_next_work(self, *, advance_count: Scalar = 1) -> None:
        """Move on by `advance_count` of this CTA's tiles."""
        self._current_work_linear_idx += Int32(advance_count) * self.num_persistent_clusters
        self._num_tiles_executed += 1
