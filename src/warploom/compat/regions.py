"""Run-time branches and loops as function calls, for code that is not rewritten."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from types import FrameType, TracebackType
from typing import Any

from .. import ir
from ..errors import CompileError
from ..frontend.control import ranges
from ..frontend.control.branches import choose, not_, only_if
from ..frontend.control.parts import put_together, take_apart
from ..frontend.control.snapshot import Snapshot, describe
from ..frontend.numeric import SCALARS, Numeric, NumericMeta, as_numeric, to_ir
from ..frontend.user_op import public_op

_innermost: ContextVar[_Carried | None] = ContextVar("generated loop", default=None)


@public_op
def if_generate(
    cond: Any,
    then_body: Callable[..., Any],
    else_body: Callable[..., Any] | None = None,
    input_args: Sequence[Any] | None = None,
    return_types: Sequence[Any] | None = None,
) -> Any:
    """Call one of two functions with `input_args`, by a run-time condition.

    Their results are converted to `return_types`. There is None, one value or a list of them.
    """
    types = list(return_types or ())
    if types and else_body is None:
        raise ValueError("if_generate needs an `else_body` to have results")

    def arm(body: Callable[..., Any] | None) -> tuple[Any, ...]:
        result = body(*(input_args or ())) if body else None
        results = result if isinstance(result, tuple | list) else [result]
        if types and len(results) != len(types):
            raise ValueError(f"an arm of if_generate gave {len(results)} of {len(types)} results")
        return tuple([t(x) if isinstance(t, NumericMeta) else x for t, x in zip(types, results)])

    results = choose(cond, lambda: arm(then_body), lambda: arm(else_body))
    return results[0] if len(results) == 1 else list(results) or None


def for_generate(
    start: Any,
    stop: Any = None,
    step: Any = None,
    iter_args: Sequence[Any] | None = None,
    *,
    unroll: int = 0,
    prefetch_stages: int | None = None,
    loc: object = None,
    ip: object = None,
) -> Iterator[Any]:
    """Make the `for` statement that runs through this a run-time loop over a range.

    It gives the counter, or with `iter_args` also their present values and their final ones, which
    can be used after the loop. The body ends with `yield_out`. `prefetch_stages` is ignored.
    """
    ends = (0, start) if stop is None else (start, stop)
    counted = ranges.range(*ends, 1 if step is None else step, prefetch_stages=prefetch_stages)
    dtype, builder = counted.counter_type, ir.current("for_generate")
    carried = _Carried(iter_args or (), sys._getframe(1))
    bounds = tuple([to_ir(bound, dtype) for bound in counted.bounds])
    op = builder.emit(ir.For(dtype.ir_type, unroll), bounds)
    with builder.inside(body := builder.add_block(op)):
        op.results = (ir.Value(dtype.ir_type, body, op, "i"),)
        counter, values, results = dtype.wrap(op.results[0]), carried.begin(), carried.results
        if len(values) == 1:
            yield counter, values[0], results[0]
        else:
            yield (counter, values, results) if values else counter
    carried.end()


class while_generate:
    """Make the body of a `with` statement a loop, which runs while `condition(*values)` holds.

    The statement binds the present values, which start as `inputs`, and its body ends with
    `yield_out`. Afterwards `results` has the final ones.
    """

    def __init__(
        self,
        inputs: Sequence[Any],
        condition: Callable[..., Any],
        *,
        loc: object = None,
        ip: object = None,
    ) -> None:
        self._inputs, self._condition = inputs, condition

    def __enter__(self) -> list[Any]:
        builder, scope = ir.current("while_generate"), ir.Scope()
        self._carried = _Carried(self._inputs, sys._getframe(1))
        for operation in (scope, ir.Loop()):
            builder.enter(builder.add_block(builder.emit(operation)))
        values, self.results = self._carried.begin(), self._carried.results
        with only_if(not_(self._condition(*values))):
            builder.emit(ir.Exit(scope))
        return values

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is None:
            for _ in ("loop", "scope"):
                ir.current().leave()
            self._carried.end()


@public_op
def yield_out(args: Sequence[Any] | None = None) -> None:
    """End an iteration of the innermost generated loop, with the values for the next."""
    carried = _innermost.get()
    if carried is None or not carried.is_open:
        raise CompileError("yield_out is used outside for_generate and while_generate")
    carried.assign(args if isinstance(args, tuple | list) else [] if args is None else [args])


class _Carried:
    """The variables of the values that one loop carries, which are all that it may change."""

    def __init__(self, first: Iterable[Any], caller: FrameType) -> None:
        self._first = [as_numeric(x) if isinstance(x, SCALARS) else x for x in first]
        numbers = _numbers(self._first)
        self._variables = [(type(x), ir.Variable(x.ir.type, "carried")) for x in numbers]
        self.assign(self._first)
        self._is_assigned = False
        self._objects = Snapshot([((name,), value) for name, value in caller.f_locals.items()])

    @property
    def is_open(self) -> bool:
        return self._body.is_open

    def assign(self, values: Sequence[Any]) -> None:
        if len(values) != len(self._first):
            raise ValueError(f"the loop carries {len(self._first)} values, not {len(values)}")
        numbers = [x for like, value in zip(self._first, values) for x in _paired(like, value)]
        for (dtype, variable), number in zip(self._variables, numbers):
            ir.Assign(variable)(to_ir(number, dtype))
        self._is_assigned = True

    def begin(self) -> list[Any]:
        """Return the values at the top of an iteration."""
        self._body, self._outer = ir.current().block, _innermost.get()
        _innermost.set(self)
        present = [dtype.wrap(ir.Read(variable)()) for dtype, variable in self._variables]
        # The results are handed out now, and come to stand for the final values at the end.
        self._final = [number.wrap(number.ir) for number in present]
        self.results: list[Any] = _replaced(self._first, iter(self._final))
        return _replaced(self._first, iter(present))  # type: ignore[no-any-return]

    def end(self) -> None:
        _innermost.set(self._outer)
        if self._first and not self._is_assigned:
            raise CompileError("the body of a loop that carries values must end with yield_out")
        for key in self._objects.changes():
            record = self._objects.records[key]
            if not (
                record.access.is_variable or isinstance(record.container, while_generate | _Carried)
            ):
                raise CompileError(
                    f"`{describe(record.path)}` is changed in a generated loop",
                    "pass its values through yield_out, or use `for` or `while` under @cute.jit",
                )
        for number, (_, variable) in zip(self._final, self._variables):
            number.ir = ir.Read(variable)()


def _numbers(value: Any) -> list[Any]:
    return _paired(value, value)


def _paired(like: Any, value: Any) -> list[Any]:
    """Return the numbers of `value` that stand where `like` has run-time ones."""
    if isinstance(like, Numeric):
        return [value]
    wanted, given = (take_apart(x, lambda _: None) for x in (like, value))
    if wanted is None and (like is value or (not isinstance(value, Numeric) and like == value)):
        return []
    if wanted is None or given is None or wanted.form != given.form:
        raise CompileError(f"a loop that carries {like!r} is given {value!r} in its place")
    return [x for key, part in wanted.fields.items() for x in _paired(part, given.fields[key])]


def _replaced(value: Any, numbers: Iterator[Any]) -> Any:
    if isinstance(value, Numeric):
        return next(numbers)
    parts = take_apart(value, lambda _: None)
    if parts is None:
        return value
    return put_together(value, parts, {k: _replaced(x, numbers) for k, x in parts.fields.items()})
