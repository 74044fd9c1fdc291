"""Epilogues as an op carries them: the text of a traced program, some numbers and some tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..kernels.fusion.program import RESULT
from ..operators.fusion import serialisation
from ..operators.fusion.arguments import as_number, check_names
from ..operators.fusion.derivatives import value_inputs
from ..operators.fusion.serialisation import Kind, Operands
from ..operators.fusion.traced import TracedEpilogue
from ..operators.fusion.tracing import Epilogue, trace

NO_EPILOGUE = ""
_EXACT_IN_A_FLOAT = 2**53


class Packed(NamedTuple):
    """The last three arguments of an op, and the tensors whose values reach the result."""

    arguments: tuple[str, list[float], list[Tensor]]
    promoting: list[Tensor]


def pack(epilogue: Epilogue | None, operands: Mapping[str, Any], like: Tensor) -> Packed:
    """Trace an epilogue, and return what stands for it. `like` is a tensor of the call."""
    if epilogue is None:
        if operands:
            raise TypeError(f"`{next(iter(operands))}` is given, but no epilogue is, to take it")
        return Packed((NO_EPILOGUE, [], []), [])
    values = {name: _operand(name, value, like) for name, value in operands.items()}
    given = tuple([(name, _kind(value)) for name, value in values.items()])
    if torch.compiler.is_dynamo_compiling():
        from .compiling import evaluated_and_guarded

        text, promoting, defaults = evaluated_and_guarded(describe, epilogue, given)
    else:
        text, promoting, defaults = describe(epilogue, given)
    values.update(defaults)
    numbers = [float(value) for value in values.values() if not isinstance(value, Tensor)]
    tensors = [value for value in values.values() if isinstance(value, Tensor)]
    return Packed((text, numbers, tensors), [values[name] for name in promoting])


def describe(
    epilogue: Epilogue, given: Operands
) -> tuple[str, tuple[str, ...], tuple[tuple[str, Any], ...]]:
    """Return an epilogue's text, the tensors whose values reach D, and the defaults in use."""
    traced, defaults = trace(epilogue)
    names = dict(given)
    unset = tuple([(x, _checked(x, value)) for x, value in defaults.items() if x not in names])
    operands = (*given, *[(name, _kind(value)) for name, value in unset])
    return *_described(traced, traced.written, operands), unset


@lru_cache(maxsize=1024)
def _described(
    traced: TracedEpilogue, written: object, operands: Operands
) -> tuple[str, tuple[str, ...]]:
    """`written` is part of the key, since epilogues that compute alike may differ at a kink."""
    if extra := set(traced.outputs) - {RESULT}:
        raise ValueError(
            f"an op's epilogue returns only `D`; for `{min(extra)}`, use warploom.matmul"
        )
    check_names(traced.inputs, dict(operands))
    reaching = value_inputs(traced.written)
    promoting = tuple([name for name, kind in operands if kind == "tensor" and name in reaching])
    return serialisation.to_text(traced, operands), promoting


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


def _kind(value: Any) -> Kind:
    return "tensor" if isinstance(value, Tensor) else "int" if type(value) is int else "float"


def _operand(name: str, value: Any, like: Tensor) -> Tensor | int | float:
    """A number that the compiler treats as a variable becomes a tensor, as then it stays one."""
    if torch.compiler.is_dynamo_compiling():
        from .compiling import is_variable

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
