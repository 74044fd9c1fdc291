"""Programmatic dependent launch, for kernels that also run on GPUs that lack it."""

from __future__ import annotations

from warploom import cute, ir


def traced_target() -> ir.Target:
    """Return the architecture that is being compiled for."""
    return ir.current("a kernel").function.target


def has_pdl() -> bool:
    """Whether the target can launch a kernel before the one ahead of it has ended."""
    return traced_target().capability >= 90


def follow_previous_kernel() -> None:
    """Wait for the kernel ahead, and let the next one start. It goes with `use_pdl=has_pdl()`."""
    if has_pdl():
        cute.arch.griddepcontrol_wait()
        cute.arch.griddepcontrol_launch_dependents()
