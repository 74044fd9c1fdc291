"""What a program can ask about the device that it will run on."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from ..hw.limits import MAX_CLUSTER
from ..ir import Target
from . import driver
from .checks import Geometry
from .devices import Device, gpu_device
from .modules import load_function
from .nvrtc import EMPTY_KERNEL, CompileOptions, compile_cuda
from .settings import simulator_options

# The simulator has no caches. Programs size their work by this, so it is an H100's.
_SIMULATED_L2_BYTES = 50 << 20
# SMs come in groups that clusters can't span, and the sizes of those differ from card to card.
LOST_CLUSTERS = range(4)


@dataclass(frozen=True)
class DeviceProperties:
    """The size of a GPU or of the simulator. `shared_bytes` is the most that a CTA can have."""

    ordinal: int | None  # None for the simulator.
    target: Target
    name: str
    sm_count: int
    shared_bytes: int
    l2_bytes: int

    def max_active_clusters(self, cluster_size: int) -> int:
        """Return how many clusters of this many CTAs run at once, if a CTA fills an SM."""
        ordinal, target = self.ordinal, self.target
        largest = MAX_CLUSTER if target.capability >= 90 else 1
        if not 1 <= cluster_size <= largest:
            raise ValueError(
                f"a cluster on {target} has from 1 to {largest} CTAs, not {cluster_size}"
            )
        if cluster_size == 1:
            return self.sm_count
        if ordinal is None:
            from ..machine import Properties  # A program that only launches has no need of it.

            return Properties(target, self.sm_count).resident_clusters(cluster_size)
        return _gpu_clusters(ordinal, cluster_size)


@dataclass(frozen=True)
class _AssumedDevice(DeviceProperties):
    """A GPU that is not here, of which only the target and the number of SMs are known."""

    lost_clusters: int = 0

    def max_active_clusters(self, cluster_size: int) -> int:
        lost = self.lost_clusters if cluster_size > 2 else 0
        return max(self.sm_count // cluster_size - lost, 1)


def assumed_device(
    target: Target, sm_count: int, lost_clusters: int = LOST_CLUSTERS[-1]
) -> DeviceProperties:
    """Return a GPU that is not here. By default it holds as few large clusters as any card does."""
    if sm_count < 1:
        raise ValueError(f"`sm_count` must be positive, not {sm_count}")
    shared = target.shared_memory_bytes
    return _AssumedDevice(None, target, str(target), sm_count, shared, 0, lost_clusters)


def device_properties(device: Device) -> DeviceProperties:
    """Return the properties of a device. The simulator's depend on the options in force."""
    if device.ordinal is not None:
        return _gpu_properties(device.ordinal)
    return DeviceProperties(
        None,
        device.target,
        f"warploom simulator ({device.target})",
        simulator_options().multiprocessors,
        device.target.shared_memory_bytes,
        _SIMULATED_L2_BYTES,
    )


@cache
def _gpu_properties(device: int) -> DeviceProperties:
    name = driver.call("cuDeviceGetName", 256, driver.call("cuDeviceGet", device))
    return DeviceProperties(
        device,
        gpu_device(device).target,
        name.partition(b"\0")[0].decode(),
        driver.device_attribute(device, "MULTIPROCESSOR_COUNT"),
        driver.device_attribute(device, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        driver.device_attribute(device, "L2_CACHE_SIZE"),
    )


def compile_probe(target: Target) -> bytes:
    """Return the empty kernel with which a GPU is asked how many clusters it holds."""
    return compile_cuda(EMPTY_KERNEL, target, CompileOptions()).cubin


@cache
def _gpu_clusters(device: int, size: int) -> int:
    """A cluster can't span groups of SMs, whose sizes only the driver knows."""
    properties = _gpu_properties(device)
    grid = (size * properties.sm_count, 1, 1)
    geometry = Geometry(grid, (128, 1, 1), (size, 1, 1), properties.shared_bytes)
    cuda = driver.load()
    cluster, config = cuda.CUlaunchAttribute(), cuda.CUlaunchConfig()
    cluster.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    extents = cluster.value.clusterDim
    extents.x, extents.y, extents.z = geometry.cluster
    config.gridDimX, config.gridDimY, config.gridDimZ = geometry.grid
    config.blockDimX, config.blockDimY, config.blockDimZ = geometry.block
    config.sharedMemBytes, config.attrs, config.numAttrs = geometry.shared_bytes, [cluster], 1
    cubin = compile_probe(properties.target)
    with driver.on_device(device) as context:
        probe = load_function(context, cubin, "probe", None)
        probe.allow(geometry)
        return int(driver.call("cuOccupancyMaxActiveClusters", probe.handle, config))
