"""Register limits, sleeping, assertions and programmatic dependent launch."""

from __future__ import annotations

from operator import index

from ...frontend.control.branches import only_if
from ...frontend.numeric import Boolean, Scalar, Uint32, to_ir
from ...frontend.user_op import public_op
from ...isa.debug import AssertFail
from ...isa.execution import GridDependency, SetMaxRegisters, Sleep


@public_op
def setmaxregister_increase(reg_count: int) -> None:
    """Raise the register limit of each thread of the warpgroup to `reg_count` (`setmaxnreg.inc`).

    The count is a multiple of 8 from 24 to 256. The whole warpgroup makes the call, and waits until
    other warps of the CTA have released enough registers.
    """
    SetMaxRegisters(index(reg_count), increase=True)()


@public_op
def setmaxregister_decrease(reg_count: int) -> None:
    """Lower the register limit of each thread of the warpgroup to `reg_count` (`setmaxnreg.dec`).

    The count is a multiple of 8 from 24 to 256. The whole warpgroup makes the call, and the CTA's
    other warps can then take the registers.
    """
    SetMaxRegisters(index(reg_count), increase=False)()


warpgroup_reg_alloc = setmaxregister_increase
warpgroup_reg_dealloc = setmaxregister_decrease


@public_op
def griddepcontrol_wait() -> None:
    """Wait until the kernels that this one depends on have ended and their writes are visible.

    A kernel that is launched with `use_pdl=True` calls it before it touches their data.
    """
    GridDependency("wait")()


@public_op
def griddepcontrol_launch_dependents() -> None:
    """Let a dependent kernel start once every CTA of this one has called this or ended."""
    GridDependency("launch_dependents")()


@public_op
def nanosleep(sleep_time: Scalar) -> None:
    """Pause the thread for up to twice `sleep_time` nanoseconds."""
    Sleep()(to_ir(sleep_time, Uint32))


@public_op
def device_assert(condition: Scalar, message: str) -> None:
    """Fail the launch if `condition` is false. Unlike with `assert`, a GPU prints `message`.

    It is a function call, which makes the assembler serialise any WGMMAs of the same kernel.
    """
    with only_if(~Boolean(condition)):
        AssertFail(message)()
