"""Turning the arguments of `cute.arch`'s functions into operands and modifiers."""

from __future__ import annotations

from enum import Enum
from typing import TypeVar

from ...hw.spaces import Space
from ...ir import Value
from ...isa.memory import FromGeneric
from ..pointer import Pointer

E = TypeVar("E", bound=Enum)


def word_of(option: object) -> str:
    """Return an option, a string or the member of any enumeration, as a word in lower case."""
    return (option.name if isinstance(option, Enum) else str(option)).lower().rstrip("_")


def choice(what: str, option: object, kind: type[E]) -> E:
    """Return the member of `kind` that an option names, by its name or by its value."""
    for member in kind:
        if word_of(option) in (word_of(member), member.value):
            return member
    choices = ", ".join(repr(member.value) for member in kind)
    raise ValueError(f"`{what}` must be one of {choices}, not {option!r}")


def address_of(pointer: Pointer) -> tuple[Space, Value]:
    """Return the state space that a pointer points into, and the address there."""
    if not isinstance(pointer, Pointer):
        raise TypeError(
            f"expected a pointer, such as a tensor's `iterator`, not {type(pointer).__name__}"
        )
    return pointer.space, pointer.address_of()


def shared_address(pointer: Pointer, of: str) -> Value:
    """Return the U32 address of something that must lie in shared memory."""
    space, address = address_of(pointer)
    if space is Space.GENERIC:
        address = FromGeneric(Space.SHARED)(address)
    elif not space.is_shared:
        raise ValueError(f"{of} must be in shared memory, not in {pointer.memspace}")
    return address
