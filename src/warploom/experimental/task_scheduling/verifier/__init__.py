"""Checks a `Program`: first its structure, and then every interleaving of its tasks."""

from __future__ import annotations

from dataclasses import dataclass, field

from ....hw.warp import WARPGROUP_WARPS
from ..model.participants import participants_of
from ..model.program import Finding, Program
from . import blackwell, budgets, pipelines, wiring
from .scenarios import Scenario, Scenarios
from .search import Agent, Run, barrier_sizes
from .unrolling import Broken, Unrolling

__all__ = ["Verdict", "verify"]

# The search relies on what these establish.
_STRUCTURAL_CHECKS = (
    wiring.check_roles,
    wiring.check_graph,
    wiring.check_orders,
    wiring.check_queues,
    wiring.check_routing,
    pipelines.check_groups,
    pipelines.check_completeness,
    pipelines.check_interleaving,
    pipelines.check_turns,
)
_OTHER_CHECKS = (
    budgets.check_warps,
    budgets.check_registers,
    budgets.check_memory,
    pipelines.check_clusters,
    pipelines.check_signaling,
    blackwell.check_pairs,
    blackwell.check_fetches,
    pipelines.check_group_routes,
    pipelines.check_arrivals,
    pipelines.check_bytes,
    wiring.check_head_overlap,
)


@dataclass
class Verdict:
    """What was found, and how much was looked at. `is_proved` means that all of it was.

    If it `assumes_equal_domains`, unrelated run-time bounds were taken to have the same value.
    """

    findings: list[Finding] = field(default_factory=list)
    is_proved: bool = False
    assumes_equal_domains: bool = False
    scenarios: int = 0
    states: int = 0
    longest_domain: int = 0
    most_tiles: int = 0

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if not finding.is_doubt]


def verify(program: Program, is_exhaustive: bool, max_states: int) -> Verdict:
    """Run every check. Unless it `is_exhaustive`, the search tries one run, for deadlock only."""
    verdict = Verdict([finding for check in _STRUCTURAL_CHECKS for finding in check(program)])
    is_searchable = not verdict.errors
    verdict.findings += [finding for check in _OTHER_CHECKS for finding in check(program)]
    if is_searchable:
        _Search(program, verdict, is_exhaustive, max_states).run()
    verdict.findings = list(dict.fromkeys(verdict.findings))
    return verdict


class _OutOfStates(Exception):
    pass


class _Search:
    def __init__(
        self, program: Program, verdict: Verdict, is_exhaustive: bool, max_states: int
    ) -> None:
        self._program, self._verdict = program, verdict
        self._is_exhaustive, self._max_states = is_exhaustive, max_states
        self._scenarios = Scenarios(program)
        self._sizes = barrier_sizes(program)
        self._participants = {task: participants_of(program, task) for task in program.tasks}

    def run(self) -> None:
        scenarios, findings = self._scenarios, self._verdict.findings
        doubt = None
        try:
            for scenario in scenarios if self._is_exhaustive else [scenarios.typical()]:
                finding = self._try(scenario)
                if finding and scenario.is_abridged:
                    scenario = scenarios.unabridged(scenario)
                    finding = self._try(scenario, must_fit=False)
                if finding and not scenario.is_edge:
                    findings.append(self._in_context(finding, scenario))
                    return
                doubt = doubt or (finding and self._in_context(finding, scenario))
        except _OutOfStates:
            if self._is_exhaustive:
                cause = (
                    f"not proved: the search reached max_states={self._max_states} before its "
                    "end, and had found nothing wrong so far"
                )
                hint = "raise max_states, or guard fewer steps by run-time conditions"
                findings.append(Finding("limit", cause, self._program.location, hint, True))
            return
        if doubt:
            findings.append(doubt)
        self._verdict.is_proved = self._is_exhaustive and not doubt
        self._verdict.assumes_equal_domains = scenarios.assumes_equal_domains

    def _try(self, scenario: Scenario, must_fit: bool = True) -> Finding | None:
        verdict = self._verdict
        longest = max(scenario.trips.values(), default=0)
        least = scenario.tiles * longest
        if (verdict.states if must_fit else 0) + least > self._max_states:
            raise _OutOfStates
        verdict.scenarios += 1
        verdict.longest_domain = max(verdict.longest_domain, longest)
        verdict.most_tiles = max(verdict.most_tiles, scenario.tiles)
        try:
            agents = self._agents(scenario)
            verdict.states += 1 + sum(len(agent.events) for agent in agents)
            Run(self._program, self._sizes, agents, self._is_exhaustive).finish()
        except Broken as broken:
            return broken.finding
        return None

    def _agents(self, scenario: Scenario) -> list[Agent]:
        agents = []
        for task, participants in self._participants.items():
            strides = [
                stride
                for participant in participants.values()
                for stride in participant.strides.values()
            ]
            warps, unit = len(task.warps), ""
            if any(stride.first is None for stride in strides):
                warps, unit = 1, "warp"
            elif [task] in self._program.orders.values():
                warps, unit = WARPGROUP_WARPS, "warpgroup"
            for warp in range(0, len(task.warps), warps):
                events = Unrolling(self._program, task, participants, warp, scenario).events
                name = f"{task.name}, {unit} {warp // warps}" if unit else task.name
                agents.append(Agent(task, name, warps, events))
        return agents

    def _in_context(self, finding: Finding, scenario: Scenario) -> Finding:
        """Say which run it was. A fault that needs a run which may never happen is a doubt."""
        tasks = self._program.tasks
        facts = [
            f"`{task.name}` makes {' + '.join(str(scenario.trips[x]) for x in task.extents)} "
            "iteration(s)"
            for task in tasks
            if task.extents and self._participants[task]
        ]
        if any(task.schedule.tile_loop for task in tasks):
            facts.append(f"there are {scenario.tiles} tile(s)")
        for key, condition in scenario.conditions.items():
            name = key[-1] if isinstance(key, tuple) and len(key) == 3 else key
            facts.append(f"{name} is {', '.join(map(str, condition.pattern))}")
        cause = finding.cause + (f"\n  in a run where {'; '.join(facts)}" if facts else "")
        if scenario.is_edge:
            doubt = "not proved for a run-time domain that is empty"
        elif self._scenarios.assumes_equal_domains and finding.check not in (
            "bracketing",
            "dma-order",
        ):
            doubt = "not proved: the tasks' domains come from different values; if those are equal"
        else:
            return finding._replace(cause=cause)
        return finding._replace(cause=f"{doubt}: {cause}", is_doubt=True)
