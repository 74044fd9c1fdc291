"""How tensors and pointers are passed to host code: what is compiled in, and what is checked."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from .. import ir, runtime
from ..frontend.calling.arguments import Binding, ScalarSpec
from ..frontend.dtypes import array_dtype
from ..frontend.numeric import (
    Float32,
    Int8,
    Int32,
    Int64,
    Numeric,
    TFloat32,
    Uint8,
    Uint64,
    with_origin,
)
from ..frontend.origins import Origin
from ..layout import Layout
from ..runtime.arrays import is_fake
from ..runtime.exposure import expose_owner_of
from ..runtime.plan import Argument, Size
from ..runtime.planning import note_argument, note_size
from .bounds import of_argument
from .pointer import Pointer
from .storage import AddressSpace
from .tensor import Tensor


class Dynamic(NamedTuple):
    """An extent or stride that is passed at each call. Those with one `symbol` must be equal."""

    width: int = 32
    divisibility: int = 1
    symbol: Hashable = None

    def __str__(self) -> str:
        return f"?{{div={self.divisibility}}}" if self.divisibility > 1 else "?"

    @property
    def dtype(self) -> type[Numeric]:
        return Int32 if self.width == 32 else Int64

    def declare(self, function: ir.Function, name: str, low: int | None = None) -> Numeric:
        type = self.dtype.ir_type
        parameter = function.add_parameter(type, name)
        parameter.learn(ir.Facts(self.divisibility, type.low if low is None else low, type.high))
        parameter.is_size = True
        return with_origin(self.dtype.wrap(parameter), Origin())

    def bind(self, number: int, name: str, binding: Binding) -> None:
        if number % self.divisibility:
            raise ValueError(f"{name} is {number}, but must be a multiple of {self.divisibility}")
        if not self.dtype.ir_type.holds(number):
            raise ValueError(f"{name} is {number}, which does not fit in {self.dtype}")
        if self.symbol is not None:
            first, expected = binding.symbols.setdefault(self.symbol, (name, number))
            if number != expected:
                raise ValueError(f"{name} is {number}, but must equal {first}, which is {expected}")
        binding.numbers.append(number)


@dataclass(frozen=True)
class SymbolSpec:
    """An integer argument that was compiled for as a symbolic size."""

    dynamic: Dynamic

    def declare(self, function: ir.Function, name: str) -> Numeric:
        size, dtype = note_size(function, *self.dynamic), self.dynamic.dtype.__name__
        note_argument(function, Argument(name, "scalar", dtype, size=size))
        return self.dynamic.declare(function, name)

    def bind(self, value: Any, name: str, binding: Binding) -> None:
        if not binding.is_compiling:
            ScalarSpec(self.dynamic.dtype).bind(value, name, binding)
            self.dynamic.bind(int(binding.numbers.pop()), f"`{name}`", binding)


@dataclass(frozen=True)
class PointerSpec:
    dtype: type[Numeric]
    memspace: AddressSpace
    alignment: int

    def declare(self, function: ir.Function, name: str) -> Pointer:
        note_argument(function, Argument(name, "pointer", self.dtype.__name__, self.alignment))
        address = function.add_parameter(ir.U64, name)
        address.learn(ir.Facts(self.alignment, 0, ir.U64.high))
        return Pointer(self.dtype, self.memspace, Uint64.wrap(address))

    def bind(self, value: Any, name: str, binding: Binding) -> None:
        if _holds_data(value):
            self.bind_view(value, name, binding)
            return
        if isinstance(value, Pointer):
            self._check_dtype(value.dtype, name)
            binding.pointed_into.append((name, getattr(value, "_owner", None)))
            value = int(value.address)
        if type(value) is not int:
            raise TypeError(f"`{name}` must be a pointer, not {type(value).__name__}")
        self._bind_address(value, name, binding)
        device = runtime.device_of_address(value)
        if value and runtime.simulation() is None:
            binding.devices.append(device)
        if value and device is None and not binding.is_compiling:
            expose_owner_of(value)

    def bind_view(self, value: Any, name: str, binding: Binding) -> runtime.ArrayView:
        """Pass the address of an array's first element."""
        if isinstance(value, Tensor):
            view: runtime.ArrayView = value.view  # type: ignore[attr-defined]
            self._check_dtype(value.element_type, name)
        else:
            view = runtime.describe(value)
            dtype = array_dtype(view.dtype)
            # Frameworks keep the types that they lack in bytes, and TF32 in float32.
            is_lacked = self.dtype.width <= 8 if self.dtype.is_float else self.dtype.width == 4
            in_bytes = dtype in (Int8, Uint8) and is_lacked
            if not in_bytes and (dtype, self.dtype) != (Float32, TFloat32):
                self._check_dtype(dtype, name)
        self._bind_address(view.address if 0 not in view.shape else 0, name, binding)
        binding.views.append((name, view))
        binding.devices.append(view.device)
        return view

    def _check_dtype(self, dtype: type[Numeric], name: str) -> None:
        if dtype is not self.dtype:
            raise TypeError(f"`{name}` was compiled for {self.dtype}, but holds {dtype}")

    def _bind_address(self, address: int, name: str, binding: Binding) -> None:
        if address % self.alignment:
            raise ValueError(
                f"`{name}` must be aligned to {self.alignment} bytes, but its address is "
                f"{address % self.alignment} modulo {self.alignment}"
            )
        binding.numbers.append(address)


@dataclass(frozen=True)
class TensorSpec:
    pointer: PointerSpec
    shape: tuple[int | Dynamic, ...]
    stride: tuple[int | Dynamic, ...]

    def declare(self, function: ir.Function, name: str) -> Tensor:
        def sizes(leaves: tuple[int | Dynamic, ...]) -> tuple[int | Size, ...]:
            return tuple([x if isinstance(x, int) else note_size(function, *x) for x in leaves])

        start = self.pointer.dtype.__name__, self.pointer.alignment
        note_argument(
            function, Argument(name, "tensor", *start, sizes(self.shape), sizes(self.stride))
        )
        pointer = self.pointer.declare(function, name)
        shape = [
            x if isinstance(x, int) else x.declare(function, f"{name}.shape{mode}", low=0)
            for mode, x in enumerate(self.shape)
        ]
        stride = [
            x if isinstance(x, int) else x.declare(function, f"{name}.stride{mode}")
            for mode, x in enumerate(self.stride)
        ]
        layout = Layout(shape, stride)
        return Tensor(of_argument(pointer, layout, name), layout)

    def bind(self, value: Any, name: str, binding: Binding) -> None:
        if not _holds_data(value):
            if binding.is_compiling:
                return
            kind = "a fake tensor" if isinstance(value, Tensor) else type(value).__name__
            raise TypeError(f"`{name}` must be a tensor with data, not {kind}")
        view = self.pointer.bind_view(value, name, binding)
        shape, strides = view.values
        if len(shape) != len(self.shape):
            raise ValueError(f"`{name}` must have {len(self.shape)} modes, not shape {shape}")
        for mode, (wanted, extent) in enumerate(zip(self.shape, shape)):
            _bind_leaf(wanted, extent, f"`{name}.shape[{mode}]`", binding)
        for mode, (wanted, stride) in enumerate(zip(self.stride, strides)):
            if shape[mode] == 1 or 0 in shape:  # The stride is never used.
                usable = not isinstance(wanted, int) and stride % wanted.divisibility == 0
                stride = stride if usable else wanted if isinstance(wanted, int) else 0
            _bind_leaf(wanted, stride, f"`{name}.stride[{mode}]`", binding)


def _holds_data(value: Any) -> bool:
    if isinstance(value, Tensor):
        return hasattr(value, "view") and not is_fake(value.view.owner)
    return runtime.is_array(value) and not is_fake(value)


def _bind_leaf(wanted: int | Dynamic, number: int, name: str, binding: Binding) -> None:
    if not isinstance(wanted, int):
        wanted.bind(number, name, binding)
    elif number != wanted:
        raise ValueError(
            f"{name} was compiled in as {wanted}, but is {number}; compile again, or make it "
            "dynamic with mark_layout_dynamic"
        )
