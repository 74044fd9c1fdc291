"""The modifiers of instructions. Each may also be given as its name, in lower case."""

from enum import Enum

from ... import ir
from ...cute.arch.operands import choice


class MemScope(Enum):
    """The threads for which an operation orders memory."""

    CTA = "cta"
    CLUSTER = "cluster"
    GPU = "gpu"
    SYS = "sys"


class MBarrierScope(Enum):
    """The threads for which an operation on an mbarrier orders memory."""

    CTA = "cta"
    CLUSTER = "cluster"


class MemOrder(Enum):
    """How an access or a fence is ordered with the accesses round it."""

    WEAK = "weak"
    RELAXED = "relaxed"
    ACQUIRE = "acquire"
    RELEASE = "release"
    ACQ_REL = "acq_rel"
    SC = "sc"
    VOLATILE = "volatile"


class AtomicOp(Enum):
    """What `atomicrmw` does. MIN and MAX compare as the value's type does."""

    ADD = "add"
    FADD = "fadd"
    MIN = "min"
    MAX = "max"
    UMIN = "umin"
    UMAX = "umax"
    INC = "inc"
    DEC = "dec"
    AND = "and"
    OR = "or"
    XOR = "xor"
    EXCH = "exch"
    CAS = "cas"


class CpReduceOp(Enum):
    """How a bulk copy combines its elements with those at the destination."""

    ADD = "add"
    MIN = "min"
    MAX = "max"
    INC = "inc"
    DEC = "dec"
    AND = "and"
    OR = "or"
    XOR = "xor"


class CpReduceType(Enum):
    """The elements that a bulk copy combines."""

    B32 = "b32"
    B64 = "b64"
    U32 = "u32"
    U64 = "u64"
    S32 = "s32"
    S64 = "s64"
    F16 = "f16"
    BF16 = "bf16"
    F32 = "f32"
    F64 = "f64"


class ReductionKind(Enum):
    """How `redux_sync` combines the values of the lanes."""

    ADD = "add"
    MIN = "min"
    MAX = "max"
    UMIN = "umin"
    UMAX = "umax"
    AND = "and"
    OR = "or"
    XOR = "xor"
    FMIN = "fmin"
    FMAX = "fmax"


class Shfl(Enum):
    """How `shfl_sync` finds the lane that it reads."""

    IDX = "idx"
    UP = "up"
    DOWN = "down"
    BFLY = "bfly"


class VoteSync(Enum):
    """What `vote_sync` asks of the lanes."""

    ALL = "all"
    ANY = "any"
    UNI = "uni"
    BALLOT = "ballot"


class PermuteMode(Enum):
    """How `prmt` reads its selector: as four nibbles, or by one of the PTX ISA's tables."""

    DEFAULT = "default"
    F4E = "f4e"
    B4E = "b4e"
    RC8 = "rc8"
    ECL = "ecl"
    ECR = "ecr"
    RC16 = "rc16"


class GridDepAction(Enum):
    """Whether a kernel waits for those that it depends on, or lets its dependents start."""

    WAIT = "wait"
    LAUNCH_DEPENDENTS = "launch_dependents"


class Proxy(Enum):
    """The other way of accessing memory that `fence_proxy` orders with the ordinary one."""

    ALIAS = "alias"
    ASYNC = "async"
    ASYNC_GLOBAL = "async.global"
    ASYNC_SHARED = "async.shared"


class CTAGroup(Enum):
    """Whether an instruction is for one block, or for one of Blackwell's pairs."""

    CTA_1 = "cta_1"
    CTA_2 = "cta_2"


class MBarrierWait(Enum):
    """Whether a look at an mbarrier may first wait for a while."""

    TEST = "test"
    TRY = "try"


class SetMaxRegisterAction(Enum):
    """Whether a warpgroup takes registers or gives them back."""

    INCREASE = "increase"
    DECREASE = "decrease"


class MMALayout(Enum):
    """Whether a matrix is stored as it lies in registers, or transposed (COL)."""

    ROW = "row"
    COL = "col"


class StoreShape(Enum):
    """The matrices of `stmatrix`: 8x8 of 16-bit elements, or Blackwell's 16x8 of bytes."""

    M8N8 = "m8n8"
    M16N8 = "m16n8"


class Tcgen05MMAKind(Enum):
    """The family of an MMA's input types."""

    F16 = "f16"
    TF32 = "tf32"
    F8F6F4 = "f8f6f4"
    I8 = "i8"


class MMABlockScaleKind(Enum):
    """The family of a block-scaled MMA's input types."""

    MXF8F6F4 = "mxf8f6f4"
    MXF4 = "mxf4"
    MXF4NVF4 = "mxf4nvf4"


class Tcgen05MMABlockScale(Enum):
    """How many elements along K share a scale. DEFAULT is 32, but kind MXF4NVF4 has none."""

    DEFAULT = "default"
    BLOCK16 = "block16"
    BLOCK32 = "block32"


class Tcgen05MMACollectorOp(Enum):
    """Whether the tensor cores may keep A, or reuse it. Reuse must follow FILL with the same A."""

    DISCARD = "discard"
    LASTUSE = "lastuse"
    FILL = "fill"
    USE = "use"


class Tcgen05LdStShape(Enum):
    """The lanes, and the bits in each, of one repetition of a load or store of tensor memory."""

    SHAPE_16X64B = "16x64b"
    SHAPE_16X128B = "16x128b"
    SHAPE_16X256B = "16x256b"
    SHAPE_32X32B = "32x32b"
    SHAPE_16X32BX2 = "16x32bx2"


class Tcgen05Wait(Enum):
    """The accesses to tensor memory that a warp waits for."""

    LOAD = "ld"
    STORE = "st"


class Tcgen05Fence(Enum):
    """The side of a synchronisation of threads on which a fence stands."""

    BEFORE_THREAD_SYNC = "before"
    AFTER_THREAD_SYNC = "after"


class Tcgen05CpShape(Enum):
    """The rows, and the bits in each, of a copy to tensor memory."""

    SHAPE_128x256b = "128x256b"
    SHAPE_4x256b = "4x256b"
    SHAPE_128x128b = "128x128b"
    SHAPE_64x128b = "64x128b"
    SHAPE_32x128b = "32x128b"


class Tcgen05CpMulticast(Enum):
    """The quarters of the lanes that get the same rows of a copy."""

    NONE = None
    WARPX2_02_13 = "warpx2::02_13"
    WARPX2_01_23 = "warpx2::01_23"
    WARPX4 = "warpx4"


class Tcgen05CpSrcFormat(Enum):
    """16 elements of 4 or 6 bits, padded to 16 bytes, that a copy widens to a byte each."""

    B4X16_P64 = "b4x16_p64"
    B6X16_P32 = "b6x16_p32"


class S2TCopyMode:
    """The pairs of a shape and a multicast that `tcgen05_cp` takes."""

    S2T_128x256b = (Tcgen05CpShape.SHAPE_128x256b, Tcgen05CpMulticast.NONE)
    S2T_128x128b = (Tcgen05CpShape.SHAPE_128x128b, Tcgen05CpMulticast.NONE)
    S2T_4x256b = (Tcgen05CpShape.SHAPE_4x256b, Tcgen05CpMulticast.NONE)
    S2T_64x128b_WARPX2_02_13 = (Tcgen05CpShape.SHAPE_64x128b, Tcgen05CpMulticast.WARPX2_02_13)
    S2T_64x128b_WARPX2_01_23 = (Tcgen05CpShape.SHAPE_64x128b, Tcgen05CpMulticast.WARPX2_01_23)
    S2T_32x128b_WARPX4 = (Tcgen05CpShape.SHAPE_32x128b, Tcgen05CpMulticast.WARPX4)


def blocks_in(group: CTAGroup | str | None) -> int:
    """Return 1 or 2."""
    return 2 if choice("group", group or CTAGroup.CTA_1, CTAGroup) is CTAGroup.CTA_2 else 1


def type_named(name: str) -> ir.Type:
    """Return the type that PTX calls `name`. Untyped bits are unsigned."""
    type: ir.Type = getattr(ir, {"b32": "u32", "b64": "u64"}.get(name, name).upper())
    return type
