import numpy as np
import pytest

from warploom import Int32, cute, pipeline, utils
from warploom.pipeline import Agent, CooperativeGroup


@pytest.mark.parametrize(("depth", "length"), [(1, 2), (1, 3), (2, 2)])
def test_groups_take_turns_in_each_section(device, depth, length):
    @cute.kernel
    def kernel(out):
        group = cute.arch.warp_idx()
        turns = utils.SmemAllocator().allocate_tensor(Int32, depth)
        if cute.arch.thread_idx()[0] == 0:
            turns.fill(0)
        order = pipeline.PipelineOrder.create(
            depth=depth, length=length, group_id=group, producer_group=CooperativeGroup(Agent.Warp)
        )
        for _ in range(4):
            for section in range(depth):
                order.wait()
                if cute.arch.lane_idx() == 0:
                    out[section, turns[section]] = group
                    turns[section] += 1
                order.arrive()

    @cute.jit
    def launch(out):
        kernel(out).launch(block=32 * length)

    out = np.full((depth, 4 * length), -1, np.int32)
    device.run(launch, out)
    assert out.tolist() == [list(range(length)) * 4] * depth
