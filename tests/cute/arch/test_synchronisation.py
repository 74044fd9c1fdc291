"""Indices, barriers, mbarriers and fences, as a kernel calls them."""

import numpy as np
import pytest
from machine.support import block, launch, mbarrier, shared, simulate, thread, zeros

from warploom import CompileError, Int32, cute
from warploom.cute import arch


def test_indices(device):
    @cute.kernel
    def kernel(out):
        (x, y, z), (i, j, _) = arch.thread_idx(), arch.block_idx()
        values = [
            *(arch.warp_idx(), arch.lane_idx(), Int32(arch.lanemask_lt())),
            *(
                *arch.cluster_idx()[:2],
                *arch.block_in_cluster_idx()[:2],
                arch.block_idx_in_cluster(),
            ),
            *(*arch.block_dim(), *arch.grid_dim(), *arch.cluster_dim()),
            *(*arch.block_in_cluster_dim(), arch.cluster_size()),
        ]
        for column, value in enumerate(values):
            out[j, i, x + 6 * (y + 4 * z), column] = value

    out = zeros((2, 4, 72, 21))
    launch(device, kernel, out, block=(6, 4, 3), grid=(4, 2, 1), cluster=(2, 2, 1))
    j, i, t = np.indices((2, 4, 72))
    places = [t // 32, t % 32, (1 << t % 32) - 1, i // 2, j // 2, i % 2, j % 2, i % 2 + 2 * j]
    assert (out[..., :8] == np.stack(places, -1)).all()
    assert (out[..., 8:] == [6, 4, 3, 4, 2, 1, 2, 1, 1, 2, 2, 1, 4]).all()


def test_named_barriers_hand_data_from_one_warp_to_another(device):
    @cute.kernel
    def kernel(out):
        cells = shared(Int32, 32)
        if arch.warp_idx() == 0:
            cells[thread()] = thread()
            arch.barrier_arrive(barrier_id=2, number_of_threads=64)
        elif arch.warp_idx() == 2:
            arch.barrier(barrier_id=2, number_of_threads=64)
            out[arch.lane_idx()] = cells[31 - arch.lane_idx()]
        arch.barrier()

    out = zeros(32)
    launch(device, kernel, out, block=96)
    assert out.tolist() == list(range(31, -1, -1))


def test_mbarriers_count_arrivals_from_a_peer(device):
    @cute.kernel
    def kernel(out):
        ready = mbarrier()
        with arch.elect_one():
            arch.mbarrier_init(ready, 4)
        arch.mbarrier_init_fence()
        out[block(), 0, thread()] = Int32(arch.mbarrier_conditional_try_wait(False, ready, 0))
        arch.cluster_arrive_relaxed()
        arch.cluster_wait()
        out[block(), 1, thread()] = Int32(arch.mbarrier_test_wait(ready, 0))
        out[block(), 2, thread()] = Int32(
            arch.mbarrier_conditional_try_wait(thread() < 9, ready, 0)
        )
        arch.sync_warp()
        with arch.elect_one():
            arch.mbarrier_expect_tx(ready, 0)
            arch.mbarrier_arrive(ready, 1 - block(), arrive_count=2)
            arch.mbarrier_arrive_and_expect_tx(ready, 0, peer_cta_rank_in_cluster=1 - block())
            arch.mbarrier_arrive(ready)
        arch.mbarrier_wait(ready, 0)
        out[block(), 3, thread()] = Int32(arch.mbarrier_try_wait(ready, 0))
        arch.cluster_arrive(aligned=True)
        arch.cluster_wait()

    out, t = zeros((2, 4, 32)), np.arange(32)
    launch(device, kernel, out, grid=2, cluster=2)
    assert (out == [t >= 0, t < 0, t >= 9, t >= 0]).all()


FORMS = {
    "fence.proxy.async.shared::cta;": lambda: arch.fence_proxy("async.shared", space="cta"),
    "fence.proxy.async.shared::cluster;": lambda: arch.fence_proxy(
        arch.ProxyKind.async_shared, space=arch.SharedSpace.shared_cluster
    ),
    "fence.proxy.async.global;": lambda: arch.fence_proxy("async.global"),
    "fence.proxy.async;": lambda: arch.fence_proxy(arch.ProxyKind.async_),
    "fence.proxy.alias;": lambda: arch.fence_proxy("alias"),
    "fence.acq_rel.cta;": arch.fence_acq_rel_cta,
    "fence.acq_rel.cluster;": arch.fence_acq_rel_cluster,
    "fence.acq_rel.gpu;": arch.fence_acq_rel_gpu,
    "fence.acq_rel.sys;": arch.fence_acq_rel_sys,
    "cp.async.commit_group;": arch.cp_async_commit_group,
    "cp.async.wait_group 2;": lambda: arch.cp_async_wait_group(Int32(2)),
    "cp.async.bulk.commit_group;": arch.cp_async_bulk_commit_group,
    "cp.async.bulk.wait_group.read 1;": lambda: arch.cp_async_bulk_wait_group(1, read=True),
    "griddepcontrol.wait;": arch.griddepcontrol_wait,
    "griddepcontrol.launch_dependents;": arch.griddepcontrol_launch_dependents,
    "nanosleep": lambda: arch.nanosleep(sleep_time=10, loc=None, ip=None),
}


def test_each_function_emits_its_instruction(device):
    def emit():
        for function in FORMS.values():
            function()

    @cute.kernel
    def kernel(out):
        emit()
        out[0] = 1

    @cute.jit
    def program(out):
        kernel(out).launch()

    source = device.run(program, zeros(4)).kernels[0].cuda
    places = [source.index(form) for form in FORMS]
    assert places == sorted(places)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda x: arch.barrier(barrier_id=16), "barriers 0 to 15"),
        (lambda x: arch.barrier(number_of_threads=48), "multiple of 32"),
        (lambda x: arch.barrier_arrive(barrier_id=1), "needs number_of_threads"),
        (lambda x: arch.mbarrier_init(x.iterator, 1), "must be in shared memory, not in gmem"),
        (lambda x: arch.mbarrier_init(mbarrier(), 0), "from 1 to"),
        (lambda x: arch.fence_proxy("tma"), "`kind` must be one of"),
        (lambda x: arch.fence_proxy("alias", space="cta"), "has a space"),
        (lambda x: arch.cp_async_wait_group(thread()), "run-time"),
        (lambda x: arch.setmaxregister_increase(100), "multiple of 8"),
    ],
)
def test_bad_arguments_are_refused(misuse, message):
    @cute.kernel
    def kernel(x):
        misuse(x)

    with pytest.raises((CompileError, TypeError, ValueError), match=message):
        simulate(kernel, zeros(4))
