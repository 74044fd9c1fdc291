"""Asking for the simulator, and setting its options."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

from ..ir import Target
from .frameworks.jax import traced_anew

if TYPE_CHECKING:
    from ..machine import Options


class Simulation(NamedTuple):
    """The architecture that is simulated, and how."""

    target: Target
    options: Options


_active: ContextVar[Simulation | None] = ContextVar("simulation", default=None)
_default: Simulation | None = None


@contextmanager
def simulate(arch: str = "sm_90a", **options: Any) -> Iterator[Simulation]:
    """Run this thread's kernels on the simulator for the duration, wherever their data is.

    CUDA tensors are copied to the host, and back once the call has succeeded. The options are
    those of `simulator.Options`, such as `seed`, `check` and `allow`.
    """
    setting = Simulation(Target.parse(arch), _options(**options))
    with simulating(setting), traced_anew(setting):
        yield setting


@contextmanager
def simulating(setting: Simulation) -> Iterator[None]:
    """Put the settings of a `simulate` in force in this thread, for the duration."""
    token = _active.set(setting)
    try:
        yield
    finally:
        _active.reset(token)


def is_simulation_local() -> bool:
    """Whether the settings in force are this thread's own."""
    return _active.get() is not None


def simulate_by_default(arch: str | None = "sm_90a", **options: Any) -> None:
    """Act in every thread as if inside `simulate`, from now on. An `arch` of None ends that."""
    global _default
    _default = None if arch is None else Simulation(Target.parse(arch), _options(**options))


def simulation() -> Simulation | None:
    """Return the simulation that has been asked for, if any."""
    return _active.get() or _default


def simulator_options() -> Options:
    """Return the options in force, which host tensors get even if nothing was asked for."""
    setting = simulation()
    return setting.options if setting else _options()


def _options(**options: Any) -> Options:
    from ..machine import Options  # A program that only launches on a GPU never loads the machine.

    return Options(**options)
