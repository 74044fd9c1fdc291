"""What a custom call carries: code, and where its arguments are among the call's buffers."""

from __future__ import annotations

import json
import struct
from collections.abc import Sequence
from hashlib import sha256
from typing import Any, Literal, NamedTuple, TypeAlias

from ..errors import WarploomError
from ..runtime.plan import as_tuples
from .buffers import strides_of

VERSION = 1
_MAGIC = b"warploom xla\0"
_HEADER = struct.Struct(f"<{len(_MAGIC)}sHQ32s")  # Then the version, the JSON's size and a digest.

#: So many of a saved program's first bytes tell it from any other.
KEY_BYTES = _HEADER.size

#: A program's code is a launch plan, a saved executable, or the name of one in this process.
Form: TypeAlias = Literal["plan", "saved", "traced"]


class ProgramFormatError(WarploomError, ValueError):
    """A custom call's attribute is not a program that this version can read."""


class Buffer(NamedTuple):
    """An operand or a result. A result is written, and is new unless it aliases an operand."""

    bits: int  # Of an element.
    minor_to_major: tuple[int, ...]
    is_written: bool
    is_new: bool = False


class Source(NamedTuple):
    """What one argument of the code is: a part of a buffer, a `number`, or else XLA's stream.

    A tensor has the buffer's own `modes` in that order, or else the shape and strides in `layout`.
    """

    buffer: int | None = None
    modes: tuple[int, ...] = ()
    layout: tuple[tuple[int, ...], tuple[int, ...]] | None = None
    offset: int = 0  # In bytes.
    number: int | float | None = None


class Resident(NamedTuple):
    """How many clusters of a size a GPU must be able to run at once."""

    cluster_size: int
    clusters: int


class Program(NamedTuple):
    """A function, with a source for each of its arguments."""

    name: str
    target: str
    buffers: tuple[Buffer, ...]
    sources: tuple[Source, ...]
    resident: Resident | None = None
    is_simulated: bool = False
    form: Form = "plan"
    code: bytes = b""

    def given(self, shapes: Sequence[Sequence[int]]) -> list[Any]:
        """Return what `LoadedPlan.prepare` takes, for buffers of some shapes."""
        if [*map(len, shapes)] != [len(buffer.minor_to_major) for buffer in self.buffers]:
            raise ValueError(f"{self.name} was not lowered for buffers of the shapes {shapes}")
        return [self._given(source, shapes) for source in self.sources]

    def _given(self, source: Source, shapes: Sequence[Sequence[int]]) -> Any:
        if source.buffer is None:
            return source.number
        if source.layout is not None:
            return source.layout
        shape = shapes[source.buffer]
        strides = strides_of(shape, self.buffers[source.buffer].minor_to_major)
        return tuple([shape[x] for x in source.modes]), tuple([strides[x] for x in source.modes])

    def to_bytes(self) -> bytes:
        """Return it as a header, a JSON text and the code."""
        text = json.dumps(self[:-1], separators=(",", ":")).encode()
        payload = text + self.code
        return _HEADER.pack(_MAGIC, VERSION, len(text), sha256(payload).digest()) + payload

    @staticmethod
    def from_bytes(data: bytes) -> Program:
        """Return what `to_bytes` gave. Raises ProgramFormatError if that is not possible."""
        if not data.startswith(_MAGIC) or len(data) < _HEADER.size:
            raise ProgramFormatError("the custom call does not hold a program of warploom's")
        _, version, length, digest = _HEADER.unpack_from(data)
        if version > VERSION:
            raise ProgramFormatError(
                f"the custom call has format version {version}, and this warploom reads up to "
                f"version {VERSION}; upgrade warploom, or export the function again"
            )
        payload = data[_HEADER.size :]
        if sha256(payload).digest() != digest:
            raise ProgramFormatError("the custom call is damaged: its checksum does not match")
        name, target, buffers, sources, resident, *rest = as_tuples(json.loads(payload[:length]))
        parts = tuple([Buffer(*x) for x in buffers]), tuple([Source(*x) for x in sources])
        return Program(name, target, *parts, resident and Resident(*resident), *rest)._replace(
            code=payload[length:]
        )
