"""The state of one trace, beside its IR, and how its errors reach the user."""

from __future__ import annotations

import io
import os
import re
import sys
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType, FunctionType
from typing import Any, NamedTuple, TextIO

from .. import ir
from ..errors import CompileError, refusals
from ..locations import Location
from ..passes.named_registers import share_named_registers
from ..passes.undefined import drop_undefined_stores
from .advice import advise
from .context import TRACE, active_trace
from .control import bystanders
from .control.slots import MISSING, Access, Fields, Unmerged
from .control.snapshot import Path, Record, Snapshot, describe
from .overflow import Checks

_FRONT_END = os.path.dirname(__file__)
_CONVERSIONS = ("_known", "__index__", "__int__", "__float__")


class Copied(NamedTuple):
    """A new object that stands for whichever of several mutable ones a slot holds at run time."""

    copy: Any
    sources: Sequence[Any]
    access: Access
    path: Path


class _HeldOutput(io.TextIOBase):
    """Keeps back what the tracing thread prints, since a loop may be traced more than once."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self.texts: list[str] = []
        self._thread = threading.get_ident()

    def write(self, text: str) -> int:
        if threading.get_ident() != self._thread:
            return self.stream.write(text)
        self.texts.append(text)
        return len(text)


class Trace:
    """What control flow must remember while one host function or kernel is traced."""

    def __init__(self, builder: ir.Builder, base: FrameType) -> None:
        self.builder = builder
        self.unbound: dict[str, CompileError] = {}  # Why each variable was last left unbound.
        self.watched: list[tuple[Record, Location | None]] = []
        self.unlaunched: dict[object, tuple[str, Location | None]] = {}
        self.loop_plans: dict[Hashable, Any] = {}
        self.loop_key: Hashable = ()
        self.loops_met: Counter[Hashable] = Counter()
        self.repetitions = 1  # The product of the lengths of the unrolled loops in progress.
        self.output: _HeldOutput | None = None
        # Passes that need the finished function, each with the ops that wait for it.
        self.deferred: dict[Callable[[ir.Function, set[ir.Op]], None], set[ir.Op]] = {}
        self.refusals: list[CompileError] = []
        self.refused_kernels: list[CompileError] = []
        # Each merged value, followed by what it is on some path; MISSING if that isn't known.
        self.stand_ins: dict[int, Sequence[Any]] = {}
        self.helpers: dict[FunctionType, FunctionType] = {}  # The checked copy of each.
        self.checks = Checks()
        # The attributes, and with no owner the variables, that the program found not to be there.
        self.absences: list[tuple[object, str, Location | None]] = []
        self._base = base

    def expect_block(self, block: ir.Block) -> None:
        """Check that every region that was entered since `block` has been left."""
        if self.builder.block is not block:
            raise CompileError(
                "an exception was raised in a run-time branch or loop, and caught outside it",
                "exceptions happen while compiling, so they can't depend on run-time values",
            )

    def write(self, record: Record, key: Any, value: Any) -> None:
        """Set a slot. A variable that has no one value is unbound, so that any read raises."""
        if isinstance(value, Unmerged) and record.access.is_variable:
            self.unbound[record.path[-1]] = value.reason
            value = MISSING
        elif isinstance(value, Unmerged):
            bystanders.watch(record.container)
        record.access.write(record.container, key, value)

    def note_stand_in(self, value: Any, sources: Sequence[Any]) -> None:
        """Remember that a new value is, at run time, one of `sources`."""
        if not any(value is source for source in sources):
            self.stand_ins[id(value)] = (value, *sources)

    def stands_for(self, value: Any) -> list[Any]:
        """Return a value, and then every object that it may be at run time."""
        found, pending = {}, [value]
        while pending:
            if id(thing := pending.pop()) not in found:
                found[id(thing)] = thing
                pending += self.stand_ins.get(id(thing), ())
        return list(found.values())

    def check_absence(self, record: Record, key: Any, since: int) -> None:
        """Refuse a loop whose body looked in vain for a slot that it goes on to assign."""
        wanted = (None, record.path[-1]) if record.access.is_variable else (record.container, key)
        for owner, name, location in self.absences[since:]:
            if owner is wanted[0] and name == wanted[1]:
                cause = f"`{name}` is there in only some iterations of a run-time loop"
                raise CompileError(cause, "give it a value before the loop", location)

    def check_refusals(self) -> None:
        """Raise a refusal again if the program has caught it, and gone on as Python would not."""
        for error in filter(_was_swallowed, self.refusals):
            cause = f"{error.cause}; the program caught this error, but can't run without the line"
            raise CompileError(cause, error.hint, error.location)

    def hold_output(self) -> bool:
        """Start to keep back prints; false if that is being done already."""
        if self.output is not None:
            return False
        sys.stdout = self.output = _HeldOutput(sys.stdout)
        return True

    def release_output(self) -> None:
        if self.output is not None:
            output, self.output = self.output, None
            sys.stdout = output.stream
            sys.stdout.write("".join(output.texts))

    def watch_aliases(self, copies: Sequence[Copied]) -> None:
        """A copy can stand for an object that has other names only while neither changes."""
        copies = [copied for copied in copies if not _is_frozen(copied.copy)]
        if not copies:
            return
        reachable = Snapshot(self._variables())
        uses = Counter(id(source) for copied in copies for source in _distinct(copied.sources))
        for copied in copies:
            shared = [s for s in copied.sources if s in reachable or uses[id(s)] > 1]
            for thing in [copied.copy, *shared] if shared else ():
                record = Record(thing, copied.access, copied.access.read(thing), copied.path)
                self.watched.append((record, Location.of_caller()))

    def check_aliases(self) -> None:
        for record, location in self.watched:
            fields: Fields = record.access.read(record.container)
            if record.changed_keys(fields):
                raise CompileError(
                    f"which object `{describe(record.path)}` names is decided here at run time; "
                    "the object has another name too, and it is changed afterwards",
                    "change the object inside the branch or loop, or work on a copy of it",
                    location,
                )

    def _variables(self) -> Iterator[tuple[Path, Any]]:
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame is not self._base:
            if not frame.f_code.co_filename.startswith(_FRONT_END):
                yield from (((name,), value) for name, value in frame.f_locals.items())
            frame = frame.f_back

    def explain(self, error: NameError) -> CompileError | None:
        """Return why a variable that Python found unbound is so, if control flow did it."""
        reason = self.unbound.get(variable_of(error))
        location = Location.of_traceback(error.__traceback__)
        return reason and CompileError(reason.cause, reason.hint, location)


def variable_of(error: NameError) -> str:
    """Return the variable that Python found unbound."""
    name = re.search(r"'(\w+)'", str(error))
    return name[1] if name else ""


def _was_swallowed(error: CompileError) -> bool:
    traceback = error.__traceback__
    if traceback is None:  # It was never raised.
        return False
    # NumPy, for one, tries a conversion and raises an error of its own if that fails.
    was_tried = traceback.tb_frame.f_code.co_name in _CONVERSIONS
    return was_tried or Location.of_traceback(traceback) is not None


def _is_frozen(thing: object) -> bool:
    return bool(getattr(getattr(thing, "__dataclass_params__", None), "frozen", False))


def _distinct(things: Sequence[Any]) -> list[Any]:
    return list({id(thing): thing for thing in things}.values())


@contextmanager
def _reported_to(host: Trace | None) -> Iterator[None]:
    try:
        yield
    except CompileError as error:
        if host:
            host.refusals.append(error)
            host.refused_kernels.append(error)
        raise


@contextmanager
def tracing(function: ir.Function) -> Iterator[Trace]:
    """Trace into `function` for the duration, and then finish and check it."""
    host = active_trace() if isinstance(function, ir.Kernel) else None
    with _reported_to(host), ir.building(function):
        trace = Trace(ir.current(), sys._getframe(2))
        if host:
            trace.stand_ins = dict(host.stand_ins)
        was_watching = bystanders.is_watching()
        token, refusals_token = TRACE.set(trace), refusals.set(trace.refusals)
        try:
            yield trace
            trace.check_refusals()
            trace.expect_block(function.body)
            trace.check_aliases()
            for name, location in trace.unlaunched.values():
                cause = f"the kernel `{name}` is called, but never launched"
                raise CompileError(cause, "add .launch(grid=..., block=...)", location)
        except RecursionError as error:
            raise CompileError(
                "this recursion does not end while compiling: calls are inlined, and both arms of "
                "a run-time test are traced",
                "use a loop, or make the recursion depend on Python values only",
                Location.of_traceback(error.__traceback__),
            ) from None
        except Exception as error:
            if isinstance(error, NameError) and (explained := trace.explain(error)):
                raise explained.with_traceback(error.__traceback__) from None
            advise(error)
            raise
        finally:
            trace.release_output()
            if not was_watching:
                bystanders.stop_watching()
            refusals.reset(refusals_token)
            TRACE.reset(token)
    if isinstance(function, ir.Kernel):
        share_named_registers(function)
    for finish, ops in trace.deferred.items():
        finish(function, ops)
    if isinstance(function, ir.Kernel):
        arguments = dict(zip(function.parameters, function.arguments))
        drop_undefined_stores(function)
        ir.prune(function)
        if host:
            host.checks.add_for_kernel(function, trace.checks, arguments)
    else:
        ir.prune(function)
        trace.checks.add_for_host(function)
    ir.verify(function)
