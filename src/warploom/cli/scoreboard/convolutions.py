"""Rows that are a convolution of square NHWC images, or one of its gradients."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import torch

import warploom

from ...torch.ops.conv import FilterGradient, InputGradient
from .row import CallRow, Contest, normal


@dataclass(frozen=True)
class Convolution(CallRow):
    """It divides the images' side by its stride, and multiplies their channels by that."""

    batch: int
    channels: int
    side: int
    taps: int = 3
    stride: int = 1

    @property
    def peer(self) -> str:
        return "cuDNN"

    @property
    def name(self) -> str:
        window = "" if (self.taps, self.stride) == (3, 1) else f" {self.taps}/{self.stride}"
        return f"conv {self.batch}x{self.side}x{self.side}x{self.channels}{window}"

    @property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        """Those of the images, the filters and the result."""
        filters, side = self.channels * self.stride, self.side // self.stride
        return (
            (self.batch, self.side, self.side, self.channels),
            (filters, self.taps, self.taps, self.channels),
            (self.batch, side, side, filters),
        )

    @property
    def flops(self) -> int:
        return 2 * prod(self.shapes[2]) * prod(self.shapes[1][1:])

    @property
    def bytes(self) -> int:
        return 2 * sum(map(prod, self.shapes))

    def contest(self, device: str) -> Contest:
        x, weight = (normal(device, *shape) for shape in self.shapes[:2])
        steps: dict[str, Any] = {"stride": self.stride, "padding": self.taps // 2}

        def by_torch(*operands: Any) -> Any:
            channels_first = [operand.movedim(-1, 1) for operand in operands]
            return torch.nn.functional.conv2d(*channels_first, **steps).movedim(1, -1)

        ours, peer = partial(warploom.conv, x, weight, **steps), partial(by_torch, x, weight)
        return Contest(ours, peer, lambda: by_torch(x.float(), weight.float()))


@dataclass(frozen=True)
class ConvolutionGradient(Convolution):
    """The gradient of the "input" or of the "filter"."""

    of: str = "input"

    @property
    def name(self) -> str:
        return f"{super().name} {self.of}"

    def contest(self, device: str) -> Contest:
        x, weight, gradient = (normal(device, *shape) for shape in self.shapes)
        steps, is_input = ([self.stride] * 2, [self.taps // 2] * 2, [1, 1]), self.of == "input"

        def by_torch(*operands: Any) -> Any:
            given = [operand.movedim(-1, 1) for operand in operands]
            wanted = is_input, not is_input, False
            found = torch.ops.aten.convolution_backward(*given, None, *steps, False, [0], 1, wanted)
            return found[0 if is_input else 1].movedim(1, -1)

        if is_input:
            ours = partial(InputGradient.op, gradient, weight, x.shape[1:3], *steps, None)
        else:
            ours = partial(FilterGradient.op, x, gradient, weight.shape[1:3], *steps, None)
        peer = partial(by_torch, gradient, x, weight)
        return Contest(ours, peer, lambda: by_torch(gradient.float(), x.float(), weight.float()))
