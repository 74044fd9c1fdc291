"""Values with undefined bits. They may be copied and computed on, but not relied on."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..lanes import Lanes, flags_of
from .reports import Site

if TYPE_CHECKING:
    from ..warp import Warp


# For each rule: what the bits are, what their source did, and a hint.
_WORDS = {
    "uninitialised": (
        "an uninitialised value",
        "took it from {}",
        "initialise the register tensor or the memory that it comes from",
    ),
    "division-by-zero": (
        "the result of an integer division by zero",
        "divided by zero",
        "guard the division, or its use",
    ),
    "undefined-value": (
        "an undefined value",
        "is undefined: {}",
        "keep the index inside the tensor; a GPU skips a store of such a value, and so does the "
        "simulator if this rule is allowed",
    ),
    "inactive-lane": (
        "a value shuffled from an inactive lane",
        "took it from {}",
        "keep every lane in the shuffle, with a neutral value where it has no data, or use the "
        "result only where the source lane takes part",
    ),
    "buffer-overrun": (
        "a value read from outside its shared buffer",
        "read {}",
        "check the index; to span several buffers, make a tensor with a layout that does",
    ),
}


class Source(NamedTuple):
    """The instruction that took undefined bits from `place`. To rely on them breaks `rule`."""

    site: Site
    place: str = ""
    rule: str = "uninitialised"

    def report(self, warp: Warp, fault: str, lanes: int) -> None:
        """Report that some lanes rely on the bits, whose name takes the place of {} in `fault`."""
        what, deed, hint = _WORDS[self.rule]
        origin = self.site.show(deed.format(self.place))
        warp.report(self.rule, fault.replace("{}", what, 1), hint, lanes, origin)


class Origins:
    """The sources of the undefined bits that were stored in a memory, by their offsets.

    Uninitialised bits need no entry: the read that finds them is their source.
    """

    def __init__(self) -> None:
        self._sources: dict[int, Source] = {}

    def note(self, source: Source, offsets: Iterable[int]) -> None:
        if source.rule != "uninitialised":
            self._sources.update(dict.fromkeys(offsets, source))
        elif self._sources:
            for offset in offsets:
                self._sources.pop(offset, None)

    def at(self, offset: int) -> Source | None:
        return self._sources.get(offset)


class Undefined:
    """A value and its shadow bits: a number of the same type, set where it is undefined."""

    __slots__ = ("shadow", "source", "value")

    def __init__(self, value: Lanes, shadow: Lanes, source: Source) -> None:
        self.value = value
        self.shadow = shadow
        self.source = source


def bits_of(value: Lanes) -> Lanes:
    """Return a value as unsigned integers; a predicate stays as it is."""
    return value if value.dtype == np.bool_ else value.view(f"u{value.itemsize}")


def value_of(value: Any) -> Lanes:
    return value.value if type(value) is Undefined else value


def shadow_of(value: Any) -> Lanes:
    return value.shadow if type(value) is Undefined else np.zeros((), value.dtype)[()]


def source_of(*values: Any) -> Source:
    """Return the source of the first value that is `Undefined`."""
    return next(value.source for value in values if type(value) is Undefined)


def with_shadow(value: Lanes, shadow: Lanes, source: Source) -> Any:
    """Return `value`, wrapped if any of its shadow bits are set."""
    return Undefined(value, shadow, source) if bits_of(shadow).any() else value


def whole_shadow(flags: Lanes, dtype: Any) -> Lanes:
    """Return shadow bits that cover all of a value in the flagged lanes."""
    if dtype == np.bool_:
        return flags
    return (flags.astype(f"i{dtype.itemsize}") * -1).view(dtype)


def blend(mask: int, chosen: Any, other: Any) -> Any:
    """Return `chosen` in the lanes of `mask` and `other` in the rest."""
    if chosen is other or other is None:
        return chosen
    if chosen is None:
        return other
    flags = flags_of(mask)
    if type(chosen) is not Undefined and type(other) is not Undefined:
        return np.where(flags, chosen, other)
    value = np.where(flags, value_of(chosen), value_of(other))
    return with_shadow(
        value, np.where(flags, shadow_of(chosen), shadow_of(other)), source_of(chosen, other)
    )
