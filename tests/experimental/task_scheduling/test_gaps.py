"""What the verifier can't see, the simulator reports."""

import pytest
from experimental.task_scheduling.copying import (
    copier,
    run,
)
from experimental.task_scheduling.support import (
    ROW,
    Team,
    config,
)

import warploom
from warploom import Int32, cute
from warploom.experimental import primitives
from warploom.experimental import task_scheduling as ts

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    ("expected", "error", "task"),
    [(8 * ROW, warploom.DeadlockError, "store"), (2 * ROW, warploom.ProtocolError, "load")],
)
def test_bytes_that_do_not_add_up_are_caught(simulator, expected, error, task):
    with pytest.raises(error) as caught:
        run(simulator, copier(lambda: config("TmaAsync", num_bytes=expected)), 2)
    for part in (f"(task {task})", "'ring.full'", f"{expected}", f"{4 * ROW}"):
        assert part in str(caught.value)
    assert ("resource.wait()" in str(caught.value)) == (task == "store")


class Mailbox(ts.MemoryResource):
    """A row that is handed over by barriers which its work issues itself."""

    def __init__(self, out):
        super().__init__(name="mailbox")
        self.out, self.row = out, ts.SmemAllocation("row", dtype=Int32, count=ROW)

    def get_smem_requirements(self):
        return [self.row]

    @ts.producer_work
    def send(self, info, signal, peer=None):
        place = info.context.smem_ptr(self.row) + cute.arch.lane_idx()
        (place if peer is None else primitives.mapa(place, peer)).store(7)
        signal()

    @ts.consumer_work
    def receive(self, info, wait):
        wait()
        value = (info.context.smem_ptr(self.row) + cute.arch.lane_idx()).load()
        self.out[cute.arch.block_idx_in_cluster(), cute.arch.lane_idx()] = value


@pytest.mark.parametrize("count", [64, 32, 96])
def test_a_barrier_written_by_hand_is_checked(simulator, count):
    def meet():
        cute.arch.barrier(barrier_id=1, number_of_threads=count)

    def body(a, out, n):
        mailbox = Mailbox(out)
        team = Team().add(lambda: mailbox.send(signal=meet), name="sender")
        assert team.add(lambda: mailbox.receive(wait=meet), name="receiver").run().is_proved

    if count == 64:
        assert (run(simulator, body, 2)[0][0] == 7).all()
        return
    with pytest.raises(warploom.SimulationError) as caught:
        run(simulator, body, 2)
    assert "(task receiver" in str(caught.value)
    assert ("'mailbox.row'" if count == 32 else "in mailbox.receive()") in str(caught.value)


@pytest.mark.parametrize("waits", [True, False])
def test_traffic_between_blocks_is_checked(simulator, waits):
    def meet():
        cute.arch.cluster_arrive()
        cute.arch.cluster_wait()

    def body(a, out, n):
        meet()  # With no pipeline, the manager's setup has no barrier.
        mailbox, peer = Mailbox(out), cute.arch.block_idx_in_cluster() ^ 1
        steps = (
            lambda: mailbox.send(signal=meet if waits else list, peer=peer),
            lambda: mailbox.receive(wait=list),
            lambda: mailbox.receive(wait=meet),
        )
        assert Team().add(lambda: [step() for step in steps], name="exchange").run().is_proved

    if waits:
        assert (run(simulator, body, 1, grid=2, cluster=2)[0][:2] == 7).all()
        return
    with pytest.raises(warploom.SimulationError) as caught:
        run(simulator, body, 1, grid=2, cluster=2)
    assert "(task exchange" in str(caught.value)
    assert "'mailbox.row'" in str(caught.value)
