"""An epilogue as text, which is what a framework's op carries and an exported graph saves."""

from __future__ import annotations

import json
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

from ...kernels.fusion.program import ACCUM, RESULT, Node, Output, Program
from .derivatives import ARITIES
from .traced import TracedEpilogue, from_terms, terms_of

VERSION = 1

Kind: TypeAlias = Literal["tensor", "int", "float"]
Operands: TypeAlias = tuple[tuple[str, Kind], ...]


class SavedEpilogue(NamedTuple):
    """An epilogue that returns only D, with its operands in the order in which they are passed."""

    traced: TracedEpilogue
    operands: Operands


def to_text(traced: TracedEpilogue, operands: Operands) -> str:
    """Return an epilogue as JSON. Each node is a list: a function and its operands, or a leaf."""
    (result,) = traced.written.outputs
    nodes = [
        [node.function, *node.operands] if node.operands else [node.function, node.name, node.half]
        for node in traced.written.nodes
    ]
    saved = {
        "version": VERSION,
        "inputs": traced.inputs,
        "operands": operands,
        "nodes": nodes,
        "result": result.node,
    }
    return json.dumps(saved, separators=(",", ":"))


@lru_cache(maxsize=1024)
def from_text(text: str) -> SavedEpilogue:
    """Return what `to_text` saved. Raise a ValueError if it is damaged, or of a later version."""
    try:
        saved = json.loads(text)
        if saved["version"] != VERSION:
            raise ValueError(f"it has version {saved['version']}, and this release reads {VERSION}")
        inputs = tuple(saved["inputs"])
        operands = tuple([(name, kind) for name, kind in saved["operands"]])
        nodes = tuple([_node(at, inputs, *node) for at, node in enumerate(saved["nodes"])])
        result = terms_of(Program(nodes, (Output(RESULT, saved["result"]),)))[saved["result"]]
        return SavedEpilogue(from_terms(inputs, {RESULT: result}), operands)
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(f"the saved epilogue can't be read: {error}") from None


def _node(at: int, inputs: tuple[str, ...], function: str, *rest: int | str | None) -> Node:
    match function, rest:
        case "constant", (str(number), None):
            return Node(function, (), float.fromhex(number).hex())
        case "input", (str(name), None | 0 | 1 as half) if name == ACCUM or name in inputs:
            return Node(function, (), name, half)
    operands = tuple([x for x in rest if type(x) is int and 0 <= x < at])
    if not len(operands) == len(rest) == ARITIES.get(function):
        raise ValueError(f"{function} of {rest} is not a node of a program")
    return Node(function, operands)
