"""The arguments of a convolution."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, TypeAlias

from ...kernels.common.convolution import Convolution
from ...kernels.gemm.problem import GemmKind
from ..utils.tensor import TensorWrapper
from .epilogue import EpilogueArguments
from .kinds import image_kind
from .product import ProductArguments, Sizes

__all__ = ["ConvolutionArguments"]

Steps: TypeAlias = int | Sequence[int]


@dataclass
class ConvolutionArguments(ProductArguments):
    """The forward convolution, as PyTorch defines it, of images A with filters B.

    Channels are last: A is (batch, *spatial, C), B is (filters, *window, C) and out is
    (batch, *spatial, filters), with one to three spatial modes. `stride`, `padding` and
    `dilation` are each a number, or one for each of those modes.
    """

    stride: Steps = 1
    padding: Steps = 0
    dilation: Steps = 1
    epilogue: EpilogueArguments | None = None

    @property
    def convolution(self) -> Convolution:
        """How the window moves."""
        return window_moves(self.A.shape, self.stride, self.padding, self.dilation)

    @property
    def _row_modes(self) -> int:
        return len(self.A.shape) - 1

    def _kind(self, a: TensorWrapper, b: TensorWrapper, result: TensorWrapper) -> GemmKind:
        tensors = image_kind(a, "k"), image_kind(b, "k"), image_kind(result, "n")
        return GemmKind(*tensors, convolution=self.convolution, window=b.shape[1:-1])

    def _options(self) -> tuple[Any, ...]:
        return super()._options(), self.convolution

    def _measure(self) -> tuple[Sizes, tuple[int, ...]]:
        return measure_convolution(self.A.shape, self.B.shape, self.convolution)


def window_moves(
    images: Sequence[int], stride: Steps, padding: Steps, dilation: Steps
) -> Convolution:
    """Return a convolution's steps, with an entry for each spatial mode of the images."""
    count = len(images) - 2
    if not 1 <= count <= 3:
        raise ValueError(
            f"`A` must have shape (batch, *spatial, C), with 1 to 3 spatial modes, not {images}"
        )

    def each(name: str, given: Steps) -> tuple[int, ...]:
        steps = given if isinstance(given, tuple | list) else [given] * count
        if len(steps) != count or not all(hasattr(step, "__index__") for step in steps):
            raise ValueError(f"`{name}` must be an integer, or {count} of them, not {given!r}")
        return tuple(map(operator.index, steps))  # type: ignore[arg-type]

    return Convolution(each("stride", stride), each("padding", padding), each("dilation", dilation))


def measure_convolution(
    a: Sequence[int], b: Sequence[int], moves: Convolution
) -> tuple[Sizes, tuple[int, ...]]:
    """Return the sizes of a convolution as a GEMM, and the shape of its result."""
    if len(b) != len(a) or b[-1] != a[-1] or 0 in b[1:]:
        raise ValueError(
            f"`B` must have shape (filters, *window, C), with the channels of `A` last and no "
            f"empty window, but the shapes are {a} and {b}"
        )
    pixels = moves.output_extents(a[1:-1], b[1:-1])
    if min(pixels) < 1 or 0 in a[1:]:
        raise ValueError(f"the window of `B`, {b[1:-1]}, must fit in the padded images of `A`, {a}")
    return Sizes(a[0] * prod(pixels), b[0], prod(b[1:])), (a[0], *pixels, b[0])
