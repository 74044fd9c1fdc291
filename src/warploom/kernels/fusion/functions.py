"""What each function of a program computes, on numbers or tensors of them."""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from warploom import Float32, Int32, Int64, Numeric, Uint32, Uint64, cute
from warploom.cute.math import exp2, fma, rcp, tanh

from .casts import CASTS, rounded_to
from .program import COLUMN, QUANTIZING, RELATIONS, Node, Program
from .random import random_bits

DTYPES: dict[str, type[Numeric]] = {"Float32": Float32, "Int32": Int32, "Int64": Int64}
_LOG2_E = math.log2(math.e)
# GELU is x (1 + tanh(x p)) / 2, for a polynomial p in the square of x. Its usual tanh form has
# two terms. Three, fitted to the erf form, are within 3e-5 of that up to where tanh is 1.
_TANH_GELU = (math.sqrt(2 / math.pi), 0.044715 * math.sqrt(2 / math.pi))
_ERF_GELU = (0.797507884, 0.0370056460, -0.000351516789)
_SATURATED_SQUARE = 36.0
_COARSE_MANTISSA = 7  # That of a BFloat16.


def _as_number(relation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: cute.where(relation(a, b), a.dtype(1), a.dtype(0))


def _logistic(exponent: Any) -> Any:
    """Return 1 / (1 + 2 ** exponent), within a few units in the last place."""
    return rcp(1.0 + exp2(exponent, fastmath=True), fastmath=True)


def _gelu_tanh_gate(x: Any) -> Any:
    first, second = (-2 * _LOG2_E * term for term in _TANH_GELU)
    return _logistic(x * fma(x * x, second, first))


def _gate(x: Any, angle: Any) -> Any:
    """Return x (1 + tanh(angle)) / 2, with one use of the special function unit."""
    half = 0.5 * x
    return fma(half, tanh(angle, approx=True), half)


def _gate_alone(angle: Any) -> Any:
    return fma(tanh(angle, approx=True), 0.5, 0.5)


def _gelu_angle(x: Any) -> Any:
    first, second, third = _ERF_GELU
    square = cute.math.min(x * x, _SATURATED_SQUARE)
    return x * fma(fma(square, third, second), square, first)


def _gelu_tanh_angle(x: Any) -> Any:
    return x * fma(x * x, _TANH_GELU[1], _TANH_GELU[0])


def finite_or_zero(x: Any) -> Any:
    """Return what to subtract from the terms of a log-sum-exp, given the greatest of them."""
    return cute.where(abs(x) < math.inf, x, Float32(0))


def logaddexp(a: Any, b: Any) -> Any:
    """Return `log(exp(a) + exp(b))`, with an absolute error of about 2e-7 before its rounding."""
    greater, lesser = cute.math.max(a, b, propagate_nan=True), cute.math.min(a, b)
    ratio = cute.math.exp(cute.math.min(lesser - greater, 0), fastmath=True)  # Of inf - inf too.
    return greater + cute.math.log(1.0 + ratio, fastmath=True)


def _in_pairs(columns: cute.TensorSSA, are_neighbours: bool) -> tuple[Any, Any]:
    """Return `divmod(columns, 2)`, with one value for a pair if the thread has both of it."""
    if not are_neighbours or columns.shape[0] % 2:
        return columns >> 1, columns & 1
    places = [(first >> 1, side) for first in columns.elements[::2] for side in (0, 1)]
    pairs, sides = (cute.TensorSSA(x, columns.shape, Int32) for x in zip(*places))
    return pairs, sides


def _keeps(seed: Any, row: Any, column: tuple[Any, Any], p: Any) -> Any:
    """Return 1 where dropout keeps an element, and 0 elsewhere."""

    def to(dtype: type[Numeric]) -> Callable[[Any], Any]:
        return lambda x: dtype(x) if isinstance(x, int) else x.to(dtype)

    bits = random_bits(seed.to(Int64), row, column, to(Uint32), to(Uint64))
    return cute.where(bits >= (p.to(Float32) * 2.0**32).to(Uint32), Float32(1), Float32(0))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs")},
    **{name: getattr(operator, name) for name in ("floordiv", "mod")},
    **{name: getattr(cute.math, name) for name in ("floor", "ceil", "trunc")},
    **{name: _as_number(getattr(operator, name)) for name in RELATIONS},
    **{name: getattr(cute.math, name) for name in ("div", "pow", "exp", "log", "sqrt", "rsqrt")},
    **dict.fromkeys(("identity", *QUANTIZING), lambda x: x),
    "round": cute.math.roundeven,
    "logaddexp": logaddexp,
    "erf": cute.math.erf,
    "tanh": tanh,
    "maximum": partial(cute.math.max, propagate_nan=True),
    "minimum": partial(cute.math.min, propagate_nan=True),
    "sigmoid": lambda x: _logistic(x * -_LOG2_E),
    "silu": lambda x: x * _logistic(x * -_LOG2_E),
    "gelu": lambda x: 0.5 * x * (1.0 + cute.math.erf(x * math.sqrt(0.5))),
    "gelu_tanh": lambda x: x * _gelu_tanh_gate(x),
    # The factors of x in those three, which their derivatives read.
    "silu_gate": lambda x: _logistic(x * -_LOG2_E),
    "gelu_gate": lambda x: fma(cute.math.erf(x * math.sqrt(0.5)), 0.5, 0.5),
    "gelu_tanh_gate": _gelu_tanh_gate,
}
# These are good to about 11 bits, which results of eight bits or fewer can't show.
_COARSE_FUNCTIONS: dict[str, Callable[..., Any]] = FUNCTIONS | {
    "div": partial(cute.math.div, full=True),
    "exp": partial(cute.math.exp, fastmath=True),
    "sqrt": partial(cute.math.sqrt, approx=True),
    "rsqrt": partial(cute.math.rsqrt, approx=True),
    "tanh": partial(tanh, approx=True),
    "silu": lambda x: _gate(x, 0.5 * x),
    "gelu": lambda x: _gate(x, _gelu_angle(x)),
    "gelu_tanh": lambda x: _gate(x, _gelu_tanh_angle(x)),
    "silu_gate": lambda x: _gate_alone(0.5 * x),
    "gelu_gate": lambda x: _gate_alone(_gelu_angle(x)),
    "gelu_tanh_gate": lambda x: _gate_alone(_gelu_tanh_angle(x)),
}


def are_coarse(dtypes: Iterable[Any]) -> bool:
    """Whether outputs of these types have so few bits that the faster functions will do."""
    return all(dtype.is_float and dtype.mantissa_width <= _COARSE_MANTISSA for dtype in dtypes)


def broadcast(value: Any, shape: tuple[int, ...]) -> cute.TensorSSA:
    """Return a node's value, which may be a number or have extents of 1, in a whole shape."""
    if isinstance(value, cute.TensorSSA):
        return value.broadcast_to(shape)
    return cute.full(shape, value)


class Evaluation:
    """Computes the nodes of a program as they are asked for, each once. `leaf` gives the inputs."""

    def __init__(self, program: Program, leaf: Callable[[Node], Any], is_coarse: bool) -> None:
        self._nodes, self._leaf = program.nodes, leaf
        self._functions = _COARSE_FUNCTIONS if is_coarse else FUNCTIONS
        self._values: dict[int, Any] = {}
        self._uses = Counter(index for node in program.nodes for index in node.operands)
        for output in program.outputs:
            self._uses[(output.reduction or output).node] += 1

    def __getitem__(self, index: int) -> Any:
        if index not in self._values:
            self._values[index] = self._compute(self._nodes[index])
        return self._values[index]

    def _has_index(self, node: Node) -> bool:
        return any(self._nodes[x].function == "index" for x in node.operands)

    def _compute(self, node: Node) -> Any:
        dtype = DTYPES[node.dtype]
        if node.function == "constant":
            number = float.fromhex(node.name)
            return dtype(number if dtype.is_float else int(number))
        if not node.operands:
            return self._leaf(node).to(dtype)
        if node.function == "where":
            condition, *choices = node.operands
            return cute.where(self[condition] != 0, *[self[x].to(dtype) for x in choices])
        if (gate := node._replace(function=f"{node.function}_gate")) in self._nodes:
            return self[node.operands[0]].to(dtype) * self[self._nodes.index(gate)]
        if node.function == "keeps":
            seed, row, column, p = (self[x] for x in node.operands)
            is_plain = self._nodes[node.operands[2]] == Node("index", name=COLUMN, dtype="Int32")
            return _keeps(seed, row, _in_pairs(column, is_plain), p)
        if node.function in CASTS:
            return rounded_to(self[node.operands[0]], CASTS[node.function]).to(dtype)
        if node.function in RELATIONS and dtype is Int64 and self._has_index(node):
            # An index is neither end of an Int32, so compares alike with what saturates to one.
            return self._functions[node.function](
                *[rounded_to(self[x], Int32) for x in node.operands]
            )
        if node.function in ("add", "sub") and dtype.is_float:
            # Operators are compiled without contraction, so that all configs fuse the same terms.
            for side, product in enumerate(node.operands):
                factors = self._nodes[product]
                is_product = factors.function == "mul" and factors.dtype == node.dtype
                if is_product and self._uses[product] == 1:
                    operands = *factors.operands, node.operands[1 - side]
                    a, b, term = (self[x].to(dtype) for x in operands)
                    if node.function == "add":
                        return fma(a, b, term)
                    return fma(-a, b, term) if side else fma(a, b, -term)
        return self._functions[node.function](*[self[x].to(dtype) for x in node.operands])
