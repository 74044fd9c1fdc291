"""Applies a user's score and mask functions, which are programs, to a warp's scores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from warploom import BFloat16, Boolean, Float32, Int32, Int64, cute

from ..fusion.functions import Evaluation
from ..fusion.program import ACCUM, Node, Program
from .masking import Band, row_places
from .problem import INDICES, AttentionKind, split_cap
from .scheduler import QueryTile, Row


class ScoreRules:
    """What becomes of Q K^T before the softmax. `operands` are in the order of the kind's.

    A tensor among them is (batch, heads, queries, keys), and is read at packed rows.
    """

    def __init__(self, kind: AttentionKind, scale: Float32, operands: Sequence[Any]) -> None:
        self.functions, self._window, self._scale = kind.functions, kind.window, scale
        self.kind, self._is_coarse = kind, kind.dtype is BFloat16  # Such weights keep eight bits.
        given = zip(self.functions.operands, operands, strict=True)
        self._operands = {operand.name: (operand, value) for operand, value in given}

    @property
    def remaining_scale(self) -> Float32 | None:
        """What `modify` leaves for the softmax to multiply by, which costs it nothing."""
        if self.functions.score is None:
            return self._scale
        cap = split_cap(self.functions.score)[1]
        return None if cap is None else Float32(cap)

    def modify(
        self,
        scores: cute.Tensor,
        tile: QueryTile,
        rows: list[Row],
        column: Int32,
        has_all_keys: bool,
    ) -> None:
        """Apply any score function to the scores of a thread's two rows, from `column` on."""
        if program := self.functions.score:
            evaluation = self._evaluation(program, scores, tile, rows, column, has_all_keys)
            values = evaluation[split_cap(program)[0]]
            for at, value in enumerate(each_score(values, scores)):
                scores[at] = Float32(value)

    def hide(self, scores: cute.Tensor, tile: QueryTile, rows: list[Row], column: Int32) -> None:
        """Put -inf wherever the window, the keys' end or the mask function hides a score."""
        band = Band.of(self._window, tile.queries.length, tile.keys.length)
        band.mask(scores, [row.query for row in rows], column, fill=-Float32.inf)
        if program := self.functions.mask:
            values = self._evaluation(program, scores, tile, rows, column)[program.outputs[0].node]
            for at, value in enumerate(each_score(values, scores)):
                scores[at] = cute.where(value != 0, scores[at], Float32(-Float32.inf))

    def allows(self, tile: QueryTile, places: list[tuple[Row, Int32]]) -> list[Boolean]:
        """Return the mask function at each of some rows and keys."""
        program = self.functions.mask
        assert program is not None

        def leaf(node: Node) -> Any:
            values = [self.read(node.name, tile, *place) for place in places]
            return cute.TensorSSA(values, len(values), type(values[0]))

        found = Evaluation(program, leaf, self._is_coarse)[program.outputs[0].node]
        values = found.elements if isinstance(found, cute.TensorSSA) else [found] * len(places)
        return [value != 0 for value in values]

    def _evaluation(
        self,
        program: Program,
        scores: cute.Tensor,
        tile: QueryTile,
        rows: list[Row],
        column: Int32,
        has_all_keys: bool = False,
    ) -> Evaluation:
        first = column + cute.arch.lane_idx() % 4 * 2

        def leaf(node: Node) -> Any:
            values = {
                at: scores[at] * self._scale
                if node.name == ACCUM
                else self.read(node.name, tile, row, first, further, has_all_keys)
                for half, row in enumerate(rows)
                for at, further in row_places(scores, half)
            }  # The compiler shares what is the same at several places.
            return cute.TensorSSA(
                [values[at] for at in sorted(values)], len(values), type(values[0])
            )

        return Evaluation(program, leaf, self._is_coarse)

    def read(
        self,
        name: str,
        tile: QueryTile,
        row: Row,
        key: Int32,
        further: int = 0,
        exists: bool = False,
    ) -> Any:
        """Return an index or an operand, for the key that is `further` than the thread's first.

        Past a tensor's edge, where no score counts, its last element is read. A key that surely
        `exists` needs no such test.
        """
        if name in INDICES:
            return Int32((tile.sequence, row.head, row.query, key + further)[INDICES.index(name)])
        operand, value = self._operands[name]
        if operand.dtype is None:
            return value
        coord = tile.queries.batch, row.head, tile.queries.start + row.query, tile.keys.start + key
        address = value.iterator
        for mode, index, extent, stride in zip(INDICES, coord, value.shape, value.stride):
            if mode == "key" and mode in operand.modes:  # The thread's keys share one address.
                address += Int64(index) * stride
                if exists and operand.has_aligned_pairs:
                    return cute.make_tensor(address + (further & ~1), 2).load()[further & 1]
                address += (further if exists else (extent - 1 - index).minimum(further)) * stride
            elif mode in operand.modes:
                address += Int64(index.minimum(extent - 1)) * stride
        return cute.make_tensor(address, 1)[0]


def each_score(values: Any, scores: cute.Tensor) -> Sequence[Any]:
    """Return a node's value for each score. One that reads no input has the same for all."""
    return values.elements if isinstance(values, cute.TensorSSA) else [values] * cute.size(scores)
