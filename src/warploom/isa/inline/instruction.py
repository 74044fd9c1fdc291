"""The instruction that holds a user's PTX."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from ...ir import Effect, Type
from ...machine import Warp
from ..instruction import DeviceInstruction
from .syntax import Label, Line, Register, names_in, parse

# `$3`, `${3}` or `${3:modifier}`, with the number in one of two groups; or `$$`.
PLACEHOLDER = re.compile(r"\$(?:(\d+)|\{(\d+)(?::\w+)?\}|\$)")
# Text whose results depend on more than its operands, whatever its author declares.
_STATEFUL = re.compile(r"\[|\.sync|\b(?:activemask|bar|barrier|trap|exit)\b|%(?:clock|globaltimer)")
# `st.async` and `red.async`, and bulk copies from shared memory to shared memory.
_NEEDS_CLUSTER = re.compile(r"\b(?:st|red)\.async|\.shared::cluster\.shared")
_SET_FLOAT = re.compile(
    r"(@\s*!?\s*[\w$%{}]+\s+)?(?<![\w.$%])set((?:\.\w+)+)\.(f32|f16|bf16)\.([bfsu]\d+)"
    r"\s+([^,;]+),([^;]+);"
)
_ONE_OR_ZERO = {
    "f32": "selp.f32 {}, 0f3F800000, 0f00000000",
    "f16": "selp.b16 {}, 0x3C00, 0",
    "bf16": "selp.b16 {}, 0x3F80, 0",
}


def _as_select(statement: re.Match[str]) -> str:
    """CUDA 13.0's assembler can give the integer 1 where `set` should give 1.0."""
    guard, modifiers, type, source, result, operands = statement.groups("")
    if source not in ("f16", "f32"):
        modifiers = modifiers.replace(".ftz", "")
    return (
        f"{{ .reg .pred set_holds; setp{modifiers}.{source} set_holds,{operands}; "
        f"{guard}{_ONE_OR_ZERO[type].format(result)}, set_holds; }}"
    )


class Linkage(NamedTuple):
    """What ties a piece of inline PTX to the others of its kernel.

    `declared` are its registers outside all braces. `borrowed` are the names that it uses without
    declaring them, and `written` those of either kind that it may set.
    """

    declared: dict[str, Register]
    borrowed: tuple[str, ...]
    written: frozenset[str]


@lru_cache(maxsize=1024)
def _linkage(text: str) -> Linkage:
    outer: dict[str, Register | Label] = {}
    pieces = list(parse(PLACEHOLDER.sub(lambda m: "$" if m[0] == "$$" else "_", text), outer))
    lines = [piece for piece in pieces if isinstance(piece, Line) and piece.operands]
    written = [
        name
        for line in lines
        if not line.operands[0].startswith("[")
        for name in names_in(line.operands[0])
        if line.names.get(name) is outer.get(name)
    ]
    borrowed = [name for piece in pieces if isinstance(piece, Line) for name in piece.outer_names]
    return Linkage(
        {name: found for name, found in outer.items() if isinstance(found, Register)},
        tuple(dict.fromkeys(borrowed)),
        frozenset(written),
    )


@dataclass(frozen=True)
class InlinePtx(DeviceInstruction):
    """PTX statements in which `$0`, `$1`, ... are the results and then the operands.

    Each is a register: a PRED, U16, U32, U64, F32 or F64. `$$` is a dollar sign. It has no meaning
    of its own: the simulator runs what `expansion.expand` makes of it.
    """

    text: str
    outputs: tuple[Type, ...] = ()
    inputs: tuple[Type, ...] = ()
    has_side_effects: bool = True

    name = "inline PTX"

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return self.inputs

    @property
    def result_types(self) -> tuple[Type, ...]:
        return self.outputs

    @property
    def effect(self) -> Effect:
        computes = self.outputs and not (self.has_side_effects or _STATEFUL.search(self.text))
        return Effect.PARTIAL if computes and not self.linkage.borrowed else Effect.WRITES

    @property
    def linkage(self) -> Linkage:
        return _linkage(self.text)

    @property
    def resizes_registers(self) -> bool:  # type: ignore[override]
        return "setmaxnreg" in self.text

    @property
    def needs_cluster(self) -> bool:
        return bool(_NEEDS_CLUSTER.search(self.text))

    def ptx(self, *names: str) -> str:
        def fill(match: re.Match[str]) -> str:
            number = match[1] or match[2]
            return names[int(number)] if number else "$"

        return PLACEHOLDER.sub(fill, _SET_FLOAT.sub(_as_select, self.text))


@dataclass(frozen=True)
class UnknownStatement(DeviceInstruction):
    """Stands, on the simulator, for a statement of inline PTX that could not be translated."""

    mnemonic: str
    reason: str

    @property
    def name(self) -> str:
        return f"`{self.mnemonic}`"

    def execute(self, warp: Warp) -> None:
        hint = "a GPU gets the text as it is; to simulate the kernel, use cute.arch or other PTX"
        warp.fail("unsupported", f"in inline PTX can't be simulated: {self.reason}", hint)
