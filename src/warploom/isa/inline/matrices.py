"""Translates the statements that move and multiply the matrices of warps and warpgroups."""

from __future__ import annotations

import re
from collections.abc import Callable

from ...ir import E4M3, E5M2, F32, PRED, U32, U64, Registers, Type, Value
from .. import matrix, wgmma
from ..instruction import Instruction
from ..registers import declare_array, in_place, load_register, store_register
from .effects import shared_address
from .statement import Statement
from .syntax import UnknownPtx, integer

_ELEMENT_BITS = {"b16": 16, "b8": 8, "b6x16_p32": 6, "b4x16_p64": 4}
_FACTORS = {"tf32": F32, "e4m3": E4M3, "e5m2": E5M2}


def _matrix_move(s: Statement) -> None:
    s.choice(["sync"])
    s.choice(["aligned"])
    shape, transpose = s.choice(("m8n8", "m8n16", "m16n8", "m16n16")), s.flag("trans")
    bits = _ELEMENT_BITS[s.choice(_ELEMENT_BITS)]
    s.flag("b8x16")
    if s.opcode == "movmatrix":
        s.apply(matrix.TransposeMatrix())
        return
    count, space = int(s.choice(("x1", "x2", "x4"))[1]), s.space()
    instruction: Instruction
    match s.opcode, shape, bits, transpose:
        case "ldmatrix", "m8n8", 16, _:
            instruction = matrix.LoadMatrix(count, transpose)
        case "ldmatrix", "m8n16", _, False:
            instruction = matrix.LoadPackedMatrix(count, bits)
        case "ldmatrix", "m16n16", _, True:
            instruction = matrix.LoadByteMatrix(count, bits)
        case "stmatrix", "m8n8", 16, _:
            instruction = matrix.StoreMatrix(count, transpose)
        case "stmatrix", "m16n8", 8, True:
            instruction = matrix.StoreByteMatrix(count)
        case _:
            raise UnknownPtx("this form is not known")
    if instruction.result_types:
        s.write_all(s.operand(), instruction(shared_address(s, space)))
    else:
        instruction(shared_address(s, space), *s.read_vector(U32))


def _form(s: Statement) -> tuple[tuple[int, int, int], Type, Type, Type]:
    """Use up an MMA's shape, and the types of D, A and B."""
    shape = s.choice(each for each in s.qualifiers if re.fullmatch(r"m\d+n\d+k\d+", each))
    m, n, k = map(int, re.findall(r"\d+", shape))
    accumulator = s.type()
    a, b = (_FACTORS.get(s.option(_FACTORS)) or s.type() for _ in "ab")
    return (m, n, k), accumulator, a, b


def _mma(s: Statement) -> None:
    for qualifier in ("sync", "aligned", "row", "col"):
        s.choice([qualifier])
    shape, accumulator, a, b = _form(s)
    if s.type() is not accumulator:
        raise UnknownPtx("C and D differ in type")
    form, target = (shape, a, b, accumulator, s.flag("satfinite")), s.operand()
    is_sparse = s.flag("sp", "sp::ordered_metadata")
    mma = matrix.SparseMma(*form, integer(s.operands.pop())) if is_sparse else matrix.Mma(*form)
    words = (mma.operand_types[0], mma.operand_types[0], mma.result_types[0])
    operands = [value for word in words for value in s.read_vector(word)]
    s.write_all(target, mma(*operands, *s.read_all([U32] if is_sparse else [])))


def _warpgroup(s: Statement) -> None:
    s.choice(["sync"])
    s.choice(["aligned"])
    match s.choice(("fence", "mma_async", "commit_group", "wait_group")):
        case "fence":
            wgmma.WgmmaFence()()
        case "mma_async":
            _warpgroup_mma(s)
        case "commit_group":
            wgmma.WgmmaCommit()()
        case _:
            wgmma.WgmmaWait(integer(s.operand()))()


def _warpgroup_mma(s: Statement) -> None:
    """The results leave the text as values, so the WGMMA is waited for at once."""
    (_, n, _), d_type, a_type, b_type = _form(s)
    target = s.operands[0]
    d = _in_array(s.read_vector(F32 if d_type is F32 else U32), written=True)
    a = _in_array(s.read_vector(U32), written=False) if s.next_starts_with("{") else None
    operands = s.read_all([U64, PRED] if a else [U64, U64, PRED])
    immediates = [integer(s.operand()) for _ in list(s.operands)]
    negations = [scale < 0 for scale in immediates[:2]] or [False, False]
    transposes = [False, False, *map(bool, immediates[2:])][-2:]
    (transpose_a, transpose_b), (negate_a, negate_b) = transposes, negations
    modifiers = (transpose_a, transpose_b, negate_a, negate_b, s.flag("satfinite"))
    wgmma.WgmmaFence()()
    wgmma.Wgmma(n, d_type, a_type, b_type, d, a, *modifiers)(*operands)
    wgmma.WgmmaCommit()()
    wgmma.WgmmaWait(0)()
    s.write_all(target, [load_register(d.array, offset, d.type) for offset in d.offsets])


def _in_array(words: list[Value], written: bool) -> Registers:
    type, offsets = words[0].type, range(0, 4 * len(words), 4)
    array = declare_array(type, len(words))
    for offset, word in zip(offsets, words):
        store_register(array, offset, word)
    return in_place(array, 0, offsets, type, written)


TRANSLATIONS: dict[str, Callable[[Statement], None]] = {
    **dict.fromkeys(("ldmatrix", "stmatrix", "movmatrix"), _matrix_move),
    "mma": _mma,
    "wgmma": _warpgroup,
}
