"""What a verbose `TaskManager` prints."""

from __future__ import annotations

from collections.abc import Iterator

from ...hw.limits import REGISTER_FILE
from .guards import Every, FirstIter, LastIter
from .model.program import Program, TaskSpec
from .model.steps import Action, Guarded, Step
from .verifier import Verdict
from .verifier.budgets import registers_used, starting_registers

_RULE = "=" * 72
_TAGS = {FirstIter: "F", LastIter: "L", Every: "E"}
_LEGEND = (
    "Phase tags: H head | F first iteration | L last iteration | E periodic | T tail | "
    "? conditional"
)
_COUNTED = {
    "deadlock(s)": ("deadlock", "unmatched"),
    "race(s)": ("aliasing-race", "stage-race"),
    "PDL order violation(s)": ("pdl-order",),
}


def schedule_table(program: Program) -> Iterator[str]:
    """Yield a column for each task, with each step once and each wait below its commit."""
    columns = {task: list(task.schedule.steps) for task in program.tasks}
    names = [program.name(step.resource) for steps in columns.values() for step in steps]
    name_width = max(map(len, names), default=0)
    rows = [[f"{task.name}[{task.warps.start}:{task.warps.stop})" for task in columns]]
    committed: set[object] = set()
    while any(columns.values()):
        heads = {task: steps[0] for task, steps in columns.items() if steps}
        committed.update(
            key
            for step in heads.values()
            if step.label == "commit"
            for key in program.targets(step)
        )
        ready = {task: step for task, step in heads.items() if _is_ready(program, step, committed)}
        ready = ready or heads
        rows.append(
            [
                _cell(program, task, ready[task], name_width) if task in ready else ""
                for task in columns
            ]
        )
        for task in ready:
            del columns[task][0]
    width = max(len(cell) for row in rows for cell in row)
    heading, *lines = (
        "| "
        + " | ".join(cell.ljust(width) if number else cell.center(width) for cell in row)
        + " |"
        for number, row in enumerate(rows)
    )
    yield "=" * len(heading)
    yield heading
    yield "> Full (Head + Loop + Tail) <".center(len(heading), "=")
    yield from lines
    yield "> End Full (Head + Loop + Tail) <".center(len(heading), "=")
    yield _LEGEND


def _is_ready(program: Program, step: Step, committed: set[object]) -> bool:
    waits = step.action is Action.OPEN and step.label == "wait"
    return not waits or all(
        k in committed or k not in program.pipelines for k in program.targets(step)
    )


def _cell(program: Program, task: TaskSpec, step: Step, name_width: int) -> str:
    guards = [block.guard for block in task.schedule.steps[step] if isinstance(block, Guarded)]
    tag = task.schedule.phases[step].value + "".join(_TAGS.get(type(each), "?") for each in guards)
    label = str(step.stage)
    label = label if label[0] in "<-" else f"  {label}"
    return f"{program.name(step.resource):<{name_width}} {label:<11} {tag:<2} {step.call_id:>2}"


def budgets(program: Program) -> Iterator[str]:
    """Yield the registers that each task gives up or takes, and the use of each memory."""
    start, balance = starting_registers(program), 0
    if any(task.registers for task in program.tasks):
        for number, task in enumerate(program.tasks):
            registers = task.registers or start
            given = len(task.warps) * (start - registers)
            balance += given
            yield (
                f"Task {number:>2} '{task.name:<20}', numWarps x (defaultMaxNumRegs - "
                f"numRegsPerThread) = {len(task.warps)} x ({start} - {registers}) = {given}"
            )
        yield f"Num. regs: {registers_used(program)} of {REGISTER_FILE}"
        yield f"Reg budget: {balance}"
    if smem := program.smem:
        yield (
            f"SMEM usage: {smem.data + smem.barriers} B (data {smem.data} B + barriers "
            f"{smem.barriers} B) / {smem.capacity} B capacity"
        )
    if tmem := program.tmem:
        yield f"TMEM usage: {tmem.data} columns / {tmem.capacity} columns capacity"


def search_summary(program: Program, verdict: Verdict) -> Iterator[str]:
    """Yield what the search covered, and what it found."""
    yield from (_RULE, "Exhaustive interleaving checker", _RULE)
    for number, task in enumerate(program.tasks):
        steps = [step for step in task.schedule.steps if step.action is not Action.AUXILIARY]
        listed = ", ".join(f"{step.stage.name}({program.name(step.resource)})" for step in steps)
        yield f"  Task {number} ({task.name}): [{listed}]"
    order = list(program.aliases)
    for key, others in program.aliases.items():
        for other in others:
            if order.index(key) < order.index(other):
                yield f"  Alias pair: {program.name(key)} <-> {program.name(other)}"
    found = ", ".join(
        f"{sum(finding.check in checks for finding in verdict.errors)} {what}"
        for what, checks in _COUNTED.items()
    )
    yield (
        f"{verdict.states} states explored in {verdict.scenarios} run(s) of up to "
        f"{verdict.longest_domain} iteration(s) and {verdict.most_tiles} tile(s): {found}"
    )
    safe = "SAFE"
    if verdict.assumes_equal_domains:
        safe += " if the tasks' run-time domains are equal"
    yield f"Result: {'UNSAFE' if verdict.errors else safe if verdict.is_proved else 'NOT PROVED'}"
    yield _RULE
