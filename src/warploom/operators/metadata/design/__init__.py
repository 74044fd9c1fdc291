"""How an operator is built, apart from what it computes."""

from .base import BLASDesignMetadata, DesignMetadata
from .sm90 import Sm90DesignMetadata
from .sm100 import Sm100DesignMetadata
from .tile_scheduler import (
    CLCDynamicPersistentTileSchedulerMetadata,
    StaticPersistentTileSchedulerMetadata,
    TileSchedulerMetadata,
)

__all__ = [
    "BLASDesignMetadata", "CLCDynamicPersistentTileSchedulerMetadata", "DesignMetadata",
    "Sm90DesignMetadata", "Sm100DesignMetadata", "StaticPersistentTileSchedulerMetadata",
    "TileSchedulerMetadata",
]  # fmt: skip
