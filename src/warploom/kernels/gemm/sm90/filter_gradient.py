"""The gradient of a convolution's filters, as a Hopper GEMM whose K counts the output pixels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

from warploom import Boolean, Int32, cute, utils

from ...common.convolution import Convolution
from ...common.tile_scheduler import WorkTile
from ...common.tma_load import Im2colLoader, Staging, joined_stages
from ..interfaces import Loader
from .config import Sm90Config
from .kernel import Sm90Gemm
from .mainloop import WgmmaMainloop
from .parts import GemmParts

#: The channels, and the pixels, of one box. So many 16-bit values fill a swizzled line.
BOX = 64


class TransposedIm2colLoader:
    """Loads images with a row for each tap and channel, and the output pixels along K.

    A box of the forward convolution's A is, read the other way, a box of an M-major operand. Each
    tap takes whole boxes, with zeros past the last channel.
    """

    order, is_k_major, tile_k = utils.LayoutEnum.COL_MAJOR, False, BOX
    smem: cute.Tensor

    def __init__(
        self,
        images: cute.Tensor,
        config: Sm90Config,
        stages: int,
        convolution: Convolution,
        window: Sequence[int],
        pixels: Int32,
    ) -> None:
        self.dtype, self.rows = images.element_type, config.tile_m
        self._slots = config.tile_m // BOX
        staging = Staging(BOX, BOX, stages * self._slots, config.cluster[:2], multicast_mode=1)
        self._boxes = Im2colLoader(images, staging, convolution, window)
        self.stage_bytes = self._slots * self._boxes.stage_bytes
        self.k_tiles = cute.ceil_div(pixels, BOX)

    def evict_first_if(self, is_read_once: Boolean) -> None:
        """Do nothing: each tap reads the images again."""

    def prefetch_descriptor(self) -> None:
        """Fetch the tensor map ahead of the first load."""
        self._boxes.prefetch_descriptor()

    def start(self, allocator: utils.SmemAllocator) -> None:
        """Allocate `smem`, which is (rows, K, stage)."""
        self._boxes.start(allocator)
        boxes = self._boxes.smem
        slots = cute.make_tensor(boxes.iterator, cute.select(boxes.layout, [1, 0, 2]))
        self.smem = joined_stages(slots, self._slots)

    def begin(self, tile: WorkTile) -> None:
        """Do nothing: `load` is told all that it needs."""

    def prefetch_to_l2(self, row: Int32, k: Int32, batch: Int32) -> None:
        """Do nothing: K is too long for the first stages to matter."""

    def load(self, row: Int32, k: Int32, batch: Int32, stage: Int32, barrier: cute.Pointer) -> None:
        """Start the copy of the tile at `row`, counted at `barrier`. A whole warp calls this."""
        for slot in range(self._slots):
            box = (row // BOX + slot).minimum(self._boxes.k_tiles - 1)  # Or it is never stored.
            self._boxes.load(k * BOX, box, batch, stage * self._slots + slot, barrier)


class _Parts(GemmParts):
    """Those of a dense GEMM, with the windows of the images in the place of A."""

    def __init__(self, windows: Callable[[Sm90Config, int], Loader], *dense: Any) -> None:
        super().__init__(*dense)
        self.a = windows(self.config, self.stages)
        self.mainloop = WgmmaMainloop(self.a, self.b, self.config.rows)


class Sm90FilterGradient:
    """Sums, over the output pixels, each one's gradient times its window of the images."""

    def __init__(self, config: Sm90Config, convolution: Convolution, window: Sequence[int]) -> None:
        if config.tile_m % BOX or config.swap_ab:
            raise ValueError(f"{config} must have whole boxes of the images along M")
        self.config, self.convolution, self.window = config, convolution, tuple(window)

    @cute.jit
    def __call__(
        self,
        images: cute.Tensor,
        gradient: cute.Tensor,
        out: cute.Tensor,
        max_clusters: Int32,
        split_k: Any = None,
        workspace: Any = None,
    ) -> None:
        """Launch it, for 16-bit `images` (batch, *spatial, C) and a `gradient` (pixels, filters).

        `out` is (filters, taps * C), with C rounded up to a multiple of `BOX`.
        """
        rows, pixels = out.shape[1], gradient.shape[0]
        assert rows == prod(self.window) * cute.round_up(images.shape[-1], BOX), (
            "`out` needs whole boxes of channels for each tap"
        )
        geometry = {"convolution": self.convolution, "window": self.window, "pixels": pixels}
        windows = partial(TransposedIm2colLoader, images, **geometry)
        gemm = Sm90Gemm(self.config, partial(_Parts, windows))
        if split_k is not None:
            gemm = gemm.with_split_k(split_k)
        # This A only gives the sizes and the major mode.
        a = cute.make_tensor(images.iterator, cute.make_layout((rows, pixels), stride=(1, BOX)))
        b, c = (
            cute.make_tensor(x.iterator, cute.select(x.layout, [1, 0])) for x in (gradient, out)
        )
        gemm(a, b, c, max_clusters, workspace=workspace)
