"""What NVRTC has to be told about register arrays, to compile quickly and to overlap MMAs."""

from __future__ import annotations

from collections.abc import Container, Iterable

from .. import ir
from ..ir import Array, Block, Constant, Kernel, Op, Type
from ..isa.wgmma import WarpgroupInstruction, Wgmma, WgmmaCommit, WgmmaWait
from .scalars import storage

Word = tuple[Array, int, Type]

# Fewer writes than this are no work that is worth holding a wait back for.
_LEAST_WRITES = 16
# Shorter WGMMAs end long before the work, which is then better mixed with what follows the wait.
_COLUMNS_PER_WRITE = 12


def scalar_elements(kernel: Kernel) -> dict[Array, tuple[Type, set[int]]]:
    """Return the arrays that have only constant offsets and one type, with that type and those.

    Each element of one is a variable. NVVM would find that out too, but with branches between the
    accesses, as in a masked softmax, it takes several times as long.
    """
    found: dict[Array, tuple[Type, set[int]]] = {}
    irregular: set[Array] = set()

    def note(array: Array, type: Type, offsets: Iterable[int]) -> None:
        first, known = found.setdefault(array, (type, set()))
        known.update(offsets)
        if first is not type and storage(first) != storage(type):
            irregular.add(array)

    for op in kernel.body.walk():
        operation = op.operation
        if isinstance(operation, ir.LoadRegister | ir.StoreRegister):
            if isinstance(op.operands[0], Constant):
                note(operation.array, operation.type, [op.operands[0].low])
            else:
                irregular.add(operation.array)
        for registers in operation.registers:
            note(registers.array, registers.type, registers.offsets)
    return {array: elements for array, elements in found.items() if array not in irregular}


def overlapped_work(block: Block, accumulators: Container[Array]) -> dict[Op, list[Word]]:
    """Find where a block works on one accumulator before it waits for the WGMMAs of another.

    Returns the last write of each such stretch, with the words that it has written. Left alone,
    the assembler moves the wait above the work, such as a softmax. Nothing then overlaps the
    WGMMAs, and what was loaded for the work and for what follows it is all live at once.
    """
    found: dict[Op, list[Word]] = {}
    writes: dict[Word, Op] = {}
    open_columns = committed_columns = 0  # The sum of N over a group measures how long it takes.
    for op in block.ops:
        match op.operation:
            case ir.StoreRegister(array, type) if array in accumulators:
                if isinstance(op.operands[0], Constant):
                    last = writes[array, op.operands[0].low, type] = op
            case Wgmma(n):
                open_columns += n
            case WgmmaCommit():
                open_columns, committed_columns = 0, open_columns
            case WgmmaWait() if (
                _LEAST_WRITES <= len(writes) <= committed_columns // _COLUMNS_PER_WRITE
            ):
                found[last] = list(writes)
        if isinstance(op.operation, WarpgroupInstruction):
            writes = {}
    return found
