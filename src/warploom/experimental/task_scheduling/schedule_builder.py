"""`@schedule`, and the blocks that give a schedule its run-time shape."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import MethodType
from typing import Any

from ...frontend.immutable import Immutable
from ...frontend.numeric import Integer, is_dynamic
from ...locations import Location
from .errors import ScheduleError
from .guards import SKIPPABLE, BlockGuard, Every, FirstIter, LastIter, OpaqueCondition
from .model.steps import VERBS, DomainLoop, Guarded, Schedule, TileLoop, Token, walk
from .recorder import capturing, recorder_for, recording
from .resource import Bracketed, name_of
from .work import WorkMethod
from .work_queue import WorkQueue

__all__ = [
    "Schedule", "ScheduleResult", "domain_loop", "schedule", "when_false", "when_true",
    "work_tile_loop",
]  # fmt: skip

ScheduleResult = Schedule


class _Proxy:
    """A resource as a schedule sees it: a method that is no step would be lost, so it refuses."""

    def __init__(self, target: Bracketed) -> None:
        vars(self)["_target"] = target

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._target, name, value)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._target)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._target, name)
        if not isinstance(found, MethodType) or name in VERBS.values():
            return _wrap(found)
        if isinstance(found.__func__, WorkMethod):
            return found
        return _Helper(found, f"{name_of(self._target)}.{name}")


class _Helper:
    def __init__(self, method: MethodType, name: str) -> None:
        self.method, self._name = method, name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if recording():
            raise ScheduleError(
                "work-dispatch",
                f"`{self._name}` is not a work method, so a schedule can't call it",
                "decorate it with @consumer_work or @producer_work",
            )
        return self.method(*args, **kwargs)


def _wrap(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_wrap, value))
    return _Proxy(value) if issubclass(type(value), Bracketed) else value


def schedule(fn: Callable[..., None]) -> Callable[..., Schedule]:
    """Make a function record the calls that it makes on resources, and return them.

    Its own `if` and `for` statements run while it is recorded, so they must be static.
    """

    @functools.wraps(fn)
    def capture(*args: Any, **kwargs: Any) -> Schedule:
        with capturing() as recorder:
            fn(*_wrap(args), **{name: _wrap(value) for name, value in kwargs.items()})
        captured = Schedule(fn.__name__, Location.of_caller(), tuple(recorder.body))
        loops = [node for node, _ in walk(captured.body) if isinstance(node, TileLoop)]
        if len(loops) > 1:
            cause = f"a schedule has one work_tile_loop at most, but `{fn.__name__}` has more"
            raise ScheduleError("structure", cause, location=loops[1].location)
        return captured

    return capture


def _guarded(guard: BlockGuard, token: Token | None = None) -> AbstractContextManager[None]:
    block = functools.partial(Guarded, guard, token, Location.of_caller())
    return recorder_for("a guard").block(block, guard)


class Iterations(Immutable):
    """What `domain_loop` gives: the guards on its iterations, which are counted from zero."""

    def first_iter(self) -> AbstractContextManager[None]:
        """Run a block in the first iteration only."""
        return self._guard(FirstIter(), "first_iter")

    def last_iter(self) -> AbstractContextManager[None]:
        """Run a block in the last iteration only."""
        return self._guard(LastIter(), "last_iter")

    def every(self, period: int, start: int = 0) -> AbstractContextManager[None]:
        """Run a block in the iterations `start`, `start + period`, and so on."""
        return self._guard(Every(period, start), "every")

    def _guard(self, guard: BlockGuard, name: str) -> AbstractContextManager[None]:
        if self not in recorder_for(f"{name}()").handles:
            raise ScheduleError("structure", f"{name}() must be inside its domain_loop")
        return _guarded(guard)


@contextmanager
def domain_loop(
    *bounds: Any, unroll: int | None = 1, min_iters: int = 0, **named: Any
) -> Iterator[Iterations]:
    """Repeat a block over `range(start, end, step)`; the bounds are given as to `range`.

    A schedule may have several, one after another. A bound may be a method of the task's class,
    which is called with each tile's coordinate.
    `unroll` is a hint for the assembler; None leaves the choice to it. `min_iters` promises that
    many iterations: the verifier tries no fewer, and the simulator checks it.
    """
    recorder = recorder_for("domain_loop")
    if any(isinstance(handle, Iterations) for handle in recorder.handles):
        raise ScheduleError("structure", "a domain_loop may follow another, but not be inside it")
    positional = ("end",) if len(bounds) == 1 and "end" not in named else ("start", "end", "step")
    given = dict(zip(positional, bounds))
    if len(bounds) > 3 or given.keys() & named or not named.keys() <= {"start", "end", "step"}:
        raise TypeError("domain_loop takes start, end, step, unroll and min_iters")
    given = {"start": 0, "end": None, "step": 1} | given | named
    start, end, step = (_bound(name, bound) for name, bound in given.items())
    if isinstance(step, int) and step == 0:
        raise ScheduleError("domain", "the step of a domain_loop can't be zero")
    if not isinstance(min_iters, int) or min_iters < 0:
        cause = f"min_iters must be a Python integer of 0 or more, not {min_iters!r}"
        raise ScheduleError("domain", cause)
    static = all(isinstance(bound, int) for bound in (start, end, step))
    if static and len(range(start, end, step)) < min_iters:
        cause = f"range({start}, {end}, {step}) has fewer than min_iters={min_iters} iterations"
        raise ScheduleError("domain", cause)
    handle = Iterations()
    loop = functools.partial(
        DomainLoop, (start, end, step), unroll, min_iters, Location.of_caller()
    )
    recorder.begin_phase()
    with recorder.block(loop, handle):
        yield handle
    recorder.begin_phase()


def _bound(name: str, bound: Any) -> Any:
    if callable(bound) or (isinstance(bound, Integer) and is_dynamic(bound)):
        return bound
    if not hasattr(bound, "__index__") or is_dynamic(bound):
        raise ScheduleError(
            "domain",
            f"the {name} of a domain_loop must be an integer or a method of the task, "
            f"not {type(bound).__name__}",
        )
    return int(bound)


class Tiles(Immutable):
    """What `work_tile_loop` gives."""

    def __init__(self, can_skip: bool) -> None:
        self._can_skip = can_skip

    def skippable(self) -> AbstractContextManager[None]:
        """Run a block only for the tiles that `skip_if` does not pick."""
        if self not in recorder_for("skippable()").handles:
            raise ScheduleError("structure", "skippable() must be inside its work_tile_loop")
        if not self._can_skip:
            raise ScheduleError("skip-predicate", "skippable() needs work_tile_loop(skip_if=...)")
        return _guarded(SKIPPABLE)


@contextmanager
def work_tile_loop(
    wq: WorkQueue, *, skip_if: Callable[..., Any] | None = None, start: int = 0, step: int = 1
) -> Iterator[Tiles]:
    """Repeat a block for each of the CTA's tiles in a queue.

    `skip_if` takes the tile, or the queue and the tile. With `start` and `step`, tasks take
    turns: this one has the tiles `start`, `start + step`, and so on. Where such tasks share a side
    of a pipeline, each passes over the stages of the others' tiles.
    """
    recorder = recorder_for("work_tile_loop")
    queue: Any = getattr(wq, "_target", wq)
    if not isinstance(queue, WorkQueue):
        raise ScheduleError("work-queue", f"work_tile_loop takes a WorkQueue, not {queue!r}")
    if recorder.handles:
        raise ScheduleError("structure", "a work_tile_loop can't be inside another block")
    if not (isinstance(start, int) and isinstance(step, int) and 0 <= start < step):
        cause = f"work_tile_loop needs constants with 0 <= start < step, not {start} and {step}"
        raise ScheduleError("turns", cause)
    if isinstance(skip_if, _Helper):
        skip_if = skip_if.method
    if skip_if is not None:
        _check_predicate(skip_if, queue)
    handle = Tiles(skip_if is not None)
    loop = functools.partial(TileLoop, queue, skip_if, start, step, Location.of_caller())
    with recorder.block(loop, handle):
        yield handle


def _check_predicate(skip_if: Any, queue: WorkQueue) -> None:
    parameters = list(inspect.signature(skip_if).parameters) if callable(skip_if) else []
    name = getattr(skip_if, "__qualname__", repr(skip_if))
    if len(parameters) not in (1, 2):
        cause = f"skip_if must take (work_tile) or (work_queue, work_tile), and `{name}` does not"
        raise ScheduleError("skip-predicate", cause)
    methods = [method for base in type(queue).__mro__ for method in vars(base).values()]
    if parameters[0] == "self" and not any(method is skip_if for method in methods):
        cause = f"skip_if is `{name}`, which is not a method of {type(queue).__name__}"
        raise ScheduleError("skip-predicate", cause)


def when_true(condition: Any, *, key: Hashable = None) -> AbstractContextManager[None]:
    """Run a block if a value that some work returned is not zero.

    Tasks that branch on the same run-time value tell the verifier so by giving the same `key`.
    """
    return _when(condition, key, negated=False)


def when_false(condition: Any, *, key: Hashable = None) -> AbstractContextManager[None]:
    """Run a block if a value that some work returned is zero; see `when_true`."""
    return _when(condition, key, negated=True)


def _when(token: Any, key: Hashable, negated: bool) -> AbstractContextManager[None]:
    if not isinstance(token, Token):
        raise ScheduleError(
            "value-routing",
            f"a condition must be what a work method returned, not {type(token).__name__}",
            "return it from a method with @consumer_work(returns=...); use `if` for a static one",
        )
    source = token.writer.resource, token.writer.label, token.variable
    return _guarded(OpaqueCondition(source if key is None else key, negated, *source), token)
