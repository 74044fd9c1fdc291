"""A warp's matrix instructions: `ldmatrix`, `stmatrix`, `movmatrix` and `mma.sync`.

In all of them a row of a tile of eight lies in four neighbouring lanes, a register in each.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..hw.spaces import Space
from ..hw.warp import WARP_SIZE
from ..ir import (
    BF16,
    BLACKWELL_FAMILIES,
    E4M3,
    E5M2,
    F16,
    F32,
    F64,
    S8,
    S32,
    SM_80,
    SM_89,
    SM_90,
    U8,
    U32,
    AnyOf,
    Target,
    Type,
)
from ..machine import Warp
from ..machine.lanes import as_bytes
from ..machine.mma.formats import (
    METADATA_HINT,
    decode,
    expanded,
    format_of,
    metadata_fault,
    nibbles_of,
    unpacked,
)
from .instruction import Collective, Lanes, require
from .spelling import braced, flag, one_of

# For each kind of input: its types, the accumulators' types, and the shapes as (M, K).
_KINDS = (
    ((F16,), (F32, F16), ((16, 8), (16, 16))),
    ((BF16,), (F32,), ((16, 8), (16, 16))),
    ((F32,), (F32,), ((16, 4), (16, 8))),
    ((E4M3, E5M2), (F32, F16), ((16, 16), (16, 32))),
    ((S8, U8), (S32,), ((8, 16), (16, 16), (16, 32))),
    ((F64,), (F64,), ((8, 4), (16, 4), (16, 8), (16, 16))),
)
_FORMATS = {4: ".b8x16.b4x16_p64", 6: ".b8x16.b6x16_p32", 8: ".b8"}


class MatrixInstruction(Collective):
    """An instruction that all 32 lanes must run at one place in the code."""

    needs_whole_warp = True

    @property
    def is_aligned(self) -> bool:
        return True

    @property
    def work(self) -> int:
        return 20


@dataclass(frozen=True)
class MatrixTransfer(MatrixInstruction):
    """What `ldmatrix` and `stmatrix` share: `count` 8x8 matrices of 16-bit elements.

    Lane 8m + r gives the U32 shared address of row r of matrix m. Each matrix is a U32 in every
    lane, which holds two neighbours in a row or, with `transpose`, in a column.
    """

    count: int = 4
    transpose: bool = False

    only_computes = False

    def __post_init__(self) -> None:
        one_of("the number of matrices", self.count, (1, 2, 4))

    def _mnemonic(self, stem: str) -> str:
        return f"{stem}.sync.aligned.m8n8.x{self.count}{flag('.trans', self.transpose)}.shared.b16"

    def _oriented(self, rows: Any) -> Any:
        matrices = rows.view(np.uint16).reshape(-1, 8, 8)
        return np.ascontiguousarray(matrices.swapaxes(1, 2)) if self.transpose else matrices


@dataclass(frozen=True)
class LoadMatrix(MatrixTransfer):
    """`ldmatrix`: give a U32 for each matrix."""

    name = "ldmatrix"
    operand_types = (U32,)
    moved_operands = ()

    @property
    def result_types(self) -> tuple[Type, ...]:
        return (U32,) * self.count

    def ptx(self, *names: str) -> str:
        return f"{self._mnemonic('ldmatrix')} {braced(names[:-1])}, [{names[-1]}];"

    def execute(self, warp: Warp, address: Lanes) -> Lanes:
        rows = _read_rows(warp, address, 8 * self.count)
        words = self._oriented(rows).view(np.uint32).reshape(-1, WARP_SIZE)
        return words[0] if self.count == 1 else tuple(words[: self.count])


@dataclass(frozen=True)
class StoreMatrix(MatrixTransfer):
    """`stmatrix`. The operands are the address, and a U32 for each matrix."""

    name = "stmatrix"

    @property
    def needs(self) -> Target | AnyOf:
        return SM_90

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (U32,) * (1 + self.count)

    @property
    def moved_operands(self) -> tuple[int, ...]:
        return tuple(range(1, 1 + self.count))

    def ptx(self, address: str, *words: str) -> str:
        return f"{self._mnemonic('stmatrix')} [{address}], {braced(words)};"

    def execute(self, warp: Warp, address: Lanes, *words: Lanes) -> None:
        _write_rows(warp, address, self._oriented(_matrices(words)), 8 * self.count)


@dataclass(frozen=True)
class LoadByteMatrix(MatrixInstruction):
    """`ldmatrix.m16n16.trans.b8`: give two U32s for each of `count` matrices of 16x16 bytes.

    Lane 16m + r gives the address of row r of matrix m. Lane 4g + t gets rows 4t to 4t + 3: of
    column g in its first word, and of column g + 8 in its second. With `bits` of 4 or 6, a row
    is packed as for `LoadPackedMatrix`.
    """

    count: int = 2
    bits: int = 8

    name = "ldmatrix"
    needs = BLACKWELL_FAMILIES
    operand_types = (U32,)
    moved_operands = ()
    only_computes = False

    def __post_init__(self) -> None:
        one_of("the number of 16x16 matrices", self.count, (1, 2))
        one_of("the bits of an element", self.bits, (4, 6, 8))

    @property
    def result_types(self) -> tuple[Type, ...]:
        return (U32,) * 2 * self.count

    def ptx(self, *names: str) -> str:
        mnemonic = f"ldmatrix.sync.aligned.m16n16.x{self.count}.trans.shared{_FORMATS[self.bits]}"
        return f"{mnemonic} {braced(names[:-1])}, [{names[-1]}];"

    def execute(self, warp: Warp, address: Lanes) -> Lanes:
        rows = unpacked(_read_rows(warp, address, 16 * self.count), self.bits)
        columns = rows.reshape(2, 16, 16).swapaxes(1, 2)
        return tuple(columns.flatten().view(np.uint32).reshape(4, WARP_SIZE)[: 2 * self.count])


@dataclass(frozen=True)
class LoadPackedMatrix(LoadMatrix):
    """`ldmatrix.m8n16`: as `LoadMatrix`, for rows that begin with 16 elements of 4 or 6 `bits`.

    Each element comes in the low bits of a byte.
    """

    transpose: bool = field(default=False, init=False)
    bits: int = 4

    needs = BLACKWELL_FAMILIES

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("the bits of a packed element", self.bits, (4, 6))

    def _mnemonic(self, stem: str) -> str:
        return f"{stem}.sync.aligned.m8n16.x{self.count}.shared{_FORMATS[self.bits]}"

    def _oriented(self, rows: Any) -> Any:
        return unpacked(rows, self.bits)


@dataclass(frozen=True)
class StoreByteMatrix(StoreMatrix):
    """`stmatrix.m16n8.trans.b8`. The operands are the address, and a U32 for each matrix.

    Lane 8m + r gives the address of 16 bytes, row r of matrix m. Lane 4g + t has column g of rows
    2t and 2t + 1, and then column g + 8 of them.
    """

    transpose: bool = field(default=True, init=False)

    @property
    def needs(self) -> AnyOf:
        return BLACKWELL_FAMILIES

    def _mnemonic(self, stem: str) -> str:
        return f"{stem}.sync.aligned.m16n8.x{self.count}.trans.shared.b8"

    def execute(self, warp: Warp, address: Lanes, *words: Lanes) -> None:
        held = _matrices(words).view(np.uint8).reshape(4, 8, 4, 2, 2)
        _write_rows(warp, address, held.transpose(0, 2, 4, 3, 1), 8 * self.count)


def _matrices(words: tuple[Lanes, ...]) -> Any:
    """Return four rows of a U32 for each lane, the first of which are `words`."""
    matrices = np.zeros((4, WARP_SIZE), np.uint32)
    for matrix, word in zip(matrices, words):
        matrix[:] = word
    return matrices


def _read_rows(warp: Warp, address: Lanes, count: int) -> Any:
    """Return 16 bytes for each lane, of which the first `count` read them."""
    mask, warp.mask = warp.mask, warp.mask & (1 << count) - 1
    rows = np.ascontiguousarray(warp.read(Space.SHARED, address, 16))
    warp.mask = mask
    return rows


def _write_rows(warp: Warp, address: Lanes, rows: Any, count: int) -> None:
    mask, warp.mask = warp.mask, warp.mask & (1 << count) - 1
    warp.write(Space.SHARED, address, rows.reshape(WARP_SIZE, -1).view(np.uint8))
    warp.mask = mask


@dataclass(frozen=True)
class TransposeMatrix(MatrixInstruction):
    """`movmatrix`: transpose the 8x8 matrix of 16-bit elements that a U32 of each lane makes."""

    name = "movmatrix"
    operand_types = (U32,)
    result_types = (U32,)
    moved_operands = (0,)

    def ptx(self, d: str, a: str) -> str:
        return f"movmatrix.sync.aligned.m8n8.trans.b16 {d}, {a};"

    def execute(self, warp: Warp, word: Lanes) -> Lanes:
        return as_bytes([word]).view(np.uint16).reshape(8, 8).T.flatten().view(np.uint32)


@dataclass(frozen=True)
class Mma(MatrixInstruction):
    """`mma.sync`: D = A B + C, for a `shape` (M, N, K). Inputs of type F32 are read as tf32.

    The operands are the registers of A, of B and of C, as many as `register_counts` says; the
    results are those of D. Inputs lie packed in U32s, and so do F16 accumulators; F64 inputs and
    the other accumulators have their own type. An integer sum wraps unless it `saturates`.
    """

    shape: tuple[int, int, int]
    a: Type
    b: Type
    accumulator: Type
    saturates: bool = False

    def __post_init__(self) -> None:
        kinds = [kind for kind in _KINDS if self.a in kind[0] and self.b in kind[0]]
        require(kinds, f"mma.sync does not multiply {self.a} by {self.b}")
        _, accumulators, shapes = kinds[0]
        one_of(f"the accumulator of mma.sync for {self.a}", self.accumulator, accumulators)
        one_of(
            f"the shape of mma.sync for {self.a}", self.shape, tuple((m, 8, k) for m, k in shapes)
        )
        require(
            not self.saturates or self.accumulator is S32, "only an integer accumulator saturates"
        )

    @property
    def name(self) -> str:
        return "mma.sync.aligned.m{}n{}k{}".format(*self.shape)

    @property
    def needs(self) -> Target:
        if self.a in (E4M3, E5M2):
            return SM_89
        return SM_90 if self.a is F64 and self.shape[0] == 16 else SM_80

    @property
    def register_counts(self) -> tuple[int, int, int]:
        """How many registers of each lane hold A, B and C."""
        m, n, k = self.shape
        inputs = WARP_SIZE * max(4 // self.a.bytes, 1)
        outputs = WARP_SIZE * (2 if self.accumulator is F16 else 1)
        return m * k // inputs, n * k // inputs, m * n // outputs

    @property
    def operand_types(self) -> tuple[Type, ...]:
        a, b, _ = self.register_counts
        return (F64 if self.a is F64 else U32,) * (a + b) + self.result_types

    @property
    def result_types(self) -> tuple[Type, ...]:
        return (U32 if self.accumulator is F16 else self.accumulator,) * self.register_counts[2]

    def _split(self, operands: tuple[Any, ...]) -> tuple[tuple[Any, ...], ...]:
        a, b, _ = self.register_counts
        return operands[:a], operands[a : a + b], operands[a + b :]

    def ptx(self, *names: str) -> str:
        a, b = format_of(self.a), format_of(self.b)
        types = (
            f"{flag('.satfinite', self.saturates)}.{self.accumulator}.{a}.{b}.{self.accumulator}"
        )
        count = len(self.result_types)
        groups = (names[:count], *self._split(names[count:]))
        return f"{self.name}.row.col{types} {', '.join(map(braced, groups))};"

    def execute(self, warp: Warp, *operands: Lanes) -> Lanes:
        a, b, c = self._split(operands)
        return self._accumulate(_rows(a, self.shape[0]), b, c)

    def _accumulate(self, a: Any, b: tuple[Lanes, ...], c: tuple[Lanes, ...]) -> Lanes:
        """Return the registers of D, given the bytes of A's rows and the registers of B and C."""
        m, n, _ = self.shape
        # Lane 4g + t has columns 2t and 2t + 1 of row g, and then those of row g + 8.
        held = as_bytes(c).view(self.accumulator.dtype).reshape(8, 4, m // 8, 2)
        acc = held.transpose(2, 0, 1, 3).reshape(m, n)
        total = _numbers(a, self.a) @ _numbers(_rows(b, n), self.b).T + acc
        if self.accumulator is S32:
            total = np.clip(total, S32.low, S32.high) if self.saturates else total.astype(np.int64)
        tiles = total.astype(self.accumulator.dtype).reshape(m // 8, 8, 4, 2)
        lanes = np.ascontiguousarray(tiles.transpose(1, 2, 0, 3)).reshape(WARP_SIZE, -1)
        return tuple(lanes.view(self.result_types[0].dtype).T)


@dataclass(frozen=True)
class SparseMma(Mma):
    """`mma.sp::ordered_metadata`: as `Mma`, for an A that stores half of each group along K.

    A has the registers of a dense A of half the K. The last operand is a U32 with a nibble for each
    group, of which `selector` says which one or two of every four lanes supply it.
    """

    selector: int = 0

    def __post_init__(self) -> None:
        m, n, k = self.shape
        require(
            m == 16 and self.a is not F64 and k % 2 == 0,
            f"mma.sp has no shape {self.shape} for {self.a}",
        )
        require(
            self.a not in (E4M3, E5M2) or (k, self.accumulator) == (64, F32),
            "a sparse MMA of 8-bit floats has K = 64 and an f32 accumulator",
        )
        Mma((m, n, k // 2), self.a, self.b, self.accumulator, self.saturates)
        one_of("the sparsity selector", self.selector, tuple(range(4 // self._suppliers)))

    @property
    def _suppliers(self) -> int:
        """How many of four lanes hold the metadata of their two rows."""
        return self.shape[2] * self.a.bytes // (16 if self.a.bytes == 1 else 32)

    @property
    def name(self) -> str:
        return super().name.replace("mma", "mma.sp::ordered_metadata")

    @property
    def register_counts(self) -> tuple[int, int, int]:
        a, b, c = super().register_counts
        return a // 2, b, c

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (*super().operand_types, U32)

    def ptx(self, *names: str) -> str:
        return f"{super().ptx(*names[:-1]).removesuffix(';')}, {names[-1]}, {self.selector};"

    def execute(self, warp: Warp, *operands: Lanes) -> Lanes:
        a, b, c = self._split(operands[:-1])
        words = as_bytes(operands[-1:]).reshape(8, -1, 4 * self._suppliers)[:, self.selector]
        # Rows g and g + 8 take turns: by words for elements of a byte, and else by half words.
        turns = words.reshape(8, -1, 2, 4 if self.a.bytes == 1 else 2)
        nibbles = nibbles_of(turns.transpose(2, 0, 1, 3).reshape(16, -1))
        if fault := metadata_fault(nibbles, format_of(self.a)):
            warp.report("sparse-metadata", fault, METADATA_HINT)
        return self._accumulate(expanded(_rows(a, 16), nibbles), b, c)


def _rows(registers: tuple[Lanes, ...], rows: int) -> Any:
    """Return the bytes of A, or of the transpose of B, with K along its rows.

    Each register is a tile of eight rows; the tiles go down the rows first, and then along K.
    """
    tiles = as_bytes(registers).reshape(8, 4, len(registers) * 8 // rows, rows // 8, -1)
    return np.ascontiguousarray(tiles.transpose(3, 0, 2, 1, 4)).reshape(rows, -1)


def _numbers(data: Any, type: Type) -> Any:
    return decode(data, format_of(type)).astype(np.float64)
