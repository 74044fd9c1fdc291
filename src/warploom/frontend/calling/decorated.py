"""What `jit` and `kernel` functions share."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from functools import cached_property
from operator import is_
from types import FunctionType, MethodType
from typing import Any

from ...locations import Location
from .. import hints
from ..control.slots import TracedFunction
from ..control.source import traceable
from ..control.versions import source_lines
from ..hints import Constexpr


class Decorated(TracedFunction):
    """A Python function that is traced. Its source is rewritten when it is first needed."""

    is_kernel = False
    __name__: str

    def __init__(self, function: Callable[..., Any], preprocess: bool = True) -> None:
        if isinstance(function, staticmethod):
            raise TypeError("put @staticmethod above the @cute decorator, not below it")
        if isinstance(function, Decorated):
            function = function._traced_function
        if not isinstance(function, FunctionType):
            raise TypeError(f"only a function can be decorated, not {type(function).__name__}")
        functools.update_wrapper(self, function)  # type: ignore[arg-type]
        self._traced_function = function
        self.symbol = self.__name__
        self._lines = source_lines(function) if preprocess else []
        self._parts = function.__code__, function.__defaults__, function.__kwdefaults__
        self._body: FunctionType | None = None

    def __repr__(self) -> str:
        kind = "kernel" if self.is_kernel else "jit"
        return f"<{kind} function {self._traced_function.__qualname__}>"

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)  # type: ignore[arg-type]

    def set_name_prefix(
        self, prefix: str, *, remove_cutlass_symbol: bool = False, keep_mangled_name: bool = True
    ) -> None:
        """Begin the symbol, which profilers show, with `prefix`; or make that the whole of it.

        `remove_cutlass_symbol` changes nothing, since no symbol has that part.
        """
        own = self.__name__ if keep_mangled_name or not prefix else ""
        self.symbol = "_".join(filter(None, (prefix, own)))

    @property
    def body(self) -> FunctionType:
        """The function that runs while tracing."""
        self._notice_patches()
        if self._body is None:
            self._body = traceable(self._traced_function, self._lines, self.is_kernel)
        return self._body

    def _notice_patches(self) -> None:
        """Reloaders replace a function's code and defaults in place."""
        function = self._traced_function
        parts = function.__code__, function.__defaults__, function.__kwdefaults__
        if all(map(is_, parts, self._parts)):
            return
        if self._lines and function.__code__ is not self._parts[0]:
            self._lines = source_lines(function)
        self._parts, self._body = parts, None
        for name in ("signature", "annotations"):
            vars(self).pop(name, None)

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self._traced_function)

    @cached_property
    def annotations(self) -> dict[str, Any]:
        """Each parameter's annotation. `self` and `cls` count as Constexpr."""
        namespace = inspect.unwrap(self._traced_function).__globals__
        parameters = self.signature.parameters
        found = {n: hints.resolve(p.annotation, namespace) for n, p in parameters.items()}
        if (first := next(iter(found), None)) in ("self", "cls"):
            found[first] = Constexpr
        return found

    @property
    def location(self) -> Location:
        code = self._traced_function.__code__
        return Location(code, code.co_firstlineno, -1)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> inspect.BoundArguments:
        """Match arguments to parameters, filling in the defaults."""
        self._notice_patches()
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.__name__}(): {error}") from None
        bound.apply_defaults()
        return bound
