"""A launch plan as the tables of words that `c/bytecode.h` declares."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain
from typing import NamedTuple, TypeAlias

from ...hw.tensor_map import MAX_RANK, PADDED_ROW
from ...ir import TENSOR_MAP, U64, Target
from ..checks import checked_geometry
from ..plan import TYPES, Argument, KernelRecipe, LaunchPlan, Size, TensorMapRecipe
from .steps import Steps, type_word

_KINDS = ("tensor", "pointer", "scalar", "stream")
_PROGRAM_WORDS = 18
_CONSTANT, _SEQUENCE, _UNSUPPORTED = -1, -2, -3
# DLPack's type code and bits. A type that is not here can't be passed through TVM-FFI.
_DLPACK = {
    **{f"Int{bits}": (0, bits) for bits in (8, 16, 32, 64)},
    **{f"Uint{bits}": (1, bits) for bits in (8, 16, 32, 64)},
    **{f"Float{bits}": (2, bits) for bits in (16, 32, 64)},
    "TFloat32": (2, 32), "BFloat16": (4, 16), "Boolean": (6, 8), "Float8E4M3FN": (10, 8),
    "Float8E5M2": (12, 8), "Float8E8M0FNU": (14, 8),
}  # fmt: skip


class Fields(NamedTuple):
    """In a signature, an object whose fields hold arguments."""


#: What a call passes in one place: an argument by its name, None for a constant, or several.
Passed: TypeAlias = "str | Fields | list[Passed] | None"


def item_bytes(sizes: Sequence[int | Size]) -> int:
    """Return the size of an item of the array in which a tensor's struct has some sizes."""
    return max([size.width // 8 for size in sizes if isinstance(size, Size)], default=4)


def takes_default_stream(plan: LaunchPlan) -> bool:
    """Whether some launch names no stream."""
    return not all(kernel.has_stream for kernel in plan.kernels)


def to_bytecode(
    plan: LaunchPlan, name: str, signature: Sequence[Passed], least_sm_count: int
) -> bytes:
    """Return a plan's bytecode. It refers to the cubins at the end of the plan's own bytes."""
    return _Writer(plan).program(name, signature, least_sm_count)


class _Writer:
    def __init__(self, plan: LaunchPlan) -> None:
        self._plan = plan
        self._data = bytearray(8 * _PROGRAM_WORDS)
        self._places: dict[bytes, int] = {}
        self._slots = {parameter: slot for slot, parameter in enumerate(plan.parameters)}
        self._symbols: dict[int, int] = {}

    def _place(self, thing: Iterable[int] | str) -> int:
        if isinstance(thing, str):
            data = thing.replace("\0", "\\0").encode(errors="backslashreplace") + b"\0"
        else:
            data = _packed(thing)
        if data not in self._places:
            self._places[data] = len(self._data) // 8
            self._data += data + bytes(-len(data) % 8)
        return self._places[data]

    def _table(self, rows: Iterable[Iterable[int]]) -> int:
        return self._place([*chain.from_iterable(rows)])

    def _where(self, where: str) -> int:
        return self._place(f"\n{where}" if where else "")

    def program(self, name: str, signature: Sequence[Passed], least_sm_count: int) -> bytes:
        plan, place, target = self._plan, self._place, Target.parse(self._plan.target)
        steps = Steps(plan.program, place)
        sizes = [len(kernel.cubin) for kernel in plan.kernels]
        starts = accumulate(sizes, initial=len(plan.to_bytes()) - sum(sizes))
        tables = [
            place(steps.slots),
            self._table(map(self._argument, range(len(plan.arguments)), plan.arguments)),
            self._table(map(self._kernel, plan.kernels, starts)),
            self._table(map(self._map, plan.tensor_maps)),
            self._table(steps.rows),
            place([len(signature), *chain.from_iterable(map(self._passed, signature))]),
        ]
        self._data[: 8 * _PROGRAM_WORDS] = _packed([
            place(name), place(plan.target),
            target.capability, target.suffix == "a", target.shared_memory_bytes,
            takes_default_stream(plan), least_sm_count,
            len(steps.slots), steps.array_bytes, len(self._symbols), len(plan.arguments),
            len(sizes), *tables,
        ])  # fmt: skip
        return bytes(self._data)

    def _argument(self, at: int, argument: Argument) -> list[int]:
        name, kind = argument.name, argument.kind
        slot = self._slots["address" if kind in ("tensor", "pointer") else kind, at, 0]  # type: ignore[index]
        sizes = [
            self._size(self._slots.get((role, at, mode), -1), size, f"`{name}.{label}[{mode}]`")  # type: ignore[call-overload]
            for role, label, own in (
                ("extent", "shape", argument.shape),
                ("stride", "stride", argument.strides),
            )
            for mode, size in enumerate(own)
        ]
        if argument.size is not None:
            sizes = [self._size(slot, argument.size, f"`{name}`")]
        return [
            _KINDS.index(kind), slot, type_word(TYPES[self._plan.program.types[slot]]),
            argument.alignment, len(argument.shape),
            item_bytes(argument.shape), item_bytes(argument.strides),
            *_DLPACK.get(argument.dtype, (-1, -1)),
            self._place(name), self._place(argument.dtype), self._table(sizes) if sizes else 0,
        ]  # fmt: skip

    def _size(self, slot: int, size: int | Size, name: str) -> list[int]:
        if isinstance(size, int):
            return [-1, size, 64, 1, -1, self._place(name)]
        symbols = self._symbols
        symbol = -1 if size.symbol is None else symbols.setdefault(size.symbol, len(symbols))
        return [slot, 0, size.width, size.divisibility, symbol, self._place(name)]

    def _kernel(self, kernel: KernelRecipe, cubin_start: int) -> list[int]:
        fallback = kernel.fallback_cluster or (1, 1, 1)
        # C checks only the rules that depend on a call. The least of launches meets the others.
        checked_geometry(kernel, (*fallback, 1, 1, 1, *fallback, kernel.shared_bytes))
        return [
            self._place(kernel.name), self._where(kernel.where), self._place(kernel.symbol),
            cubin_start, len(kernel.cubin), kernel.shared_bytes, kernel.max_threads or 0,
            kernel.has_stream, kernel.has_dynamic_cluster, kernel.cooperative, kernel.programmatic,
            kernel.carveout is not None, kernel.carveout or 0,
            kernel.fallback_cluster is not None, *fallback, len(kernel.parameters),
            self._place([name == TENSOR_MAP.name for name in kernel.parameters]),
        ]  # fmt: skip

    def _map(self, recipe: TensorMapRecipe) -> list[int]:
        format, data_type = recipe.format, recipe.format.data_type
        inner_unit = PADDED_ROW if data_type.is_padded else 2 if data_type.bits < 8 else 1
        steps = () if format.im2col else format.element_strides or ()
        return [
            data_type, format.rank, format.spatial_rank, format.interleave, format.swizzle,
            format.l2_promotion, format.oob_fill, data_type.bits, format.alignment, inner_unit,
            *_padded(format.box), *_padded(steps), self._where(recipe.where),
        ]  # fmt: skip

    def _passed(self, passed: Passed) -> Iterator[int]:
        if isinstance(passed, list):
            yield from (_SEQUENCE, len(passed), *chain.from_iterable(map(self._passed, passed)))
        elif isinstance(passed, str):
            yield [argument.name for argument in self._plan.arguments].index(passed)
        else:
            yield _CONSTANT if passed is None else _UNSUPPORTED


def _packed(words: Iterable[int]) -> bytes:
    unsigned = [word & U64.high for word in words]
    return struct.pack(f"<{len(unsigned)}Q", *unsigned)


def _padded(sides: Sequence[int]) -> list[int]:
    return [*sides, *[1] * MAX_RANK][:MAX_RANK]
