import numpy as np
import pytest

from warploom import Constexpr, Int32, cute
from warploom.pipeline import PipelineState, PipelineUserType, make_pipeline_state


def place(state):
    return int(state.count), int(state.index), int(state.phase)


@pytest.mark.parametrize("stages", [1, 2, 3, 4, 7])
def test_a_state_goes_round_and_back(stages):
    state = make_pipeline_state(PipelineUserType.Producer, stages)
    start = state.clone()
    for step in [*range(20), *range(20, -9, -1)]:
        while state.count != step:
            state.advance() if state.count < step else state.reverse()
        assert place(state) == (step, step % stages, 1 - step // stages % 2)
    assert place(start) == (0, 0, 1)


@pytest.mark.parametrize("stages", [3, 4])
def test_a_state_can_be_set(stages):
    state = PipelineState(stages, count=5, index=2, phase=1)
    state.phase ^= 1
    assert place(state) == (5, 2, 0)
    state.index = stages - 1
    state.reset_count()
    state.advance()
    assert place(state) == (1, 0, 1)


@cute.kernel
def record(stages, out):
    state = make_pipeline_state(PipelineUserType.Consumer, stages)
    for step in range(2 * out.shape[0]):
        if step % 2:
            out[state.count, 0], out[state.count, 1] = state.index, state.phase
            state.advance()


@cute.jit
def static_ring(stages: Constexpr, out):
    record(stages, out).launch()


@cute.jit
def dynamic_ring(stages: Int32, out):
    record(stages, out).launch()


@pytest.mark.parametrize(
    ("ring", "stages"), [(static_ring, 4), (static_ring, 3), (dynamic_ring, 5)]
)
def test_a_state_is_carried_at_run_time(device, ring, stages):
    out = np.zeros((17, 2), np.int32)
    device.run(ring, stages, out, dynamic=True)
    assert out.tolist() == [[step % stages, step // stages % 2] for step in range(17)]


def test_a_state_of_no_stages_carries_an_index_and_a_phase():
    state = PipelineState(stages=0, count=0, index=5, phase=1)
    assert (state.index, state.phase) == (5, 1)


def test_bad_arguments():
    with pytest.raises(ValueError, match="can't have -1 stages"):
        make_pipeline_state(PipelineUserType.Consumer, -1)
    with pytest.raises(TypeError, match="PipelineUserType"):
        make_pipeline_state(4, PipelineUserType.Consumer)
