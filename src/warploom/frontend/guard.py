"""Notices when something that a trace read has changed, in well under a microsecond a slot."""

from __future__ import annotations

from operator import attrgetter, contains, getitem, is_
from typing import Any

from .foreign import fingerprint
from .slots import CELL, DICT, GLOBAL, LIST
from .snapshot import Record, Snapshot

_contents = attrgetter("cell_contents")


class Guard:
    """A snapshot, flattened into lists that Python can compare without running any bytecode."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._cells: list[Any] = []
        self._containers: list[Any] = []
        self._keys: list[Any] = []
        self._sized: list[Any] = []
        self._absent: tuple[list[Any], list[str]] = ([], [])
        self._others: list[Record] = []
        self._fingerprints = snapshot.fingerprints
        for record in snapshot.records.values():
            self._add(record)
        self._values = self._read()
        self._sizes = list(map(len, self._sized))

    def _add(self, record: Record) -> None:
        container, access, fields, _ = record
        if access is GLOBAL:
            namespaces, names = (self._containers, self._keys) if fields else self._absent
            namespaces.append(container[0])
            names.append(container[1])
            return
        if access is CELL and fields:
            self._cells.append(container)
            return
        if access is CELL or access.has_slots:
            self._others.append(record)
            return
        mapping = container if access in (LIST, DICT) else vars(container)
        self._containers += [mapping] * len(fields)
        self._keys += fields
        self._sized.append(mapping)

    def _read(self) -> list[Any]:
        return [*map(getitem, self._containers, self._keys), *map(_contents, self._cells)]

    def holds(self) -> bool:
        """Whether everything is as it was."""
        try:
            if not all(map(is_, self._read(), self._values)):
                return False
        except (LookupError, ValueError):  # A key or a variable has been deleted.
            return False
        return not (
            list(map(len, self._sized)) != self._sizes
            or any(map(contains, *self._absent))
            or (self._others and any(r.differs(r.access.read(r.container)) for r in self._others))
            or (
                self._fingerprints
                and any(fingerprint(x) != was for x, was, _ in self._fingerprints)
            )
        )
