"""An epilogue's derivatives, as terms that are made from its own.

At a kink, or at a pole, they have the values that PyTorch gives.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NoReturn, TypeAlias

from ...kernels.fusion.casts import CASTS, saturation_of
from ...kernels.fusion.program import QUANTIZING, RELATIONS
from .activation import exp, log, sigmoid, where
from .expression import Expression, Term, call, parameter, parts_of, term_of

# Given a change `g` of one operand, the function's value `y` and the operands, it gives the change
# of the value. Every function is elementwise or swaps columns, so the same rule carries a gradient
# back. Where an activation is `x * gate(x)`, a kernel computes the gate once for it and its rule.
_Rule: TypeAlias = Callable[..., Expression]

_TANH_GELU = math.sqrt(2 / math.pi), 0.044715 * math.sqrt(2 / math.pi)


def tangent_name(name: str) -> str:
    """Return what the tangent of an input is called."""
    return f"{name}.tangent"


def _unless_beaten(g: Expression, own: Expression, other: Expression) -> Any:
    """The rule of `maximum(own, other)` for `own`. Equal operands share the change."""
    return where(own < other, 0, where(own == other, g * 0.5, g))


def _silu(g: Expression, y: Expression, x: Expression) -> Any:
    gate = call("silu_gate", x)
    return g * (gate + y * (1 - gate))


def _gelu(g: Expression, y: Expression, x: Expression) -> Any:
    return g * (call("gelu_gate", x) + x * _normal_density(x))


def _normal_density(x: Expression) -> Any:
    return exp(x * x * -0.5) * math.sqrt(0.5 / math.pi)


def _gelu_tanh(g: Expression, y: Expression, x: Expression) -> Any:
    gate = call("gelu_tanh_gate", x)
    return g * (gate + y * (1 - gate) * _slope_of_the_logit(x))


def _slope_of_the_logit(x: Expression) -> Any:
    first, third = _TANH_GELU
    return 2 * first + 6 * third * (x * x)


def _table(*_: Expression) -> NoReturn:
    raise ValueError("rope has no derivative for its cos and sin; detach them")


def _power_by_base(g: Expression, y: Expression, x: Expression, n: Expression) -> Any:
    exponent = term_of(n)
    if exponent.function != "constant":
        return where(n == 0, 0, g * (n * x ** (n - 1)))
    number = float.fromhex(exponent.detail)
    return g * (number * x ** (number - 1)) if number else Expression(term_of(0))


def _cast(limit: float | None) -> _Rule:
    """The change passes straight through, unless the cast saturates."""
    return lambda g, y, x: g if limit is None else where(abs(x) <= limit, g, 0)


# The rule for each operand of each function; None where the function is flat in that operand.
_RULES: dict[str, Sequence[_Rule | None]] = {
    **dict.fromkeys(RELATIONS, (None, None)),
    **dict.fromkeys(("floor", "ceil", "trunc", "round", "detach", *QUANTIZING), (None,)),
    **dict.fromkeys(("floordiv", "mod"), (None, None)),
    **{name: (_cast(saturation_of(x)) if x.is_float else None,) for name, x in CASTS.items()},
    "keeps": (None,) * 4,
    "add": (lambda g, y, a, b: g, lambda g, y, a, b: g),
    "sub": (lambda g, y, a, b: g, lambda g, y, a, b: -g),
    "mul": (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    "div": (lambda g, y, a, b: g / b, lambda g, y, a, b: -(g / b) * y),
    "pow": (_power_by_base, lambda g, y, x, n: g * where((x == 0) * (n >= 0), 0, y * log(x))),
    "neg": (lambda g, y, x: -g,),
    "abs": (lambda g, y, x: g * ((x > 0) - (x < 0)),),
    "exp": (lambda g, y, x: g * y,),
    "log": (lambda g, y, x: g / x,),
    "logaddexp": (lambda g, y, a, b: g * sigmoid(a - b), lambda g, y, a, b: g * sigmoid(b - a)),
    "sqrt": (lambda g, y, x: g / (2 * y),),
    "rsqrt": (lambda g, y, x: -0.5 * g * y**3,),
    "erf": (lambda g, y, x: g * exp(-x * x) * (2 / math.sqrt(math.pi)),),
    "tanh": (lambda g, y, x: g * (1 - y * y),),
    "sigmoid": (lambda g, y, x: g * (1 - y) * y,),
    "silu": (_silu,),
    "gelu": (_gelu,),
    "gelu_tanh": (_gelu_tanh,),
    "silu_gate": (lambda g, y, x: g * (1 - y) * y,),
    "gelu_gate": (lambda g, y, x: g * _normal_density(x),),
    "gelu_tanh_gate": (lambda g, y, x: g * (1 - y) * y * _slope_of_the_logit(x),),
    "partner": (lambda g, y, x, distance: call("partner", g, distance), None),
    "table": (_table, None, None),
    "where": (None, lambda g, y, c, a, b: where(c, g, 0), lambda g, y, c, a, b: where(c, 0, g)),
    "maximum": (
        lambda g, y, a, b: _unless_beaten(g, a, b),
        lambda g, y, a, b: _unless_beaten(g, b, a),
    ),
    "minimum": (
        lambda g, y, a, b: _unless_beaten(g, b, a),
        lambda g, y, a, b: _unless_beaten(g, a, b),
    ),
    "relu": (lambda g, y, x: where(x <= 0, 0, g),),
    "clamp_min": (
        lambda g, y, x, low: where(x >= low, g, 0),
        lambda g, y, x, low: where(x < low, g, 0),
    ),
    "clamp_max": (
        lambda g, y, x, high: where(x <= high, g, 0),
        lambda g, y, x, high: where(x > high, g, 0),
    ),
    "clamp": (
        lambda g, y, x, low, high: where((x >= low) * (x <= high), g, 0),
        lambda g, y, x, low, high: where((x < low) * (low < high), g, 0),
        lambda g, y, x, low, high: where((x > high) + (high < low), g, 0),
    ),
    "leaky_relu": (
        lambda g, y, x, slope: where(x > 0, g, g * slope),
        lambda g, y, x, slope: where(x > 0, 0, g * x),
    ),
    "hardswish": (lambda g, y, x: where(x <= -3, 0, where(x < 3, g * (x / 3 + 0.5), g)),),
}

#: The number of operands of each function that a program may have.
ARITIES = {function: len(rules) for function, rules in _RULES.items()}


def pull_back(
    seeds: Sequence[tuple[Term, Expression]], names: Collection[str]
) -> dict[tuple[str, int | None], Term]:
    """Return the gradients of some inputs, by name and half, given those of some terms.

    The terms have no `cat` and no reduction. A gradient that is zero is left out.
    """
    moving = _moving([value for value, _ in seeds], names)
    gradients: dict[Term, Expression] = {}
    for value, seed in seeds:
        gradients[value] = gradients[value] + seed if value in gradients else seed
    found = []
    for part in reversed(moving):
        if part not in gradients:
            continue
        if part.function == "input":
            found.append((part.detail, term_of(gradients[part])))
        for operand, change in _changes(
            part, moving, dict.fromkeys(part.operands, gradients[part])
        ):
            gradients[operand] = gradients[operand] + change if operand in gradients else change
    return dict(reversed(found))


def push_forward(value: Term, names: Collection[str]) -> Term | None:
    """Return a term's tangent, which reads the `tangent_name` of some inputs, or None for zero.

    The term has no `cat` and no reduction.
    """
    moving = _moving([value], names)
    tangents: dict[Term, Expression] = {}
    for part in moving:
        if part.function == "input":
            tangents[part] = parameter(tangent_name(part.detail[0]), part.detail[1])
        for _, change in _changes(part, moving, tangents):
            tangents[part] = tangents[part] + change if part in tangents else change
    return term_of(tangents[value]) if value in tangents else None


def value_inputs(value: Term) -> frozenset[str]:
    """Return the inputs whose values reach a term, as those that are compared or tested don't."""
    reached = {value}
    for part in reversed(parts_of(value)):
        if part in reached and part.function not in (*RELATIONS, "keeps", "table"):
            reached.update(part.operands[1:] if part.function == "where" else part.operands)
    return frozenset(part.detail[0] for part in reached if part.function == "input")


def _moving(values: Sequence[Term], names: Collection[str]) -> dict[Term, None]:
    """Return the parts of terms that change with some inputs, each after its operands."""
    moving: dict[Term, None] = {}
    for part in [part for value in values for part in parts_of(value)]:
        rules = zip(part.operands, _RULES.get(part.function, ()))
        is_named = part.function == "input" and part.detail[0] in names
        if is_named or any(rule and operand in moving for operand, rule in rules):
            moving[part] = None
    return moving


def _changes(
    part: Term, moving: Collection[Term], given: Mapping[Term, Expression]
) -> list[tuple[Term, Expression]]:
    """Apply the rule of each operand that moves, to the change that is given for it."""
    values = [Expression(x) for x in (part, *part.operands)]
    return [
        (operand, rule(given[operand], *values))
        for operand, rule in zip(part.operands, _RULES.get(part.function, ()))
        if rule and operand in moving
    ]
