"""The work that one thread gives to Blackwell's tensor cores, and its commits and fences.

Each lane that runs one of these issues it. Addresses in tensor memory are U32s, and descriptors
of matrices in shared memory U64s. With a `cta_group` of 2 the work is done in both CTAs of a
pair, each with its own memories at the same addresses.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from ..ir import PRED, SM_100A, TCGEN05, U16, U32, U64, AnyOf, Target, Type
from ..machine import Warp
from ..machine.mma import tensor_core
from ..machine.mma.descriptors import MatrixOperand
from ..machine.mma.instruction_descriptor import Form
from ..machine.mma.umma import Multiplication, Operands
from .instruction import DeviceInstruction, Lanes, require
from .spelling import braced, flag, one_of, qualifier

# For each kind, how many elements along K may share a scale.
_SCALE_BLOCKS = {
    "f16": (None,),
    "tf32": (None,),
    "f8f6f4": (None,),
    "i8": (None,),
    "mxf8f6f4": (32,),
    "mxf4": (32,),
    "mxf4nvf4": (16, 32),
}
_MULTICASTS = {
    "128x256b": (None,),
    "4x256b": (None,),
    "128x128b": (None,),
    "64x128b": ("warpx2::02_13", "warpx2::01_23"),
    "32x128b": ("warpx4",),
}
_NOT_IN_FAMILIES = AnyOf("sm_100a", "sm_103a", "sm_110a")


class TensorCoreInstruction(DeviceInstruction):
    """An instruction for the tensor cores of one CTA or of a pair."""

    cta_group: int

    def __post_init__(self) -> None:
        one_of("the cta_group", self.cta_group, (1, 2))

    @property
    def needs(self) -> AnyOf:
        return TCGEN05

    @property
    def _mnemonic(self) -> str:
        return f"{self.name}.cta_group::{self.cta_group}"


@dataclass(frozen=True)
class Umma(TensorCoreInstruction):
    """`tcgen05.mma`: D = A * B + D, with the shape and types that a descriptor gives.

    The operands are D's address; A's descriptor, or its address if `a_in_tmem`; B's descriptor;
    if `sparse`, the metadata's address; the U32 instruction descriptor; with a `scale_block`, the
    addresses of the scales of A and of B; a predicate that says whether to add D; and if it
    `masks_lanes`, four U32s for each CTA, with a bit for each lane to leave as it is.
    D is first divided by 2 to the power `d_shift`. A `collector` of "fill" lets the hardware keep
    A, and "use" or "lastuse" lets it reuse that one. If it `shifts_a`, each row of A then moves to
    the lane before it in its quarter.

    With a `b_buffer` from 0 to 3 it is the weight-stationary `.ws`, whose `collector` is for B and
    that buffer. If that `masks_columns`, the last operand is a U64 zero-column mask descriptor.
    """

    kind: str
    cta_group: int = 1
    a_in_tmem: bool = False
    sparse: bool = False
    scale_block: int | None = None
    masks_lanes: bool = False
    d_shift: int = 0
    collector: str | None = None
    shifts_a: bool = False
    spells_scale_vec: bool = False
    b_buffer: int | None = None
    masks_columns: bool = False

    work = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("the kind of tcgen05.mma", self.kind, tuple(_SCALE_BLOCKS))
        one_of(f"the scale block of kind {self.kind}", self.scale_block, _SCALE_BLOCKS[self.kind])
        one_of("the collector", self.collector, (None, "fill", "use", "lastuse", "discard"))
        require(not (self.scale_block and self.masks_lanes), "a block-scaled MMA masks no lanes")
        require(0 <= self.d_shift <= 15, f"D is scaled by 2^-0 to 2^-15, not 2^-{self.d_shift}")
        require(not self.d_shift or self.kind in ("f16", "tf32"), "only f16 and tf32 can scale D")
        require(
            not self.shifts_a
            or (self.a_in_tmem and not self.scale_block and self.collector not in ("fill", "use")),
            "A can be shifted only in tensor memory, without scales, and if it is not collected",
        )
        one_of("the collector buffer of B", self.b_buffer, (None, 0, 1, 2, 3))
        extras = (
            self.cta_group - 1,
            self.scale_block,
            self.masks_lanes,
            self.d_shift,
            self.shifts_a,
        )
        require(
            not any(extras) if self.is_weight_stationary else not self.masks_columns,
            "tcgen05.mma.ws is for one CTA and has no scales, lane masks or shifts; "
            "no other MMA masks columns",
        )

    @property
    def is_weight_stationary(self) -> bool:
        return self.b_buffer is not None

    @property
    def name(self) -> str:
        return f"tcgen05.mma{flag('.ws', self.is_weight_stationary)}{flag('.sp', self.sparse)}"

    @property
    def needs(self) -> AnyOf:
        if self.kind == "i8":
            return AnyOf("sm_100a", "sm_110a")
        if self.sparse and self.kind.startswith("mxf4"):
            return _NOT_IN_FAMILIES
        return AnyOf("sm_100f") if self.d_shift else TCGEN05

    @property
    def operand_types(self) -> tuple[Type, ...]:
        words = (2 if self.sparse else 1) + (2 if self.scale_block else 0)
        masks = [U32] * 4 * self.cta_group if self.masks_lanes else []
        masks += [U64] if self.masks_columns else []
        return (U32, U32 if self.a_in_tmem else U64, U64, *[U32] * words, PRED, *masks)

    @property
    def _form(self) -> Form:
        return Form(*[getattr(self, field) for field in Form._fields])

    def spelled_for(self, target: Target) -> Umma:
        # NVRTC 12.8 lacks `.block16` and `.block32`, and only sm_100a has their older spelling.
        return replace(self, spells_scale_vec=target == SM_100A)

    def ptx(self, d: str, a: str, b: str, *names: str) -> str:
        mnemonic = f"{self._mnemonic}.kind::{self.kind}"
        if self.scale_block and self.spells_scale_vec:
            mnemonic += f".block_scale.scale_vec::{self._form.scale_count}X"
        elif self.scale_block:
            mnemonic += f".block_scale.block{self.scale_block}"
        mnemonic += flag(".ashift", self.shifts_a)
        buffer = f"b{self.b_buffer}" if self.is_weight_stationary else "a"
        mnemonic += qualifier(self.collector, f"collector::{buffer}::")
        rest = iter(names)
        operands = [f"[{d}]", f"[{a}]" if self.a_in_tmem else a, b]
        if self.sparse:
            operands.append(f"[{next(rest)}]")
        operands.append(next(rest))
        if self.scale_block:
            operands += [f"[{next(rest)}]", f"[{next(rest)}]"]
        accumulates, *masks = rest
        operands += [braced(masks), accumulates] if self.masks_lanes else [accumulates, *masks]
        if self.d_shift:
            operands.append(str(self.d_shift))
        return f"{mnemonic} {', '.join(operands)};"

    def execute(self, warp: Warp, *operands: Lanes) -> None:
        for d, a, b, *rest in warp.each_lane(*operands):
            metadata = rest.pop(0) if self.sparse else None
            at = 3 if self.scale_block else 1
            column_mask = rest.pop() if self.masks_columns else 0
            descriptor, scales, (accumulates, *lane_masks) = rest[0], rest[1:at], rest[at:]
            numbers = (d, a, b, metadata, descriptor, scales, accumulates, lane_masks, column_mask)
            Multiplication(warp, self._form, Operands(*numbers))


@dataclass(frozen=True)
class CopyToTmem(TensorCoreInstruction):
    """`tcgen05.cp`: copy a `shape` of rows by bits. It takes an address and a descriptor.

    Shapes of fewer than 128 rows name the `multicast` that repeats them in the quarters of the
    lanes. A `source_format` of "b4x16_p64" or "b6x16_p32" widens each element to a byte.
    """

    shape: str
    cta_group: int = 1
    multicast: str | None = None
    source_format: str | None = None

    name = "tcgen05.cp"
    operand_types = (U32, U64)
    work = 50

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("the shape of tcgen05.cp", self.shape, tuple(_MULTICASTS))
        one_of(f"the multicast of {self.shape}", self.multicast, _MULTICASTS[self.shape])
        one_of("the source's format", self.source_format, (None, "b4x16_p64", "b6x16_p32"))

    def ptx(self, address: str, descriptor: str) -> str:
        formats = f".b8x16.{self.source_format}" if self.source_format else ""
        mnemonic = f"{self._mnemonic}.{self.shape}{qualifier(self.multicast)}{formats}"
        return f"{mnemonic} [{address}], {descriptor};"

    def execute(self, warp: Warp, address: Lanes, descriptor: Lanes) -> None:
        rows, row_bits = map(int, self.shape[:-1].split("x"))
        bits = int(self.source_format[1]) if self.source_format else 8
        for start, matrix in warp.each_lane(address, descriptor):
            source = MatrixOperand(matrix, False, is_tcgen05=True, row_bytes=row_bits // 8)
            issue = tensor_core.Issue(warp, self.cta_group)
            tensor_core.copy_to_tmem(issue, start, source, rows, self.multicast, bits)


@dataclass(frozen=True)
class ShiftTmem(TensorCoreInstruction):
    """`tcgen05.shift`: move 32 bytes of each lane, at an address, to the lane before it.

    Each quarter of the lanes is shifted by itself, and its last lane stays as it is.
    """

    cta_group: int = 1

    name = "tcgen05.shift"
    operand_types = (U32,)
    work = 50

    @property
    def needs(self) -> AnyOf:
        return _NOT_IN_FAMILIES

    def ptx(self, address: str) -> str:
        return f"{self._mnemonic}.down [{address}];"

    def execute(self, warp: Warp, address: Lanes) -> None:
        for (start,) in warp.each_lane(address):
            tensor_core.shift(tensor_core.Issue(warp, self.cta_group), start)


@dataclass(frozen=True)
class UmmaCommit(TensorCoreInstruction):
    """`tcgen05.commit`: arrive on an mbarrier once the thread's MMAs and copies so far are done.

    The operands are its U32 address in shared::cluster and, with `multicast`, a U16 mask of the
    CTAs on whose barriers at that place to arrive.
    """

    cta_group: int = 1
    multicast: bool = False

    name = "tcgen05.commit"
    work = 10

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (U32, *([U16] if self.multicast else []))

    def ptx(self, barrier: str, *mask: str) -> str:
        mnemonic = f"{self._mnemonic}.mbarrier::arrive::one.shared::cluster"
        mnemonic += flag(".multicast::cluster", self.multicast)
        return f"{mnemonic}.b64 {', '.join([f'[{barrier}]', *mask])};"

    def execute(self, warp: Warp, *operands: Lanes) -> None:
        for barrier, *mask in warp.each_group(*operands):
            tensor_core.commit(warp, self.cta_group, barrier, mask[0] if mask else None)


@dataclass(frozen=True)
class ThreadSyncFence(DeviceInstruction):
    """`tcgen05.fence`: keep tcgen05 instructions "before" or "after" a synchronisation."""

    side: str

    needs = TCGEN05

    def __post_init__(self) -> None:
        one_of("the side of tcgen05.fence", self.side, ("before", "after"))

    @property
    def name(self) -> str:
        return f"tcgen05.fence::{self.side}_thread_sync"

    def ptx(self) -> str:
        return f"{self.name};"

    def execute(self, warp: Warp) -> None:
        """It only holds the assembler back, and NVIDIA's own kernels mostly do without it."""
