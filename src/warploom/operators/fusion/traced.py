"""An epilogue after its function has run: a program, which is all that is used from then on."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from typing import TypeAlias

from ...kernels.fusion.program import (
    ACCUM,
    COLUMN,
    PAIRWISE,
    QUANTIZERS,
    QUANTIZING,
    RESULT,
    Node,
    Output,
    Partner,
    Program,
    Reduction,
    Table,
)
from .expression import (
    JOINS,
    Expression,
    Term,
    call,
    half_of,
    halves_of_accumulator,
    joined_halves,
    parts_of,
    term,
    term_of,
)

REDUCTIONS = tuple(PAIRWISE)
_MOVES: dict[str, Callable[..., Partner | Table]] = {"partner": Partner, "table": Table}
_Part: TypeAlias = tuple[str, int | None, Term]  # An output, which half of it, and the value.

#: Functions that a kernel computes from others. They have terms of their own,
#: since their derivatives at a kink are not those of their parts.
COMPOSITES: dict[str, Callable[..., Expression]] = {
    "detach": lambda x: x,
    "relu": lambda x: call("maximum", x, 0),
    "clamp_min": lambda x, low: call("maximum", x, low),
    "clamp_max": lambda x, high: call("minimum", x, high),
    "clamp": lambda x, low, high: call("minimum", call("maximum", x, low), high),
    "leaky_relu": lambda x, slope: call("where", x < 0, x * slope, x),
    "hardswish": lambda x: x * COMPOSITES["clamp"](x * (1 / 6) + 0.5, 0, 1),
}


@dataclass(frozen=True)
class TracedEpilogue:
    """What a function computes. It is equal for functions that compute alike, and is hashable.

    `program` is for kernels: it has no `COMPOSITES`, and moves columns only as it reads them. Its
    reductions keep nothing yet: `reduced_modes` has each one's `dim`, by output.
    """

    program: Program
    inputs: tuple[str, ...]  # The parameters but `accum`.
    outputs: tuple[str, ...]
    reduced_modes: tuple[tuple[str, tuple[int, ...] | None], ...]
    terms: tuple[Term, ...] = field(compare=False, repr=False)  # Of each output, as written.

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash(self.program)

    @property
    def has_result(self) -> bool:
        """Whether `D` is among its outputs."""
        return RESULT in self.outputs

    @cached_property
    def name(self) -> str:
        """A short name, which is the same in every process and release: tuning files hold it."""
        text = repr(self).replace(", dtype='Float32'", "").replace(", columns=None", "")
        return f"epilogue{sha256(text.encode()).hexdigest()[:12]}"


def from_terms(inputs: tuple[str, ...], outputs: Mapping[str, Term]) -> TracedEpilogue:
    """Return the epilogue that stores each term under its name."""
    if not outputs:
        raise ValueError(f"an epilogue must return `{RESULT}` or other outputs, but returns none")
    parts = [part for name, value in outputs.items() for part in _stored_parts(name, value)]
    if used := {half for _, _, value in parts for half in halves_of_accumulator(value)} - {None}:
        gate, *others = [halves for halves in JOINS.values() if used.intersection(halves)]
        if others:
            raise ValueError(f"`{ACCUM}` is taken both by chunk and in alternating columns")
        parts = [each for part in parts for each in _without_whole_accumulator(*part, gate)]
    lowered = _Builder()
    for name, half, value in parts:
        lowered.add_output(name, half, _without_composites(value))
    if len({x.columns for x in lowered.program.nodes if x.name == ACCUM} - {None, Partner(1)}) > 1:
        raise ValueError(f"an epilogue can rotate the halves of `{ACCUM}` for only one head_dim")
    _check_quantized(lowered.program)
    modes = tuple(lowered.modes.items())
    terms = tuple(outputs.values())
    return TracedEpilogue(lowered.program, inputs, tuple(outputs), modes, terms)


def _check_quantized(program: Program) -> None:
    nodes = program.nodes
    stored = [(nodes[output.node], output) for output in program.outputs]
    outputs = [(node[:2], output) for node, output in stored if node.function in QUANTIZING]
    is_used = any(nodes[at].function in QUANTIZING for node in nodes for at in node.operands)
    is_used |= any(
        x.reduction and nodes[x.reduction.node].function in QUANTIZING for _, x in stored
    )
    if is_used or any(output.half is not None or output.reduction for _, output in outputs):
        raise ValueError(
            "block_quantize takes a value that has the result's shape, and what it gives can only "
            "be returned as it is"
        )
    names = {node: output.name for node, output in outputs}
    for (function, operands), output in outputs:
        (pair,) = [pair for pair in QUANTIZERS.values() if function in pair]
        found = [names.get((each, operands)) for each in pair]
        if None in found or output.name not in found or found[1] == RESULT:
            raise ValueError(
                "an epilogue must return both the values and the scales of block_quantize, each "
                f"once, and the scales not as `{RESULT}`"
            )


def _stored_parts(name: str, value: Term) -> list[_Part]:
    if not (halves := joined_halves(value)):
        return [(name, None, value)]
    if name == RESULT:
        raise ValueError(
            f"`{RESULT}` can't be a cat or an interleave, which has twice the result's columns; "
            "return that under another name, and pass a tensor for it"
        )
    return [(name, half, half_of(value, half)) for half in halves]


def _without_whole_accumulator(
    name: str, half: int | None, value: Term, gate: tuple[int, ...]
) -> list[_Part]:
    """Return an output of a gated epilogue, in halves if it has all of `accum`'s columns."""
    halves = halves_of_accumulator(value)
    if None not in halves:
        return [(name, half, value)]
    if len(halves) > 1 or half is not None or name == RESULT:
        raise ValueError(
            f"`{name}` uses the whole of `{ACCUM}`, but this epilogue takes that in halves; "
            "the whole can only be stored or reduced, as an extra output"
        )
    return [(name, half, half_of(value, half)) for half in gate]


def _without_composites(value: Term) -> Term:
    made: dict[Term, Term] = {}
    for part in parts_of(value):
        operands = tuple([made[x] for x in part.operands])
        if part.function in COMPOSITES:
            made[part] = term_of(COMPOSITES[part.function](*map(Expression, operands)))
        elif part.function in _MOVES:
            sizes = [int(float.fromhex(size.detail)) for size in operands[1:]]
            made[part] = _moved(operands[0], _MOVES[part.function](*sizes))
        else:
            made[part] = term(part.function, operands, part.detail)
    return made[value]


def _moved(value: Term, move: Partner | Table) -> Term:
    """Return a term at other columns: the same function of inputs that are read there."""
    made: dict[Term, Term] = {}
    for part in parts_of(value):
        detail = part.detail
        if part.function == "input" or (part.function == "index" and detail[0] == COLUMN):
            name, half, *earlier = detail
            if half is not None:
                raise ValueError(f"rope can't take a half of `{name}`")
            if name == ACCUM and isinstance(move, Table):
                raise ValueError(f"rope's cos and sin can't be made from `{ACCUM}`")
            detail = name, half, *(_composed(earlier[0], move) if earlier else (move,))
        made[part] = term(part.function, tuple([made[x] for x in part.operands]), detail)
    return made[value]


def _composed(first: Partner | Table, second: Partner | Table) -> tuple[Table, ...]:
    """A partner's partner is the column itself, and partners read the same column of a table."""
    if isinstance(second, Partner):
        if first == second:
            return ()
        if isinstance(first, Table) and second.distance == (
            1 if first.repeat > 1 else first.period
        ):
            return (first,)
    raise ValueError("the result of one rope can be rotated again only in the same way")


class _Builder:
    """Numbers terms so that equal ones become one node."""

    def __init__(self) -> None:
        self._numbered: dict[Term, int] = {}
        self._nodes: dict[Node, int] = {}
        self.outputs: list[Output] = []
        self.modes: dict[str, tuple[int, ...] | None] = {}

    @property
    def program(self) -> Program:
        return Program(tuple(self._nodes), tuple(self.outputs))

    def add_output(self, name: str, half: int | None, value: Term) -> None:
        reductions = [part for part in parts_of(value) if part.function in REDUCTIONS]
        if not reductions:
            self.outputs.append(Output(name, self.number(value), half))
            return
        if name == RESULT or len(reductions) > 1:
            raise ValueError(
                f"`{name}` needs the total of a reduction, which is known only after the GEMM; "
                "return each reduction as an output of its own"
            )
        (reduced,) = reductions
        reduction = Reduction(reduced.function, self.number(reduced.operands[0]))
        self.outputs.append(Output(name, self.number(value), half, reduction))
        self.modes[name] = reduced.detail[0]

    def number(self, value: Term) -> int:
        for part in parts_of(value):
            if part.function in ("input", "index"):
                name, half, *moved = part.detail
                node = Node(part.function, (), name, half, columns=moved[0] if moved else None)
            elif part.function == "constant":
                node = Node("constant", (), part.detail)
            elif part.function in REDUCTIONS:
                node = Node("total")
            else:
                node = Node(part.function, tuple([self._numbered[x] for x in part.operands]))
            self._numbered[part] = self._nodes.setdefault(node, len(self._nodes))
        return self._numbered[value]
