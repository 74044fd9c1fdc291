"""Lets resident clusters take the tiles of those that have not started, on Blackwell."""

from __future__ import annotations

from typing import Any, Self

from ..cute import arch
from ..cute.arch.launch_control import response_at
from ..cute.integers import bounded
from ..cute.pointer import Pointer
from ..frontend.control.branches import only_if
from ..frontend.numeric import Int32, Scalar, is_dynamic
from ..frontend.user_op import public_op
from .static_persistent_tile_scheduler import PersistentTileSchedulerParams, WorkTileInfo

__all__ = ["ClcDynamicPersistentTileScheduler", "ClcDynamicPersistentTileSchedulerParams"]


class ClcDynamicPersistentTileSchedulerParams:
    """The parameters of a `ClcDynamicPersistentTileScheduler`. Make them in host code.

    They say which tile each CTA of the grid stands for. The arguments are those of
    `PersistentTileSchedulerParams`, and clusters are launched in its raster order.
    """

    @public_op
    def __init__(
        self,
        problem_shape_ntile_mnl: Any,
        cluster_shape_mnk: Any,
        swizzle_size: Scalar = 1,
        raster_along_m: bool = True,
    ) -> None:
        self._order = order = PersistentTileSchedulerParams(
            problem_shape_ntile_mnl, cluster_shape_mnk, swizzle_size, raster_along_m
        )
        self.problem_shape_ntile_mnl = problem_shape_ntile_mnl
        self.cluster_shape_mnk = order.cluster_shape_mnk
        self.cluster_shape_mn = order.cluster_shape_mn
        self.swizzle_size, self.raster_along_m = swizzle_size, order.raster_along_m

    @public_op
    def get_grid_shape(self) -> tuple[Any, Any, Any]:
        """Return the grid: a CTA for each tile, rounded up to whole clusters."""
        rows, columns, batches = self._order.problem_layout_ncluster_mnl.shape
        m, n = self.cluster_shape_mn
        return rows * m, columns * n, batches

    def tile_of(self, block: Any) -> tuple[Int32, Int32, Int32]:
        """Return the (m, n, l) of the tile that a CTA of the grid stands for."""
        x, y, z = (bounded(Int32(at), 0) for at in block)
        if self.raster_along_m and not is_dynamic(self.swizzle_size) and self.swizzle_size == 1:
            return x, y, z
        m, n = self.cluster_shape_mn
        rows = self._order.problem_layout_ncluster_mnl.shape[0]
        row, column, _ = self._order.cluster_coord(bounded(x // m + y // n * rows, 0))
        return bounded(row * m + x % m, 0), bounded(column * n + y % n, 0), z


class ClcDynamicPersistentTileScheduler:
    """A persistent tile scheduler that gets its tiles from Blackwell's cluster launch control.

    A CTA starts with the tile that it was launched for, and then takes those of clusters that have
    not started. A `pipeline.PipelineClcFetchAsync` guards the responses. If it has several stages,
    there are as many responses at `clc_response_ptr`, and each call names its `stage`.
    """

    def __init__(
        self,
        params: ClcDynamicPersistentTileSchedulerParams,
        block_idx: Any,
        clc_response_ptr: Pointer,
        insert_fence: bool = True,
    ) -> None:
        self._insert_fence = insert_fence
        self.params = params
        self._block_idx = block_idx
        self._responses = response_at(clc_response_ptr)
        self._num_tiles_executed = Int32(0)

    @classmethod
    @public_op
    def create(
        cls,
        params: ClcDynamicPersistentTileSchedulerParams,
        block_idx: Any,
        grid_dim: Any,
        clc_response_ptr: Pointer,
        insert_fence: bool = True,
    ) -> Self:
        """Return the scheduler of CTA `block_idx`, in a grid that `get_grid_shape` gave.

        A response takes 16 bytes of shared memory at `clc_response_ptr`, aligned to 16. `grid_dim`
        is ignored. Without `insert_fence`, the caller fences each read of a response before
        releasing its stage.
        """
        if not isinstance(params, ClcDynamicPersistentTileSchedulerParams):
            raise TypeError(
                "cluster launch control needs ClcDynamicPersistentTileSchedulerParams, not "
                f"{type(params).__name__}"
            )
        return cls(params, block_idx, clc_response_ptr, insert_fence)

    @staticmethod
    @public_op
    def get_grid_shape(params: ClcDynamicPersistentTileSchedulerParams) -> tuple[Any, Any, Any]:
        """Return the grid to launch."""
        return params.get_grid_shape()

    @property
    def num_tiles_executed(self) -> Int32:
        """How many responses `get_current_work` has read."""
        return bounded(self._num_tiles_executed, 0)

    @public_op
    def initial_work_tile_info(self) -> WorkTileInfo:
        """Return the tile that this CTA was launched for."""
        return WorkTileInfo(self.params.tile_of(self._block_idx), True)  # type: ignore[arg-type]

    @public_op
    def advance_to_next_work(self, mbarrier_addr: Pointer, *, stage: Scalar = 0) -> None:
        """Ask for the whole cluster's next tiles. The warp that acquired the stage calls this."""
        response = response_at(self._responses, stage)
        with only_if(arch.elect_sync()):
            arch.issue_clc_query(mbarrier_addr, response, arch.cluster_size().static_value != 1)

    @public_op
    def get_current_work(self, *, stage: Scalar = 0) -> WorkTileInfo:
        """Return this CTA's tile, from the response of a stage that has been waited for."""
        work = self.work_tile_info_from_clc_response(response_at(self._responses, stage))
        self._num_tiles_executed += 1
        return work

    @public_op
    def work_tile_info_from_clc_response(self, result_addr: Pointer) -> WorkTileInfo:
        """Return this CTA's tile, from the response at an address."""
        *first, is_valid = arch.clc_response(result_addr)
        if self._insert_fence:
            arch.fence_view_async_shared()  # The next response must not overtake this read.
        block = [start + offset for start, offset in zip(first, arch.block_in_cluster_idx())]
        return WorkTileInfo(self.params.tile_of(block), is_valid != 0)
