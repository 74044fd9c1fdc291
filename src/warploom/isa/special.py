"""Special registers: where a thread is, how large the launch is, and the time."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

from .. import ir
from ..hw.limits import MAX_BLOCK, MAX_CLUSTER, MAX_GRID
from ..ir import S32, S64, SM_80, SM_90, U32, Effect, Facts, Kernel, Target, Type
from ..machine import Warp
from .instruction import DeviceInstruction, Lanes, require

_AXES = "xyz"
# Each register that is an index, and the register that holds its extent.
_EXTENT_OF = {
    "tid": "ntid",
    "ctaid": "nctaid",
    "clusterid": "nclusterid",
    "cluster_ctaid": "cluster_nctaid",
    "cluster_ctarank": "cluster_nctarank",
}
_VECTORS: tuple[str, ...] = ("tid", "ntid", "ctaid", "nctaid", "clusterid", "nclusterid")
_VECTORS += ("cluster_ctaid", "cluster_nctaid")
_CHANGING = ("smid", "warpid", "clock", "clock64", "globaltimer", "globaltimer_lo")
_NAMES = (
    *[f"{vector}.{axis}" for vector in _VECTORS for axis in _AXES],
    *[f"lanemask_{relation}" for relation in ("eq", "le", "lt", "ge", "gt")],
    *("laneid", "cluster_ctarank", "cluster_nctarank", "nsmid", "dynamic_smem_size"),
    *("total_smem_size", "aggr_smem_size", "nwarpid", "gridid"),
    *_CHANGING,
)


@dataclass(frozen=True)
class SpecialRegister(DeviceInstruction):
    """Read a register such as "tid.x" or "clock64", named as in PTX but without the `%`.

    The result is an S32, or an S64 for `clock64` and `globaltimer`.
    """

    register: str

    def __post_init__(self) -> None:
        require(self.register in _NAMES, f"%{self.register} is not a known special register")

    @property
    def name(self) -> str:
        return f"%{self.register}"

    @property
    def result_types(self) -> tuple[Type, ...]:
        return (S64 if self.register in ("clock64", "globaltimer") else S32,)

    @property
    def effect(self) -> Effect:
        return Effect.READS if self.register in _CHANGING else Effect.PURE

    @property
    def needs(self) -> Target:
        return SM_90 if "cluster" in self.register or "aggr" in self.register else SM_80

    def cuda(self) -> str | None:
        vector, _, axis = self.register.partition(".")
        builtins = {
            "tid": "threadIdx",
            "ntid": "blockDim",
            "ctaid": "blockIdx",
            "nctaid": "gridDim",
        }
        return f"{builtins[vector]}.{axis}" if vector in builtins else None

    def ptx(self, d: str) -> str:
        return f"mov.u{self.result_types[0].bits} {d}, %{self.register};"

    def facts(self) -> Facts | None:
        kernel = ir.current(self).function
        if not isinstance(kernel, Kernel) or not kernel.target.includes(self.needs):
            return None
        vector, _, axis = self.register.partition(".")
        if vector in _EXTENT_OF:
            return Facts(1, 0, _extent(kernel, _EXTENT_OF[vector], axis).high - 1)
        if vector in _EXTENT_OF.values():
            return _extent(kernel, vector, axis)
        if vector == "laneid":
            return Facts(1, 0, 31)
        return None if vector.startswith(("lanemask", "gridid")) else Facts(1, 0, S32.high)

    def execute(self, warp: Warp) -> Lanes:
        return warp.special(self.register)


def _extent(kernel: Kernel, register: str, axis: str) -> Facts:
    cluster = kernel.cluster or (1, 1, 1)
    index = _AXES.index(axis)
    grid, side = kernel.grid[index], cluster[index]
    known, most = {
        "ntid": (kernel.block[index], MAX_BLOCK[index]),
        "nctaid": (grid, MAX_GRID[index]),
        "nclusterid": (grid and side and grid // side, MAX_GRID[index]),
        "cluster_nctaid": (side, MAX_CLUSTER),
        "cluster_nctarank": (prod(extent or 0 for extent in cluster), MAX_CLUSTER),
    }[register]
    return Facts(known, known, known) if known else Facts(1, 1, most)


@dataclass(frozen=True)
class SharedBase(DeviceInstruction):
    """The shared::cta address of the CTA's dynamic shared memory, a multiple of 1024."""

    name = "shared memory"
    result_types = (U32,)
    effect = Effect.PURE

    def cuda(self) -> str:
        return "(u32)__cvta_generic_to_shared(shared_memory)"

    def facts(self) -> Facts:
        return Facts(1024, 0, 1 << 28)

    def execute(self, warp: Warp) -> Lanes:
        return U32.dtype.type(warp.block.shared.address)
