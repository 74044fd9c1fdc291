"""Global memory: the caller's own arrays, at their own addresses."""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import dataclass, field

from .lanes import Bytes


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

    def __post_init__(self) -> None:
        self.end = self.address + len(self.data)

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

    def nearest(self, address: int) -> Region | None:
        """Return the region that an address is in or closest to."""
        return min(
            self._regions,
            key=lambda region: max(region.address - address, address - region.end + 1, 0),
            default=None,
        )

    def describe(self, address: int) -> str:
        """Name the element at an address."""
        region = self.find(address, address + 1)
        return region.describe(address) if region else f"global address {address:#x}"

    def explain_fault(self, address: int, size: int) -> tuple[str, str]:
        """Return the rule that a refused access breaks, and what it touches, in words."""
        if region := self.find(address, address + size):
            return "read-only", f"{region.describe(address)}, which is read-only"
        region = self.nearest(address)
        if region is None or abs(address - region.address) > 16 * len(region.data) + (1 << 24):
            return "out-of-bounds", f"address {address:#x}, which is in no tensor of this call"
        outside = region.end if region.address <= address < region.end else address
        return "out-of-bounds", f"{region.describe(outside)}, but {region.name} has {region.extent}"
