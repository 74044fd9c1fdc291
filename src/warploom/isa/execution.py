"""Instructions on the running thread itself: its registers, its pace and its end."""

from __future__ import annotations

from dataclasses import dataclass

from ..ir import SM_90, SM_90A_OR_BLACKWELL, U32
from ..machine import Waiting, Warp
from .instruction import Collective, DeviceInstruction, Lanes, require
from .spelling import one_of


@dataclass(frozen=True)
class SetMaxRegisters(Collective):
    """`setmaxnreg`: give registers back to the CTA's pool, or wait to take more from it."""

    count: int
    increase: bool

    needs = SM_90A_OR_BLACKWELL
    is_aligned = True
    resizes_registers = True

    def __post_init__(self) -> None:
        require(
            24 <= self.count <= 256 and self.count % 8 == 0,
            f"setmaxnreg takes a multiple of 8 from 24 to 256, not {self.count}",
        )

    @property
    def name(self) -> str:
        return f"setmaxnreg.{'inc' if self.increase else 'dec'}"

    def ptx(self) -> str:
        return f"{self.name}.sync.aligned.u32 {self.count};"

    def execute(self, warp: Warp) -> Waiting[None]:
        yield from warp.block.register_pool.resize(warp, self.count, self.increase)


@dataclass(frozen=True)
class GridDependency(DeviceInstruction):
    """`griddepcontrol`. `action` is "launch_dependents" or "wait"."""

    action: str

    needs = SM_90

    def __post_init__(self) -> None:
        one_of("the action of griddepcontrol", self.action, ("launch_dependents", "wait"))

    @property
    def name(self) -> str:
        return f"griddepcontrol.{self.action}"

    def ptx(self) -> str:
        return f"{self.name};"

    def execute(self, warp: Warp) -> None:
        if self.action == "wait":
            warp.device.overlapped = None


@dataclass(frozen=True)
class Sleep(DeviceInstruction):
    """`nanosleep`: pause for about a U32 number of nanoseconds."""

    name = "nanosleep"
    operand_types = (U32,)

    def ptx(self, nanoseconds: str) -> str:
        return f"nanosleep.u32 {nanoseconds};"

    def execute(self, warp: Warp, nanoseconds: Lanes) -> Waiting[None]:
        warp.device.slept += max(pause for (pause,) in warp.each_group(nanoseconds))
        yield None


@dataclass(frozen=True)
class ExitThread(DeviceInstruction):
    """`exit`: end the thread. To the simulator it is the IR's `Return`."""

    name = "exit"

    def ptx(self) -> str:
        return "exit;"


@dataclass(frozen=True)
class Breakpoint(DeviceInstruction):
    """`brkpt`: stop for a debugger."""

    name = "brkpt"

    def ptx(self) -> str:
        return "brkpt;"

    def execute(self, warp: Warp) -> None:
        """The simulator has no debugger, and goes on."""


@dataclass(frozen=True)
class PerformanceEvent(DeviceInstruction):
    """`pmevent.mask`: signal to a profiler each of 16 events whose bit is set in `mask`."""

    mask: int

    name = "pmevent.mask"

    def __post_init__(self) -> None:
        require(0 <= self.mask <= 0xFFFF, f"the mask of pmevent has 16 bits, not {self.mask:#x}")

    def ptx(self) -> str:
        return f"{self.name} {self.mask};"

    def execute(self, warp: Warp) -> None:
        """The simulator has no such counters."""
