"""Stand-ins to compile with: symbolic sizes, tensors without data, and streams."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from ..frontend.calling.arguments import StreamSpec
from ..frontend.numeric import Numeric
from . import tensor
from .arguments import TensorArgument, alignment_for, compact_strides
from .passing import Dynamic, PointerSpec, SymbolSpec, TensorSpec
from .storage import AddressSpace


class SymInt:
    """A symbolic size for a fake tensor, whose value is passed at run time.

    It has `width` bits, 32 or 64, and is a multiple of `divisibility`. `symbol` is its name in
    print. Sizes that were given as the same `SymInt` must be equal at each call.
    """

    def __init__(
        self, width: int = 32, *, divisibility: int = 1, symbol: str | None = None
    ) -> None:
        if width not in (32, 64) or divisibility < 1:
            raise ValueError(f"no size has {width} bits and is a multiple of {divisibility}")
        self.width, self.divisibility, self.symbol = width, divisibility, symbol
        self.dynamic = self._argument_token = Dynamic(width, divisibility, object())

    def __repr__(self) -> str:
        return self.symbol or str(self.dynamic)

    def __mul__(self, other: int | SymInt) -> SymInt:
        factor = other.divisibility if isinstance(other, SymInt) else other
        return SymInt(
            max(self.width, getattr(other, "width", 32)), divisibility=self.divisibility * factor
        )

    __rmul__ = __mul__

    def _argument_spec(self) -> SymbolSpec:
        return SymbolSpec(self.dynamic)


def sym_int(width: int = 32, *, divisibility: int = 1, symbol: str | None = None) -> SymInt:
    """Return a new `SymInt`: a size of a fake tensor that is passed at run time."""
    return SymInt(width, divisibility=divisibility, symbol=symbol)


def sym_int32(divisibility: int = 1, symbol: str | None = None) -> SymInt:
    """Return a new `SymInt` of 32 bits."""
    return SymInt(32, divisibility=divisibility, symbol=symbol)


def sym_int64(divisibility: int = 1, symbol: str | None = None) -> SymInt:
    """Return a new `SymInt` of 64 bits."""
    return SymInt(64, divisibility=divisibility, symbol=symbol)


class _FakeTensor(TensorArgument):
    """A tensor without data, to compile with."""

    def __init__(self, start: PointerSpec, shape: Sequence[Any], stride: Sequence[Any]) -> None:
        if len(shape) != len(stride):
            raise ValueError(f"the shape {shape} and the strides {stride} differ in length")
        super().__init__(TensorSpec(start, _leaves(shape), _leaves(stride)))
        self._shape, self._stride = tuple(shape), tuple(stride)

    @property
    def shape(self) -> tuple[Any, ...]:
        return self._shape

    @property
    def stride(self) -> tuple[Any, ...]:
        return self._stride


def _leaves(sizes: Sequence[Any]) -> tuple[int | Dynamic, ...]:
    return tuple(
        [size.dynamic if isinstance(size, SymInt) else operator.index(size) for size in sizes]
    )


def make_fake_tensor(
    dtype: type[Numeric],
    shape: Sequence[int | SymInt],
    stride: Sequence[int | SymInt],
    *,
    memspace: AddressSpace = AddressSpace.gmem,
    assumed_align: int | None = None,
) -> tensor.Tensor:
    """Return a tensor without data, to pass to `cute.compile` in place of a real one.

    An int in `shape` or `stride` is compiled in, and a `SymInt` is passed at run time.
    `assumed_align` is the alignment in bytes that compiled code relies on, by default an element's.
    """
    return _FakeTensor(
        PointerSpec(dtype, memspace, alignment_for(dtype, assumed_align)), shape, stride
    )


def make_fake_compact_tensor(
    dtype: type[Numeric],
    shape: Sequence[int | SymInt],
    *,
    stride_order: Sequence[int] | None = None,
    memspace: AddressSpace = AddressSpace.gmem,
    assumed_align: int | None = None,
    use_32bit_stride: bool = False,
) -> tensor.Tensor:
    """Return a fake tensor with compact strides, column-major by default; see `make_fake_tensor`.

    `stride_order` gives each mode's rank, with 0 for the mode of stride 1, so `(1, 0)` is
    row-major. Run-time strides have 64 bits, or 32 with `use_32bit_stride`.
    """
    ranks = range(len(shape)) if stride_order is None else stride_order
    if sorted(ranks) != list(range(len(shape))):
        raise ValueError(f"stride_order must rank each of {len(shape)} modes, not {stride_order}")
    inner_first = sorted(range(len(shape)), key=ranks.__getitem__)
    strides = compact_strides(_leaves(shape), inner_first, 32 if use_32bit_stride else 64)
    symbols = [
        x if isinstance(x, int) else SymInt(x.width, divisibility=x.divisibility) for x in strides
    ]
    return make_fake_tensor(dtype, shape, symbols, memspace=memspace, assumed_align=assumed_align)


class _FakeStream:
    def __init__(self, spec: StreamSpec) -> None:
        self._argument_token = spec

    def _argument_spec(self) -> StreamSpec:
        return self._argument_token


def make_fake_stream(*, use_tvm_ffi_env_stream: bool = False) -> object:
    """Return a stand-in for a CUDA stream, to pass to `cute.compile`.

    With `use_tvm_ffi_env_stream`, calls leave the argument out, and use torch's current stream.
    """
    return _FakeStream(StreamSpec(is_implicit=use_tvm_ffi_env_stream))
