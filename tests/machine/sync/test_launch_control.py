"""The rules of cluster launch control, each broken by one twin of a kernel."""

from functools import partial

from machine import support
from machine.blackwell import rank
from machine.support import cluster_sync, initialised, op, shared, thread

from warploom import cute
from warploom.cute import arch
from warploom.isa.launch_control import IsCancelled, TryCancel

twins = partial(support.twins, arch="sm_100a")


@cute.jit
def ask(response, answered):
    if thread() == 0:
        arch.mbarrier_arrive_and_expect_tx(answered, 16)
        op(TryCancel(), response, answered)


@twins("launch-control", "after this CTA has seen a request fail", "op(IsCancelled()")
def test_asking_again_after_a_refusal(mended):
    response, answered = shared(cute.Uint64, 2), initialised(1)
    ask(response, answered)
    arch.mbarrier_wait(answered, 0)
    if op(IsCancelled(), response[0], response[1]) or not mended:
        arch.sync_threads()
        ask(response, answered)
        arch.mbarrier_wait(answered, 1)


@twins("async-race", "'response' is read while clusterlaunchcontrol.try_cancel may still be")
def test_a_response_read_early(mended):
    response, answered = shared(cute.Uint64, 2, "response"), initialised(1)
    ask(response, answered)
    if mended:
        arch.mbarrier_wait(answered, 0)
    op(IsCancelled(), response[0], response[1])
    arch.mbarrier_wait(answered, 0)


@twins("launch-control", "is given what is no response")
def test_a_query_of_half_a_response(mended):
    response, answered = shared(cute.Uint64, 2), initialised(1)
    ask(response, answered)
    arch.mbarrier_wait(answered, 0)
    op(IsCancelled(), response[0], response[1 if mended else 0])


@twins("early-exit", "clusterlaunchcontrol.try_cancel", "block (1, 0, 0)", grid=2, cluster=2)
def test_a_block_that_leaves_before_the_clusters_response(mended):
    response, answered = shared(cute.Uint64, 2), initialised(1)
    if thread() == 0:
        arch.mbarrier_arrive_and_expect_tx(answered, 16)
    cluster_sync()
    if thread() == 0 and rank() == 0:
        op(TryCancel(multicast=True), response, answered)
    if rank() == 0 or mended:
        arch.mbarrier_wait(answered, 0)
