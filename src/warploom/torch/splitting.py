"""Which modes of a GEMM with an epilogue can be split among devices, and what that changes.

A mode of the result is counted from the last, so -1 is N and -2 is M. `K` is the contracted one.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from math import lcm, prod
from typing import Any

from ..kernels.fusion.program import CHUNKS, COLUMN, ROW, Partner, Table
from ..operators.fusion.expression import Term, parameter, term, term_of
from ..operators.fusion.stage import Stage, replaced
from ..operators.fusion.traced import REDUCTIONS, from_terms

K, M, N = 0, -2, -1


def reduced_modes(stage: Stage, output: str, rank: int) -> Sequence[int]:
    """Return the modes of the result that an output sums up, or otherwise reduces."""
    dim = dict(stage.traced.reduced_modes).get(output, ())
    return range(-rank, 0) if dim is None else [mode % rank - rank for mode in dim]


def can_split(stage: Stage, shape: Sequence[int], mode: int, parts: int) -> bool:
    """Whether each of some parts of a mode of D's `shape` can be computed by itself."""
    traced, nodes = stage.traced, stage.traced.program.nodes
    for name, value in zip(traced.outputs, traced.terms):
        if mode in reduced_modes(stage, name, len(shape)) and value.function not in REDUCTIONS:
            return False  # It is a function of the total, which no part has.
    indices = [node for node in nodes if node.function == "index"]
    if mode != N:  # Rows are counted through all leading modes.
        return prod(shape[:mode]) == 1 or all(node.name != ROW for node in indices)

    if stage.scale_outputs:
        return False
    outputs = traced.program.outputs
    stored = {output.half for output in outputs}
    if (stored | {node.half for node in indices}).intersection(CHUNKS):
        return False
    if any(isinstance(node.columns, Table) for node in indices):
        return False
    periods = [_period(node.columns) for node in nodes if node.columns]
    has_halves = stored | {node.half for node in nodes} != {None}
    return not (periods or has_halves) or shape[N] % (parts * lcm(*periods)) == 0


def _period(columns: Partner | Table) -> int:
    return 2 * columns.distance if isinstance(columns, Partner) else prod(columns)


def modes_of(stage: Stage, name: str, own: Sequence[int], shape: Sequence[int]) -> dict[int, int]:
    """Return, for each mode of the result along which an input varies, its own mode."""
    modes = {x: x for x in range(-min(len(own), len(shape)), 0) if own[x] != 1}
    if any(x.name == name and isinstance(x.columns, Table) for x in stage.traced.program.nodes):
        modes.pop(N, None)
    return modes


def is_chunked(stage: Stage, name: str) -> bool:
    """Whether an input is read as a first and a second half, so that a part needs some of each."""
    return any(x.name == name and x.half in CHUNKS for x in stage.traced.program.nodes)


def for_part(
    stage: Stage, values: Mapping[str, Any], shape: Sequence[int], starts: Mapping[int, int]
) -> tuple[Stage, Mapping[str, Any]]:
    """Return a stage and its inputs for the part that `starts` somewhere, with global indices."""
    firsts = {ROW: 0, COLUMN: 0}
    for mode, start in starts.items():
        if mode != K:
            firsts[COLUMN if mode == N else ROW] += start * prod(shape[mode:N][1:])
    read = {x.name for x in stage.traced.program.nodes if x.function == "index"}
    shifted = tuple([name for name, first in firsts.items() if first and name in read])
    if not shifted:
        return stage, values
    return _with_firsts(stage, shifted), {**values, **{f"first {x}": firsts[x] for x in shifted}}


@lru_cache(maxsize=256)
def _with_firsts(stage: Stage, indices: tuple[str, ...]) -> Stage:
    def substitute(part: Term) -> Term | None:
        if part.function != "index" or part.detail[0] not in indices:
            return None
        first = parameter(f"first {part.detail[0]}")
        return term("add", (part, term_of(first if part.detail[1] is None else 2 * first)))

    traced = stage.traced
    outputs = {name: replaced(x, substitute) for name, x in zip(traced.outputs, traced.terms)}
    return Stage(
        from_terms((*traced.inputs, *[f"first {x}" for x in indices]), outputs), stage.types
    )
