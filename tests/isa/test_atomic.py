import numpy as np
import pytest
from machine.support import aligned, block, launch, op, shared, thread, zeros

from warploom import cute, ir
from warploom.cute import arch
from warploom.hw.spaces import Space
from warploom.isa.atomic import Atomic, Reduce

EXPECTED = {
    "add": lambda old, x: old + x,
    "min": min,
    "max": max,
    "inc": lambda old, x: 0 if old >= x else old + 1,
    "dec": lambda old, x: x if old == 0 or old > x else old - 1,
    "and": lambda old, x: old & x,
    "or": lambda old, x: old | x,
    "xor": lambda old, x: old ^ x,
    "exch": lambda old, x: x,
    "cas": lambda old, x: 9 if old == x else old,
}
WORDS = [name for name in EXPECTED if name not in ("inc", "dec")]
OPERATIONS = {ir.U32: [*EXPECTED], ir.S32: WORDS, ir.U64: WORDS, ir.S64: WORDS, ir.U16: ["cas"]}
OPERATIONS |= {ir.F32: ["add", "exch", "cas"], ir.F64: ["add"], ir.F16: ["add"], ir.BF16: ["add"]}


@pytest.mark.parametrize("type", OPERATIONS, ids=str)
def test_each_operation_in_global_and_shared_memory(device, type):
    names = OPERATIONS[type]

    @cute.kernel
    def kernel(start, operands, out):
        cells, lane = shared(start.element_type, 32), thread()
        for row, name in enumerate(names):
            values = [operands[lane], *[9] * (name == "cas")]
            cells[lane] = out[row, 0, lane] = start[lane]
            cell = out.iterator + (row * 128 + lane)
            out[row, 1, lane] = op(Atomic(Space.GLOBAL, name, type), cell, *values)
            out[row, 3, lane] = op(
                Atomic(Space.SHARED, name, type, scope="cta"), cells.iterator + lane, *values
            )
            out[row, 2, lane] = cells[lane]

    numbers = np.random.default_rng(1).integers(-3 if type.is_signed else 0, 5, (2, 32))
    start, operands = (aligned(row.astype(type.dtype)) for row in numbers)
    out = zeros((len(names), 4, 32), type.dtype)
    launch(device, kernel, start, operands, out)
    for row, name in zip(out.astype(np.int64).tolist(), names):
        new = list(map(EXPECTED[name], *numbers.tolist()))
        assert row == [new, numbers[0].tolist()] * 2, name


def test_contended_additions_all_count(device):
    @cute.kernel
    def kernel(totals, tickets):
        op(Reduce(Space.GLOBAL, "add", ir.S32), totals.iterator + thread() % 3, thread())
        tickets[block(), thread()] = op(Atomic(Space.GLOBAL, "add", ir.S32), totals.iterator + 3, 1)

    totals, tickets = zeros(4), zeros((5, 64))
    launch(device, kernel, totals, tickets, grid=5, block=64)
    assert totals.tolist() == [5 * sum(range(first, 64, 3)) for first in range(3)] + [320]
    assert sorted(tickets.ravel()) == list(range(320))


@pytest.mark.parametrize("type", [ir.F16, ir.BF16, ir.F32], ids=str)
def test_pairs_and_vectors(device, type):
    packed = type is not ir.F32

    @cute.kernel
    def kernel(addends, totals):
        row = cute.recast_tensor(addends, cute.Uint32) if packed else addends
        op(
            Reduce(Space.GLOBAL, "add", type, packed=packed, count=4),
            totals,
            *[row[i] for i in range(4)],
        )
        op(Atomic(Space.GLOBAL, "add", type, packed=packed), totals.iterator + 8, row[0])

    addends, totals = aligned(np.arange(1, 9).astype(type.dtype)), zeros(16, type.dtype)
    launch(device, kernel, addends, totals, block=3)
    expected = np.zeros(16)
    expected[: 16 // type.bytes] = 3 * np.arange(1, 16 // type.bytes + 1)
    expected[8 : 8 + 4 // type.bytes] = expected[: 4 // type.bytes]
    assert (totals == expected).all()


def test_only_global_memory_flushes_subnormal_sums(device):
    @cute.kernel
    def kernel(tiny, out):
        cell = shared(cute.Float32, 1)
        cell[0] = 0.0
        op(Reduce(Space.SHARED, "add", ir.F32), cell, tiny[0])
        op(Reduce(Space.GLOBAL, "add", ir.F32), out, tiny[0])
        arch.sync_warp(1)
        out[1] = cell[0]

    tiny, out = aligned(np.array([1e-40], np.float32)), zeros(2, np.float32)
    launch(device, kernel, tiny, out, block=1)
    assert out.tolist() == [0, tiny[0]]


def test_forbidden_modifiers_are_refused():
    with pytest.raises(ValueError, match="type of an atomic min"):
        Atomic(Space.GLOBAL, "min", ir.F32)
    with pytest.raises(ValueError, match="operation of red"):
        Reduce(Space.GLOBAL, "cas", ir.U32)
    with pytest.raises(ValueError, match="global memory"):
        Reduce(Space.SHARED, "add", ir.F32, count=2)
