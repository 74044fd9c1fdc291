"""The format in which a compiled function is saved: a header, and then five parts.

| Bytes | Holds |
|---|---|
| 16 | "warploom export" and a zero |
| 4 | The version |
| 4 | The CRC-32 of all that follows |
| 8 | The size of the whole, a multiple of 16 |
| 5 x 8 | The size of each part. Each is padded with zeros to a multiple of 16, as the header is. |

`export/c/bytecode.h` declares this too. Archives lie end to end once they are linked.
"""

from __future__ import annotations

import json
import struct
import zlib
from typing import Any, NamedTuple

from .plan import PlanFormatError

VERSION = 1
ALIGNMENT = 16
_MAGIC = b"warploom export\0"
_START = struct.Struct("<16sII")
_SIZES = struct.Struct("<6Q8x")


class Archive(NamedTuple):
    """A saved function.

    `description` is JSON's data. `plan` is a `LaunchPlan`'s bytes, `ir` is what `stored_ir` gives,
    and `bytecode` is the plan as C runs it.
    """

    name: str
    description: dict[str, Any]
    plan: bytes
    ir: bytes = b""
    bytecode: bytes = b""

    def to_bytes(self) -> bytes:
        """Return the archive in its format."""
        text = json.dumps(self.description, separators=(",", ":"))
        parts = [self.name.encode(), text.encode(), self.plan, self.ir, self.bytecode]
        body = b"".join([part + bytes(-len(part) % ALIGNMENT) for part in parts])
        checked = _SIZES.pack(_START.size + _SIZES.size + len(body), *map(len, parts)) + body
        return _START.pack(_MAGIC, VERSION, zlib.crc32(checked)) + checked

    @staticmethod
    def from_bytes(data: bytes, what: str = "the saved function") -> Archive:
        """Return the one archive in some bytes. Raises PlanFormatError, which names `what`."""
        archive, *more = archives_in(data, what)
        if more:
            raise PlanFormatError(f"{what} holds {1 + len(more)} functions, not one")
        return archive


def archives_in(data: bytes, what: str) -> list[Archive]:
    """Return the one or more archives that lie end to end in some bytes."""
    found: list[Archive] = []
    rest = memoryview(data)
    while rest or not found:
        archive, size = _first(rest, what)
        found.append(archive)
        rest = rest[size:]
    return found


def _first(data: memoryview, what: str) -> tuple[Archive, int]:
    start = _START.size + _SIZES.size
    if len(data) < start or data[: len(_MAGIC)] != _MAGIC:
        raise PlanFormatError(f"{what} is damaged: a function in it lacks its header")
    _, version, checksum = _START.unpack_from(data)
    if version > VERSION:
        raise PlanFormatError(
            f"{what} has format version {version}, and this warploom reads up to version "
            f"{VERSION}; upgrade warploom, or export it again"
        )
    whole, *sizes = _SIZES.unpack_from(data, _START.size)
    if version < 1 or whole < start or zlib.crc32(data[_START.size : whole]) != checksum:
        raise PlanFormatError(f"{what} is damaged: its checksum does not match")
    parts = []
    for size in sizes:
        parts.append(bytes(data[start : start + size]))
        start += size + -size % ALIGNMENT
    name, description, plan, ir, bytecode = parts
    return Archive(name.decode(), json.loads(description), plan, ir, bytecode), whole
