"""Where a call runs: the data chooses."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from ..ir import SM_90A, Target
from . import driver
from .frameworks.pytorch import current_device
from .settings import simulation


class Place(NamedTuple):
    """A GPU by its ordinal, or the simulator if `device` is None, and the target to trace for."""

    device: int | None
    target: Target

    def __str__(self) -> str:
        where = "the simulator" if self.device is None else f"cuda:{self.device}"
        return f"{where} ({self.target})"


def choose_place(devices: Iterable[int | None]) -> Place:
    """Return the place for a call whose tensors are on these devices; None is the host."""
    setting = simulation()
    if setting is not None:
        return Place(None, setting.target)
    distinct = set(devices)
    if len(distinct) > 1:
        names = sorted("the host" if device is None else f"cuda:{device}" for device in distinct)
        raise ValueError(
            f"the tensors of a call must be on one device, but these are on {' and '.join(names)}; "
            "move them together, as with torch's .to(device)"
        )
    device = distinct.pop() if distinct else _current_gpu()
    return Place(None, SM_90A) if device is None else gpu_place(device)


@cache
def gpu_place(device: int) -> Place:
    """Return a GPU's place, with the target that has all of its instructions."""
    major, minor = (
        driver.device_attribute(device, f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR")
    )
    try:
        return Place(device, Target.parse(str(Target.best_for(10 * major + minor))))
    except ValueError as error:
        raise ValueError(f"cuda:{device} is not supported: {error}") from None


def _current_gpu() -> int | None:
    if not driver.gpu_count():
        return None
    device = current_device()
    return (driver.context_device() or 0) if device is None else device
