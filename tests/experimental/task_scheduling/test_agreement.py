"""On random schedules, the verifier and the simulator must say the same."""

import random
import warnings

import numpy as np
import pytest
from experimental.task_scheduling.support import Stages, Team, config, laid_out, launcher

import warploom
from warploom import cute
from warploom.experimental import task_scheduling as ts

SEEDS = 100
MOST_ITERATIONS = 12


class Checked(Stages):
    """Row i of the matrix passes through the ring as its stage i, and is checked by the reader."""

    def __init__(self, name, pipeline_config, matrix, out):
        super().__init__(name, pipeline_config, matrix)
        self.out, self.filled, self.drained = out, cute.Int32(0), cute.Int32(0)

    @ts.producer_work
    def put(self, info):
        info = ts.StageInfo(**{**vars(info), "loop_offset": self.filled})
        if self.pipeline_config.num_bytes:
            self.copy(info)
        else:
            self.write(info, self.matrix[self.filled, cute.arch.lane_idx()])
        self.filled += 1

    @ts.consumer_work
    def get(self, info):
        wrong = self.read(info) != self.matrix[self.drained, cute.arch.lane_idx()]
        self.out[cute.arch.warp_idx(), cute.arch.lane_idx()] += 1 + 1000 * wrong
        self.drained += 1


class Scratch(ts.MemoryResource):
    def __init__(self, name):
        super().__init__(name=name)
        self.row = ts.SmemAllocation("row", dtype=cute.Int32, count=32)

    def get_smem_requirements(self):
        return [self.row]

    @ts.producer_work
    def scribble(self, info):
        (info.context.smem_ptr(self.row) + cute.arch.lane_idx()).store(cute.arch.warp_idx())


class Design:
    """Tasks joined by rings. Each keeps its own brackets, but mixes those of different rings.

    Two of them may also write to the same memory, when they begin or when they end.
    """

    def __init__(self, seed):
        self.random = rng = random.Random(seed)
        self.tasks = rng.randint(2, 4)
        self.iterations = rng.randint(1, 6)
        self.rings = []
        self.scripts = [{"head": [], "loop": [], "tail": []} for _ in range(self.tasks)]
        for number in range(rng.randint(2, 4)):
            producer, *others = rng.sample(range(self.tasks), self.tasks)
            consumers = others[: rng.choice([1, 1, 2])]
            kind, stages = rng.choice(["AsyncAsync", "TmaAsync"]), rng.randint(1, 3)
            self.rings.append((kind, stages, len(consumers)))
            period = rng.choice([1, 1, 1, 2])
            ahead = rng.choice([0, 1, 1, 2]) if period == 1 else 0
            self._script(producer, number, ("acquire", "put", "commit"), period, ahead, "head")
            for task in consumers:
                self._script(task, number, ("wait", "get", "release"), period, ahead, "tail")
        for number, script in enumerate(rng.sample(self.scripts, 2 * (rng.random() < 0.5))):
            step = (number - 2, "scribble", None)
            script["tail"].append(step) if number else script["head"].insert(0, step)

    def _script(self, task, ring, verbs, period, extra, place):
        rng, script = self.random, self.scripts[task]
        opener, work, closer = verbs
        steps = [(ring, verb, (period, 0)) for verb in [f"try_{opener}"] * rng.randint(0, 1)]
        steps += [(ring, verb, (period, 0)) for verb in (opener, work)]
        is_late = period == 1 and rng.random() < 0.3
        steps.append((ring, closer, (period, int(is_late))))
        self._mix(script["loop"], steps)
        whole = [(ring, verb, None) for verb in verbs] * extra
        self._mix(script["head"], whole * (place == "head"))
        self._mix(script["tail"], [(ring, closer, None)] * is_late + whole * (place == "tail"))

    def _mix(self, script, steps):
        places = sorted(self.random.randint(0, len(script)) for _ in steps)
        for shift, (place, step) in enumerate(zip(places, steps)):
            script.insert(place + shift, step)

    def team(self, matrix=None, out=None):
        early = {"advance_on_wait": True, "advance_on_acquire": True}
        rings = [
            Checked(f"ring{n}", config(kind, stages, consumers=32 * readers, **early), matrix, out)
            for n, (kind, stages, readers) in enumerate(self.rings)
        ]

        rings += [Scratch("first"), Scratch("second")]

        def follow(script):
            for ring, verb, _ in script["head"]:
                getattr(rings[ring], verb)()
            with ts.domain_loop(self.iterations) as d:
                for ring, verb, cadence in script["loop"]:
                    with d.every(*cadence):
                        getattr(rings[ring], verb)()
            for ring, verb, _ in script["tail"]:
                getattr(rings[ring], verb)()

        team = Team()
        for script in self.scripts:
            team.add(lambda script=script: follow(script))
        return team, laid_out(team, [rings[-2].row], [rings[-1].row])


def verdict(design):
    team, allocator = design.team()
    try:
        assert team.verify(smem_allocator=allocator).is_proved
    except ts.ScheduleError as error:
        return error.check
    return "safe"


@pytest.fixture(autouse=True)
def _quiet():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ts.ScheduleWarning)
        yield


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.sampled(15)
def test_what_is_accepted_runs_clean_and_what_is_rejected_fails(seed):
    design = Design(seed)
    matrix = np.arange(MOST_ITERATIONS * 32, dtype=np.int32).reshape(-1, 32)
    out = np.zeros((design.tasks, 32), np.int32)

    def body(a, out, n):
        team, allocator = design.team(a, out)
        team.run(smem_allocator=allocator, skip_validation=True)

    launch = launcher(body, design.tasks)
    tensors = [cute.runtime.from_dlpack(array, assumed_align=16) for array in (matrix, out)]
    with warploom.simulate(seed=seed):
        if (said := verdict(design)) == "safe":
            launch(*tensors, 0)
            assert 0 < out.max() < 1000
        else:
            errors = {"deadlock": warploom.DeadlockError, "aliasing-race": warploom.RaceError}
            with pytest.raises(errors[said]):
                launch(*tensors, 0)


def test_the_random_schedules_are_of_every_kind():
    verdicts = [verdict(Design(seed)) for seed in range(SEEDS)]
    assert min(verdicts.count("safe"), verdicts.count("deadlock")) >= SEEDS // 5
    assert "aliasing-race" in verdicts
