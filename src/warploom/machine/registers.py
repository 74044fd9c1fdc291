"""The register arrays of a warp."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..hw.warp import WARP_SIZE
from ..ir import Array, Type
from .checks.reports import Site
from .checks.undefined import Origins, Source, Undefined, bits_of, blend, shadow_of, value_of
from .lanes import Bytes, Lanes
from .memory.shared_memory import UNDEFINED

if TYPE_CHECKING:
    from .warp import Warp


@cache
def word_bytes(offsets: tuple[int, ...]) -> int:
    """Return a set with a bit for each byte of some 32-bit words."""
    return sum({0xF << offset for offset in offsets})


@cache
def _columns(offsets: tuple[int, ...]) -> Any:
    return np.array(offsets) // 4


class Use(NamedTuple):
    """Bytes that an asynchronous instruction reads, or writes as an accumulator of width `n`."""

    bytes: int
    written: bool
    n: int
    site: Site


class RegisterArray:
    """A row of bytes for each lane. Sets of bytes are integers with a bit for each.

    `shadow` holds only for the bytes in `doubtful`; the others are defined in every lane.
    """

    def __init__(self, array: Array, check: bool) -> None:
        self.array = array
        self.data: Bytes = np.full((WARP_SIZE, array.bytes), UNDEFINED, np.uint8)
        self.shadow = self.data.copy()
        self.doubtful = (1 << array.bytes) - 1 if check else 0
        self.origins = Origins()
        self.uses: list[Use] = []
        # The bytes written since the warp's last `wgmma.fence`, and the last such write.
        self.unfenced = 0
        self.last_write: Site | None = None
        self._views: dict[Type, Any] = {}

    def __str__(self) -> str:
        return f"register tensor '{self.array.name}'" if self.array.name else "a register tensor"

    @staticmethod
    def declare(warp: Warp, array: Array) -> None:
        """Make an array uninitialised in the active lanes."""
        present = warp.registers.get(array)
        if present is None or warp.mask == warp.alive:
            warp.registers[array] = RegisterArray(array, warp.device.check)
        elif warp.device.check:
            present.doubt(0, array.bytes)
            present.data[warp.active] = present.shadow[warp.active] = UNDEFINED

    def doubt(self, offset: int, size: int) -> None:
        """Make the shadow bits of some bytes hold."""
        for byte in range(offset, offset + size):
            if not self.doubtful >> byte & 1:
                self.shadow[:, byte] = 0
        self.doubtful |= (1 << size) - 1 << offset

    def _view(self, type: Type) -> Any:
        view = self._views.get(type)
        if view is None:
            view = self._views[type] = self.data.view(type.dtype)
        return view

    def load(self, warp: Warp, offset: int, type: Type, size: int) -> Any:
        """Return the value of `size` bytes at an offset that is known to be inside."""
        value = self._view(type)[:, offset // size].copy()
        if self.uses:
            self._check_idle(warp, offset, size, False)
        if not self.doubtful >> offset & (1 << size) - 1:
            return value
        self.doubt(offset, size)
        shadow = self.shadow.view(type.dtype)[:, offset // size].copy()
        if not np.count_nonzero(bits_of(shadow)[warp.active]):
            return value
        element = f"element {offset // self.array.type.bytes} of {self}"
        return Undefined(value, shadow, self.origins.at(offset) or Source(warp.site, element))

    def store(self, warp: Warp, offset: int, type: Type, size: int, value: Any) -> None:
        """Write the active lanes' values at an offset that is known to be inside."""
        if self.uses:
            self._check_idle(warp, offset, size, True)
        written = (1 << size) - 1 << offset
        self.unfenced |= written
        self.last_write = warp.site
        is_defined = not isinstance(value, Undefined)
        if is_defined and warp.mask == warp.order.alive:
            self._view(type)[:, offset // size] = value
            self.doubtful &= ~written
            return
        if not is_defined:
            self.origins.note(value.source, range(offset, offset + size))
        np.copyto(self._view(type)[:, offset // size], value_of(value), where=warp.active)
        if not is_defined or self.doubtful & written:
            self.doubt(offset, size)
            np.copyto(
                self.shadow.view(type.dtype)[:, offset // size], shadow_of(value), where=warp.active
            )

    def load_indexed(self, warp: Warp, offsets: Lanes, type: Type) -> Any:
        """As `load`, at run-time offsets."""
        value = None
        for (offset,) in warp.each_group(offsets):
            self._check_offset(warp, offset, type)
            value = blend(warp.mask, self.load(warp, offset, type, type.bytes), value)
        return value

    def store_indexed(self, warp: Warp, offsets: Lanes, type: Type, value: Any) -> None:
        """As `store`, at run-time offsets."""
        for (offset,) in warp.each_group(offsets):
            self._check_offset(warp, offset, type)
            self.store(warp, offset, type, type.bytes, value)

    def words(self, offsets: tuple[int, ...]) -> Any:
        """Return a row of 32-bit words for each lane."""
        return self.data.view(np.uint32).take(_columns(offsets), axis=1)

    def shadow_of(self, offsets: tuple[int, ...]) -> Any:
        """Return the shadow bits of `words`."""
        if not self.doubtful & word_bytes(offsets):
            return np.zeros((WARP_SIZE, len(offsets)), np.uint32)
        for offset in offsets:
            self.doubt(offset, 4)
        return self.shadow.view(np.uint32).take(_columns(offsets), axis=1)

    def set_words(self, offsets: tuple[int, ...], rows: Any, shadow: Any) -> None:
        """Write words in every lane. `shadow` is None if all of them are defined."""
        self.data.view(np.uint32)[:, _columns(offsets)] = rows.view(np.uint32)
        if shadow is None or not shadow.any():
            self.doubtful &= ~word_bytes(offsets)
        else:
            self.shadow.view(np.uint32)[:, _columns(offsets)] = shadow
            self.doubtful |= word_bytes(offsets)

    def _check_offset(self, warp: Warp, offset: int, type: Type) -> None:
        element, count = self.array.type.bytes, self.array.count
        if not 0 <= offset < count * element:
            warp.fail(
                "out-of-bounds", f"names element {offset // element} of {self}, which has {count}"
            )
        if offset % type.bytes:
            warp.fail("misaligned", f"names a {type} at byte {offset} of {self}")

    def _check_idle(self, warp: Warp, offset: int, size: int, writing: bool) -> None:
        for use in self.uses:
            if use.bytes >> offset & (1 << size) - 1 and (writing or use.written):
                self.report_use(warp, offset, use)

    def report_use(self, warp: Warp, offset: int, use: Use) -> None:
        """Report an access to registers that an instruction in flight is using."""
        warp.report(
            "registers-in-flight",
            f"touches element {offset // self.array.type.bytes} of {self} while {use.site.name} "
            f"may still be {'writing' if use.written else 'reading'} it",
            "commit the WGMMA and wait for its group (warpgroup.wait_group) first",
            also=use.site.show("has not been waited for"),
        )
