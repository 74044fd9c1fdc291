"""Writes SVG. It has no styles or ids, which would leak between the pictures of a notebook."""

from __future__ import annotations

from colorsys import hls_to_rgb
from math import ceil
from xml.etree.ElementTree import Element, SubElement, tostring

from rich.cells import cell_len

INK = "#1f2328"
FAINT_INK = "#59636e"
RULE = "#d1d9e0"
PAPER = "#ffffff"
TINT = "#f6f8fa"
FONT_SIZE = 12
LINE_HEIGHT = 18

_MARGIN = 16
_FONTS = "ui-monospace,Menlo,Consolas,'DejaVu Sans Mono',monospace"
_CHARACTER_WIDTH = 0.61  # In units of the font's size, for the widest of those fonts.
_HUES = (212, 28, 135, 350, 265, 52, 182, 312)  # Neighbours differ most.


def colour(hue: float, lightness: float = 0.84, saturation: float = 0.75) -> str:
    """Return a colour by its hue in degrees. By default it is pale enough to write on."""
    channels = hls_to_rgb(hue / 360, lightness, saturation)
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in channels)


def hue_of(index: int) -> int:
    """Return one of eight hues, for things that only need to be told apart."""
    return _HUES[index % len(_HUES)]


def width_of(text: str, size: int = FONT_SIZE) -> int:
    return ceil(cell_len(_printable(text)) * size * _CHARACTER_WIDTH)


def _printable(text: str) -> str:
    """XML has no way to write most control characters."""
    return "".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in text)


class Canvas:
    """A sheet that grows to hold what is drawn. It is opaque, to be legible on a dark page too."""

    def __init__(self, title: str) -> None:
        self._title = title
        self._shapes = Element("g")
        # Words lie on top, and let the pointer through to the tips of the boxes.
        self._words = _element("g", fill=INK, pointer_events="none")
        self._width = self.height = 0.0
        self.text(0, 7, title, size=14, is_bold=True)

    def box(
        self,
        x: float,
        y: float,
        width: float,
        height: float,
        fill: str,
        stroke: str | None = None,
        radius: int | None = None,
        tip: str = "",
    ) -> None:
        """Draw a rectangle. `tip` shows when the pointer rests on it."""
        box = self._add(
            "rect", x=x, y=y, width=width, height=height, rx=radius, fill=fill, stroke=stroke
        )
        if tip:
            SubElement(box, "title").text = _printable(tip)
        self._reach(x + width, y + height)

    def text(
        self,
        x: float,
        y: float,
        text: str,
        anchor: str | None = None,
        size: int = FONT_SIZE,
        fill: str | None = None,
        is_bold: bool = False,
    ) -> None:
        """Write a line centred on `y`. It starts at `x`, unless `anchor` is "middle" or "end"."""
        self._add(
            "text",
            x=x,
            y=y + round(0.35 * size),
            text_anchor=anchor,
            font_size=None if size == FONT_SIZE else size,
            font_weight="bold" if is_bold else None,
            fill=fill,
        ).text = _printable(text)
        share = {None: 1, "middle": 0.5, "end": 0}[anchor]
        self._reach(x + share * width_of(text, size), y + size / 2)

    def path(
        self, *points: tuple[float, float], stroke: str, width: float = 1, fill: str = "none"
    ) -> None:
        """Join points that lie within what else is drawn."""
        listed = " ".join(f"{x:g},{y:g}" for x, y in points)
        self._add("polyline", points=listed, fill=fill, stroke=stroke, stroke_width=width)

    def notes(self, *lines: str) -> None:
        """Write lines below everything so far."""
        top = self.height + LINE_HEIGHT
        for number, line in enumerate(lines):
            self.text(0, top + number * LINE_HEIGHT, line, fill=FAINT_INK)

    def finish(self) -> str:
        """Return the document."""
        width, height = (ceil(extent) + 2 * _MARGIN for extent in (self._width, self.height))
        root = _element(
            "svg",
            xmlns="http://www.w3.org/2000/svg",
            width=width,
            height=height,
            viewBox=f"{-_MARGIN} {-_MARGIN} {width} {height}",
            role="img",
            aria_label=_printable(self._title),
            font_family=_FONTS,
            font_size=FONT_SIZE,
        )
        sheet = _element(
            "rect", x=-_MARGIN, y=-_MARGIN, width=width, height=height, rx=8, fill=PAPER
        )
        root.extend([sheet, self._shapes, self._words])
        return tostring(root, "unicode") + "\n"

    def _add(self, tag: str, **attributes: str | float | None) -> Element:
        element = _element(tag, **attributes)
        element.tail = "\n"
        (self._words if tag == "text" else self._shapes).append(element)
        return element

    def _reach(self, x: float, y: float) -> None:
        self._width, self.height = max(self._width, x), max(self.height, y)


def _element(tag: str, **attributes: str | float | None) -> Element:
    return Element(
        tag,
        {
            name.replace("_", "-"): value if isinstance(value, str) else f"{value:.10g}"
            for name, value in attributes.items()
            if value is not None
        },
    )
