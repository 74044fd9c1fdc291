"""The picture of a kernel's tasks, and of the resources between them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ..experimental.task_scheduling import TaskManager
from ..experimental.task_scheduling.guards import Every, FirstIter, LastIter, OpaqueCondition
from ..experimental.task_scheduling.model.program import Key, Program, TaskSpec
from ..experimental.task_scheduling.model.steps import Block, DomainLoop, Side, Step, TileLoop, walk
from ..experimental.task_scheduling.printout import schedule_table
from ..machine.lanes import spell_numbers
from .canvas import FAINT_INK, LINE_HEIGHT, PAPER, RULE, TINT, Canvas, colour, hue_of, width_of
from .picture import Picture

_PADDING = 10
_INDENT = 14
_ROW = 21
_ARROW_SPACING = 26
_STAGE = 13
_MOST_STAGES = 16
_SMALL_FONT = 11
_NOTES = (
    "An arrow goes from a producer to a resource, and from a resource to a consumer.",
    "Squares are a pipeline's stages. Filled steps are work, and outlined ones synchronise.",
)


def draw_schedule(manager: TaskManager) -> Picture:
    """Draw each task with its steps, and the resources that it produces and consumes.

    It needs no GPU. In a kernel, call it where the manager is made: it draws while tracing.
    """
    if not isinstance(manager, TaskManager):
        raise TypeError(f"draw_schedule takes a TaskManager, not {manager!r}")
    program = manager._program
    return Picture(_Diagram(program).draw(), "\n".join(schedule_table(program)))


class _Row(NamedTuple):
    """A line of a task: a step, or the heading of a block of `length` more lines."""

    text: str
    depth: int
    step: Step | None
    length: int


class _Diagram:
    """Resources are horizontal lines. The tasks stand below them, in the order of their warps."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._tasks = sorted(program.tasks, key=lambda task: task.warps.start)
        self._keys = sorted(program.resources, key=lambda key: len(set(program.upstream(key))))
        self._lines: dict[Key, float] = {}
        warps = sum(len(task.warps) for task in self._tasks)
        self._canvas = Canvas(f"{_count(len(self._tasks), 'task')} on {_count(warps, 'warp')}")

    def draw(self) -> str:
        canvas = self._canvas
        texts = [text for key in self._keys for text in self._describe(key)]
        widest = max([_MOST_STAGES // 2 * _STAGE, *map(width_of, texts)])
        left = boxes_end = widest + 2 * _PADDING
        for key in self._keys:
            self._resource(key, canvas.height + 12, boxes_end)
        top, ends = canvas.height + 16, {}
        for task in self._tasks:
            left += 16
            width = self._task(task, left, top)
            links = [
                (key, side) for key in self._keys for side in Side if key in task.declared(side)
            ]
            first = left + (width - _ARROW_SPACING * (len(links) - 1)) / 2
            for number, (key, side) in enumerate(links):
                ends[key] = first + number * _ARROW_SPACING
                self._arrow(key, side, ends[key], top)
            left += width
        for key, end in ends.items():
            y = self._lines[key]
            canvas.path((boxes_end, y), (end + 3, y), stroke=self._dark(key), width=3)
        canvas.notes(*_NOTES)
        return canvas.finish()

    def _hue(self, key: Key) -> int:
        group = self._program.groups.get(key)
        return hue_of(self._keys.index(group.members[0] if group else key))

    def _dark(self, key: Key) -> str:
        return colour(self._hue(key), 0.42, 0.65)

    def _describe(self, key: Key) -> list[str]:
        program, resource = self._program, self._program.resources[key]
        lines = [resource.name, *(["work queue"] if resource.is_queue else [])]
        if pipeline := resource.pipeline:
            lines.append(f"{pipeline.type.name}, {_count(pipeline.stages, 'stage')}")
        for region in resource.regions:
            unit = "bytes" if region.space == "SMEM" else "columns"
            lines.append(f"{region.name}: {region.size:,} {unit} of {region.space}")
        if resource.group is not None:
            lines.append(f"in group {program.name(resource.group)}")
        if sources := program.graph.get(key):
            lines.append(f"from {', '.join(map(program.name, sources))}")
        return lines

    def _resource(self, key: Key, top: float, width: int) -> None:
        canvas, pipeline = self._canvas, self._program.resources[key].pipeline
        name, *details = self._describe(key)
        height = LINE_HEIGHT * (1 + len(details) + (1 if pipeline else 0)) + _PADDING
        canvas.box(0, top, width, height, colour(self._hue(key), 0.92), self._dark(key), 6)
        canvas.text(_PADDING, top + 14, name, is_bold=True)
        for number, line in enumerate(details, 1):
            canvas.text(_PADDING, top + 14 + number * LINE_HEIGHT, line, size=_SMALL_FONT)
        stages = min(pipeline.stages, _MOST_STAGES) if pipeline else 0
        for stage in range(stages):
            pitch = min(_STAGE, (width - 2 * _PADDING) / stages)
            x, y = _PADDING + stage * pitch, top + height - 19
            canvas.box(x, y, pitch - 3, _STAGE - 3, self._dark(key), radius=2)
        self._lines[key] = top + height / 2

    def _arrow(self, key: Key, side: Side, x: float, task_top: float) -> None:
        canvas, dark, line = self._canvas, self._dark(key), self._lines[key]
        tail, tip, back = (task_top, line + 2, 9) if side is Side.PRODUCER else (line, task_top, -9)
        canvas.path((x, tail), (x, tip + back), stroke=dark, width=2)
        canvas.path((x - 5, tip + back), (x, tip), (x + 5, tip + back), stroke="none", fill=dark)
        if side is Side.CONSUMER:
            canvas.box(x - 4, line - 4, 8, 8, dark, radius=4)

    def _task(self, task: TaskSpec, left: float, top: float) -> int:
        """Draw a task's card, and return its width."""
        canvas, rows = self._canvas, list(self._rows(task))
        details = [spell_numbers("warp", list(task.warps))]
        details += [f"{task.registers} registers"] if task.registers else []
        details += [f"CTA {task.only_cta} only"] if task.only_cta is not None else []
        widths = [width_of(task.name), width_of(", ".join(details), _SMALL_FONT)]
        widths += [width_of(row.text) + row.depth * _INDENT + 12 for row in rows]
        widths.append(_ARROW_SPACING * (len(task.sources) + len(task.destinations)))
        width, first = max(widths) + 2 * _PADDING, top + 48
        canvas.box(left, top, width, first - top + _ROW * len(rows) + 6, TINT, RULE, 6)
        canvas.text(left + _PADDING, top + 16, task.name, is_bold=True)
        canvas.text(left + _PADDING, top + 33, ", ".join(details), None, _SMALL_FONT, FAINT_INK)
        for number, row in enumerate(rows):
            self._row(row, left + _PADDING + row.depth * _INDENT, first + number * _ROW)
        return width

    def _rows(self, task: TaskSpec) -> Iterator[_Row]:
        for node, around in walk(task.schedule.body):
            if isinstance(node, Step):
                yield _Row(self._program.call(node), len(around), node, 0)
            else:
                yield _Row(_heading(node), len(around), None, len(list(walk(node.body))))

    def _row(self, row: _Row, x: float, y: float) -> None:
        canvas, middle = self._canvas, y + 9
        if row.step is None:
            canvas.text(x, middle, row.text, fill=FAINT_INK)
            end = y + _ROW * row.length + 18
            canvas.path((x + 4, y + 19), (x + 4, end), (x + 9, end), stroke=FAINT_INK)
            return
        pale, location = colour(self._hue(row.step.resource)), row.step.location
        fill, stroke = (pale, pale) if row.step.is_work else (PAPER, self._dark(row.step.resource))
        tip = location.text if location else ""
        canvas.box(x, y, width_of(row.text) + 12, 18, fill, stroke, 4, tip)
        canvas.text(x + 6, middle, row.text)


def _heading(block: Block) -> str:
    if isinstance(block, TileLoop):
        turns = f"tiles {block.start}, {block.start + block.step}, ..."
        return turns if block.step > 1 else "each tile"
    if isinstance(block, DomainLoop):
        is_static = all(type(bound) is int for bound in block.bounds)
        return f"loop, {_count(len(range(*block.bounds)), 'time')}" if is_static else "loop"
    match block.guard:
        case FirstIter():
            return "first iteration"
        case LastIter():
            return "last iteration"
        case Every(period, start):
            return f"iterations {start}, {start + period}, ..."
        case OpaqueCondition(negated=negated):
            return f"{'unless' if negated else 'if'} {block.token.variable if block.token else ''}"
    return "unless skipped"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' if number != 1 else ''}"
