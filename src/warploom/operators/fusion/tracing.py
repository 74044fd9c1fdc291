"""Runs an epilogue's function, and turns what it did into a program.

The function runs at every call, so whatever it reads is current. That takes a few microseconds,
since all that follows from its terms is remembered.
"""

from __future__ import annotations

import ast
import builtins
import inspect
import textwrap
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple, TypeAlias

from ...kernels.fusion.program import ACCUM, RESULT
from . import activation
from .expression import Expression, Term, term, term_of
from .returned import returned_names
from .traced import TracedEpilogue, from_terms

#: A function, its source, or what has been traced of one.
Epilogue: TypeAlias = Callable[..., Any] | str | TracedEpilogue

_BUILTINS = vars(builtins) | {name: getattr(activation, name) for name in activation.__all__}
_HINT = "for a function `f` of one value, pass `lambda accum: f(accum)`"
_ACTIVATIONS = frozenset(getattr(activation, name) for name in activation.__all__)


class _Code(NamedTuple):
    """What a function's code says, whatever its closure, globals and defaults are."""

    inputs: tuple[Term, ...] | None  # None unless all are positional, and `accum` is the first.
    names: tuple[str, ...]  # The parameters after the first.
    returned: tuple[str, ...] | None
    vocabulary: frozenset[str]  # The activations that it may mean to use without an import.


def trace(epilogue: Epilogue) -> tuple[TracedEpilogue, dict[str, Any]]:
    """Return what an epilogue computes now, and its parameters' defaults.

    The numbers that it reads from anywhere but its parameters are constants. A function of
    `activation`, such as `relu`, is applied to `accum`.
    """
    if type(epilogue) is FunctionType and not epilogue.__dict__:
        code = _read(epilogue.__code__)
        if code.inputs is not None:  # As below, without the cost of `inspect`.
            function = _with_vocabulary(epilogue) if code.vocabulary else epilogue
            returned = function(*map(Expression, code.inputs))
            held = epilogue.__defaults__
            defaults = dict(zip(reversed(code.names), reversed(held))) if held else {}
            return _traced(code.names, returned, code.returned), defaults
        if epilogue in _ACTIVATIONS:
            return trace(lambda accum: epilogue(accum))
    elif isinstance(epilogue, TracedEpilogue):
        return epilogue, {}
    elif isinstance(epilogue, str):
        return trace(_defined_by(epilogue))
    elif not callable(epilogue):
        raise TypeError(f"an epilogue is a function or its source, not {type(epilogue).__name__}")
    prepared, plain = _prepared(epilogue)
    parameters = _parameters_of(prepared)
    values = {name: Expression(term("input", (), (name, None))) for name in parameters}
    by_position = [name for name, p in parameters.items() if p.kind is p.POSITIONAL_ONLY]
    returned = prepared(*[values.pop(name) for name in by_position], **values)
    defaults = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
    return _traced(tuple(parameters)[1:], returned, _read(plain.__code__).returned), defaults


@lru_cache(maxsize=1024)
def _read(code: CodeType) -> _Code:
    names = code.co_varnames[: code.co_argcount]
    is_variadic = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    is_plain = names[:1] == (ACCUM,) and not (is_variadic or code.co_kwonlyargcount)
    inner = [_read(x).vocabulary for x in code.co_consts if isinstance(x, CodeType)]
    return _Code(
        tuple([term("input", (), (name, None)) for name in names]) if is_plain else None,
        names[1:],
        returned_names(code),
        frozenset(code.co_names).intersection(activation.__all__).union(*inner),
    )


@lru_cache(maxsize=256)
def _defined_by(source: str) -> Any:
    module = ast.parse(textwrap.dedent(source).strip(), "<epilogue>")
    if len(module.body) != 1 or not isinstance(module.body[0], ast.FunctionDef):
        raise ValueError("the source of an epilogue must be one `def`, and nothing else")
    namespace: dict[str, Any] = {"__builtins__": _BUILTINS}
    exec(compile(module, "<epilogue>", "exec"), namespace)
    return namespace[module.body[0].name]


def _parameters_of(function: Any) -> Mapping[str, inspect.Parameter]:
    """Return the parameters that an epilogue takes operands for, of which the first is `accum`."""
    parameters = dict(inspect.signature(function).parameters)
    if isinstance(function, partial):  # What it has bound is constant.
        parameters = {name: p for name, p in parameters.items() if name not in function.keywords}
    if next(iter(parameters), None) != ACCUM:
        raise ValueError(
            f"the first parameter of an epilogue must be `{ACCUM}`, the GEMM's result, but its "
            f"parameters are ({', '.join(parameters)}); {_HINT}"
        )
    for parameter in parameters.values():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise ValueError(f"each parameter of an epilogue needs a name, unlike `{parameter}`")
    return parameters


def _with_vocabulary(function: FunctionType) -> FunctionType:
    """Return the function, or if it needs them a copy whose builtins include the activations."""
    if function.__globals__.keys() >= _read(function.__code__).vocabulary:
        return function
    namespace = function.__globals__ | {"__builtins__": _BUILTINS}
    copy = FunctionType(
        function.__code__, namespace, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__, copy.__dict__ = function.__kwdefaults__, function.__dict__
    return copy


def with_vocabulary(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return any Python callable as one that can use the activations without an import."""
    prepared: Callable[..., Any] = _prepared(function)[0]
    return prepared


def _prepared(function: Any) -> tuple[Any, FunctionType]:
    """Return any callable with the vocabulary, and the Python function that names its outputs."""
    if isinstance(function, FunctionType):
        return _with_vocabulary(function), inspect.unwrap(function)
    if isinstance(function, partial):
        inner, plain = _prepared(function.func)
        return partial(inner, *function.args, **function.keywords), plain
    method = function if isinstance(function, MethodType) else function.__call__
    if not isinstance(method, MethodType):
        raise TypeError(f"an epilogue must be written in Python, unlike {function!r}; {_HINT}")
    inner, plain = _prepared(method.__func__)
    return MethodType(inner, method.__self__), plain


def _traced(
    inputs: tuple[str, ...], returned: Any, names: tuple[str, ...] | None
) -> TracedEpilogue:
    if type(returned) is Expression and names is not None and len(names) == 1:
        return _remembered(inputs, names, term_of(returned))
    if returned is None:
        raise ValueError(f"an epilogue must return `{RESULT}`, the result, but returns nothing")
    if isinstance(returned, Mapping):
        return _remembered(inputs, tuple(returned), *map(term_of, returned.values()))
    values = returned if isinstance(returned, tuple | list) else (returned,)
    if names is None or not len(set(names)) == len(names) == len(values):
        raise ValueError(
            "an epilogue's outputs take their names from its `return`, so that must list "
            "different variables, as in `return D, F`, or give a dict"
        )
    return _remembered(inputs, names, *map(term_of, values))


@lru_cache(maxsize=1024)
def _remembered(inputs: tuple[str, ...], names: tuple[str, ...], *terms: Term) -> TracedEpilogue:
    return from_terms(inputs, dict(zip(names, terms)))
