"""What the copies to and from TMEM share: each instruction covers a fixed footprint there."""

from __future__ import annotations

from typing import Any

from .... import ir
from ....errors import LayoutError
from ....frontend.numeric import Numeric
from ....layout import Layout, coalesce, composition, concat, size
from ...atom import CopyAtom, CopyOp, CopyTrait
from ...storage import AddressSpace
from ...tensor import Tensor
from ...tiled_copy import TiledCopy, make_cotiled_copy
from ...transfer import pointer_in


class TmemCopyTrait(CopyTrait):
    """`footprint` goes from the index of an element that one instruction moves to its offset."""

    def __init__(
        self,
        op: CopyOp,
        value_type: type[Numeric],
        layout_src: Layout,
        layout_dst: Layout,
        layout_ref: Layout,
        footprint: Layout,
    ) -> None:
        super().__init__(op, value_type, layout_src, layout_dst, layout_ref)
        self.footprint = coalesce(footprint)

    def columns(self, role: str, tensor: Tensor) -> list[ir.Value]:
        """Return each instruction's address, for a partitioned tensor in TMEM."""
        pointer = pointer_in(self, role, tensor, (AddressSpace.tmem,))
        values = self.values
        is_whole = size(tensor, 0) % values == 0
        if not is_whole or coalesce(composition(tensor.layout, values)) != self.footprint:
            raise ValueError(
                f"one {type(self.op).__name__} moves {self.footprint} of TMEM, which is not "
                f"how {tensor.layout} begins; partition it by a tiled copy that was made for it"
            )
        return [pointer._column_of(tensor.layout(at)) for at in range(0, size(tensor), values)]


def tile_over_tmem(atom: CopyAtom, threads: Layout, tensor: Tensor) -> TiledCopy:
    """Tile an atom over a tensor, given the offset of each thread's footprint."""
    trait: Any = atom._trait
    pointer_in(trait, "tensor", tensor, (AddressSpace.tmem,))
    try:
        return make_cotiled_copy(atom, concat(threads, trait.footprint), tensor.layout)
    except (LayoutError, ValueError):
        raise ValueError(
            f"{atom.op} moves {trait.footprint} of TMEM for each of {threads}, which doesn't "
            f"fit in {tensor.layout}; choose a shape of fewer lanes, or fewer repetitions"
        ) from None
