"""The ways in which tiles are handed to CTAs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...arch import TargetSm

if TYPE_CHECKING:
    from ..operands import OperandsMetadata
    from .base import DesignMetadata

__all__ = [
    "CLCDynamicPersistentTileSchedulerMetadata", "StaticPersistentTileSchedulerMetadata",
    "TileSchedulerMetadata",
]  # fmt: skip


class TileSchedulerMetadata(ABC):
    """A tile scheduler."""

    @classmethod
    @abstractmethod
    def supported_targets(
        cls, design: DesignMetadata | None = None, operands: OperandsMetadata | None = None
    ) -> list[TargetSm]:
        """Return the earliest targets that have what the scheduler needs."""


@dataclass(frozen=True)
class CLCDynamicPersistentTileSchedulerMetadata(TileSchedulerMetadata):
    """CTAs take over the tiles of clusters that have not started, by cluster launch control."""

    @classmethod
    def supported_targets(
        cls, design: DesignMetadata | None = None, operands: OperandsMetadata | None = None
    ) -> list[TargetSm]:
        return [TargetSm(100)]


@dataclass(frozen=True)
class StaticPersistentTileSchedulerMetadata(TileSchedulerMetadata):
    """Each CTA works out its own tiles from its index."""

    @classmethod
    def supported_targets(
        cls, design: DesignMetadata | None = None, operands: OperandsMetadata | None = None
    ) -> list[TargetSm]:
        return [TargetSm(80)]
