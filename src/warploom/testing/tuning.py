"""Choosing a kernel's constants by timing every combination of them."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

from .. import environment, ir, runtime
from ..errors import CompileError
from ..frontend.calling.constants import static_key
from ..frontend.jit import JitFunction
from .benchmarking import JitArguments, device_of, stream_of
from .checking import CantImplementError
from .timing import measure

Configuration = dict[str, Any]

# How a kernel says that a configuration does not suit it. What the simulator finds is no refusal.
_REFUSALS = (CantImplementError, CompileError, ValueError, TypeError, NotImplementedError)

_log = logging.getLogger(__name__)
if environment.logs_autotuning():
    _log.addHandler(logging.StreamHandler())
    _log.setLevel(logging.INFO)


def tune(
    func: Callable[..., Callable[[], Any]],
    params_dict: Mapping[str, Sequence[Any]] | None = None,
    kernel_arguments: JitArguments | None = None,
    warmup_iterations: int = 10,
    iterations: int = 100,
    stream: Any = None,
) -> Configuration:
    """Return the fastest combination of the values in `params_dict`.

    `func` takes the arguments, and a combination as keywords, and returns what is to be timed.
    A combination that it refuses, or that doesn't compile, is skipped. The simulator runs each
    once, and the first is chosen.
    """
    arguments, choices = kernel_arguments or JitArguments(), params_dict or {}
    device, handle = device_of(arguments), stream_of(arguments, stream)
    timed: list[tuple[float, Configuration]] = []
    refusals: list[Exception] = []
    for values in itertools.product(*choices.values()):
        configuration = dict(zip(choices, values))
        try:
            call = func(*arguments.args, **arguments.kwargs | configuration)
            if device is not None:
                call()  # This may be when it is compiled.
            microseconds = measure([call], device, handle, warmup_iterations, iterations)
        except _REFUSALS as refusal:
            _log.info("%s is skipped: %s", configuration, refusal)
            refusal.add_note(f"with {configuration}")
            refusals.append(refusal)
        else:
            _log.info("%s takes %.3f us", configuration, microseconds)
            timed.append((0.0 if device is None else microseconds, configuration))
    if not timed:
        cause = refusals[0] if refusals else None
        raise ValueError(f"none of the {len(refusals)} configurations can be run") from cause
    best = min(timed, key=lambda result: result[0])[1]
    _log.info("%s is chosen", best)
    return best


def autotune_jit(
    params_dict: Mapping[str, Sequence[Any]] | None = None,
    update_on_change: Sequence[str] | None = None,
    warmup_iterations: int = 10,
    iterations: int = 100,
) -> Callable[[Any], Any]:
    """Return a decorator for a `jit` function, which has `tune` choose some of its arguments.

    That is done at the first call, and whenever those in `update_on_change` have new values (for
    a tensor, a new type or layout). Tuning runs the function many times on the call's own
    tensors. An argument that the caller gives is not tuned.
    """
    timing = {"warmup_iterations": warmup_iterations, "iterations": iterations}
    return lambda function: _Autotuned(function, params_dict or {}, update_on_change or (), timing)


class _Autotuned(JitFunction):
    def __init__(
        self,
        function: Any,
        choices: Mapping[str, Sequence[Any]],
        watched: Sequence[str],
        timing: dict[str, int],
    ) -> None:
        super().__init__(function, getattr(function, "_lines", True) != [])
        self._choices, self._watched, self._timing = choices, watched, timing
        self._best: dict[Hashable, Configuration] = {}
        for name in (*choices, *watched):
            if name not in self.signature.parameters:
                raise ValueError(f"`{self.__name__}` has no parameter `{name}` to tune by")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        run = super().__call__
        if ir.active():
            return run(*args, **kwargs)
        given = self.signature.bind_partial(*args, **kwargs).arguments
        choices = {name: values for name, values in self._choices.items() if name not in given}
        fixed = [name for name in given if name in self._choices or name == "self"]
        key = tuple([(name, _summary(given.get(name))) for name in (*self._watched, *fixed)])
        if key not in self._best:
            self._best[key] = tune(
                lambda *args, **kwargs: partial(run, *args, **kwargs),
                choices,
                JitArguments(*args, **kwargs),
                **self._timing,
            )
        return run(*args, **kwargs, **self._best[key])


def _summary(value: Any) -> Any:
    if runtime.is_array(value):
        view = runtime.describe(value)
        return view.dtype, view.shape, view.strides
    if hasattr(value, "element_type"):
        return value.element_type, value.shape, value.stride
    return static_key(value)
