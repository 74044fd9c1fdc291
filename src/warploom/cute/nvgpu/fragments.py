"""What the MMA instructions share: the layouts of fragments, and issuing synchronous MMAs."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product

from ... import ir
from ...frontend.numeric import Numeric, Uint8
from ...isa.conversion import bitcast, pack, unpack
from ...layout import Layout, concat, product_each
from ..atom import MmaTrait
from ..ssa import TensorSSA
from ..tensor import Tensor


def fragment_layout(rows: int, columns: int, run: int, warps: int = 1) -> Layout:
    """Return the (thread, value) layout of a matrix that tensor cores keep in registers.

    Four lanes share a row, and hold `run` neighbours each. A thread's next run is eight rows
    down, if its warp has 16 rows, and then further along the row.
    """
    threads = [(4, run * rows), (8, 1), (warps, 16)]
    values = [(run, rows), (rows // warps // 8, 8), (columns // (4 * run), 4 * run * rows)]
    return concat(_without_ones(threads), _without_ones(values))


def _without_ones(modes: Sequence[tuple[int, int]]) -> Layout:
    kept = [mode for mode in modes if mode[0] > 1] or [(1, 0)]
    return Layout(*kept[0]) if len(kept) == 1 else Layout(*zip(*kept))


def to_words(values: Sequence[Numeric], word: ir.Type) -> list[ir.Value]:
    """Return elements side by side in registers of type `word`."""
    if values[0].width < 8:
        values = TensorSSA(values, len(values)).bitcast(Uint8).elements
    step = word.bits // values[0].ir.type.bits
    if step == 1:
        return [bitcast(value.ir, word) for value in values]
    return [pack([v.ir for v in values[at : at + step]]) for at in range(0, len(values), step)]


def from_words(words: Sequence[ir.Value], dtype: type[Numeric]) -> list[Numeric]:
    """Return the elements that registers hold."""
    if dtype.width < 8:
        packed = from_words(words, Uint8)
        return list(TensorSSA(packed, len(packed)).bitcast(dtype))
    return [dtype.wrap(value) for word in words for value in unpack(word, dtype.ir_type)]


class SynchronousMmaTrait(MmaTrait):
    """An MMA that takes values and gives values. The tensors may be in any memory."""

    def instruction(self) -> tuple[ir.Operation, ir.Type, ir.Type]:
        """Return the instruction, and the register types of its inputs and its accumulator."""
        raise NotImplementedError

    def multiply(self, d: Tensor, a: Tensor, b: Tensor, c: Tensor) -> None:
        for operand, tensor in zip("CABC", (d, a, b, c)):
            self.check_values(operand, tensor)
            self.check_type(operand, tensor.element_type)
        instruction, input_word, acc_word = self.instruction()
        rows, columns = _vectors(a, input_word), _vectors(b, input_word)
        acc = _vectors(c, acc_word)
        (_, height, depth), (_, width, _) = product_each(a), product_each(b)
        for k, n, m in product(range(depth), range(width), range(height)):
            at = m + n * height
            result = instruction(*rows[m + k * height], *columns[n + k * width], *acc[at])
            acc[at] = list(result) if isinstance(result, tuple) else [result]
        dtype = d.element_type
        d.store(TensorSSA(from_words([w for words in acc for w in words], dtype), d.shape, dtype))


def _vectors(fragment: Tensor, word: ir.Type) -> list[list[ir.Value]]:
    """Return the registers of each instruction's share of a fragment."""
    values, count = fragment.load().elements, product_each(fragment)[0]
    return [to_words(values[at : at + count], word) for at in range(0, len(values), count)]
