"""The designs of the SM100 family."""

from __future__ import annotations

from dataclasses import dataclass

from .base import BLASDesignMetadata
from .tile_scheduler import TileSchedulerMetadata

__all__ = ["Sm100DesignMetadata"]


@dataclass(unsafe_hash=True)
class Sm100DesignMetadata(BLASDesignMetadata):
    """Whether two CTAs share an MMA, whether TMA stores the result, and the order of tiles.

    With a `fallback_cluster_shape`, `cluster_shape` is the one preferred, and the fallback serves
    where there is no room for it. The fallback divides it, and is as deep.
    """

    use_2cta_mma: bool
    use_tma_store: bool
    tile_scheduler: TileSchedulerMetadata | None = None
    fallback_cluster_shape: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        preferred, fallback = self.cluster_shape, self.fallback_cluster_shape
        if fallback is None:
            return
        shapes = f"the fallback cluster {fallback} must"
        if len(fallback) != len(preferred) or fallback[2:] != preferred[2:]:
            raise ValueError(f"{shapes} have the depth of the preferred one, {preferred}")
        if any(small < 1 or large % small for large, small in zip(preferred, fallback)):
            raise ValueError(f"{shapes} divide the preferred one, {preferred}")

    def use_fallback_cluster(self) -> bool:
        """Whether there are two shapes of cluster."""
        return self.fallback_cluster_shape is not None
