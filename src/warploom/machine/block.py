"""CTAs and clusters: their warps, and what those share."""

from __future__ import annotations

from functools import cached_property
from itertools import product
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from ..hw.warp import WARP_SIZE, WARPGROUP_WARPS
from .checks.clocks import NOTHING, Agent, Clock, Origin
from .checks.remote_accesses import RemoteAccesses
from .lanes import Lanes, lanes_in
from .memory.shared_memory import SharedMemory
from .mma.tensor_core import TensorCore
from .mma.tensor_memory import TensorMemory
from .mma.warpgroup import Warpgroup
from .register_pool import RegisterPool
from .sync.barriers import ClusterBarrier, NamedRound
from .warp import Warp

if TYPE_CHECKING:
    from .device import Device, LaunchShape

_BARRIERS = 16
_PARTS = (
    "shared", "remote_accesses", "warps", "register_pool", "tensor_memory", "tensor_core",
    "_rounds", "_warpgroups",
)  # fmt: skip


class Cluster:
    """CTAs that start together, from `first` on. Without clusters, each CTA is one."""

    def __init__(self, device: Device, shape: LaunchShape, first: tuple[int, ...]) -> None:
        self.device = device
        self.shape = shape
        self.first = first
        self.index = tuple([at // side for at, side in zip(first, shape.cluster)])
        self.number = device.clusters_started
        self.origin = Origin(prod(shape.cluster) * shape.warps)
        self.live_threads = prod(shape.cluster) * shape.threads
        # What strong writes have left at each address, for the threads of this cluster.
        self.released: dict[int, Clock] = {}
        self.barrier = ClusterBarrier(self)
        places = product(*map(range, reversed(shape.cluster)))
        self.blocks = [Block(self, rank, place[::-1]) for rank, place in enumerate(places)]

    def ranks_in(self, warp: Warp, mask: int) -> tuple[int, ...]:
        """Return the ranks of the CTAs that a multicast's mask names."""
        count = len(self.blocks)
        if not 0 < mask < 1 << count:
            warp.fail("invalid-operand", f"has the mask {mask:#b}, in a cluster of {count} CTAs")
        return lanes_in(mask)


class Block:
    """A CTA of threads, at `place` in its cluster."""

    def __init__(self, cluster: Cluster, rank: int, place: tuple[int, ...]) -> None:
        self.cluster = cluster
        self.device = device = cluster.device
        shape = cluster.shape
        self.rank = rank
        self.place = place
        x, y, z = (at + inner for at, inner in zip(cluster.first, place))
        self.index = (x, y, z)
        self.number = device.blocks_started
        device.blocks_started += 1
        self.shared = SharedMemory(self, shape.shared_bytes)
        self.remote_accesses = RemoteAccesses(self)
        # What relaxed reads have come across. A fence acquires it.
        self.observed = NOTHING
        # The bytes of each tensor map in global memory as of its last acquiring fence.
        self.tensor_maps: dict[int, bytes] = {}
        self.failed_cancel = ""  # Where it has seen a request to cancel a cluster fail.
        self.live_warps = shape.warps
        self.warps = [
            Warp(
                self,
                Agent(cluster.origin, self.index, index, rank * shape.warps + index),
                (1 << min(shape.threads - index * WARP_SIZE, WARP_SIZE)) - 1,
            )
            for index in range(shape.warps)
        ]
        self._rounds: dict[int, NamedRound] = {}
        self._warpgroups: dict[int, Warpgroup] = {}
        self._specials: dict[str, Any] = {}

    @cached_property
    def register_pool(self) -> RegisterPool:
        return RegisterPool(self)

    @cached_property
    def tensor_memory(self) -> TensorMemory:
        return TensorMemory(self)

    @cached_property
    def tensor_core(self) -> TensorCore:
        return TensorCore()

    def group(self, warp: Warp, size: int) -> list[Block]:
        """Return this CTA alone, or its pair, for an instruction whose `cta_group` is `size`."""
        first = self.device.first_cta_group = self.device.first_cta_group or (size, warp.site)
        if size != first[0]:
            hint = "give every tcgen05 instruction of a kernel the same one"
            other = first[1].show(f"has cta_group {first[0]}")
            warp.fail("cta-group", f"has cta_group {size}, unlike an earlier one", hint, also=other)
        blocks = self.cluster.blocks
        if len(blocks) % size:
            fault = f"is for a pair of CTAs, but the cluster has {len(blocks)}"
            warp.fail("cta-group", fault, "launch with an even cluster, such as cluster=(2, 1, 1)")
        return blocks[self.rank - self.rank % size :][:size]

    def warpgroup_of(self, warp: Warp) -> Warpgroup:
        """Return the four warps that multiply together with this one."""
        number = warp.agent.index // WARPGROUP_WARPS
        if number not in self._warpgroups:
            first = number * WARPGROUP_WARPS
            self._warpgroups[number] = Warpgroup(self.warps[first : first + WARPGROUP_WARPS])
        return self._warpgroups[number]

    def special(self, register: str) -> Lanes:
        """Return a special register that the CTA's threads share."""
        value = self._specials.get(register)
        if value is None:
            if register.startswith(("clock", "globaltimer")):
                time = np.int64(self.device.read_clock())
                return time if register in ("clock64", "globaltimer") else time.astype(np.int32)
            value = self._specials[register] = np.int32(self._constant(register))
        return value

    def _constant(self, register: str) -> int:
        if register == "gridid":
            return self.device.grid_id
        vector, _, axis = register.partition(".")
        if axis:
            vectors = {
                "ctaid": self.index,
                "clusterid": self.cluster.index,
                "cluster_ctaid": self.place,
            }
            return vectors[vector]["xyz".index(axis)]
        return self.number % self.device.options.multiprocessors if vector == "smid" else self.rank

    def arrive(self, warp: Warp, barrier: Lanes, count: Lanes = None) -> NamedRound:
        """Count a warp at one of the CTA's barriers, which is for `count` threads or for all."""
        number, threads = warp.uniform(barrier), None if count is None else warp.uniform(count)
        if not 0 <= number < _BARRIERS:
            warp.fail("invalid-operand", f"names barrier {number}, but they are numbered 0 to 15")
        if threads is not None and (threads <= 0 or threads % WARP_SIZE):
            warp.fail(
                "invalid-operand",
                f"counts {threads} threads, which is not a positive multiple of 32",
            )
        present = self._rounds.get(number)
        if present is None:
            present = self._rounds[number] = NamedRound(warp, number, threads)
        elif threads != present.threads:
            counts = [each or len(self.warps) * WARP_SIZE for each in (threads, present.threads)]
            if counts[0] != counts[1]:
                site, agent = present.opening
                warp.report(
                    "barrier-mismatch",
                    f"counts {counts[0]} threads, but barrier {number} is in use for {counts[1]}",
                    "give each group of warps a barrier of its own; sync_threads() uses barrier 0",
                    also=site.show(f"in {agent}"),
                )
        present.arrived.append(warp.agent.index)
        present.release.add(warp.order, warp.mask)
        self.device.changed()
        if present.is_full:
            self._rounds.pop(number).end(warp)
        return present

    def leave(self, warp: Warp, mask: int) -> None:
        """End some lanes of a warp."""
        alive = warp.alive & ~mask
        if not alive:
            self.live_warps -= 1
        self.remote_accesses.check_exit(warp, mask)
        warp.order.alive = alive
        cluster = self.cluster
        cluster.live_threads -= mask.bit_count()
        cluster.barrier.leave(warp, mask)
        if not alive:
            self._end_warp(warp)
        if not cluster.live_threads:
            self.device.end_cluster(cluster)

    def dissolve(self) -> None:
        """Break the cycles of references, so that a CTA's memories are freed when it ends."""
        self.shared.barriers.clear()
        for warp in self.warps:
            warp.registers.clear()
        for part in _PARTS:
            vars(self).pop(part, None)

    def _end_warp(self, warp: Warp) -> None:
        if "bulk_groups" in vars(warp):
            warp.bulk_groups.abandon(warp)
        if not self.live_warps and "tensor_memory" in vars(self):
            self.tensor_memory.close()
        if self._warpgroups:
            warp.warpgroup.check_attendance()
        if "register_pool" in vars(self):
            self.register_pool.check_agreement(warp)
        for number, present in list(self._rounds.items()):
            if present.is_full:
                self._rounds.pop(number).end(warp)
