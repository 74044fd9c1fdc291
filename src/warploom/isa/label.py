"""Words by which a program tells the simulator, and the reader of its PTX, what a warp does."""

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


@dataclass(frozen=True)
class Activity(DeviceInstruction):
    """What a warp is in the middle of, or "" for nothing. Only the simulator ever sees it."""

    text: str

    name = "activity"

    def cuda(self) -> str:
        return "(void)0"

    def execute(self, warp: Warp) -> None:
        warp.activity = self.text and f", in {self.text}"
