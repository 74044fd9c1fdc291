"""Reads a layout or a swizzle from the text that it is printed as."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NoReturn

from ..errors import LayoutError
from .basis import ScaledBasis
from .core import ComposedLayout, Layout
from .leaf import Tree
from .swizzle import Swizzle

# CuTe's C++ puts an underscore before a static number, and calls a swizzle `Sw`.
_NUMBER = r"_?(-?[0-9]{1,19})(?![0-9])"
_SWIZZLE = r"(?:Swizzle|Sw|S)\s*<"
_SMALL = 64  # Bounds nesting, and the numbers that count bits or modes.
_SHOWN_CHARACTERS = 60


def parse_layout(text: str) -> Any:
    """Return what `(4,8):(8,1)`, `(4,8)`, `S<3,4,3>` or `S<3,4,3> o 0 o (8,64):(64,1)` means.

    The offset of a composed layout may be left out.
    """
    reader = _Reader(text)
    swizzle = reader.swizzle() if reader.take(_SWIZZLE) else None
    if swizzle and reader.take("$"):
        return swizzle
    if swizzle:
        reader.expect("o", "`o` and a layout")
        offset = reader.take(rf"{_NUMBER}\s*o")
    shape = reader.tree(reader.number)
    stride = reader.tree(reader.step) if reader.take(":") else None
    reader.expect("$", "the end" if stride is not None else "`:` and a stride")
    layout = Layout(shape, stride)
    return ComposedLayout(swizzle, int(offset[1]) if offset else 0, layout) if swizzle else layout


class _Reader:
    def __init__(self, text: str) -> None:
        self._text = " ".join(text.split())
        self._at = 0

    def take(self, pattern: str) -> re.Match[str] | None:
        if self._text.startswith(" ", self._at):
            self._at += 1
        if match := re.compile(pattern).match(self._text, self._at):
            self._at = match.end()
        return match

    def expect(self, pattern: str, what: str) -> re.Match[str]:
        return self.take(pattern) or self._refuse(what)

    def number(self) -> int:
        return int(self.expect(_NUMBER, "an integer of at most 19 digits, or `(`")[1])

    def step(self) -> Any:
        step: Any = self.number()
        while self.take("@"):
            step = ScaledBasis(step, self._small())
        return step

    def tree(self, leaf: Callable[[], Any], depth: int = 0) -> Tree:
        if not self.take(r"\("):
            return leaf()
        if depth == _SMALL:
            self._refuse("less nesting")
        modes = [self.tree(leaf, depth + 1)]
        while self.take(r",(?!\s*\))"):
            modes.append(self.tree(leaf, depth + 1))
        self.expect(r",?\s*\)", "`,` or `)`")
        return tuple(modes)

    def swizzle(self) -> Swizzle:
        numbers = []
        for ending in ",,>":
            numbers.append(self._small())
            self.expect(ending, f"`{ending}`")
        return Swizzle(*numbers)

    def _small(self) -> int:
        match = self.take(_NUMBER)
        if match and abs(int(match[1])) < _SMALL:
            return int(match[1])
        self._at = match.start() if match else self._at
        self._refuse(f"an integer below {_SMALL}")

    def _refuse(self, expected: str) -> NoReturn:
        start = max(self._at - _SHOWN_CHARACTERS, 0)
        excerpt = self._text[start : self._at + _SHOWN_CHARACTERS]
        raise LayoutError(
            f"this is not a layout: expected {expected}\n"
            f"    {excerpt}\n    {'^':>{self._at - start + 1}}\n"
            "  hint: write it as (4,8):(8,1), or with a swizzle as S<3,3,3> o 0 o (8,64):(64,1)"
        )
