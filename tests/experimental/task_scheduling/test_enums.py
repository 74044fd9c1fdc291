import pytest

from warploom.experimental.task_scheduling.enums import (
    Every,
    PipelineType,
    ScheduleStage,
    SignalingThreads,
    WorkAttr,
)
from warploom.experimental.task_scheduling.guards import FirstIter, LastIter


@pytest.mark.parametrize("bits", range(10))
def test_all_stands_alone_and_the_leaders_combine(bits):
    threads = SignalingThreads(bits)
    assert SignalingThreads.is_valid_combination(threads) == (bits in (1, 2, 4, 6))
    assert threads.has_cta_leader() == bool(bits & 2)
    assert threads.has_task_warp_leader() == bool(bits & 4)
    if bits not in (1, 2, 4, 6):
        with pytest.raises(ValueError, match="some_field"):
            SignalingThreads.validate(threads, "some_field")


def test_work_has_no_attributes_but_those_that_are_known():
    assert [WorkAttr.is_valid_combination(WorkAttr(bits)) for bits in range(4)] == [1, 1, 0, 0]
    assert (WorkAttr.NONE.is_auxiliary(), WorkAttr.AUXILIARY.is_auxiliary()) == (False, True)
    with pytest.raises(ValueError, match="work_attrs"):
        WorkAttr.validate(WorkAttr(2), "work_attrs")


def test_stages_have_short_labels_and_types_have_kinds():
    assert len({str(stage) for stage in ScheduleStage}) == 10
    assert f"{ScheduleStage.ConsumerWait} {ScheduleStage.ProducerWork}" == "->ConsWai ProdWrk"
    for kind in PipelineType:
        assert kind.producer_kind + kind.consumer_kind == kind.value.lower()
        assert kind.producer_kind in ("async", "tma", "umma", "clcfetch")


@pytest.mark.parametrize("guard", [FirstIter(), LastIter(), Every(1, 1), Every(3), Every(2, 5)])
def test_a_guard_counts_the_iterations_in_which_it_fires(guard):
    for trips in range(10):
        assert guard.count(trips) == sum(guard.fires(index, trips) for index in range(trips))
