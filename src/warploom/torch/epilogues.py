"""Epilogues as an op carries them: the text of a traced program, some numbers and some tensors."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from types import FunctionType
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from ..kernels.fusion.program import ACCUM, RESULT
from ..operators.fusion import serialisation
from ..operators.fusion.arguments import as_number, check_names
from ..operators.fusion.derivatives import value_inputs
from ..operators.fusion.expression import Term
from ..operators.fusion.serialisation import Kind, Operands
from ..operators.fusion.stage import reductions_of
from ..operators.fusion.traced import TracedEpilogue
from ..operators.fusion.tracing import Epilogue, trace

#: The last arguments of an op that has an epilogue.
EPILOGUE = "str epilogue, float[] numbers, Tensor[] tensors"
NO_EPILOGUE = ""
#: The epilogue that adds its GEMM to a running total.
ACCUMULATE, _ = trace(lambda accum, total: accum + total)
_EXACT_IN_A_FLOAT = 2**53


#: Each output's name, the modes that it reduces (None for all), and whether it keeps them as 1.
Outputs: TypeAlias = tuple[tuple[str, tuple[int, ...] | None, bool], ...]
_Description: TypeAlias = tuple[
    str, tuple[str, ...], tuple[str, ...], Outputs, tuple[tuple[str, Any], ...]
]
ONLY_RESULT: Outputs = ((RESULT, (), True),)


class Packed(NamedTuple):
    """The last three arguments of an op, the tensors whose values reach D, and the outputs."""

    arguments: tuple[str, list[float], list[Tensor]]
    promoting: list[Tensor]
    outputs: Outputs = ONLY_RESULT


def pack(
    epilogue: Epilogue | None,
    operands: Mapping[str, Any],
    like: Tensor,
    describing: Callable[[Epilogue, Operands], _Description] | None = None,
) -> Packed:
    """Trace an epilogue, and return what stands for it. `like` is a tensor of the call.

    `describing` says what kind of epilogue the op takes: by default one that returns only D.
    """
    if epilogue is None:
        if operands:
            raise TypeError(f"`{next(iter(operands))}` is given, but no epilogue is, to take it")
        return Packed((NO_EPILOGUE, [], []), [])
    values = {name: as_operand(name, value, like) for name, value in operands.items()}
    given = tuple([(name, kind_of(value)) for name, value in values.items()])
    describing = describe if describing is None else describing
    if torch.compiler.is_dynamo_compiling():
        from .compiling import evaluated_and_guarded

        description = evaluated_and_guarded(describing, epilogue, given)
    else:
        description = describing(epilogue, given)
    text, names, promoting, outputs, defaults = description
    values.update(defaults)
    inputs = [values[name] for name in names]
    numbers = [float(value) for value in inputs if not isinstance(value, Tensor)]
    tensors = [value for value in inputs if isinstance(value, Tensor)]
    return Packed((text, numbers, tensors), [values[name] for name in promoting], outputs)


def describe_any(epilogue: Epilogue, given: Operands) -> _Description:
    """Return an epilogue's text, its inputs, those that promote D, its outputs and its defaults."""
    traced, defaults = trace(epilogue)
    names = dict(given)
    unset = tuple([(x, _checked(x, value)) for x, value in defaults.items() if x not in names])
    operands = (*given, *[(name, kind_of(value)) for name, value in unset])
    return *_described(traced, traced.terms, operands), unset


def describe(epilogue: Epilogue, given: Operands) -> _Description:
    """Describe an epilogue that must return only D."""
    description = describe_any(epilogue, given)
    if extra := [name for name, _, _ in description[3] if name != RESULT]:
        raise ValueError(
            f"this op's epilogue returns only `D`; for `{extra[0]}`, use matmul or grouped_matmul"
        )
    return description


def describe_activation(activation: Any, given: Operands) -> _Description:
    """Describe an epilogue that returns only D, or any function of one value, such as `F.gelu`."""
    if given or not callable(activation) or _first_parameter(activation) == ACCUM:
        return describe(activation, given)
    return describe(lambda accum: activation(accum), given)


def _first_parameter(function: Any) -> str | None:
    if type(function) is FunctionType and not function.__dict__:
        return next(iter(function.__code__.co_varnames), None)
    try:
        return next(iter(inspect.signature(function).parameters), None)
    except ValueError:  # It is built in.
        return None


@lru_cache(maxsize=1024)
def _described(
    traced: TracedEpilogue, terms: tuple[Term, ...], given: Operands
) -> tuple[str, tuple[str, ...], tuple[str, ...], Outputs]:
    """`terms` are part of the key, since epilogues that compute alike may differ at a kink."""
    written = set(traced.outputs) - {RESULT, *traced.inputs}
    operands = tuple([(name, kind) for name, kind in given if name not in written])
    check_names(traced.inputs, dict(operands))
    result = dict(zip(traced.outputs, terms)).get(RESULT)
    reaching = frozenset() if result is None else value_inputs(result)
    promoting = tuple([name for name, kind in operands if kind == "tensor" and name in reaching])
    names = tuple([name for name, _ in operands])
    return serialisation.to_text(traced, operands), names, promoting, tuple(reductions_of(traced))


def unpack(
    text: str, numbers: Sequence[float], tensors: Sequence[Tensor]
) -> tuple[TracedEpilogue | None, dict[str, Any]]:
    """Return a packed epilogue's program, and its operands by name."""
    if text == NO_EPILOGUE:
        return None, {}
    traced, operands = serialisation.from_text(text)
    of_numbers = [(name, kind) for name, kind in operands if kind != "tensor"]
    values: dict[str, Any] = {
        name: int(number) if kind == "int" else number
        for (name, kind), number in zip(of_numbers, numbers, strict=True)
    }
    return traced, values | dict(zip(tensor_names(text), tensors, strict=True))


def tensor_names(text: str) -> list[str]:
    """Return the names of a packed epilogue's tensors."""
    operands = () if text == NO_EPILOGUE else serialisation.from_text(text).operands
    return [name for name, kind in operands if kind == "tensor"]


def dtype_name(dtype: torch.dtype) -> str:
    """Return what NumPy calls a type."""
    return str(dtype).removeprefix("torch.")


def dtype_names(operands: Mapping[str, Any]) -> dict[str, str | int | float]:
    """Return each tensor's type by name, and each number as it is."""
    return {k: dtype_name(x.dtype) if isinstance(x, Tensor) else x for k, x in operands.items()}


def kind_of(value: Any) -> Kind:
    """Return how an operand is passed."""
    return "tensor" if isinstance(value, Tensor) else "int" if type(value) is int else "float"


def as_operand(name: str, value: Any, like: Tensor) -> Tensor | int | float:
    """A number that the compiler treats as a variable becomes a tensor, as then it stays one."""
    if torch.compiler.is_dynamo_compiling():
        from .dynamo import is_variable

        is_symbol = is_variable(value)
    else:
        is_symbol = isinstance(value, torch.SymInt | torch.SymFloat)
    if is_symbol:
        is_float = isinstance(value, (float, torch.SymFloat))
        return like.new_ones((), dtype=torch.float32 if is_float else torch.int64) * value
    checked = _checked(name, value)
    if type(checked) is int and abs(checked) > _EXACT_IN_A_FLOAT:
        return like.new_full((), checked, dtype=torch.int64)
    return checked


def _checked(name: str, value: Any) -> Tensor | int | float:
    if isinstance(value, Tensor) or type(value) in (int, float):
        return value
    return as_number(value, f"the epilogue's `{name}` must be a torch tensor or a number")
