"""Access to register arrays. A load of what was just stored emits nothing."""

from __future__ import annotations

from collections.abc import Sequence

from .. import ir
from ..errors import CompileError
from ..ir import PRED, U8, Array, Constant, Effect, Registers, Type, Value
from .conversion import bitcast, convert, pack, unpack
from .faults import fault
from .undefined import DroppedStore, undefined


def declare_array(type: Type, count: int, name: str = "") -> Array:
    """Return a new, uninitialised register array. Predicates take a byte each."""
    builder = ir.current("a register tensor")
    array = Array(U8 if type is PRED else type, count, builder.block, name)
    array.declaration = builder.emit(ir.Declare(array))
    return array


def load_register(array: Array, offset: Value | int, type: Type) -> Value:
    """Return the value of `type` that lies `offset` bytes into an array."""
    if type is PRED:
        return convert(load_register(array, offset, U8), PRED)
    builder = ir.current("a register tensor")
    builder.check_array(array)
    if error := _past_the_end(array, offset, type):
        return undefined(type, error)
    offset = _checked_offset(array, offset, type)
    if isinstance(offset, int) and array.contents_block is builder.block:
        known = _recall(array.contents, offset, type)
        if known is not None:
            return known
    loaded: Value = ir.LoadRegister(array, type)(offset)
    return loaded


def store_register(array: Array, offset: Value | int, value: Value) -> None:
    """Write `value` at `offset` bytes into an array."""
    if value.type is PRED:
        value = convert(value, U8)
    builder = ir.current("a register tensor")
    builder.check_array(array)
    if error := _past_the_end(array, offset, value.type):
        if isinstance(builder.function, ir.Kernel):
            DroppedStore(value.type)(undefined(value.type, error))
        else:
            fault(error)
        return
    offset = _checked_offset(array, offset, value.type)
    ir.StoreRegister(array, value.type)(offset, value)
    if not isinstance(offset, int) or array.contents_block is not builder.block:
        array.contents, array.contents_block = {}, builder.block
    if isinstance(offset, int):
        contents = array.contents
        for other in range(offset & -8, offset + value.type.bytes):
            if other in contents and other + contents[other].type.bytes > offset:
                del contents[other]
        contents[offset] = value


def in_place(
    array: Array, base: Value | int, offsets: Sequence[int], type: Type, written: bool
) -> Registers:
    """Name the words at `base` plus each of `offsets`, in bytes, as an instruction's operand."""
    if isinstance(base, Value) and not isinstance(base, Constant):
        if not _unroll_loop_behind(base):
            raise CompileError(
                "the registers of an asynchronous instruction are chosen by a run-time index",
                "index the fragment with constants, or in a loop whose bounds are constants",
            )
        base = 0  # This trace of the loop will be thrown away.
    start = base if isinstance(base, int) else base.low
    words = [_static_offset(array, start + offset, type) for offset in offsets]
    array.is_used_in_place = True
    return Registers(array, type, tuple(words), written)


def _checked_offset(array: Array, offset: Value | int, type: Type) -> Value | int:
    if isinstance(offset, int | Constant):
        return _static_offset(array, offset if isinstance(offset, int) else offset.low, type)
    _unroll_loop_behind(offset)
    return offset


def _past_the_end(array: Array, offset: Value | int, type: Type) -> IndexError | None:
    """Return the error of a constant offset that is outside the array."""
    if isinstance(offset, Constant):
        offset = offset.low
    if not isinstance(offset, int) or 0 <= offset < array.count * array.type.bytes:
        return None
    return IndexError(f"a {type} at byte {offset} is outside {_describe(array)}")


def _static_offset(array: Array, offset: int, type: Type) -> int:
    error = _past_the_end(array, offset, type)
    if error is None and offset % type.bytes == 0:
        return offset
    fault(error or IndexError(f"a {type} at byte {offset} is misaligned in {_describe(array)}"))
    return 0


def _describe(array: Array) -> str:
    return f"a register tensor of {array.count} x {array.type}"


def _unroll_loop_behind(offset: Value) -> bool:
    """An array with a run-time index lives in local memory, so have loops give constants."""
    pending, seen, found = [offset], {offset}, False
    while pending:
        value = pending.pop()
        op = value.op
        if op is None:
            continue
        if op.operation.effect in (Effect.PURE, Effect.PARTIAL):
            fresh = [operand for operand in op.operands if operand not in seen]
            seen.update(fresh)
            pending += fresh
        elif isinstance(op.operation, ir.For | ir.Read) and value.block and value.block.can_unroll:
            value.block.must_unroll = found = True
    return found


def _recall(contents: dict[int, Value], start: int, type: Type) -> Value | None:
    """Put a value together from the one that covers it, or from the parts that make it up."""
    for size in (1, 2, 4, 8):
        whole = contents.get(start & -size)
        if size >= type.bytes and whole is not None and whole.type.bytes == size:
            return unpack(whole, type)[start % size // type.bytes]
    first = contents.get(start)
    if first is None:
        return None
    parts = [contents.get(at) for at in range(start, start + type.bytes, first.type.bytes)]
    alike = [part for part in parts if part is not None and part.type is first.type]
    return bitcast(pack(alike), type) if len(alike) == len(parts) else None
