"""Pipelines that share the barriers of the side that one task drives."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from ...cute.arch import WARP_SIZE
from ...frontend.numeric import is_dynamic
from ...pipeline import Agent
from .enums import PipelineGroupMode, PipelineType
from .errors import ScheduleError
from .pipeline_config import PipelineConfig
from .resource import Bracketed, MemoryResource, name_of


class PipelineGroup(Bracketed):
    """Resources that one step on the group releases or commits, as `PipelineGroupMode` says.

    `group.name_of_member` is that member. Each has the config that it would have alone. The
    group's own `pipeline_config` is the first member's, with the bytes of them all; one that is
    given must agree with theirs.
    """

    def __init__(
        self,
        *,
        members: Sequence[MemoryResource],
        mode: PipelineGroupMode,
        name: str = "",
        pipeline_config: PipelineConfig | None = None,
    ) -> None:
        if not isinstance(mode, PipelineGroupMode):
            raise TypeError(f"mode must be a PipelineGroupMode, not {mode!r}")
        self.name = name
        self.members = tuple(members)
        self.mode = mode
        configs = self._configs()
        if pipeline_config is None:
            total = sum(config.num_bytes for config in configs.values())
            self.pipeline_config = dataclasses.replace(
                next(iter(configs.values())), num_bytes=total, barrier_ptr=None
            )
        else:
            self.pipeline_config = configs["the group's own config"] = pipeline_config
        self._check_agreement(configs)
        for member in self.members:
            member.pipeline_group = self

    def __getattr__(self, name: str) -> Any:
        for member in vars(self).get("members", ()):
            if member.name == name:
                return member
        raise AttributeError(f"the pipeline group has no member or attribute {name!r}")

    def __repr__(self) -> str:
        return f"PipelineGroup(name={self.name!r})"

    def _configs(self) -> dict[str, PipelineConfig]:
        configs = {}
        for member in self.members:
            name = name_of(member)
            if member.pipeline_config is None:
                raise self._error(f"`{name}` has no pipeline_config")
            if member.pipeline_config.barrier_ptr is not None:
                raise self._error(f"`{name}` has a barrier_ptr, but the group owns the barriers")
            if member.pipeline_group is not None:
                raise self._error(f"`{name}` is already in `{name_of(member.pipeline_group)}`")
            if name in configs:
                raise self._error(f"two members are called `{name}`")
            configs[name] = member.pipeline_config
        if len(configs) < 2:
            raise self._error(f"it needs two members or more, not {len(configs)}")
        return configs

    def _check_agreement(self, configs: dict[str, PipelineConfig]) -> None:
        side = "producer" if self.mode is PipelineGroupMode.Fork else "consumer"
        advance = "advance_on_acquire" if side == "producer" else "advance_on_wait"
        properties: dict[str, Callable[[PipelineConfig], object]] = {
            "num_stages": lambda config: config.num_stages,
            f"the kind of {side}": lambda config: getattr(config.pipeline_type, f"{side}_kind"),
            "interleave_stride": lambda config: config.strides,
            advance: lambda config: getattr(config, advance),
            f"{side}_signaling_threads": lambda c: getattr(c, f"{side}_signaling_threads").name,
        }
        if side == "producer":
            properties["async_producer_op"] = lambda config: config._producer_op.name
        for what, read in properties.items():
            values = {name: read(config) for name, config in configs.items()}
            if len(set(values.values())) > 1:
                raise self._error(f"{what} must be the same, but is {_listed(values)}")
        groups = {name: getattr(config, f"{side}_group") for name, config in configs.items()}
        sizes = [_possible_threads(config, side) for config in configs.values()]
        if all(sizes) and not set.intersection(*sizes):
            declared = _listed({name: group.size for name, group in groups.items()})
            raise self._error(f"{side}_group must be the same threads, but its size is {declared}")

    def _error(self, fault: str) -> ScheduleError:
        return ScheduleError("pipeline-group", f"in the pipeline group `{name_of(self)}`, {fault}")


def _listed(values: dict[str, Any]) -> str:
    return " and ".join(f"{value} for `{name}`" for name, value in values.items())


def _possible_threads(config: PipelineConfig, side: str) -> set[int]:
    """Return the numbers of threads that a side's group may stand for, or none if any may.

    The consumers of TMA may be counted in warps, and with those of other CTAs. The verifier checks
    such a size, and a run-time one, against the tasks.
    """
    group, kind = getattr(config, f"{side}_group"), config.pipeline_type
    has_peers = (
        side == "consumer" and kind.producer_kind == "tma" and prod(config.cluster_vmnk[1:]) > 1
    )
    if has_peers or is_dynamic(group.size) or group.agent not in (Agent.Thread, Agent.Warp):
        return set()
    if getattr(kind, f"{side}_kind") != "async":
        return {int(group.size)}  # One thread of each warp signals.
    threads = int(group.threads)
    in_warps = side == "consumer" and kind is PipelineType.TmaAsync
    return {threads, threads * WARP_SIZE} if in_warps else {threads}
