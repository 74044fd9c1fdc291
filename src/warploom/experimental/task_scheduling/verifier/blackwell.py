"""Checks of what tcgen05 and cluster launch control ask of a schedule.

The search follows one CTA. These make sure that the others fare as it does.
"""

from __future__ import annotations

from collections.abc import Iterator

from ..enums import PipelineType
from ..model.program import ACQUIRE, RELEASE, WAIT, Finding, Program
from ..model.steps import Action, Side

_RESPONSE_BYTES = 16


def check_pairs(program: Program) -> Iterator[Finding]:
    """With 2-CTA MMA, only the leader CTA calls the pipeline's UMMA side."""
    for key, pipeline in program.pipelines.items():
        if not pipeline.type.has_umma:
            continue
        name, has_several_leaders = program.name(key), pipeline.ctas > pipeline.ctas_per_leader
        for side in Side:
            if (
                pipeline.kind(side) == "umma"
                and pipeline.ctas_per_leader > 1
                and not pipeline.is_led(side, Action.CLOSE)
            ):
                yield Finding(
                    "signaling",
                    f"only the first CTA of a pair issues its MMAs, so `{name}` needs "
                    f"{side.value}_signaling_threads=SignalingThreads.CtaLeader",
                    program.location_of(key, side, Action.CLOSE),
                )
            openers = program.takers(key, side, Action.OPEN)
            for task in openers + program.takers(key, side, Action.CLOSE):
                if task.only_cta is not None and (task.only_cta > 0 or has_several_leaders):
                    yield Finding(
                        "signaling",
                        f"task `{task.name}` runs only on CTA {task.only_cta}, but `{name}` is "
                        "led by every CTA that issues MMAs",
                        task.location,
                        "leave out run_only_on_cta_id: CtaLeader already picks those CTAs",
                    )


def check_fetches(program: Program) -> Iterator[Finding]:
    """One warp of the cluster queries once for each stage, and every CTA reads the response."""
    for key, pipeline in program.pipelines.items():
        if pipeline.type is not PipelineType.ClcFetchAsync:
            continue
        name, location = program.name(key), program.location_of(key, *ACQUIRE)
        all_read = not (pipeline.is_led(*WAIT) or pipeline.is_led(*RELEASE))
        if pipeline.ctas > 1 and not (pipeline.is_led(*ACQUIRE) and all_read):
            cause = (
                f"one CTA asks for the tiles of a cluster and all read them, so `{name}` needs "
                "producer_signaling_threads=SignalingThreads.CtaLeader, and All for its consumers"
            )
            yield Finding("signaling", cause, location)
        if pipeline.num_bytes not in (None, _RESPONSE_BYTES):
            cause = (
                f"`{name}` has num_bytes={pipeline.num_bytes}, but a response has {_RESPONSE_BYTES}"
            )
            yield Finding("leader-bytes", cause, location)
        askers = program.takers(key, *ACQUIRE)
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
