"""Chooses the type of each node, so that an epilogue's arithmetic on integers is exact.

FP32 holds the integers of up to 24 bits. A node that may see a wider one, and only integers,
computes in Int32 or Int64.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from typing import NamedTuple

from ...kernels.fusion.casts import CASTS
from ...kernels.fusion.program import RELATIONS, Node, Output, Program

_EXACT_IN_FP32 = 25  # Bits, with the sign.
_ROUNDINGS = ("floor", "ceil", "trunc", "round")
# The bits that a function's result may need, given those of its operands.
_BITS: dict[str, Callable[[list[int]], int]] = {
    **dict.fromkeys(("add", "sub", "neg", "abs"), lambda bits: max(bits) + 1),
    **dict.fromkeys(("maximum", "minimum", "where", "identity"), max),
    **dict.fromkeys(RELATIONS, lambda bits: 2),
    "mul": sum,
    # FP32 has no such division, and a comparison of the result is cheaper without a conversion.
    "floordiv": lambda bits: max(bits[0], _EXACT_IN_FP32 + 1),
    "mod": lambda bits: max(bits[1], _EXACT_IN_FP32 + 1),
}


class _Value(NamedTuple):
    node: int
    bits: int | None  # None unless it is an integer.


def input_bits(inputs: Mapping[str, str | int | float]) -> dict[str, int]:
    """Return the bits, with the sign, of each input that is an integer.

    Each is given as a number, or as the name of a tensor's type.
    """
    bits = {}
    for name, value in inputs.items():
        if type(value) is int:
            bits[name] = 32 if -(2**31) <= value < 2**31 else 64
        elif value == "bool":
            bits[name] = 2
        elif isinstance(value, str) and (found := re.fullmatch(r"(u?)int(\d+)", value)):
            bits[name] = int(found[2]) + len(found[1])
    return bits


def with_exact_integers(
    program: Program, bits: Mapping[str, int], integer_outputs: Collection[str]
) -> Program:
    """Return a program with its nodes' types chosen, given its `input_bits`."""
    return _typed(program, tuple(bits.items()), frozenset(integer_outputs))


def is_whole(program: Program, name: str, bits: Mapping[str, int]) -> bool:
    """Whether an output is always an integer, given the inputs that are."""
    output = next(output for output in program.outputs if output.name == name)
    return _Typing(program, bits, wraps=True).of(output)[0].bits is not None


@lru_cache(maxsize=1024)
def _typed(
    program: Program, bits: tuple[tuple[str, int], ...], integer_outputs: frozenset[str]
) -> Program:
    wraps = all(output.name in integer_outputs for output in program.outputs)
    typing, outputs = _Typing(program, dict(bits), wraps), []
    for output in program.outputs:
        value, reduced = typing.of(output, output.name in integer_outputs)
        reduction = output.reduction and output.reduction._replace(node=reduced)
        outputs.append(output._replace(node=value.node, reduction=reduction))
    return _with_inputs_as_needed(Program(tuple(typing.nodes), tuple(outputs)))


class _Typing:
    """Copies nodes with their types.

    Where 64 bits may not be enough, a product is taken in FP32, unless it `wraps`: that is right
    whenever the result fits an integer.
    """

    def __init__(self, program: Program, bits: Mapping[str, int], wraps: bool) -> None:
        # A seed is read in 64 bits whatever its size, so that a new one needs no new kernel.
        seeds = [node.operands[0] for node in program.nodes if node.function == "keeps"]
        widened = {program.nodes[at].name for at in _needed_for(program, seeds)} & bits.keys()
        self._input_bits = {**bits, **dict.fromkeys(widened, 64)}
        self._program, self._wraps = program, wraps
        self.nodes: dict[Node, int] = {}

    def of(self, output: Output, is_integer: bool = False) -> tuple[_Value, int]:
        """Return an output's value, and the node that it reduces."""
        total = _Value(0, None)
        if output.reduction:
            total = self._value(output.reduction.node, total)
            if output.reduction.function == "logsumexp":
                total = _Value(self._add(Node("identity", (total.node,))), None)
            elif total.bits is not None and (is_integer or total.bits > _EXACT_IN_FP32):
                total = _Value(self._add(Node("identity", (total.node,), dtype="Int64")), 64)
            else:
                total = total._replace(bits=None)
        return self._value(output.node, total), total.node

    def _value(self, index: int, total: _Value) -> _Value:
        nodes = self._program.nodes
        values: dict[int, _Value] = {}
        for at in _needed_for(self._program, [index]):
            values[at] = self._copy(nodes[at], [values[x] for x in nodes[at].operands], total)
        return values[index]

    def _copy(self, node: Node, operands: list[_Value], total: _Value) -> _Value:
        numbers = operands[1:] if node.function == "where" else operands
        widths = [x.bits for x in numbers if x.bits is not None]
        _check_integers(node, operands)
        if node.function in _ROUNDINGS and widths:
            return operands[0]
        bits: int | None = None
        if node.function == "input":
            bits = self._input_bits.get(node.name)
        elif node.function == "index":
            bits = 32
        elif node.function == "keeps":
            bits = 2
        elif node.function in CASTS:
            bits = input_bits({"": node.function.removeprefix("to_")}).get("")
        elif node.function == "constant":
            bits = _bits_of(float.fromhex(node.name))
        elif node.function == "total":
            bits = total.bits
        elif node.function in _BITS and len(widths) == len(numbers):
            bits = _BITS[node.function](widths)
            if node.function == "mul" and bits > 64 > max(widths) and not self._wraps:
                bits = None
        widest = 0 if bits is None else max([bits, *widths])
        dtype = "Float32" if widest <= _EXACT_IN_FP32 else "Int32" if widest <= 32 else "Int64"
        copy = node._replace(operands=tuple([x.node for x in operands]), dtype=dtype)
        return _Value(self._add(copy), 2 if node.function in RELATIONS else bits)

    def _add(self, node: Node) -> int:
        return self.nodes.setdefault(node, len(self.nodes))


def _needed_for(program: Program, wanted: Collection[int]) -> list[int]:
    """Return some nodes and all that they are made from, in order."""
    needed = set(wanted)
    for at in range(max(wanted, default=0), -1, -1):
        if at in needed:
            needed.update(program.nodes[at].operands)
    return sorted(needed)


def _check_integers(node: Node, operands: list[_Value]) -> None:
    if node.function == "keeps" and operands[0].bits is None:
        raise TypeError("dropout's seed must be an integer that fits an int64, or a tensor of them")
    if node.function in ("floordiv", "mod") and operands[0].bits is None:
        raise TypeError("in an epilogue, // and % divide only integers; for floats, use floor")


def _bits_of(number: float) -> int | None:
    is_integer = number.is_integer() and abs(number) < 2**63 and repr(number) != "-0.0"
    return int(number).bit_length() + 1 if is_integer else None


def _with_inputs_as_needed(program: Program) -> Program:
    """An integer that only meets floats is read as one, so `alpha=1` compiles as `alpha=0.5`."""
    nodes = program.nodes
    exact = {output.node for output in program.outputs}
    exact.update(x for node in nodes if node.dtype != "Float32" for x in node.operands)
    names = {nodes[x].name for x in exact if nodes[x].function == "input"}
    return program._replace(
        nodes=tuple(
            node._replace(dtype="Float32")
            if node.function == "input" and node.name not in names
            else node
            for node in nodes
        )
    )
