"""Choosing an instruction's modifiers, and spelling them and its operands in PTX."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir import F32, F64, Type
from .instruction import require

SCOPES = ("cta", "cluster", "gpu", "sys")


def one_of(what: str, choice: object, choices: tuple[object, ...]) -> None:
    """Refuse a modifier that is not among the choices."""
    require(choice in choices, f"{what} must be one of {choices}, not {choice!r}")


def qualifier(choice: object, prefix: str = "") -> str:
    """Return `.prefix` and the choice, or nothing if there is no choice."""
    return f".{prefix}{choice}" if choice else ""


def flag(modifier: str, is_set: object) -> str:
    """Return a modifier such as ".ftz" if it is set, and otherwise nothing."""
    return modifier if is_set else ""


def braced(names: Sequence[str]) -> str:
    """Return registers as a vector, even one alone."""
    return f"{{{', '.join(names)}}}"


def vector(names: Sequence[str]) -> str:
    """Return one register as it is, and several in braces."""
    return names[0] if len(names) == 1 else braced(names)


def vector_type(type: Type, count: int) -> str:
    """Return the qualifiers that say what a load or store moves, such as `.v4.b32`."""
    scalar = type.name if type in (F32, F64) else "u8" if type.bits == 8 else f"b{type.bits}"
    return f"{f'.v{count}' if count > 1 else ''}.{scalar}"
