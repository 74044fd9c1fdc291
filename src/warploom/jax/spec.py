"""`TensorSpec`: how a kernel sees one of JAX's arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from operator import index
from typing import Any

from ..cute import passing
from ..cute.passing import Dynamic
from ..cute.pointer import check_alignment
from ..cute.storage import AddressSpace
from .buffers import row_major, strides_of
from .dtypes import jax_to_cutlass_dtype


@dataclass(frozen=True)
class TensorSpec:
    """The layout that XLA gives an array, and what a kernel may count on.

    `layout` has the place of each of the array's modes among the strides, where 0 is for the
    smallest; by default it is row-major. `mode` has the array's modes in the order in which the
    kernel sees them, and moves no data. `static` compiles in the shape and the strides, and by
    default follows `use_static_tensors`. `divisibility` has a divisor of each of the array's
    extents, or is one for the contiguous mode. `ptr_assumed_align` is in bytes.
    """

    layout: Sequence[int] | None = None
    mode: Sequence[int] | None = None
    static: bool | None = None
    ptr_assumed_align: int = 256
    divisibility: Sequence[int | None] | int | None = None

    def __post_init__(self) -> None:
        for name in ("layout", "mode"):
            if (given := getattr(self, name)) is not None:
                order = tuple(map(index, given))
                if sorted(order) != list(range(len(order))):
                    raise ValueError(f"`{name}` must be a permutation of the modes, not {order}")
                object.__setattr__(self, name, order)
        check_alignment(self.ptr_assumed_align)
        divisors: Any = self.divisibility
        if isinstance(divisors, Sequence):
            object.__setattr__(self, "divisibility", tuple(divisors))
        for divisor in divisors if isinstance(divisors, Sequence) else [divisors]:
            if divisor is not None and index(divisor) < 1:
                raise ValueError(f"`divisibility` must be positive, not {self.divisibility}")


def minor_to_major(spec: TensorSpec, rank: int) -> tuple[int, ...]:
    """Return the layout as XLA has it."""
    return row_major(rank) if spec.layout is None else tuple(map(spec.layout.index, range(rank)))


def modes_of(spec: TensorSpec, rank: int) -> tuple[int, ...]:
    """Return the array's modes in the kernel's order."""
    return tuple(range(rank) if spec.mode is None else spec.mode)


def compiled_in(spec: TensorSpec, array: Any, name: str, is_static: bool) -> passing.TensorSpec:
    """Check an array, whose extents may be symbolic, and return what is compiled in of it."""
    shape, rank = array.shape, len(array.shape)
    for field in ("layout", "mode", "divisibility"):
        if isinstance(given := getattr(spec, field), tuple) and len(given) != rank:
            raise ValueError(f"`{name}` has shape {shape}, but its spec has `{field}` {given}")
    order = minor_to_major(spec, rank)
    divisors = [1] * rank
    if isinstance(spec.divisibility, Sequence):
        divisors = [index(divisor or 1) for divisor in spec.divisibility]
    elif spec.divisibility is not None and rank:
        divisors[order[0]] = index(spec.divisibility)
    for mode, (extent, divisor) in enumerate(zip(shape, divisors)):
        if isinstance(extent, int) and extent % divisor:
            raise ValueError(
                f"`{name}` has shape {shape}, but its spec says that mode {mode} is a multiple of "
                f"{divisor}"
            )

    extents: Sequence[int | Dynamic]
    if is_static if spec.static is None else spec.static:
        if not all(isinstance(extent, int) for extent in shape):
            raise ValueError(f"`{name}` is to be static, but its shape, {shape}, is symbolic")
        extents, strides = shape, strides_of(shape, order)
    else:
        widths = [64 if isinstance(extent, int) and extent >> 31 else 32 for extent in shape]
        extents = list(map(Dynamic, widths, divisors))
        steps = enumerate(strides_of(divisors, order))
        strides = tuple([1 if mode == order[0] else Dynamic(64, step) for mode, step in steps])
    start = jax_to_cutlass_dtype(array.dtype), AddressSpace.gmem, spec.ptr_assumed_align
    modes = modes_of(spec, rank)
    return passing.TensorSpec(
        passing.PointerSpec(*start),
        tuple([extents[mode] for mode in modes]),
        tuple([strides[mode] for mode in modes]),
    )
