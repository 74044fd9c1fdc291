"""Checks of schedules and their interleavings. Each case breaks a rule if it is `bad`."""

import warnings

import pytest
from experimental.task_scheduling.cases import KINDS, Cases, pair, persistent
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

pytestmark = pytest.mark.filterwarnings("error")
case = Cases()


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


@case("structure", "may follow another, but not be inside it")
def nested_domain_loops(bad):
    inner = looped(2, box("a").read)
    Team().add(looped(2, inner) if bad else lambda: (inner(), inner())).verify()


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


@case("dma-order", "before sums.write", "threads", "labels", "one label")
def early_release_where_it_is_harmless(bad, why):
    ring = box("ring", "TmaAsync")
    sums = box("sums", "AsyncAsync" if why == "threads" and not bad else "UmmaAsync")
    team = pair(ring, consume=lambda _: fill(sums, drain(ring))).add(looped(5, drain, sums))
    label = "write" if bad else "write_and_tell"
    labels = {"labels": {(ring, sums): {label}}, "one label": {(ring, sums): label}}.get(why)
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


test_a_broken_rule_is_rejected_and_its_twin_accepted = case.as_test()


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
