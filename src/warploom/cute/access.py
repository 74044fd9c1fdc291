"""Loads and stores through a pointer, as wide as the layout and the alignment allow."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from math import gcd
from typing import TYPE_CHECKING, Any

from .. import ir
from ..errors import CompileError
from ..frontend.numeric import Boolean, Int64, Numeric, Uint8, Uint32, code_of, from_code, to_ir
from ..isa import sub_byte
from ..isa.arithmetic import Add
from ..isa.conversion import convert, pack, unpack, widen
from ..isa.memory import Load, Store
from ..isa.registers import load_register, store_register
from ..layout import ComposedLayout, Layout, Swizzle, flatten_to_tuple, is_static, offsets
from .bounds import access
from .storage import storage_bits, whole_bytes_count

if TYPE_CHECKING:
    from .pointer import Pointer

MAX_ACCESS_BYTES = 16
Group = tuple[int, ...]  # The indices of elements that lie side by side in memory, in order.


def _word_type(element: ir.Type, count: int) -> ir.Type:
    """Narrow elements move in words of up to 32 bits."""
    bits = min(element.bits * count, 32)
    return ir.integer_type(bits) if bits > element.bits else element


def _stored_type(dtype: type[Numeric]) -> ir.Type:
    return ir.U8 if dtype is Boolean else dtype.ir_type


def load_words(
    pointer: Pointer,
    offset: Any,
    type: ir.Type,
    count: int,
    policy: ir.Value | None = None,
    **modifiers: Any,
) -> list[ir.Value]:
    """Load `count` values of an IR type from element `offset` on, by one instruction.

    `modifiers` are the fields of `isa.memory.Load`, and `policy` an L2 cache policy.
    """
    if pointer.array is not None:
        start = pointer.address_of(offset)
        return [
            load_register(pointer.array, _after(start, i * type.bytes), type) for i in range(count)
        ]
    load = Load(pointer.space, type, count, has_policy=policy is not None, **modifiers)
    words = access(load, pointer.address_of(offset), *([policy] if policy else []), reads=pointer)
    return [words] if count == 1 else list(words)


def store_words(
    pointer: Pointer,
    offset: Any,
    words: Sequence[ir.Value],
    policy: ir.Value | None = None,
    **modifiers: Any,
) -> None:
    """Store values of one IR type from element `offset` on, by one instruction."""
    type, start = words[0].type, pointer.address_of(offset)
    if pointer.array is not None:
        for index, word in enumerate(words):
            store_register(pointer.array, _after(start, index * type.bytes), word)
    else:
        store = Store(pointer.space, type, len(words), has_policy=policy is not None, **modifiers)
        access(store, start, *words, *([policy] if policy else []), writes=pointer)


def _after(start: ir.Value, extra: int) -> ir.Value | int:
    return start.low + extra if isinstance(start, ir.Constant) else Add(ir.S32)(start, extra)


def load_vector(pointer: Pointer, offset: Any, count: int = 1, **options: Any) -> list[Numeric]:
    """Load `count` adjacent elements, a power of two, by one aligned access."""
    if whole_bytes_count(pointer.dtype) > 1:
        return _load_packed(pointer, offset, count, **options)
    dtype, element = pointer.dtype, _stored_type(pointer.dtype)
    word = _word_type(element, count)
    words = load_words(pointer, offset, word, count * element.bits // word.bits, **options)
    values = words if word is element else [v for each in words for v in unpack(each, element)]
    return [dtype.wrap(convert(value, dtype.ir_type)) for value in values]


def store_vector(pointer: Pointer, offset: Any, values: Sequence[Any], **options: Any) -> None:
    """Store adjacent elements, converted to the pointer's type, by one aligned access."""
    if whole_bytes_count(pointer.dtype) > 1:
        _store_packed(pointer, offset, values, **options)
        return
    element = _stored_type(pointer.dtype)
    words = [convert(to_ir(value, pointer.dtype), element) for value in values]
    step = _word_type(element, len(values)).bits // element.bits
    if step > 1:
        words = [pack(words[start : start + step]) for start in range(0, len(words), step)]
    store_words(pointer, offset, words, **options)


def _load_packed(pointer: Pointer, offset: Any, count: int, **options: Any) -> list[Numeric]:
    """Load elements that are narrower than a byte. Those of 6 bits take three accesses."""
    dtype = pointer.dtype
    if count % whole_bytes_count(dtype):
        return [_load_field(pointer, offset + index, **options) for index in range(count)]
    start, size = (pointer + offset)._as_bytes(), count * dtype.width // 8
    step = size & -size
    vectors = [load_vector(start, at, step, **options) for at in range(0, size, step)]
    packed = [byte.ir for vector in vectors for byte in vector]
    return [from_code(code, dtype) for code in sub_byte.from_bytes(packed, dtype.width)]


def _load_field(pointer: Pointer, offset: Any, **options: Any) -> Numeric:
    """Load one element from the one or two bytes that hold it."""
    dtype, start = pointer.dtype, pointer._as_bytes()
    if isinstance(offset, Numeric) and pointer.address.width == 64:
        offset = Int64.wrap(widen(offset.ir, ir.S64))
    bit = offset * dtype.width
    first = last = load_vector(start, bit >> 3, **options)[0].ir
    if 8 % dtype.width:
        last = load_vector(start, bit + dtype.width - 1 >> 3, **options)[0].ir
    return from_code(sub_byte.field(first, last, to_ir(bit & 7, Uint32), dtype.width), dtype)


def _store_packed(pointer: Pointer, offset: Any, values: Sequence[Any], **options: Any) -> None:
    dtype, least = pointer.dtype, whole_bytes_count(pointer.dtype)
    if len(values) % least:
        raise CompileError(
            f"elements of {dtype} share their bytes, so they are written {least} at a time, not "
            f"{len(values)}",
            f"store a tensor whose elements come in contiguous, aligned runs of {least} or more",
        )
    packed = sub_byte.to_bytes([code_of(dtype(value)) for value in values], dtype.width)
    start, step = (pointer + offset)._as_bytes(), len(packed) & -len(packed)
    for at in range(0, len(packed), step):
        store_vector(start, at, [Uint8.wrap(byte) for byte in packed[at : at + step]], **options)


def vector_groups(
    pointer: Pointer, layout: Layout | ComposedLayout, max_bytes: int = MAX_ACCESS_BYTES
) -> tuple[Group, ...]:
    """Split the elements of a layout of static shape into the widest aligned vectors."""
    bits = storage_bits(pointer.dtype)
    limit = max(min(pointer.max_alignment, max_bytes) * 8 // (bits & -bits), 1)
    while isinstance(layout, ComposedLayout):
        inner = layout.inner
        limit = gcd(limit, _divisor(layout.offset))
        if not isinstance(inner, Swizzle):
            limit = 1
        elif inner.num_bits:
            limit = gcd(limit, 1 << inner.num_base)
        layout = layout.outer
    strides = flatten_to_tuple(layout.stride)
    # A run-time stride is known only by a divisor; the sign marks it as such.
    known = tuple([s if type(s) is int and s >= 0 else -_divisor(s) for s in strides])
    return _groups(flatten_to_tuple(layout.shape), known, limit)


def _divisor(leaf: Any) -> int:
    return abs(leaf) if type(leaf) is int else int(getattr(leaf, "divisibility", 1))


@lru_cache(maxsize=1024)
def _groups(shape: tuple[int, ...], strides: tuple[int, ...], limit: int) -> tuple[Group, ...]:
    # Give the modes compact strides, beginning with those that are contiguous in memory.
    compact: dict[int, int] = {}
    others = [mode for mode, extent in enumerate(shape) if extent != 1]
    run = 1
    while (mode := next((m for m in others if strides[m] == run), None)) is not None:
        others.remove(mode)
        compact[mode], run = run, run * shape[mode]
    width = gcd(limit, run, *[strides[mode] for mode in others])
    for mode in others:
        compact[mode], run = run, run * shape[mode]
    places = offsets(Layout(shape, tuple([compact.get(mode, 0) for mode in range(len(shape))])))
    order = sorted(range(len(places)), key=places.__getitem__)
    return tuple([tuple(order[start : start + width]) for start in range(0, len(order), width)])


def group_offsets(layout: Layout | ComposedLayout, groups: Sequence[Group]) -> list[Any]:
    """Return the offset of the first element of each group."""
    if is_static(layout):
        every = offsets(layout)
        return [every[group[0]] for group in groups]
    return [layout(group[0]) for group in groups]
