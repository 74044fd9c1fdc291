"""How a convolution's window moves."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from warploom import Int32

_Extent = TypeVar("_Extent", int, Int32)


@dataclass(frozen=True)
class Convolution:
    """A stride, a padding on both sides and a dilation for each of one to three dimensions.

    As a GEMM, M counts the output pixels of all images, N the filters, and K a window's values.
    """

    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]

    def __post_init__(self) -> None:
        if not 1 <= len(self.stride) == len(self.padding) == len(self.dilation) <= 3:
            raise ValueError(f"{self} must have one, two or three entries in each field")
        if min(self.stride) < 1 or min(self.dilation) < 1 or min(self.padding) < 0:
            raise ValueError(
                f"{self} needs strides and dilations of 1 or more, and no negative padding"
            )

    def output_extents(
        self, image: Sequence[_Extent], window: Sequence[_Extent]
    ) -> tuple[_Extent, ...]:
        """Return the spatial extents of the result, from those of an image and a filter."""
        modes = zip(image, window, self.stride, self.padding, self.dilation, strict=True)
        return tuple(
            (x + 2 * pad - gap * (w - 1) - 1) // step + 1 for x, w, step, pad, gap in modes
        )
