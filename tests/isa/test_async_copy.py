import numpy as np
import pytest
from machine.support import (
    block,
    breaks,
    counting,
    initialised,
    launch,
    mbarrier,
    op,
    shared,
    simulate,
    thread,
    zeros,
)

from warploom import cute, ir
from warploom.cute import arch
from warploom.hw.spaces import Space
from warploom.isa.async_copy import (
    CopyAsync,
    CopyAsyncArrive,
    CopyAsyncCommit,
    CopyAsyncWait,
    ReduceAsync,
    StoreAsync,
)
from warploom.isa.bulk_copy import BulkCopy
from warploom.isa.inline import InlinePtx
from warploom.isa.memory import CreatePolicy


@pytest.mark.parametrize(("size", "cache"), [(4, "ca"), (8, "ca"), (16, "ca"), (16, "cg")])
def test_groups_end_in_order_and_short_sources_are_padded(device, size, cache):
    @cute.kernel
    def kernel(source, out):
        stage, t = shared(cute.Int16, 3 * 256), thread()
        mine, length = source.iterator + t * (size // 2), size // 2
        places = [stage.iterator + (row * 256 + t * length) for row in range(3)]
        op(CopyAsync(size, cache, prefetch=128), places[0], mine)
        op(CopyAsyncCommit())
        op(CopyAsync(size, cache, has_source_size=True), places[1], mine, t % (length + 1) * 2)
        op(CopyAsyncCommit())
        op(CopyAsync(size, cache, has_policy=True), places[2], mine, op(CreatePolicy("evict_last")))
        for row, pending in enumerate((1, 0, None)):
            op(CopyAsyncWait(pending))
            for column in range(length):
                out[row, t, column] = stage[row * 256 + t * length + column]

    source, out = counting((32, size // 2), np.int16), zeros((3, 32, size // 2), np.int16)
    launch(device, kernel, source, out)
    kept = np.arange(size // 2) < np.arange(32)[:, None] % (size // 2 + 1)
    assert (out == [source, source * kept, source]).all()


@pytest.mark.parametrize("increments", [False, True])
def test_copies_arrive_on_an_mbarrier(device, increments):
    @cute.kernel
    def kernel(source, out):
        stage, barrier, t = shared(cute.Int32, 32), mbarrier(), thread()
        if t == 0:
            arch.mbarrier_init(barrier, 32)
        arch.sync_threads()
        if t < 32:
            op(CopyAsync(4), stage.iterator + t, source.iterator + t)
            op(CopyAsyncArrive(increments), barrier)
            if increments:
                arch.mbarrier_arrive(barrier)
        else:
            arch.mbarrier_wait(barrier, 0)
            out[t - 32] = stage[63 - t]

    source, out = counting(32), zeros(32)
    launch(device, kernel, source, out, block=64)
    assert (out == source[::-1]).all()


@pytest.mark.parametrize("count", [1, 4])
def test_stores_to_a_peer_count_their_bytes(device, count):
    @cute.kernel
    def kernel(out):
        stage, barrier, t = shared(cute.Int32, 32 * count), mbarrier(), thread()
        if t == 0:
            arch.mbarrier_init(barrier, 1)
            arch.mbarrier_arrive_and_expect_tx(barrier, 128 * count)
        arch.cluster_arrive()
        arch.cluster_wait()
        target, signal = (
            arch.mapa(each, 1 - block()) for each in (stage.iterator + t * count, barrier)
        )
        values = [block() * 1000 + t * count + index for index in range(count)]
        op(StoreAsync(ir.S32, count), target, *values, signal)
        arch.mbarrier_wait(barrier, 0)
        for index in range(count):
            out[block(), index * 32 + t] = stage[index * 32 + t]
        # No cluster barrier ends it: each block has seen all that was sent to it.

    out = zeros((2, 32 * count))
    launch(device, kernel, out, grid=2, cluster=2)
    assert (out == np.arange(32 * count) + np.array([[1000], [0]])).all()


@pytest.mark.parametrize("is_inline", [False, True])
@pytest.mark.parametrize(
    "instruction",
    [
        StoreAsync(ir.S32),
        ReduceAsync("add", ir.S32),
        BulkCopy(Space.SHARED_CLUSTER, Space.SHARED),
        BulkCopy(Space.SHARED_CLUSTER, Space.SHARED, reduction="add", type=ir.S32),
    ],
    ids=lambda instruction: instruction.name,
)
def test_a_cluster_of_one_cta_is_needed_and_is_enough(device, instruction, is_inline):
    is_bulk, types = isinstance(instruction, BulkCopy), instruction.operand_types
    if is_inline:
        text = instruction.ptx(*[f"${at}" for at in range(len(types))])
        instruction = InlinePtx(text, (), (ir.U32,) * len(types))

    @cute.kernel
    def kernel(out):
        source, target, full = shared(cute.Int32, 4), shared(cute.Int32, 4), initialised(1)
        source.fill(7)
        target.fill(0)
        arch.fence_proxy("async")
        arch.mbarrier_arrive_and_expect_tx(full, 16 if is_bulk else 4)
        op(instruction, target, *((source, 16) if is_bulk else (7,)), full)
        arch.mbarrier_wait(full, 0)
        out[0] = target[0]

    out = zeros(1)
    launch(device, kernel, out, block=1, cluster=(1, 1, 1))
    assert out[0] == 7
    with breaks("no-cluster"):
        simulate(kernel, zeros(1), block=1, check=False)


def test_cg_copies_only_sixteen_bytes():
    with pytest.raises(ValueError, match=r"size of cp\.async\.cg"):
        CopyAsync(8, "cg")
