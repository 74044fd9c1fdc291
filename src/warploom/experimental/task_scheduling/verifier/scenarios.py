"""The values to try for what is known only at run time: domains, tiles and conditions."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import gcd, lcm

from ..guards import SKIPPABLE, Every, OpaqueCondition
from ..model.program import Kind, Program
from ..model.steps import DomainLoop, Guarded, Node, TileLoop, steps_in, walk
from .domains import Domains

# A condition that changes takes every sequence of this many values, over and over.
PATTERN_LENGTH = 3


@dataclass(frozen=True)
class Condition:
    """One way for a condition to go. It changes with the tile, and the iteration, or not."""

    pattern: tuple[bool, ...]
    by_tile: bool = False
    by_iteration: bool = False

    def holds(self, tile: int, iteration: int) -> bool:
        index = (tile if self.by_tile else 0) + (iteration if self.by_iteration else 0)
        return self.pattern[index % len(self.pattern)]


@dataclass(frozen=True)
class Scenario:
    """One run of the kernel. `conditions` lacks those on which no barrier depends.

    It `is_edge` if a run-time domain is empty or ends before it starts, which the kernel's
    author may know can't happen. It `is_abridged` if it stands for a longer one.
    """

    trips: Mapping[DomainLoop, int]
    tiles: int
    conditions: Mapping[Hashable, Condition]
    is_edge: bool = False
    is_abridged: bool = False


def key_of(block: Guarded) -> Hashable:
    """Return what names the run-time value that a block depends on, or None."""
    if isinstance(block.guard, OpaqueCondition):
        return block.guard.key
    return SKIPPABLE if block.guard is SKIPPABLE else None


class Scenarios:
    """The runs that stand for all runs of a program, the shortest first."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._domains = Domains(
            [
                {loop: extent for loop, extent in task.extents.items() if self._matters(loop.body)}
                for task in program.tasks
            ]
        )
        self._spans = self._domains.spans
        self._stages = max([pipeline.stages for pipeline in program.pipelines.values()], default=1)
        guards = [
            node.guard
            for task in program.tasks
            for node, _ in walk(task.schedule.body)
            if isinstance(node, Guarded) and isinstance(node.guard, Every)
        ]
        self._period = lcm(*[guard.period for guard in guards])
        self._settling = max([guard.start for guard in guards], default=0) + self._period
        self._turns = lcm(*[task.turn[1] for task in program.tasks])
        self.conditions = self._conditions()

    @property
    def assumes_equal_domains(self) -> bool:
        """Whether run-time domains come from different values, which are taken to be equal."""
        kinds = {
            any(self._spans[loop].weights for loop in loops)
            for task in self._program.tasks
            if (loops := task.extents.keys() & self._spans)
        }
        return self._domains.shares_unknowns or len(kinds) > 1

    def __iter__(self) -> Iterator[Scenario]:
        for sized in self._sizes():
            for tiles in self._tile_counts(sized):
                for ways in itertools.product(*self.conditions.values()):
                    conditions = dict(zip(self.conditions, ways))
                    yield dataclasses.replace(sized, tiles=tiles, conditions=conditions)

    def typical(self) -> Scenario:
        """Return one run that is long enough to go round every pipeline."""
        sized = max(self._sizes(), key=lambda each: sum(each.trips.values()))
        conditions = {key: ways[0] for key, ways in self.conditions.items()}
        return dataclasses.replace(sized, tiles=self._tile_counts(sized)[-1], conditions=conditions)

    def unabridged(self, scenario: Scenario) -> Scenario:
        return dataclasses.replace(scenario, trips=self._sized(()).trips, is_abridged=False)

    def _matters(self, body: tuple[Node, ...]) -> bool:
        """Whether it can make a difference to other tasks how often some steps run."""
        program = self._program
        return any(
            key in program.pipelines
            or key in program.aliases
            or key in program.orders
            or program.resources[key].kind in (Kind.PDL_WAIT, Kind.PDL_LAUNCH)
            for step in steps_in(body)
            for key in program.targets(step)
        )

    def _sized(self, unknowns: Sequence[int]) -> Scenario:
        trips = {
            loop: 2 if extent.terms else min(len(range(0, extent.offset, extent.step)), 2)
            for task in self._program.tasks
            for loop, extent in task.extents.items()
        }
        trips |= {loop: span.trips(unknowns) for loop, span in self._spans.items()}
        is_reversed = any(span.weights and span.at(unknowns) < 0 for span in self._spans.values())
        return Scenario(trips, 1, {}, is_edge=0 in unknowns or is_reversed)

    def _sizes(self) -> Iterator[Scenario]:
        """Each unknown takes all its lengths, while the others take their shortest few."""
        if not self._domains.count:
            yield from self._abridgements()
            return
        lengths = [self._lengths(at) for at in range(self._domains.count)]
        few = [sorted(each)[: self._settling + 2] for each in lengths]
        sums = [span for span in self._spans.values() if len(span.weights) > 1]
        for unknowns in itertools.product(*lengths):
            is_tried = sum(n not in short for n, short in zip(unknowns, few)) <= 1
            if is_tried and all(span.at(unknowns) >= span.least for span in sums):
                yield self._sized(unknowns)

    def _lengths(self, unknown: int) -> list[int]:
        """Return the values to try for an unknown, with an empty domain last."""
        spans = [span for span in self._spans.values() if unknown in span.weights]
        unit = gcd(*[number for each in spans for number in (each.step, each.offset)])
        stride = max(each.step for each in spans) // unit
        bounded = [each for each in spans if each.least and len(each.weights) == 1]
        first = max([0, *(-((x.offset - x.least) // (x.weights[unknown] * unit)) for x in bounded)])
        slack = stride * self._settling - min(0, *[each.offset // unit for each in spans])
        lengths = [*range(1, self._stages + slack + 2), 2 * self._stages * stride + slack + 1, 0]
        if first:  # `min_iters` rules out the shorter ones.
            lengths = [first - 1 + max(n, 1) for n in lengths]
        values = [n * unit for n in lengths]
        # A sum that is promised to be long must be so in some run.
        promised = [x.least - x.offset for x in spans if len(x.weights) > 1]
        return list(dict.fromkeys([*values, *(n for n in promised if n > max(values))]))

    def _abridgements(self) -> Iterator[Scenario]:
        """A pipeline comes back to the same state, so loops of one length can lose whole periods.

        Two lengths are tried, because rates that differ could balance at one.
        """
        whole = self._sized(())
        pipelines = self._program.pipelines.values()
        period = lcm(self._period, *[2 * pipeline.stages for pipeline in pipelines])
        shortest = min([whole.trips[loop] for loop in self._spans], default=0)
        longest = max([whole.trips[loop] for loop in self._spans], default=0)
        spare = (shortest - 2 * self._stages - self._settling) // period
        counts = {len(task.extents.keys() & self._spans) for task in self._program.tasks} - {0}
        if spare < 3 or longest - shortest > self._stages or len(counts) > 1:
            yield whole
            return
        for cut in (spare * period, (spare - 1) * period):
            trips = {loop: n - cut if loop in self._spans else n for loop, n in whole.trips.items()}
            yield dataclasses.replace(whole, trips=trips, is_abridged=True)

    def _tile_counts(self, sized: Scenario) -> list[int]:
        """Return each tile count up to a round of turns, and one that fills pipelines twice."""
        program, needed = self._program, []
        for task in program.tasks:
            for step, around in task.schedule.steps.items():
                if around and isinstance(around[0], TileLoop):
                    pipeline = program.pipelines.get(program.targets(step)[0])
                    loop = task.schedule.loop_around(step)
                    per_tile = max(sized.trips[loop], 1) if loop else 1
                    needed.append(2 * (pipeline.stages if pipeline else 1) // per_tile + 1)
        if not needed:
            return [1]
        longest = max(*needed, 2 * self._turns + 1)
        return [*range(1, self._turns + 1), longest]

    def _conditions(self) -> dict[Hashable, list[Condition]]:
        """Return the ways to try for each key, which changes as seldom as any of its values."""
        rates: dict[Hashable, tuple[bool, bool]] = {}
        for task in self._program.tasks:
            for node, _ in walk(task.schedule.body):
                if not isinstance(node, Guarded) or (key := key_of(node)) is None:
                    continue
                if not self._matters(node.body):
                    continue
                rate = True, False
                if node.token is not None:
                    around = task.schedule.steps[node.token.writer]
                    loop = task.schedule.loop_around(node.token.writer)
                    rate = task.schedule.tile_loop in around, loop is not None
                by_tile, by_iteration = rates.get(key, rate)
                rates[key] = by_tile and rate[0], by_iteration and rate[1]
        return {
            key: [
                Condition(pattern, *rate)
                for pattern in itertools.product(
                    (True, False), repeat=PATTERN_LENGTH if any(rate) else 1
                )
            ]
            for key, rate in rates.items()
        }
