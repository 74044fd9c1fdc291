"""Stores a result from registers, where a tile leaves no shared memory for TMA to store from."""

from __future__ import annotations

from warploom import Float32, Int32, Int64, Uint32, cute, utils

from ..common.fragments import GROUP_COLUMNS, own_rows
from ..common.tensors import CHUNK_BYTES
from .sequences import Span


class DirectStore:
    """A `TileStore` that needs no buffers. The head size is a multiple of 32."""

    def __init__(self, tensor: cute.Tensor) -> None:
        self._tensor = tensor

    def prefetch_descriptor(self) -> None:
        """Do nothing: there is no tensor map."""

    def start(self, allocator: utils.SmemAllocator, own_warp: Int32) -> None:
        """Do nothing: there is nothing to allocate."""

    @cute.jit
    def store(self, values: list[Float32], span: Span, head: Int32, row: Int32) -> None:
        """Round and store a fragment whose first row is `row`. A whole warp calls this."""
        tensor = self._tensor
        rounded = cute.TensorSSA(values, len(values), Float32).to(tensor.element_type)
        words = list(rounded.bitcast(Uint32).elements)
        for half, own in enumerate(own_rows(row)):
            coord = (span.batch, span.start + own, head)[1 - cute.rank(tensor) :]
            start = tensor.iterator + cute.arch.lane_idx() % 4 * GROUP_COLUMNS
            start += sum(Int64(index) * stride for index, stride in zip(coord, tensor.stride))
            for group in tuple(range(0, len(words) // 2, 4)):
                chunk = _transposed_in_quad(words[half::2][group : group + 4])
                target = cute.make_ptr(
                    Uint32, start + GROUP_COLUMNS * group, assumed_align=CHUNK_BYTES
                )
                if own < span.length:
                    cute.make_tensor(target, 4).store(cute.TensorSSA(chunk, 4, Uint32))

    def finish(self) -> None:
        """Do nothing: no copy is under way."""


def _transposed_in_quad(words: list[Uint32]) -> list[Uint32]:
    """Give lane `i` of every four their words number `i`, which are 16 bytes of one row."""
    for bit in (1, 2):
        is_upper = cute.arch.lane_idx() & bit != 0
        for low in (0, 3 - bit):
            pair = words[low], words[low + bit]
            got = cute.arch.shuffle_sync_bfly(cute.where(is_upper, *pair), bit)
            words[low] = cute.where(is_upper, got, pair[0])
            words[low + bit] = cute.where(is_upper, pair[1], got)
    return words
