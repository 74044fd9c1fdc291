"""Identifiers for generated code that recall the user's names and can't collide."""

from __future__ import annotations

import re


def identifier(text: str) -> str:
    """Return the ASCII letters and digits of any text, with single underscores between."""
    return "_".join(re.findall(r"[A-Za-z0-9]+", text))[:48].lstrip("0123456789_")


class Names:
    """Numbers things in the order they are met, so that the output is the same on every run."""

    def __init__(self) -> None:
        self._names: dict[object, str] = {}

    def of(self, thing: object, hint: str) -> str:
        name = self._names.get(thing)
        if name is None:
            # The number keeps it apart from keywords, from the preamble and from the others.
            name = self._names[thing] = f"{identifier(hint) or 'v'}_{len(self._names)}"
        return name
