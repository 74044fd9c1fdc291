"""Reductions that give the same bits on every run: no atomics, and a fixed order."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import warploom
from warploom import Float32, Int32, Int64, Numeric, cute, utils

from ..common.fragments import GROUP_COLUMNS, WARP_ROWS
from ..common.offsets import group_end
from ..common.runs import store_if
from ..common.shuffles import butterfly
from ..common.tensors import Index, is_constant
from .casts import ready_to_store
from .columns import half_of_columns
from .functions import DTYPES, Evaluation, finite_or_zero, logaddexp
from .program import Node, Output, Program, Reduction
from .subtile import Subtile

# Each with its identity among Float32s and among Int64s.
_OPERATIONS: dict[str, tuple[Any, float, int | None]] = {
    "sum": (cute.ReductionOp.ADD, 0.0, 0),
    "max": (cute.ReductionOp.MAX, -math.inf, -(2**63)),
    "min": (cute.ReductionOp.MIN, math.inf, 2**63 - 1),
    "logsumexp": (logaddexp, -math.inf, None),
}
_exp = partial(cute.math.exp, fastmath=True)
_WARPS = 16
_THREADS = _WARPS * 32
_FEW_SLOTS = 32  # For each total. Up to here, four threads combine them faster than sixteen.
_GEMM_SLOT = WARP_ROWS, GROUP_COLUMNS


def partial_extents(
    reduction: Reduction, m: Any, n: Any, groups: Any, slot: tuple[Any, int]
) -> tuple[Any, Any]:
    """Return the rows and columns of one batch's partial results.

    In a reduced mode a slot covers that many rows or columns. Groups may share those rows, so each
    group's slots are one further on.
    """
    return (
        m if reduction.keeps_rows else -(-m // slot[0]) + groups,
        n if reduction.keeps_columns else -(-n // slot[1]),
    )


def workspace_bytes(
    program: Program,
    shape: tuple[int, int, int],
    groups: int = 0,
    slot: tuple[int, int] = _GEMM_SLOT,
) -> int:
    """Return the workspace that a program needs for a result of shape (M, N, L)."""
    m, n, batches = shape
    return sum(
        int(dtype.bytes * batches * math.prod(partial_extents(reduction, m, n, groups, slot)))
        for _, reduction, dtype in _reductions(program)
    )


def _reductions(program: Program) -> list[tuple[Output, Reduction, type[Numeric]]]:
    """The widest come first, so that each one's part of the workspace is aligned."""
    found = [
        (output, output.reduction, DTYPES[program.nodes[output.reduction.node].dtype])
        for output in program.outputs
        if output.reduction
    ]
    return sorted(found, key=lambda reduction: -reduction[2].bytes)


class Reductions:
    """All of a program's reductions, for a result of `shape`. Make it in host code.

    The other arguments are as for `Fusion`. With `skips_rows`, the kernel may leave rows out, as
    one with `offsets` does. A kernel that is no GEMM has its own `slot` size and its own reducers.
    """

    def __init__(
        self,
        program: Program,
        operands: Mapping[str, Any],
        shape: Any,
        workspace: cute.Tensor | None,
        offsets: cute.Tensor | None,
        stream: object,
        skips_rows: bool = False,
        slot: tuple[Any, int] = _GEMM_SLOT,
        make_reducer: Callable[..., Reducer] | None = None,
    ) -> None:
        self._program, self._operands, self._columns = program, dict(operands), shape[1]
        self.reducers: list[tuple[Output, Any]] = []
        taken = Int64(0)
        for output, reduction, dtype in _reductions(program):
            if workspace is None:
                raise ValueError(f"the reduction into `{output.name}` needs a workspace")
            start = cute.recast_ptr(workspace.iterator, dtype=dtype) + taken // dtype.bytes
            reducer = (make_reducer or Reducer)(reduction, shape, offsets, start, slot)
            if skips_rows or (offsets is not None and not reduction.keeps_rows):
                reducer.start(stream)
            self.reducers.append((output, reducer))
            taken += reducer.size * dtype.bytes

    def add(self, subtile: Subtile, values: Mapping[Output, cute.TensorSSA], batch: Index) -> None:
        """Take in what each output reduces of a subtile. The whole warp calls it."""
        for output, reducer in self.reducers:
            reducer.add(subtile, values[output], batch)

    def finish(self, stream: object) -> None:
        """Complete the outputs. Call it in host code, after the kernel's launch."""
        for output, reducer in self.reducers:
            target = self._operands[output.name]
            start, stride = half_of_columns(target, output.half, self._columns)
            target = cute.make_tensor(start, cute.make_layout(target.shape, stride=stride))
            reducer.finish(target, partial(self._final, output), stream)

    def _final(self, output: Output, total: Numeric) -> Any:
        def leaf(node: Node) -> Numeric:
            is_total = node.function == "total"
            return total if is_total else DTYPES[node.dtype](self._operands[node.name])

        value = Evaluation(self._program, leaf, is_coarse=False)[output.node]
        return ready_to_store(value, self._operands[output.name].element_type)


class Reducer:
    """Each subtile leaves partial results in slots of its own, and `finish` combines them.

    `shape` is that of the GEMM's result, (M, N, L), and `offsets` is None unless it is grouped.
    Totals have the type that `workspace` points to. Make the reducer on the host.
    """

    def __init__(
        self,
        reduction: Reduction,
        shape: Any,
        offsets: cute.Tensor | None,
        workspace: cute.Pointer,
        slot: tuple[Any, int],
    ) -> None:
        self._reduction, self._is_grouped = reduction, offsets is not None
        self._combine, of_floats, of_integers = _OPERATIONS[reduction.function]
        self._dtype = workspace.dtype
        self._identity = self._dtype(of_floats if self._dtype.is_float else of_integers)
        m, n, self._batches = shape
        groups = 0 if offsets is None else cute.size(offsets)
        rows, columns = partial_extents(reduction, m, n, groups, slot)
        self._offsets, self._m = offsets if reduction.keeps_batch else None, m
        self._ends_of_rows = offsets if reduction.keeps_rows else None
        self._slots, self._per_batch = workspace, Int64(rows) * columns
        self._kept = m if reduction.keeps_rows else n if reduction.keeps_columns else 1
        self._rows, self._columns, (self._slot_rows, self._slot_columns) = rows, columns, slot
        self.size = self._per_batch * self._batches

    def _slot(self, row: Index, column: Index, batch: Index) -> Any:
        """The mode that is kept is the contiguous one."""
        if self._reduction.keeps_rows:
            within = Int64(column) * self._rows + row
        else:
            within = Int64(row) * self._columns + column
        return self._slots + (within if self._is_grouped else within + batch * self._per_batch)

    @cute.jit
    def start(self, stream: object) -> None:
        """Empty the slots, for a GEMM that may not fill them all. Call it before that."""
        if self.size > 0:
            self.empty_slots().launch(-(-self.size // _THREADS), _THREADS, stream=stream)

    @cute.kernel
    def empty_slots(self) -> None:
        index = Int64(cute.arch.block_idx()[0]) * _THREADS + cute.arch.thread_idx()[0]
        store_if(index < self.size, self._slots + index, self._identity)

    def add(self, subtile: Subtile, values: cute.TensorSSA, batch: Index) -> None:
        """Take in the values of a subtile. The whole warp calls it."""
        # Past the limit of a mode that is kept, totals are just not stored.
        if not self._reduction.keeps_rows:
            values = cute.where(subtile.rows_inside(), values, self._identity)
        if not self._reduction.keeps_columns:
            values = cute.where(subtile.columns_inside(), values, self._identity)
        row_block = subtile.coords[0] // WARP_ROWS + (batch if self._is_grouped else 0)
        has_rows = subtile.coords[0] < subtile.limits[0]
        if self._reduction.keeps_columns:
            totals = self._over_lanes(self._over_values(values, (None, 0, None)), (4, 8, 16))
            first, is_writer = (
                self._slot(row_block, subtile.column, batch),
                has_rows & (subtile.lane < 4),
            )
            for index, total in enumerate(totals):
                group, second = divmod(index, 2)
                slot = first + (group * GROUP_COLUMNS + second)
                store_if(is_writer & subtile.has_column(second, group), slot, total)
        elif self._reduction.keeps_rows:
            totals = self._over_lanes(self._over_values(values, (0, None, 0)), (1, 2))
            for lower, total in enumerate(totals):
                self._fill(
                    subtile, total, subtile.row + 8 * lower, batch, subtile.has_row(lower), 4
                )
        else:
            total = cute.arch.warp_reduction(self._over_values(values, 0), self._combine)
            self._fill(subtile, total, row_block, batch, has_rows, 32)

    def _over_values(self, values: cute.TensorSSA, profile: Any) -> Any:
        if self._combine is not logaddexp:
            return values.reduce(self._combine, self._identity, profile)
        shift = spread = finite_or_zero(values.reduce(cute.ReductionOp.MAX, -math.inf, profile))
        if isinstance(shift, cute.TensorSSA):
            kept = [extent if mode is None else 1 for extent, mode in zip(values.shape, profile)]
            spread = shift.reshape(tuple(kept))
        total = _exp(values - spread).reduce(cute.ReductionOp.ADD, 0.0, profile)
        return shift + cute.math.log(total, fastmath=True)

    def _over_lanes(self, values: cute.TensorSSA, distances: tuple[int, ...]) -> cute.TensorSSA:
        return butterfly(values, lambda own, other: own.apply_op(self._combine, other), distances)

    def _fill(
        self, subtile: Subtile, total: Any, row: Any, batch: Index, has_row: Any, lanes: int
    ) -> None:
        """Put a total in the subtile's first slot, and nothing in its others. `lanes` have it."""
        slots, rest = divmod(subtile.shape[2] * GROUP_COLUMNS, self._slot_columns)
        if rest:
            raise ValueError(f"a subtile must be whole slots of {self._slot_columns} columns")
        for start in range(0, slots, lanes):
            own = start + subtile.lane % lanes
            column = subtile.coords[1] // self._slot_columns + own
            is_wanted = has_row & (own < slots) & (column < self._columns)
            value = cute.where(own == 0, total, self._identity)
            store_if(is_wanted, self._slot(row, column, batch), value)

    @cute.jit
    def finish(self, target: cute.Tensor, final: Callable[[Numeric], Any], stream: object) -> None:
        """Store `final` of each total in `target`, which has the modes (M, N, L)."""
        reduction = self._reduction
        batches = self._batches if self._offsets is None else cute.size(self._offsets)
        batches = batches if reduction.keeps_batch else 1
        lanes: Index = 1
        if warploom.const_expr(reduction.keeps_rows or reduction.keeps_columns):
            has_few = self.size <= Int64(self._kept) * batches * _FEW_SLOTS
            lanes = Int32(128 if has_few else 32)
        n_ctas = -(-self._kept // lanes)
        ctas = n_ctas * batches
        vectors = target[None, 0, None] if reduction.keeps_rows else target[0, None, None]
        if ctas > 0:
            self.combine_slots(vectors, final, lanes, n_ctas).launch(ctas, _THREADS, stream=stream)

    def _slots_of(self, batch: Int32) -> tuple[cute.Pointer, Int64]:
        """Return the first slot that the totals of a batch or group cover, and how many they do."""
        if self._offsets is None:
            count = self._per_batch if self._reduction.keeps_batch else self.size
            return self._slots + batch * self._per_batch, count
        before = group_end(self._offsets, (batch - 1).maximum(0), Int32(0), self._m)
        start = cute.where(batch > 0, before, 0)
        end = group_end(self._offsets, batch, start, self._m)
        first, last = start // self._slot_rows, end // self._slot_rows
        return self._slot(first + batch, 0, 0), Int64(last - first + 1) * self._columns

    def _filled(self) -> Index:
        """Return how many totals have had their slots filled: no row past the last group has."""
        ends = self._ends_of_rows
        return (
            self._kept if ends is None else group_end(ends, cute.size(ends) - 1, Int32(0), self._m)
        )

    @cute.jit
    def _over_slots(self, first: cute.Pointer, stride: Int64, count: Int64) -> Numeric:
        total = self._identity
        if warploom.const_expr(self._combine is not logaddexp):
            for turn in warploom.range(count, unroll=8):
                total = self._combine(total, (first + turn * stride).load())
            return total
        # A running logarithm would lose each term that is below its last place.
        top, total = total, Float32(0)
        for turn in warploom.range(count, unroll=8):
            value = (first + turn * stride).load()
            before, top = top, cute.math.max(top, value)
            shift = finite_or_zero(top)
            total = cute.math.fma(total, _exp(before - shift), _exp(value - shift))
        return finite_or_zero(top) + cute.math.log(total, fastmath=True)

    @cute.kernel
    def combine_slots(
        self, vectors: cute.Tensor, final: Callable[[Numeric], Any], lanes: Any, n_ctas: Int32
    ) -> None:
        """A CTA finishes `lanes` neighbouring totals, and its threads take the slots in turn."""
        thread, (batch, n_idx) = cute.arch.thread_idx()[0], divmod(cute.arch.block_idx()[0], n_ctas)
        index = n_idx * lanes + thread % lanes
        slots, count = self._slots_of(batch)
        total = self._identity
        if index < self._filled():
            first, step = Int64(thread // lanes) * self._kept + index, _THREADS // lanes
            stride = Int64(self._kept) * step
            total = self._over_slots(slots + first, stride, -((first - count) // stride))
        apart = lanes
        if warploom.const_expr(is_constant(lanes, 1)):
            total, apart = cute.arch.warp_reduction(total, self._combine), 32
        by_thread = utils.SmemAllocator().allocate_tensor(self._dtype, cute.make_layout(_THREADS))
        by_thread[thread] = total
        cute.arch.sync_threads()
        if thread < lanes and index < self._kept:
            places = [thread + at * apart for at in warploom.range_constexpr(_WARPS)]
            parts = [
                cute.where(x < _THREADS, by_thread[x % _THREADS], self._identity) for x in places
            ]
            total = self._over_values(cute.TensorSSA(parts, _WARPS, self._dtype), 0)
            vectors[index, batch] = final(total)
