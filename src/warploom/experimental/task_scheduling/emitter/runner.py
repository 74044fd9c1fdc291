"""Traces one task's schedule."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from .... import ir
from ....cute import arch
from ....cute.integers import bounded
from ....errors import CompileError
from ....frontend.control import ranges
from ....frontend.control.branches import choose, not_, only_if, truth
from ....frontend.control.expressions import max_, min_
from ....frontend.jit import jit
from ....frontend.numeric import Int32, Int64, is_dynamic, select
from ....hw.warp import WARPGROUP_WARPS
from ....isa.debug import Expect, Print
from ....isa.label import Activity, Label
from ....locations import Location
from ....utils.static_persistent_tile_scheduler import WorkTileInfo
from ..guards import FirstIter, IterationPredicate, LastIter, OpaqueCondition
from ..memory import ResourceContext
from ..model.participants import group_leader, is_released_remotely, participants_of
from ..model.program import Program, TaskSpec
from ..model.steps import (
    Action,
    DomainLoop,
    Guarded,
    Node,
    Side,
    Step,
    TileLoop,
    Token,
    count_runs,
    steps_in,
    tokens_in,
)
from ..verifier.budgets import starting_registers
from ..work import StageInfo, WorkMethod
from .cursors import Cursor
from .signals import Signals

if TYPE_CHECKING:
    from ..task import Task


class _Scope(NamedTuple):
    """What the steps of a block can see. `iteration` counts from zero.

    The bounds in `info` are those of `loop`, if that is still to come.
    """

    info: StageInfo
    iteration: Any = None
    loop: DomainLoop | None = None


@jit
def _repeat(bounds: tuple[Any, ...], unroll: int, body: Callable[[Any], None]) -> None:
    for offset in ranges.range(*bounds, unroll=unroll):
        body(offset)


@jit
def _for_each_tile(queue: Any, body: Callable[[Any], None]) -> None:
    while True:
        tile = queue._current_tile()
        if not tile.is_valid_tile:
            break
        body(tile)


class Runner:
    """The state of one task while it runs: its cursors, and its task-local variables."""

    def __init__(
        self, task: Task, spec: TaskSpec, program: Program, context: ResourceContext
    ) -> None:
        self._task, self._spec, self._program, self._context = task, spec, program, context
        self._schedule = schedule = spec.schedule
        self._variables = {
            (step.resource, name): getattr(step.resource, name).initial_value()
            for step in schedule.steps
            for name in step.results
        }
        # Run-time control flow must see what work may change, and steps hide it.
        loop = schedule.tile_loop
        arguments = [
            each for step in schedule.steps for each in (*step.args, *step.kwargs.values())
        ]
        self._reachable = (*arguments, loop.skip_if if loop else None)

    def run(self, sets_registers: bool = True) -> None:
        """Emit the task. Only its own warps may get here."""
        spec = self._spec
        with _at(spec.location):
            Label(f"task {spec.name}")()
        if sets_registers:
            set_registers(spec, self._program)
        if self._schedule.steps:
            is_narrowed = spec.only_cta is not None or self._task._overrides("is_selected")
            choose(not is_narrowed or self._task.is_selected(), self._run_schedule)

    def _run_schedule(self) -> None:
        spec, program, loop = self._spec, self._program, self._schedule.tile_loop
        own_warp = bounded(arch.warp_idx() - spec.warps.start, 0, len(spec.warps) - 1)
        participants, cursors = participants_of(program, spec), {}
        for participant in dict.fromkeys(participants.values()):
            key = participant.resource
            signals = Signals(program, spec, key, participant.side, key.pipeline)
            cursors[participant] = Cursor(
                participant, signals, program.pipelines[key].stages, own_warp
            )
        self._cursors = {end: cursors[participant] for end, participant in participants.items()}
        if loop:
            loop.queue._start_walk()
        tile = loop.queue._current_tile() if loop else _own_tile()
        info = StageInfo(
            work_tile=tile, context=self._context, task_cache=self._task.make_task_cache()
        )
        scope, domains = _Scope(info), self._schedule.domain_loops
        if domains and not any(map(callable, domains[0].bounds)):
            scope = _Scope(self._with_bounds(info, domains[0]), loop=domains[0])
        orders = [key for key, tasks in program.orders.items() if spec in tasks]
        for order in orders:
            with _at(spec.location):
                warpgroup = arch.make_warp_uniform(own_warp // WARPGROUP_WARPS)
                order._begin(warpgroup, len(spec.warps) // WARPGROUP_WARPS)
        self._block(self._schedule.body, scope)
        for order in orders:
            with _at(spec.location):
                order._end()
        for participant, cursor in cursors.items():
            acquires = participant.side is Side.PRODUCER and Action.OPEN in participant.strides
            if acquires and is_released_remotely(program, participant.resource):
                with _at(spec.location):
                    cursor.drain()

    def _block(self, body: tuple[Node, ...], scope: _Scope) -> None:
        domain = next((node for node in body if isinstance(node, DomainLoop)), None)
        if domain and scope.info.loop_end is None:
            scope = _Scope(self._with_bounds(scope.info, domain), loop=domain)
        for node in body:
            if isinstance(node, Step):
                self._step(node, scope.info)
            elif isinstance(node, Guarded):
                self._guarded(node, scope)
            elif isinstance(node, TileLoop):
                self._tiles(node, scope)
            else:
                info = scope.info if scope.loop is node else self._with_bounds(scope.info, node)
                self._domain(node, info)
                last = info.loop_start + (max_(_trips(info), 1) - 1) * info.loop_step
                scope = _Scope(replace(info, loop_offset=last))

    def _with_bounds(self, info: StageInfo, loop: DomainLoop) -> StageInfo:
        start, end, step = (
            bound(self._task, info.work_tile.tile_idx) if callable(bound) else bound
            for bound in loop.bounds
        )
        return replace(info, loop_start=start, loop_end=end, loop_step=step)

    def _domain(self, loop: DomainLoop, info: StageInfo) -> None:
        """Blocks for the first and last iteration that begin and end the body move out of it."""
        if not any(steps_in(loop.body)):
            return
        start, end, step = bounds = info.loop_start, info.loop_end, info.loop_step
        trips, body = _trips(info), loop.body
        if loop.min_iters:
            with _at(loop.location), only_if(trips < loop.min_iters):
                Expect(f"the domain has fewer than min_iters={loop.min_iters} iterations")()
        before: tuple[Node, ...] = ()
        after: tuple[Node, ...] = ()
        while body and isinstance(body[0], Guarded) and body[0].guard == FirstIter():
            before, body = before + body[0].body, body[1:]
        while body and isinstance(final := body[-1], Guarded) and final.guard == LastIter():
            body, after = body[:-1], final.body + after

        def iterate(offset: Any) -> None:
            iteration = _at_least_zero((offset - start) // step)
            self._block(body, _Scope(replace(info, loop_offset=offset), iteration))

        def run() -> None:
            self._block(before, _Scope(replace(info, loop_offset=start), 0))
            if body:
                _repeat(bounds, loop.unroll or 0, iterate)
            last = start + (trips - 1) * step
            self._block(after, _Scope(replace(info, loop_offset=last), trips - 1))

        is_static = not any(map(is_dynamic, (start, end, step)))
        needs_test = is_static or ((before or after) and not loop.min_iters)
        choose(trips > 0 if needs_test else True, run)

    def _guarded(self, block: Guarded, scope: _Scope) -> None:
        guard = block.guard
        if isinstance(guard, IterationPredicate):
            holds = guard.fires(scope.iteration, _trips(scope.info))
        elif isinstance(guard, OpaqueCondition):
            value = self._value(block.token)
            holds = not_(value) if guard.negated else truth(value)
        else:
            holds = not_(self._is_skipped(scope.info.work_tile))
        choose(holds, lambda: self._block(block.body, scope))

    def _is_skipped(self, tile: Any) -> Any:
        loop = self._schedule.tile_loop
        assert loop is not None
        assert loop.skip_if is not None
        takes_queue = len(inspect.signature(loop.skip_if).parameters) == 2
        return loop.skip_if(loop.queue, tile) if takes_queue else loop.skip_if(tile)

    def _tiles(self, loop: TileLoop, scope: _Scope) -> None:
        info = scope.info

        def visit(tile: Any) -> None:
            self._block(loop.body, scope._replace(info=replace(info, work_tile=tile)))
            for _ in range(loop.step - 1):
                self._pass_over(loop, info)

        for _ in range(loop.start):
            self._pass_over(loop, info)
        _for_each_tile(loop.queue, visit)

    def _pass_over(self, loop: TileLoop, info: StageInfo) -> None:
        """Move past a tile that is another task's, and past the stages that it takes."""
        tile = loop.queue._current_tile()
        info, domains = replace(info, work_tile=tile), self._schedule.domain_loops
        cursors = [c for c in dict.fromkeys(self._cursors.values()) if c.participant.takes_turns]

        def advance() -> None:
            trips = {each: _trips(self._with_bounds(info, each)) for each in domains if cursors}
            for cursor in cursors:
                participant = cursor.participant
                action = next(iter(participant.strides))
                steps = self._program.steps_on(
                    self._spec, participant.resource, participant.side, action
                )
                cursor.pass_over(count_runs(loop.body, steps.__contains__, trips, max_))
            if loop.queue.pipeline_config is None:
                loop.queue.get_and_advance_work_tile(info)
                return
            for node in loop.body:
                if isinstance(node, Step) and node.resource is loop.queue:
                    self._step(node, info)

        choose(tile.is_valid_tile, advance)

    def _step(self, step: Step, info: StageInfo) -> None:
        program = self._program
        keys = [key for key in program.targets(step) if (key, step.side) in self._cursors]
        cursors = [self._cursors[key, step.side] for key in keys]
        if self._task.debug_print:
            self._announce(step, info)
        if step.resource in program.orders:
            with _at(step.location):
                self._work(step, info, None)
            return
        if step.is_work:
            self._work(step, info, cursors[0] if cursors else None)
            return
        is_on_group = step.resource in program.groups
        first = group_leader(program, step.resource) if is_on_group else step.resource
        with _at(step.location):
            for key, cursor in zip(keys, cursors):
                if step.action is Action.TRY:
                    cursor.test(signals=key is first)
                elif step.action is Action.OPEN:
                    cursor.open(signals=key is first)
                else:
                    cursor.close(signals=key is first)

    def _work(self, step: Step, info: StageInfo, cursor: Cursor | None) -> None:
        info = replace(info, label=step.label)
        if cursor is not None:
            stage = cursor.stage
            barrier = cursor.signals.full_barrier(stage)
            info = replace(info, stage_idx=stage, barrier=barrier, num_active_stages=cursor.stages)
        method: WorkMethod = getattr(type(step.resource), step.label)
        kwargs = {name: self._value(value) for name, value in step.kwargs.items()}
        with _during(self._program.call(step)):
            result = method(step.resource, info, *self._value(step.args), **kwargs)
        if not step.results:
            return
        values = result if method.returns_tuple else (result,)
        if (
            result is None
            or not isinstance(values, tuple | list)
            or len(values) != len(step.results)
        ):
            raise CompileError(
                f"{self._program.call(step)} must return {', '.join(step.results)}, "
                f"but returns {result!r}",
                location=step.location,
            )
        for name, value in zip(step.results, values):
            self._variables[step.resource, name] = getattr(step.resource, name).typed(value)

    def _value(self, argument: Any) -> Any:
        if isinstance(argument, Token):
            return self._variables[argument.writer.resource, argument.variable]
        if type(argument) in (tuple, list) and list(tokens_in(argument)):
            return type(argument)(map(self._value, argument))
        return argument

    def _announce(self, step: Step, info: StageInfo) -> None:
        text = f"{self._spec.name}: {self._program.call(step)}".replace("%", "%%")
        numbers = [*arch.block_idx(), Int64(info.loop_offset)]
        with only_if((arch.warp_idx() == self._spec.warps.start) & (arch.lane_idx() == 0)):
            types = tuple(number.ir.type for number in numbers)
            announcement = Print(f"block (%d, %d, %d) {text} at %lld\n", types)
            announcement(*[number.ir for number in numbers])


def set_registers(spec: TaskSpec, program: Program) -> None:
    """Emit the `setmaxnreg` of a task that has a budget of registers."""
    if spec.registers is None:
        return
    with _at(spec.location):
        if spec.registers > starting_registers(program):
            arch.setmaxregister_increase(spec.registers)
        else:
            arch.setmaxregister_decrease(spec.registers)


def _own_tile() -> WorkTileInfo:
    """Without a queue, a CTA's one tile is its index."""
    return WorkTileInfo(arch.block_idx(), True)  # type: ignore[arg-type]


def _trips(info: StageInfo) -> Any:
    """Return the length of the domain."""
    start, end, step = info.loop_start, info.loop_end, info.loop_step
    if is_dynamic(step):
        low, high = select(step > 0, start, end), select(step > 0, end, start)
        stride = max_(abs(step), 1)
    else:
        low, high = (start, end) if step > 0 else (end, start)
        stride = abs(int(step))
    span = _at_least_zero(max_(high, low) - low)
    if not is_dynamic(stride) and stride == 1:
        return span
    return span // stride + min_(span % stride, 1)


def _at_least_zero(count: Any) -> Any:
    return bounded(count, 0) if isinstance(count, Int32) else count


@contextmanager
def _during(call: str) -> Iterator[None]:
    """Have the simulator's reports name a call of work, if it does more than compute."""
    block = ir.current().block
    first = len(block.ops)
    yield
    if any(op.operation.effect is ir.Effect.WRITES for op in block.ops[first:]):
        Activity(call)()
        block.ops.insert(first, block.ops.pop())
        Activity("")()


@contextmanager
def _at(location: Location | None) -> Iterator[None]:
    """Credit what is emitted inside to a line of the schedule, not to the call of `run`."""
    block = ir.current().block
    first = len(block.ops)
    yield
    for op in block.ops[first:]:
        for inner in (op, *[each for nested in op.blocks for each in nested.walk()]):
            inner.location = location
