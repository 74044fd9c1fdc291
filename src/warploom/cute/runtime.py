"""Tensors, pointers and streams as they are outside a trace, to pass to `jit` functions."""

from __future__ import annotations

import ctypes
from collections.abc import Hashable, Sequence
from math import gcd, prod
from typing import Any, Self

import numpy as np

from .. import ir, runtime
from ..frontend.calling.arguments import register_adapter
from ..frontend.dtypes import array_dtype, unpacked_dtype
from ..frontend.numeric import Float32, Numeric, TFloat32, Uint64
from ..hw.packing import pack_bits
from ..layout import Layout, cosize
from ..runtime.arrays import describe_fake, is_fake, is_torch_class, keep
from ..runtime.view import contiguous_mode
from . import pointer
from .arguments import TensorArgument, alignment_for, compact_strides
from .export import find_runtime_libraries, load_module
from .fakes import (
    SymInt,
    make_fake_compact_tensor,
    make_fake_stream,
    make_fake_tensor,
    sym_int,
    sym_int32,
    sym_int64,
)
from .passing import Dynamic, PointerSpec, TensorSpec
from .storage import AddressSpace, whole_bytes_count

__all__ = [
    "Pointer", "SymInt", "Tensor", "find_runtime_libraries", "from_dlpack", "load_module",
    "make_fake_compact_tensor", "make_fake_stream",
    "make_fake_tensor", "make_ptr", "nullptr", "packed", "sym_int", "sym_int32", "sym_int64",
]  # fmt: skip

_PACKED_ALIGNMENT = 128


class AmbiguousLeadingDimension(ValueError, RuntimeError):
    """A bad argument, which programs written for the CuTe DSL catch as a `RuntimeError`."""


class Pointer(pointer.Pointer):
    """A raw address as an argument of a `jit` function, from `make_ptr`."""

    __slots__ = ("_layout", "_owner", "_spec")
    _traced_as = pointer.Pointer

    def __init__(self, spec: PointerSpec, address: int) -> None:
        if address % spec.alignment:
            raise ValueError(f"the address {address:#x} is not aligned to {spec.alignment} bytes")
        super().__init__(spec.dtype, spec.memspace, Uint64(address))
        self._spec = spec
        self._owner: object = None  # The array that it points into, if that is known.
        self._layout: Hashable = None

    def _into(self, owner: object) -> Self:
        self._owner = owner
        return self

    def _read(self, values: list[Any], owners: list[Any]) -> Hashable:
        address, spec = self.address.value, self._spec
        if self._layout is None:
            where = runtime.device_of_address(address), type(self._owner).__name__
            self._layout = spec.dtype, spec.memspace, spec.alignment, where, address == 0
        values.append(address)
        owners.append(self._owner)
        return self._layout

    def _argument_spec(self) -> PointerSpec:
        return self._spec

    def __repr__(self) -> str:
        return f"Ptr<0x{int(self.address):016x}@{self.memspace}>"

    def __add__(self, offset: Any) -> pointer.Pointer:
        moved = super().__add__(offset)
        if ir.active():
            return moved
        alignment = min(moved.alignment, self._spec.alignment)
        return make_ptr(self.dtype, int(moved.address), self.memspace, alignment)._into(self._owner)

    @property
    def element_type(self) -> type[Numeric]:
        return self.dtype

    def size_in_bytes(self) -> int:
        """Return the size of the address itself, which is 8."""
        return 8


def make_ptr(
    dtype: type[Numeric],
    value: Any,
    mem_space: AddressSpace = AddressSpace.generic,
    assumed_align: int | None = None,
) -> Pointer:
    """Return a pointer argument for the address `value`, an integer or a ctypes pointer.

    Compiled code relies on an alignment of `assumed_align` bytes, by default the element's size.
    """
    if isinstance(value, ctypes._Pointer | ctypes.c_void_p):
        value = ctypes.cast(value, ctypes.c_void_p).value or 0
    if mem_space not in (AddressSpace.generic, AddressSpace.gmem):
        raise ValueError(f"the host can pass only gmem and generic pointers, not {mem_space}")
    return Pointer(PointerSpec(dtype, mem_space, alignment_for(dtype, assumed_align)), int(value))


def nullptr(
    dtype: type[Numeric],
    mem_space: AddressSpace = AddressSpace.generic,
    assumed_align: int | None = None,
) -> Pointer:
    """Return a null pointer, to pass to `cute.compile` in place of a real one."""
    return make_ptr(dtype, 0, mem_space, assumed_align)


class Tensor(TensorArgument):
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
        return Pointer(self._spec.pointer, self.data_ptr)._into(self.view.owner)

    @property
    def data_ptr(self) -> int:
        """The address of the first element. Simulated kernels may use it from then on."""
        owner = self.view.owner
        is_known = isinstance(owner, np.ndarray) or is_torch_class(type(owner))
        if self.view.device is None and is_known and not is_fake(owner):
            runtime.expose(owner)
        return self.view.address

    @property
    def size_in_bytes(self) -> int:
        """The bytes from the lowest element to the end of the highest."""
        start, end = self.view.span
        return end - start

    @property
    def leading_dim(self) -> int | None:
        """The mode whose stride is 1, or None. Modes of one element count last."""
        return contiguous_mode(self.shape, self.stride)

    def mark_layout_dynamic(self, leading_dim: int | None = None) -> Self:
        """Make the shape and strides run-time values, and return this tensor.

        Strides of 0, and the stride of 1 of the mode `leading_dim`, are still compiled in. That
        mode is found from the strides. If several modes have stride 1, `leading_dim` is needed
        unless just one is longer than 1.
        """
        shape, strides = self.shape, self.stride
        if leading_dim is None:
            extents = [extent for extent, stride in zip(shape, strides) if stride == 1]
            if len(extents) > 1 and sum(extent > 1 for extent in extents) != 1 and 0 not in shape:
                raise AmbiguousLeadingDimension(
                    f"can't deduce the leading dimension of shape {shape} with strides {strides}, "
                    "since several modes have stride 1; pass leading_dim"
                )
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
        """Make one extent of a compact tensor a run-time value, and return this tensor.

        The strides that depend on the extent of `mode` become run-time values too. `stride_order`
        lists the modes from the outermost in, as `torch.Tensor.dim_order` does. The extent must be
        a multiple of `divisibility` at each call, which lets accesses be wider.
        """
        mode = self._mode(mode)
        if divisibility < 1 or self.shape[mode] % divisibility:
            raise ValueError(f"mode {mode} of shape {self.shape} is no multiple of {divisibility}")
        self._order = order = self._compact_order(stride_order)
        shape = [*self._spec.shape]
        shape[mode] = Dynamic(32, divisibility)
        stride = compact_strides(shape, order[::-1], self._stride_width)
        return self._update(shape=tuple(shape), stride=stride)

    def _read(self, values: list[Any], owners: list[Any]) -> Hashable:
        view = self.view
        values.append(view.address)
        owners.append(view.owner)
        return self._argument_token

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


def from_dlpack(
    tensor_dlpack: Any,
    assumed_align: int | None = None,
    use_32bit_stride: bool = False,
    *,
    enable_tvm_ffi: bool = False,
    force_tf32: bool = False,
) -> Tensor:
    """Wrap an array of NumPy, PyTorch or any DLPack library as a tensor argument, without a copy.

    Its layout is static until `mark_layout_dynamic` or `mark_compact_shape_dynamic` is called.

    - `assumed_align` is the alignment in bytes that compiled code relies on, by default the
      element's size. Each call checks it.
    - `use_32bit_stride` passes run-time strides as Int32s. Every offset must then fit in one.
    - `force_tf32` reads float32 as TFloat32.
    - `enable_tvm_ffi` is ignored.

    One of PyTorch's fake tensors can be wrapped to compile with. A tensor of float4_e2m1fn_x2
    becomes one of Float4E2M1FN, in which the contiguous mode is twice as long.
    """
    tensor = _borrowed(tensor_dlpack, assumed_align, use_32bit_stride, force_tf32)
    keep(tensor.view)
    return tensor


def _borrowed(
    array: Any,
    assumed_align: int | None = None,
    use_32bit_stride: bool = False,
    force_tf32: bool = False,
) -> Tensor:
    describe = describe_fake if is_fake(array) else runtime.describe
    if isinstance(array, Tensor):
        view, dtype = array.view, array.element_type
    else:
        view = describe(array)
        dtype = array_dtype(view.dtype)
    dtype = TFloat32 if force_tf32 and dtype is Float32 else dtype
    start = PointerSpec(dtype, AddressSpace.gmem, alignment_for(dtype, assumed_align))
    if view.address % start.alignment and 0 not in view.shape:
        raise ValueError(
            f"the tensor's address is {view.address % start.alignment} modulo {start.alignment}, "
            "so it lacks the assumed alignment"
        )
    if use_32bit_stride and (span := cosize(Layout(*view.values))) > ir.S32.high:
        raise ValueError(f"the tensor spans {span} elements, too many for use_32bit_stride")
    return Tensor(view, TensorSpec(start, *view.values), 32 if use_32bit_stride else 64)


def packed(array: Any, assumed_align: int | None = None) -> Tensor:
    """Return a packed copy of an array of ml_dtypes' 4- or 6-bit numbers, as a tensor argument.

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


def dynamic_tensor(array: Any) -> Tensor:
    """Return an array as it is passed by default: with all but its leading stride dynamic."""
    tensor = _borrowed(array)
    return tensor.mark_layout_dynamic(tensor.leading_dim)


runtime.register_reader(Pointer, Pointer._read)
runtime.register_reader(Tensor, Tensor._read)
register_adapter(runtime.is_array, dynamic_tensor)
