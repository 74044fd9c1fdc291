"""Rows that quantise to FP8. Their speed is their share of a copy's bandwidth."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch

from ...operators import ScaleMode
from ...testing import timing
from ...torch.ops.quantize_fp8 import quantized
from .row import CallRow, largest_error, normal

_MODES = {
    "tensor": ScaleMode.TensorWise,
    "row": ScaleMode.RowWise,
    "1x128": ScaleMode.Blockwise1x128,
    "128x128": ScaleMode.Blockwise128x128,
}


class _Contest(NamedTuple):
    ours: timing.Call
    peer: timing.Call
    x: Any
    mode: ScaleMode

    def errors(self) -> tuple[float, float]:
        made: Any = self.ours()
        copies = [self._values(q, scale) for q, scale in (made[:2], made[2:4]) if q is not None]
        return largest_error(copies, [self.x.float(), self.x.T.float()]), 0.0

    def _values(self, q: Any, scale: Any) -> Any:
        for dim, side in enumerate(self.mode.value[1:]):
            scale = scale.repeat_interleave(side or 1, dim)
        return q.float() * scale[: q.shape[0], : q.shape[1]]


@dataclass(frozen=True)
class Quantizing(CallRow):
    """BF16 to E4M3. The peer is a copy that reads and writes as many bytes in all.

    The input counts twice if a first pass must find its greatest magnitudes. Scales don't count.
    """

    rows: int
    columns: int
    scaling: str
    transposed: bool = False

    @property
    def reads(self) -> int:
        """How often the input is read."""
        return 2 if self.scaling == "tensor" or (self.scaling == "row" and self.transposed) else 1

    @property
    def name(self) -> str:
        copies = " and transposed" if self.transposed else ""
        reads = ", read twice" if self.reads == 2 else ""
        return f"{self.rows}x{self.columns} to FP8 by {self.scaling}{copies}{reads}"

    @property
    def peer(self) -> str:
        return "a copy of as many bytes"

    @property
    def flops(self) -> int:
        return 0

    @property
    def bytes(self) -> int:
        return self.rows * self.columns * (4 if self.transposed else 3)

    @property
    def tolerance(self) -> float:
        return 3e-2  # Rounding to E4M3 alone gives 2.7e-2.

    def contest(self, device: str) -> Any:
        x, mode = normal(device, self.rows, self.columns), _MODES[self.scaling]
        moved = self.bytes + (self.reads - 1) * x.nbytes
        source = normal(device, moved // 4)
        ours = partial(quantized, x, mode, torch.float8_e4m3fn, True, self.transposed)
        return _Contest(ours, partial(torch.empty_like(source).copy_, source), x, mode)
