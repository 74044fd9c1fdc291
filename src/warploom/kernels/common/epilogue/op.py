"""What an epilogue computes from the accumulators: scales, and then the user's function."""

from __future__ import annotations

from typing import Any, NamedTuple

from warploom import Float32, Int32, cute

from ...fusion import Fusion, Node, Subtile
from ..fragments import GROUP_COLUMNS, outer_product
from ..scales import Scales
from ..tensors import Coord, Index


def gate_offsets_of(fusion: Fusion | None, n: Index) -> tuple[Index, ...]:
    """Return the rows of B that make column 0 of a result of `n` columns: two for a gate."""
    return (0, n) if fusion is not None and fusion.is_gated else (0,)


class Prefetched(NamedTuple):
    """The loads that `EpilogueOp.fetch` has started."""

    row_scales: list[Float32] | None
    column_scales: list[list[Float32]]  # For each of the `sources`.
    inputs: dict[Node, Any] | None


class EpilogueOp:
    """Turns complete accumulators into the result's values. `scales` are constant along K."""

    def __init__(
        self, gate_offsets: tuple[Index, ...], scales: Scales | None, fusion: Fusion | None
    ) -> None:
        self.gate_offsets, self._scales, self._fusion = gate_offsets, scales, fusion
        self.partner = fusion.partner if fusion else None
        #: The places among `outputs` of those that wait for `quantize`.
        self.quantized = fusion.quantized if fusion else []
        #: How many of a tile's columns make one of `outputs`.
        self.column_step = 2 if fusion and fusion.is_interleaved else 1

    def sources(self, column: Index) -> list[Int32]:
        """Return where each of the `accs` of a subtile begins in the accumulator, given its column.

        With a `partner`, that holds for a subtile whose width divides the partner's distance.
        """
        if self.partner:
            return [Int32(column), cute.assume(Int32(self.partner.source(column)), GROUP_COLUMNS)]
        return [Int32(offset + column) for offset in self.gate_offsets]

    @property
    def inputs(self) -> dict[Node, cute.Tensor]:
        """The inputs that have a value for each element of the result, as (M, N, L)."""
        return self._fusion.inputs if self._fusion else {}

    @property
    def has_matrices(self) -> bool:
        """Whether any operand but the result is of the result's size."""
        return self._fusion is not None and self._fusion.has_matrices

    @property
    def reduces(self) -> bool:
        """Whether any output is a reduction."""
        return self._fusion is not None and self._fusion.reduces

    def outputs(self, result: cute.Tensor) -> list[cute.Tensor]:
        """Return the tensors that `evaluate` gives values for, as (M, N, L)."""
        if self._fusion is None:
            return [result]
        others = self._fusion.outputs
        return [result, *others] if self._fusion.has_result else others

    def fetch(self, coord: Coord, columns: int, batch: Int32, row_limit: Int32) -> Prefetched:
        """Start to read the scales and the small inputs of a warp's subtile, for `apply`."""
        (row, column), of_rows, of_columns = coord, None, []
        if self._scales is not None:
            of_a, of_b = self._scales
            groups = [self.sources(column + at) for at in range(0, columns, GROUP_COLUMNS)]
            for starts in zip(*groups):
                by_group = [of_b.load_for_columns(at, GROUP_COLUMNS, batch) for at in starts]
                of_columns.append([scale for scales in by_group for scale in scales])
            of_rows = of_a.load_for_rows(row, batch)
        inputs = self._fusion.fetch(coord, columns, batch, row_limit) if self._fusion else None
        return Prefetched(of_rows, of_columns, inputs)

    def evaluate(
        self,
        accs: list[cute.TensorSSA],
        fetched: Prefetched,
        coord: Coord,
        batch: Int32,
        row_limit: Int32,
    ) -> list[cute.TensorSSA]:
        """Return a warp's subtile of each of `outputs`, given the accumulators at its `sources`.

        It takes part in any reductions, and stores nothing else.
        """
        accum = self._scaled(accs, fetched)
        if self._fusion is None:
            return [accum]
        return self._fusion.evaluate(accum, coord, batch, row_limit, fetched.inputs)

    def quantize(
        self, subtiles: list[Subtile], computed: list[dict[int, cute.TensorSSA]], batch: Int32
    ) -> list[dict[int, cute.TensorSSA]]:
        """Finish the `quantized` outputs of the subtiles of a block, as `Fusion.quantize` does."""
        assert self._fusion is not None
        return self._fusion.quantize(subtiles, computed, batch)

    def apply(
        self,
        accs: list[cute.TensorSSA],
        fetched: Prefetched,
        coord: Coord,
        batch: Int32,
        row_limit: Int32,
    ) -> cute.TensorSSA | None:
        """Do `evaluate`, store the other outputs, and return the result's values if it has any."""
        accum = self._scaled(accs, fetched)
        if self._fusion is None:
            return accum
        return self._fusion.apply(accum, coord, batch, row_limit, fetched.inputs)

    def _scaled(self, accs: list[cute.TensorSSA], fetched: Prefetched) -> Any:
        """Return `accum`, which is a pair for a gate or a partner."""
        if fetched.row_scales is not None:
            accs = [
                acc * outer_product(fetched.row_scales, columns)
                for acc, columns in zip(accs, fetched.column_scales)
            ]
        return tuple(accs) if len(accs) > 1 else accs[0]
