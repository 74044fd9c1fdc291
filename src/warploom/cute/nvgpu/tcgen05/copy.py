"""`tcgen05.ld` and `tcgen05.st`: a warp moves data between 32 lanes and its registers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, ClassVar

from .... import ir
from ....frontend.control.branches import only_if
from ....frontend.numeric import Numeric
from ....frontend.user_op import public_op
from ....isa.tensor_memory import LoadReduceTmem, LoadTmem, StoreTmem, WaitTmem
from ....layout import Layout, coalesce, composition, concat, size
from ...atom import CopyAtom, CopyOp
from ...tensor import Tensor
from ...tiled_copy import TiledCopy
from ...transfer import (
    REGISTERS,
    Vectors,
    check_same_type,
    guard_of_each_call,
    pointer_in,
    refuse_options,
)
from ..fragments import from_words, to_words
from .layouts import lane_stride
from .tiling import TmemCopyTrait, tile_over_tmem


class Repetition(Enum):
    """How many times one instruction repeats its shape along the columns."""

    x1 = 1
    x2 = 2
    x4 = 4
    x8 = 8
    x16 = 16
    x32 = 32
    x64 = 64
    x128 = 128


class Pack(Enum):
    """Whether a load puts the low halves of two columns into one register."""

    NONE = 1
    PACK_16b_IN_32b = 2


class Unpack(Enum):
    """Whether a store puts the halves of a register into two columns."""

    NONE = 1
    UNPACK_32b_IN_16b = 2


class TransferTrait(TmemCopyTrait):
    """Every thread addresses the warp's whole footprint in TMEM, and has its own registers."""

    op: TransferOp
    _reduced: Tensor | None = None

    def accompany(self, dst: Tensor) -> None:
        if not isinstance(self.op, ReducingLoadOp):
            super().accompany(dst)
        self._reduced = dst

    def copy(self, src: Tensor, dst: Tensor, guards: Sequence[Any]) -> None:
        op, loads = self.op, isinstance(self.op, LoadOp)
        memory, registers = (src, dst) if loads else (dst, src)
        pointer_in(self, "destination" if loads else "source", registers, REGISTERS)
        columns = self.columns("source" if loads else "destination", memory)
        check_same_type(src, dst)
        guards = guard_of_each_call(self, src, dst, guards)
        dtype = registers.element_type
        word = ir.F32 if dtype.ir_type is ir.F32 else ir.U32
        if isinstance(op, ReducingLoadOp):
            word = dtype.ir_type
            op._require(
                self._reduced is not None and size(self._reduced) == len(guards),
                f"`dst` must be the registers and a tensor of {len(guards)}, for the reductions",
            )
        instruction, shares = op._instruction(word), Vectors(registers, self.values // 32)
        for call, (guard, column) in enumerate(zip(guards, columns)):
            with only_if(guard):
                if loads:
                    loaded = instruction(column)
                    words = loaded if instruction.count > 1 else [loaded]
                    if self._reduced is not None:
                        *words, reduced = words
                        self._reduced[call] = dtype.wrap(reduced)
                    shares.store_share(call, from_words(words, dtype))
                else:
                    instruction(column, *to_words(shares.load_share(call), word))
        if loads:
            WaitTmem("ld")()


@dataclass(frozen=True)
class TransferOp(CopyOp):
    """A copy of 16 or 32 lanes by some bits, repeated along the columns."""

    repeat: Repetition = Repetition.x1

    _shape: ClassVar[str]

    @property
    def _is_packed(self) -> bool:
        raise NotImplementedError

    def __post_init__(self) -> None:
        self._require_among("repeat", self.repeat, list(Repetition))
        with self._checked_by_isa():
            self._instruction(ir.U32)

    def _instruction(self, word: ir.Type) -> LoadTmem | StoreTmem:
        repeat, packed = self.repeat.value, self._is_packed
        columns = 2 * repeat if packed else repeat
        second_half = columns if self._shape == "16x32bx2" else None
        kind = LoadTmem if isinstance(self, LoadOp) else StoreTmem
        return kind(self._shape, repeat, packed, second_half, word)

    def _make_trait(self, copy_internal_type: type[Numeric], **options: Any) -> TransferTrait:
        refuse_options(self, options)
        width, packed = copy_internal_type.width, self._is_packed
        self._require_among("the width of the elements", width, (16,) if packed else (8, 16, 32))
        words = _held_words(self._shape, self.repeat.value)
        lanes = 32 if self._shape == "32x32b" else 16
        values = size(words) * 32 // width
        footprint = Layout((values // lanes, lanes), (2 if packed else 1, lane_stride(width)))
        firsts = composition(Layout(size(words), 32 // width), words)
        registers = concat(firsts[0], coalesce(concat(Layout(32 // width), firsts[1])))
        whole = Layout((32, values), (0, 1))
        sides = (whole, registers) if isinstance(self, LoadOp) else (registers, whole)
        return TransferTrait(self, copy_internal_type, *sides, whole, footprint)


def _held_words(shape: str, repeat: int) -> Layout:
    """Return the layout from (thread, register) to a word of the footprint, lane by lane."""
    match shape:
        case "32x32b":
            return Layout((32, repeat), (repeat, 1))
        case "16x32bx2":
            return Layout(((16, 2), repeat), ((2 * repeat, repeat), 1))
        case "16x64b":
            return Layout(((2, 2, 8), repeat), ((16 * repeat, 1, 2 * repeat), 2))
    run = 1 if shape == "16x128b" else 2  # Four threads share a lane, as in a warp's MMA.
    line = 4 * run * repeat
    return Layout(((4, 8), (run, 2, repeat)), ((run, line), (1, 8 * line, 4 * run)))


@dataclass(frozen=True)
class LoadOp(TransferOp):
    """From TMEM. `copy` issues all its instructions, and then waits for them."""

    pack: Pack = Pack.NONE

    @property
    def _is_packed(self) -> bool:
        self._require_among("pack", self.pack, list(Pack))
        return self.pack is not Pack.NONE


class TmemLoadRedOp(Enum):
    """The reduction of a reducing TMEM load: the maximum or minimum, of values or of magnitudes."""

    MAX = "max"
    MIN = "min"
    MAXABS = "maxabs"
    MINABS = "minabs"


@dataclass(frozen=True)
class ReducingLoadOp(LoadOp):
    """`tcgen05.ld.red`, of sm_103 and sm_110. A NaN is passed over unless `nan`.

    The `dst` of `copy` is a pair: the registers, and a tensor with a value for each instruction.
    """

    redOp: TmemLoadRedOp = TmemLoadRedOp.MAX
    nan: bool = False

    def __post_init__(self) -> None:
        self._require_among("repeat", self.repeat, list(Repetition))
        self._require_among("redOp", self.redOp, list(TmemLoadRedOp))
        with self._checked_by_isa():
            self._instruction(ir.F32)

    def _instruction(self, word: ir.Type) -> LoadTmem:
        repeat, name = self.repeat.value, self.redOp.value
        plain = self._shape, repeat, self._is_packed, repeat if self._shape == "16x32bx2" else None
        return LoadReduceTmem(*plain, word, name[:3], name.endswith("abs"), self.nan)

    def _make_trait(self, copy_internal_type: type[Numeric], **options: Any) -> TransferTrait:
        self._require_among("the width of the elements", copy_internal_type.width, (32,))
        return super()._make_trait(copy_internal_type, **options)


class LdRed32x32bOp(ReducingLoadOp):
    """A TMEM load like `Ld32x32bOp` that also reduces each thread's values (`tcgen05.ld.red`).

    It needs sm_103 or sm_110. `redOp` is the reduction, which ignores a NaN unless `nan`. The `dst`
    of `cute.copy` is a pair: the registers, and a tensor with a result for each instruction.
    """

    _shape = "32x32b"


class LdRed16x32bx2Op(ReducingLoadOp):
    """A TMEM load like `Ld16x32bx2Op` that also reduces, as `LdRed32x32bOp` does."""

    _shape = "16x32bx2"


@dataclass(frozen=True)
class StoreOp(TransferOp):
    """To TMEM. `cute.arch.fence_view_async_tmem_store` waits for it."""

    unpack: Unpack = Unpack.NONE

    @property
    def _is_packed(self) -> bool:
        self._require_among("unpack", self.unpack, list(Unpack))
        return self.unpack is not Unpack.NONE


class Ld32x32bOp(LoadOp):
    """A warp's load from 32 lanes of TMEM to registers (`tcgen05.ld.32x32b`).

    Each thread gets `repeat` adjacent columns of its own lane. With `pack`, the low halves of two
    columns go into one register. Tile the atom with `make_tmem_copy`. `cute.copy` issues all the
    loads, and then waits for them.
    """

    _shape = "32x32b"


class Ld16x32bx2Op(LoadOp):
    """A warp's load from 16 lanes of TMEM (`tcgen05.ld.16x32bx2`); see `Ld32x32bOp`.

    Threads t and t + 16 get the first and the second half of the columns of lane t.
    """

    _shape = "16x32bx2"


class Ld16x64bOp(LoadOp):
    """A warp's load from 16 lanes of TMEM (`tcgen05.ld.16x64b`); see `Ld32x32bOp`.

    Two threads take the columns of each lane in turn.
    """

    _shape = "16x64b"


class Ld16x128bOp(LoadOp):
    """A warp's load from 16 lanes of TMEM (`tcgen05.ld.16x128b`); see `Ld32x32bOp`.

    Four threads take the columns of two lanes in turn, which is the layout that `stmatrix` takes.
    """

    _shape = "16x128b"


class Ld16x256bOp(LoadOp):
    """A warp's load from 16 lanes of TMEM (`tcgen05.ld.16x256b`); see `Ld32x32bOp`.

    Four threads take pairs of columns of two lanes in turn, as in the accumulator of `mma.sync`.
    """

    _shape = "16x256b"


class St32x32bOp(StoreOp):
    """A warp's store from registers to TMEM (`tcgen05.st`), in the layout of `Ld32x32bOp`.

    With `unpack`, the halves of a register go into two columns.
    `cute.arch.fence_view_async_tmem_store` waits for the store.
    """

    _shape = "32x32b"


class St16x32bx2Op(StoreOp):
    """A warp's store to TMEM in the layout of `Ld16x32bx2Op`; see `St32x32bOp`."""

    _shape = "16x32bx2"


class St16x64bOp(StoreOp):
    """A warp's store to TMEM in the layout of `Ld16x64bOp`; see `St32x32bOp`."""

    _shape = "16x64b"


class St16x128bOp(StoreOp):
    """A warp's store to TMEM in the layout of `Ld16x128bOp`; see `St32x32bOp`."""

    _shape = "16x128b"


class St16x256bOp(StoreOp):
    """A warp's store to TMEM in the layout of `Ld16x256bOp`; see `St32x32bOp`."""

    _shape = "16x256b"


def is_tmem_load(atom: CopyAtom) -> bool:
    """Return whether an atom copies from TMEM to registers."""
    return isinstance(atom.op, LoadOp)


def is_tmem_store(atom: CopyAtom) -> bool:
    """Return whether an atom copies from registers to TMEM."""
    return isinstance(atom.op, StoreOp)


def _transfer_op(atom: CopyAtom) -> TransferOp:
    op = getattr(atom, "op", atom)
    if not isinstance(atom, CopyAtom) or not isinstance(op, TransferOp):
        raise TypeError(f"expected the copy atom of a tcgen05 Ld or St operation, not {op!r}")
    return op


def get_tmem_copy_properties(atom: CopyAtom) -> tuple[int, int, int, Pack | Unpack]:
    """Return the (lanes, bits, repetitions, packing) of a TMEM load's or store's atom."""
    op: Any = _transfer_op(atom)
    lanes, bits = op._shape.partition("b")[0].split("x")
    return int(lanes), int(bits), op.repeat.value, op.pack if is_tmem_load(atom) else op.unpack


@public_op
def make_tmem_copy(atom: CopyAtom, tmem_tensor: Tensor) -> TiledCopy:
    """Return the tiled copy in which a warpgroup loads or stores a tensor like `tmem_tensor`.

    Warp w of a CTA can reach only the 32 lanes from 32 * (w % 4), so slice the copy by the thread's
    index modulo 128. It also partitions other tensors of that shape, in any memory.
    """
    _transfer_op(atom)
    warps = Layout((32, 4), (0, 32 * lane_stride(atom.value_type.width)))
    return tile_over_tmem(atom, warps, tmem_tensor)
