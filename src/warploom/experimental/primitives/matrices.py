"""The matrix instructions of a warp and of Hopper's warpgroup. All their lanes make each call.

A fragment is a sequence of registers, each a number or a vector that fills 32 bits.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from operator import index
from typing import Any

from ... import ir
from ...cute import AddressSpace, TensorSSA
from ...cute.raw import Array, Vector
from ...frontend.control.parts import is_number
from ...frontend.numeric import (
    Boolean,
    Float16,
    Float32,
    Int32,
    Scalar,
    Uint32,
    Uint64,
    as_numeric,
    from_ir,
    to_ir,
)
from ...frontend.user_op import public_op
from ...isa.conversion import bitcast
from ...isa.matrix import (
    LoadByteMatrix,
    LoadMatrix,
    LoadPackedMatrix,
    Mma,
    SparseMma,
    StoreByteMatrix,
    StoreMatrix,
)
from ...isa.registers import in_place
from ...isa.wgmma import Wgmma, WgmmaCommit, WgmmaFence, WgmmaWait
from .addresses import Address, in_own_shared
from .modifiers import MMALayout, Modifier, type_named, word


class LoadShape(Modifier):
    """The matrices of `ldmatrix`: 8x8 of 16-bit elements, or Blackwell's, of a byte or less."""

    M8N8 = "m8n8"
    M8N16 = "m8n16"
    M16N16 = "m16n16"


class LoadSrcFormat(Modifier):
    """A row of 16 bytes, or of 16 elements of 6 or 4 bits that are padded to as many."""

    B8 = "b8"
    B6X16_P32 = "b6x16_p32"
    B4X16_P64 = "b4x16_p64"


class StoreShape(Modifier):
    """The matrices of `stmatrix`: 8x8 of 16-bit elements, or Blackwell's 16x8 of bytes."""

    M8N8 = "m8n8"
    M16N8 = "m16n8"


class MMAType(Modifier):
    """The elements of a matrix of `mma_sync`, which refuses B1, U4 and S4."""

    F16 = "f16"
    BF16 = "bf16"
    TF32 = "tf32"
    F32 = "f32"
    F64 = "f64"
    E4M3 = "e4m3"
    E5M2 = "e5m2"
    U8 = "u8"
    S8 = "s8"
    S32 = "s32"
    U4 = "u4"
    S4 = "s4"
    B1 = "b1"


class MMAIntOverflow(Modifier):
    """Whether an integer sum saturates or wraps."""

    SATFINITE = "satfinite"
    WRAPPED = "wrapped"


class WGMMAType(Modifier):
    """The elements of a matrix of `wgmma_mma_async`, which refuses B1."""

    F16 = "f16"
    BF16 = "bf16"
    TF32 = "tf32"
    F32 = "f32"
    E4M3 = "e4m3"
    E5M2 = "e5m2"
    U8 = "u8"
    S8 = "s8"
    S32 = "s32"
    B1 = "b1"


class WGMMAScaleIn(Modifier):
    """Whether an input of `wgmma_mma_async` is negated."""

    ONE = "one"
    NEG = "neg"


class WGMMAScaleOut(Modifier):
    """Whether `wgmma_mma_async` adds the accumulator (ONE) or overwrites it."""

    ZERO = "zero"
    ONE = "one"


@public_op
def ldmatrix(
    ptr: Address,
    num: int,
    layout: MMALayout | str,
    *,
    shape: LoadShape | str | None = None,
    src_format: LoadSrcFormat | str | None = None,
) -> Any:
    """Load 1, 2 or 4 matrices, and return each lane's `num` words: an Int32, or a Vector of them.

    Lane 8m + r gives the address of the 16 bytes of row r of matrix m. A matrix of M16N16 has 16
    rows, gives two words, and is always transposed. Narrow elements come in the low bits of a byte.
    """
    kind, transposes = word("shape", shape, LoadShape, "m8n8"), _is_transposed(layout)
    source = word("src_format", src_format, LoadSrcFormat)
    if (kind == "m8n8") != (source is None):
        raise ValueError("the shapes M8N16 and M16N16 need a `src_format`, and M8N8 takes none")
    if source and transposes != (kind == "m16n16"):
        raise ValueError("the shape M16N16 is loaded with the layout COL, and M8N16 with ROW")
    load: ir.Operation = LoadMatrix(index(num), transposes)
    if kind == "m8n16":
        load = LoadPackedMatrix(index(num), int(source[1]))
    elif kind == "m16n16":
        if num == 1:
            raise ValueError("a matrix of the shape M16N16 is two words, so `num` is 2 or 4")
        load = LoadByteMatrix(index(num) // 2, int(source[1]))
    words = load(in_own_shared(ptr, "the source"))
    return Int32(words) if num == 1 else Vector(map(Int32, words))


@public_op
def stmatrix(
    ptr: Address, sources: Any, layout: MMALayout | str, *, shape: StoreShape | str | None = None
) -> None:
    """Store 1, 2 or 4 matrices, of which each lane has a 32-bit word; see `ldmatrix`."""
    words, transposes = _words(sources, ir.U32), _is_transposed(layout)
    has_bytes = word("shape", shape, StoreShape) == "m16n8"
    if has_bytes and not transposes:
        raise ValueError("matrices of the shape M16N8 are always stored with the layout COL")
    store = StoreByteMatrix(len(words)) if has_bytes else StoreMatrix(len(words), transposes)
    store(in_own_shared(ptr, "the destination"), *words)


@public_op
def mma_sync(
    res: Any,
    shape: Sequence[int] | Mapping[str, int],
    layout_a: MMALayout | str,
    layout_b: MMALayout | str,
    operand_a: Any,
    operand_b: Any,
    operand_c: Any,
    *,
    b1_op: object = None,
    int_overflow_behavior: MMAIntOverflow | str | None = None,
    multiplicand_a_ptx_type: MMAType | str | None = None,
    multiplicand_b_ptx_type: MMAType | str | None = None,
) -> tuple[Any, ...]:
    """Return the registers of A * B + C, typed as those of C are, which `res` only repeats.

    `shape` is (M, N, K), and the layouts are ROW and COL. Give the type of an input that lies in
    integers.
    """
    if _is_transposed(layout_a) or not _is_transposed(layout_b) or b1_op is not None:
        raise ValueError("mma_sync takes A as ROW and B as COL, and has no single-bit inputs")
    fragments = operand_a, operand_b, operand_c
    types = _types(fragments, multiplicand_a_ptx_type, multiplicand_b_ptx_type)
    return _multiply(Mma(_extents(shape), *types, _saturates(int_overflow_behavior)), fragments)


@public_op
def mma_sp_sync(
    res: Any,
    shape: Sequence[int] | Mapping[str, int],
    operand_a: Any,
    operand_b: Any,
    operand_c: Any,
    sparse_metadata: Scalar,
    sparsity_selector: int,
    *,
    int_overflow_behavior: MMAIntOverflow | str | None = None,
    multiplicand_a_ptx_type: MMAType | str | None = None,
    multiplicand_b_ptx_type: MMAType | str | None = None,
    ordered_metadata: bool | None = None,
    kind: object = None,
) -> tuple[Any, ...]:
    """As `mma_sync`, for an A that stores two of each four along K; for TF32, one of two.

    Each nibble of the metadata has the places of a group's two, the lower first, whether or not
    `ordered_metadata` promises that. The selector says which lanes supply it.
    """
    if kind is not None:
        raise ValueError("a `kind` is for the MMAs of sm_120, which warploom does not have")
    fragments = operand_a, operand_b, operand_c
    types = _types(fragments, multiplicand_a_ptx_type, multiplicand_b_ptx_type)
    saturates = _saturates(int_overflow_behavior)
    mma = SparseMma(_extents(shape), *types, saturates, index(sparsity_selector))
    return _multiply(mma, fragments, to_ir(sparse_metadata, Uint32))


def _types(fragments: Sequence[Any], a: object, b: object) -> tuple[ir.Type, ir.Type, ir.Type]:
    accumulator = _registers(fragments[2])[0].dtype.ir_type
    return _input_type("a", a, fragments[0]), _input_type("b", b, fragments[1]), accumulator


def _multiply(mma: Mma, fragments: Sequence[Any], *rest: ir.Value) -> tuple[Any, ...]:
    types = mma.operand_types[0], mma.operand_types[0], mma.result_types[0]
    words = list(map(_words, fragments, types))
    if (counts := tuple(map(len, words))) != mma.register_counts:
        raise ValueError(f"A, B and C take {mma.register_counts} registers here, not {counts}")
    results = mma(*[register for fragment in words for register in fragment], *rest)
    return tuple([_as_register(bits, mma.accumulator) for bits in results])


@public_op
def wgmma_fence_aligned() -> None:
    """Order this warpgroup's earlier accesses to registers before the WGMMAs that follow."""
    WgmmaFence()()


@public_op
def wgmma_commit_group_sync_aligned() -> None:
    """Close the group of the WGMMAs that were issued since the last one."""
    WgmmaCommit()()


@public_op
def wgmma_wait_group_sync_aligned(group: int) -> None:
    """Wait until at most `group`, a constant, of the newest groups of WGMMAs are pending."""
    WgmmaWait(index(group))()


@public_op
def wgmma_mma_async(
    results_: Any,
    inouts: Any,
    descriptor_a: Scalar,
    descriptor_b: Scalar,
    shape: Sequence[int] | Mapping[str, int],
    type_a: WGMMAType | str,
    type_b: WGMMAType | str,
    type_d: WGMMAType | str,
    scale_d: WGMMAScaleOut | str | Scalar,
    scale_a: WGMMAScaleIn | str,
    scale_b: WGMMAScaleIn | str,
    layout_a: MMALayout | str,
    layout_b: MMALayout | str,
    *,
    satfinite: MMAIntOverflow | str | None = None,
) -> Any:
    """Start D = A * B + D for matrices in shared memory. ROW A and COL B are K-major.

    An `Array` in registers, as `inouts`, is updated in place and returned. A fragment of values
    gives new values, so the call then waits for all of the warpgroup's WGMMAs. `results_` only
    repeats their type. `scale_d` may also be a Boolean.
    """
    (m, n, k), accumulator = _extents(shape), type_named(word("type_d", type_d, WGMMAType))
    a, b = (type_named(word("an input's type", name, WGMMAType)) for name in (type_a, type_b))
    if (m, k * a.bytes) != (64, 32):
        raise ValueError(f"a WGMMA of {a} has M = 64 and K = {32 // a.bytes}, not {m} and {k}")
    register, dtype = (ir.F32, Float32) if accumulator is ir.F32 else (ir.U32, Uint32)
    acc = inouts
    if not isinstance(inouts, Array):
        values = Vector(map(dtype.wrap, _words(inouts, register)))
        acc = Array(dtype, len(values))
        acc.store(values)
        WgmmaFence()()
    start = acc.data_ptr()
    if start.memspace is not AddressSpace.rmem:
        raise ValueError(f"the accumulator must be in registers, not in {start.memspace}")
    offsets = range(0, prod(acc.shape) * acc.dtype.bytes, 4)
    d = in_place(start.array, start.address.ir, offsets, register, written=True)
    transposes = _is_transposed(layout_a), not _is_transposed(layout_b)
    negate_a, negate_b = (word("a scale", x, WGMMAScaleIn) == "neg" for x in (scale_a, scale_b))
    adds = scale_d if is_number(scale_d) else word("scale_d", scale_d, WGMMAScaleOut) == "one"
    Wgmma(n, accumulator, a, b, d, None, *transposes, negate_a, negate_b, _saturates(satfinite))(
        to_ir(descriptor_a, Uint64), to_ir(descriptor_b, Uint64), to_ir(adds, Boolean)
    )
    if acc is inouts:
        return acc
    WgmmaCommit()()
    WgmmaWait(0)()
    return tuple([_as_register(each.ir, accumulator) for each in acc.load(0, len(offsets))])


def _is_transposed(layout: object) -> bool:
    return bool(word("layout", layout, MMALayout) == "col")


def _saturates(overflow: object) -> bool:
    return bool(word("the overflow", overflow, MMAIntOverflow) == "satfinite")


def _extents(shape: Any) -> tuple[int, int, int]:
    extents: list[Any] = (
        [shape.get(key) for key in "mnk"] if isinstance(shape, Mapping) else list(shape)
    )
    if len(extents) != 3 or None in extents:
        raise ValueError(f"a shape is (M, N, K), or has the keys m, n and k; this is {shape!r}")
    m, n, k = map(index, extents)
    return m, n, k


def _registers(fragment: Any) -> list[TensorSSA]:
    items = fragment if isinstance(fragment, Sequence) else [fragment]
    return [x if isinstance(x, TensorSSA) else Vector([as_numeric(x)]) for x in items]


def _words(fragment: Any, type: ir.Type) -> list[ir.Value]:
    """Return the bits of a fragment as registers of a type."""
    words = [x.bitcast(Uint64 if type.bits == 64 else Uint32) for x in _registers(fragment)]
    return [bitcast(number.ir, type) for vector in words for number in vector]


def _as_register(bits: ir.Value, accumulator: ir.Type) -> Any:
    if accumulator is ir.F16:
        return Vector([from_ir(bits)]).bitcast(Float16)
    return from_ir(bitcast(bits, accumulator))


def _input_type(operand: str, name: object, fragment: Any) -> ir.Type:
    keyword = f"multiplicand_{operand}_ptx_type"
    if name is not None:
        return type_named(word(keyword, name, MMAType))
    dtype = _registers(fragment)[0].dtype
    if dtype.is_integer and dtype.width == 32:
        raise TypeError(f"an {dtype} may hold elements of any type; give `{keyword}`")
    return dtype.ir_type
