"""Writes a plan's host program as Python in two stages.

Stage one takes the sizes, and runs all the control flow. For each launch that it meets, it makes a
function of the addresses and scalars that holds only the arithmetic which depends on them. No text
of the plan gets into the source: numbers are formatted, and all else is bound by name.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..ir import F32, F64, PRED, TENSOR_MAP, Number
from .expressions import expression, in_type
from .gpu import EventSite, LaunchSite, parameter_code
from .host_array import HostArray
from .plan import TYPES, LaunchPlan, Program, Step, at_line, launch_operands, walk
from .tensor_maps import Encoder, encode

# The steps that stage one must run, and so know the operands of.
_STAGE_ONE = frozenset({"if", "for", "assign", "array", "load", "store"})


class Dependence(NamedTuple):
    """Masks of the parameters that each slot is computed from, and that stage one needs."""

    of_slot: dict[int, int]
    steering: int


def dependence_of(program: Program, parameter_count: int) -> Dependence:
    """Return what depends on each parameter."""
    masks = {slot: 1 << slot for slot in range(parameter_count)}
    steering = 0

    def of(slots: Sequence[int]) -> int:
        mask = 0
        for slot in slots:
            mask |= masks.get(slot, 0)
        return mask

    for step in walk(program.body):
        has_map = any(program.types[slot] == TENSOR_MAP.name for slot in step.operands)
        if step.op == "launch":
            steering |= of(launch_operands(step.operands)[0])
        elif step.op == "tensor_map":
            steering |= of(step.operands[1:])
            masks[step.results[0]] = of(step.operands[:1])
        elif step.op in _STAGE_ONE or has_map:
            steering |= of(step.operands)
        else:
            masks.update(dict.fromkeys(step.results, of(step.operands)))
    return Dependence(masks, steering)


class Sites(NamedTuple):
    """What a plan's launches, tensor maps and events are on one device."""

    kernels: Sequence[LaunchSite]
    encoders: Sequence[Encoder]
    events: EventSite


def stage_one(
    plan: LaunchPlan,
    sites: Sites,
    dependence: Dependence,
    passed: Sequence[int],
    refuse: Callable[[Sequence[Number]], None],
) -> Callable[..., list[Any]]:
    """Return the function that gives the second stage of each launch.

    The parameters in `passed` are the `values` of stage two, and `refuse` is called if one of
    them is misaligned or out of range. Stage one takes all the others and the steering ones.
    """
    writer = _Writer(plan, sites, dependence, passed, refuse)
    early = [slot for slot in range(len(plan.parameters)) if not writer.is_late(slot)]
    writer.lines += [f"def prepare({', '.join(map(writer.text, early))}):", " steps = []"]
    writer.block(plan.program.body, " ")
    source = "\n".join([*writer.stages_two, *writer.lines, " return steps"])
    exec(compile(source, "<warploom plan>", "exec"), writer.namespace)
    prepare: Callable[..., list[Any]] = writer.namespace["prepare"]
    return prepare


class _Writer:
    def __init__(
        self,
        plan: LaunchPlan,
        sites: Sites,
        dependence: Dependence,
        passed: Sequence[int],
        refuse: Callable[[Sequence[Number]], None],
    ) -> None:
        self._plan = plan
        self._sites = sites
        self._types = [TYPES[name] for name in plan.program.types]
        self._masks = dependence.of_slot
        self._passed = passed
        self._late = sum(1 << slot for slot in passed) & ~dependence.steering
        self._refuse = refuse
        self._deferred: dict[int, Step] = {}  # The step that makes each slot of stage two.
        self._exits: dict[int, str] = {}
        self.namespace: dict[str, Any] = {}
        self.lines: list[str] = []
        self.stages_two: list[str] = []

    def is_late(self, slot: int) -> bool:
        return bool(self._masks.get(slot, 0) & self._late)

    def text(self, slot: int) -> str:
        number = self._plan.program.constants.get(slot)
        if number is None:
            return f"v{slot:d}"
        return repr(number) if isinstance(number, int) else self._bind(float(number))

    def _tuple(self, slots: Sequence[int]) -> str:
        return f"({''.join([f'{self.text(slot)}, ' for slot in slots])})"

    def _bind(self, thing: object) -> str:
        name = f"g{id(thing)}"
        self.namespace[name] = thing
        return name

    def block(self, steps: Sequence[Step], indent: str) -> None:
        start = len(self.lines)
        for step in steps:
            if step.op in ("launch", "record"):
                self.lines += [indent + line for line in self._send(step)]
            elif step.results and self.is_late(step.results[0]):
                self._deferred.update(dict.fromkeys(step.results, step))
            else:
                self.lines.append(indent + self._statement(step))
            for index, inner in enumerate(step.blocks):
                if index and inner:
                    self.lines.append(f"{indent}else:")
                if inner or not index:
                    self.block(inner, indent + " ")
            if step.op == "scope":
                self.lines.append(f"{indent}except {self._exit(step)}: pass")
        if len(self.lines) == start:
            self.lines.append(f"{indent}pass")

    def _exit(self, step: Step) -> str:
        (scope,) = step.detail
        if scope not in self._exits:
            self._exits[scope] = self._bind(type("Exit", (Exception,), {}))
        return self._exits[scope]

    def _statement(self, step: Step) -> str:
        results = ", ".join(map(self.text, step.results))
        operands = [self.text(slot) for slot in step.operands]
        types = [self._types[slot] for slot in step.operands]
        match step.op:
            case "if":
                return f"if {operands[0]}:"
            case "for":
                return f"for {results} in range({', '.join(operands)}) if {operands[2]} else ():"
            case "loop":
                return "while True:"
            case "scope":
                return "try:"
            case "exit":
                return f"raise {self._exit(step)}"
            case "return":
                return "return steps"
            case "refuse":
                return f"raise ValueError({self._bind(at_line(step.detail[0], step.where))})"
            case "trap":
                return f"raise AssertionError({self._bind(at_line(step.detail[0], step.where))})"
            case "assign":
                return f"{results} = {operands[0]}"
            case "array":
                return f"{results} = {self._bind(HostArray)}(*{self._bind(step.detail)})"
            case "load":
                loaded = self._bind(self._types[step.results[0]])
                return f"{results} = {operands[0]}.load({operands[1]}, {loaded})"
            case "store":
                return f"{operands[0]}.store({operands[1]}, {self._bind(types[2])}, {operands[2]})"
            case "tensor_map":  # It is encoded only if a launch needs it.
                encoder = self._bind(self._sites.encoders[step.detail[0]])
                return f"{results} = {encoder}, {operands[0]}, {self._tuple(step.operands[1:])}"
        result = self._types[step.results[0]]
        return f"{results} = {expression(step, operands, types, result, self._bind)}"

    def _send(self, step: Step) -> list[str]:
        """Write the second stage of a launch or an event, and return the lines that make one."""
        site: LaunchSite | EventSite
        made: dict[str, str]
        if step.op == "record":
            site, has_stream, (event, stream) = self._sites.events, step.detail[0], step.operands
            used, made, payload = [event], {}, self.text(event)
            lines = ["config = ()"]
        else:
            site = self._sites.kernels[step.detail[0]]
            has_stream = site.recipe.has_stream
            geometry, stream, arguments = launch_operands(step.operands)
            used, made, payload = self._parameters(arguments)
            lines = [f"config = {self._bind(site)}[{self._tuple(geometry)}]"]
        if has_stream:
            used.append(stream)
        statements, early = self._slice(used)
        given = {"config": "config", **made, **{name: name for name in map(self.text, early)}}
        maker = f"stage_two_{len(self.stages_two)}"
        to = self.text(stream) if has_stream else "stream"
        send = self._bind(type(site).send)
        self.stages_two += [
            f"def {maker}({', '.join(given)}):",
            " def launch(values, stream=None, send=None):",
            *[f"  {line}" for line in statements],
            f"  (send or {send})({self._bind(site)}, config, {payload}, {to})",
            " return launch",
        ]
        return [
            *lines,
            f"if config is not None: steps.append({maker}({', '.join(given.values())}))",
        ]

    def _parameters(self, arguments: Sequence[int]) -> tuple[list[int], dict[str, str], str]:
        """The slots that stage two reads, what stage one makes for it, and its packed parameters.

        Each run of parameters that stage one knows is packed then, and passed on as bytes.
        """
        used: list[int] = []
        made: dict[str, str] = {}
        layout, fields = "=", []
        known: list[int] = []
        for slot in (*arguments, None):
            if slot is not None and not self.is_late(slot):
                known.append(slot)
                continue
            if known:
                run = struct.Struct("=" + "".join(parameter_code(self._types[x]) for x in known))
                name = f"known{len(made)}"
                made[name] = f"{self._bind(run.pack)}({', '.join(map(self._encoded, known))})"
                layout += f"{run.size}s"
                fields.append(name)
                known = []
            if slot is None:
                break
            layout += parameter_code(self._types[slot])
            if self._types[slot] is TENSOR_MAP:
                step, name = self._deferred[slot], f"maps{len(made)}"
                encoder = self._bind(self._sites.encoders[step.detail[0]])
                made[name] = f"{encoder}[{self._tuple(step.operands[1:])}]"
                fields.append(f"{name}[{self.text(step.operands[0])}]")
                used.append(step.operands[0])
            else:
                fields.append(self._encoded(slot))
                used.append(slot)
        return used, made, f"{self._bind(struct.Struct(layout).pack)}({', '.join(fields)})"

    def _encoded(self, slot: int) -> str:
        type = self._types[slot]
        if type is TENSOR_MAP:
            return f"{self._bind(encode)}(*{self.text(slot)})"
        if type.is_float and type not in (F32, F64):
            return f"{self._bind(type.encode)}({self.text(slot)})"
        return self.text(slot)

    def _slice(self, used: Sequence[int]) -> tuple[list[str], list[int]]:
        """The statements of stage two that give some slots, and the earlier slots they read."""
        needed, pending = set(), [*used]
        while pending:
            slot = pending.pop()
            if slot not in needed:
                needed.add(slot)
                pending += self._deferred[slot].operands if slot in self._deferred else ()
        names = [self.text(slot) if self.is_late(slot) else "_" for slot in self._passed]
        lines = [f"[{', '.join(names)}] = values"]
        late = [slot for slot in self._passed if self.is_late(slot)]
        if faults := [fault for fault in map(self._fault, late) if fault]:
            lines.append(f"if {' or '.join(faults)}: {self._bind(self._refuse)}(values)")
        for slot in late:
            type, name = self._types[slot], self.text(slot)
            if slot in needed and type in (F32, F64):
                lines.append(f"{name} = {in_type(f'float({name})', type, self._bind)}")
            elif slot in needed and not type.is_integer:
                lines.append(
                    f"{name} = {self._bind(bool if type is PRED else type.nearest)}({name})"
                )
        steps = [step for slot, step in self._deferred.items() if slot in needed]
        lines += map(self._statement, steps)
        constants = self._plan.program.constants
        return lines, [slot for slot in needed if not self.is_late(slot) and slot not in constants]

    def _fault(self, slot: int) -> str | None:
        """The condition on which a value of stage two is refused."""
        parameter, type, name = self._plan.parameters[slot], self._types[slot], self.text(slot)
        if parameter.role == "address":
            alignment = self._plan.arguments[parameter.argument].alignment
            return f"{name} % {alignment:d}" if alignment > 1 else None
        return f"not {type.low} <= {name} <= {type.high}" if type.is_integer else None
