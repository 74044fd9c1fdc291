"""The swizzles of TMA and the tensor cores, by name."""

from __future__ import annotations

from ... import layout

_BITS = {"none": 0, "s32b": 1, "s64b": 2, "s128b": 3}


class Swizzle(layout.Swizzle):
    """A swizzle of byte addresses, for `Pointer.apply_swizzle`."""

    __slots__ = ()

    @staticmethod
    def from_name(name: str) -> Swizzle:
        """Return what the `TensorMapSwizzle` "none", "s32b", "s64b" or "s128b" does."""
        if name not in _BITS:
            raise ValueError(f"the swizzles are {', '.join(_BITS)}, not {name!r}")
        return Swizzle(_BITS[name], 4, 3)
