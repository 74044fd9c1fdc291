"""What `jax.export` must be told."""

from __future__ import annotations

from jax.export import DisabledSafetyCheck

from .execution import CAPTURABLE, UNCAPTURABLE


def get_export_disabled_safety_checks() -> list[DisabledSafetyCheck]:
    """Return the `disabled_checks` with which `jax.export` accepts warploom's custom calls.

    The process that runs the exported function must import `warploom.jax`.
    """
    return [DisabledSafetyCheck.custom_call(target) for target in (CAPTURABLE, UNCAPTURABLE)]
