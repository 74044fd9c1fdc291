"""Work methods, what they are told, and the variables through which they pass values."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import MethodType
from typing import TYPE_CHECKING, Any, overload

from ...frontend.immutable import Immutable
from ...frontend.numeric import NumericMeta
from .enums import WorkAttr
from .errors import ScheduleError
from .model.steps import Action, Side, Token
from .recorder import Recorder, recording

if TYPE_CHECKING:
    from .memory import ResourceContext

Returns = Any  # A variable's name or field, a tuple or list of those, or None.


@dataclass(frozen=True, eq=False, kw_only=True)
class StageInfo:
    """What a work method is told about the step that calls it.

    `loop_offset` is the domain loop's counter: 0 before any loop, and its last value after one.
    `stage_idx` is the stage that the task holds, and `barrier` the one that says when it is full;
    they and `num_active_stages` are None without a pipeline. `work_tile` is the queue's tile, or
    else the CTA's index. `task_cache` is what `Task.make_task_cache` gave.
    """

    loop_offset: Any = 0
    loop_start: Any = None
    loop_end: Any = None
    loop_step: Any = None
    stage_idx: Any = None
    barrier: Any = None
    num_active_stages: int | None = None
    label: str | None = None
    work_tile: Any = None
    context: ResourceContext = None  # type: ignore[assignment]
    task_cache: Any = None


@dataclass(frozen=True, eq=False)
class TaskLocalVariable(Immutable):
    """A value that one work method returns and others of the same task take.

    Until it is written it holds `default`, or what `default_factory` makes, or else a zero of
    `dtype`. `docs` and `runtime_slot_name` are only hints.
    """

    dtype: Any = None
    default: Any = None
    docs: str = ""
    default_factory: Callable[[], Any] | None = None
    runtime_slot_name: str | None = None

    def __post_init__(self) -> None:
        if self.default is not None and self.default_factory is not None:
            raise ValueError("a TaskLocalVariable takes default or default_factory, not both")

    @staticmethod
    def uninitialized() -> Any:
        """Declare a variable in a resource's class. The constructor must then assign it."""
        return dataclasses.field(init=False, default=None, repr=False)

    def initial_value(self) -> Any:
        """Return what the variable holds before any work has written it."""
        if self.default_factory is not None:
            return self.typed(self.default_factory())
        is_zero = self.default is None and isinstance(self.dtype, NumericMeta)
        return self.typed(0 if is_zero else self.default)

    def typed(self, value: Any) -> Any:
        """Return a value, with the variable's type if it is one of Python's numbers."""
        is_untyped = isinstance(value, int | float) and isinstance(self.dtype, NumericMeta)
        return self.dtype(value) if is_untyped else value


class WorkMethod:
    """A method that a schedule can call. There the call is recorded; elsewhere it runs."""

    def __init__(
        self, function: Callable[..., Any], side: Side, work_attrs: WorkAttr, returns: Returns
    ) -> None:
        WorkAttr.validate(work_attrs, "work_attrs")
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.label: str = function.__name__
        self.side = side
        self.action = Action.AUXILIARY if work_attrs.is_auxiliary() else Action.WORK
        self.returns_tuple = isinstance(returns, tuple | list)
        self._returns: Sequence[Any] = (
            returns if self.returns_tuple else () if returns is None else (returns,)
        )

    def __set_name__(self, owner: type, name: str) -> None:
        # A field learns its own name only later, and only if the class is made a dataclass.
        names = {id(value): key for key, value in vars(owner).items()}
        self.label = name
        self._returns = [
            names.get(id(each), each.name) if isinstance(each, dataclasses.Field) else each
            for each in self._returns
        ]

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, resource: Any, /, *args: Any, **kwargs: Any) -> Any:
        if recorder := recording():
            return self._record(recorder, resource, args, kwargs)
        return self.function(resource, *args, **kwargs)

    def _record(
        self, recorder: Recorder, resource: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        call = f"{resource.name}.{self.label}()"
        try:
            inspect.signature(self.function).bind(resource, StageInfo(), *args, **kwargs)
        except TypeError as error:
            raise ScheduleError("work-dispatch", f"{call}: {error}") from None
        for name in self._returns:
            if not isinstance(getattr(resource, str(name), None), TaskLocalVariable):
                raise ScheduleError(
                    "value-routing",
                    f"{call} returns `{name}`, which is not a TaskLocalVariable of the resource",
                    "assign one to that attribute in __post_init__ or __init__",
                )
        for name, value in [*enumerate(args), *kwargs.items()]:
            if isinstance(value, TaskLocalVariable):
                raise ScheduleError(
                    "value-routing",
                    f"argument {name!r} of {call} is a variable that no step has written",
                    "pass what the work method that writes it returns",
                )
        results = tuple(self._returns)
        step = recorder.step(resource, self.side, self.action, self.label, args, kwargs, results)
        tokens = tuple(Token(step, name) for name in results)
        return tokens if self.returns_tuple else tokens[0] if tokens else None


def _declare(method: Any, side: Side, work_attrs: WorkAttr, returns: Returns) -> Any:
    if method is None:
        return lambda method: WorkMethod(method, side, work_attrs, returns)
    return WorkMethod(method, side, work_attrs, returns)


@overload
def consumer_work(
    method: Callable[..., Any], *, work_attrs: WorkAttr = ..., returns: Returns = ...
) -> WorkMethod: ...
@overload
def consumer_work(
    *, work_attrs: WorkAttr = ..., returns: Returns = ...
) -> Callable[[Callable[..., Any]], WorkMethod]: ...
def consumer_work(
    method: Callable[..., Any] | None = None,
    *,
    work_attrs: WorkAttr = WorkAttr.NONE,
    returns: Returns = None,
) -> Any:
    """Mark a method `(self, stage_info, ...)` as one that reads out of its resource.

    `returns` names the task-local variable, or the tuple of them, that takes its result.
    """
    return _declare(method, Side.CONSUMER, work_attrs, returns)


@overload
def producer_work(
    method: Callable[..., Any], *, work_attrs: WorkAttr = ..., returns: Returns = ...
) -> WorkMethod: ...
@overload
def producer_work(
    *, work_attrs: WorkAttr = ..., returns: Returns = ...
) -> Callable[[Callable[..., Any]], WorkMethod]: ...
def producer_work(
    method: Callable[..., Any] | None = None,
    *,
    work_attrs: WorkAttr = WorkAttr.NONE,
    returns: Returns = None,
) -> Any:
    """Mark a method `(self, stage_info, ...)` as one that writes into its resource.

    What it `returns` may go to other producer work, but not back to consumer work.
    """
    return _declare(method, Side.PRODUCER, work_attrs, returns)
