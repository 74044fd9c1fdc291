"""Who takes part in a pipeline, and how they signal."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from math import prod

from ..cute import arch
from ..cute.arch import WARP_SIZE
from ..frontend.numeric import Scalar, is_dynamic


class Agent(Enum):
    """The unit in which a `CooperativeGroup` is counted."""

    Thread = auto()
    Warp = auto()
    ThreadBlock = auto()
    ThreadBlockCluster = auto()


class PipelineOp(Enum):
    """The kind of producer or consumer at one end of a pipeline, which decides how it arrives.

    `AsyncThread` is ordinary threads, `AsyncLoad` their `cp.async` copies, `TCGen05Mma` Blackwell's
    MMAs, `ClcLoad` cluster launch control, and `Composite` a mix of threads and MMAs.
    """

    AsyncThread = auto()
    TCGen05Mma = auto()
    TmaLoad = auto()
    ClcLoad = auto()
    TmaStore = auto()
    Composite = auto()
    AsyncLoad = auto()


@dataclass(frozen=True, eq=False)
class CooperativeGroup:
    """The `size` threads, warps, CTAs or clusters that arrive at one end of a pipeline.

    A group of `Agent.Thread` gives the number of arrivals itself, however many threads stand behind
    each one. The pipeline converts any other group, according to whether each thread or each warp
    arrives. `alignment` is ignored.
    """

    agent: Agent
    size: Scalar = 1
    alignment: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.agent, Agent):
            raise TypeError(f"a cooperative group is made of an Agent, not {self.agent!r}")
        if not is_dynamic(self.size) and self.size < 1:
            raise ValueError(f"a cooperative group has at least one member, not {self.size}")

    @property
    def threads(self) -> Scalar:
        """The number of threads in the group."""
        if self.agent is Agent.Thread:
            return self.size
        if self.agent is Agent.Warp:
            return self.size * WARP_SIZE
        ctas = arch.cluster_size() if self.agent is Agent.ThreadBlockCluster else 1
        return self.size * ctas * prod(arch.block_dim())

    @property
    def warps(self) -> Scalar:
        """The number of warps in the group."""
        return (self.threads + WARP_SIZE - 1) // WARP_SIZE

    def arrivals(self, one_per_warp: bool) -> Scalar:
        """Return how often the group arrives in a phase, if each thread or each warp does."""
        return self.warps if one_per_warp and self.agent is not Agent.Thread else self.threads


def check_group(group: object) -> None:
    """Refuse anything but a `CooperativeGroup`."""
    if not isinstance(group, CooperativeGroup):
        raise TypeError(f"expected a pipeline.CooperativeGroup, not {group!r}")
