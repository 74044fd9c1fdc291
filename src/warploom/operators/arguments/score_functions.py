"""Attention's score and mask functions: from Python to programs, and their operands' layouts."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import lru_cache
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
_NOT_ELEMENTWISE = {"index", "cat", "interleave", "partner", "table", *REDUCTIONS}


class TracedFunctions(NamedTuple):
    """What the two functions compute, whatever the types of their operands."""

    score: Program | None = None
    mask: Program | None = None


def trace_functions(
    score: Callable[..., Any] | TracedFunctions | None,
    mask: Callable[..., Any] | None,
    given: Mapping[str, Any],
    with_slope: bool = False,
) -> tuple[TracedFunctions, dict[str, Any]]:
    """Run the functions, and return their programs with the tensors and floats that those read.

    Any other operand, such as an integer, reaches a function as it is, and so is compiled in.
    `with_slope` gives the score's program a second output, its derivative by the score. If `score`
    is what an earlier call returned, it stands for both functions.
    """
    if isinstance(score, TracedFunctions):
        return score, dict(given)
    programs: list[Program | None] = []
    read: dict[str, Any] = {}
    unused = dict(given)
    for role, function in (("score", score), ("mask", mask)):
        if function is None:
            programs.append(None)
            continue
        if not callable(function):
            raise TypeError(
                f"`{role}` must be a function, not {type(function).__name__}; to use a tensor, "
                "give the function a parameter, and pass the tensor by that name"
            )
        prepared = with_vocabulary(function)
        call = inspect.signature(prepared).bind_partial()
        operands = {}
        for at, (name, declared) in enumerate(call.signature.parameters.items()):
            is_score = role == "score" and at == 0
            if is_score or name in INDICES:
                call.arguments[name] = parameter(ACCUM if is_score else name)
                continue
            value = given.get(name, declared.default)
            if value is declared.empty or name == ACCUM:
                raise TypeError(
                    f"the {role} function's `{name}` is neither an operand of the call nor one of "
                    f"the indices {', '.join(INDICES)}"
                )
            unused.pop(name, None)
            if type(value) is float or runtime.is_array(value) or is_jax_tracer(value):
                operands[name], value = value, parameter(name)
            call.arguments[name] = value
        returned = prepared(*call.args, **call.kwargs)
        if returned is None or isinstance(returned, tuple | list | dict):
            raise TypeError(f"the {role} function must return one value, not {returned!r}")
        programs.append(program := _program(role, term_of(returned), with_slope))
        for name in operands.keys() & {node.name for node in program.nodes}:
            if read.setdefault(name, operands[name]) is not operands[name]:
                raise ValueError(f"the score and mask functions give `{name}` different defaults")
    if unused:
        raise TypeError(f"attention has no argument `{min(unused)}`, nor has a function of its")
    return TracedFunctions(*programs), dict(sorted(read.items()))


@lru_cache(maxsize=256)
def _program(role: str, value: Term, with_slope: bool) -> Program:
    for part in parts_of(value):
        if part.function in _NOT_ELEMENTWISE or (
            part.function == "input" and part.detail[1:] != (None,)
        ):
            raise ValueError(
                f"the {role} function sees one score at a time, so it has no reduction, halves, "
                "rope or dropout; for a score's place, name a parameter `query` or `key`"
            )
    outputs = {RESULT: value}
    if with_slope and role == "score":
        slopes = pull_back([(value, Expression(term_of(1)))], [ACCUM])
        outputs["slope"] = slopes.get((ACCUM, None), term_of(0))
    return from_terms((), outputs).program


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
    return tensor.laid_out(*zip(*[(n, step) if n > 1 and step else (1, 0) for n, step in pairs]))


def with_functions(
    problem: AttentionProblem,
    scores: tuple[int, ...],
    traced: TracedFunctions,
    given: Mapping[str, Any],
) -> tuple[AttentionProblem, dict[str, TensorWrapper | float]]:
    """Return a problem with functions of scores of some shape, and those functions' operands."""
    operands = {
        name: x if type(x) is float else over_scores(name, TensorWrapper(x), scores)
        for name, x in given.items()
    }
    functions = typed_functions(traced, operands) if 0 not in scores else Functions()
    return problem._replace(kind=problem.kind._replace(functions=functions)), operands


def typed_functions(
    traced: TracedFunctions, operands: Mapping[str, TensorWrapper | float]
) -> Functions:
    """Return what is compiled in, given the floats and the tensors from `over_scores`."""
    described, types = [], {}
    for name, value in operands.items():
        if isinstance(value, TensorWrapper):
            if 1 < value.dtype.width < 8:
                raise TypeError(f"`{name}` can't hold {value.dtype}, whose elements share bytes")
            modes = tuple(mode for mode, extent in zip(INDICES, value.shape) if extent > 1)
            described.append(FunctionOperand(name, value.dtype, modes, value.stride[-1] == 1))
            types[name] = value.view.dtype
        else:
            described.append(FunctionOperand(name))
    bits = input_bits(types) | dict.fromkeys(INDICES, _INDEX_BITS)
    score, mask = (program and with_exact_integers(program, bits, ()) for program in traced)
    return Functions(score, mask, tuple(described))
