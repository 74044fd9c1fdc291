"""Single loads, stores and atomic operations through a pointer."""

from __future__ import annotations

import re
from collections.abc import Sequence
from math import prod
from typing import Any

from ...frontend.control.branches import choose
from ...frontend.numeric import (
    BFloat16,
    Float16,
    Float32,
    Float64,
    Int32,
    Int64,
    Numeric,
    Scalar,
    Uint32,
    Uint64,
    to_ir,
)
from ...frontend.user_op import public_op
from ...hw.spaces import Space
from ...ir import U64
from ...isa.atomic import Atomic, Reduce
from ...isa.memory import Prefetch, ToGeneric
from ...isa.tensor_map import PrefetchTensorMap
from ..access import load_vector, store_vector
from ..bounds import access
from ..pointer import Pointer, check_dtype
from ..ssa import TensorSSA
from ..storage import AddressSpace
from .operands import address_of, word_of

_PTX_TYPES: dict[str, type[Numeric]] = {
    "s32": Int32, "u32": Uint32, "b32": Uint32, "s64": Int64, "u64": Uint64, "b64": Uint64,
    "f16": Float16, "bf16": BFloat16, "f32": Float32, "f64": Float64,
}  # fmt: skip


def _typed(ptr: Pointer, value: Scalar) -> Any:
    address_of(ptr)
    if isinstance(value, Numeric):
        return value
    if isinstance(value, float) and not ptr.dtype.is_float:
        raise TypeError(f"{value} is not an integer, but the pointer is to {ptr.dtype}")
    return ptr.dtype(value)


def _viewed(ptr: Pointer, dtype: type[Numeric], ss: Any) -> Pointer:
    """Return the pointer with the type of an access, in the shared space that `ss` names."""
    space, _ = address_of(ptr)
    check_dtype(dtype)
    memspace = ptr.memspace
    if ss is not None:
        spaces = {"cta": AddressSpace.smem, "cluster": AddressSpace.dsmem}
        if not space.is_shared or (whose := word_of(ss).removeprefix("shared_")) not in spaces:
            raise ValueError(f"`ss` is 'cta' or 'cluster', for shared memory; not {ss!r} for {ptr}")
        memspace = spaces[whose]
    return Pointer(dtype, memspace, ptr.address, ptr.swizzle)


def _modifiers(sem: Any, scope: Any, eviction: Any, cop: Any) -> dict[str, Any]:
    order = word_of(sem) if sem else "relaxed" if scope else "weak"
    return {
        "order": order,
        "scope": word_of(scope) if scope else None if order in ("weak", "volatile") else "gpu",
        "eviction": eviction and word_of(eviction).replace("evict_no_", "no_"),
        "cache": cop and word_of(cop),
    }


@public_op
def load(
    ptr: Pointer,
    dtype: Any,
    *,
    sem: Any = None,
    scope: Any = None,
    level1_eviction_priority: Any = None,
    cop: Any = None,
    ss: Any = None,
    level_prefetch_size: Any = None,
) -> Any:
    """Load a value of `dtype` from `ptr` by one instruction. A vector type gives a `TensorSSA`.

    - `sem` is the memory order: "relaxed", "acquire" or "volatile". By default the load is weak, or
      relaxed if it has a scope.
    - `scope` is "cta", "cluster", "gpu" or "sys". For an ordered load it is "gpu" by default.
    - `level1_eviction_priority` is an L1 eviction priority, such as "evict_first".
    - `cop` is a cache operator, such as "cg".
    - `ss` is the shared space, "cta" or "cluster".
    - `level_prefetch_size` is an L2 prefetch size, such as "size_128b".
    """
    modifiers = _modifiers(sem, scope, level1_eviction_priority, cop)
    if level_prefetch_size is not None:
        size = re.fullmatch(r"(?:size_)?(\d+)b?", word_of(level_prefetch_size))
        modifiers["prefetch"] = int(size[1]) if size else level_prefetch_size
    if not hasattr(dtype, "element_type"):
        return load_vector(_viewed(ptr, dtype, ss), 0, **modifiers)[0]
    count = prod(dtype.shape)
    if count.bit_count() != 1:
        raise ValueError(f"one load reads a power of two of values, not {count}")
    values = load_vector(_viewed(ptr, dtype.element_type, ss), 0, count, **modifiers)
    return TensorSSA(values, (count,))


@public_op
def store(
    ptr: Pointer,
    val: Any,
    *,
    level1_eviction_priority: Any = None,
    cop: Any = None,
    ss: Any = None,
    sem: Any = None,
    scope: Any = None,
) -> None:
    """Store a number, or a `TensorSSA` or sequence of up to 16 bytes, by one instruction.

    A typed value decides the type of the access, and a Python number takes the pointer's. The
    keywords are as for `load`, with "release" in place of "acquire".
    """
    given = val.elements if isinstance(val, TensorSSA) else val
    values = [_typed(ptr, each) for each in (given if isinstance(given, Sequence) else [given])]
    if len(values).bit_count() != 1:
        raise ValueError(f"one store writes a power of two of values, not {len(values)}")
    modifiers = _modifiers(sem, scope, level1_eviction_priority, cop)
    store_vector(_viewed(ptr, type(values[0]), ss), 0, values, **modifiers)


@public_op
def prefetch(addr: Pointer, *, cache_level: Any = "L2", tensormap: bool = False) -> None:
    """Prefetch an address into the cache "L1" or "L2", or with `tensormap` the tensor map there."""
    space, address = address_of(addr)
    if tensormap:
        PrefetchTensorMap()(address if address.type is U64 else ToGeneric(space)(address))
    else:
        Prefetch(space, word_of(cache_level).upper())(address)


def update(
    kind: type[Reduce], operation: str, ptr: Pointer, values: list[Scalar], sem: Any, scope: Any
) -> Any:
    """Emit an `atom` or a `red` of one number."""
    space, address = address_of(ptr)
    dtype = type(_typed(ptr, next((v for v in values if isinstance(v, Numeric)), values[0])))
    order, reach = word_of(sem or "relaxed"), word_of(scope or _default_scope(space))
    instruction = kind(space, operation, dtype.ir_type, order, reach)
    old = access(instruction, address, *[to_ir(value, dtype) for value in values], writes=ptr)
    return old and dtype.wrap(old)


def update_each(
    kind: type[Reduce],
    operation: str,
    ptr: Pointer,
    values: Sequence[Any],
    sem: Any,
    scope: Any,
    policy: Scalar | None = None,
) -> Any:
    """Emit an `atom` or a `red` of adjacent numbers, with an optional L2 cache `policy`.

    An `atom` gives the old numbers, in a list.
    """
    space, address = address_of(ptr)
    vector = TensorSSA(values, len(values))
    is_packed = vector.dtype.width == 16 and len(values) > 1
    words = vector.bitcast(Uint32) if is_packed else vector
    modifiers = word_of(sem or "relaxed"), word_of(scope or _default_scope(space)), is_packed
    hint = [] if policy is None else [to_ir(policy, Uint64)]
    count = len(words.elements)
    instruction = kind(space, operation, vector.dtype.ir_type, *modifiers, count, bool(hint))
    old = access(instruction, address, *[word.ir for word in words], *hint, writes=ptr)
    if not old:
        return None
    olds = [words.dtype.wrap(word) for word in (old if isinstance(old, Sequence) else [old])]
    return list(TensorSSA(olds, len(olds)).bitcast(vector.dtype))


def _default_scope(space: Space) -> str:
    return {Space.SHARED: "cta", Space.SHARED_CLUSTER: "cluster"}.get(space, "gpu")


@public_op
def atomic_add(ptr: Pointer, val: Any, *, sem: Any = None, scope: Any = None) -> Any:
    """Atomically add `val` to the value at `ptr`, and return the old value.

    `val` is an integer of 32 or 64 bits, a float of 16 bits or more, or a `TensorSSA` of up to 16
    bytes of floats. A typed value decides the type of the access, and a Python number takes the
    pointer's.

    - `sem` is the memory order: "relaxed" (the default), "acquire", "release" or "acq_rel".
    - `scope` is "cta", "cluster", "gpu" or "sys". By default it is "cta" for the CTA's shared
      memory, "cluster" for another CTA's, and otherwise "gpu".
    """
    if isinstance(val, TensorSSA):
        return TensorSSA(update_each(Atomic, "add", ptr, val.elements, sem, scope), val.shape)
    return update(Atomic, "add", ptr, [val], sem, scope)


@public_op
def atomic_and(ptr: Pointer, val: Scalar, *, sem: Any = None, scope: Any = None) -> Any:
    """Atomically AND `val` into memory, and return the old value; see `atomic_add`."""
    return update(Atomic, "and", ptr, [val], sem, scope)


@public_op
def atomic_or(ptr: Pointer, val: Scalar, *, sem: Any = None, scope: Any = None) -> Any:
    """Atomically OR `val` into memory, and return the old value; see `atomic_add`."""
    return update(Atomic, "or", ptr, [val], sem, scope)


@public_op
def atomic_xor(ptr: Pointer, val: Scalar, *, sem: Any = None, scope: Any = None) -> Any:
    """Atomically XOR `val` into memory, and return the old value; see `atomic_add`."""
    return update(Atomic, "xor", ptr, [val], sem, scope)


@public_op
def atomic_max(ptr: Pointer, val: Scalar, *, sem: Any = None, scope: Any = None) -> Any:
    """Atomically store the maximum of `val` and the value at `ptr`, and return the old value.

    It takes an integer, or a Float32 as `atomic_fmax` does. The keywords are as for `atomic_add`.
    """
    if isinstance(_typed(ptr, val), Float32):
        return atomic_fmax(ptr, val, sem=sem, scope=scope)
    return update(Atomic, "max", ptr, [val], sem, scope)


@public_op
def atomic_min(ptr: Pointer, val: Scalar, *, sem: Any = None, scope: Any = None) -> Any:
    """Atomically store the minimum of `val` and the value at `ptr`, and return the old value.

    It takes an integer, or a Float32 as `atomic_fmin` does. The keywords are as for `atomic_add`.
    """
    if isinstance(_typed(ptr, val), Float32):
        return atomic_fmin(ptr, val, sem=sem, scope=scope)
    return update(Atomic, "min", ptr, [val], sem, scope)


@public_op
def atomic_exch(ptr: Pointer, val: Scalar, *, sem: Any = None, scope: Any = None) -> Any:
    """Atomically store `val`, and return the old value; see `atomic_add`."""
    return update(Atomic, "exch", ptr, [val], sem, scope)


@public_op
def atomic_cas(
    ptr: Pointer, cmp: Scalar, val: Scalar, *, sem: Any = None, scope: Any = None
) -> Any:
    """Atomically store `val` if memory holds the bits of `cmp`, and return the old value.

    The keywords are as for `atomic_add`.
    """
    return update(Atomic, "cas", ptr, [cmp, val], sem, scope)


def _float_extremum(
    greater: bool, ptr: Pointer, val: Scalar, sign_bit: bool | None, sem: Any, scope: Any
) -> Any:
    """A float that is not negative compares as an Int32; a negative one as a Uint32, reversed."""
    bits = Float32(val).bitcast(Int32)
    old = choose(
        bits < 0 if sign_bit is None else sign_bit,
        lambda: Int32(update(Atomic, "min" if greater else "max", ptr, [Uint32(bits)], sem, scope)),
        lambda: update(Atomic, "max" if greater else "min", ptr, [bits], sem, scope),
    )
    return old.bitcast(Float32)


@public_op
def atomic_fmax(
    ptr: Pointer, val: Scalar, *, sign_bit: bool | None = None, sem: Any = None, scope: Any = None
) -> Any:
    """Atomically store the maximum of `val` and the Float32 at `ptr`, and return the old value.

    A NaN compares as beyond the infinity of its sign. `sign_bit`, if given, promises whether `val`
    is negative, which saves a branch. The other keywords are as for `atomic_add`.
    """
    return _float_extremum(True, ptr, val, sign_bit, sem, scope)


@public_op
def atomic_fmin(
    ptr: Pointer, val: Scalar, *, sign_bit: bool | None = None, sem: Any = None, scope: Any = None
) -> Any:
    """Atomically store the Float32 minimum, and return the old value; see `atomic_fmax`."""
    return _float_extremum(False, ptr, val, sign_bit, sem, scope)


@public_op
def atomic_max_float32(ptr: Pointer, value: Scalar, *, positive_only: bool = True) -> Any:
    """Do `atomic_fmax`. `positive_only` promises that `value` is not negative."""
    return atomic_fmax(ptr, value, sign_bit=False if positive_only else None)


@public_op
def red(
    ptr: Pointer, val: Any, *, op: Any, dtype: Any = None, sem: Any = None, scope: Any = None
) -> None:
    """Atomically combine `val` with the value at `ptr`, and return nothing (PTX's `red`).

    - `val` is a number, or a `TensorSSA` of up to 16 bytes of floats to add.
    - `op` is "add", "min", "max", "inc", "dec", "and", "or" or "xor"; or "umin" or "umax" to
      compare as unsigned.
    - `dtype` is a numeric type, or PTX's name for one, such as "u32". With "f16x2" or "bf16x2" a
      pair may come as one word.
    - `sem` and `scope` are as for `atomic_add`, but the order is only "relaxed" or "release".
    """
    given = val if isinstance(val, TensorSSA) else [val]
    values = [number for value in given for number in _typed_as(ptr, value, dtype)]
    operation = word_of(op)
    if operation in ("umin", "umax"):
        values = [(Uint64 if x.width == 64 else Uint32)(x) for x in values]
    update_each(Reduce, operation.removeprefix("u"), ptr, values, sem, scope)


def _typed_as(ptr: Pointer, value: Scalar, dtype: Any) -> list[Any]:
    """Return the numbers of the type `dtype` that a value stands for."""
    if dtype is None:
        return [_typed(ptr, value)]
    if isinstance(dtype, type):
        return [dtype(value)]
    name = word_of(dtype)
    if (kind := _PTX_TYPES.get(name.removesuffix("x2"))) is None:
        raise ValueError(f"`dtype` must be one of {', '.join(_PTX_TYPES)}, not {dtype!r}")
    if name.endswith("x2") and isinstance(value, Int32 | Uint32):
        return list(TensorSSA([value], 1).bitcast(kind))
    return [kind(value)]
