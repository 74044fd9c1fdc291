"""Shows how far a long launch has come."""

from __future__ import annotations

import sys
import time
from math import prod
from typing import TYPE_CHECKING

from ..machine.device import Device

if TYPE_CHECKING:
    from rich.progress import Progress

QUIET_SECONDS = 2.0


class ProgressBar:
    """A bar on a terminal's standard error, which appears only once a launch has taken a while."""

    def __init__(self, device: Device, estimate: int) -> None:
        self._device = device
        self._estimate = estimate
        self._shows_at = time.monotonic() + QUIET_SECONDS
        self._is_wanted = device.options.progress and sys.stderr is not None and sys.stderr.isatty()
        self._bar: Progress | None = None

    def update(self) -> None:
        if not self._is_wanted or time.monotonic() < self._shows_at:
            return
        device, bar = self._device, self._bar or self._open()
        blocks = prod(device.shape.grid)
        # Persistent CTAs all end at the end, so the work tells more than their number.
        done = max(device.blocks_ended / blocks, min(device.work / max(self._estimate, 1), 0.99))
        bar.update(bar.task_ids[0], completed=done, blocks=f"{device.blocks_ended}/{blocks} CTAs")

    def _open(self) -> Progress:
        from rich import console, progress  # Most launches are over before this is worth its time.

        self._bar = bar = progress.Progress(
            progress.TextColumn("simulating {task.description}", markup=False),
            progress.BarColumn(),
            progress.TextColumn("{task.fields[blocks]}"),
            progress.TimeElapsedColumn(),
            console=console.Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        bar.add_task(self._device.kernel.name, total=1, blocks="")
        bar.start()
        return bar

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()
