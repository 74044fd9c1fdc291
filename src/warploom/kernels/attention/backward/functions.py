"""Applies a user's score and mask functions to scores that have a row for each key."""

from __future__ import annotations

from typing import Any

from warploom import Boolean, Float32, Int32, cute

from ...common.fragments import own_rows
from ...fusion.functions import Evaluation
from ...fusion.program import ACCUM, Node, Program
from ..functions import ScoreRules, each_score
from ..masking import row_places
from ..scheduler import Row


class KeyRules(ScoreRules):
    """The score function's program has a second output: its derivative by the score.

    A `place` is a tile, the queries' head, the warp's first key and the first query.
    """

    def values_and_slopes(self, scores: cute.Tensor, *place: Any) -> list[cute.TensorSSA]:
        """Return what the score function makes of a thread's scores, and its derivatives."""
        program = self.functions.score
        assert program is not None
        evaluation = self._by_keys(program, scores, *place)
        found = [each_score(evaluation[output.node], scores) for output in program.outputs]
        return [cute.TensorSSA(list(map(Float32, x)), scores.shape, Float32) for x in found]

    def zero_hidden(self, fragments: list[cute.Tensor], *place: Any) -> None:
        """Put zeros wherever any mask function hides a score."""
        if program := self.functions.mask:
            values = self._by_keys(program, fragments[0], *place)[program.outputs[0].node]
            for at, value in enumerate(each_score(values, fragments[0])):
                for fragment in fragments:
                    fragment[at] = cute.where(value != 0, fragment[at], Float32(0))

    def _by_keys(
        self,
        program: Program,
        scores: cute.Tensor,
        tile: Any,
        head: Int32,
        key: Int32,
        query: Int32,
    ) -> Evaluation:
        first = query + cute.arch.lane_idx() % 4 * 2
        places = {
            at: (Row(head, first + further, Boolean(True)), own_key)
            for half, own_key in enumerate(own_rows(key))
            for at, further in row_places(scores, half)
        }

        def leaf(node: Node) -> Any:
            if node.name == ACCUM:
                values = [x * self._scale for x in scores.load()]
            else:
                values = [self._read(node.name, tile, *places[at], 0) for at in sorted(places)]
            return cute.TensorSSA(values, len(values), type(values[0]))

        return Evaluation(program, leaf, self._is_coarse)
