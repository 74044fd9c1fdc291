"""Which lanes of a warp reach the place that is being traced.

A `.sync` instruction must name exactly those lanes, and is cheapest with the constant mask of
the whole warp. The end of a loop can split the warp at its start, so the masks are settled only
when the whole kernel has been traced.
"""

from __future__ import annotations

from ... import ir
from ...frontend.context import current_trace
from ...hw.warp import FULL_MASK, WARP_SIZE
from ...ir import Value
from ...isa.collective import ActiveMask, Shuffle
from ...passes.divergence import settle_masks
from ...passes.uniformity import Uniformity


def members(needed_by: str) -> Value:
    """Return the U32 mask of the lanes that get here."""
    return _unsettled(ir.current(needed_by).emit(ActiveMask()).results[0])


def from_first_lane(value: Value) -> Value:
    """Return lane 0's S32 if the whole warp gets here, and otherwise the lane's own."""
    return _unsettled(Shuffle("idx", ir.S32)(value, 0, WARP_SIZE - 1, FULL_MASK))


def is_one_lane(needed_by: str) -> bool:
    """Whether it is already certain that at most one lane gets here."""
    builder = ir.current(needed_by)
    uniformity, block = Uniformity(builder.function, is_complete=False), builder.block
    while block.parent is not None:
        op = next(op for op in reversed(block.parent.ops) if block in op.blocks)
        is_first_arm = isinstance(op.operation, ir.If) and block is op.blocks[0]
        if is_first_arm and uniformity.picks_one(op.operands[0]):
            return True
        block = block.parent
    return False


def _unsettled(value: Value) -> Value:
    assert value.op is not None
    current_trace().deferred.setdefault(settle_masks, set()).add(value.op)
    return value
