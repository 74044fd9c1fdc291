"""The rules that a launch must meet, which are the same on a GPU and on the simulator."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache
from math import prod
from typing import NamedTuple

from ..hw.limits import MAX_BLOCK, MAX_CLUSTER, MAX_GRID, MAX_THREADS
from ..ir import TENSOR_MAP, Target
from .plan import TYPES, KernelRecipe, at_line

_MAX_PARAMETER_BYTES = 32764
_TENSOR_MAP_ALIGNMENT = 64

_target = cache(Target.parse)


class Geometry(NamedTuple):
    """The extents of a launch, and the dynamic shared memory of each CTA."""

    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    cluster: tuple[int, int, int]
    shared_bytes: int


def checked_geometry(kernel: KernelRecipe, numbers: Sequence[int]) -> Geometry:
    """Return the geometry that `launch_operands` has found, or raise a ValueError."""
    gx, gy, gz, bx, by, bz, cx, cy, cz, shared_bytes = numbers
    geometry = Geometry((gx, gy, gz), (bx, by, bz), (cx, cy, cz), shared_bytes)
    fault = (
        _block_fault(kernel, geometry.block)
        or _grid_fault(geometry.grid)
        or _cluster_fault(_target(kernel.target), geometry)
        or _fallback_fault(kernel, geometry.cluster)
        or _shared_memory_fault(kernel, shared_bytes)
        or _carveout_fault(kernel.carveout)
        or _parameters_fault(kernel.parameters)
    )
    if fault:
        raise ValueError(at_line(f"cannot launch {kernel.name}: {fault}", kernel.where))
    return geometry


def can_run(device: Target, code: Target) -> bool:
    """Whether a device runs machine code that was compiled for `code`."""
    if code.suffix == "a":
        return device.capability == code.capability
    return device.capability // 10 == code.capability // 10 and device.capability >= code.capability


def _block_fault(kernel: KernelRecipe, block: tuple[int, int, int]) -> str | None:
    x, y, z = block
    if min(block) < 1:
        return f"each extent of the block {block} must be at least 1"
    if x * y * z > MAX_THREADS:
        return (
            f"the block {block} has {x * y * z} threads, and the limit is {MAX_THREADS}; "
            "use a smaller block, and a larger grid"
        )
    if z > MAX_BLOCK[2]:
        return f"the block {block} is larger than the limit, {MAX_BLOCK}"
    if kernel.max_threads and x * y * z > kernel.max_threads:
        return f"the block {block} has more than the kernel's {kernel.max_threads} threads at most"
    return None


def _grid_fault(grid: tuple[int, int, int]) -> str | None:
    if min(grid) < 0:
        return f"the grid {grid} has a negative extent"
    if grid[0] > MAX_GRID[0] or grid[1] > MAX_GRID[1] or grid[2] > MAX_GRID[2]:
        return f"the grid {grid} is larger than the limit, {MAX_GRID}"
    return None


def _cluster_fault(target: Target, geometry: Geometry) -> str | None:
    grid, _, cluster, _ = geometry
    if cluster == (1, 1, 1):
        return None
    if target.capability < 90:
        return f"clusters need sm_90 or later, but the target is {target}"
    if min(cluster) < 1:
        return f"each extent of the cluster {cluster} must be at least 1"
    if prod(cluster) > MAX_CLUSTER:
        return f"the cluster {cluster} has {prod(cluster)} CTAs, and the limit is {MAX_CLUSTER}"
    if grid[0] % cluster[0] or grid[1] % cluster[1] or grid[2] % cluster[2]:
        return f"the grid {grid} is not divisible by the cluster {cluster}; round it up"
    return None


def _fallback_fault(kernel: KernelRecipe, cluster: tuple[int, int, int]) -> str | None:
    fallback = kernel.fallback_cluster
    if fallback is None:
        return None
    if min(fallback) < 1 or any(side % part for side, part in zip(cluster, fallback)):
        return f"the cluster {cluster} is not divisible by the fallback cluster {fallback}"
    if cluster[2] != fallback[2]:
        return f"the cluster {cluster} and the fallback cluster {fallback} differ along z"
    return "a cooperative launch takes no fallback cluster" if kernel.cooperative else None


def _shared_memory_fault(kernel: KernelRecipe, given: int) -> str | None:
    capacity = _target(kernel.target).shared_memory_bytes
    if max(given, kernel.shared_bytes) > capacity:
        return (
            f"it needs {max(given, kernel.shared_bytes)} bytes of shared memory, "
            f"and a CTA on {kernel.target} can have {capacity}"
        )
    if given < kernel.shared_bytes:
        return f"it allocates {kernel.shared_bytes} bytes of shared memory, but is given {given}"
    return None


def _carveout_fault(carveout: int | None) -> str | None:
    if carveout is None or -1 <= carveout <= 100:  # CUDA spells "no preference" -1.
        return None
    return f"the shared memory carveout is a percentage, not {carveout}"


@lru_cache(maxsize=1024)
def _parameters_fault(types: tuple[str, ...]) -> str | None:
    size = 0
    for name in types:
        width = TYPES[name].bytes
        size += -size % (_TENSOR_MAP_ALIGNMENT if name == TENSOR_MAP.name else width) + width
    if size <= _MAX_PARAMETER_BYTES:
        return None
    return (
        f"its {len(types)} run-time parameters take {size} bytes, and the limit is "
        f"{_MAX_PARAMETER_BYTES}; pass the values in a tensor"
    )
