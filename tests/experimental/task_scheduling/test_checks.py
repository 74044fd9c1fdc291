"""Each check has a case, which breaks its rule or, as its twin, keeps it."""

import warnings

import pytest
from experimental.task_scheduling.support import (
    Box,
    Team,
    box,
    config,
    drain,
    fill,
    laid_out,
    looped,
    next_tile,
    queue,
)

from warploom.experimental import task_scheduling as ts
from warploom.experimental.task_scheduling import SignalingThreads

pytestmark = pytest.mark.filterwarnings("error")
CASES = []
KINDS = [kind.name for kind in ts.PipelineType if kind.name != "ClcFetchAsync"]
LEADER = SignalingThreads.CtaLeader


def case(check, message, *variants):
    def add(function):
        for variant in variants or [()]:
            variant = variant if isinstance(variant, tuple) else (variant,)
            name = "-".join([function.__name__, *map(str, variant)])
            CASES.append(pytest.param(function, variant, check, message, id=name))
        return function

    return add


def pair(ring, produce=fill, consume=drain, count=5, producers=1, consumers=1):
    team = Team().add(looped(count, produce, ring), producers)
    return team.add(looped(count, consume, ring), consumers)


def persistent(wq, work, count=3, **options):
    def walk():
        with ts.work_tile_loop(wq, **options):
            with ts.domain_loop(count):
                work()
            next_tile(wq)

    return walk


def group_of(mode, kinds=("AsyncAsync", "AsyncAsync")):
    members = [box(name, kind) for name, kind in zip("ab", kinds)]
    return ts.PipelineGroup(name="both", members=members, mode=ts.PipelineGroupMode[mode])


class Ragged(ts.Task):
    def get_domain(self, tile_coord):
        return tile_coord[0]


class SkippingQueue(ts.WorkQueue):
    def is_surplus(self, work_tile):
        return False


@case("domain", "can't be zero")
def step_of_zero(bad):
    def walk():
        with ts.domain_loop(0, 4, 0 if bad else 1):
            pass

    Team().add(walk).verify()


@case("domain", "Ragged.get_domain.*Task provides")
def domain_without_provider(bad):
    Team().add(looped(Ragged.get_domain, box("a").read), kind=ts.Task if bad else Ragged).verify()


@case("structure", "one domain_loop at most")
def two_domain_loops(bad):
    Team().add(lambda: [looped(2, box("a").read)() for _ in range(1 + bad)]).verify()


@case("structure", "one work_tile_loop at most")
def two_tile_loops(bad):
    wq = queue()

    def walk():
        for _ in range(1 + bad):
            with ts.work_tile_loop(wq):
                next_tile(wq)

    Team().add(walk).verify()


@case("structure", "inside its domain_loop")
def guard_outside_the_loop(bad):
    def walk():
        with ts.domain_loop(4) as d, d.first_iter():
            pass
        if bad:
            d.first_iter()

    Team().add(walk).verify()


@case("roles", "a producer step.*not in its dst_resources")
def producing_a_source(bad):
    a = box("a")
    Team().add(a.write, src_resources=[a] * bad, dst_resources=[a] * (not bad)).verify()


@case("roles", "a consumer step.*not in its src_resources")
def consuming_a_destination(bad):
    a = box("a")
    Team().add(a.read, src_resources=[a] * (not bad), dst_resources=[a] * bad).verify()


@case("coverage", "declares `b`, but never uses it")
def unused_resource(bad):
    a = box("a")
    Team().add(a.read, src_resources=[a, *[box("b")] * bad]).verify()


@case("graph-coverage", "does not appear in resource_dependency_graph")
def resource_missing_from_the_graph(bad):
    a, b = box("a"), box("b")
    team = Team().add(lambda: b.write(value=a.read()))
    ts.TaskManager(team.tasks, {} if bad else {b: [a]}, verbose=False)


@case("graph-edges", "names `c`, which no task uses")
def graph_with_a_stranger(bad):
    a = box("a")
    Team().add(a.read).verify({box("c"): []} if bad else {})


@case("graph-edges", "no task has `b` in src_resources")
def edge_that_nothing_realises(bad):
    a, b = box("a"), box("b")
    Team().add(lambda: b.write(value=a.read())).verify({a: [b]} if bad else {b: [a]})


@case("bracketing", r"ring.write\(\) outside the bracket of acquire", *KINDS)
def work_before_acquire(bad, kind):
    ring = box("ring", kind)
    steps = [ring.write, ring.acquire] if bad else [ring.acquire, ring.write]
    pair(ring, lambda _: [step() for step in (*steps, ring.commit)]).verify()


@case("bracketing", r"ring.read\(\) outside the bracket of wait")
def work_after_release(bad):
    ring = box("ring", "AsyncAsync")
    pair(ring, consume=lambda _: (drain(ring), bad and ring.read(), ring.ask())).verify()


@case("bracketing", r"try_wait\(\) after the wait")
def try_after_wait(bad):
    ring = box("ring", "TmaAsync")
    steps = [ring.wait, ring.try_wait] if bad else [ring.try_wait, ring.wait]
    pair(ring, consume=lambda _: [step() for step in (*steps, ring.release)]).verify()


@case("bracketing", r"no task calls release\(\)")
def no_release(bad):
    pair(box("ring", "TmaAsync"), consume=Box.wait if bad else drain).verify()


@case("bracketing", r"wait\(\) again before it calls release")
def holding_two_stages(bad):
    ring = box("ring", "TmaAsync", advance_on_wait=not bad)

    def late():
        with ts.domain_loop(5) as d:
            ring.wait()
            ring.read()
            with d.every(1, start=1):
                ring.release()
            with d.last_iter():
                ring.release()

    Team().add(looped(5, fill, ring)).add(late).verify()


@case("bracketing", r"acquire\(\) with no commit\(\) to match")
def acquire_left_open(bad):
    ring = box("ring", "AsyncAsync")
    Team().add(lambda: (fill(ring), bad and ring.acquire())).add(lambda: drain(ring)).verify()


@case("unmatched", "1x ProducerCommit from `ring` not consumed")
def commit_left_over(bad):
    ring = box("ring", "TmaAsync")
    Team().add(looped(4 + bad, fill, ring)).add(looped(4, drain, ring)).verify()


@case("unmatched", "1x ProducerAcquire from `ring` not matched by ConsumerRelease")
def one_of_two_consumers_stops_early(bad):
    ring = box("ring", "AsyncAsync", consumers=64)
    pair(ring).add(looped(5 - bad, drain, ring)).verify()


@case("work-queue", "needs a work_tile_loop")
def one_task_not_persistent(bad):
    wq, a = queue(), box("a")
    Team().add(persistent(wq, a.read)).add(a.read if bad else persistent(wq, a.read)).verify()


@case("work-queue", "once, in each tile's tail", "head", "loop", "skippable")
def queue_out_of_place(bad, place):
    wq, a = queue(), box("a")

    def walk():
        with ts.work_tile_loop(wq, skip_if=lambda tile: False) as tiles:
            at = lambda where: where == (place if bad else "tail") and next_tile(wq)  # noqa: E731
            at("head")
            with tiles.skippable():
                looped(3, lambda: (a.read(), at("loop")))()
                at("skippable")
            at("tail")

    Team().add(walk).verify()


@case("work-queue", "exactly once")
def queue_advanced_twice(bad):
    wq = queue()

    def walk():
        with ts.work_tile_loop(wq):
            for _ in range(1 + bad):
                next_tile(wq)

    Team().add(walk).verify()


@case("skip-predicate", "not a method of WorkQueue")
def foreign_skip_predicate(bad):
    wq = queue() if bad else SkippingQueue(tile_scheduler_config=queue().tile_scheduler_config)

    def walk():
        with ts.work_tile_loop(wq, skip_if=SkippingQueue.is_surplus):
            next_tile(wq)

    Team().add(walk).verify()


@case("dma-order", r"ring.release\(\) before sums.write\(\)", "UmmaAsync", "UmmaUmma", "TmaAsync")
def release_before_the_dma(bad, kind):
    ring, sums = box("ring", "TmaUmma"), box("sums", kind)

    def multiply(_):
        ring.wait()
        descriptor = ring.read()
        for step in (ring.release, lambda: fill(sums, descriptor))[:: 1 if bad else -1]:
            step()

    pair(ring, consume=multiply).add(looped(5, drain, sums)).verify({sums: [ring]})


@case("dma-order", "before sums.write", "threads", "labels")
def early_release_where_it_is_harmless(bad, why):
    ring = box("ring", "TmaAsync")
    sums = box("sums", "AsyncAsync" if why == "threads" and not bad else "UmmaAsync")
    team = pair(ring, consume=lambda _: fill(sums, drain(ring))).add(looped(5, drain, sums))
    labels = {(ring, sums): {"write" if bad else "other"}} if why == "labels" else None
    team.verify({sums: [ring]}, dma_consumer_release_labels=labels)


@case("deadlock", r"(?s)there.wait\(\).*back.wait\(\).*is blocked!", *KINDS)
def circular_wait(bad, kind):
    there, back = box("there", kind), box("back", kind)
    order = (lambda: drain(back), lambda: fill(there))[:: 1 if bad else -1]
    team = Team().add(looped(3, lambda: (drain(there), fill(back))))
    team.add(looped(3, lambda: [step() for step in order])).verify()


@case("deadlock", r"queue.wait\(\) in task `walk0` is blocked")
def fetched_queue_that_waits_before_it_fetches(bad):
    tiles = ts.TileSchedulerConfig.create_clc_dynamic_persistent_tile_scheduler_params(None, None)
    ring = config("ClcFetchAsync", consumers=64)
    wq = ts.WorkQueue(name="queue", tile_scheduler_config=tiles, pipeline_config=ring)

    def fetch():
        with ts.work_tile_loop(wq):
            steps = (
                lambda: next_tile(wq),
                lambda: (wq.acquire(), wq.fetch_work_tile(), wq.commit()),
            )
            for step in steps[:: 1 if bad else -1]:
                step()

    Team().add(persistent(wq, box("a").read)).add(fetch).verify({wq: [wq]})


@case("deadlock", "SKIPPABLE is")
def only_the_producer_skips(bad):
    wq, ring = queue(), box("ring", "TmaAsync")

    def skipping(step):
        def walk():
            with ts.work_tile_loop(wq, skip_if=lambda queue, tile: False) as tiles:
                with tiles.skippable():
                    step(ring)
                next_tile(wq)

        return walk

    consumer = persistent(wq, lambda: drain(ring), 1) if bad else skipping(drain)
    Team().add(skipping(fill)).add(consumer).verify()


@case("unmatched", "not consumed")
def conditions_that_may_differ(bad):
    ring = box("ring", "AsyncAsync", stages=8)

    def sometimes(step, flag):
        with ts.when_true(flag.ask(), key=None if bad else "shared"):
            step(ring)

    team = Team().add(looped(3, sometimes, fill, box("a")))
    team.add(looped(3, sometimes, drain, box("b"))).verify()


@case("aliasing-race", "`first` and `second` share memory", "smem", "tmem")
def aliases_that_nothing_orders(bad, space):
    make = {"smem": ts.SmemAllocation, "tmem": ts.TmemAllocation}[space]
    first, second = (Box(name=name, **{space: make(name, 64)}) for name in ("first", "second"))
    allocator = {"smem": ts.SmemAllocator, "tmem": ts.TmemAllocator}[space]()
    allocator.add_alias_group([[getattr(first, space)], [getattr(second, space)]])
    allocator.compute_layout()
    done = box("done", "AsyncAsync")
    order = (lambda: fill(done), first.write)[:: 1 if bad else -1]
    team = Team().add(lambda: [step() for step in order]).add(lambda: (drain(done), second.write()))
    team.verify(**{f"{space}_allocator": allocator})


@case("aliasing-race", "`ring` and `scratch`|`scratch` and `ring`")
def scratch_used_after_the_release(bad):
    ring, scratch = box("ring", "AsyncAsync", stages=1), box("scratch")
    ring.smem, scratch.smem = ts.SmemAllocation("ring", 64), ts.SmemAllocation("scratch", 64)
    order = (ring.release, scratch.write)[:: 1 if bad else -1]
    team = pair(ring, consume=lambda _: [step() for step in (ring.wait, ring.read, *order)])
    team.verify(smem_allocator=laid_out(team, [ring.smem], [scratch.smem]))


@case("aliasing-race", "the first destroys what the second reads")
def alias_written_while_a_stage_is_unread(bad):
    ring, scratch, go = box("ring", "AsyncAsync"), box("scratch"), box("go", "AsyncAsync")
    ring.smem, scratch.smem = ts.SmemAllocation("ring", 64), ts.SmemAllocation("scratch", 64)
    order = (lambda: fill(ring), scratch.write)[:: 1 if bad else -1]
    team = Team().add(lambda: ([step() for step in order], fill(go)))
    team.add(lambda: (drain(go), drain(ring)))
    team.verify(smem_allocator=laid_out(team, [ring.smem], [scratch.smem]))


@case("pdl-order", r"launch_griddep\(\).*before any wait_griddep", "assumed", "other", "skipped")
def launch_before_wait(bad, how):
    wait, launch = ts.PdlWaitBarrier(name="wait"), ts.PdlLaunchBarrier(name="launch")
    wq, go = queue(), box("go", "AsyncAsync")

    def skipping():
        with ts.work_tile_loop(wq, skip_if=lambda tile: False) as tiles:
            with tiles.skippable():
                wait.wait_griddep()
            if not bad:
                wait.wait_griddep()
            next_tile(wq)
        launch.launch_griddep()

    if how == "assumed":
        Team().add(launch.launch_griddep).verify(assume_pdl_wait_completed=not bad)
    elif how == "skipped":
        Team().add(skipping).verify()
    else:
        order = (launch.launch_griddep, lambda: drain(go))[:: 1 if bad else -1]
        team = Team().add(lambda: (wait.wait_griddep(), fill(go)))
        team.add(lambda: [step() for step in order]).verify()


@case("pdl-order", r"a.read\(\).*before any wait_griddep")
def dependent_work_before_the_wait(bad):
    wait, a = ts.PdlWaitBarrier(name="wait"), box("a")
    order = (a.read, wait.wait_griddep)[:: 1 if bad else -1]
    Team().add(lambda: [step() for step in order]).verify({a: [wait]})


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
        pair(box("ring", "TmaUmma", cta_layout_vmnk=(2, 1, 1, 1), **options)).verify()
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


@case("interleaving", "not every one of the 2 lanes has a task")
def domain_lane_without_a_task(bad):
    ring = box("ring", "UmmaAsync", consumers=128, interleave_stride=(1, 1, 2, 2))

    def lane(start):
        with ts.domain_loop(start, 7, 2):
            drain(ring)

    Team().add(looped(7, fill, ring)).add(lambda: lane(0), 4).add(lambda: lane(1 - bad), 4).verify()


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


@case("register-budget", "need 65536 registers, but the block has 64512")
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


@pytest.mark.parametrize(("build", "variant", "check", "message"), CASES)
def test_a_broken_rule_is_rejected_and_its_twin_accepted(build, variant, check, message):
    build(False, *variant)
    with pytest.raises(ts.ScheduleError, match=message) as caught:
        build(True, *variant)
    assert caught.value.check == check
    assert "task_scheduling" in caught.value.location.filename
    assert caught.value.location.text in str(caught.value)


@pytest.mark.parametrize("start", [0, 1])
def test_producing_in_the_head_and_the_first_iteration_is_a_warning(start):
    ring = box("ring", "TmaAsync")

    def prefetch():
        fill(ring)
        with ts.domain_loop(start, start + 4):
            fill(ring)

    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        Team().add(prefetch).add(looped(5, drain, ring)).verify()
    assert ["loop_offset = 0" in str(each.message) for each in seen] == [True] * (start == 0)
