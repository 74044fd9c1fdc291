"""Tensors, pointers and streams as they are outside a trace, to pass to `jit` functions."""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Hashable, Sequence
from functools import cached_property
from math import gcd, prod
from typing import Any, Self

import numpy as np

from .. import ir, runtime
from ..errors import CompileError
from ..frontend.arguments import StreamSpec, register_adapter
from ..frontend.dtypes import array_dtype, unpacked_dtype
from ..frontend.numeric import Float32, Numeric, TFloat32, Uint64
from ..layout import Layout
from ..machine.lanes import pack_bits
from ..runtime.arrays import describe_fake, is_fake, is_torch_class
from ..runtime.view import contiguous_mode
from . import pointer, tensor
from .passing import Dynamic, PointerSpec, SymbolSpec, TensorSpec
from .pointer import (
    AddressSpace,
    check_alignment,
    check_dtype,
    short_name,
    storage_bits,
    whole_bytes_count,
)

__all__ = [
    "Pointer", "SymInt", "Tensor", "from_dlpack", "make_fake_compact_tensor", "make_fake_stream",
    "make_fake_tensor", "make_ptr", "nullptr", "packed", "sym_int", "sym_int32", "sym_int64",
]  # fmt: skip

_PACKED_ALIGNMENT = 128


def _alignment(dtype: type[Numeric], assumed: int | None) -> int:
    check_dtype(dtype)
    alignment = max(storage_bits(dtype) // 8, 1) if assumed is None else assumed
    check_alignment(alignment)
    return alignment


class Pointer(pointer.Pointer):
    """A raw address, with the alignment that compiled code may count on."""

    __slots__ = ("_argument_token", "_spec")
    _traced_as = pointer.Pointer

    def __init__(self, spec: PointerSpec, address: int) -> None:
        if address % spec.alignment:
            raise ValueError(f"the address {address:#x} is not aligned to {spec.alignment} bytes")
        super().__init__(spec.dtype, spec.memspace, Uint64(address))
        self._spec = spec
        self._argument_token: Hashable = (address, spec.dtype, spec.memspace, spec.alignment)

    def _argument_spec(self) -> PointerSpec:
        return self._spec

    def __repr__(self) -> str:
        return f"Ptr<0x{int(self.address):016x}@{self.memspace}>"

    def __add__(self, offset: Any) -> pointer.Pointer:
        moved = super().__add__(offset)
        if ir.active():
            return moved
        alignment = min(moved.alignment, self._spec.alignment)
        return make_ptr(self.dtype, int(moved.address), self.memspace, alignment)

    def size_in_bytes(self) -> int:
        """The size of the address itself."""
        return 8


def make_ptr(
    dtype: type[Numeric],
    value: Any,
    mem_space: AddressSpace = AddressSpace.generic,
    assumed_align: int | None = None,
) -> Pointer:
    """Return a pointer argument for an address, given as an integer or a ctypes pointer."""
    if isinstance(value, ctypes._Pointer | ctypes.c_void_p):
        value = ctypes.cast(value, ctypes.c_void_p).value or 0
    if mem_space not in (AddressSpace.generic, AddressSpace.gmem):
        raise ValueError(f"the host can pass only gmem and generic pointers, not {mem_space}")
    return Pointer(PointerSpec(dtype, mem_space, _alignment(dtype, assumed_align)), int(value))


def nullptr(
    dtype: type[Numeric],
    mem_space: AddressSpace = AddressSpace.generic,
    assumed_align: int | None = None,
) -> Pointer:
    """Return a pointer to address 0, which will do to compile with."""
    return make_ptr(dtype, 0, mem_space, assumed_align)


class _Argument(tensor.Tensor):
    """A tensor outside a trace: a spec that says which of its sizes are compiled in."""

    _traced_as = tensor.Tensor

    def __init__(self, spec: TensorSpec) -> None:
        self._spec = spec

    def _argument_spec(self) -> TensorSpec:
        return self._spec

    def _update(self, **changes: Any) -> Self:
        self._spec = TensorSpec(**vars(self._spec) | changes)
        vars(self).pop("_argument_token", None)
        return self

    @cached_property
    def _argument_token(self) -> Hashable:
        view = getattr(self, "view", None)
        return repr((self._spec, view and view[:5]))  # A string keeps its hash.

    @property
    def element_type(self) -> Any:
        """The type of the elements. Setting it reads the same bytes as another type."""
        return self._spec.pointer.dtype

    @element_type.setter
    def element_type(self, dtype: type[Numeric]) -> None:
        check_dtype(dtype)
        old = self._spec.pointer
        if storage_bits(dtype) > storage_bits(old.dtype):
            raise ValueError(f"elements of {dtype} don't fit where those of {old.dtype} are")
        self._update(pointer=PointerSpec(dtype, old.memspace, old.alignment))

    @property
    def memspace(self) -> AddressSpace:
        return self._spec.pointer.memspace

    @property
    def dynamic_shapes_mask(self) -> tuple[int, ...]:
        """1 for each extent that is passed at run time, and 0 for each that is compiled in."""
        return tuple([int(isinstance(leaf, Dynamic)) for leaf in self._spec.shape])

    @property
    def dynamic_strides_mask(self) -> tuple[int, ...]:
        return tuple([int(isinstance(leaf, Dynamic)) for leaf in self._spec.stride])

    def _outside_trace(self) -> None:
        if ir.active():
            raise CompileError(
                "a tensor from outside is used in traced code without being passed to it",
                "make it an argument of the @cute.jit function",
            )

    def __repr__(self) -> str:
        def show(leaves: Sequence[int | Dynamic]) -> str:
            return ",".join(str(x) if isinstance(x, int) else _show_dynamic(x) for x in leaves)

        spec = self._spec
        start = f"0x{self.view.address:016x}" if isinstance(self, Tensor) else "fake"
        kind = f"{short_name(spec.pointer.dtype)}@{self.memspace}"
        return f"Tensor<{start}:{kind} o ({show(spec.shape)}):({show(spec.stride)})>"


def _show_dynamic(leaf: Dynamic) -> str:
    return f"?{{div={leaf.divisibility}}}" if leaf.divisibility > 1 else "?"


class Tensor(_Argument):
    """An array of NumPy, PyTorch or any DLPack library, as an argument.

    Its shape and strides are compiled in, until they are marked as dynamic.
    """

    def __init__(self, view: runtime.ArrayView, spec: TensorSpec, stride_width: int) -> None:
        super().__init__(spec)
        self.view = view
        self._stride_width = stride_width
        self._order: tuple[int, ...] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.view.values[0]

    @property
    def stride(self) -> tuple[int, ...]:
        return self.view.values[1]

    @property
    def layout(self) -> Layout:
        self._outside_trace()
        return Layout(self.shape, self.stride)

    @property
    def iterator(self) -> Pointer:
        self._outside_trace()
        return Pointer(self._spec.pointer, self.data_ptr)

    @property
    def data_ptr(self) -> int:
        """The address of the first element. Simulated kernels may use it from then on."""
        owner = self.view.owner
        is_known = isinstance(owner, np.ndarray) or is_torch_class(type(owner))
        if self.view.device is None and is_known and not is_fake(owner):
            runtime.expose(owner)
        return self.view.address

    @property
    def leading_dim(self) -> int | None:
        """The mode whose stride is 1, or None. Modes of one element count last."""
        return contiguous_mode(self.shape, self.stride)

    def mark_layout_dynamic(self, leading_dim: int | None = None) -> Self:
        """Pass every extent and stride at run time, except strides of 0 and the leading 1."""
        shape, strides = self.shape, self.stride
        if leading_dim is None:
            leading_dim = self.leading_dim
        else:
            leading_dim = self._mode(leading_dim)
            if strides[leading_dim] != 1 and shape[leading_dim] > 1 and 0 not in shape:
                raise ValueError(f"mode {leading_dim} can't lead, since the strides are {strides}")
        # Rows of packed elements that start at whole bytes now must always do so.
        outer = [x for mode, x in enumerate(strides) if mode != leading_dim and shape[mode] > 1]
        dynamic = Dynamic(self._stride_width, gcd(whole_bytes_count(self.element_type), *outer))
        marked = [
            1 if mode == leading_dim else 0 if stride == 0 and shape[mode] > 1 else dynamic
            for mode, stride in enumerate(strides)
        ]
        return self._update(shape=(Dynamic(),) * len(shape), stride=tuple(marked))

    def mark_compact_shape_dynamic(
        self, mode: int, stride_order: Sequence[int] | None = None, divisibility: int = 1
    ) -> Self:
        """Pass one extent of a compact tensor at run time, and the strides that depend on it.

        `stride_order` lists the modes from the outermost in, as `torch.Tensor.dim_order` does.
        """
        mode = self._mode(mode)
        if divisibility < 1 or self.shape[mode] % divisibility:
            raise ValueError(f"mode {mode} of shape {self.shape} is no multiple of {divisibility}")
        self._order = order = self._compact_order(stride_order)
        shape = [*self._spec.shape]
        shape[mode] = Dynamic(32, divisibility)
        stride = _compact_strides(shape, order[::-1], self._stride_width)
        return self._update(shape=tuple(shape), stride=stride)

    def _mode(self, mode: int) -> int:
        if not -len(self.shape) <= mode < len(self.shape):
            raise ValueError(f"a tensor of shape {self.shape} has no mode {mode}")
        return mode % len(self.shape)

    def _compact_order(self, given: Sequence[int] | None) -> tuple[int, ...]:
        shape, strides, modes = self.shape, self.stride, range(len(self.shape))
        deduced = sorted(modes, key=lambda mode: (-strides[mode], shape[mode] == 1))
        order = tuple(given if given is not None else self._order or deduced)
        if sorted(order) != list(modes):
            raise ValueError(f"stride_order must list each of {len(shape)} modes once, not {order}")
        if self._order not in (None, order):
            raise ValueError(f"stride_order is {order}, but was {self._order} for another mode")
        for place, mode in enumerate(order):
            compact = prod(shape[inner] for inner in order[place + 1 :])
            if strides[mode] != compact and shape[mode] > 1 and compact:
                raise ValueError(f"{shape}:{strides} is not compact in the order {order}")
        return order


def _compact_strides(
    shape: Sequence[int | Dynamic], inner_first: Sequence[int], width: int
) -> tuple[int | Dynamic, ...]:
    strides: list[int | Dynamic] = [0] * len(shape)
    factor, is_static = 1, True
    for mode in inner_first:
        extent = shape[mode]
        if extent != 1:
            strides[mode] = factor if is_static else Dynamic(width, max(factor, 1))
        factor *= extent if isinstance(extent, int) else extent.divisibility
        is_static &= isinstance(extent, int)
    return tuple(strides)


def from_dlpack(
    tensor_dlpack: Any,
    assumed_align: int | None = None,
    use_32bit_stride: bool = False,
    *,
    enable_tvm_ffi: bool = False,
    force_tf32: bool = False,
) -> Tensor:
    """Return an array as a tensor argument with a static layout. Nothing is copied.

    Compiled code counts on `assumed_align` bytes, by default the element's size, and each call
    checks it. `force_tf32` reads float32 as TFloat32. `enable_tvm_ffi` changes nothing.
    One of PyTorch's fake tensors will do to compile with. A tensor of float4_e2m1fn_x2 becomes
    one of Float4E2M1FN, in which the contiguous mode is twice as long.
    """
    describe = describe_fake if is_fake(tensor_dlpack) else runtime.describe
    view = tensor_dlpack.view if isinstance(tensor_dlpack, Tensor) else describe(tensor_dlpack)
    dtype = array_dtype(view.dtype)
    dtype = TFloat32 if force_tf32 and dtype is Float32 else dtype
    start = PointerSpec(dtype, AddressSpace.gmem, _alignment(dtype, assumed_align))
    if view.address % start.alignment and 0 not in view.shape:
        raise ValueError(
            f"the tensor's address is {view.address % start.alignment} modulo {start.alignment}, "
            "so it lacks the assumed alignment"
        )
    return Tensor(view, TensorSpec(start, *view.values), 32 if use_32bit_stride else 64)


def packed(array: Any, assumed_align: int | None = None) -> Tensor:
    """Return a packed copy of an array of ml_dtypes' 4- or 6-bit floats, as a tensor argument.

    It is compact, with the array's order of strides, and lies on the host.
    """
    dtype = unpacked_dtype(np.asarray(array).dtype.name)
    codes = np.array(array, order="K").view(np.uint8)
    data = pack_bits(codes.ravel("K"), dtype.width)
    buffer = np.zeros(codes.size + _PACKED_ALIGNMENT, np.uint8)
    start = -buffer.ctypes.data % _PACKED_ALIGNMENT
    buffer[start : start + len(data)] = data
    storage = np.ndarray(codes.shape, np.uint8, buffer, start, codes.strides)
    argument = from_dlpack(storage, assumed_align)
    argument.element_type = dtype
    return argument


class SymInt:
    """A size that is known only at run time. Wherever one symbol is used, the sizes are equal."""

    def __init__(
        self, width: int = 32, *, divisibility: int = 1, symbol: str | None = None
    ) -> None:
        if width not in (32, 64) or divisibility < 1:
            raise ValueError(f"no size has {width} bits and is a multiple of {divisibility}")
        self.width, self.divisibility, self.symbol = width, divisibility, symbol
        self.dynamic = self._argument_token = Dynamic(width, divisibility, object())

    def __repr__(self) -> str:
        return self.symbol or _show_dynamic(self.dynamic)

    def __mul__(self, other: int | SymInt) -> SymInt:
        factor = other.divisibility if isinstance(other, SymInt) else other
        return SymInt(
            max(self.width, getattr(other, "width", 32)), divisibility=self.divisibility * factor
        )

    __rmul__ = __mul__

    def _argument_spec(self) -> SymbolSpec:
        return SymbolSpec(self.dynamic)


def sym_int(width: int = 32, *, divisibility: int = 1, symbol: str | None = None) -> SymInt:
    """Return a new symbolic size, for a fake tensor."""
    return SymInt(width, divisibility=divisibility, symbol=symbol)


def sym_int32(divisibility: int = 1, symbol: str | None = None) -> SymInt:
    """Return a new symbolic size of 32 bits."""
    return SymInt(32, divisibility=divisibility, symbol=symbol)


def sym_int64(divisibility: int = 1, symbol: str | None = None) -> SymInt:
    """Return a new symbolic size of 64 bits."""
    return SymInt(64, divisibility=divisibility, symbol=symbol)


class _FakeTensor(_Argument):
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
    """Return a tensor without data, to compile with. Its sizes are ints or symbols."""
    return _FakeTensor(
        PointerSpec(dtype, memspace, _alignment(dtype, assumed_align)), shape, stride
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
    """Return a compact fake tensor. `stride_order` ranks the modes; 0 is the one of stride 1."""
    ranks = range(len(shape)) if stride_order is None else stride_order
    if sorted(ranks) != list(range(len(shape))):
        raise ValueError(f"stride_order must rank each of {len(shape)} modes, not {stride_order}")
    inner_first = sorted(range(len(shape)), key=ranks.__getitem__)
    strides = _compact_strides(_leaves(shape), inner_first, 32 if use_32bit_stride else 64)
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
    """Return a stream to compile with.

    With `use_tvm_ffi_env_stream`, calls leave the argument out, and use torch's current stream.
    """
    return _FakeStream(StreamSpec(is_implicit=use_tvm_ffi_env_stream))


def _dynamic_tensor(array: Any) -> Tensor:
    return from_dlpack(array).mark_layout_dynamic()


register_adapter(runtime.is_array, _dynamic_tensor)
