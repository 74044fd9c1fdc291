"""The device at hand, and its streams."""

from __future__ import annotations

from typing import Any

from ... import environment, runtime
from ...runtime.streams import driver_stream
from ..arch import TargetSm
from ..status import Status

__all__ = ["device_or_env_supports", "device_or_env_target_sm", "to_cuda_stream"]


def device_or_env_target_sm() -> TargetSm:
    """Return the target in `CUTE_DSL_ARCH`, or else that of the current GPU or the simulator."""
    return TargetSm(environment.arch() or str(runtime.choose_device([]).target))


def device_or_env_supports(target: TargetSm | str) -> Status:
    """Return whether operators for `target` can be compiled for `device_or_env_target_sm()`."""
    present = device_or_env_target_sm()
    if present.supports_operators_from(target):
        return Status.success()
    return Status.fail(f"code for sm_{TargetSm.ensure(target)} can't run on sm_{present}")


def to_cuda_stream(stream: Any) -> Any:
    """Return any library's stream, or its handle, as a `CUstream`. None is the current stream."""
    if stream is None:
        stream = runtime.current_stream(runtime.choose_device([]).ordinal or 0)
    return driver_stream(runtime.stream_handle(stream))
