"""Fences: between threads, and between the proxies through which memory is accessed."""

from __future__ import annotations

from dataclasses import dataclass

from ..hw.spaces import Space
from ..ir import SM_80, SM_90, U64, Target
from ..machine import Warp
from ..machine.checks.clocks import Row
from ..machine.tma.map_cache import acquire_tensor_map
from .instruction import DeviceInstruction, Lanes, require
from .spelling import SCOPES, flag, one_of


@dataclass(frozen=True)
class Fence(DeviceInstruction):
    """`fence`. `order` is "sc", "acq_rel", "acquire" or "release".

    With `shared_only` it is `.sync_restrict`: it releases only the CTA's shared memory, or
    acquires only the cluster's. The simulator lets it order global memory too.
    """

    order: str = "acq_rel"
    scope: str = "gpu"
    shared_only: bool = False

    def __post_init__(self) -> None:
        one_of("the order of a fence", self.order, ("sc", "acq_rel", "acquire", "release"))
        one_of("the scope", self.scope, SCOPES)
        if self.shared_only:
            one_of("the order of a sync_restrict fence", self.order, ("acquire", "release"))
            one_of("the scope of a sync_restrict fence", self.scope, ("cluster",))

    @property
    def name(self) -> str:
        whose = "cta" if self.order == "release" else "cluster"
        restriction = flag(f".sync_restrict::shared::{whose}", self.shared_only)
        return f"fence.{self.order}{restriction}.{self.scope}"

    @property
    def needs(self) -> Target:
        return SM_90 if self.scope == "cluster" or self.order in ("acquire", "release") else SM_80

    def ptx(self) -> str:
        return f"{self.name};"

    def execute(self, warp: Warp) -> None:
        if self.order != "release":
            warp.order.acquire(warp.mask, warp.block.observed)
        if self.order != "acquire":
            wide = (Row.DEVICE_FENCE,) if self.scope in ("gpu", "sys") else ()
            warp.order.fence(warp.mask, Row.CLUSTER_FENCE, *wide)


@dataclass(frozen=True)
class ProxyFence(DeviceInstruction):
    """`fence.proxy.async` or `.alias`. The former covers one `space`, or all if it is GENERIC.

    It makes ordinary writes visible to the TMA unit and to WGMMA.
    """

    kind: str = "async"
    space: Space = Space.GENERIC

    def __post_init__(self) -> None:
        one_of("the kind of proxy", self.kind, ("async", "alias"))
        require(self.kind == "async" or self.space is Space.GENERIC, "an alias fence has no space")

    @property
    def name(self) -> str:
        return f"fence.proxy.{self.kind}{self.space.value}"

    @property
    def needs(self) -> Target:
        return SM_90 if self.kind == "async" else SM_80

    def ptx(self) -> str:
        return f"{self.name};"

    def execute(self, warp: Warp) -> None:
        if self.kind == "async":
            shared = (Row.SHARED_PROXY,) if self.space is not Space.GLOBAL else ()
            device = () if self.space.is_shared else (Row.GLOBAL_PROXY,)
            warp.order.fence(warp.mask, *shared, *device)


@dataclass(frozen=True)
class RestrictedProxyFence(DeviceInstruction):
    """`fence.proxy.async::generic`: a `shared_only` `Fence` of an `order`, to the async proxy."""

    order: str

    needs = SM_90

    def __post_init__(self) -> None:
        _ = self._fence

    @property
    def _fence(self) -> Fence:
        return Fence(self.order, "cluster", shared_only=True)

    @property
    def name(self) -> str:
        return self._fence.name.replace("fence", "fence.proxy.async::generic")

    def ptx(self) -> str:
        return f"{self.name};"

    def execute(self, warp: Warp) -> None:
        steps = [self._fence, ProxyFence("async", Space.SHARED_CLUSTER)]
        for step in steps if self.order == "acquire" else reversed(steps):
            step.execute(warp)


@dataclass(frozen=True)
class MbarrierInitFence(DeviceInstruction):
    """Release this thread's `mbarrier.init`s, so that a relaxed cluster barrier publishes them."""

    name = "fence.mbarrier_init.release.cluster"
    needs = SM_90

    def ptx(self) -> str:
        return f"{self.name};"

    def execute(self, warp: Warp) -> None:
        warp.order.fence(warp.mask, Row.BARRIER_INIT)


@dataclass(frozen=True)
class TensorMapFence(DeviceInstruction):
    """What the two halves of the fence on edited tensor maps share."""

    scope: str = "gpu"

    needs = SM_90

    def __post_init__(self) -> None:
        one_of("the scope", self.scope, SCOPES)


@dataclass(frozen=True)
class TensorMapRelease(TensorMapFence):
    """Release the tensor maps that have been written in global memory."""

    name = "fence.proxy.tensormap::generic.release"

    def ptx(self) -> str:
        return f"{self.name}.{self.scope};"

    def execute(self, warp: Warp) -> None:
        warp.order.fence(warp.mask, Row.TENSOR_MAP)


@dataclass(frozen=True)
class TensorMapAcquire(TensorMapFence):
    """Make the TMA unit see the released tensor map at a generic address."""

    name = "fence.proxy.tensormap::generic.acquire"
    operand_types = (U64,)

    def ptx(self, address: str) -> str:
        return f"{self.name}.{self.scope} [{address}], 128;"

    def execute(self, warp: Warp, address: Lanes) -> None:
        for (at,) in warp.each_group(address):
            acquire_tensor_map(warp, at)
