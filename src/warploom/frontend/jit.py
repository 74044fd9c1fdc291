"""`cute.jit` and `cute.compile`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping
from types import MethodType
from typing import Any, NamedTuple, TypeVar, overload

from .. import ir, runtime
from ..errors import CompileError, PerformanceWarning
from ..layout import Shape
from ..locations import hide_library_frames, hiding_library_frames, warn_at
from ..runtime import simulation
from ..runtime.plan_cache import PlanCache
from .calling.arguments import Binding, Spec, constants_of, spec_of
from .calling.calls import Calls, Miss
from .calling.decorated import Decorated
from .calling.options import Option, Options, parse_options
from .compiled import CompiledFunction
from .dumping import dump
from .hints import Constexpr
from .watching import LOST, Guard, Recorder

F = TypeVar("F", bound=Callable[..., Any])
_REMEMBERED_TRACES = 128
_TOLERATED_TRACES = 16  # In a row, that each change what they read. Caches fill in a few.


class WatchedFunction(CompiledFunction):
    """The trace of a direct call. Its guard is over all that it read, not only its arguments."""

    def _recorder(self, function: Decorated) -> Recorder:
        recorder = Recorder(is_ambient=True)
        recorder.add(function)
        for spec in self._specs.values():
            for constant in constants_of(spec):
                recorder.add_argument(constant.value)
        for parameter in function.signature.parameters.values():
            if not runtime.is_array(parameter.default):
                recorder.add(parameter.default)  # A call that leaves it out has no key for it.
        return recorder


class _Traced(NamedTuple):
    compiled: CompiledFunction
    guard: Guard  # Over all that the trace read.
    wasted: int  # How many traces in a row, up to this one, could not be reused even at once.


class JitFunction(Decorated):
    """Inside traced code, a function that is inlined. From Python, host code that is compiled."""

    def __init__(self, function: Callable[..., Any], preprocess: bool = True) -> None:
        super().__init__(function, preprocess)
        self._traces = PlanCache(_REMEMBERED_TRACES)
        self._calls = Calls()
        self._has_warned = False

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        is_option = "no_cache" in kwargs and "no_cache" not in self.signature.parameters
        if is_option and kwargs.pop("no_cache"):
            self._traces.clear()
            self._calls.forget()
        if ir.active():
            if kwargs and not self._takes_loc:
                kwargs.pop("loc", None)
                kwargs.pop("ip", None)
            return self.body(*args, **kwargs)
        try:
            if simulation() is not None:
                return self._call_anew(None, args, kwargs)
            key = self._calls.repeat(args, kwargs)
            return None if key is None else self._call_anew(key, args, kwargs)
        except BaseException as error:
            hide_library_frames(error)
            raise

    def _call_anew(self, key: Hashable, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments = self._match(args, kwargs)
        compiled, guard, _ = self._traced_for(arguments)
        return compiled._run(arguments, Miss(self._calls, key, args, kwargs, self._match, guard))

    def _match(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Mapping[str, Any]:
        return self.bind(args, kwargs).arguments

    @functools.cached_property
    def _takes_loc(self) -> bool:
        parameters = self.signature.parameters
        return "loc" in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())

    def specialise(
        self, arguments: Mapping[str, Any], constants: Iterable[str] = ()
    ) -> tuple[dict[str, Spec], runtime.Device]:
        """Return what would be compiled in for some arguments, and where they would run."""
        hints = self.annotations | dict.fromkeys(constants, Constexpr)
        specs = {name: spec_of(value, hints[name]) for name, value in arguments.items()}
        binding = Binding(is_compiling=True)
        for name, spec in specs.items():
            spec.bind(arguments[name], name, binding)
        return specs, runtime.choose_device(binding.devices)

    def _traced_for(self, arguments: Mapping[str, Any]) -> _Traced:
        # A direct call can always be traced again, so it may as well know a shape of ints.
        fixed = [name for name, hint in self.annotations.items() if hint is Shape]
        specs, device = self.specialise(arguments, [n for n in fixed if _is_ints(arguments[n])])
        key = (device, *specs.values())
        traced: _Traced | None = self._traces.get(key)
        if traced is not None and traced.guard.holds():
            return traced
        options = parse_options("")
        compiled = WatchedFunction(self, specs, options.target or device.target, options)
        dump(compiled, options)
        guard = compiled._guard
        wasted = 0 if guard.holds() else 1 + (traced.wasted if traced else 0)
        traced = _Traced(compiled, guard, wasted)
        self._traces.put(key, traced)
        self._warn_of_tracing(traced)
        return traced

    def _warn_of_tracing(self, traced: _Traced) -> None:
        """Say, once, why every call is traced. The first trace may only be filling a cache."""
        unwatched = traced.guard.unwatched
        if self._has_warned or unwatched is LOST:
            return
        if unwatched and traced.wasted > 1:
            cause, location = f"uses {unwatched.name}, which can't be watched", unwatched.location
        elif traced.wasted > _TOLERATED_TRACES:
            names = ", ".join(dict.fromkeys(traced.guard.changed()))
            cause, location = f"changes what it reads ({names})", None
        else:
            return
        self._has_warned = True
        text = (
            f"`{self.__name__}` is traced again at every call, since it {cause}. Do that outside "
            "the function and pass the result as an argument, or compile it once with cute.compile"
        )
        warn_at(location or self.location, text, PerformanceWarning)


def _is_ints(value: Any) -> bool:
    return all(map(_is_ints, value)) if type(value) is tuple else type(value) is int


@overload
def jit(function: F, /) -> F: ...
@overload
def jit(*, preprocess: bool = True, preprocessor: bool = True) -> Callable[[F], F]: ...
def jit(function: Any = None, /, *, preprocess: bool = True, preprocessor: bool = True) -> Any:
    """Mark a function as traced: host code that launches kernels, or a helper of a kernel.

    Called from Python, it is compiled for its arguments and run. It is traced again only when
    their types, static shapes or constants change, or anything else that it has read, or when the
    call says `no_cache=True`. If it reads what can't be watched, such as the time or a file, every
    call traces it.
    With `preprocess=False` its control flow is plain Python's, and so must be static.
    `preprocessor` is another name for that.
    """
    preprocess = preprocess and preprocessor
    if function is None:
        return lambda function: JitFunction(function, preprocess)
    return JitFunction(function, preprocess)


class Compiler:
    """`cute.compile(function, *arguments, options="")` returns a `CompiledFunction`.

    The arguments are examples, and may be fake tensors. `options` is a string of flags such as
    "--gpu-arch sm_90a --keep-ptx"; `cute.compile[KeepPTX](...)` says the same.
    """

    def __init__(self, flags: str = "") -> None:
        self._flags = flags

    def __getitem__(self, options: Any) -> Compiler:
        chosen = options if isinstance(options, tuple) else (options,)
        given = [option() if isinstance(option, type) else option for option in chosen]
        if not all(isinstance(option, Option) for option in given):
            raise TypeError(f"cute.compile[...] takes options such as KeepPTX, not {options!r}")
        return Compiler(" ".join([self._flags, *map(str, given)]))

    @hiding_library_frames
    def __call__(
        self, function: Any, /, *args: Any, options: str = "", **kwargs: Any
    ) -> CompiledFunction:
        parsed = parse_options(f"{self._flags} {options or ''}")
        jitted, fixed = _unwrap(function)
        specs, device = jitted.specialise(jitted.bind((*fixed, *args), kwargs).arguments)
        compiled = CompiledFunction(
            jitted, specs, parsed.target or device.target, parsed, len(fixed)
        )
        dump(compiled, parsed)
        if compiled.target == device.target:
            compiled.build(device)
        return compiled


def trace_for(
    target: ir.Target, function: Any, arguments: Mapping[str, Any], options: Options | None = None
) -> CompiledFunction:
    """Do as `cute.compile` does for a target, but touch no device and compile no kernel yet."""
    jitted, fixed = _unwrap(function)
    bound = jitted.bind(fixed, dict(arguments)).arguments
    specs = {name: spec_of(value, jitted.annotations[name]) for name, value in bound.items()}
    return CompiledFunction(jitted, specs, target, options or parse_options(""), len(fixed))


def _unwrap(function: Any) -> tuple[JitFunction, tuple[Any, ...]]:
    """Return the `jit` function behind a callable, and the arguments that are bound to it."""
    if isinstance(function, JitFunction):
        return function, ()
    if isinstance(function, Decorated):
        raise CompileError(
            f"`{function.__name__}` is a kernel, and cute.compile takes host code",
            "compile a @cute.jit function that launches it",
        )
    if isinstance(function, MethodType):
        return _unwrap(function.__func__)[0], (function.__self__,)
    if not callable(function):
        raise TypeError(
            f"cute.compile takes a function, not {type(function).__name__}; "
            "write cute.compile(function, a, b), without calling it"
        )
    if isinstance(function.__call__, MethodType):
        return _unwrap(function.__call__)
    return JitFunction(function), ()


compile = Compiler()
