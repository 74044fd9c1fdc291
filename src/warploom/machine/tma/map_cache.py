"""The tensor maps that the TMA unit fetches, and the fences that keep stale ones from it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ...hw.spaces import PARAMETER_WINDOW, Space
from ...hw.tensor_map import (
    TENSOR_MAP_BYTES,
    TensorMap,
)
from ..checks import races
from ..checks.clocks import Row
from ..checks.footprint import footprint_of_runs
from ..checks.history import DEVICE, Access
from ..memory.accesses import require_store
from ..memory.global_memory import Region
from ..memory.shared_memory import SharedMemory

if TYPE_CHECKING:
    from ..warp import Warp


def _map_bytes(warp: Warp, address: int) -> tuple[Region, bytes]:
    region = require_store(warp, Space.GENERIC, address, TENSOR_MAP_BYTES, False, 64)
    if isinstance(region, SharedMemory):
        hint = "copy it to global memory with tensormap.cp_fenceproxy"
        warp.fail("tensor-map", "can't use a tensor map in shared memory", hint)
    return region, region.data[address - region.address :][:TENSOR_MAP_BYTES].tobytes()


def acquire_tensor_map(warp: Warp, address: int) -> None:
    """Let the CTA's TMA unit see a map as it is now."""
    warp.block.tensor_maps[address] = _map_bytes(warp, address)[1]


def fetch_tensor_map(warp: Warp, address: int, rank: int, im2col: bool) -> TensorMap:
    """Return the map at a generic address, having checked that it suits the instruction."""
    region, encoded = _map_bytes(warp, address)
    if address < PARAMETER_WINDOW and warp.device.check:
        _check_fences(warp, region, address, encoded)
    try:
        tensor_map = TensorMap.from_bytes(encoded)
    except ValueError as error:
        warp.fail("tensor-map", f"can't use {region.describe(address)}: {error}")
    if (tensor_map.rank, tensor_map.is_im2col) != (rank, im2col):
        modes = ["an im2col" if each else "a tiled" for each in (im2col, tensor_map.is_im2col)]
        fault = (
            f"needs {modes[0]} map of rank {rank}, but got {modes[1]} one of rank {tensor_map.rank}"
        )
        warp.fail("tensor-map", fault)
    return tensor_map


def _check_fences(warp: Warp, region: Region, address: int, encoded: bytes) -> None:
    """A map that this launch has written must have been released, and then acquired."""
    base, footprint = footprint_of_runs(np.array([address]), warp.mask, TENSOR_MAP_BYTES)
    access = Access(warp.agent, warp.order.time, warp.site, base, footprint, False)
    writes = warp.device.history.visit(access, DEVICE, remember=False)
    races.judge(warp, region, access, writes)
    for prior in writes:
        if races.find_clash(warp.order, prior, access, warp.mask, Row.TENSOR_MAP):
            half, hint = "released", "follow the write with fence_tma_desc_release()"
        elif warp.block.tensor_maps.get(address) != encoded:
            half, hint = "acquired", "call fence_tma_desc_acquire() on it before the copy"
        else:
            continue
        fault = f"may see a stale tensor map at {region.describe(address)}: the edit was not {half}"
        warp.report("tensor-map-fence", fault, hint, also=prior.site.show(f"in {prior.agent}"))
