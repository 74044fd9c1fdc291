"""The size of the device that a program will run on."""

from __future__ import annotations

from .. import runtime

__all__ = ["HardwareInfo"]


class HardwareInfo:
    """The properties of the GPU `device_id`, by default the current one.

    It describes the simulator under `warploom.simulate`, and where there is no GPU.
    """

    def __init__(self, device_id: int | None = None) -> None:
        gpus = 0 if runtime.simulation() else runtime.gpu_count()
        if device_id is not None and not 0 <= device_id < max(gpus, 1):
            raise ValueError(f"there is no device {device_id}; there are {max(gpus, 1)}")
        device = runtime.choose_device([device_id] if gpus and device_id is not None else [])
        self.device_id = device.ordinal or 0
        self._properties = runtime.device_properties(device)

    def get_device_multiprocessor_count(self) -> int:
        """Return the number of SMs."""
        return self._properties.sm_count

    def get_l2_cache_size_in_bytes(self) -> int:
        """Return the size of the L2 cache."""
        return self._properties.l2_bytes

    def get_max_active_clusters(self, cluster_size: int, stream: object = None) -> int:
        """Return how many clusters of `cluster_size` CTAs run at once, if each CTA fills an SM.

        `stream` is ignored: the result is for the whole device.
        """
        return self._properties.max_active_clusters(int(cluster_size))
