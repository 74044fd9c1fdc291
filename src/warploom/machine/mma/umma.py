"""`tcgen05.mma`: where its matrices lie, and its arithmetic.

A CTA holds its own rows of A and of D, and its share of B's columns. Each row of D is computed
in the lane that holds it, from the scales and the metadata in that lane's quarter.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .descriptors import MatrixOperand, Placement
from .formats import (
    METADATA_HINT,
    decode,
    element_bytes,
    expanded,
    metadata_fault,
    nibbles_of,
    packed_bits,
)
from .instruction_descriptor import Factor, Form, describe
from .summation import multiplied
from .tensor_core import Issue, operand_bytes, shift_rows
from .tensor_memory import ALL_BANDS, BAND, LANES, QUARTER, Patch, split_address

if TYPE_CHECKING:
    from ..warp import Warp

_A_BYTES = 32  # Along K. A sparse A stands for twice as many, which B then has.
_SCALE_ADDRESS = (1 << 30) - 1  # Compilers keep the scale's byte in the top two bits.
_ACCUMULATORS = {"f32": np.float32, "f16": np.float16, "s32": np.int32}


class Operands(NamedTuple):
    """The operands of one MMA, as numbers; see `isa.tcgen05.Umma`."""

    d: int
    a: int
    b: int
    metadata: int | None
    descriptor: int
    scales: Sequence[int]
    accumulates: bool
    lane_masks: Sequence[int]
    column_mask: int = 0


class _Part(NamedTuple):
    """Lanes that hold a CTA's rows of D, in order, and which of the N columns they hold."""

    lanes: Any
    index: Any  # The same, as a slice where it can be.
    columns: slice


@cache
def _parts(rows: int, n: int, is_folded: bool, first_lane: int) -> tuple[_Part, ...]:
    """128 rows fill the lanes. Fewer take half of each quarter, or are folded: N is stacked."""
    lanes = np.arange(LANES)
    if rows == LANES:
        return (_Part(lanes, slice(None), slice(0, n)),)
    if is_folded:
        width = n * rows // LANES
        folds = [(slice(at, at + rows), at // rows * width) for at in range(0, LANES, rows)]
        return tuple(_Part(lanes[fold], fold, slice(at, at + width)) for fold, at in folds)
    lanes = lanes[lanes % QUARTER // BAND == first_lane // BAND]
    return (_Part(lanes, lanes, slice(0, n)),)


class _Memories(NamedTuple):
    """A CTA's shared and tensor memory: their data, or else their shadow bits."""

    shared: Any
    tmem: Any


class Multiplication:
    """One MMA. Making it checks its accesses; `finish` computes it."""

    def __init__(self, warp: Warp, form: Form, operands: Operands) -> None:
        issue = Issue(warp, form.cta_group)
        if form.kind.startswith("mxf4") and operands.descriptor >> 31:
            warp.fail("unsupported", "is not simulated for K = 96, which only sm_103a has")
        try:
            self.shape = shape = describe(form, operands.descriptor)
        except ValueError as error:
            fault = f"has the instruction descriptor {operands.descriptor:#010x}, which {error}"
            warp.fail("instruction-descriptor", fault)
        self.form, self.operands = form, operands
        self.device, self.site, self.agent = warp.device, warp.site, warp.agent
        self.data = [_Memories(x.shared.data, x.tensor_memory.data) for x in issue.blocks]
        self.shadow = [_Memories(x.shared.shadow, x.tensor_memory.shadow) for x in issue.blocks]
        rows = shape.m // form.cta_group
        is_folded = rows < LANES and (
            form.is_weight_stationary or (form.cta_group == 2 and not form.sparse)
        )
        is_halved = rows < LANES and not is_folded
        lane = BAND if is_halved and split_address(operands.d)[0] == BAND else 0
        bands = ALL_BANDS[lane // BAND :: 2] if is_halved else ALL_BANDS
        self.parts = _parts(rows, shape.n, is_folded, lane)
        width = self.parts[0].columns.stop
        self.d = Patch(bands, issue.column_of("D", operands.d, lane), width)
        self.a: Patch | Placement
        if form.a_in_tmem:
            self.a = Patch(bands, issue.column_of("A", operands.a, lane), _A_BYTES // 4)
        else:
            self.a = issue.read_shared(_operand(operands.a, shape.a, _A_BYTES), rows)
        b = _operand(operands.b, shape.b, 2 * _A_BYTES if form.sparse else _A_BYTES)
        self.first_column = operands.column_mask >> 56 & 63
        self.b = issue.read_shared(b, shape.n // form.cta_group + -(-self.first_column // 8) * 8)
        self.metadata = None
        if operands.metadata is not None:
            column = issue.column_of("the metadata", operands.metadata, lane)
            if column % 2 or shape.selector > 1:
                known = "metadata at an even column and a selector of 0 or 1"
                found = f"column {column} and selector {shape.selector}"
                warp.fail("unsupported", f"is simulated only for {known}, not for {found}")
            width = 2 if element_bytes(shape.a.format) == 1 else 1
            self.metadata = Patch(bands, column + shape.selector, width)
        self.scales = [
            Patch(bands, issue.column_of("the scales", at & _SCALE_ADDRESS), -(-count // QUARTER))
            for at, count in zip(operands.scales, (rows, self.d.width))
        ]
        self._claim_tmem(issue)
        issue.core.collect(warp, None if form.is_weight_stationary else form.collector, operands.a)
        issue.submit(self.finish)

    def _claim_tmem(self, issue: Issue) -> None:
        warp, d = issue.warp, self.d
        names = ("A", "the metadata", "A's scales", "B's scales")
        for name, patch in zip(names, (self.a, self.metadata, *self.scales)):
            if isinstance(patch, Patch):
                issue.use_tmem(patch, writes=patch is self.a and self.form.shifts_a)
                if -patch.width < patch.column - d.column < d.width:
                    fault = f"writes D, in {d}, over {name}, in {patch}, which it is reading"
                    warp.report("async-race", fault, "give each its own columns of tensor memory")
        for block in issue.blocks if self.operands.accumulates and warp.device.check else ():
            block.tensor_memory.require_written(warp, d)
        issue.use_tmem(d, writes=True)

    def finish(self) -> None:
        b = decode(self._b_bytes(self.data), self.shape.b.format)
        b_undefined = self._b_bytes(self.shadow).any(axis=1) if self.device.check else None
        for number, (data, shadow) in enumerate(zip(self.data, self.shadow)):
            for part in self.parts:
                total = self._a_times_b(data, shadow, part, b[part.columns])
                undefined = (
                    None
                    if b_undefined is None
                    else self._undefined(shadow, part, b_undefined[part.columns])
                )
                self._update(data, shadow, part, total, undefined, self._enabled(number, part))
            if self.form.shifts_a and isinstance(self.a, Patch):
                shift_rows((data.tmem, shadow.tmem), self.a)

    def _b_bytes(self, blocks: list[_Memories]) -> Any:
        bits = packed_bits(self.shape.b.format)
        columns = np.concatenate([operand_bytes(block.shared, self.b, bits) for block in blocks])
        if mask := self.operands.column_mask:
            columns = columns[self.first_column :][: self.shape.n]
            columns[_zero_columns(mask, len(self.parts), self.d.width)] = 0
        return columns

    def _a_bytes(self, block: _Memories, part: _Part) -> Any:
        if isinstance(self.a, Patch):
            return np.ascontiguousarray(block.tmem[part.index, self.a.columns]).view(np.uint8)
        return operand_bytes(block.shared, self.a, packed_bits(self.shape.a.format))

    def _nibbles(self, block: _Memories, part: _Part, metadata: Patch) -> Any:
        """Return the four bits of each group of each row. Rows 8 apart may share a word."""
        words = block.tmem[:, metadata.columns]
        if metadata.width == 1:
            lane = part.lanes[:, None]
            halves = words.view(np.uint16)[lane & ~8 | np.array([0, 8]), lane >> 3 & 1]
            packed = halves.view(np.uint8)
        else:
            packed = words[part.lanes].view(np.uint8)
        return nibbles_of(packed)

    def _scale_bytes(self, block: _Memories, part: _Part) -> tuple[Any, Any]:
        """Return the scales of each row of A, and for each quarter those of each column of B."""
        cells = block.tmem.view(np.uint8).reshape(LANES, -1, 4)
        row, column = np.arange(len(part.lanes)), np.arange(self.d.width)
        a = cells[part.lanes, self.scales[0].column + row // QUARTER]
        lanes = part.lanes[::QUARTER, None] + column % QUARTER
        b = cells[lanes, self.scales[1].column + column // QUARTER]
        count, a_id, b_id = self.form.scale_count, self.shape.a.scale_id, self.shape.b.scale_id
        return a[..., a_id : a_id + count], b[..., b_id : b_id + count]

    def _a_times_b(self, data: _Memories, shadow: _Memories, part: _Part, b: Any) -> Any:
        stored, kept = self._a_bytes(data, part), None
        if self.metadata:
            nibbles = self._nibbles(data, part, self.metadata)
            if self.device.check:
                self._check_metadata(nibbles, self._nibbles(shadow, part, self.metadata))
            kept = expanded(np.ones_like(stored), nibbles)
            stored = expanded(stored, nibbles)
        a = decode(stored, self.shape.a.format)
        if not self.scales:
            return _multiplied(a, b, kept)
        run = a.shape[1] // self.form.scale_count
        a_scales, b_scales = (
            decode(raw, self.shape.scale_format).astype(np.float64).repeat(run, axis=-1)
            for raw in self._scale_bytes(data, part)
        )
        quarters = (a * a_scales).reshape(-1, QUARTER, a.shape[1])
        return _multiplied(quarters, b * b_scales, kept).reshape(len(a), -1)

    def _check_metadata(self, nibbles: Any, shadow: Any) -> None:
        if fault := metadata_fault(nibbles, self.shape.a.format, shadow == 0):
            summary, parts = f"{self.site.name} {fault}", [self.site.show(f"in {self.agent}")]
            self.device.reporter.report("sparse-metadata", self.site, summary, parts, METADATA_HINT)

    def _undefined(self, shadow: _Memories, part: _Part, columns: Any) -> Any:
        """An element of D is undefined if anything that its row or its column uses is."""
        rows = self._a_bytes(shadow, part).any(axis=1)
        if self.metadata:
            rows |= self._nibbles(shadow, part, self.metadata).any(axis=1)
        if self.scales:
            a, b = self._scale_bytes(shadow, part)
            rows, columns = rows | a.any(axis=1), columns | b.any(axis=(0, 2))
        return rows[:, None] | columns if rows.any() or columns.any() else None

    def _enabled(self, block: int, part: _Part) -> Any:
        """Return which of a part's lanes are written."""
        if not self.operands.lane_masks:
            return slice(None)
        words = np.array(self.operands.lane_masks[4 * block : 4 * block + 4])
        return words[part.lanes // QUARTER] >> part.lanes % QUARTER & 1 == 0

    def _update(
        self, data: _Memories, shadow: _Memories, part: _Part, total: Any, undefined: Any, rows: Any
    ) -> None:
        shape, dtype = self.shape, np.dtype(_ACCUMULATORS[self.shape.d_format])
        # An accumulator of 16 bits lies in the lower half of its word.
        acc = data.tmem.view(dtype)[:, :: 4 // dtype.itemsize][:, self.d.columns]
        flags = shadow.tmem.view(f"i{dtype.itemsize}")[:, :: 4 // dtype.itemsize][:, self.d.columns]
        lanes = part.index if isinstance(rows, slice) else part.lanes[rows]
        total = -total[rows] if shape.negates else total[rows]
        if self.operands.accumulates:
            total += acc[lanes] * 0.5**self.form.d_shift if self.form.d_shift else acc[lanes]
        else:
            flags[lanes] = 0
        if dtype == np.int32:
            limits = np.iinfo(np.int32)
            total = (total.clip(limits.min, limits.max) if shape.saturates else total).astype("i8")
        acc[lanes] = total
        if undefined is not None:
            flags[lanes] |= -undefined[rows].astype(flags.dtype)


def _zero_columns(descriptor: int, count: int, width: int) -> Any:
    """Return which columns of B count as zero, given `count` sub-masks of `width` columns.

    Runs of zeroed and of used columns take turns. Their lengths follow the PTX ISA's examples.
    """
    zeroed, used = ((descriptor >> first & 255) + 1 for first in (40, 48))
    starts = [
        (descriptor >> 8 * mask & 255) + (0 if descriptor >> 32 + mask & 1 else zeroed)
        for mask in range(count)
    ]
    places = np.add.outer(starts, np.arange(width)).ravel()
    return (places % (zeroed + used) < zeroed) & bool(descriptor >> 39 & 1)


def _operand(descriptor: int, factor: Factor, row_bytes: int) -> MatrixOperand:
    size = element_bytes(factor.format)
    return MatrixOperand(descriptor, factor.is_transposed, True, size, row_bytes)


def _multiplied(a: Any, b: Any, kept: Any) -> Any:
    """Return A times B's transpose. Only the `kept` bytes of a sparse A meet an infinity or NaN."""
    if kept is None or np.isfinite(b).all():
        return multiplied(a, b)
    k = a.shape[-1]
    kept = kept[:, np.arange(k) * kept.shape[1] // k].reshape(a.shape)
    return np.where(kept[..., None, :], a[..., None, :] * b[..., None, :, :], 0).sum(axis=-1)
