import pytest
from experimental.task_scheduling.support import (
    Team,
    box,
    config,
    drain,
    fill,
    looped,
    next_tile,
    queue,
)

from warploom.experimental import task_scheduling as ts
from warploom.experimental.task_scheduling import ScheduleStage as Stage
from warploom.pipeline import PipelineOp


class Ragged(ts.Task):
    def get_domain(self, tile_coord):
        return 2 * tile_coord[0]


class MoreRagged(Ragged):
    def get_domain(self, tile_coord):
        return 0


def test_a_task_has_its_schedule_in_three_phases():
    a, b, wq = box("a"), box("b"), queue()

    @ts.schedule
    def copy(source, sink):
        assert isinstance(source, ts.MemoryResource)
        source.ask()
        with ts.domain_loop(1, 9, 2):
            sink.write(value=source.read())
            sink.write()
        sink.write()

    task = ts.Task([a, b], [b], 2, 3, schedule=copy(a, b), name="copy", num_registers=16)
    assert task.head_schedule_list == [(a, Stage.ConsumerAuxWork, 0)]
    writes = [(b, Stage.ProducerWork, number) for number in range(2)]
    assert task.loop_schedule_list == [(a, Stage.ConsumerWork, 0), *writes]
    assert task.tail_schedule_list == writes[:1]
    assert (list(task.resources), task.warp_idx, task.num_warps) == ([a, b], 2, 3)
    assert (task.get_domain((0, 0, 0)), task.domain_getter, task.is_persistent) == (9, None, False)
    assert Team().add(lambda: next_tile(wq)).tasks[0].is_persistent


def test_the_domain_getter_must_be_the_override_that_the_task_has():
    walk = looped(Ragged.get_domain, box("a").read)
    (task,) = Team().add(walk, kind=Ragged).tasks
    assert (task.domain_getter, task.get_domain((4, 0, 0))) == (Ragged.get_domain, 8)
    with pytest.raises(ValueError, match="MoreRagged"):
        Team().add(walk, kind=MoreRagged)
    with pytest.warns(ts.ScheduleWarning, match="never called"):
        Team().add(looped(3, box("a").read), kind=Ragged)


@pytest.mark.parametrize("registers", [0, 4, 44, 264])
def test_a_register_budget_is_a_multiple_of_eight_up_to_256(registers):
    with pytest.raises(ValueError, match="num_registers"):
        Team().add(lambda: None, num_registers=registers)


def test_a_task_takes_a_captured_schedule_and_runs_only_after_setup():
    with pytest.raises(TypeError, match="@schedule"):
        ts.Task([], [], 0, 1, schedule=ts.schedule(lambda: None))
    with pytest.raises(ts.ScheduleError, match="setup_resources_and_tasks"):
        Team().add(lambda: None).tasks[0].run()
    for step in (fill, drain):
        with pytest.raises(ts.ScheduleError, match="belongs in a @schedule function"):
            step(box("a"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stages": 0}, "num_stages"),
        ({"num_bytes": 0}, "num_bytes"),
        ({"interleave_stride": (1, 2)}, "interleave_stride"),
        ({"cta_layout_vmnk": (2, 1)}, "four modes"),
        ({"cta_layout_vmnk": None}, "needs cta_layout_vmnk"),
        ({"producer_signaling_threads": ts.SignalingThreads(3)}, "producer_signaling_threads"),
        ({"mcast_mode_mn": 1}, "mcast_mode_mn"),
        ({"async_producer_op": PipelineOp.AsyncLoad}, "AsyncLoad goes in"),
    ],
)
def test_a_config_refuses_nonsense(options, message):
    with pytest.raises(ValueError, match=message):
        config("TmaUmma", **options)


def test_one_resource_does_not_stand_for_a_list():
    a = box("a")
    with pytest.raises(TypeError, match="lists of resources"):
        Team().add(lambda: a.read(), src_resources=a)
    with pytest.raises(TypeError, match="a list"):
        Team().add(lambda: a.read()).verify({a: a})


def test_min_iters_is_a_count():
    with pytest.raises(ts.ScheduleError, match="min_iters must be"):
        ts.schedule(lambda: ts.domain_loop(4, min_iters=-1).__enter__())()


def test_cp_async_is_never_asked_for_in_vain():
    config("AsyncUmma", umma_consumer_producer_op=PipelineOp.AsyncLoad)
    with pytest.raises(ValueError, match="umma_consumer_producer_op of AsyncUmma"):
        config("AsyncUmma", async_producer_op=PipelineOp.AsyncLoad)


@pytest.mark.parametrize("kind", ts.PipelineType)
def test_each_type_of_pipeline_has_a_factory(kind):
    like, producer = config(kind.name), kind.producer_kind.replace("clc", "clc_")
    factory = getattr(ts.PipelineConfig, f"create_{producer}_{kind.consumer_kind}_pipeline_cfg")
    sizes = [3, 16][: 1 + bool(like.num_bytes)]
    made = factory(
        *sizes, like.producer_group, like.consumer_group, (2, 1, 1, 1), advance_on_wait=True
    )
    assert (made.pipeline_type, made.num_stages, made.num_bytes) == (kind, 3, sum(sizes[1:]))
    assert (made.cluster_vmnk, made.advance_on_wait) == ((2, 1, 1, 1), True)
    assert (made.producer_group, made.consumer_group) == (like.producer_group, like.consumer_group)


def test_an_override_can_build_on_the_default_domain():
    class Longer(ts.Task):
        def get_domain(self, tile_coord):
            return super().get_domain(tile_coord) + tile_coord[0]

    (task,) = Team().add(looped(Longer.get_domain, box("a").read), kind=Longer).tasks
    assert ts.Task.get_domain(task, (0, 0, 0)) is task.domain is Longer.get_domain
    task.domain = 5
    assert task.get_domain((3, 0, 0)) == 8
    assert [base.__name__ for base in ts.Task.__bases__] == ["TraversableLeafMixin"]
