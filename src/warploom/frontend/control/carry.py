"""Finds what a run-time loop changes, and carries it from one iteration to the next.

A `Plan` says what is known to vary in a slot. A pass over the loop's body starts from `Carried`
values built to the plans, and feeds back what the slots hold at its end. If that teaches the
plans anything, the pass is thrown away and made again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from math import gcd
from typing import Any

from ... import ir
from ...locations import Location
from ..numeric import Float32, Float64, Numeric, dtype_of, is_from_python, to_ir
from ..origins import Origin, ancestry
from ..trace import Copied, Trace
from .merge import unmerged
from .parts import (
    are_alike,
    common_type,
    is_number,
    merges_as_number,
    put_together,
    shared_facts,
    take_apart,
)
from .slots import MISSING, Fields, Unmerged
from .snapshot import Path, Snapshot, describe

_DEEPEST_PART = 12  # Objects that lead back to themselves have parts without end.


class Plan:
    """What varies in one slot, or in one part of its value."""

    def __init__(self) -> None:
        self.numbers: list[Any] = []  # Values that it has had at the end of an iteration.
        self.divisibility = 0
        self.parts: dict[Any, Plan] | None = None
        self.unmerged: Unmerged | None = None
        self.is_guess = False  # It is assigned in the loop's text, and no pass has said more.

    @property
    def varies(self) -> bool:
        return bool(
            self.numbers or self.is_guess or self.parts is not None or self.unmerged is not None
        )

    def count(self) -> int:
        """Return how many numbers and parts vary."""
        return int(self.varies) + sum(part.count() for part in (self.parts or {}).values())

    def guess(self) -> None:
        self.is_guess, self.divisibility = True, 1

    def add_number(self, number: Any) -> None:
        self.numbers.append(number)
        if dtype_of(number).is_integer:
            divisor = shared_facts([number]).divisibility
            self.divisibility = gcd(self.divisibility, divisor & -divisor)


class Carried:
    """A slot or part in one pass. Making it assigns its variables their first values."""

    def __init__(self, state: LoopState, first: Any, plan: Plan, path: Path) -> None:
        self._state, self._first, self._plan, self._path = state, first, plan, path
        self._variable: ir.Variable | None = None
        self._children: dict[Any, Carried] | None = None
        self._value = first
        self._ends: list[Any] = []
        self._origin: Origin | None = None
        self._double: ir.Variable | None = None  # A Float32's digits; pruned unless they are used.
        if plan.unmerged is not None:
            return
        if (merges_as_number(first) and plan.numbers) or (is_number(first) and plan.is_guess):
            dtype = common_type([first, *plan.numbers])
            if dtype is None:
                self._give_up(plan.numbers[-1])
                return
            self._dtype: type[Numeric] = dtype
            self._divisibility = 1
            if dtype.is_integer:
                self._divisibility = gcd(plan.divisibility, shared_facts([first]).divisibility) or 1
            self._variable = ir.Variable(dtype.ir_type, describe(path))
            ir.Assign(self._variable)(to_ir(first, dtype))
            if any(map(is_from_python, [first, *plan.numbers])):
                self._origin = Origin([first, *plan.numbers], is_choice=True)
                if dtype is Float32:
                    self._double = ir.Variable(ir.F64, describe(path))
                    ir.Assign(self._double)(to_ir(first, Float64))
        elif plan.parts is not None:
            self._open()

    def _open(self) -> None:
        parts = take_apart(self._first, self._state.entry_fields)
        if parts is not None:
            self._parts, self._children = parts, {}
            self._plan.parts = self._plan.parts or {}
            self._add_children([*parts.fields, *(self._plan.parts if parts.access else ())])

    def _add_children(self, keys: Iterable[Any]) -> None:
        assert self._children is not None
        assert self._plan.parts is not None
        for key in keys:
            if key not in self._children:
                first, plan = (
                    self._parts.get(self._first, key),
                    self._plan.parts.setdefault(key, Plan()),
                )
                self._children[key] = Carried(self._state, first, plan, (*self._path, key))

    def read(self) -> Any:
        """Return the value at the top of an iteration, or after the last."""
        if self._plan.unmerged is not None:
            self._value = self._plan.unmerged
        elif self._variable is not None:
            value = ir.Read(self._variable)()
            if self._dtype.is_integer:
                value.learn(ir.Facts(self._divisibility, value.low, value.high))
            self._value = self._dtype.wrap(value)
            if self._origin is not None:
                double = None if self._double is None else ir.Read(self._double)()
                self._origin = self._value._origin = Origin(
                    self._origin.sources, double and (lambda: double), is_choice=True
                )
        elif self._children is not None:
            self._value = self._rebuild({key: part.read() for key, part in self._children.items()})
        if self._value is not self._first:
            self._state.trace.note_stand_in(self._value, [self._first, MISSING])
        return self._value

    def _rebuild(self, fields: Fields) -> Any:
        access = self._parts.access
        if access is None:
            for part in fields.values():
                if isinstance(part, Unmerged):
                    return part
        value = put_together(self._first, self._parts, fields)
        if access is not None:
            self._state.copies.append(Copied(value, [self._first, *self._ends], access, self._path))
        return value

    def feed(self, end: Any) -> bool:
        """Pass on the value at the end of an iteration. True if the plan had to grow."""
        plan = self._plan
        if plan.unmerged is not None:
            return False
        if self._variable is not None:
            return self._feed_number(end)
        if self._children is None:
            if are_alike(self._first, end):
                return False
            if merges_as_number(self._first) and merges_as_number(end):
                plan.add_number(end)
                return True
            self._open()
            if self._children is None or len(self._path) > _DEEPEST_PART:
                return self._give_up(end)
            # Every part is new to the plan, and so has no variable yet.
            grew = self._feed_parts(end)
            if not grew and self._parts.access is None:
                plan.parts = None
            return grew or self._parts.access is not None
        if isinstance(end, Unmerged):
            return end is not self._value and self._give_up(end)
        return self._feed_parts(end)

    def _feed_number(self, end: Any) -> bool:
        plan = self._plan
        if end is self._value:
            return False
        plan.is_guess = False
        if not merges_as_number(end):
            return self._give_up(end)
        plan.add_number(end)
        fits = not self._dtype.is_integer or plan.divisibility % self._divisibility == 0
        if not fits or common_type([self._first, *plan.numbers]) is not self._dtype:
            return True
        assert self._variable is not None
        ir.Assign(self._variable)(to_ir(end, self._dtype))
        return self._feed_origin(end)

    def _feed_origin(self, end: Any) -> bool:
        """True if the body has asked about the number, and would now get another answer."""
        origin = self._origin
        if origin is None:
            if is_from_python(end):
                self._origin = Origin([self._first, end], is_choice=True)
                return self._dtype is Float32 and ancestry(end).has_digits
            return False
        told = ancestry(self._value) if origin.was_asked else None
        origin.sources.append(end)
        if self._double is not None:
            self._state.doubles.append((self._double, end))
        return told is not None and told != ancestry(self._value)

    def _feed_parts(self, end: Any) -> bool:
        assert self._children is not None
        parts = take_apart(end, lambda _: None)
        if parts is None or parts.form != self._parts.form:
            return self._give_up(end)
        if parts.access and end is not self._value:
            self._ends.append(end)
        self._add_children(parts.fields)
        grown = [part.feed(parts.get(end, key)) for key, part in self._children.items()]
        return any(grown)

    def _give_up(self, end: Any) -> bool:
        self._plan.unmerged = unmerged(self._path, [self._first, end], self._state.location)
        return True


class LoopState:
    """The slots of Python in one pass over a loop's body."""

    def __init__(
        self,
        trace: Trace,
        entry: Snapshot,
        plans: defaultdict[Path, Plan],
        location: Location | None,
    ) -> None:
        self.trace, self._entry, self._plans = trace, entry, plans
        self._absences = len(trace.absences)
        self.doubles: list[tuple[ir.Variable, Any]] = []
        self.location = location
        self.copies: list[Copied] = []
        self._slots: dict[tuple[Any, Any], Carried] = {}
        self._unassigned: list[tuple[Any, Any]] = []  # Slots that the body was first to assign.
        wanted = defaultdict(list)
        for path, plan in plans.items():
            if plan.varies:
                wanted[path[:-1]].append(path[-1])
        for key, record in entry.records.items():
            for slot in wanted.get(record.path, ()):
                if (first := record.get(record.fields, slot)) is not MISSING:
                    self._carry(key, slot, first)

    def entry_fields(self, container: Any) -> Fields | None:
        record = self._entry.records.get(id(container))
        return record.fields if record else None

    def install(self) -> None:
        """Put into each carried slot what its variables hold here."""
        self.copies = []
        records = self._entry.records
        for (key, slot), carried in self._slots.items():
            self.trace.write(records[key], slot, carried.read())
        for key, slot in self._unassigned:
            path = (*records[key].path, slot)
            self.trace.write(records[key], slot, unmerged(path, [MISSING], self.location))
        self.trace.watch_aliases(self.copies)

    def feed(self, changes: dict[Any, Fields]) -> bool:
        """End an iteration with these changes since the loop began. True if a plan grew."""
        records = self._entry.records
        for key, fields in changes.items():
            record = records[key]
            for slot in record.changed_keys(fields):
                first = record.get(record.fields, slot)
                if first is MISSING:
                    self.trace.check_absence(record, slot, self._absences)
                    self._unassigned.append((key, slot))
                elif (key, slot) not in self._slots:
                    self._carry(key, slot, first)
        grown = [
            carried.feed(records[key].get(changes.get(key, records[key].fields), slot))
            for (key, slot), carried in self._slots.items()
        ]
        for variable, end in self.doubles:  # Only now are all the origins complete.
            ir.Assign(variable)(to_ir(end, Float64))
        return any(grown)

    def _carry(self, key: Any, slot: Any, first: Any) -> None:
        path = (*self._entry.records[key].path, slot)
        self._slots[key, slot] = Carried(self, first, self._plans[path], path)
