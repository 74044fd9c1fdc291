"""`cute.jit` and `cute.compile`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping
from types import MethodType
from typing import Any, NamedTuple, TypeVar, overload

from .. import ir, runtime
from ..errors import CompileError, hide_library_frames, hiding_library_frames
from ..layout import Shape
from ..runtime import simulation
from .arguments import Binding, Spec, constants_of, spec_of
from .compiled import CompiledFunction, Repeat, remember
from .decorated import Decorated
from .guard import Guard
from .hints import Constexpr
from .options import Option, parse_options
from .snapshot import Snapshot
from .tokens import known_by_identity, tokens

F = TypeVar("F", bound=Callable[..., Any])
_REMEMBERED_TRACES = 128


class _Traced(NamedTuple):
    compiled: CompiledFunction
    guard: Guard  # Over the globals, closures and objects that the trace could have read.


class JitFunction(Decorated):
    """Inside traced code, a function that is inlined. From Python, host code that is compiled."""

    def __init__(self, function: Callable[..., Any], preprocess: bool = True) -> None:
        super().__init__(function, preprocess)
        self._traces: dict[Hashable, _Traced] = {}
        self._replays: dict[Hashable, tuple[Repeat, Guard, list[Any]]] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        is_option = "no_cache" in kwargs and "no_cache" not in self.signature.parameters
        if is_option and kwargs.pop("no_cache"):
            self._traces.clear()
            self._replays.clear()
        if ir.active():
            if kwargs and not self._takes_loc:
                kwargs.pop("loc", None)
                kwargs.pop("ip", None)
            return self.body(*args, **kwargs)
        try:
            key = (tokens(args), *kwargs, tokens(kwargs.values())) if kwargs else tokens(args)
            known = self._replays.get(key)
            if known is not None and simulation() is None and known[1].holds():
                return known[0](args, kwargs)
            return self._call_anew(key, args, kwargs)
        except BaseException as error:
            hide_library_frames(error)
            raise

    def _call_anew(self, key: Hashable, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments = self.bind(args, kwargs).arguments
        compiled, guard = self._traced_for(arguments)
        result, replay = compiled.run(arguments)
        if replay is not None:
            kept = list(known_by_identity((*args, *kwargs.values())))
            remember(
                self._replays,
                key,
                (compiled._marking(replay, arguments, args, kwargs), guard, kept),
            )
        return result

    @functools.cached_property
    def _takes_loc(self) -> bool:
        parameters = self.signature.parameters
        return "loc" in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())

    def specialise(
        self, arguments: Mapping[str, Any], constants: Iterable[str] = ()
    ) -> tuple[dict[str, Spec], runtime.Place]:
        """Return what would be compiled in for some arguments, and where they would run."""
        hints = self.annotations | dict.fromkeys(constants, Constexpr)
        specs = {name: spec_of(value, hints[name]) for name, value in arguments.items()}
        binding = Binding(is_compiling=True)
        for name, spec in specs.items():
            spec.bind(arguments[name], name, binding)
        return specs, runtime.choose_place(binding.devices)

    def _traced_for(self, arguments: Mapping[str, Any]) -> _Traced:
        # A direct call can always be traced again, so it may as well know a shape of ints.
        fixed = [name for name, hint in self.annotations.items() if hint is Shape]
        specs, place = self.specialise(arguments, [n for n in fixed if _is_ints(arguments[n])])
        key = (place.target, *specs.values())
        traced = self._traces.get(key)
        if traced is None or not traced.guard.holds():
            compiled = CompiledFunction(self, specs, place.target, parse_options(""))
            constants = [part.value for spec in specs.values() for part in constants_of(spec)]
            roots = [((), root) for root in (self._traced_function, *constants)]
            traced = _Traced(compiled, Guard(Snapshot(roots)))
            remember(self._traces, key, traced, _REMEMBERED_TRACES)
        return traced


def _is_ints(value: Any) -> bool:
    return all(map(_is_ints, value)) if type(value) is tuple else type(value) is int


@overload
def jit(function: F, /) -> F: ...
@overload
def jit(*, preprocess: bool = True) -> Callable[[F], F]: ...
def jit(function: Any = None, /, *, preprocess: bool = True) -> Any:
    """Mark a function as traced: host code that launches kernels, or a helper of a kernel.

    Called from Python, it is compiled for its arguments and run. It is traced again only when
    their types, static shapes or constants change, or anything else that it can read, or when the
    call says `no_cache=True`.
    With `preprocess=False` its control flow is plain Python's, and so must be static.
    """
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
        specs, place = jitted.specialise(jitted.bind((*fixed, *args), kwargs).arguments)
        compiled = CompiledFunction(
            jitted, specs, parsed.target or place.target, parsed, len(fixed)
        )
        if compiled.target == place.target:
            compiled.build(place)
        return compiled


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
