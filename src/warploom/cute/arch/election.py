"""Choosing one lane of a warp, and telling the assembler that all lanes agree."""

from __future__ import annotations

from typing import Any

from ... import ir
from ...frontend.control.branches import Conditional
from ...frontend.numeric import Boolean, Int32, Scalar, Uint32, to_ir
from ...frontend.user_op import public_op
from ...isa.collective import Elect, Vote
from . import divergence
from .indices import lanemask_lt


@public_op
def elect_sync() -> Any:
    """Elect one of the lanes that make this call, and return a Boolean that is true only there.

    The same lanes always elect the same one. They are synchronised, as by `sync_warp`.
    """
    if divergence.is_one_lane("elect_one"):
        return Boolean(True)
    members = divergence.members("elect_one")
    if ir.current().function.target.includes(ir.SM_90):
        return Boolean.wrap(Elect()(members)[1])
    return Uint32.wrap(Vote("ballot")(True, members)) & lanemask_lt() == 0


@public_op
def elect_one() -> Conditional:
    """Run the body of a `with` statement in one lane of each warp; see `elect_sync`."""
    return Conditional(elect_sync())


@public_op
def make_warp_uniform(value: Scalar) -> Int32:
    """Return an Int32 that is the same in all lanes, in a form that the assembler knows is uniform.

    Every lane must pass the same value. Branches and addresses that are computed from the result
    use the warp's uniform registers.
    """
    own = to_ir(value, Int32)
    if isinstance(own, ir.Constant):
        return Int32.wrap(own)
    common = divergence.from_first_lane(own)
    common.learn(own.facts)
    return Int32.wrap(common)
