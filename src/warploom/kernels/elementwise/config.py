"""How the elementwise kernel's threads and CTAs divide a matrix."""

from __future__ import annotations

from typing import NamedTuple

from ..fusion import Program

WARPS = 8
THREADS = 32 * WARPS
_VALUES = 16  # Of each operand, in a thread at once.
_MAX_STRIP_ROWS = 8
_LANES = (1, 4, 32)  # So few that most sizes share a kernel.
_SHARING_TURNS = 4  # Over these, a CTA's search for its group and its partial results cost little.
_MIN_CTAS, _MAX_SLOT_ROWS = 512, 1024


class ElementwiseConfig(NamedTuple):
    """A thread takes `width` neighbouring columns, and `lanes` threads share a row."""

    width: int
    lanes: int

    @classmethod
    def fitting(cls, columns: int, width: int) -> ElementwiseConfig:
        """Return the config for rows that may be accessed `width` columns at once."""
        return cls(width, next((x for x in _LANES if x * width >= columns), 32))

    @property
    def strip_rows(self) -> int:
        """The rows that a thread has in flight."""
        return min(_VALUES // self.width, _MAX_STRIP_ROWS)

    @property
    def tile(self) -> tuple[int, int]:
        """The rows and columns that a CTA takes in one turn."""
        return self.strip_rows * THREADS // self.lanes, self.width * self.lanes

    def cta_rows(self, program: Program, shape: tuple[int, int, int], is_grouped: bool) -> int:
        """Return the rows that a CTA takes, a whole number of turns, for a shape (M, N, L).

        The bits of a sum over rows depend on this, so it does not depend on the device.
        """
        (m, n, batches), (rows, columns) = shape, self.tile
        if not (program.reduces_rows or is_grouped):
            return rows
        m_tiles = -(-m // rows)
        turns = min(_SHARING_TURNS, m_tiles * -(-n // columns) * batches // _MIN_CTAS)
        return rows * max(turns, -(-m_tiles // _MAX_SLOT_ROWS) if program.reduces_rows else 1, 1)
