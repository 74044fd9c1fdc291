"""Turns a forward program into one that saves what its derivative reads, and a backward program.

An input or output of the forward program keeps its name in the backward one, where it is an input.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache, reduce
from typing import NamedTuple

from ...kernels.fusion.program import ACCUM, QUANTIZING, RESULT
from ...runtime.view import element_bytes
from .activation import exp, where
from .derivatives import pull_back, push_forward, tangent_name
from .expression import (
    Expression,
    Term,
    half_of,
    halves_of_accumulator,
    joined,
    parameter,
    parts_of,
    term,
    term_of,
)
from .stage import (
    Halves,
    Outputs,
    OutputType,
    Stage,
    inputs_of,
    renamed,
    replaced,
    split,
    unused_name,
)
from .traced import from_terms

_FP32 = OutputType("float32")


class Wanted(NamedTuple):
    """An input whose gradient is asked for. That is summed over `dim`, and stored as `type`."""

    name: str
    dim: tuple[int, ...]
    type: OutputType


class Backward(NamedTuple):
    """The stages that give some gradients. Each may read the outputs of those before it.

    Only the last is needed unless the derivative reads a reduction's total, and there is none if
    every gradient is an incoming one. `found` has the name of the value that is each gradient, but
    for those that are zero; and under "D", that of D if it is stored again.
    """

    stages: tuple[Stage, ...]
    found: Mapping[str, str]


class _Output(NamedTuple):
    """An output, as an elementwise function of its values and of any totals."""

    value: Term
    type: OutputType
    total: Term | None
    halves: Halves


class Derivative:
    """The derivative of a stage with respect to some of its inputs, of which `accum` may be one.

    `forward` has the stage's outputs, and after them at most one more, which saves `accum`.
    `reads` has the inputs and outputs of `forward` that the backward stages may read.
    """

    def __init__(self, stage: Stage, names: tuple[str, ...], precision: str) -> None:
        traced = stage.traced
        self.names, self._gate = names, traced.program.accumulator_halves
        self._taken = {ACCUM, RESULT, *traced.inputs, *traced.outputs}
        self._outputs = {
            name: _Output(value, kind, *split(value, self._gate))
            for name, value, kind in zip(traced.outputs, traced.terms, stage.types)
            if "float" in kind.dtype and value.function not in QUANTIZING
        }
        self._known: dict[Term, Term] = {}
        self._signs: dict[Term, Term] = {}
        self.forward = stage
        if ACCUM in inputs_of(self._needs()):
            self._save(precision)
        self.reads = frozenset(inputs_of(map(self._readable, self._needs())))

    def value_name(self, output: str) -> str:
        """Return what an output is called as an input: `D` and `accum` mean other things there."""
        return self._name(output, "value") if output in (RESULT, ACCUM) else output

    def gradient_name(self, output: str) -> str:
        """Return the input of a backward stage that is the gradient of an output."""
        return self._name(output, "grad")

    def _name(self, name: str, role: str) -> str:
        return unused_name(f"{name}.{role}", self._taken)

    @cached_property
    def result_inputs(self) -> frozenset[str] | None:
        """What computing D again would read, or None unless a saved `accum` allows that."""
        if self._name(ACCUM, "saved") not in self._outputs:
            return None
        found = frozenset(inputs_of([self._readable(self._outputs[RESULT].value)]))
        return None if found & {ACCUM, self.value_name(RESULT)} else found

    def _needs(self) -> list[Term]:
        """The terms of a backward pass in which every output has a gradient."""
        seeds = {name: parameter(self.gradient_name(name)) for name in self._outputs}
        totals, gradients = self._pulled_back(seeds, self.names)
        return [*gradients.values(), *[value for each in totals for value, _ in each.values()]]

    def _readable(self, value: Term) -> Term:
        """Return a term that reads what has been stored, and not what that was computed from."""

        def stored(part: Term) -> Term | None:
            if part.function in ("le", "gt") and _number(part.operands[1]) == 0:
                sign = self._signs.get(part.operands[0])
                return sign and term(part.function, (sign, part.operands[1]))
            return None

        return replaced(value, lambda part: self._known.get(part) or stored(part))

    def _save(self, precision: str) -> None:
        """Choose what stands for `accum`: the stage's own outputs if they can, or a new one."""
        stored = {
            value: term_of(parameter(self.value_name(name), half))
            for name, output in self._outputs.items()
            if output.total is None and element_bytes(output.type.dtype) >= element_bytes(precision)
            for half, value in output.halves.items()
            if halves_of_accumulator(value)
        }
        self._known = stored
        self._signs = {x.operands[0]: y for x, y in stored.items() if _keeps_sign(x)}
        needs = self._needs()
        if ACCUM not in inputs_of(map(self._readable, needs)):
            return
        halves = sorted({x for need in needs for x in halves_of_accumulator(need)}, key=str)
        cuts = [self._cut(half, needs) for half in halves]
        self._known, self._signs = {x: stored[x] for x in cuts if x in stored}, {}
        if missing := [x for x in cuts if x not in stored]:
            name, kind = self._name(ACCUM, "saved"), OutputType(precision)
            saved: Halves = dict(zip((0, 1) if len(missing) > 1 else (None,), missing))
            self._known |= {value: term_of(parameter(name, half)) for half, value in saved.items()}
            self._outputs[name] = _Output(joined(saved), kind, None, saved)
            traced = self.forward.traced
            terms = dict(zip((*traced.outputs, name), (*traced.terms, joined(saved))))
            self.forward = Stage(from_terms(traced.inputs, terms), (*self.forward.types, kind))

    def _cut(self, half: int | None, needs: Sequence[Term]) -> Term:
        """Return the last affine function of a half of `accum` that can be saved in its place.

        `accum + bias` has its sign after rounding, which a rounded `accum` plus `bias` may not.
        """
        values = [value for output in self._outputs.values() for value in output.halves.values()]
        affine = [term_of(parameter(ACCUM, half))]
        for part in dict.fromkeys([part for value in values for part in parts_of(value)]):
            varying = [x for x in part.operands if halves_of_accumulator(x)]
            if len(varying) == 1 and varying[0] in affine:
                is_scaled = part.function == "div" and part.operands[0] is varying[0]
                if is_scaled or part.function in ("add", "sub", "mul", "neg"):
                    affine.append(part)

        def suffices(cut: Term) -> bool:
            other = parameter(self._name(ACCUM, "saved"))
            own = pull_back([(cut, other)], self.names).values()  # For a second derivative.
            rest = [replaced(x, {cut: term_of(other)}.get) for x in (*needs, *own)]
            return not any(half in halves_of_accumulator(x) for x in rest)

        return next(filter(suffices, reversed(affine[1:])), affine[0])

    @lru_cache(maxsize=1024)  # noqa: B019
    def backward(
        self,
        given: tuple[str, ...],
        wanted: tuple[Wanted, ...],
        is_grouped: bool = False,
        is_epilogue: bool = False,
        stores_result: bool = False,
    ) -> Backward:
        """Return the stages that give some gradients, from those of the outputs that are `given`.

        If `is_epilogue`, the gradient of D is the `accum` of the last stage, which has no D.
        `stores_result` has that stage compute D again, from the `result_inputs`.
        """
        incoming = {name: self.gradient_name(name) for name in given if name in self._outputs}
        seeds = {name: parameter(own) for name, own in incoming.items()}
        totals, gradients = self._pulled_back(seeds, [each.name for each in wanted])
        passed = {
            joined(
                {half: term_of(parameter(own, half)) for half in self._outputs[name].halves}
            ): own
            for name, own in incoming.items()
            if self._outputs[name].total is None and not (is_epilogue and name == RESULT)
        }
        stored: dict[tuple[Term, OutputType], str] = {}
        found = {}
        for name, dim, kind in wanted:
            halves = {half: x for (own, half), x in gradients.items() if own == name}
            if not halves:
                continue
            value = _whole_gradient(halves, dim)
            # The rows of no group must be zero in an operand's gradient. No GEMM reads them.
            if value in passed and (name == ACCUM or not is_grouped):
                found[name] = passed[value]
            else:
                found[name] = stored.setdefault((value, kind), self._name(name, "gradient"))
        if stores_result:
            result = self._outputs[RESULT]
            found[RESULT] = stored.setdefault(result[:2], self._name(RESULT, "again"))
        last = {name: output for output, name in stored.items()}
        as_accum = incoming[RESULT] if is_epilogue else None
        return Backward(self._stages([*totals, last], as_accum), found)

    @cached_property
    def tangent(self) -> tuple[Backward, dict[str, str]]:
        """For a stage with no GEMM: the outputs' tangents, and the names of the inputs' own."""
        incoming = {name: self._name(name, "direction") for name in self.names}
        totals: tuple[Outputs, ...] = {}, {}
        stored, found = {}, {}
        for name, output in self._outputs.items():
            tangents = {half: push_forward(x, self.names) for half, x in output.halves.items()}
            if not self._varies(output, self.names):
                continue
            changes = {half: Expression(x or term_of(0)) for half, x in tangents.items()}
            if output.total is not None:
                changes = self._through_total(name, changes, totals)
            value = joined({half: term_of(x) for half, x in changes.items()})
            if output.total is not None:
                value = term("sum", (value,), output.total.detail)
            for source, own in incoming.items():
                value = renamed(value, tangent_name(source), own)
            found[name] = self._name(name, "change")
            stored[found[name]] = value, output.type
        return Backward(self._stages([*totals, stored]), found), incoming

    def _stages(self, stages: Sequence[Outputs], as_accum: str | None = None) -> tuple[Stage, ...]:
        """Return the stages that store something. Their input `as_accum` becomes `accum`."""

        def finished(value: Term) -> Term:
            return renamed(self._readable(value), as_accum, ACCUM)

        terms = [{name: (finished(x), kind) for name, (x, kind) in each.items()} for each in stages]
        return tuple([Stage.of(outputs) for outputs in terms if outputs])

    def _pulled_back(
        self, gradients: Mapping[str, Expression], names: Collection[str]
    ) -> tuple[Sequence[Outputs], dict[tuple[str, int | None], Term]]:
        """Return the outputs of the two stages that find totals, and the inputs' gradients."""
        totals: tuple[Outputs, ...] = {}, {}
        seeds: list[tuple[Term, Expression]] = []
        for name, gradient in gradients.items():
            output = self._outputs[name]
            if not self._varies(output, names):
                continue
            changes = {half: _half(gradient, half) for half in output.halves}
            if output.total is not None:
                changes = self._through_total(name, changes, totals)
            seeds += [(output.halves[half], change) for half, change in changes.items()]
        return totals, pull_back(seeds, names)

    def _varies(self, output: _Output, names: Collection[str]) -> bool:
        """Whether an output has a slope in some inputs, as a comparison and a `detach` don't."""
        if not any(push_forward(value, names) for value in output.halves.values()):
            return False
        if output.total is None:
            return True
        own = self._name(RESULT, "total")
        after = replaced(output.value, {output.total: term_of(parameter(own))}.get)
        return push_forward(after, [own]) is not None

    def _through_total(
        self,
        name: str,
        changes: Mapping[int | None, Expression],
        totals: Sequence[Outputs],
    ) -> dict[int | None, Expression]:
        """Multiply changes by a reduced output's slope in each value, and add to `totals`.

        A total that the slope reads is found again from the saved values, so that it agrees with
        them: a maximum is then one of them, and a softmax adds up to 1.
        """
        value, kind, total, halves = self._outputs[name]
        assert total is not None
        own, exact, ties = (self._name(name, role) for role in ("total", "exact", "ties"))
        after = replaced(value, {total: term_of(parameter(own))}.get)
        is_extremum = total.function in ("max", "min")
        found = {}
        for half, change in changes.items():
            slopes = pull_back([(term_of(_half(Expression(after), half)), change)], [own])
            change = Expression(slopes.get((own, half), term_of(0)))
            if is_extremum:  # As in torch, equal values share it.
                is_chosen = parameter(exact, half) == parameter(own, half)
                change = where(is_chosen, change / parameter(ties, half), 0)
            elif total.function == "logsumexp":
                change = change * exp(Expression(halves[half]) - parameter(own, half))
            found[half] = change
        of_totals = kind._replace(dtype=_FP32.dtype)
        if own in inputs_of(map(term_of, found.values())):
            totals[0][own] = term(total.function, (joined(halves),), total.detail), of_totals
        if is_extremum:
            hits = {x: term_of(parameter(exact, x) == parameter(own, x)) for x in halves}
            totals[0][exact] = joined(halves), _FP32
            totals[1][ties] = term("sum", (joined(hits),), total.detail), of_totals
        return found


@lru_cache(maxsize=1024)
def derivative(stage: Stage, names: tuple[str, ...], precision: str = "float32") -> Derivative:
    """Return a stage's `Derivative`. `precision` is the type in which `accum` may be saved."""
    return Derivative(stage, names, precision)


def _half(value: Expression, half: int | None) -> Expression:
    return value if half is None else Expression(half_of(term_of(value), half))


def _number(value: Term) -> float | None:
    return float.fromhex(value.detail) if value.function == "constant" else None


def _keeps_sign(value: Term) -> bool:
    """Whether a term is positive just where its first operand is."""
    is_leaky = value.function == "leaky_relu" and (_number(value.operands[1]) or 0) > 0
    return is_leaky or value.function == "relu"


def _whole_gradient(halves: Halves, dim: tuple[int, ...]) -> Term:
    """Join the halves of an input's gradient, and sum it over the modes where that is broadcast."""
    value = _added(halves.values()) if -1 in dim else joined(halves)
    return term("sum", (value,), (dim, True)) if dim else value


def _added(values: Iterable[Term]) -> Term:
    return reduce(lambda x, y: term("add", (x, y)), values)
