"""Calls an epilogue's function once, and turns what it did into a program."""

from __future__ import annotations

import ast
import builtins
import inspect
import textwrap
from collections.abc import Mapping
from functools import lru_cache, partial
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from ...kernels.fusion.program import RESULT, SUMS, Node, Output, Program, Reduction
from . import activation
from .expression import Expression, as_expression, half_of, halves_of_sums, parts_of
from .returned import returned_names

_REDUCTIONS = ("sum", "max", "min")
_BUILTINS = vars(builtins) | {name: getattr(activation, name) for name in activation.__all__}


class TracedEpilogue(NamedTuple):
    """What a function computes. It is equal for functions that compute alike, and is hashable.

    The program's reductions keep nothing yet: `reduced_modes` has each one's `dim`, by output.
    """

    program: Program
    inputs: tuple[str, ...]  # The parameters but `accum`.
    outputs: tuple[str, ...]
    reduced_modes: tuple[tuple[str, tuple[int, ...] | None], ...]


def function_of(epilogue: Any) -> Any:
    """Return a callable as it is, and source text as the function that it defines."""
    if isinstance(epilogue, str):
        return _defined_by(epilogue)
    if not callable(epilogue):
        raise TypeError(f"an epilogue is a function or its source, not {type(epilogue).__name__}")
    return epilogue


@lru_cache(maxsize=256)
def _defined_by(source: str) -> Any:
    module = ast.parse(textwrap.dedent(source).strip(), "<epilogue>")
    if len(module.body) != 1 or not isinstance(module.body[0], ast.FunctionDef):
        raise ValueError("the source of an epilogue must be one `def`, and nothing else")
    namespace: dict[str, Any] = {"__builtins__": _BUILTINS}
    exec(compile(module, "<epilogue>", "exec"), namespace)
    return namespace[module.body[0].name]


def parameters_of(function: Any) -> Mapping[str, inspect.Parameter]:
    """Return the parameters that an epilogue takes operands for, of which the first is `accum`."""
    parameters = dict(inspect.signature(function).parameters)
    if isinstance(function, partial):  # What it has bound is constant.
        parameters = {name: p for name, p in parameters.items() if name not in function.keywords}
    if next(iter(parameters), None) != SUMS:
        raise ValueError(
            f"the first parameter of an epilogue must be `{SUMS}`, the GEMM's product, but its "
            f"parameters are ({', '.join(parameters)})"
        )
    for parameter in parameters.values():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise ValueError(f"each parameter of an epilogue needs a name, unlike `{parameter}`")
    return parameters


def trace(function: Any) -> TracedEpilogue:
    """Return what a function computes now. Numbers in its closure and globals are constants."""
    parameters = parameters_of(function)
    values = {name: Expression("input", detail=(name, None)) for name in parameters}
    by_position = [name for name, p in parameters.items() if p.kind is p.POSITIONAL_ONLY]
    prepared, plain = with_vocabulary(function)
    returned = prepared(*[values.pop(name) for name in by_position], **values)
    outputs = {name: as_expression(value) for name, value in _by_name(returned, plain).items()}
    if RESULT not in outputs:
        raise ValueError(
            f"an epilogue must return `{RESULT}`, the result, but returns {', '.join(outputs)}"
        )
    builder = _Builder(any(halves_of_sums(value) - {None} for value in outputs.values()))
    for name, value in outputs.items():
        builder.add_output(name, value)
    program = Program(tuple(builder.nodes), tuple(builder.outputs))
    return TracedEpilogue(program, tuple(parameters)[1:], tuple(outputs), tuple(builder.modes))


def with_vocabulary(function: Any) -> tuple[Any, FunctionType]:
    """Return a copy whose builtins include the activations, and the Python function within it."""
    if isinstance(function, FunctionType):
        namespace = function.__globals__ | {"__builtins__": _BUILTINS}
        copy = FunctionType(
            function.__code__, namespace, None, function.__defaults__, function.__closure__
        )
        copy.__kwdefaults__ = function.__kwdefaults__
        return copy, inspect.unwrap(function)
    if isinstance(function, partial):
        inner, plain = with_vocabulary(function.func)
        return partial(inner, *function.args, **function.keywords), plain
    method = function if isinstance(function, MethodType) else function.__call__
    if not isinstance(method, MethodType):
        raise TypeError(f"an epilogue must be written in Python, unlike {function!r}")
    inner, plain = with_vocabulary(method.__func__)
    return MethodType(inner, method.__self__), plain


def _by_name(returned: Any, function: FunctionType) -> Mapping[str, Any]:
    if isinstance(returned, Mapping):
        return returned
    if returned is None:
        raise ValueError(f"an epilogue must return `{RESULT}`, the result, but returns nothing")
    values = returned if isinstance(returned, tuple | list) else (returned,)
    names = returned_names(function.__code__)
    if names is None or not len(set(names)) == len(names) == len(values):
        raise ValueError(
            "an epilogue's outputs take their names from its `return`, so that must list "
            "different variables, as in `return D, F`, or give a dict"
        )
    return dict(zip(names, values))


class _Builder:
    """Numbers expressions so that equal ones become one node."""

    def __init__(self, is_gated: bool) -> None:
        self._is_gated = is_gated
        self._numbered: dict[Expression, int] = {}
        self.nodes: dict[Node, int] = {}
        self.outputs: list[Output] = []
        self.modes: list[tuple[str, tuple[int, ...] | None]] = []

    def add_output(self, name: str, value: Expression) -> None:
        halves = halves_of_sums(value)
        is_wide = self._is_gated and None in halves
        reductions = [part for part in parts_of(value) if part.function in _REDUCTIONS]
        if is_wide and (len(halves) > 1 or reductions or name == RESULT):
            raise ValueError(
                f"`{name}` uses the whole of `{SUMS}`, but this epilogue takes that in halves; "
                "the whole can only be stored, as an extra output"
            )
        if reductions:
            self._add_reduction(name, value, reductions)
        elif is_wide:
            self.outputs += [Output(name, self._number(half_of(value, i)), i) for i in (0, 1)]
        else:
            self.outputs.append(Output(name, self._number(value)))

    def _add_reduction(self, name: str, value: Expression, reductions: list[Expression]) -> None:
        if name == RESULT or len(reductions) > 1:
            raise ValueError(
                f"`{name}` needs the total of a reduction, which is known only after the GEMM; "
                "return each reduction as an output of its own"
            )
        (reduced,) = reductions
        reduction = Reduction(reduced.function, self._number(reduced.operands[0]))
        self.outputs.append(Output(name, self._number(value), None, reduction))
        self.modes.append((name, reduced.detail))

    def _number(self, value: Expression) -> int:
        if value not in self._numbered:
            if value.function == "input":
                node = Node("input", (), *value.detail)
            elif value.function == "constant":
                node = Node("constant", (), value.detail.hex())
            elif value.function in _REDUCTIONS:
                node = Node("total")
            else:
                node = Node(value.function, tuple(map(self._number, value.operands)))
            self._numbered[value] = self.nodes.setdefault(node, len(self.nodes))
        return self._numbered[value]
