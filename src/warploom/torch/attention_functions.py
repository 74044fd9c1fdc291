"""Score and mask functions as an op carries them: their text, some numbers and some tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import torch
from torch import Tensor

from ..kernels.attention.problem import INDICES
from ..operators.arguments.score_functions import TracedFunctions, trace_functions
from ..operators.fusion import serialisation
from ..operators.fusion.serialisation import Operands
from ..operators.fusion.traced import from_terms
from .epilogues import as_operand, kind_of

#: The last arguments of an op of attention.
FUNCTIONS = "str functions, float[] numbers, Tensor[] tensors"
Packed: TypeAlias = tuple[str, list[float], list[Tensor]]


def pack(score: Any, mask: Any, operands: Mapping[str, Any], like: Tensor) -> Packed:
    """Run the functions, and return what stands for them. `like` is a tensor of the call."""
    if score is None and mask is None and not operands:
        return "", [], []
    values, constants = {}, {}
    for name, value in operands.items():
        if isinstance(value, Tensor) or type(value) in (float, torch.SymFloat):
            values[name] = as_operand(name, value, like)
        else:
            constants[name] = value
    given = tuple([(name, kind_of(value)) for name, value in values.items()])
    if torch.compiler.is_dynamo_compiling():
        from .compiling import evaluated_and_guarded

        text, names, defaults = evaluated_and_guarded(describe, (score, mask, constants), given)
    else:
        text, names, defaults = describe((score, mask, constants), given)
    values.update(defaults)
    inputs = [values[name] for name in names]
    numbers = [x for x in inputs if not isinstance(x, Tensor)]
    return text, numbers, [x for x in inputs if isinstance(x, Tensor)]


def describe(
    functions: tuple[Any, Any, Mapping[str, Any]], given: Operands
) -> tuple[str, tuple[str, ...], tuple[tuple[str, Any], ...]]:
    """Return the text of two functions and their constants, its operands, and their defaults."""
    (score, mask, constants), kinds = functions, dict(given)
    traced, read = trace_functions(score, mask, {**constants, **dict.fromkeys(kinds, 0.0)})
    defaults = tuple([(name, x) for name, x in read.items() if name not in kinds])
    for name, value in defaults:
        if not isinstance(value, Tensor | float):
            raise TypeError(f"`{name}` must be a torch tensor, not {type(value).__name__}")
        kinds[name] = kind_of(value)
    return _text(traced, tuple([(name, kinds[name]) for name in read])), tuple(read), defaults


@lru_cache(maxsize=1024)
def _text(traced: TracedFunctions, operands: Operands) -> str:
    terms = {role: x for role, x in traced._asdict().items() if x is not None}
    return serialisation.to_text(from_terms((*INDICES, *dict(operands)), terms), operands)


@lru_cache(maxsize=1024)
def from_text(text: str) -> tuple[TracedFunctions, Sequence[str], Sequence[str]]:
    """Return packed functions, and the names of their numbers and of their tensors."""
    if not text:
        return TracedFunctions(), (), ()
    traced, operands = serialisation.from_text(text)
    numbers, tensors = ([x for x, own in operands if own == kind] for kind in ("float", "tensor"))
    return TracedFunctions(**dict(zip(traced.outputs, traced.terms))), numbers, tensors
