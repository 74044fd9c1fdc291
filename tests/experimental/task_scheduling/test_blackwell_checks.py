"""What tcgen05 and cluster launch control ask of a schedule. A case breaks a rule if `bad`."""

import pytest
from experimental.task_scheduling.cases import FILLS, READS, Cases, each_tile, fetch, pair
from experimental.task_scheduling.support import Team, box, config, drain, fill, looped

from warploom.experimental import task_scheduling as ts

pytestmark = pytest.mark.filterwarnings("error")
case = Cases()


@case("signaling", "only the first CTA of a pair issues", "TmaUmma", "UmmaAsync", "UmmaUmma")
def pair_whose_blocks_both_commit(bad, kind):
    options = {"TmaUmma": READS, "UmmaAsync": FILLS, "UmmaUmma": READS | FILLS}[kind]
    consumers = 64 if kind == "UmmaAsync" else 1
    ring = box(
        "ring", kind, consumers=consumers, cta_layout_vmnk=(2, 1, 1, 1), **({} if bad else options)
    )
    pair(ring).verify()


@case("signaling", "led by every CTA that issues MMAs")
def one_block_for_two_pairs(bad):
    cluster = (2, 1 + bad, 1, 1)
    ring = box("ring", "AsyncUmma", producers=64, cta_layout_vmnk=cluster, **READS)
    Team().add(looped(3, fill, ring)).add(looped(3, drain, ring), run_only_on_cta_id=0).verify()


def verify_fetching(ask=fetch, warps=1, blocks=1, **options):
    tiles = ts.TileSchedulerConfig.create_clc_dynamic_persistent_tile_scheduler_params(None, None)
    sizes = warps, 32 * warps * blocks
    ring = config("ClcFetchAsync", 2, *sizes, cta_layout_vmnk=(1, blocks, 1, 1), **options)
    queue = ts.WorkQueue(name="queue", tile_scheduler_config=tiles, pipeline_config=ring)
    Team().add(each_tile(queue, lambda: ask(queue)), warps).verify()


@case("signaling", "one CTA asks for the tiles", "producer", "consumer")
def fetches_of_a_cluster(bad, side):
    verify_fetching(
        blocks=2, **({"producer": {}, "consumer": FILLS | READS}[side] if bad else FILLS)
    )


@case("leader-bytes", "a response has 16")
def answer_of_the_wrong_size(bad):
    verify_fetching(num_bytes=32 if bad else 16)


@case("work-queue", "one warp must fetch")
def two_warps_that_fetch(bad):
    verify_fetching(warps=1 + bad)


@case("work-queue", "once for each acquire", 0, 2)
def fetches_for_one_stage(bad, count):
    def ask(queue):
        (
            queue.acquire(),
            [queue.fetch_work_tile() for _ in range(count if bad else 1)],
            queue.commit(),
        )

    verify_fetching(ask)


@case("pipeline-group", "make the producers signal different CTAs")
def fork_whose_members_are_full_in_different_blocks(bad):
    cluster = {"cta_layout_vmnk": (1 + bad, 1, 1, 1)}
    members = [box("a", "TmaUmma", **cluster, **READS), box("b", "TmaAsync", **cluster)]
    group = ts.PipelineGroup(members=members, mode=ts.PipelineGroupMode.Fork)

    def load():
        [member.acquire() for member in members], members[0].write(), group.commit()

    team = Team().add(looped(3, load))
    team.add(looped(3, drain, members[0])).add(looped(3, drain, members[1])).verify()


@case("pipeline-group", "differ in mcast_mode_mn")
def merge_whose_members_are_released_in_different_blocks(bad):
    members = [
        box(name, "TmaUmma", consumers=2, cta_layout_vmnk=(1, 2, 2, 1), mcast_mode_mn=mode)
        for name, mode in (("a", (1, 0)), ("b", (0, 1) if bad else (1, 0)))
    ]
    group = ts.PipelineGroup(members=members, mode=ts.PipelineGroupMode.FusedMerge)
    team = Team().add(looped(3, fill, members[0])).add(looped(3, fill, members[1]))
    team.add(looped(3, lambda: (group.wait(), group.release()))).verify()


test_a_broken_rule_is_rejected_and_its_twin_accepted = case.as_test()
