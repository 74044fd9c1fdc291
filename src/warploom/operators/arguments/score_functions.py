"""Attention's score and mask functions: from Python to programs, and their operands' layouts."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from types import FunctionType
from typing import Any, NamedTuple

from ... import runtime
from ...kernels.attention.problem import INDICES, AttentionProblem, FunctionOperand, Functions
from ...kernels.fusion.program import ACCUM, RESULT, Program
from ...runtime.frameworks.jax import is_jax_tracer
from ..fusion.derivatives import pull_back
from ..fusion.expression import Expression, Term, parameter, parts_of, term_of
from ..fusion.integers import input_bits, with_exact_integers
from ..fusion.traced import REDUCTIONS, from_terms
from ..fusion.tracing import with_vocabulary
from ..utils.tensor import TensorWrapper

_INDEX_BITS = 30  # With the sign. So a sum or a difference of two is an Int32.
#: The arguments of attention. An operand that comes from a default could otherwise replace one.
RESERVED_NAMES = frozenset({
    "q", "k", "v", "out", "lse", "causal", "window", "scale", "q_offsets", "k_offsets",
    "k_lengths", "page_table", "score", "mask", "performance",
})  # fmt: skip
_NOT_ELEMENTWISE = {"index", "cat", "interleave", "partner", "table", *REDUCTIONS}
_REQUIRED, _VARIADIC = inspect.Parameter.empty, inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


class TracedFunctions(NamedTuple):
    """What the two functions compute, whatever the types of their operands."""

    score: Term | None = None
    mask: Term | None = None


def trace_functions(
    score: Callable[..., Any] | TracedFunctions | None,
    mask: Callable[..., Any] | None,
    given: Mapping[str, Any],
) -> tuple[TracedFunctions, dict[str, Any]]:
    """Run the functions, and return what they compute with the tensors and floats that they read.

    Any other operand, such as an integer, reaches a function as it is, and so is compiled in. If
    `score` is what an earlier call returned, it stands for both functions.
    """
    if isinstance(score, TracedFunctions):
        return score, dict(given)
    read: dict[str, Any] = {}
    unused = dict(given)

    def traced(role: str, function: Any) -> Term:
        if not callable(function):
            raise TypeError(
                f"`{role}` must be a function, not {type(function).__name__}; to use a tensor, "
                "give the function a parameter, and pass the tensor by that name"
            )
        prepared = with_vocabulary(function)
        defaults, by_position = _parameters(prepared)
        arguments: dict[str, Any] = {}
        operands = {}
        for name, default in defaults.items():
            is_score = role == "score" and not arguments
            if is_score or name in INDICES:
                arguments[name] = parameter(ACCUM if is_score else name)
                continue
            value = given.get(name, default)
            if value is _REQUIRED or name == ACCUM:
                raise TypeError(
                    f"the {role} function's `{name}` is neither an operand of the call nor one of "
                    f"the indices {', '.join(INDICES)}"
                )
            unused.pop(name, None)
            if type(value) is float or runtime.is_array(value) or is_jax_tracer(value):
                operands[name], value = value, parameter(name)
            arguments[name] = value
        returned = prepared(*[arguments.pop(name) for name in by_position], **arguments)
        if returned is None or isinstance(returned, tuple | list | dict):
            raise TypeError(f"the {role} function must return one value, not {returned!r}")
        for name in operands.keys() & _inputs_of(role, term_of(returned)):
            if read.setdefault(name, operands[name]) is not operands[name]:
                raise ValueError(f"the score and mask functions give `{name}` different defaults")
        return term_of(returned)

    functions = TracedFunctions(
        None if score is None else traced("score", score),
        None if mask is None else traced("mask", mask),
    )
    if unused:
        raise TypeError(f"attention has no argument `{min(unused)}`, and no function takes it")
    if taken := RESERVED_NAMES.intersection(read):
        raise TypeError(f"`{min(taken)}` is an argument of attention; rename the function's")
    return functions, dict(sorted(read.items()))


def _parameters(function: Any) -> tuple[dict[str, Any], Sequence[str]]:
    """Return the default of each of a function's parameters, and those to give by position."""
    if type(function) is FunctionType and not function.__dict__:  # `inspect` takes far longer.
        code, last = function.__code__, function.__defaults__ or ()
        if not (code.co_kwonlyargcount or code.co_flags & _VARIADIC):
            names = code.co_varnames[: code.co_argcount]
            return dict(zip(names, (_REQUIRED,) * (len(names) - len(last)) + last)), names
    declared = inspect.signature(function).parameters.values()
    by_position = [x.name for x in declared if x.kind <= x.POSITIONAL_OR_KEYWORD]
    return {x.name: x.default for x in declared}, by_position


@lru_cache(maxsize=256)
def _inputs_of(role: str, value: Term) -> frozenset[str]:
    """Return the names that a function reads, or raise if it needs more than one element."""
    for part in parts_of(value):
        if part.function in _NOT_ELEMENTWISE or (
            part.function == "input" and part.detail[1:] != (None,)
        ):
            raise ValueError(
                f"the {role} function sees one score at a time, so it has no reduction, halves, "
                "rope or dropout; for a score's position, name a parameter `query` or `key`"
            )
    return frozenset(part.detail[0] for part in parts_of(value) if part.function == "input")


@lru_cache(maxsize=256)
def slopes_of(score: Term | None, names: tuple[str, ...]) -> dict[str, Term]:
    """Return a score function's derivatives by some inputs. Those that are zero are left out."""
    found = pull_back([(score, Expression(term_of(1)))], names) if score else {}
    return {name: slope for (name, _), slope in found.items()}


@lru_cache(maxsize=256)
def _program(value: Term, differentiated: tuple[str, ...] = ()) -> Program:
    slopes = slopes_of(value, differentiated)
    outputs = {f"slope of {name}": slopes.get(name, term_of(0)) for name in differentiated}
    return from_terms((), {RESULT: value} | outputs).program


def over_scores(name: str, tensor: TensorWrapper, scores: tuple[int, ...]) -> TensorWrapper:
    """Return an operand as (batch, heads, queries, keys), with one element where it repeats."""
    shape = tensor.shape
    if len(shape) > len(scores) or any(x not in (1, n) for x, n in zip(shape[::-1], scores[::-1])):
        modes = ", ".join(("batch", "heads", "queries", "keys")[-len(scores) :])
        raise ValueError(
            f"`{name}` has the shape {shape}, which does not broadcast to the scores' "
            f"({modes}), here {scores}"
        )
    pairs = [(1, 0)] * (len(INDICES) - len(shape)) + [*zip(shape, tensor.stride)]
    kept = [(n, step) if n > 1 and step else (min(n, 1), 0) for n, step in pairs]
    return tensor.laid_out(*zip(*kept))


def with_functions(
    problem: AttentionProblem,
    scores: tuple[int, ...],
    traced: TracedFunctions,
    given: Mapping[str, Any],
    differentiated: tuple[str, ...] = (),
) -> tuple[AttentionProblem, dict[str, TensorWrapper | float]]:
    """Return a problem with functions of scores of some shape, and those functions' operands.

    The score's program gets a further output for its derivative by each `differentiated` input.
    """
    operands = {
        name: x if type(x) is float else over_scores(name, TensorWrapper(x), scores)
        for name, x in given.items()
    }
    functions = Functions() if 0 in scores else _typed(traced, operands, differentiated)
    return problem._replace(kind=problem.kind._replace(functions=functions)), operands


def operand_of(name: str, value: TensorWrapper | float) -> FunctionOperand:
    """Return what is compiled in of a float, or of a tensor from `over_scores`."""
    if not isinstance(value, TensorWrapper):
        return FunctionOperand(name)
    if 1 < value.dtype.width < 8:
        raise TypeError(f"`{name}` can't hold {value.dtype}, whose elements share bytes")
    modes = tuple(mode for mode, extent in zip(INDICES, value.shape) if extent > 1)
    *steps, key_step = value.stride
    is_even = value.data_ptr % (2 * value.dtype.bytes) == 0 and not any(x % 2 for x in steps)
    return FunctionOperand(name, value.dtype, modes, key_step == 1, key_step == 1 and is_even)


def _typed(
    traced: TracedFunctions,
    operands: Mapping[str, TensorWrapper | float],
    differentiated: tuple[str, ...],
) -> Functions:
    described = tuple(operand_of(name, x) for name, x in operands.items())
    types = {name: x.view.dtype for name, x in operands.items() if isinstance(x, TensorWrapper)}
    bits = input_bits(types) | dict.fromkeys(INDICES, _INDEX_BITS)
    score, mask = (
        None if value is None else with_exact_integers(_program(value, names), bits, ())
        for value, names in zip(traced, (differentiated, ()))
    )
    return Functions(score, mask, described)
