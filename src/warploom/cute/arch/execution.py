"""A thread's registers and pace, its assertions, and the overlap of one launch with the next."""

from __future__ import annotations

from operator import index

from ...frontend.control.branches import only_if
from ...frontend.numeric import Boolean, Scalar, Uint32, to_ir
from ...frontend.user_op import public_op
from ...isa.debug import AssertFail
from ...isa.execution import GridDependency, SetMaxRegisters, Sleep


@public_op
def setmaxregister_increase(reg_count: int) -> None:
    """Wait until each thread of the warpgroup can have `reg_count` registers, and take them."""
    SetMaxRegisters(index(reg_count), increase=True)()


@public_op
def setmaxregister_decrease(reg_count: int) -> None:
    """Give back to the block all but `reg_count` registers of each thread of the warpgroup."""
    SetMaxRegisters(index(reg_count), increase=False)()


warpgroup_reg_alloc = setmaxregister_increase
warpgroup_reg_dealloc = setmaxregister_decrease


@public_op
def griddepcontrol_wait() -> None:
    """Wait until the launches that this one depends on have ended, and see their writes."""
    GridDependency("wait")()


@public_op
def griddepcontrol_launch_dependents() -> None:
    """Let a dependent launch start once every block of this one has called this or ended."""
    GridDependency("launch_dependents")()


@public_op
def nanosleep(sleep_time: Scalar) -> None:
    """Pause the thread for up to twice `sleep_time` nanoseconds."""
    Sleep()(to_ir(sleep_time, Uint32))


@public_op
def device_assert(condition: Scalar, message: str) -> None:
    """End the launch where the condition is false. Unlike with `assert`, a GPU prints `message`.

    It is a function call, which makes the assembler serialise any WGMMAs of the same kernel.
    """
    with only_if(~Boolean(condition)):
        AssertFail(message)()
