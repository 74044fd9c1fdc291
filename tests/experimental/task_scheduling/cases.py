"""What the tests of the verifier's checks are built from."""

import pytest
from experimental.task_scheduling.support import (
    Team,
    box,
    drain,
    fill,
    looped,
    next_tile,
)

from warploom.experimental import task_scheduling as ts
from warploom.experimental.task_scheduling import SignalingThreads

KINDS = [kind.name for kind in ts.PipelineType if kind.name != "ClcFetchAsync"]
LEADER = SignalingThreads.CtaLeader
FILLS, READS = ({f"{side}_signaling_threads": LEADER} for side in ("producer", "consumer"))


class Cases(list):
    """Functions of `bad`, each with the check that should then fire and a part of its message."""

    def __call__(self, check, message, *variants):
        def add(function):
            for variant in [(each,) for each in variants] or [()]:
                name = "-".join([function.__name__, *map(str, variant)])
                self.append(pytest.param(function, variant, check, message, id=name))
            return function

        return add

    def as_test(self):
        @pytest.mark.parametrize(("build", "variant", "check", "message"), self)
        def test(build, variant, check, message):
            build(False, *variant)
            with pytest.raises(ts.ScheduleError, match=message) as caught:
                build(True, *variant)
            assert caught.value.check == check
            assert "tests" in caught.value.location.filename
            assert caught.value.location.text in str(caught.value)

        return test


def pair(ring, produce=fill, consume=drain, count=5, producers=1, consumers=1):
    team = Team().add(looped(count, produce, ring), producers)
    return team.add(looped(count, consume, ring), consumers)


def persistent(wq, work, count=3, **options):
    def walk():
        with ts.work_tile_loop(wq, **options):
            with ts.domain_loop(count):
                work()
            next_tile(wq)

    return walk


def each_tile(queue, work, **turn):
    def walk():
        with ts.work_tile_loop(queue, **turn):
            work()
            next_tile(queue)

    return walk


def fetch(queue):
    queue.acquire(), queue.fetch_work_tile(), queue.commit()


def group_of(mode, kinds=("AsyncAsync", "AsyncAsync")):
    members = [box(name, kind) for name, kind in zip("ab", kinds)]
    return ts.PipelineGroup(name="both", members=members, mode=ts.PipelineGroupMode[mode])
