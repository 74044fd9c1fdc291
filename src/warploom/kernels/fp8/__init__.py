"""The kernels that quantise to FP8: by tiles, with a transposed copy, or by whole rows."""

from .rows import QuantizeRows, RowsConfig
from .tiles import QuantizeTiles, TilesConfig

__all__ = ["QuantizeRows", "QuantizeTiles", "RowsConfig", "TilesConfig"]
