"""What the epilogues share that store straight from the registers."""

from __future__ import annotations

from ..tensors import Index
from ..tile_scheduler import WorkTile


class UnbufferedEpilogue:
    """The base of an `Epilogue` that does all of its work in `store`, with no buffers or TMA."""

    bytes_per_buffer = subtiles = 0

    def prefetch_descriptor(self) -> None:
        """Do nothing: there is no tensor map."""

    def begin(self, tile: WorkTile, first_row: Index) -> None:
        """Do nothing: `store` loads any inputs."""

    def store_deferred(self) -> None:
        """Do nothing: no store is deferred."""

    def finish(self) -> None:
        """Do nothing: no store reads shared memory."""
