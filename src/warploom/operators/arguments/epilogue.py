"""The arguments of an epilogue."""

from ..fusion import EpilogueArguments, Load, Store, Transport

__all__ = ["EpilogueArguments", "Load", "Store", "Transport"]
