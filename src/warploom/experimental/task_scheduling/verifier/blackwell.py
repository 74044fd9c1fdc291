"""Checks of what tcgen05 and cluster launch control ask of a schedule.

The search follows one block. These make sure that the others fare as it does.
"""

from __future__ import annotations

from collections.abc import Iterator

from ..enums import PipelineType
from ..model.program import Finding, Program
from ..model.steps import Action, Side

_ANSWER_BYTES = 16


def check_pairs(program: Program) -> Iterator[Finding]:
    """With 2-CTA MMA, only the leader CTA calls the pipeline's UMMA side."""
    for key, pipeline in program.pipelines.items():
        name = program.name(key)
        for side in Side if pipeline.type.has_umma else ():
            if (
                pipeline.kind(side) == "umma"
                and pipeline.team > 1
                and not pipeline.is_led(side, Action.CLOSE)
            ):
                yield Finding(
                    "signaling",
                    f"only the first block of a pair issues its MMAs, so `{name}` needs "
                    f"{side.value}_signaling_threads=SignalingThreads.CtaLeader",
                    program.location_of(key, side, Action.CLOSE),
                )
            for task in program.takers(key, side, Action.OPEN) + program.takers(
                key, side, Action.CLOSE
            ):
                if task.only_block is not None and (
                    task.only_block or pipeline.blocks > pipeline.team
                ):
                    yield Finding(
                        "signaling",
                        f"task `{task.name}` runs only on block {task.only_block}, but `{name}` is "
                        f"led by every block that issues MMAs",
                        task.location,
                        "leave out run_only_on_cta_id: CtaLeader already picks those blocks",
                    )


def check_fetches(program: Program) -> Iterator[Finding]:
    """One warp of the cluster asks for each answer once, and every block reads it."""
    for key, pipeline in program.pipelines.items():
        if pipeline.type is not PipelineType.ClcFetchAsync:
            continue
        name, location = program.name(key), program.location_of(key, Side.PRODUCER, Action.OPEN)
        is_led = [pipeline.is_led(side, Action.OPEN) for side in Side]
        if pipeline.blocks > 1 and (
            is_led != [True, False] or pipeline.is_led(Side.CONSUMER, Action.CLOSE)
        ):
            cause = (
                f"one block asks for the tiles of a cluster and all read them, so `{name}` needs "
                "producer_signaling_threads=SignalingThreads.CtaLeader, and All for its consumers"
            )
            yield Finding("signaling", cause, location)
        if pipeline.num_bytes not in (None, _ANSWER_BYTES):
            cause = (
                f"`{name}` has num_bytes={pipeline.num_bytes}, but an answer has {_ANSWER_BYTES}"
            )
            yield Finding("leader-bytes", cause, location)
        askers = program.takers(key, Side.PRODUCER, Action.OPEN)
        if (warps := sum(len(task.warps) for task in askers)) > 1:
            cause = f"one warp must fetch the tiles of `{name}`, not {warps}"
            yield Finding("work-queue", cause, location)
        for task in askers:
            acquires, fetches = (
                [
                    task.schedule.steps[step]
                    for step in program.steps_on(task, key, Side.PRODUCER, action)
                ]
                for action in (Action.OPEN, Action.WORK)
            )
            if acquires != fetches:
                cause = (
                    f"task `{task.name}` must call {name}.fetch_work_tile() once for each acquire()"
                )
                yield Finding("work-queue", cause, location)
