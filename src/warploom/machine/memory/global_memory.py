"""Global memory: the caller's own arrays, at their own addresses."""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..lanes import Bytes


@dataclass(eq=False, slots=True)
class Region:
    """The bytes of one tensor. `strides` are in elements, from the element at `origin`."""

    address: int
    data: Bytes
    name: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    element_bytes: int
    origin: int
    end: int = field(init=False)
    has_gaps: bool = field(init=False, default=False)
    _is_element: Any = field(init=False, default=None)

    def __post_init__(self) -> None:
        self.end = self.address + len(self.data)
        covered = 1
        for stride, extent in self._modes():
            self.has_gaps |= stride > covered
            covered += (extent - 1) * stride

    def _modes(self) -> list[tuple[int, int]]:
        """Return the stride and extent of the modes that move, the shortest stride first."""
        modes = zip(map(abs, self.strides), self.shape)
        return sorted([(stride, extent) for stride, extent in modes if stride and extent > 1])

    def holds(self, addresses: Any) -> Any:
        """Return which of an array of addresses are bytes of the tensor's elements."""
        inside = (self.address <= addresses) & (addresses < self.end)
        if not (self.has_gaps and inside.any()):
            return inside
        if self._is_element is None:
            self._is_element = np.zeros(len(self.data) // self.element_bytes, np.bool_)
            strides, shape = zip(*self._modes())
            np.ndarray(shape, np.bool_, self._is_element, 0, strides)[...] = True
        elements = (addresses - self.address) // self.element_bytes
        return inside & self._is_element.take(elements, mode="clip")

    def describe(self, address: int) -> str:
        """Name the element at an address, which may lie outside the tensor."""
        if not self.shape:
            return f"byte {address - self.origin} of {self.name}"
        rest = (address - self.address) // self.element_bytes
        index = [0] * len(self.shape)
        modes = [mode for mode, extent in enumerate(self.shape) if extent > 1] or [len(index) - 1]
        for mode in sorted(modes, key=lambda mode: -abs(self.strides[mode])):
            if stride := self.strides[mode]:
                steps, rest = divmod(rest, abs(stride))
                index[mode] = steps if stride > 0 else self.shape[mode] - 1 - steps
        beyond = f" + {rest} elements" if rest else ""
        return f"{self.name}[{', '.join(map(str, index))}]{beyond}"

    @property
    def extent(self) -> str:
        """The tensor's size, in words."""
        return f"shape {self.shape}" if self.shape else f"{len(self.data)} bytes"


class GlobalMemory:
    """The regions that a launch may touch. They may overlap, as views of one array do."""

    def __init__(self) -> None:
        self._regions: list[Region] = []
        self._starts: list[int] = []

    def add(
        self,
        address: int,
        data: Bytes,
        name: str,
        shape: tuple[int, ...] = (),
        strides: tuple[int, ...] = (),
        element_bytes: int = 1,
        origin: int | None = None,
    ) -> None:
        """Make `data`, a flat and contiguous array of bytes, appear at `address`.

        The rest is for reports: `strides` are in elements, and `origin` is the address of the
        element at index zero, if that is not the lowest. Stores to read-only `data` are refused.
        """
        origin = address if origin is None else origin
        region = Region(address, data, name, tuple(shape), tuple(strides), element_bytes, origin)
        position = bisect_right(self._starts, address)
        self._starts.insert(position, address)
        self._regions.insert(position, region)

    def copy(self) -> GlobalMemory:
        """Return a memory with the same regions, to which others can be added."""
        twin = GlobalMemory()
        twin._regions, twin._starts = [*self._regions], [*self._starts]
        return twin

    def find(self, start: int, end: int, writing: bool = False) -> Region | None:
        """Return a region that holds all the bytes from `start` up to `end`, if there is one."""
        position = bisect_right(self._starts, start)
        while position:
            position -= 1
            region = self._regions[position]
            if end <= region.end and (not writing or region.data.flags.writeable):
                return region
        return None

    def named(self, name: str) -> list[Region]:
        """Return the region of an argument, in a list that is empty if there is none."""
        return [region for region in self._regions if region.name == name]

    def overlapping(self, start: int, end: int) -> list[Region]:
        """Return the regions that span any of the bytes from `start` up to `end`."""
        return [region for region in self._regions if region.address < end and start < region.end]

    def holder_of(self, address: int) -> Region | None:
        """Return the smallest region that has an element at an address, if there is one."""
        regions = self.overlapping(address, address + 1)
        holders = [region for region in regions if region.holds(np.int64(address))]
        return min(holders, key=lambda region: len(region.data), default=None)

    def nearest(self, address: int) -> Region | None:
        """Return the region that an address is in or closest to."""
        return min(
            self._regions,
            key=lambda region: max(region.address - address, address - region.end + 1, 0),
            default=None,
        )

    def explain_fault(self, address: int, size: int) -> tuple[str, str]:
        """Return the rule that a refused access breaks, and what it touches, in words."""
        if region := self.find(address, address + size):
            return "read-only", f"{region.describe(address)}, which is read-only"
        region = self.nearest(address)
        if region is None or abs(address - region.address) > 16 * len(region.data) + (1 << 24):
            return "out-of-bounds", f"address {address:#x}, which is in no tensor of this call"
        outside = region.end if region.address <= address < region.end else address
        return "out-of-bounds", f"{region.describe(outside)}, but {region.name} has {region.extent}"
