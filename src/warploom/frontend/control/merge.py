"""Joins the paths that meet after a branch or at the target of a jump.

Each path leaves an `Outcome`. Slots on which the outcomes agree stay as they are, and so stay
static; numbers on which they differ get a variable, which each path assigns.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ... import ir
from ...errors import CompileError
from ...locations import Location
from ..numeric import Float32, Float64, Numeric, is_from_python, select_as, to_ir
from ..origins import Origin, keeps_digits
from ..trace import Copied, Trace
from . import bystanders
from .parts import (
    Parts,
    are_alike,
    common_type,
    is_number,
    kind_of,
    merges_as_number,
    put_together,
    shared_facts,
    take_apart,
)
from .slots import MISSING, Fields, Unmerged
from .snapshot import Path, Snapshot, describe


class Outcome:
    """The state of Python, relative to a snapshot, at the end of one path through `block`."""

    def __init__(self, entry: Snapshot, block: ir.Block, result: Any = None) -> None:
        self.block = block
        self.result = result
        self.changes = entry.changes()
        if error := entry.uncarried(self.changes):
            raise error
        self._entry = entry
        # Objects made on this path may yet be changed on another that goes on from it.
        values = [value for fields in self.changes.values() for value in fields.values()]
        self._fresh = Snapshot([((), value) for value in (result, *values)], beyond=entry)

    def fields_of(self, container: Any) -> Fields | None:
        key = id(container)
        if key in self.changes:
            return self.changes[key]
        record = self._entry.records.get(key) or self._fresh.records.get(key)
        return record.fields if record else None


def unmerged(path: Path, values: Sequence[Any], location: Location | None) -> Unmerged:
    """Return what stands in a slot whose values have no common form."""
    is_partial = any(v is MISSING or (isinstance(v, Unmerged) and v.is_partial) for v in values)
    for value in values:
        if isinstance(value, Unmerged):
            return value if value.is_partial == is_partial else Unmerged(value.reason, is_partial)
    name, place = describe(path), f"the run-time branch or loop at {location}"
    if is_partial:
        cause = f"`{name}` is assigned on only some paths through {place}"
        return Unmerged(CompileError(cause, "give it a value before that statement"), is_partial)
    kinds = list(dict.fromkeys(map(kind_of, values)))
    other = kinds[1] if len(kinds) > 1 else "a different one"
    cause = f"`{name}` is {kinds[0]} on one path through {place}, and {other} on another"
    hint = "only numbers can differ at run time; if the test is static, wrap it in const_expr"
    return Unmerged(CompileError(cause, hint))


class Merger:
    """Writes into the original objects what holds whichever of the outcomes came about.

    With a `condition`, there are two outcomes, both computed, and it selects between them.
    """

    def __init__(
        self,
        trace: Trace,
        entry: Snapshot,
        outcomes: Sequence[Outcome],
        location: Location | None,
        condition: ir.Value | None = None,
    ) -> None:
        self._trace = trace
        self._entry = entry
        self._outcomes = outcomes
        self._location = location
        self._condition = condition
        self._merged: dict[tuple[int, ...], Any] = {}
        self._kept: list[object] = []  # So that no identity is used twice.
        self._copies: list[Copied] = []

    def merge(self) -> Any:
        """Update every slot that some path changed, and return the merged result."""
        outcomes = self._outcomes
        for key in dict.fromkeys(key for outcome in outcomes for key in outcome.changes):
            record = self._entry.records[key]
            states = [outcome.changes.get(key, record.fields) for outcome in outcomes]
            for slot in dict.fromkeys(s for fields in states for s in record.changed_keys(fields)):
                values = [record.get(fields, slot) for fields in states]
                self._trace.write(record, slot, self._value(values, (*record.path, slot)))
        result = self._value([outcome.result for outcome in outcomes], ())
        self._trace.watch_aliases(self._copies)
        return result

    def _value(self, values: list[Any], path: Path) -> Any:
        first = values[0]
        same = all(are_alike(first, value) for value in values[1:])
        if same and (not _is_out_of_sight(first) if is_number(first) else first in self._entry):
            return first
        identity = tuple(map(id, values))
        if identity not in self._merged:
            self._kept.append(values)
            if all(map(is_number if same else merges_as_number, values)):
                self._merged[identity] = self._number(values, path)
            else:
                self._merged[identity] = self._structure(values, same, path)
            self._trace.note_stand_in(self._merged[identity], values)
        return self._merged[identity]

    def _number(self, values: list[Any], path: Path) -> Any:
        dtype = common_type(values)
        if dtype is None:
            return unmerged(path, values, self._location)
        if self._condition is not None:
            return select_as(dtype, self._condition, *values)
        merged = self._through_variable(values, dtype, path)
        if any(map(is_from_python, values)):
            merged._origin = Origin(values, is_choice=True)
            if dtype is Float32 and keeps_digits(merged):
                double = self._through_variable(values, Float64, path).ir
                merged._origin.double = lambda: double
        return merged

    def _through_variable(self, values: list[Any], dtype: type[Numeric], path: Path) -> Numeric:
        variable = ir.Variable(dtype.ir_type, describe(path))
        for outcome, value in zip(self._outcomes, values):
            with self._trace.builder.reopened(outcome.block):
                ir.Assign(variable)(to_ir(value, dtype))
        merged = ir.Read(variable)()
        if dtype.is_integer:
            merged.learn(shared_facts(values))
        return dtype.wrap(merged)

    def _structure(self, values: list[Any], same: bool, path: Path) -> Any:
        first = values[0]
        found = [take_apart(v, outcome.fields_of) for v, outcome in zip(values, self._outcomes)]
        parts = [part for part in found if part is not None]
        if len(parts) < len(values) or any(part.form != parts[0].form for part in parts):
            return first if same else unmerged(path, values, self._location)
        if parts[0].access:
            return self._container(values, parts, same, path)
        fields = {
            key: self._value([part.fields[key] for part in parts], (*path, key))
            for key in parts[0].fields
        }
        if all(fields[key] is value for key, value in parts[0].fields.items()):
            return first
        if any(isinstance(value, Unmerged) for value in fields.values()):
            return unmerged(path, values, self._location)
        return put_together(first, parts[0], fields)

    def _container(self, values: list[Any], parts: list[Parts], same: bool, path: Path) -> Any:
        access = parts[0].access
        assert access is not None
        merged = values[0] if same else put_together(values[0], parts[0], parts[0].fields)
        self._merged[tuple(map(id, values))] = merged  # Before its fields, which may lead to it.
        if not same:
            self._copies.append(Copied(merged, values, access, path))
        keys = dict.fromkeys(key for part in parts for key in part.fields)
        for key in access.read(merged).keys() - keys:  # Added on a path that doesn't lead here.
            access.write(merged, key, MISSING)
        for key in keys:
            choices = [part.get(value, key) for part, value in zip(parts, values)]
            access.write(merged, key, value := self._value(choices, (*path, key)))
            if isinstance(value, Unmerged):
                bystanders.watch(merged)
        return merged


def _is_out_of_sight(value: Any) -> bool:
    block = value.ir.block if isinstance(value, Numeric) else None
    return block is not None and not block.is_open
