"""An epilogue as text, which is what a framework's op carries and an exported graph saves."""

from __future__ import annotations

import json
from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypeAlias

from ...kernels.fusion.program import ACCUM, COLUMN, RESULT, ROW
from .derivatives import ARITIES
from .expression import JOINS, Term, parts_of, term
from .traced import REDUCTIONS, TracedEpilogue, from_terms

VERSION = 2  # Version 1 has one output, D, whose node is its "result".

Kind: TypeAlias = Literal["tensor", "int", "float"]
Operands: TypeAlias = tuple[tuple[str, Kind], ...]


class SavedEpilogue(NamedTuple):
    """An epilogue, with its operands in the order in which they are passed."""

    traced: TracedEpilogue
    operands: Operands


def to_text(traced: TracedEpilogue, operands: Operands) -> str:
    """Return an epilogue as JSON. Each node is a list: a function, its operands and its details."""
    parts = dict.fromkeys([part for value in traced.terms for part in parts_of(value)])
    places = {part: at for at, part in enumerate(parts)}
    saved = {
        "version": VERSION,
        "inputs": traced.inputs,
        "operands": operands,
        "nodes": [[x.function, *[places[y] for y in x.operands], *_details(x)] for x in parts],
        "outputs": {name: places[value] for name, value in zip(traced.outputs, traced.terms)},
    }
    return json.dumps(saved, separators=(",", ":"))


def _details(part: Term) -> tuple[Any, ...]:
    return (part.detail, None) if part.function == "constant" else part.detail or ()


@lru_cache(maxsize=1024)
def from_text(text: str) -> SavedEpilogue:
    """Return what `to_text` saved. Raise a ValueError if it is damaged, or of a later version."""
    try:
        saved = json.loads(text)
        if (version := saved["version"]) not in (1, VERSION):
            raise ValueError(f"it has version {version}, and this release reads 1 and {VERSION}")
        inputs = tuple(saved["inputs"])
        operands = tuple([(name, kind) for name, kind in saved["operands"]])
        terms: list[Term] = []
        for node in saved["nodes"]:
            terms.append(_term(terms, inputs, *node))
        places = {RESULT: saved["result"]} if version == 1 else dict(saved["outputs"])
        return SavedEpilogue(
            from_terms(inputs, {x: terms[at] for x, at in places.items()}), operands
        )
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(f"the saved epilogue can't be read: {error}") from None


def _term(earlier: list[Term], inputs: tuple[str, ...], function: str, *rest: Any) -> Term:
    operands = tuple([earlier[x] for x in rest if type(x) is int and 0 <= x < len(earlier)])
    match function, rest:
        case "constant", (str(number), None):
            return term(function, (), float.fromhex(number).hex())
        case "input", (str(name), None | 0 | 1 | 2 | 3 as half) if name in (ACCUM, *inputs):
            return term(function, (), (name, half))
        case "index", (mode, None | 0 | 1 | 2 | 3 as half) if mode in (ROW, COLUMN):
            return term(function, (), (mode, half))
        case _, (_, list() | None as dim, bool(keeps)) if function in REDUCTIONS and operands:
            return term(function, operands, (dim and tuple(map(int, dim)), keeps))
    if not len(operands) == len(rest) == (2 if function in JOINS else ARITIES.get(function)):
        raise ValueError(f"{function} of {rest} is not a node of a program")
    return term(function, operands)
