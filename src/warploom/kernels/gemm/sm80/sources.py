"""Operands as matrices of rows by K: where each element lies, and whether it exists."""

from __future__ import annotations

from collections.abc import Sequence
from math import gcd, prod

from warploom import Boolean, Int32, Int64, cute

from ...common.convolution import Convolution
from ...common.runs import run_along
from ...common.tensors import Index, batch_offset, divisor_of, is_constant

ALONG_ROWS, ALONG_K = 0, 1


class Source:
    """`run` elements are known to be neighbours along `mode`, aligned, and all there or absent."""

    first_k: Index = 0  # Where a CTA begins along K, on the edge of a K tile. It ends at `k`.

    def __init__(self, tensor: cute.Tensor, contiguous: int, mode: int, k: Index) -> None:
        self.tensor, self.dtype, self.mode, self.k = tensor, tensor.element_type, mode, Int32(k)
        self.run = run_along(tensor, contiguous)
        self.has_unit_stride = is_constant(tensor.stride[contiguous], 1)

    def start(self, batch: Int32) -> None:
        """Get ready for a CTA's batch or group, which may decide `k`. Every thread calls this."""

    def locate(self, row: Int32, k: Int32, batch: Int32) -> tuple[Int64, Boolean]:
        """Return an element's offset, and whether it is in memory if its row exists."""
        raise NotImplementedError


class Matrices(Source):
    """A tensor of shape (rows, K, L)."""

    def __init__(self, tensor: cute.Tensor) -> None:
        row_stride, k_stride, _ = tensor.stride
        mode = (
            ALONG_ROWS if is_constant(row_stride, 1) and not is_constant(k_stride, 1) else ALONG_K
        )
        super().__init__(tensor, mode, mode, tensor.shape[1])

    def locate(self, row: Int32, k: Int32, batch: Int32) -> tuple[Int64, Boolean]:
        row_stride, k_stride, _ = self.tensor.stride
        start = Int64(row) * row_stride + batch_offset(self.tensor, batch)
        return start + Int64(k) * k_stride, k < self.k


class Filters(Source):
    """A tensor of shape (filters, *window, channels). Along K the channels vary fastest."""

    def __init__(self, tensor: cute.Tensor) -> None:
        super().__init__(tensor, -1, ALONG_K, prod(tensor.shape[1:]))
        self._inner = _divisors(tensor.shape[2:])

    def coordinates(self, k: Int32) -> list[Int32]:
        """Return the tap in the window, and the channel."""
        *taps, channel = _digits(k, self._inner)
        return [*taps, cute.assume(channel, gcd(divisor_of(k), divisor_of(self.tensor.shape[-1])))]

    def locate(self, row: Int32, k: Int32, batch: Int32) -> tuple[Int64, Boolean]:
        return _offset(self.tensor, [row, *self.coordinates(k)]), k < self.k


class Windows(Source):
    """The windows of a tensor (images, *extents, channels): a row for each output pixel."""

    def __init__(self, tensor: cute.Tensor, filters: Filters, convolution: Convolution) -> None:
        super().__init__(tensor, -1, ALONG_K, filters.k)
        self.run = gcd(self.run, divisor_of(filters.tensor.shape[-1]))
        self._filters, self._convolution = filters, convolution
        extents = convolution.output_extents(tensor.shape[1:-1], filters.tensor.shape[1:-1])
        self._pixels = _divisors(extents)

    def locate(self, row: Int32, k: Int32, batch: Int32) -> tuple[Int64, Boolean]:
        moves = self._convolution
        (image, *pixel), (*taps, channel) = _digits(row, self._pixels), self._filters.coordinates(k)
        position = [
            x * step - pad + tap * gap
            for x, tap, step, pad, gap in zip(
                pixel, taps, moves.stride, moves.padding, moves.dilation
            )
        ]
        exists = k < self.k
        for x, extent in zip(position, self.tensor.shape[1:-1]):
            exists &= cute.Uint32(x) < cute.Uint32(extent)
        return _offset(self.tensor, [image, *position, channel]), exists


def _divisors(extents: Sequence[Index]) -> tuple[cute.FastDivmodDivisor, ...]:
    return tuple(cute.FastDivmodDivisor(Int32(extent).maximum(1)) for extent in extents)


def _digits(index: Int32, inner: Sequence[cute.FastDivmodDivisor]) -> list[Int32]:
    """Return the coordinates of an index, given all extents but the first. The last is fastest."""
    digits: list[Int32] = []
    for extent in reversed(inner):
        index, digit = divmod(index, extent)
        digits.insert(0, digit)
    return [index, *digits]


def _offset(tensor: cute.Tensor, coordinates: Sequence[Int32]) -> Int64:
    modes = zip(coordinates, tensor.shape, tensor.stride)
    return sum((Int64(x) * step for x, size, step in modes if not is_constant(size, 1)), Int64(0))
