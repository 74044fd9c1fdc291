"""The device for the length of one launch."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from ..hw.spaces import SHARED_START
from ..hw.warp import WARP_SIZE
from ..ir import Kernel
from .block import Cluster
from .checks.clocks import Exports
from .checks.history import History
from .checks.overruns import SharedLimits
from .checks.reports import Reporter, Site
from .lanes import LANE_IDS, Lanes
from .memory.global_memory import GlobalMemory
from .options import Options
from .properties import MAX_WARPS, Properties
from .scheduler import Scheduler
from .sync.launch_control import Backlog
from .warp import Warp

_NANOSECONDS_PER_READING = 1000
_SHARED_UNIT = 128  # Shared memory is allocated in multiples of this many bytes.
_grid_ids = itertools.count(1)


@dataclass(frozen=True)
class LaunchShape:
    """The extents of a launch, three of each, and the size of the device."""

    grid: tuple[int, ...]
    block: tuple[int, ...]
    cluster: tuple[int, ...]
    shared_bytes: int
    multiprocessors: int

    @cached_property
    def threads(self) -> int:
        return prod(self.block)

    @cached_property
    def warps(self) -> int:
        return -(-self.threads // WARP_SIZE)

    @cached_property
    def clusters(self) -> tuple[int, ...]:
        return tuple([blocks // side for blocks, side in zip(self.grid, self.cluster)])

    @cached_property
    def registers(self) -> list[dict[str, Lanes]]:
        """For each warp of a CTA, the special registers that are the same in every CTA."""
        numbers = {
            "cluster_nctarank": prod(self.cluster),
            "nsmid": self.multiprocessors,
            "dynamic_smem_size": self.shared_bytes,
            "total_smem_size": self.shared_bytes + -self.shared_bytes % _SHARED_UNIT,
            "aggr_smem_size": self.shared_bytes + SHARED_START,
            "nwarpid": MAX_WARPS,
        }
        vectors = {
            "ntid": self.block,
            "nctaid": self.grid,
            "nclusterid": self.clusters,
            "cluster_nctaid": self.cluster,
        }
        for vector, extents in vectors.items():
            numbers |= {f"{vector}.{axis}": extent for axis, extent in zip("xyz", extents)}
        common: dict[str, Lanes] = {name: np.int32(number) for name, number in numbers.items()}
        own = np.int32(1) << LANE_IDS
        below = own - 1
        masks = {"eq": own, "lt": below, "le": below | own, "ge": ~below, "gt": ~(below | own)}
        common |= {f"lanemask_{relation}": mask for relation, mask in masks.items()}
        return [
            common | {"laneid": LANE_IDS, "warpid": np.int32(index)} | self._thread_index(index)
            for index in range(self.warps)
        ]

    def _thread_index(self, warp: int) -> dict[str, Lanes]:
        rest, index = np.minimum(LANE_IDS + warp * WARP_SIZE, self.threads - 1), {}
        for axis, extent in zip("xyz", self.block):
            rest, along = np.divmod(rest, extent)
            index[f"tid.{axis}"] = along[0] if (along == along[0]).all() else along
        return index


class Device:
    """Keeps as many clusters resident as fit, in their order in the grid.

    `start` is given each warp as its cluster becomes resident. With a `fallback` shape, clusters
    start in the two shapes by turns, and the seed says which is first.
    """

    def __init__(
        self,
        kernel: Kernel,
        shape: LaunchShape,
        memory: GlobalMemory,
        options: Options,
        start: Callable[[Warp], None],
        fallback: LaunchShape | None = None,
    ) -> None:
        self.kernel = kernel
        self.grid_id = next(_grid_ids)
        self.shape = shape
        self.memory = memory
        self.shared_limits = SharedLimits(kernel)
        self.options = options
        self.check = options.check
        self.traffic = options.traffic
        self.timeline = options.timeline
        self.reporter = Reporter(kernel.name, options)
        self.scheduler = Scheduler(options)
        self.history = History()
        # What the launch ahead did, for as long as this one may overlap it.
        self.overlapped: History | None = None
        # What strong writes have left at each global address, for other clusters.
        self.released: dict[int, Exports] = {}
        # Counts whatever could end a spin; `spinning` sleep until it moves.
        self.changes = 0
        self.spinning: list[Any] = []
        self.work = 0
        self.slept = 0
        self.clusters_started = self.blocks_started = self.blocks_ended = 0
        self.first_cta_group: tuple[int, Site] | None = None
        self.backlog = Backlog(shape.grid, shape.cluster)
        self._shapes = [shape, fallback] if fallback else [shape]
        properties = Properties(kernel.target, options.multiprocessors)
        needs = (shape.threads, shape.shared_bytes)
        self.blocks_per_multiprocessor = properties.blocks_per_multiprocessor(*needs)
        self.capacity = max(
            properties.resident_clusters(prod(shape.cluster), *needs), len(self._shapes)
        )
        self._start = start

    def start_cluster(self) -> None:
        """Make the next cluster resident, if there is one."""
        turn = (self.clusters_started + self.options.seed) % len(self._shapes)
        for shape in self._shapes[turn:]:
            if first := self.backlog.take(shape.cluster):
                cluster = Cluster(self, shape, first)
                self.clusters_started += 1
                for block in cluster.blocks:
                    for warp in block.warps:
                        self._start(warp)
                return

    def end_cluster(self, cluster: Cluster) -> None:
        cluster.origin.has_ended = True
        self.blocks_ended += len(cluster.blocks)
        for block in cluster.blocks:
            block.dissolve()
        del cluster.blocks, cluster.barrier
        self.start_cluster()

    def changed(self) -> None:
        """Note a change that a loop could be polling for."""
        self.changes += 1
        if self.spinning:
            self.scheduler.wake(self.spinning)

    def read_clock(self) -> int:
        """Return the time, which grows with the work done and with every look at it."""
        self.slept += _NANOSECONDS_PER_READING
        self.changed()
        return self.work + self.slept
