import numpy as np
import pytest
from experimental.primitives.support import meet_cluster, new_barrier, run, shared

from warploom import (
    Array,
    Int32,
    SimulationError,
)
from warploom.experimental import primitives as prims


def test_a_restricted_fence_releases_shared_memory_to_the_cluster(device):
    def body(out: Array):
        rank, word, barrier = prims.cluster_ctarank(), shared(Int32, 1), new_barrier(1)
        if prims.elect_sync():
            word[0] = rank + 5
            prims.fence_sync_restrict(prims.MemOrder.RELEASE)
            prims.mbarrier_arrive(prims.mapa(barrier, rank ^ 1), scope="cluster", relaxed=True)
        scope, order = prims.MBarrierScope.CLUSTER, prims.MemOrder.ACQUIRE
        while not prims.mbarrier_wait_parity(barrier, 0, "test", scope=scope, order=order):
            pass
        out[rank] = prims.mapa(word, rank ^ 1)[0]
        meet_cluster()

    out = np.zeros(2, np.int32)
    run(device, body, out, blocks=2)
    assert out.tolist() == [6, 5]


def test_a_state_names_its_phase_and_drops_last(device):
    def body(out: Array):
        barrier = new_barrier(4)
        if prims.elect_sync():
            state = prims.mbarrier_arrive_nocomplete(barrier, 1)
            prims.mbarrier_arrive_drop_nocomplete(barrier, 2)
            prims.mbarrier_arrive_expect_tx(barrier, 16, relaxed=True)
            out[0] = prims.mbarrier_test_wait(barrier, state)
            out[1] = prims.mbarrier_try_wait_timelimit(barrier, state, 10)
            prims.mbarrier_complete_tx(barrier, 16)
            out[2] = prims.mbarrier_wait(barrier, state, "test")
            prims.mbarrier_arrive_drop(barrier)
            out[3] = prims.mbarrier_try_wait(barrier, 1, ticks=10)
            prims.mbarrier_arrive_drop_expect_tx(barrier, 0)
            out[4] = prims.mbarrier_test_wait(barrier, 1, relaxed=True)
            prims.mbarrier_inval(barrier)

    out = np.full(5, 9, np.int32)
    run(device, body, out)
    assert out.tolist() == [0, 0, 1, 0, 1]


def test_an_arrival_that_promised_not_to_complete_is_held_to_it(simulator):
    def body(out: Array):
        prims.mbarrier_arrive_nocomplete(new_barrier(32), 1)

    with pytest.raises(SimulationError, match="ends phase 0"):
        run(simulator, body, np.zeros(1, np.int32))
