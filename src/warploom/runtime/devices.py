"""Where a call runs: the data chooses."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from .. import environment
from ..ir import SM_90A, Target
from . import driver
from .frameworks.pytorch import current_device
from .settings import simulation


class Device(NamedTuple):
    """A GPU by its ordinal, or the simulator if that is None, and the target to trace for."""

    ordinal: int | None
    target: Target

    def __str__(self) -> str:
        where = "the simulator" if self.ordinal is None else f"cuda:{self.ordinal}"
        return f"{where} ({self.target})"


def choose_device(devices: Iterable[int | None]) -> Device:
    """Return the device for a call whose tensors are on these devices; None is the host."""
    setting = simulation()
    if setting is not None:
        return Device(None, setting.target)
    distinct = set(devices)
    if len(distinct) > 1:
        names = sorted("the host" if ordinal is None else f"cuda:{ordinal}" for ordinal in distinct)
        raise ValueError(
            f"the tensors of a call must be on one device, but these are on {' and '.join(names)}; "
            "move them together, as with torch's .to(device)"
        )
    ordinal = distinct.pop() if distinct else _current_gpu()
    if ordinal is None:
        return Device(None, target_from_environment() or SM_90A)
    return gpu_device(ordinal)


def target_from_environment() -> Target | None:
    """Return the target in `CUTE_DSL_ARCH`, if that is set. Its "sm_" may be left out."""
    name = environment.arch()
    try:
        return Target.parse(f"sm_{name}" if name[:1].isdigit() else name) if name else None
    except ValueError as error:
        raise ValueError(f"CUTE_DSL_ARCH: {error}") from None


@cache
def gpu_device(ordinal: int) -> Device:
    """Return a GPU as a `Device`, with the target that has all of its instructions."""
    major, minor = (
        driver.device_attribute(ordinal, f"COMPUTE_CAPABILITY_{part}")
        for part in ("MAJOR", "MINOR")
    )
    try:
        return Device(ordinal, Target.parse(str(Target.best_for(10 * major + minor))))
    except ValueError as error:
        raise ValueError(f"cuda:{ordinal} is not supported: {error}") from None


def _current_gpu() -> int | None:
    if not driver.gpu_count():
        return None
    ordinal = current_device()
    return (driver.context_device() or 0) if ordinal is None else ordinal
