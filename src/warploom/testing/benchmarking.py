"""CUTLASS's interface to the timer: `benchmark` and its arguments."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from .. import runtime
from ..cute.runtime import Tensor
from ..errors import warn_ignored
from .timing import measure

_L2_MULTIPLE = 3  # The workspaces together are this many times the size of the cache.


class JitArguments:
    """The arguments of one call."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.args, self.kwargs = args, kwargs
        self.references: list[Any] = []

    def add_to_scope(self, references: Any) -> None:
        """Keep alive some objects whose memory the arguments refer to by its address."""
        self.references.append(references)

    def __iter__(self) -> Iterator[Any]:
        return iter((*self.args, *self.kwargs.values()))


def benchmark(
    callable: Callable[..., Any],
    *,
    warmup_iterations: int = 10,
    iterations: int = 100,
    stream: Any = None,
    kernel_arguments: JitArguments | None = None,
    workspace_generator: Callable[[], JitArguments] | None = None,
    workspace_count: int = 1,
    use_cuda_graphs: bool = False,
    use_cupti: bool = False,
    nvtx_tag: str | None = None,
) -> float:
    """Return the mean time of a call on the GPU, in microseconds.

    The arguments are `kernel_arguments`, or else `workspace_count` sets from `workspace_generator`
    in turn, so that none is in the cache. `stream` is the one that the calls launch on, by default
    the one among their arguments or else the current one. `use_cuda_graphs` leaves out the host's
    time. `use_cupti` and `nvtx_tag` are ignored: the time is always that between two events.

    On the simulator there is one call, and a warning that its time means nothing.
    """
    if iterations < 1 or warmup_iterations < 0 or workspace_count < 1:
        raise ValueError("a benchmark needs at least one iteration and one workspace")
    if kernel_arguments is not None and workspace_generator is not None:
        raise ValueError("give `kernel_arguments` or `workspace_generator`, but not both")
    if workspace_generator is None and workspace_count > 1:
        raise ValueError(f"{workspace_count} workspaces need a `workspace_generator`")
    if use_cupti:
        warn_ignored("`use_cupti`", "the time is between two events, and includes gaps")
    generate = workspace_generator or (lambda: kernel_arguments or JitArguments())
    first = _checked(generate())
    device = device_of(first)
    workspaces = [first]
    if device is not None:
        workspaces += [_checked(generate()) for _ in range(workspace_count - 1)]
    calls = [partial(callable, *given.args, **given.kwargs) for given in workspaces]
    handle = stream_of(first, stream)
    return measure(calls, device, handle, warmup_iterations, iterations, use_cuda_graphs)


def get_workspace_count(one_workspace_bytes: int, warmup_iterations: int, iterations: int) -> int:
    """Return how many sets of arguments it takes for each call to find none of its own in L2."""
    cache_bytes = runtime.device_properties(runtime.choose_device(())).l2_bytes
    enough = _L2_MULTIPLE * cache_bytes // max(one_workspace_bytes, 1) + 1
    return max(min(enough, warmup_iterations + iterations), 1)


def _checked(arguments: object) -> JitArguments:
    if not isinstance(arguments, JitArguments):
        raise TypeError(f"the arguments must be a JitArguments, not {type(arguments).__name__}")
    return arguments


def device_of(arguments: JitArguments) -> int | None:
    """Return the GPU that a call with some arguments runs on, or None for the simulator."""
    views = [
        x.view if isinstance(x, Tensor) else runtime.describe(x)
        for x in arguments
        if isinstance(x, Tensor) or runtime.is_array(x)
    ]
    gpus = [view.device for view in views if view.device is not None]
    return runtime.choose_device(gpus[:1] or [view.device for view in views]).ordinal


def stream_of(arguments: JitArguments, stream: Any) -> int | None:
    """Return the stream to time a call on, or None for the current one."""
    passed = [runtime.stream_handle(x) for x in arguments if runtime.is_stream(x)]
    if stream is None:
        return passed[0] if passed else None
    handle = runtime.stream_handle(stream)
    if passed and handle not in passed:
        raise ValueError("`stream` is not the stream among the arguments, so it would time nothing")
    return handle
