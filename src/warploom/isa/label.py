"""A comment in the PTX that says what the warps which pass it are doing."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ..machine import Warp
from .instruction import DeviceInstruction


@dataclass(frozen=True)
class Label(DeviceInstruction):
    """No instruction at all on a GPU. The simulator's reports give `text` with the warp."""

    text: str

    name = "comment"

    def ptx(self) -> str:
        return "// " + re.sub(r"[^\w .,()\[\]-]", "_", self.text, flags=re.ASCII)

    def execute(self, warp: Warp) -> None:
        warp.agent.label = f" ({self.text})"
