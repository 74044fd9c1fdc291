"""Access to register arrays. A load of what was just stored emits nothing."""

from __future__ import annotations

from .. import ir
from ..ir import PRED, S32, U8, Array, Block, Constant, Effect, Registers, Type, Value
from .arithmetic import Add
from .conversion import bitcast, convert, pack, unpack


class UnrollRequest(BaseException):
    """Asks the front end to trace a loop again with a constant counter."""

    def __init__(self, body: Block) -> None:
        self.body = body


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
    start = _static_offset(array, offset, type)
    if start is not None and array.contents_block is builder.block:
        known = _recall(array.contents, start, type)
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
    start = _static_offset(array, offset, value.type)
    ir.StoreRegister(array, value.type)(offset, value)
    if start is None or array.contents_block is not builder.block:
        array.contents, array.contents_block = {}, builder.block
    if start is not None:
        contents = array.contents
        for other in range(start & -8, start + value.type.bytes):
            if other in contents and other + contents[other].type.bytes > start:
                del contents[other]
        contents[start] = value


def in_place(
    array: Array, base: Value | int, offsets: list[int], type: Type, written: bool
) -> Registers | None:
    """Name words of an array as an operand; None if `base` is known only at run time."""
    start = _static_offset(array, base, type)
    if start is None:
        return None
    for offset in offsets:
        _static_offset(array, start + offset, type)
    return Registers(array, type, tuple([start + offset for offset in offsets]), written)


def add_offset(offset: Value | int, extra: int) -> Value | int:
    """Return a byte offset, static or not, moved by a constant."""
    moved: Value | int = offset + extra if isinstance(offset, int) else Add(S32)(offset, extra)
    return moved


def _static_offset(array: Array, offset: Value | int, type: Type) -> int | None:
    if isinstance(offset, Constant):
        offset = offset.low
    if not isinstance(offset, int):
        _unroll_loop_behind(offset)
        return None
    used = array.count * array.type.bytes
    if not 0 <= offset < used or offset % type.bytes:
        raise IndexError(
            f"a {type} at byte {offset} is {'misaligned in' if 0 <= offset < used else 'outside'} "
            f"a register tensor of {array.count} x {array.type}"
        )
    return offset


def _unroll_loop_behind(offset: Value) -> None:
    """An array with a run-time index lives in local memory, so have loops give constants."""
    pending, seen = [offset], {offset}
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
            raise UnrollRequest(value.block)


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
