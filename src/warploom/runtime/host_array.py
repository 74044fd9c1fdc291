"""A register array in host code."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..ir import Number, Type


class HostArray:
    """`size` bytes, of which `used` hold elements. They are read as any type."""

    def __init__(self, size: int, used: int) -> None:
        self._bytes = np.zeros(size, np.uint8)
        self._used = used

    def _at(self, offset: int, type: Type) -> Any:
        if not 0 <= offset < self._used:
            raise IndexError(f"byte {offset} is outside a register tensor of {self._used} bytes")
        return self._bytes[offset : offset + type.bytes].view(type.dtype)

    def load(self, offset: int, type: Type) -> Any:
        return self._at(offset, type).item()

    def store(self, offset: int, type: Type, number: Number) -> None:
        self._at(offset, type)[0] = number
