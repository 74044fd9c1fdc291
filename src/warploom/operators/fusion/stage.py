"""A program together with the types of its outputs, which is all that allocating them takes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple, TypeAlias

from ...kernels.fusion.program import ACCUM, BLOCK_COLUMNS, QUANTIZERS, RESULT
from .expression import Term, half_of, halves_of_accumulator, joined, joined_halves, parts_of, term
from .traced import REDUCTIONS, TracedEpilogue, from_terms

#: A value by halves: two if it has twice the result's columns, or else one under None.
Halves: TypeAlias = dict[int | None, Term]


class OutputType(NamedTuple):
    """The name of an output's element type, and whether it has a total for each group."""

    dtype: str
    by_group: bool = False


#: What a stage stores, by name.
Outputs: TypeAlias = dict[str, tuple[Term, OutputType]]


@dataclass(frozen=True, eq=False)
class Stage:
    """What one kernel runs: as a GEMM's epilogue if it reads `accum`, or else by `evaluate`.

    It is equal only to itself, since programs that compute alike may differ in their derivatives.
    """

    traced: TracedEpilogue
    types: tuple[OutputType, ...]

    @classmethod
    def of(cls, outputs: Outputs) -> Stage:
        """Return the stage that stores some terms. Its inputs are those that they read."""
        terms = {name: value for name, (value, _) in outputs.items()}
        inputs = tuple([name for name in inputs_of(terms.values()) if name != ACCUM])
        return cls(from_terms(inputs, terms), tuple([kind for _, kind in outputs.values()]))

    @cached_property
    def is_gated(self) -> bool:
        """Whether D has half of the accumulator's columns."""
        return self.traced.program.is_gated

    @cached_property
    def takes_more_batch_modes(self) -> bool:
        """Whether it means the same with more modes before those of its operands."""
        counts_from_end = all(dim and max(dim) < 0 for _, dim in self.traced.reduced_modes)
        return counts_from_end and not self.traced.program.depends_on_place

    @lru_cache(maxsize=1024)  # noqa: B019
    def counted_from_end(self, rank: int) -> Stage:
        """Return the same stage for a D of `rank` modes, whose reductions count from the last."""
        traced, gate = self.traced, self.traced.program.accumulator_halves
        terms = {}
        for name, value in zip(traced.outputs, traced.terms):
            if (total := split(value, gate)[0]) is not None:
                own = term(total.function, total.operands, _from_end(total.detail, rank))
                value = replaced(value, {total: own}.get)
            terms[name] = value
        is_same = tuple(terms.values()) == traced.terms
        return self if is_same else Stage(from_terms(traced.inputs, terms), self.types)

    def output_shapes(self, shape: Sequence[int], groups: int = 1) -> list[tuple[int, ...]]:
        """Return each output's shape, given that of D. A reduction keeps its modes, as 1."""
        shapes = []
        for (is_halved, is_scale, dim), kind in zip(self._forms, self.types):
            extents = [*shape[:-1], 2 * shape[-1]] if is_halved else [*shape]
            if is_scale:
                extents[-1] = (shape[-1] + BLOCK_COLUMNS - 1) // BLOCK_COLUMNS
            for mode in range(len(shape)) if dim is None else dim:
                extents[mode % len(shape)] = 1
            shapes.append((groups, 1, extents[-1]) if kind.by_group else tuple(extents))
        return shapes

    @cached_property
    def _forms(self) -> list[tuple[bool, bool, tuple[int, ...] | None]]:
        halved = {output.name for output in self.traced.program.outputs if output.half is not None}
        dims = dict(self.traced.reduced_modes)
        return [
            (x in halved, x in self.scale_outputs, dims.get(x, ())) for x in self.traced.outputs
        ]

    @cached_property
    def scale_outputs(self) -> set[str]:
        """The outputs that are the scales of `block_quantize`."""
        return self.traced.program.scale_outputs

    @lru_cache(maxsize=1024)  # noqa: B019
    def quantized(self, dtype: str) -> Stage:
        """Return the stage whose outputs are what `block_quantize` makes of this one's D.

        That is first rounded to its own type, so the bits are those of quantising it afterwards.
        """
        traced = self.traced
        value, kind = dict(zip(traced.outputs, zip(traced.terms, self.types)))[RESULT]
        rounded = value if kind.dtype == "float32" else term(f"to_{kind.dtype}", (value,))
        names = RESULT, unused_name(f"{RESULT}.scale", traced.inputs)
        terms = {name: term(x, (rounded,)) for name, x in zip(names, QUANTIZERS[dtype])}
        return Stage(from_terms(traced.inputs, terms), (OutputType(dtype), OutputType("float32")))

    @lru_cache(maxsize=1024)  # noqa: B019
    def unfused(self, rank: int) -> tuple[Stage, str]:
        """Return the same outputs for `evaluate`, and the name of the input that is `accum` there.

        Its reductions count from the last of `rank` modes, so more may be put before those.
        """
        traced = self.traced
        taken = {*traced.inputs, *traced.outputs}
        product = unused_name("product", taken)
        outputs = {}
        for name, value, kind in zip(traced.outputs, traced.terms, self.types):
            total, halves = split(value, traced.program.accumulator_halves)
            whole = joined({half: renamed(x, ACCUM, product) for half, x in halves.items()})
            if total is not None:
                own = term(total.function, (whole,), _from_end(total.detail, rank))
                whole = replaced(value, {total: own}.get)
            outputs[unused_name(name, taken) if name in (RESULT, ACCUM) else name] = whole, kind
        return Stage.of(outputs), product


def _from_end(detail: tuple[Sequence[int] | None, bool], rank: int) -> tuple[tuple[int, ...], bool]:
    dim, keeps = detail
    return tuple([x if x < 0 else x - rank for x in dim or range(rank)]) or (-1,), keeps


def reductions_of(traced: TracedEpilogue) -> list[tuple[str, tuple[int, ...] | None, bool]]:
    """Return each output's name, the modes that it reduces (None for all), and if it keeps them."""
    totals = [split(value, traced.program.accumulator_halves)[0] for value in traced.terms]
    details = [((), True) if total is None else total.detail for total in totals]
    return [(name, dim, keeps) for name, (dim, keeps) in zip(traced.outputs, details)]


def split(output: Term, gate: tuple[int, ...]) -> tuple[Term | None, Halves]:
    """Return an output's reduction, if it has one, and the values that are reduced or stored.

    `gate` is the program's `accumulator_halves`.
    """
    total = next((part for part in parts_of(output) if part.function in REDUCTIONS), None)
    value = output if total is None else total.operands[0]
    if halves := joined_halves(value) or (gate if None in halves_of_accumulator(value) else ()):
        return total, {half: half_of(value, half) for half in halves}
    return total, {None: value}


def replaced(value: Term, substitute: Callable[[Term], Term | None]) -> Term:
    """Return a term, with each part of it that has a substitute replaced by that."""
    made: dict[Term, Term] = {}
    for part in parts_of(value):
        operands = tuple([made[x] for x in part.operands])
        made[part] = substitute(part) or term(part.function, operands, part.detail)
    return made[value]


def renamed(value: Term, old: str | None, new: str) -> Term:
    """Return a term that reads the input `new` in place of `old`."""

    def substitute(part: Term) -> Term | None:
        is_old = part.function == "input" and part.detail[0] == old
        return term("input", (), (new, part.detail[1])) if is_old else None

    return replaced(value, substitute)


def inputs_of(values: Iterable[Term]) -> dict[str, None]:
    """Return the names of the inputs that some terms read, in a fixed order."""
    parts = [part for value in values for part in parts_of(value)]
    return dict.fromkeys([part.detail[0] for part in parts if part.function == "input"])


def unused_name(name: str, taken: Collection[str]) -> str:
    """Return a name, with primes if need be. A derivative's own derivative would repeat names."""
    while name in taken:
        name += "'"
    return name
