"""Checks of pipelines, values and budgets. Each case breaks a rule if it is `bad`."""

import pytest
from experimental.task_scheduling.cases import LEADER, Cases, group_of, pair, persistent
from experimental.task_scheduling.support import (
    Box,
    Team,
    box,
    drain,
    fill,
    laid_out,
    looped,
    queue,
)

from warploom.experimental import task_scheduling as ts
from warploom.experimental.task_scheduling import SignalingThreads

pytestmark = pytest.mark.filterwarnings("error")
case = Cases()


@case("arrivals", "size 32, but 128 is expected", "AsyncAsync", "UmmaAsync")
def consumer_group_of_one_warp(bad, kind):
    pair(box("ring", kind, consumers=32 if bad else 128), consumers=4).verify()


@case("arrivals", "size 64, but 4 or 128 is expected", 4, 128)
def tma_consumers_in_warps_or_threads(bad, size):
    pair(box("ring", "TmaAsync", consumers=64 if bad else size), consumers=4).verify()


@case("arrivals", "size 4, but 12 or 384 or 128 is expected")
def tma_consumers_without_their_peers(bad):
    ring = box("ring", "TmaAsync", consumers=4 if bad else 12, cta_layout_vmnk=(1, 2, 2, 1))
    pair(ring, consumers=4).verify()


@case("arrivals", "producer_group .* size 1, but 2 is expected", "TmaAsync", "TmaUmma", "UmmaUmma")
def producer_group_of_one_warp(bad, kind):
    pair(box("ring", kind, producers=1 if bad else 2), producers=2).verify()


@case("arrivals", "size 32, but 64 is expected")
def pair_of_blocks_that_fill_for_one_mma(bad):
    options = {"cta_layout_vmnk": (2, 1, 1, 1), "consumer_signaling_threads": LEADER}
    pair(box("ring", "AsyncUmma", producers=32 if bad else 64, **options)).verify()


@case("arrivals", "the pipeline is TmaUmma")
def wrong_type_of_pipeline(bad):
    pair(box("ring", "TmaUmma" if bad else "UmmaAsync", consumers=128), consumers=4).verify()


@case("leader-bytes", "num_bytes=256, but 512 is expected", "warps", "blocks")
def leader_that_counts_only_itself(bad, over):
    options = {"num_bytes": 256 if bad else 512, "num_bytes_per_warp_per_cta": 256}
    if over == "blocks":
        options |= {"cta_layout_vmnk": (2, 1, 1, 1), "consumer_signaling_threads": LEADER}
        pair(box("ring", "TmaUmma", **options)).verify()
    else:
        leader = {"producer_signaling_threads": SignalingThreads.TaskWarpLeader}
        pair(box("ring", "TmaAsync", **leader, **options), producers=2).verify()


@case("signaling", "arms no barrier")
def warp_leader_of_threads(bad):
    leader = {"producer_signaling_threads": SignalingThreads.TaskWarpLeader}
    pair(box("ring", "AsyncAsync" if bad else "TmaAsync", **leader)).verify()


@case("signaling", "needs consumer_signaling_threads=SignalingThreads.CtaLeader")
def task_on_one_block(bad):
    ring = box("ring", "AsyncAsync", **({} if bad else {"consumer_signaling_threads": LEADER}))
    Team().add(looped(3, fill, ring)).add(looped(3, drain, ring), run_only_on_cta_id=0).verify()


@case("interleaving", "does not divide its 3 stages")
def stride_that_does_not_divide(bad):
    pair(
        box("ring", "TmaAsync", stages=4 - bad, interleave_stride=2), producers=2, consumers=2
    ).verify()


@case("interleaving", "needs 2 warps, not 3")
def stride_without_its_warps(bad):
    pair(box("ring", "TmaUmma", interleave_stride=2), producers=2, consumers=2 + bad).verify()


@case("interleaving", "can't be interleaved", "UmmaUmma", "UmmaAsync", "AsyncUmma", "cluster")
def type_that_cannot_interleave(bad, kind):
    options = {"interleave_stride": 2}
    if kind == "cluster":
        ring = box("ring", "TmaAsync", cta_layout_vmnk=(1, 1 + bad, 1, 1), **options)
    else:
        ring = box("ring", kind if bad else "AsyncAsync", **options)
    pair(ring, producers=2, consumers=2).verify()


@case("interleaving", "needs advance_on_wait=True|needs separate tasks", "flag", "tasks")
def strides_that_differ(bad, fault):
    flag = not bad or fault != "flag"
    ring = box("ring", "TmaAsync", stages=4, interleave_stride=(1, 1, 2, 1), advance_on_wait=flag)
    seen = box("seen", "AsyncAsync", stages=4, interleave_stride=(2, 2, 1, 1))
    team = Team().add(looped(8, fill, ring))
    team.add(
        looped(4, lambda: (ring.wait(), fill(seen), bad and fault == "tasks" and ring.release())), 2
    )
    team.add(looped(8, lambda: (drain(seen), ring.read(), ring.release()))).verify({seen: [ring]})


@case("interleaving", "not every one of the 2 offsets has a task")
def offset_without_a_task(bad):
    ring = box("ring", "UmmaAsync", consumers=128, interleave_stride=(1, 1, 2, 2))

    def strided(start):
        with ts.domain_loop(start, 7, 2):
            drain(ring)

    Team().add(looped(7, fill, ring)).add(lambda: strided(0), 4).add(
        lambda: strided(1 - bad), 4
    ).verify()


@case("cluster-layout", r"\(1, 2, 1, 1\) for `b`")
def clusters_that_differ(bad):
    a, b = box("a", "AsyncAsync"), box("b", "AsyncAsync", cta_layout_vmnk=(1, 1 + bad, 1, 1))
    Team().add(lambda: (fill(a), fill(b))).add(lambda: (drain(a), drain(b))).verify()


@case("work-dispatch", "`a.helper` is not a work method")
def call_of_a_helper(bad):
    ts.schedule(lambda a: a.helper() if bad else a.read())(box("a"))


@case("work-dispatch", "unexpected keyword argument 'amount'")
def wrong_argument(bad):
    ts.schedule(lambda a: a.write(**{"amount" if bad else "value": 1}))(box("a"))


@case("smem-capacity", "1056 bytes of SMEM, but there are 1055")
def too_much_shared_memory(bad):
    ring = box("ring", "AsyncAsync")
    ring.smem = ts.SmemAllocation("data", 1024)
    team = pair(ring)
    team.verify(smem_allocator=laid_out(team), smem_capacity_bytes=1056 - bad)


@case("tmem-capacity", "513 columns of TMEM, but there are 512")
def too_much_tensor_memory(bad):
    a, allocator = Box(name="a", tmem=ts.TmemAllocation("sums", 512 + bad)), ts.TmemAllocator()
    allocator.add_resource(a)
    allocator.compute_layout()
    Team().add(a.read).verify(tmem_allocator=allocator)


@case("allocation", "`data` of `a` has no offset")
def allocation_without_an_allocator(bad):
    team = Team().add(Box(name="a", smem=ts.SmemAllocation("data", 16)).read)
    team.verify(smem_allocator=None if bad else laid_out(team))


@case("value-routing", "no step has written")
def variable_that_was_never_written(bad):
    a, b = box("a"), box("b")
    Team().add(lambda: b.write(value=a.value if bad else a.read())).verify()


@case("value-routing", "is in another schedule")
def value_from_another_task(bad):
    a, b, values = box("a"), box("b"), []
    team = Team().add(lambda: values.append(a.read()))
    team.add(lambda: b.write(value=values[0] if bad else a.read())).verify()


@case("value-routing", "has replaced it")
def stale_value(bad):
    a, b = box("a"), box("b")
    Team().add(lambda: b.write(value=[a.read(), a.read()][not bad])).verify()


@case("value-routing", "back into consumer work")
def value_that_flows_backwards(bad):
    a, b = box("a"), box("b")
    Team().add(lambda: (a.read if bad else a.write)(value=b.write_and_tell())).verify()


@case("ping-pong", "needs threads as its consumer", "TmaUmma", "AsyncUmma", "UmmaUmma")
def ping_pong_with_an_mma(bad, kind):
    ring = box("ring", kind if bad else "AsyncAsync", stages=1)
    team = Team().add(
        looped(4, lambda: (ring.acquire(), ring.write(value=ring.read()), ring.commit())),
        src_resources=[],
    )
    team.add(looped(4, drain, ring)).verify({ring: [ring]})


@case("ping-pong", "needs a pipeline_config")
def ping_pong_without_a_pipeline(bad):
    ring = box("ring", None if bad else "AsyncAsync")
    pair(ring).verify({ring: [ring]})


def split_consumer(ring, relay, has_edge=True):
    seen = box("seen", "AsyncAsync")
    team = Team().add(looped(5, fill, ring)).add(looped(5, relay, seen))
    team.add(looped(5, lambda: (drain(seen), ring.read(), ring.release())))
    team.verify({seen: [ring] * has_edge})


@case("split-consumer", "no task waits for it and leaves the release")
def wait_signaling_without_a_split(bad):
    ring = box("ring", "TmaUmma", consumer_wait_signaling_threads=LEADER)
    if bad:
        pair(ring).verify()
    split_consumer(ring, lambda seen: (ring.wait(), fill(seen)))


@case("bracketing", r"ring.read\(\), but never ring.wait\(\)")
def proxy_that_is_not_downstream(bad):
    ring = box("ring", "TmaAsync")
    split_consumer(ring, lambda seen: (ring.wait(), fill(seen)), has_edge=not bad)


@case("stage-race", r"ring.read\(\).*may come before the stage is full")
def proxy_signalled_before_the_wait(bad):
    ring = box("ring", "TmaAsync")
    split_consumer(
        ring, lambda seen: [s() for s in (lambda: fill(seen), ring.wait)[:: 1 if bad else -1]]
    )


@case("stage-race", r"ring.wait\(\).*has moved the stage on")
def onlooker_that_can_be_lapped(bad):
    ring = box("ring", "AsyncAsync", consumers=32 if bad else 64)
    pair(ring).add(looped(5, Box.wait if bad else drain, ring)).verify()


@case("turns", "some turns have no task")
def turn_without_a_task(bad):
    wq, ring = queue(), box("ring", "TmaAsync", stages=3, consumers=1)
    team = Team().add(persistent(wq, lambda: fill(ring), 0))
    for start in range(3 - bad):
        team.add(persistent(wq, lambda: drain(ring), 0, start=start, step=3))
    team.verify()


@case("warps", "warp 1 is in both")
def tasks_that_overlap(bad):
    Team().add(box("a").read, 2).add(box("b").read, warp_idx=2 - bad).verify()


@case("warpgroup-registers", "warp 1 is in `.*`, with 48|warp 3 has no task", "count", "gap")
def warpgroup_that_disagrees(bad, fault):
    warps, registers = 3 - (bad and fault == "gap"), 48 if bad and fault == "count" else 40
    Team().add(box("a").read, num_registers=40).add(
        lambda: None, warps, num_registers=registers
    ).verify()


@case("register-budget", "need 65536 registers, but the CTA has 64512")
def too_many_registers(bad):
    team = Team().add(lambda: None, 4, num_registers=32 if bad else 24)
    team.add(lambda: None, 8, num_registers=240).verify()


@case("pipeline-group", "num_stages must be the same, but is 2 for `a` and 3 for `b`")
def members_of_different_depths(bad):
    members = [box("a", "TmaAsync"), box("b", "TmaAsync", stages=2 + bad)]
    ts.PipelineGroup(members=members, mode=ts.PipelineGroupMode.Merge)


@case("pipeline-group", "the kind of (consumer|producer) must be the same", "Merge", "Fork")
def members_of_different_kinds(bad, mode):
    group_of(mode, ("TmaAsync", "UmmaAsync" if (mode == "Fork") == bad else "TmaUmma"))


@case("pipeline-group", "consumer_group must be the same threads")
def members_for_different_consumers(bad):
    members = [box("a", "AsyncAsync", consumers=128), box("b", "TmaAsync", consumers=4 - bad)]
    ts.PipelineGroup(members=members, mode=ts.PipelineGroupMode.Merge)


@case("pipeline-group", "belongs on the group", "Merge", "FusedMerge")
def merged_step_on_a_member(bad, mode):
    group = group_of(mode, ("TmaUmma", "AsyncUmma"))

    def consume():
        for waited in [group] if mode == "FusedMerge" and not bad else group.members:
            waited.wait()
        for released in group.members if mode == "Merge" and bad else [group]:
            released.release()

    Team().add(looped(5, fill, group.a)).add(looped(5, fill, group.b)).add(
        looped(5, consume)
    ).verify()


@case("pipeline-group", "belongs on the group")
def forked_commit_on_a_member(bad):
    group = group_of("Fork", ("TmaUmma", "TmaAsync"))
    produce = group.a.acquire, group.b.acquire, group.a.write, (group.a if bad else group).commit
    team = Team().add(looped(5, lambda: [step() for step in produce]))
    team.add(looped(5, drain, group.a)).add(looped(5, drain, group.b)).verify()


test_a_broken_rule_is_rejected_and_its_twin_accepted = case.as_test()
