"""The report on a launch in which nothing can run."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from ..errors import SimulationError
from ..machine import Warp
from ..machine.checks.reports import Site
from ..machine.device import Device
from ..machine.lanes import spell_numbers
from ..machine.waiting import Wait
from .divergent_path import DivergentPath

_MOST_PLACES = 4
_SUMMARIES = {
    "register-budget": "the register counts that the warpgroups ask for can't be met",
    "partial-warp": "an instruction is never reached by all the lanes that it names",
    "partial-warpgroup": "a WGMMA is never reached by all four warps of its warpgroup",
    "endless-spin": "a loop can never end",
    "deadlock": "deadlock: every warp that is left waits for something that will never happen",
}


class _Sleeper(NamedTuple):
    warp: Warp
    lanes: int
    site: Site
    wait: Wait


def deadlock_error(device: Device, paths: Iterable[DivergentPath]) -> SimulationError:
    """Say who waits where and for what, the likeliest causes first."""
    sleepers = [_Sleeper(each.warp, each.mask, each.site, each.wait) for each in paths if each.wait]
    held_up = {sleeper.warp for sleeper in sleepers if sleeper.wait.rule != "partial-warp"}

    def likelihood(sleeper: _Sleeper) -> tuple[object, ...]:
        wait, agent = sleeper.wait, sleeper.warp.agent
        is_symptom = wait.is_symptom and sleeper.warp in held_up
        return (
            is_symptom,
            [*_SUMMARIES].index(wait.rule),
            agent.block[::-1],
            agent.index,
            sleeper.lanes,
        )

    sleepers.sort(key=likelihood)
    if device.timeline:
        for warp, lanes, site, wait in sleepers:
            device.timeline.mark(warp, site, lanes, "stuck", wait.explain())
    places: dict[tuple[str, str, str], list[_Sleeper]] = {}
    for sleeper in sleepers:
        place = sleeper.site.name, str(sleeper.site.location), sleeper.warp.agent.label
        places.setdefault(place, []).append(sleeper)
    parts = [_describe(group) for group in list(places.values())[:_MOST_PLACES]]
    if len(places) > _MOST_PLACES:
        parts.append(f"  ... and others wait at {len(places) - _MOST_PLACES} more places")
    cause = sleepers[0].wait
    hint = cause.hint
    if cause.rule == "endless-spin" and (unstarted := device.backlog.blocks):
        hint = (
            f"{unstarted} CTAs can't start until others end; a grid that waits on all of its "
            "CTAs must fit the device, which simulate(multiprocessors=...) enlarges"
        )
    return device.reporter.error(cause.rule, _SUMMARIES[cause.rule], parts, hint)


def _describe(group: list[_Sleeper]) -> str:
    first = group[0]
    block, site = first.warp.block, first.site
    warps = sorted({sleeper.warp.agent.index for sleeper in group if sleeper.warp.block is block})
    who = f"block {block.index}, {spell_numbers('warp', warps)}{first.warp.agent.label}"
    who += first.warp.activity
    if len(warps) == 1 and first.lanes != first.warp.alive:
        who = first.warp.who(first.lanes)
    if others := len({sleeper.warp.block for sleeper in group}) - 1:
        who += f", and in {others} more block{'s' if others > 1 else ''}"
    source = [f"    {site.location}: {site.location.text}"] if site.location else []
    return "\n".join([f"  {site.name} in {who}", *source, f"    {first.wait.explain()}"])
