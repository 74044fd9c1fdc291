"""A program with its operands, as a GEMM's kernel uses it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import cache
from typing import Any

from warploom import cute

from ..common.fragments import GROUP_COLUMNS, WARP_ROWS
from ..common.groups import Groups
from ..common.tensors import Index, batch_offset, is_constant, shape_only, transposed
from ..common.unused_rows import clear_unused_rows
from .blocks import quantize_subtiles
from .casts import ready_to_store
from .columns import (
    Rearranged,
    deinterleaved,
    half_of_columns,
    index_values,
    is_held,
    is_rearranged,
    with_pairs_swapped,
)
from .functions import DTYPES, Evaluation, are_coarse, broadcast
from .program import (
    ACCUM,
    ALTERNATING,
    CHUNKS,
    EVEN,
    ODD,
    RESULT,
    Node,
    Output,
    Partner,
    Program,
)
from .reduction import Reductions
from .subtile import Fetched, Subtile

_REGS_FOR_DROPOUT = 16
_REGS_FOR_A_BLOCK = 32  # Its values wait while other outputs are stored.
_REGS_FOR_A_REARRANGED_INPUT = 24  # One that each subtile loads anew.


class Fusion:
    """What a GEMM does to its accumulators before it stores them. It is made in host code.

    `operands` has a number or a tensor for each input and output but `accum` and `D`. A tensor has
    the modes (M, N, L) of `result`, with a static stride of 0 where it is broadcast or reduced,
    and twice the columns if it is taken in halves. Reductions need a `workspace` of
    `workspace_bytes`, aligned to eight bytes. A grouped GEMM gives its `offsets`, and L is then
    the group. A masked GEMM gives its `row_counts`. A reduction over columns has a partial result
    for each `slot_columns`, which must divide the width of every subtile.

    The GEMM takes `self.result` as its own. With a gate in alternating columns that is only the
    shape of `accum`: the GEMM tiles it as if there were no gate, and D is one of the `outputs`.
    """

    def __init__(
        self,
        program: Program,
        operands: Mapping[str, Any],
        result: cute.Tensor,
        workspace: cute.Tensor | None = None,
        offsets: cute.Tensor | None = None,
        stream: object = None,
        row_counts: cute.Tensor | None = None,
        slot_columns: int = GROUP_COLUMNS,
    ) -> None:
        (m, n, batches), halves = result.shape, program.accumulator_halves
        self.is_gated, self.is_interleaved = halves == CHUNKS, halves == ALTERNATING
        self.has_result = program.has_result and not self.is_interleaved
        self.result = shape_only(m, 2 * n, batches) if self.is_interleaved else result
        self.partner = program.distant_partner
        if self.is_interleaved and program.has_result:
            operands = {**operands, RESULT: result}
        self._program, self._operands, self._is_transposed = program, dict(operands), False
        self._shape, self._groups = result.shape, Groups(offsets, row_counts=row_counts)
        self._quantized, self._scale_outputs = program.quantized, program.scale_outputs
        self._computed = [o for o in program.outputs if o.name not in self._scale_outputs]
        own = [o for o in self._computed if not (o.name == RESULT and self.has_result)]
        self._stored = tuple(o for o in own if not o.reduction and o.half not in ALTERNATING)
        self._alternating = tuple(o for o in own if not o.reduction and o.half == EVEN)
        self._dtypes = {
            o.name: (result if o.name == RESULT else operands[o.name]).element_type
            for o in self._computed
        }
        self._is_coarse = are_coarse(self._dtypes.values())
        skips_rows, slot = row_counts is not None, (WARP_ROWS, slot_columns)
        self._reductions = Reductions(
            program, operands, self._shape, workspace, offsets, stream, skips_rows, slot
        )

    def transposed(self) -> Fusion:
        """Return the same function, for a kernel that computes the transpose of the result."""
        if not self._program.is_elementwise:
            raise ValueError("an epilogue that is not elementwise can't be transposed")
        twin, (m, n, batches) = copy(self), self._shape
        twin._shape, twin._is_transposed = (n, m, batches), not self._is_transposed
        twin._operands = {
            name: transposed(x) if isinstance(x, cute.Tensor) else x
            for name, x in self._operands.items()
        }
        return twin

    @property
    def inputs(self) -> dict[Node, cute.Tensor]:
        """The inputs that are not broadcast, as (M, N, L), for a kernel that loads them itself."""
        nodes = [x for x in self._program.nodes if x.function == "input" and x.name != ACCUM]
        nodes = [x for x in nodes if self._is_full_size(x.name) and not self._is_rearranged(x)]
        return {x: self._matrices(x.name, x.half) for x in nodes}

    @property
    def outputs(self) -> list[cute.Tensor]:
        """The outputs that `evaluate` returns after the result, as (M, N, L). Each half is one."""
        return [self._matrices(output.name, output.half) for output in self._stored]

    @property
    def quantized(self) -> list[int]:
        """The places, among what `evaluate` returns, of the values that `quantize` must scale."""
        names = ([RESULT] if self.has_result else []) + [output.name for output in self._stored]
        return [names.index(each.values) for each in self._quantized]

    @property
    def reduces(self) -> bool:
        """Whether any output is a reduction."""
        return self._program.reduces

    @property
    def program(self) -> Program:
        """What it computes."""
        return self._program

    @property
    def has_matrices(self) -> bool:
        """Whether any operand has a value for each element of the result."""
        return any(map(self._is_full_size, self._operands.keys() - self._scale_outputs))

    @property
    def extra_registers(self) -> int:
        """About how many more registers it takes than most, for what it holds and loads."""
        nodes = self._program.nodes
        moved = [x for x in nodes if x.function == "input" and self._is_rearranged(x)]
        loaded = {x.name for x in moved if not is_held(x, self._operands[x.name].element_type)}
        extra = _REGS_FOR_DROPOUT if any(node.function == "keeps" for node in nodes) else 0
        extra += _REGS_FOR_A_BLOCK if self._quantized and self.has_matrices else 0
        return extra + _REGS_FOR_A_REARRANGED_INPUT * len(loaded)

    def fetch(
        self,
        coords: tuple[Index, Index],
        columns: int,
        batch: Index,
        row_limit: Index | None = None,
    ) -> dict[Node, Fetched | Rearranged]:
        """Start to read a subtile's broadcast and rearranged inputs, ahead of `apply`.

        This is optional. Doing it for several subtiles first makes their waits for memory one.
        """
        subtile = self._subtile(coords, columns, row_limit)
        return {
            node: self._fetch(node, subtile, batch)
            for node in self._program.nodes
            if node.function == "input"
            and (self._is_broadcast(node.name) or self._is_rearranged(node))
        }

    def apply(
        self,
        sums: Any,
        coords: tuple[Index, Index],
        batch: Index,
        row_limit: Index | None = None,
        fetched: Mapping[Node, Fetched | Rearranged] | None = None,
    ) -> cute.TensorSSA | None:
        """Return any D for the accumulators `sums` of a `Subtile`, and handle the other outputs.

        Whole warps call it, with each element of the result once. Rows from `row_limit` on, by
        default M, and columns past N are left alone. If `is_gated`, `sums` is a pair, from the
        first and second halves of the columns of `accum`, and `coords` are those in the result.
        With a `partner`, it is a pair of these columns and of those that the partner names. If
        `is_interleaved`, the subtile has a multiple of 16 of the columns of `accum`.
        `fetched` is what `fetch` returned for this subtile.
        """
        if self._quantized:
            raise ValueError("an epilogue with block_quantize needs a whole block at a time")
        return self.apply_to_block([(sums, coords, fetched)], batch, row_limit)[0]

    def apply_to_block(
        self,
        parts: Sequence[tuple[Any, tuple[Index, Index], Any]],
        batch: Index,
        row_limit: Index | None,
        warps: tuple[int, int] = (1, 1),
    ) -> list[cute.TensorSSA | None]:
        """Do `apply` to the `sums`, `coords` and `fetched` of some subtiles, and `quantize`."""
        subtiles = [self._subtile_of(sums, coords, row_limit) for sums, coords, _ in parts]
        # All is read before anything is written, since an output may replace an input.
        computed = [
            dict(enumerate(self._evaluate(subtile, sums, batch, fetched)))
            for subtile, (sums, _, fetched) in zip(subtiles, parts)
        ]
        for subtile, own, scaled in zip(
            subtiles, computed, self.quantize(subtiles, computed, batch, warps)
        ):
            own |= scaled
            for at, output in enumerate(self._stored, 1 if self.has_result else 0):
                subtile.store(self._matrix(output.name, output.half, batch), own[at])
        return [own[0] if self.has_result else None for own in computed]

    def quantize(
        self,
        subtiles: Sequence[Subtile],
        computed: Sequence[Mapping[int, cute.TensorSSA]],
        batch: Index,
        warps: tuple[int, int] = (1, 1),
    ) -> list[dict[int, cute.TensorSSA]]:
        """Return the `quantized` values of each of a block's subtiles, and store their scales.

        `computed` has what `evaluate` returned for each, by place. The subtiles are the result's,
        and have all 128 columns, unless `warps` share them as for `quantize_subtiles`.
        """
        scaled: list[dict[int, cute.TensorSSA]] = [{} for _ in subtiles]
        for at, (values, scales, _) in zip(self.quantized, self._quantized):
            given = [own[at] for own in computed], self._dtypes[values], self._operands[scales]
            for own, found in zip(scaled, quantize_subtiles(subtiles, *given, batch, warps)):
                own[at] = found
        return scaled

    def evaluate(
        self,
        sums: Any,
        coords: tuple[Index, Index],
        batch: Index,
        row_limit: Index | None = None,
        fetched: Mapping[Node, Fetched | Rearranged] | None = None,
    ) -> list[cute.TensorSSA]:
        """Do `apply`, but return the values of any D and then of `outputs`, and store none.

        `fetched` may also have the values of some `inputs`.
        """
        return self._evaluate(self._subtile_of(sums, coords, row_limit), sums, batch, fetched)

    def _evaluate(
        self,
        subtile: Subtile,
        sums: Any,
        batch: Index,
        fetched: Mapping[Node, Fetched | Rearranged] | None,
    ) -> list[cute.TensorSSA]:
        if self.is_interleaved:
            sums = deinterleaved(sums)

        @cache
        def leaf(node: Node) -> Any:
            if node.function == "index":
                return self._index(node, subtile, batch)
            if node.name == ACCUM:
                return self._accumulators(node, sums, subtile)
            if fetched and node in fetched:
                return fetched[node].values()
            if isinstance(self._operands[node.name], cute.Tensor):
                return self._fetch(node, subtile, batch).values()
            return DTYPES[node.dtype](self._operands[node.name])

        # With several outputs, a group of columns is finished before the next takes registers.
        groups = subtile.shape[2]
        step = 1 if self._stored else groups
        parts = [self._evaluate_groups(leaf, range(x, x + step)) for x in range(0, groups, step)]
        computed = {
            output: cute.TensorSSA([x for part in parts for x in part[output]], subtile.shape)
            for output in self._computed
        }
        self._reductions.add(subtile, computed, batch)
        by_half = {(output.name, output.half): value for output, value in computed.items()}
        for name in [output.name for output in self._alternating]:
            matrix = self._matrix(name, None, batch)
            subtile.elements.store(matrix, by_half[name, EVEN], by_half[name, ODD])
        results = [by_half[RESULT, None]] if self.has_result else []
        return results + [computed[output] for output in self._stored]

    def _evaluate_groups(
        self, leaf: Callable[[Node], Any], groups: range
    ) -> dict[Output, cute.TensorSSA]:
        """Return what each output stores or reduces, in some of a subtile's groups of columns."""
        shape = 2, 2, len(groups)

        def own_leaf(node: Node) -> Any:
            value = leaf(node)
            if not isinstance(value, cute.TensorSSA) or value.shape[2] in (1, len(groups)):
                return value
            own = [x for group in groups for x in value[None, None, group]]
            return cute.TensorSSA(own, (*value.shape[:2], len(groups)))

        values = Evaluation(self._program, own_leaf, self._is_coarse)

        def whole(output: Output) -> cute.TensorSSA:
            if output.reduction:
                value = values[output.reduction.node]
            else:
                dtype = self._dtypes[output.name]
                value = ready_to_store(values[output.node], dtype)
                is_final = all(output.name != each.values for each in self._quantized)
                if dtype.is_float and self._stored and is_final:
                    value = value.to(dtype)  # Rounded, it waits in fewer registers.
            return broadcast(value, shape)

        return {output: whole(output) for output in self._computed}

    def finish(self, stream: object = None, *, clears_rows: bool = True) -> None:
        """Complete the outputs other than D. Call it in host code, after the GEMM's launch.

        Without `clears_rows`, the kernel has zeroed the rows of `outputs` that no group has.
        """
        self._reductions.finish(stream)
        names = [x.name for x in self._alternating] + [x.scales for x in self._quantized]
        own = [self._operands[name] for name in names]
        for matrices in own + self.outputs if clears_rows else own:
            clear_unused_rows(matrices, self._groups, stream)

    def _accumulators(self, node: Node, sums: Any, subtile: Subtile) -> cute.TensorSSA:
        if self.partner:
            sums = sums[1 if node.columns == self.partner else 0]
        values = (sums if node.half is None else sums[node.half % 2]).reshape(subtile.shape)
        return with_pairs_swapped(values) if node.columns == Partner(1) else values

    def _fetch(self, node: Node, subtile: Subtile, batch: Index) -> Fetched | Rearranged:
        if self._is_rearranged(node):
            return subtile.elements.fetch(node, self._matrix(node.name, None, batch))
        return subtile.fetch(self._matrix(node.name, node.half, batch))

    def _is_rearranged(self, node: Node) -> bool:
        operand = None if node.name == ACCUM else self._operands[node.name]
        return isinstance(operand, cute.Tensor) and is_rearranged(node, operand)

    def _index(self, node: Node, subtile: Subtile, batch: Index) -> cute.TensorSSA:
        rows, columns, (m, n, _) = subtile.row_indices(), subtile.column_indices(), self._shape
        if self._is_transposed:
            rows, columns, m, n = columns, rows, n, m
        if self._groups.offsets is None:
            rows += batch * m
        return index_values(node, rows, columns, n)

    def _is_broadcast(self, name: str) -> bool:
        operand = self._operands.get(name)
        is_tensor = isinstance(operand, cute.Tensor) and name != ACCUM
        return is_tensor and any(is_constant(step, 0) for step in self._operands[name].stride[:2])

    def _is_full_size(self, name: str) -> bool:
        return isinstance(self._operands[name], cute.Tensor) and not self._is_broadcast(name)

    def _subtile_of(
        self, sums: Any, coords: tuple[Index, Index], row_limit: Index | None
    ) -> Subtile:
        count = cute.size((sums[0] if self.is_gated or self.partner else sums).shape)
        return self._subtile(coords, 2 * count, row_limit)

    def _subtile(
        self, coords: tuple[Index, Index], columns: int, row_limit: Index | None
    ) -> Subtile:
        m, n, _ = self._shape
        if self.is_interleaved:
            if columns % (2 * GROUP_COLUMNS):
                raise ValueError("a gate in alternating columns needs subtiles of 16 columns")
            coords, columns = (coords[0], coords[1] // 2), columns // 2
        return Subtile(coords, columns // GROUP_COLUMNS, (m if row_limit is None else row_limit, n))

    def _matrices(self, name: str, half: int | None) -> cute.Tensor:
        tensor, (m, n, _) = self._operands[name], self._shape
        batches = 1 if is_constant(tensor.stride[2], 0) else tensor.shape[2]
        start, stride = half_of_columns(tensor, half, n)
        return cute.make_tensor(start, cute.make_layout((m, n, batches), stride=stride))

    def _matrix(self, name: str, half: int | None, batch: Index) -> cute.Tensor:
        matrices = self._matrices(name, half)
        start = matrices.iterator + batch_offset(matrices, batch)
        return cute.make_tensor(start, cute.select(matrices.layout, [0, 1]))
