"""What the simulated GPU says of itself."""

from __future__ import annotations

from dataclasses import dataclass

from ... import runtime
from ...hw.limits import MAX_THREADS, REGISTER_FILE
from ...hw.spaces import SHARED_START
from ...hw.warp import WARP_SIZE

ALLOCATION_ALIGNMENT = 512
MEMORY_BYTES = 80 << 30


@dataclass(frozen=True)
class DeviceDescription:
    """The simulator's size, under the names that PyTorch gives a GPU's."""

    name: str
    major: int
    minor: int
    multi_processor_count: int
    shared_memory_per_block_optin: int
    shared_memory_per_multiprocessor: int
    L2_cache_size: int
    total_memory: int = MEMORY_BYTES
    shared_memory_per_block: int = 48 << 10
    max_threads_per_block: int = MAX_THREADS
    max_threads_per_multi_processor: int = 2048
    regs_per_multiprocessor: int = REGISTER_FILE
    warp_size: int = WARP_SIZE
    is_integrated: int = 0
    is_multi_gpu_board: int = 0

    @property
    def gcnArchName(self) -> str:
        """What PyTorch's builds for CUDA give here too."""
        return self.name


def describe_device() -> DeviceDescription:
    """Return the description for the options that are in force."""
    found = runtime.device_properties(runtime.choose_device(()))
    major, minor = divmod(found.target.capability, 10)
    shared = found.shared_bytes
    return DeviceDescription(
        found.name, major, minor, found.sm_count, shared, shared + SHARED_START, found.l2_bytes
    )
