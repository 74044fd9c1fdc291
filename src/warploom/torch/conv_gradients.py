"""A convolution's two gradients, on plain tensors. torch only moves the data that kernels take."""

from __future__ import annotations

from collections.abc import Sequence
from math import gcd, prod
from typing import NamedTuple

import torch
from torch import Tensor

from ..kernels.common.convolution import Convolution
from ..kernels.common.tensors import CHUNK_BYTES
from ..operators import ConvolutionArguments, GemmArguments, PerformanceControls
from ..operators.auxiliary.filter_gradient import filter_gradient as filter_gradient_by_tma
from ..operators.calls import compute
from .epilogues import ACCUMULATE

_MAX_WINDOW_BYTES = 256 << 20
_WORDS = torch.complex128, torch.int64, torch.int32


class _Mode(NamedTuple):
    """One spatial mode of the input's gradient, as a convolution of stride 1.

    Input pixel `q * stride + phase` gets the gradient of output pixel `q - a` through the tap at
    `a * stride + phase`, counted from the first unpadded pixel. Each phase has its own filters.
    """

    cells: tuple[int, int]  # The values of `a`, and of the phase, that the taps span.
    taps: slice  # Where the taps are among those cells.
    phases: range  # The others have no tap.
    dilation: int
    padding: int
    pixels: slice  # The values of `q`, among the results.

    @classmethod
    def of(cls, extent: int, outputs: int, taps: int, stride: int, pad: int, gap: int) -> _Mode:
        step = gcd(stride, gap) if taps > 1 else stride
        (first, phase), last = divmod(-pad, stride), ((taps - 1) * gap - pad) // stride
        phases = range(phase % step, stride, step)
        if len(phases) == 1:
            cells, places, dilation = (taps, 1), slice(None), max(gap // stride, 1)
        else:
            cells, dilation = (last - first + 1, len(phases)), 1
            places = slice(phase // step, (phase + (taps - 1) * gap) // step + 1, gap // step)
        count = -(-extent // stride)
        padding = max(last, count - outputs - first, 0)
        pixels = slice(padding - last, padding - last + count)
        return cls(cells, places, phases, dilation, padding, pixels)


def input_gradient(
    gradient: Tensor,
    weight: Tensor,
    extents: Sequence[int],
    moves: Convolution,
    performance: PerformanceControls | None,
) -> Tensor:
    """Return the gradient of images of these spatial `extents`, given that of the result."""
    shape = gradient.shape[0], *extents, weight.shape[-1]
    if not gradient.numel():
        return gradient.new_zeros(shape)
    sizes = extents, gradient.shape[1:-1], weight.shape[1:-1]
    modes = list(map(_Mode.of, *sizes, moves.stride, moves.padding, moves.dilation))
    steps = 1, tuple([x.padding for x in modes]), tuple([x.dilation for x in modes])
    inputs = gradient.contiguous(), _filters_by_phase(weight, modes)
    found = compute(ConvolutionArguments, inputs, None, None, {}, None, performance, steps)
    found = found[:, *[mode.pixels for mode in modes]]
    if max(moves.stride) > 1:
        found = _interleaved(found, modes, moves.stride)[:, *map(slice, extents)]
    return found.contiguous()


def _filters_by_phase(weight: Tensor, modes: Sequence[_Mode]) -> Tensor:
    """Return the reversed filters, as (phases * C, *window, filters)."""
    (filters, *_, channels), count = weight.shape, len(modes)
    shape = filters, *[prod(mode.cells) for mode in modes], channels
    cells = weight
    if shape != weight.shape:
        cells = weight.new_zeros(shape)
        cells[:, *[mode.taps for mode in modes]] = weight
    cells = cells.reshape(filters, *[size for mode in modes for size in mode.cells], channels)
    taps, phases = range(1, 2 * count, 2), range(2, 2 * count + 1, 2)
    return cells.flip(*taps).permute(*phases, -1, *taps, 0).contiguous().flatten(0, count)


def _interleaved(found: Tensor, modes: Sequence[_Mode], strides: Sequence[int]) -> Tensor:
    """Return (batch, *pixels, phases * C) as images, in which the phases take turns."""
    count, (batch, *pixels, _) = len(modes), found.shape
    by_phase = found.unflatten(-1, (*[len(mode.phases) for mode in modes], -1))
    paired = [mode for at in range(1, count + 1) for mode in (at, at + count)]
    is_full = all(len(mode.phases) == stride for mode, stride in zip(modes, strides))
    shape = batch, *[size for pair in zip(pixels, strides) for size in pair], by_phase.shape[-1]
    images = found.new_empty(shape) if is_full else found.new_zeros(shape)
    places = [
        x for mode in modes for x in (slice(None), slice(mode.phases[0], None, mode.phases.step))
    ]
    _copy(images[:, *places], by_phase.permute(0, *paired, -1))
    return images.view(batch, *map(prod, zip(pixels, strides)), shape[-1])


def _copy(target: Tensor, source: Tensor) -> None:
    """Both are views of new tensors. torch moves strided ones an element at a time."""
    size = source.shape[-1] * source.element_size()
    word = next((x for x in _WORDS if size % x.itemsize == 0), source.dtype)
    target.view(word).copy_(source.view(word))


def filter_gradient(
    x: Tensor,
    gradient: Tensor,
    window: tuple[int, ...],
    moves: Convolution,
    performance: PerformanceControls | None,
) -> Tensor:
    """Return the gradient of filters of a `window` of taps, given that of the result."""
    x, gradient = x.contiguous(), gradient.contiguous()
    shape = gradient.shape[-1], *window, x.shape[-1]
    if not gradient.numel():
        return gradient.new_zeros(shape)
    padded = filter_gradient_by_tma(x, gradient.flatten(0, -2), moves, window)
    if padded is not None:
        return padded.view(*shape[:-1], -1)[..., : shape[-1]].contiguous()

    # Copy out the windows of a few images at a time, and multiply those.
    image_bytes = prod(gradient.shape[1:-1]) * prod(shape[1:]) * x.element_size()
    count = max(_MAX_WINDOW_BYTES // image_bytes, 1)
    total: dict[str, Tensor] = {}
    for start in range(0, len(x), count):
        own = slice(start, start + count)
        inputs = gradient[own].flatten(0, -2).T, _windows(x[own], window, moves)
        dtype = torch.float32 if start + count < len(x) else x.dtype
        epilogue = ACCUMULATE if total else None
        total = {"total": compute(GemmArguments, inputs, None, epilogue, total, dtype, performance)}
    return total["total"].view(shape)


def _windows(x: Tensor, window: Sequence[int], moves: Convolution) -> Tensor:
    """Return a matrix that has a row for each output pixel, with its window's values."""
    count = len(window)
    if any(moves.padding):
        sides = [pad for pad in reversed(moves.padding) for _ in range(2)]
        x = torch.nn.functional.pad(x, (0, 0, *sides))
    for mode, (taps, stride, gap) in enumerate(zip(window, moves.stride, moves.dilation), 1):
        x = x.unfold(mode, (taps - 1) * gap + 1, stride)[..., ::gap]
    x = x.movedim(count + 1, -1)
    rows, columns = prod(x.shape[: count + 1]), prod(x.shape[count + 1 :])
    pitch = columns + -columns % (CHUNK_BYTES // x.element_size())  # Or it would be copied again.
    matrix = x.new_empty((rows, pitch))[:, :columns]
    matrix.view(x.shape).copy_(x)
    return matrix
