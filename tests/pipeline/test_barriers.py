import numpy as np
import pytest

from warploom import Int32, Int64, cute, pipeline, utils
from warploom.pipeline import Agent, CooperativeGroup, NamedBarrier, PipelineOp


@pytest.mark.parametrize(
    ("arrive", "wait"), [("arrive", "wait"), ("arrive_unaligned", "wait_unaligned")]
)
def test_a_named_barrier_passes_data_between_some_warps(device, arrive, wait):
    @cute.kernel
    def kernel(out):
        passed = utils.SmemAllocator().allocate_tensor(Int32, 32)
        warp, lane = cute.arch.warp_idx(), cute.arch.lane_idx()
        if warp == 0:
            passed[lane] = lane
            getattr(NamedBarrier(barrier_id=3, num_threads=64), arrive)()
        elif warp == 2:
            getattr(pipeline, wait)(3, 64)
            out[lane] = passed[31 - lane]
        pipeline.sync(barrier_id=1)

    @cute.jit
    def launch(out):
        kernel(out).launch(block=96)

    out = np.zeros(32, np.int32)
    device.run(launch, out)
    assert out.tolist() == list(range(32))[::-1]


def test_a_warp_drops_out_of_a_barrier_for_the_whole_block(device):
    @cute.kernel
    def kernel(out):
        smem = utils.SmemAllocator()
        agent = PipelineOp.AsyncThread, CooperativeGroup(Agent.ThreadBlock)
        barriers = pipeline.MbarrierArray(smem.allocate_array(Int64, 2), 2, agent)
        passed = smem.allocate_tensor(Int32, 32)
        pipeline.agent_sync(Agent.ThreadBlock)
        lane = cute.arch.lane_idx()
        if cute.arch.warp_idx() == 1:
            passed[lane] = lane
            barriers.arrive_and_drop(1)
        else:
            for phase in range(2):
                barriers.arrive_and_wait(1, phase)
                out[phase, lane] = passed[lane]
                cute.arch.sync_warp()

    @cute.jit
    def launch(out):
        kernel(out).launch(block=64)

    out = np.zeros((2, 32), np.int32)
    device.run(launch, out)
    assert out.tolist() == [list(range(32))] * 2


@pytest.mark.parametrize(
    ("arguments", "message"), [((16, 32), "0 to 15"), ((1, 48), "multiple of 32")]
)
def test_bad_named_barriers(arguments, message):
    with pytest.raises(ValueError, match=message):
        NamedBarrier(*arguments)


def test_a_named_barrier_for_no_threads_is_refused_only_if_it_is_used(simulator):
    unused = pipeline.NamedBarrier(1, 0)
    kernel = cute.kernel(lambda: unused.arrive_and_wait())
    with pytest.raises(ValueError, match="positive multiple of 32 threads, not 0"):
        simulator.run(cute.jit(lambda: kernel().launch()))
