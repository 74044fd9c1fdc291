"""Single loads, stores, prefetches and atomic operations, with PTX's modifiers.

A `SharedSpace` says whose shared memory a pointer points to. A cache hint is a 64-bit L2 policy.
"""

from __future__ import annotations

from operator import index
from typing import Any

from ...cute import AddressSpace, TensorSSA, arch
from ...cute.access import load_vector, store_vector
from ...cute.arch.fences import SharedSpace
from ...cute.arch.memory import update, update_each
from ...cute.arch.operands import choice
from ...cute.raw import Pointer, Vector
from ...frontend.numeric import Numeric, Scalar, Uint32, Uint64, as_numeric, from_ir, to_ir
from ...frontend.user_op import public_op
from ...ir import Constant
from ...isa.atomic import Atomic, Reduce
from ...isa.memory import Prefetch, PrefetchUniform, StoreBulk
from .addresses import Address, in_global, in_own_shared, pointer_to
from .modifiers import LoadCacheModifier, MemOrder, MemScope, Modifier, type_named, word


class StoreCacheModifier(Modifier):
    """The cache operator of a store."""

    WB = "wb"
    CG = "cg"
    CS = "cs"
    WT = "wt"


class CacheLevel(Modifier):
    """One of the two levels of cache."""

    L1 = "l1"
    L2 = "l2"


class EvictPriority(Modifier):
    """How soon a line leaves a cache."""

    NORMAL = "evict_normal"
    FIRST = "evict_first"
    LAST = "evict_last"
    UNCHANGED = "evict_unchanged"
    NO_ALLOCATE = "no_allocate"
    NOALLOCATE = "no_allocate"


class L2PrefetchSize(Modifier):
    """How many bytes L2 fetches for a load."""

    SIZE_64B = "64b"
    SIZE_128B = "128b"
    SIZE_256B = "256b"


class AtomicOp(Modifier):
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


class ReductionOp(Modifier):
    """How `red` combines a value with memory."""

    ADD = "add"
    MIN = "min"
    MAX = "max"
    INC = "inc"
    DEC = "dec"
    AND = "and"
    OR = "or"
    XOR = "xor"


class ReductionType(Modifier):
    """The elements that `red` combines."""

    B32 = "b32"
    B64 = "b64"
    U32 = "u32"
    U64 = "u64"
    S32 = "s32"
    S64 = "s64"
    F16 = "f16"
    F16X2 = "f16x2"
    BF16 = "bf16"
    BF16X2 = "bf16x2"
    F32 = "f32"
    F64 = "f64"


L1EvictKind = EvictPriority
_ON_UNSIGNED = ("inc", "dec", "umin", "umax")


@public_op
def load_ext(
    addr: Address,
    *,
    dtype: type[Numeric] | None = None,
    count: int | None = None,
    l2_cache_hint: Scalar | None = None,
    order: MemOrder | str | None = None,
    scope: MemScope | str | None = None,
    prefetch: L2PrefetchSize | str | None = None,
    evict: L1EvictKind | str | None = None,
    cache_modifier: LoadCacheModifier | str | None = None,
    shared_space: SharedSpace | str | None = None,
    unified: bool | None = None,
) -> Any:
    """Return a `dtype`, by default the pointer's, or a Vector of `count`, by one instruction.

    An `order` of RELAXED, ACQUIRE or MMIO needs a `scope`.
    """
    if unified:
        raise ValueError("`unified` is for variables declared so in PTX, which no kernel here has")
    source = Pointer(_in_space(addr, shared_space), dtype)
    if source.dtype.width == 128:
        source, count = Pointer(source, Uint64), 2 * (count or 1)
    size = word("prefetch", prefetch, L2PrefetchSize)
    values = load_vector(
        source,
        0,
        1 if count is None else _length(count),
        **_modifiers(order, scope, evict, l2_cache_hint),
        cache=word("cache_modifier", cache_modifier, LoadCacheModifier),
        prefetch=size and int(size[:-1]),
    )
    return values[0] if count is None else Vector(values)


@public_op
def store_ext(
    value: Any,
    addr: Address,
    *,
    l2_cache_hint: Scalar | None = None,
    order: MemOrder | str | None = None,
    scope: MemScope | str | None = None,
    evict: L1EvictKind | str | None = None,
    cache_modifier: StoreCacheModifier | str | None = None,
    shared_space: SharedSpace | str | None = None,
) -> None:
    """Write a number or a vector, in its own type, by one instruction; see `load_ext`."""
    target = _in_space(addr, shared_space)
    values = list(value) if isinstance(value, TensorSSA) else [_typed(value, target)]
    _length(len(values))
    store_vector(
        Pointer(target, type(values[0])),
        0,
        values,
        **_modifiers(order, scope, evict, l2_cache_hint),
        cache=word("cache_modifier", cache_modifier, StoreCacheModifier),
    )


@public_op
def st_bulk(addr: Address, size: Scalar, *, init_val: int | None = None) -> None:
    """Write zeros to `size` bytes of shared memory, a multiple of 8. It needs sm_100."""
    count = to_ir(size, Uint64)
    if init_val or (isinstance(count, Constant) and count.low % 8):
        raise ValueError("st_bulk writes only zeros, and only to a multiple of 8 bytes")
    StoreBulk()(in_own_shared(addr, "the destination"), count)


@public_op
def prefetch_l1(addr: Address) -> None:
    """Hint that the line at an address will soon be read. Shared memory needs no such hint."""
    if not pointer_to(addr).space.is_shared:
        arch.prefetch(pointer_to(addr), cache_level="L1")


@public_op
def prefetch_l2(addr: Address, *, evict_priority: EvictPriority | str | None = None) -> None:
    """As `prefetch_l1`, into L2 alone, with the priority NORMAL or LAST."""
    hint = Prefetch(eviction=word("evict_priority", evict_priority, EvictPriority))
    if not pointer_to(addr).space.is_shared:
        hint(in_global(addr, "what is prefetched"))


@public_op
def prefetchu(addr: Address) -> None:
    """As `prefetch_l1`, into the cache for what all lanes read alike."""
    PrefetchUniform()(Pointer(pointer_to(addr)).tospace(AddressSpace.generic).address_of())


@public_op
def atomicrmw(
    op: AtomicOp | str,
    ptr: Address,
    a: Scalar,
    *,
    b: Scalar | None = None,
    mem_order: MemOrder | str | None = None,
    syncscope: MemScope | str | None = None,
    space: SharedSpace | str | None = None,
) -> Any:
    """Combine `a` with memory, and return what was there. CAS writes `b` if it finds `a`.

    The access has the type of `a`. By default it is RELAXED, for the scope GPU.
    """
    operation, pointer = word("op", op, AtomicOp), _in_space(ptr, space)
    if (operation == "cas") == (b is None):
        raise ValueError(f"cas takes `a` and `b`, and the others only `a`; this is {operation}")
    order, scope = _ordering(mem_order, syncscope)
    number = _typed(a, pointer)
    dtype = type(number)
    if operation in ("min", "max"):
        return getattr(arch, f"atomic_{operation}")(pointer, number, sem=order, scope=scope)
    if operation in _ON_UNSIGNED and dtype.is_integer and dtype.width >= 32:
        dtype = Uint32 if dtype.width == 32 else Uint64
    values = [dtype(value) for value in (number, b) if value is not None]
    return type(number)(update(Atomic, operation.lstrip("uf"), pointer, values, order, scope))


@public_op
def red(
    op: ReductionOp | str,
    type_: ReductionType | str,
    a: Address,
    b: Any,
    *,
    mem_order: MemOrder | str | None = None,
    mem_scope: MemScope | str | None = None,
    shared_space: SharedSpace | str | None = None,
    cache_hint: Scalar | None = None,
) -> None:
    """Combine `b` with the memory at `a`, as `atomicrmw` does, and return nothing.

    A vector of up to 16 bytes of floats can be added to global memory. A pair of halves is a
    vector, or its bits as an integer.
    """
    name, target = word("type_", type_, ReductionType), _in_space(a, shared_space)
    is_pair = name.endswith("x2")
    dtype = type(from_ir(Constant(type_named(name.removesuffix("x2")), 0)))
    if not isinstance(b, TensorSSA | Numeric):
        b = Uint32(b) if is_pair and isinstance(b, int) else dtype(b)
    given = Vector(b if isinstance(b, TensorSSA) else [b])
    values = list(given.bitcast(dtype) if is_pair or name in ("b32", "b64") else given.to(dtype))
    if is_pair and len(values) % 2:
        raise ValueError(f"{name} takes pairs of halves, not {b!r}")
    operation, (order, scope) = word("op", op, ReductionOp), _ordering(mem_order, mem_scope)
    update_each(Reduce, operation, target, values, order, scope, cache_hint)


def _length(count: int) -> int:
    if index(count).bit_count() != 1:
        raise ValueError(f"one access moves a power of two of values, not {count}")
    return index(count)


def _modifiers(order: object, scope: object, evict: object, hint: Scalar | None) -> dict[str, Any]:
    return {
        "order": word("order", order, MemOrder, "weak"),
        "scope": word("scope", scope, MemScope),
        "eviction": word("evict", evict, EvictPriority),
        "policy": None if hint is None else to_ir(hint, Uint64),
    }


def _typed(number: Scalar, pointer: Pointer) -> Any:
    """A Python number takes the pointer's type, unless that is too narrow to be meant."""
    fits = pointer.dtype.width >= 16 and (pointer.dtype.is_float or not isinstance(number, float))
    return pointer.dtype(number) if fits and not isinstance(number, Numeric) else as_numeric(number)


def _ordering(order: object, scope: object) -> tuple[str, str]:
    return word("mem_order", order, MemOrder, "relaxed"), word("scope", scope, MemScope, "gpu")


def _in_space(address: Address, space: SharedSpace | str | None) -> Pointer:
    pointer = Pointer(pointer_to(address))
    if space is None:
        return pointer
    is_own = choice("the shared space", space, SharedSpace) is SharedSpace.shared_cta
    return pointer.tospace(AddressSpace.smem if is_own else AddressSpace.dsmem)
