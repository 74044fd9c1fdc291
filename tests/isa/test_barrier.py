"""Block and cluster barriers, mbarriers, fences, and the instructions on a thread itself."""

import numpy as np
import pytest
from machine.support import block, launch, mbarrier, op, shared, thread, zeros

from warploom import cute, ir
from warploom.cute import arch
from warploom.hw.spaces import Space
from warploom.isa import mbarrier as mb
from warploom.isa.barrier import (
    BarrierArrive,
    BarrierReduce,
    BarrierSync,
    ClusterArrive,
    ClusterWait,
    WarpSync,
)
from warploom.isa.execution import ExitThread, GridDependency, SetMaxRegisters, Sleep
from warploom.isa.fence import Fence, MbarrierInitFence, ProxyFence
from warploom.isa.memory import Load, MapToBlock, Store


@pytest.mark.parametrize("aligned", [True, False])
def test_block_barriers_pass_data_and_votes(device, aligned):
    @cute.kernel
    def kernel(out):
        cells, t = shared(cute.Int32, 96), thread()
        cells[t] = t
        op(WarpSync(), 0xFFFF << (t & 16))
        out[0, t] = cells[t ^ 1]
        if t < 32:
            op(BarrierArrive(aligned), 3, 64)
        elif t < 64:
            op(BarrierSync(True, aligned), 3, 64)
            out[1, t] = cells[t - 32]
        op(BarrierSync(aligned=aligned), 0)
        out[2, t] = cells[95 - t]
        out[3, t] = op(BarrierReduce("popc", aligned=aligned), 0, t % 3 == 0)
        out[4, t] = cute.Int32(op(BarrierReduce("and", True, aligned), 1 + t // 32, 32, t != 40))
        out[5, t] = cute.Int32(op(BarrierReduce("or", aligned=aligned), 0, t == 70))

    out, t = zeros((6, 96)), np.arange(96)
    launch(device, kernel, out, block=96)
    expected = [t ^ 1, (t - 32) * (t // 32 == 1), 95 - t, t * 0 + 32, t // 32 != 1, t * 0 + 1]
    assert (out == expected).all()


def test_exited_threads_are_not_waited_for(device):
    @cute.kernel
    def kernel(out):
        cells = shared(cute.Int32, 40)
        if thread() >= 40:
            op(ExitThread())
        cells[thread()] = thread()
        arch.sync_threads()
        out[thread()] = cells[39 - thread()]

    out = zeros(40)
    launch(device, kernel, out, block=96)
    assert out.tolist() == list(range(39, -1, -1))


def test_an_mbarrier_counts_arrivals_and_bytes(device):
    @cute.kernel
    def kernel(out):
        barrier, seen = mbarrier(), []

        def look(parity):
            seen.append(op(mb.MbarrierTest(), barrier, parity))

        op(mb.MbarrierInit(), barrier, 3)
        look(1)
        look(0)
        state = op(mb.MbarrierArrive(has_count=True), barrier, 2)
        seen.append(op(mb.MbarrierTest(by_parity=False), barrier, state))
        op(mb.MbarrierExpect(), barrier, 48)
        op(mb.MbarrierArrive(expects_bytes=True), barrier, 16)
        op(mb.MbarrierComplete(), barrier, 48)
        look(0)
        op(mb.MbarrierComplete(), barrier, 16)
        look(0)
        seen.append(op(mb.MbarrierTest(by_parity=False, suspends=True), barrier, state))
        op(mb.MbarrierWait(by_parity=False), barrier, state)
        op(mb.MbarrierArrive(has_count=True, drops=True), barrier, 2)
        look(1)
        op(mb.MbarrierArrive(order="relaxed"), barrier)
        look(1)
        op(mb.MbarrierArrive(), barrier)
        look(0)
        op(mb.MbarrierInvalidate(), barrier)
        for index, flag in enumerate(seen):
            out[index] = cute.Int32(flag)

    out = zeros(9)
    launch(device, kernel, out, block=1)
    assert out.tolist() == [1, 0, 0, 0, 1, 1, 0, 1, 1]


@pytest.mark.parametrize("aligned", [True, False])
def test_a_ring_of_blocks_signals_through_mbarriers(device, aligned):
    @cute.kernel
    def kernel(out):
        cells, barrier, peer = shared(cute.Int32, 32), mbarrier(), (block() + 1) % 4
        if thread() == 0:
            op(mb.MbarrierInit(), barrier, 32)
            op(MbarrierInitFence())
        arch.sync_warp()
        op(ClusterArrive(relaxed=True, aligned=aligned))
        op(ClusterWait(aligned))
        theirs = op(MapToBlock(), cells.iterator + thread(), peer)
        op(Store(Space.SHARED_CLUSTER, ir.S32), theirs, block() * 100 + thread())
        op(mb.MbarrierArrive(remote=True, scope="cluster"), op(MapToBlock(), barrier, peer))
        op(mb.MbarrierWait(scope="cluster"), barrier, 0)
        out[block(), thread()] = cells[31 - thread()]
        op(ClusterArrive(aligned=aligned))
        op(ClusterWait(aligned))

    out = zeros((4, 32))
    launch(device, kernel, out, grid=4, cluster=4)
    assert (out == np.array([[300], [0], [100], [200]]) + np.arange(31, -1, -1)).all()


@pytest.mark.parametrize("orders", [("sc", "sc"), ("acq_rel", "acq_rel"), ("release", "acquire")])
def test_fences_pass_a_message_between_blocks(device, orders):
    @cute.kernel
    def kernel(data, flag, out):
        op(GridDependency("wait"))
        if block() == 0:
            data[0] = 42
            op(Fence(orders[0]))
            op(Store(Space.GLOBAL, ir.S32, order="relaxed", scope="gpu"), flag, 1)
        else:
            while op(Load(Space.GLOBAL, ir.S32, order="volatile"), flag) == 0:
                op(Sleep(), 20)
            op(Fence(orders[1]))
            op(ProxyFence("alias"))
            out[0] = data[0]
        op(GridDependency("launch_dependents"))

    out = zeros(1)
    launch(device, kernel, zeros(1), zeros(1), out, grid=2, block=1)
    assert out[0] == 42


def test_warpgroups_trade_registers(device):
    @cute.kernel
    def kernel(out):
        if arch.warp_idx() < 4:
            op(SetMaxRegisters(40, increase=False))
        else:
            op(SetMaxRegisters(232, increase=True))
        out[thread()] = thread()

    out = zeros(384)
    compiled = launch(device, kernel, out, block=384)
    assert compiled.kernels[0].registers == 168  # What the simulator takes the pool to hold.
    assert out.tolist() == list(range(384))


def test_forbidden_modifiers_are_refused():
    with pytest.raises(ValueError, match="multiple of 8"):
        SetMaxRegisters(100, True)
    with pytest.raises(ValueError, match="takes no count"):
        mb.MbarrierArrive(has_count=True, expects_bytes=True)
    with pytest.raises(ValueError, match="scope of a wait"):
        mb.MbarrierWait(scope="gpu")
