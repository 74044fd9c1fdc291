"""The forms of `tcgen05.mma`. One thread issues each, for its CTA or for a pair."""

from __future__ import annotations

from dataclasses import dataclass
from operator import index
from typing import Any

from ...cute import TensorSSA
from ...frontend.control.parts import is_number
from ...frontend.numeric import Boolean, Scalar, Uint32, Uint64, to_ir
from ...frontend.user_op import public_op
from ...ir import Value
from ...isa.tcgen05 import Umma
from .addresses import Address, in_tmem
from .descriptors import matrix_descriptor
from .modifiers import CTAGroup, Modifier, cta_count, optional, word


class Tcgen05MMAKind(Modifier):
    """The family of an MMA's input types. The last three have block scales."""

    F16 = "f16"
    TF32 = "tf32"
    F8F6F4 = "f8f6f4"
    I8 = "i8"
    INT8 = "i8"
    MXF8F6F4 = "mxf8f6f4"
    MXF4 = "mxf4"
    MXF4NVF4 = "mxf4nvf4"


class Tcgen05MMAScaleVecSize(Modifier):
    """How many elements along K share a scale, or how many scales (X) one MMA has along K."""

    DEFAULT = "default"
    Default = "default"
    BLOCK16 = "block16"
    BLOCK32 = "block32"
    X1 = "x1"
    X2 = "x2"
    X4 = "x4"


class Tcgen05MMACollectorOp(Modifier):
    """Whether the tensor cores may keep an input, or reuse it. Reuse must follow its FILL."""

    DISCARD = "discard"
    LASTUSE = "lastuse"
    FILL = "fill"
    USE = "use"


class Tcgen05MMACollectorBBuffer(Modifier):
    """The buffer in which a weight-stationary MMA keeps B."""

    B0 = "b0"
    B1 = "b1"
    B2 = "b2"
    B3 = "b3"


MMABlockScaleKind = Tcgen05MMAKind
Tcgen05MMABlockScale = Tcgen05MMAScaleVecSize


@public_op
def tcgen05_mma(
    mma_kind: Tcgen05MMAKind | str,
    cta_group: CTAGroup | str,
    d: Address,
    a: Address | Scalar,
    b: Scalar,
    idesc: Scalar,
    enable_input_d: Scalar,
    *,
    collector_op: Tcgen05MMACollectorOp | str | None = None,
    a_shift: bool | None = None,
    scale_input_d: int | None = None,
    write_disable_mask: TensorSSA | None = None,
) -> None:
    """Start D = A * B, plus D / 2^`scale_input_d` if `enable_input_d`.

    `a` is a descriptor, as `b` is, or an address in tensor memory, as `d` is. There, `a_shift`
    then moves each row of A to the lane before it, among 32. `write_disable_mask` has four words
    for each CTA, with a bit for each lane of D to leave as it is. `collector_op` is for A.
    """
    mma = _Mma(mma_kind, d, a, b, idesc, enable_input_d, collector_op)
    mma.issue_unscaled(cta_group, a_shift, scale_input_d, write_disable_mask)


@public_op
def tcgen05_mma_sp(
    mma_kind: Tcgen05MMAKind | str,
    cta_group: CTAGroup | str,
    d: Address,
    a: Address | Scalar,
    b: Scalar,
    idesc: Scalar,
    enable_input_d: Scalar,
    sparse_metadata: Address,
    *,
    collector_op: Tcgen05MMACollectorOp | str | None = None,
    a_shift: bool | None = None,
    scale_input_d: int | None = None,
    write_disable_mask: TensorSSA | None = None,
) -> None:
    """As `tcgen05_mma`, for an A that holds two of each four along K, as metadata in TMEM says."""
    mma = _Mma(mma_kind, d, a, b, idesc, enable_input_d, collector_op, sparse_metadata)
    mma.issue_unscaled(cta_group, a_shift, scale_input_d, write_disable_mask)


@public_op
def tcgen05_mma_block_scale(
    mma_kind: Tcgen05MMAKind | str,
    cta_group: CTAGroup | str,
    d: Address,
    a: Address | Scalar,
    b: Scalar,
    idesc: Scalar,
    enable_input_d: Scalar,
    scale_a: Address,
    scale_b: Address,
    *,
    scale_vec_size: Tcgen05MMAScaleVecSize | str | None = None,
    collector_op: Tcgen05MMACollectorOp | str | None = None,
    a_shift: bool | None = None,
) -> None:
    """As `tcgen05_mma`, with each block of A and B along K times its scale in tensor memory.

    A block has 32 elements by default, but the kind MXF4NVF4 needs a `scale_vec_size`.
    """
    mma = _Mma(mma_kind, d, a, b, idesc, enable_input_d, collector_op)
    mma.issue_scaled(cta_group, a_shift, scale_a, scale_b, scale_vec_size)


@public_op
def tcgen05_mma_sp_block_scale(
    mma_kind: Tcgen05MMAKind | str,
    cta_group: CTAGroup | str,
    d: Address,
    a: Address | Scalar,
    b: Scalar,
    idesc: Scalar,
    enable_input_d: Scalar,
    sparse_metadata: Address,
    scale_a: Address,
    scale_b: Address,
    *,
    scale_vec_size: Tcgen05MMAScaleVecSize | str | None = None,
    collector_op: Tcgen05MMACollectorOp | str | None = None,
    a_shift: bool | None = None,
) -> None:
    """`tcgen05_mma_block_scale` with the sparse A of `tcgen05_mma_sp`."""
    mma = _Mma(mma_kind, d, a, b, idesc, enable_input_d, collector_op, sparse_metadata)
    mma.issue_scaled(cta_group, a_shift, scale_a, scale_b, scale_vec_size)


@public_op
def tcgen05_mma_ws(
    mma_kind: Tcgen05MMAKind | str,
    d: Address,
    a: Address | Scalar,
    b: Scalar,
    idesc: Scalar,
    enable_input_d: Scalar,
    *,
    collector_b_buffer: Tcgen05MMACollectorBBuffer | str | None = None,
    collector_op: Tcgen05MMACollectorOp | str | None = None,
    col_b_zero_mask: Scalar | None = None,
) -> None:
    """As `tcgen05_mma`, but weight-stationary: `collector_op` is for B, and M may be 32.

    `col_b_zero_mask` is the PTX ISA's descriptor of the columns of B that count as zero.
    """
    mma = _Mma(mma_kind, d, a, b, idesc, enable_input_d, collector_op)
    mma.issue_stationary(collector_b_buffer, col_b_zero_mask)


@public_op
def tcgen05_mma_ws_sp(
    mma_kind: Tcgen05MMAKind | str,
    d: Address,
    a: Address | Scalar,
    b: Scalar,
    idesc: Scalar,
    enable_input_d: Scalar,
    sparse_metadata: Address,
    *,
    collector_b_buffer: Tcgen05MMACollectorBBuffer | str | None = None,
    collector_op: Tcgen05MMACollectorOp | str | None = None,
    col_b_zero_mask: Scalar | None = None,
) -> None:
    """`tcgen05_mma_ws` with the sparse A of `tcgen05_mma_sp`."""
    mma = _Mma(mma_kind, d, a, b, idesc, enable_input_d, collector_op, sparse_metadata)
    mma.issue_stationary(collector_b_buffer, col_b_zero_mask)


@dataclass
class _Mma:
    """The arguments that all forms have."""

    kind: object
    d: Address
    a: Any
    b: Scalar
    descriptor: Scalar
    accumulates: Scalar
    collector: object
    metadata: Address | None = None

    def issue_unscaled(
        self, group: Any, a_shift: bool | None, d_shift: int | None, lane_mask: TensorSSA | None
    ) -> None:
        ctas = cta_count(group)
        words = [] if lane_mask is None else [to_ir(number, Uint32) for number in lane_mask]
        if lane_mask is not None and len(words) != 4 * ctas:
            raise ValueError(f"`write_disable_mask` must have {4 * ctas} words, not {len(words)}")
        shifts = {"shifts_a": bool(a_shift), "d_shift": index(d_shift or 0)}
        self._issue([], words, cta_group=ctas, masks_lanes=bool(words), **shifts)

    def issue_scaled(
        self, group: Any, a_shift: bool | None, scale_a: Address, scale_b: Address, size: object
    ) -> None:
        kind = word("mma_kind", self.kind, Tcgen05MMAKind)
        name = word("scale_vec_size", size, Tcgen05MMAScaleVecSize, "default")
        if (name, kind) == ("default", "mxf4nvf4"):
            raise ValueError("the kind MXF4NVF4 needs a `scale_vec_size`, BLOCK16 or BLOCK32")
        block = 16 if name == "block16" else 32
        if name.startswith("x"):
            block = (32 if kind == "mxf8f6f4" else 64) // int(name[1])
        scales = [in_tmem(scale_a, "`scale_a`"), in_tmem(scale_b, "`scale_b`")]
        self._issue(
            scales, [], cta_group=cta_count(group), scale_block=block, shifts_a=bool(a_shift)
        )

    def issue_stationary(self, buffer: object, column_mask: Scalar | None) -> None:
        name = word("collector_b_buffer", buffer, Tcgen05MMACollectorBBuffer, "b0")
        self.collector = self.collector or Tcgen05MMACollectorOp.DISCARD
        mask = optional(column_mask, Uint64)
        self._issue([], mask, b_buffer=int(name[1]), masks_columns=bool(mask))

    def _issue(self, scales: list[Value], masks: list[Value], **fields: Any) -> None:
        is_shared = is_number(self.a)
        Umma(
            word("mma_kind", self.kind, Tcgen05MMAKind),
            a_in_tmem=not is_shared,
            sparse=self.metadata is not None,
            collector=word("collector_op", self.collector, Tcgen05MMACollectorOp),
            **fields,
        )(
            in_tmem(self.d, "D"),
            matrix_descriptor("A", self.a)
            if is_shared
            else in_tmem(self.a, "A, unless it is a descriptor,"),
            matrix_descriptor("B", self.b),
            *([] if self.metadata is None else [in_tmem(self.metadata, "the metadata")]),
            to_ir(self.descriptor, Uint32),
            *scales,
            to_ir(self.accumulates, Boolean),
            *masks,
        )
