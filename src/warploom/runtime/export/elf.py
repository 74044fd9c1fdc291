"""The section of an ELF file in which archives lie: finding it, and filling it."""

from __future__ import annotations

import struct
from typing import NamedTuple

from ..archive import ALIGNMENT
from ..plan import PlanFormatError

_SECTION = b".warploom"
_PLACEHOLDER = b"WARPLOOM_NAME"
_IDENTITY = b"\x7fELF\x02\x01\x01"  # 64 bits, little-endian.
_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_ENTRY = struct.Struct("<IIQQQQIIQQ")
_SYMBOL_NAME = struct.Struct("<I")
_SYMBOL_BYTES = 24
_PROGBITS, _SYMTAB, _STRTAB, _ALLOCATED, _RELOCATABLE = 1, 2, 3, 2, 1
_MACHINES = {"x86_64": 62, "aarch64": 183}


class _Section(NamedTuple):
    name: int = 0
    type: int = 0
    flags: int = 0
    address: int = 0
    offset: int = 0
    size: int = 0
    link: int = 0
    info: int = 0
    alignment: int = 0
    entry_size: int = 0


class _File:
    def __init__(self, data: bytes, what: str) -> None:
        if len(data) < _HEADER.size or not data.startswith(_IDENTITY):
            raise PlanFormatError(f"{what} is no object file or shared library, or is damaged")
        self.data, self._what = bytearray(data), what
        header = _HEADER.unpack_from(data)
        self._table, count, self._names = header[6], header[12], header[13]
        entries = self._range(self._table, count * _ENTRY.size)
        self.sections = [_Section(*fields) for fields in _ENTRY.iter_unpack(entries)]
        if self._names >= count:
            raise self._damaged()

    def _damaged(self) -> PlanFormatError:
        return PlanFormatError(f"{self._what} is damaged: its sections are not all there")

    def _range(self, start: int, size: int) -> bytes:
        if start + size > len(self.data):
            raise self._damaged()
        return bytes(self.data[start : start + size])

    def contents(self, at: int) -> bytes:
        return self._range(self.sections[at].offset, self.sections[at].size)

    def named(self, name: bytes) -> list[int]:
        names = self.contents(self._names)
        return [at for at, x in enumerate(self.sections) if names.startswith(name + b"\0", x.name)]

    def replace(self, at: int, contents: bytes) -> None:
        """Give a section new contents, at the end of the file."""
        self.data += bytes(-len(self.data) % ALIGNMENT)
        self.sections[at] = self.sections[at]._replace(offset=len(self.data), size=len(contents))
        _ENTRY.pack_into(self.data, self._table + at * _ENTRY.size, *self.sections[at])
        self.data += contents


def archives_of(data: bytes, what: str) -> bytes:
    """Return the archives in an object file or a shared library, end to end."""
    file = _File(data, what)
    found = b"".join(map(file.contents, file.named(_SECTION)))
    if not found:
        raise PlanFormatError(f"{what} holds no function that warploom exported, or is damaged")
    return found


def filled(template: bytes, name: str, archive: bytes) -> bytes:
    """Return the object that `c/embedded.h` describes, with a function's name and its archive."""
    file = _File(template, "what the C compiler made")
    (table,) = [section for section in file.sections if section.type == _SYMTAB]
    names = file.contents(table.link)
    for start in range(table.offset, table.offset + table.size, _SYMBOL_BYTES):
        (at,) = _SYMBOL_NAME.unpack_from(file.data, start)
        symbol = names[at : names.index(0, at) + 1]
        if _PLACEHOLDER in symbol:
            _SYMBOL_NAME.pack_into(file.data, start, len(names))
            names += symbol.replace(_PLACEHOLDER, name.encode())
    file.replace(table.link, names)
    file.replace(file.named(_SECTION)[0], archive)
    return bytes(file.data)


def without_code(archive: bytes, machine: str) -> bytes:
    """Return an object that has only an archive. Making it takes no compiler."""
    labels = [b"", _SECTION, b".note.GNU-stack", b".shstrtab"]
    names = b"\0".join([*labels, b""])
    _, own, stack, of_names = (names.index(label + b"\0") for label in labels)
    start = _HEADER.size + len(labels) * _ENTRY.size
    sections = [
        _Section(),
        _Section(own, _PROGBITS, _ALLOCATED, 0, start, len(archive), alignment=ALIGNMENT),
        _Section(stack, _PROGBITS, offset=start, alignment=1),  # The stack need not be executable.
        _Section(of_names, _STRTAB, 0, 0, start + len(archive), len(names), alignment=1),
    ]
    kind = _IDENTITY, _RELOCATABLE, _MACHINES.get(machine, 0), 1
    sizes = _HEADER.size, 0, 0, _ENTRY.size, len(sections), len(sections) - 1
    header = _HEADER.pack(*kind, 0, 0, _HEADER.size, 0, *sizes)
    return b"".join([header, *[_ENTRY.pack(*section) for section in sections], archive, names])
