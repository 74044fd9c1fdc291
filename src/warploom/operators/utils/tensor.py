"""Any library's tensor under one description, and what its strides say."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from math import gcd, prod
from typing import Any

import numpy as np

from ... import runtime
from ...cute import runtime as cute_runtime
from ...cute.arguments import TensorArgument
from ...cute.passing import Dynamic, PointerSpec, TensorSpec
from ...cute.storage import AddressSpace, storage_bits
from ...frontend.dtypes import array_dtype
from ...frontend.numeric import Numeric
from ...runtime import ArrayView
from ...runtime.arrays import describe_fake, is_fake, is_torch_class, keep
from ...runtime.frameworks import ALIGNMENT
from ...runtime.frameworks.jax import compact_view, is_jax_array, is_jax_tracer
from ...runtime.view import contiguous_mode, row_major_strides
from .dtype import array_name, to_cutlass_type

__all__ = [
    "TensorWrapper", "get_stride_order", "is_jax_array", "is_numpy_tensor", "is_torch_tensor",
    "major_mode", "normalized_major_stride", "strides_to_layout_string",
]  # fmt: skip

# A symbolic size counts as this many times its divisibility: large, and with no useful factor.
_SYMBOL_STAND_IN = 1021


class TensorWrapper:
    """A tensor's type, shape, strides and address. Nothing is copied, and it is kept alive.

    Sizes count values, of which an element of PyTorch's FP4 has two.
    `compile_time_tensor` counts on as much of `alignment_bytes` as the tensor has.
    """

    __slots__ = ("alignment_bytes", "dtype", "is_fake", "view")
    view: ArrayView
    dtype: type[Numeric]
    is_fake: bool

    def __init__(self, tensor: Any, alignment_bytes: int = 16) -> None:
        self.alignment_bytes = alignment_bytes
        if isinstance(tensor, TensorWrapper):
            self.view, self.dtype, self.is_fake = tensor.view, tensor.dtype, tensor.is_fake
        elif isinstance(tensor, cute_runtime.Tensor):
            self.view, self.dtype = tensor.view, tensor.element_type
            self.is_fake = is_fake(self.view.owner)
        elif is_jax_tracer(tensor):
            self.view = compact_view(0, tensor.shape, tensor.dtype.name)._replace(owner=tensor)
            self.dtype, self.is_fake = array_dtype(self.view.dtype), True
        elif isinstance(spec := getattr(tensor, "_argument_spec", lambda: None)(), TensorSpec):
            self.view, self.dtype, self.is_fake = _stand_in(spec), spec.pointer.dtype, True
        else:
            self.is_fake = is_fake(tensor)
            self.view = describe_fake(tensor) if self.is_fake else keep(runtime.describe(tensor))
            self.dtype = array_dtype(self.view.dtype)

    def __repr__(self) -> str:
        return f"TensorWrapper({self.dtype}, shape={self.shape}, stride={self.stride})"

    @property
    def element_type(self) -> type[Numeric]:
        return self.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.view.values[0]

    @property
    def stride(self) -> tuple[int, ...]:
        return self.view.values[1]

    @property
    def data_ptr(self) -> int:
        return self.view.address

    def numel(self) -> int:
        """The number of elements."""
        return prod(self.shape)

    def read_as(self, dtype: type[Numeric]) -> TensorWrapper:
        """Return the same memory, with elements of another type of the same size."""
        other = copy.copy(self)
        other.dtype = dtype
        return other

    def laid_out(self, shape: Sequence[int], strides: Sequence[int]) -> TensorWrapper:
        """Return another view that starts at the same address."""
        other = TensorWrapper(self, self.alignment_bytes)
        other.view = self.view.with_values(shape, strides)
        return other

    def passed_as(
        self, shape: Sequence[int | Dynamic], stride: Sequence[int | Dynamic], alignment: int
    ) -> Any:
        """Return an argument for a `jit` function, which says what is to be compiled in."""
        start = PointerSpec(self.dtype, AddressSpace.gmem, alignment)
        spec = TensorSpec(start, tuple(shape), tuple(stride))
        if self.is_fake:
            return FakeArgument(self.view, spec)
        return cute_runtime.Tensor(self.view, spec, 64)

    @property
    def compile_time_tensor(self) -> Any:
        """The tensor with every size passed at run time, except for its stride of 1."""
        bits, modes = storage_bits(self.dtype), range(len(self.shape))
        leading = contiguous_mode(self.shape, self.stride)
        steps = [self.stride[m] * bits // 8 for m in modes if m != leading and self.shape[m] > 1]
        alignment = max(gcd(self.alignment_bytes, self.data_ptr, *steps), self.dtype.bytes)
        step = Dynamic(64, 8 * alignment // gcd(bits, 8 * alignment))
        stride = [1 if mode == leading else step for mode in modes]
        return self.passed_as([Dynamic()] * len(modes), stride, alignment)

    @property
    def runtime_tensor(self) -> Any:
        """The tensor, to pass to a compiled function. One of PyTorch's is itself."""
        owner: Any = self.view.owner
        is_as_given = (
            is_torch_tensor(owner)
            and not self.is_fake
            and self.dtype is to_cutlass_type(owner.dtype)
            and self.view[:3] == (owner.data_ptr(), owner.shape, owner.stride())
        )
        return owner if is_as_given else self.compile_time_tensor

    def cuda(self) -> Any:
        """Return PyTorch's tensor that this was made from, on the GPU."""
        owner: Any = self.view.owner
        if not is_torch_tensor(owner):
            raise TypeError(f"{self} was not made from a tensor of PyTorch")
        return owner.cuda()


class FakeArgument(TensorArgument):
    """An argument without data, which remembers the layout that it stands for."""

    def __init__(self, example: ArrayView, spec: TensorSpec) -> None:
        super().__init__(spec)
        self.example = example._replace(owner=None)


def is_stand_in(size: object) -> bool:
    """Whether a size of a fake tensor is one that stands for a symbol."""
    return isinstance(size, int) and size > 0 and size % _SYMBOL_STAND_IN == 0


def _read(tensor: TensorWrapper, values: list[Any], owners: list[Any]) -> tuple[Any, ...]:
    """A tensor's part of a call's signature, which begins with its layout as any array's does."""
    address, shape, strides, _, device, owner, read_only = tensor.view
    values.append(address)
    owners.append(owner)
    alignment = address % ALIGNMENT if address else None
    kind = type(owner), tensor.dtype, tensor.view.dtype, tensor.alignment_bytes, tensor.is_fake
    return shape, strides, kind, device, read_only, alignment


runtime.register_reader(TensorWrapper, _read)


def _stand_in(spec: TensorSpec) -> ArrayView:
    def sizes(leaves: Sequence[int | Dynamic], factor: int) -> tuple[int, ...]:
        return tuple([x if isinstance(x, int) else x.divisibility * factor for x in leaves])

    shape, strides = sizes(spec.shape, _SYMBOL_STAND_IN), sizes(spec.stride, _SYMBOL_STAND_IN**2)
    return ArrayView(spec.pointer.alignment, shape, strides, array_name(spec.pointer.dtype), None)


def fake_tensor(shape: Sequence[int], dtype: type[Numeric]) -> TensorWrapper:
    """Return a contiguous, aligned tensor that has no data."""
    start = PointerSpec(dtype, AddressSpace.gmem, ALIGNMENT)
    return TensorWrapper(TensorArgument(TensorSpec(start, (*shape,), row_major_strides(shape))))


def is_torch_tensor(value: object) -> bool:
    """Whether a value is a tensor of PyTorch, which is not imported to find out."""
    return is_torch_class(type(value))


def is_numpy_tensor(value: object) -> bool:
    """Whether a value is a NumPy array."""
    return isinstance(value, np.ndarray)


def is_compact(shape: Sequence[int], stride: Sequence[int]) -> bool:
    """Whether the elements follow each other in memory, with the last index the fastest."""
    modes = zip(shape, stride, row_major_strides(shape))
    return 0 in shape or all(extent == 1 or step == compact for extent, step, compact in modes)


def coalesced(modes: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """Return the fewest extents and strides that give the same offsets, but at least one."""
    if any(extent == 0 for extent, _ in modes):
        return [(0, 0)]
    merged: list[tuple[int, int]] = []
    for extent, stride in modes:
        if merged and merged[-1][1] == extent * stride and extent > 1:
            merged[-1] = merged[-1][0] * extent, stride
        elif extent > 1:
            merged.append((extent, stride))
    return merged or [(1, 0)]


def major_mode(shape: Sequence[int], stride: Sequence[int]) -> int:
    """Return the mode whose stride is 1. Modes of one element count last."""
    mode = contiguous_mode(shape, stride)
    if mode is None:
        raise ValueError(f"none of the strides {tuple(stride)} is 1")
    return mode


def normalized_major_stride(
    shape: Sequence[int], stride: Sequence[int], prepend_zeros_to_rank: int | None = None
) -> tuple[int, ...]:
    """Return strides as constraints give them: 1 for the major mode, and 0 for the others."""
    leading, rank = contiguous_mode(shape, stride), len(shape)
    added = max((prepend_zeros_to_rank or 0) - rank, 0)
    return (0,) * added + tuple([int(mode == leading) for mode in range(rank)])


def get_stride_order(stride: Sequence[int]) -> tuple[int, ...]:
    """Return the modes from the largest stride down, as `mark_compact_shape_dynamic` takes them."""
    return tuple(sorted(range(len(stride)), key=lambda mode: -stride[mode]))


def strides_to_layout_string(*strides: Sequence[int]) -> str:
    """Return BLAS's letter for each matrix: "t" if it is stored by rows, and else "n"."""
    return "".join("t" if stride[-1] == 1 else "n" for stride in strides)
