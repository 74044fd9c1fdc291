"""A warp's matrix instructions, against the PTX ISA's formula for each element of a fragment."""

import numpy as np
import pytest
from isa.agreement import LANES, Case, check, packed, unpacked
from machine.support import breaks, launch, op, shared, simulate, thread, zeros

from warploom import cute, range_constexpr
from warploom.ir import BF16, E4M3, E5M2, F16, F32, F64, S8, S32, U8, U16
from warploom.isa.matrix import (
    LoadByteMatrix,
    LoadMatrix,
    Mma,
    StoreByteMatrix,
    StoreMatrix,
    TransposeMatrix,
)


def _place_in_a(group, thread, i, type):
    if type.bits == 8:
        return group + 8 * (i % 8 >= 4), thread * 4 + i % 4 + 16 * (i >= 8)
    if type.bits == 16:
        return group + 8 * (i % 4 >= 2), thread * 2 + i % 2 + 8 * (i >= 4)
    return group + 8 * (i % 2), thread + 4 * (i // 2)


def _place_in_b(group, thread, i, type):
    if type.bits == 8:
        return thread * 4 + i % 4 + 16 * (i >= 4), group
    if type.bits == 16:
        return thread * 2 + i % 2 + 8 * (i >= 2), group
    return thread + 4 * i, group


def _place_in_c(group, thread, i, type):
    return group + 8 * (i >= 2), thread * 2 + i % 2


def _gathered(registers, type, shape, place):
    matrix = np.full(shape, np.nan)
    for lane, words in enumerate(zip(*registers)):
        if isinstance(words[0], int) and type is not S32:
            words = [word & 0xFFFFE000 if type is F32 else word for word in words]
            words = [x for word in words for x in unpacked(type, word, 4 // type.bytes)]
        for i, element in enumerate(words):
            matrix[place(lane // 4, lane % 4, i, type)] = element
    return matrix


def _mma_case(mma, **tolerance):
    (m, n, k), (a, b, c), rng = mma.shape, mma.register_counts, np.random.default_rng(0)

    def register(type, word):
        count = LANES * max(4 // type.bytes, 1)
        values = (
            rng.integers(type.low, type.high + 1, count)
            if type.is_integer
            else rng.normal(size=count)
        )
        if mma.saturates and type is S32:
            values = np.where(values < 0, S32.low, S32.high)
        return values.astype(type.dtype).view(word.dtype)

    def warp(*registers):
        total = _gathered(registers[:a], mma.a, (m, k), _place_in_a)
        total = total @ _gathered(registers[a : a + b], mma.b, (k, n), _place_in_b)
        total += _gathered(registers[a + b :], mma.accumulator, (m, n), _place_in_c)
        total = total.clip(S32.low, S32.high) if mma.saturates else total
        for lane in range(32):
            own = [total[_place_in_c(lane // 4, lane % 4, i, None)] for i in range(m // 4)]
            if mma.accumulator is F16:
                own = [packed(F16, *own[:2]), packed(F16, *own[2:])]
            yield tuple(map(int, own) if mma.accumulator is S32 else own)

    types = [mma.a] * a + [mma.b] * b + [mma.accumulator] * c
    operands = tuple(map(register, types, mma.operand_types))
    return Case(mma, warp, operands, mma.accumulator, whole_warp=True, **tolerance)


def _transposed(words):
    matrix = np.array([unpacked(U16, word) for word in words]).reshape(8, 8)
    return [packed(U16, *matrix[lane % 4 * 2 :][:2, lane // 4]) for lane in range(32)]


def test_matrix_products(device):
    """The terms are near 1, and a tensor core truncates each to the sum's last place."""
    halves = [(F16, F16, 8), (F16, F16, 16), (E4M3, E4M3, 32)]
    singles = [*halves[:2], (BF16, BF16, 8), (BF16, BF16, 16), (F32, F32, 4), (F32, F32, 8)]
    eights = [(E4M3, E4M3, 32), (E4M3, E5M2, 32), (E5M2, E4M3, 16)]
    cases = [_mma_case(Mma((16, 8, k), a, b, F32), absolute=5e-5) for a, b, k in singles]
    cases += [_mma_case(Mma((16, 8, k), a, b, F32), absolute=1e-2) for a, b, k in eights]
    cases += [_mma_case(Mma((16, 8, k), a, b, F16), absolute=4e-2) for a, b, k in halves]
    for m, k in ((8, 4), (16, 4), (16, 8), (16, 16)):
        cases.append(_mma_case(Mma((m, 8, k), F64, F64, F64), absolute=1e-13))
    for m, k, a, b in ((8, 16, S8, S8), (16, 16, U8, S8), (16, 32, S8, U8)):
        cases.append(_mma_case(Mma((m, 8, k), a, b, S32)))
    cases.append(_mma_case(Mma((16, 8, 16), S8, S8, S32, saturates=True)))
    cases.append(Case(TransposeMatrix(), _transposed, whole_warp=True))
    check(device, cases)


FORMS = [(count, transpose) for count in (1, 2, 4) for transpose in (False, True)]


def test_matrices_move_between_shared_memory_and_registers(device):
    @cute.kernel
    def kernel(source, loaded, stored):
        lane = thread()
        cells, copies = shared(cute.Uint32, 128), shared(cute.Uint32, 128)
        for i in range(4):
            cells[4 * lane + i] = source[lane, i]
        for form in range_constexpr(len(FORMS)):
            count, transpose = FORMS[form]
            for i in range(4):
                copies[4 * lane + i] = 0
            cute.arch.sync_warp()
            words = op(LoadMatrix(count, transpose), cells.iterator + 4 * (lane * 5 % 32))
            words = words if count > 1 else (words,)
            op(StoreMatrix(count, transpose), copies.iterator + 4 * (31 - lane), *words)
            cute.arch.sync_warp()
            for i in range_constexpr(count):
                loaded[form, i, lane] = words[i]
            for i in range(4):
                stored[form, lane, i] = copies[4 * lane + i]

    rows = np.arange(1, 257, dtype=np.uint16).reshape(32, 8)
    loaded, stored = zeros((6, 4, 32), np.uint32), zeros((6, 32, 4), np.uint32)
    launch(device, kernel, rows.view(np.uint32), loaded, stored)
    named = rows[np.arange(32) * 5 % 32]
    for (count, transpose), words, copy in zip(FORMS, loaded, stored):
        for index, matrix in enumerate(named.reshape(4, 8, 8)[:count]):
            assert (
                words[index].view(np.uint16) == (matrix.T if transpose else matrix).ravel()
            ).all()
        assert (copy.view(np.uint16)[::-1] == named * (np.arange(32) < 8 * count)[:, None]).all()


def test_matrices_of_bytes_are_transposed(blackwell):
    @cute.kernel
    def kernel(source, loaded, stored):
        lane, cells, copies = thread(), shared(cute.Uint32, 128), shared(cute.Uint32, 128)
        for i in range(4):
            cells[4 * lane + i] = source[lane, i]
        cute.arch.sync_warp()
        words = op(LoadByteMatrix(2), cells.iterator + 4 * lane)
        op(StoreByteMatrix(4), copies.iterator + 4 * lane, *words)
        cute.arch.sync_warp()
        for i in range_constexpr(4):
            loaded[i, lane], stored[lane, i] = words[i], copies[4 * lane + i]

    rows = np.random.default_rng(0).integers(0, 256, (32, 16), np.uint8)
    loaded, stored = zeros((4, 32), np.uint32), zeros((32, 4), np.uint32)
    launch(blackwell, kernel, rows.view(np.uint32), loaded, stored)
    for (word, lane, byte), value in np.ndenumerate(loaded.view(np.uint8).reshape(4, 32, 4)):
        group, member = divmod(lane, 4)
        assert value == rows[word // 2 * 16 + 4 * member + byte, group + word % 2 * 8]
        row, column = 8 * word + 2 * member + byte % 2, group + byte // 2 * 8
        assert value == stored.view(np.uint8)[row, column]


def test_a_row_must_be_aligned():
    @cute.kernel
    def kernel(out):
        out[thread()] = op(LoadMatrix(1), shared(cute.Uint32, 256).iterator + 2 * thread())

    with breaks("misaligned", "ldmatrix"):
        simulate(kernel, zeros(32, np.uint32))


@pytest.mark.parametrize(
    "form",
    [((16, 8, 16), F16, BF16, F32), ((16, 8, 16), BF16, BF16, F16), ((16, 8, 32), F16, F16, F32)],
)
def test_products_that_ptx_lacks_are_refused(form):
    with pytest.raises(ValueError, match=r"mma\.sync"):
        Mma(*form)
