"""Applies a user's score and mask functions to scores that have a row for each key."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import add, or_
from typing import Any, NamedTuple

from warploom import Boolean, Float32, Int32, Int64, Uint32, cute

from ...common.fragments import own_columns, own_rows
from ...fusion.functions import Evaluation
from ...fusion.program import ACCUM, Node
from ..functions import ScoreRules, each_score
from ..masking import row_places
from ..problem import INDICES, AttentionKind, FunctionOperand
from ..scheduler import Row


class ScoreCoord(NamedTuple):
    """Where a warp's scores are: the head of their queries, their first key and first query."""

    tile: Any  # A `KeyTile`, which has the fields of a `QueryTile` that `read` uses.
    head: Int32
    key: Int32
    query: Int32


class KeyRules(ScoreRules):
    """The functions, for steps of so many `queries`.

    The score's program has further outputs: its derivative by the score, and then by each operand
    that has one of the `gradients`. Those are FP32 tensors, which broadcast as operands do.
    """

    def __init__(
        self,
        kind: AttentionKind,
        queries: int,
        scale: Float32,
        operands: Sequence[Any],
        gradients: Sequence[tuple[FunctionOperand, cute.Tensor]],
    ) -> None:
        super().__init__(kind, scale, operands)
        self._queries, self.gradients = queries, gradients

    def scores_at(self, place: ScoreCoord, unscaled: cute.Tensor) -> Evaluation:
        """Start to load the score function's operands. `unscaled` scores are read only later."""
        program, places = self.functions.score, self._places(place)
        assert program is not None

        def read(name: str) -> cute.TensorSSA:
            if name == ACCUM:
                values = [x * self._scale for x in unscaled.load()]
            else:
                values = [self.read(name, place.tile, *each) for each in places]
            return cute.TensorSSA(values, len(values), type(values[0]))

        names = [x.name for x in program.nodes if x.function == "input"]
        loaded = {name: read(name) for name in names if name not in (ACCUM, *INDICES)}

        def leaf(node: Node) -> cute.TensorSSA:
            return loaded[node.name] if node.name in loaded else read(node.name)

        return Evaluation(program, leaf, self._is_coarse)

    def output(self, evaluation: Evaluation, at: int, like: cute.Tensor) -> cute.TensorSSA:
        """Return one output of the score's program."""
        assert self.functions.score is not None
        values = each_score(evaluation[self.functions.score.outputs[at].node], like)
        return cute.TensorSSA(list(map(Float32, values)), like.shape, Float32)

    def allowed_bits(self, place: ScoreCoord) -> Uint32:
        """Return the mask function at a thread's scores, in one register. It has at most 32."""
        allowed = self.allows(place.tile, self._places(place))
        return reduce(
            or_, [cute.where(x, Uint32(1 << at), Uint32(0)) for at, x in enumerate(allowed)]
        )

    def add_gradients(
        self, evaluation: Evaluation, place: ScoreCoord, weights: cute.Tensor, dp: cute.Tensor
    ) -> None:
        """Add a step's terms to the operands' gradients. A weight of 0 may be outside them."""
        tile, head, first_key, first_query = place
        query = first_query + cute.arch.lane_idx() % 4 * 2
        for at, (operand, tensor) in enumerate(self.gradients, 2):
            terms = self.output(evaluation, at, dp) * (weights.load() * dp.load())
            for half, key in enumerate(own_rows(first_key)):
                coord = tile.queries.batch, head, tile.queries.start + query, tile.keys.start + key
                start = tensor.iterator + sum(Int64(x) * y for x, y in zip(coord, tensor.stride))
                own = [(terms[x], weights[x] != 0, far) for x, far in row_places(dp, half)]
                if "query" in operand.modes:
                    for term, is_seen, further in own:
                        _add_if(is_seen, start + further * tensor.stride[2], term)
                else:
                    total = reduce(add, [cute.where(seen, term, 0.0) for term, seen, _ in own])
                    total = cute.arch.warp_reduction_sum(total, threads_in_group=4)
                    _add_if((cute.arch.lane_idx() % 4 == 0) & (total != 0), start, total)

    def _places(self, place: ScoreCoord) -> list[tuple[Row, Int32]]:
        """Return the query and the key of each of a thread's scores."""
        pairs = own_columns(place.query, self._queries)
        keys, exists = own_rows(place.key), Boolean(True)
        return [
            (Row(place.head, x + odd, exists), y) for x in pairs for y in keys for odd in (0, 1)
        ]


def zero_hidden(fragment: cute.Tensor, allowed_bits: Uint32) -> None:
    """Put zeros wherever the mask function hides a score."""
    for at in range(cute.size(fragment)):
        fragment[at] = cute.where(allowed_bits & (1 << at) != 0, fragment[at], Float32(0))


@cute.jit
def _add_if(condition: Boolean, address: cute.Pointer, term: Float32) -> None:
    if condition:
        cute.arch.red(address, term, op="add")
