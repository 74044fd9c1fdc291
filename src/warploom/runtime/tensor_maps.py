"""Tensor maps. They are built when a kernel is launched, so an empty grid needs no valid one."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable
from typing import TypeAlias

from ..hw.tensor_map import ADDRESS_SPAN, MAX_DIMENSION, MAX_STRIDE, TENSOR_MAP_BYTES, TensorMap
from . import driver
from .plan import TensorMapRecipe, at_line

# What a tensor map is in interpreted host code: its recipe, the address, and its other operands.
Request: TypeAlias = tuple[TensorMapRecipe, int, tuple[int, ...]]

_REMEMBERED_LAYOUTS = 1024
_REMEMBERED_ADDRESSES = 256
# Drivers up to 13.1 can set a bit that must be clear for a small tensor. CUTLASS clears it too.
_LAST_MISMARKING_DRIVER = (13, 1)
# With it, a load that fills with zeros reads anywhere in the first 128 KiB. Modes may overlap, so a
# map may reach twice as far as its tensor; and its strides may wrap around.
_LARGE_TENSOR_BYTES = 256 * 1024
_LARGE_TENSOR_BYTE, _LARGE_TENSOR_BIT = 10, 1 << 5


def build(request: Request) -> TensorMap:
    """Return the map, or raise a ValueError that names the rule and the line that break it."""
    recipe, address, numbers = request
    try:
        return recipe.format.build(address, *numbers)
    except ValueError as error:
        raise ValueError(at_line(str(error), recipe.where)) from None


def encode(encoder: Encoder, address: int, numbers: tuple[int, ...]) -> bytes:
    """Return the driver's encoding of a map."""
    return encoder[numbers][address]


class _Scratch:
    """The memory in which one thread has the driver encode a map, and that call's arguments."""

    __slots__ = ("address", "arguments", "encoded", "memory", "numbers")

    def __init__(self, recipe: TensorMapRecipe) -> None:
        format = recipe.format
        rank, spatial = format.rank, format.spatial_rank
        self.memory = memory = ctypes.create_string_buffer(4 * TENSOR_MAP_BYTES)
        start = -ctypes.addressof(memory) % TENSOR_MAP_BYTES
        dims = start + TENSOR_MAP_BYTES
        whole = memoryview(memory).cast("B")
        self.encoded, self.numbers = whole[start:dims], whole[dims:]
        self.address = ctypes.c_void_p()

        def at(offset: int) -> object:
            return ctypes.byref(memory, offset)

        strides, lower = dims + 8 * rank, dims + 8 * (2 * rank - 1)
        box: tuple[object, ...]
        if format.im2col:
            box = (at(lower), at(lower + 4 * spatial), *format.box, at(lower + 8 * spatial))
        else:
            steps = format.element_strides or (1,) * rank
            box = ((ctypes.c_uint32 * rank)(*format.box), (ctypes.c_uint32 * rank)(*steps))
        modes = (format.interleave, format.swizzle, format.l2_promotion, format.oob_fill)
        head = (at(start), int(format.data_type), rank, self.address, at(dims), at(strides))
        self.arguments = (*head, *box, *map(int, modes))


class Encoder(dict[tuple[int, ...], "_Encodings"]):
    """Encodes the maps of one recipe for one device. Any thread may use it.

    Indexed by a map's operands after the address, it checks them and gives the encodings by
    address. So a weight's map is encoded once, whatever else changes from call to call.
    """

    def __init__(self, recipe: TensorMapRecipe, device: int) -> None:
        format = recipe.format
        self.recipe = recipe
        self.alignment = format.alignment
        self._device = device
        self._rank, self._spatial = format.rank, format.spatial_rank
        self._bits = format.data_type.bits
        self._is_plain = not format.im2col and self._bits >= 8
        self._name = "cuTensorMapEncodeIm2col" if format.im2col else "cuTensorMapEncodeTiled"
        self._encode = driver.entry_point(self._name, is_quick=True)
        self._replace_address = driver.entry_point("cuTensorMapReplaceAddress", is_quick=True)
        narrow = 3 * self._spatial + 2 if format.im2col else 0
        self._fill = struct.Struct(f"={2 * format.rank - 1}q{narrow}i").pack_into
        self._may_mismark = driver.driver_version() <= _LAST_MISMARKING_DRIVER
        self._scratches: list[_Scratch] = []  # Those that no thread is using.

    def __missing__(self, numbers: tuple[int, ...]) -> _Encodings:
        rank, alignment = self._rank, self.alignment
        # The rules on the sizes of a plain map are checked here, for speed; `build` explains them.
        is_valid = self._is_plain and 0 < numbers[0] <= MAX_DIMENSION
        reach = numbers[0] * self._bits // 8
        for mode in range(1, rank):
            extent, stride = numbers[mode], numbers[rank + mode - 1]
            if not (0 < extent <= MAX_DIMENSION and 0 <= stride < MAX_STRIDE) or stride % alignment:
                is_valid = False
            reach += (extent - 1) * stride
        if not is_valid:
            build((self.recipe, 0, numbers))
        if len(self) >= _REMEMBERED_LAYOUTS:
            self.clear()
        made = self[numbers] = _Encodings()
        made.encoder, made.numbers, made.template = self, numbers, None
        made.is_mismarked = self._may_mismark and reach % 2**64 < _LARGE_TENSOR_BYTES
        return made

    def encode(self, layout: _Encodings, address: int) -> bytes:
        """Return the encoding at an address. Only the first of a layout is made from nothing."""
        if address % self.alignment:
            build((self.recipe, address, layout.numbers))
        try:
            scratch = self._scratches.pop()
        except IndexError:
            scratch = _Scratch(self.recipe)
        scratch.address.value = address % ADDRESS_SPAN  # The driver refuses a larger one.
        function: Callable[..., int]
        arguments: tuple[object, ...]
        if layout.template and address:
            scratch.encoded[:] = layout.template
            function, arguments = self._replace_address, (scratch.arguments[0], scratch.address)
        else:
            numbers, spatial = layout.numbers, self._spatial
            if spatial:  # The channels and the batch are traversed one by one.
                numbers = (*numbers[:-spatial], 1, *numbers[-spatial:], 1)
            self._fill(scratch.numbers, 0, *numbers)
            function, arguments = self._encode, scratch.arguments
        if function(*arguments):
            with driver.on_device(self._device):  # It may have failed for want of a context.
                status = function(*arguments)
            if status:
                doing = f"{self._name} of {build((self.recipe, address, layout.numbers))}"
                raise driver.failure(status, at_line(doing, self.recipe.where))
        encoded = scratch.encoded.tobytes()
        if address:
            layout.template = encoded
        if layout.is_mismarked:
            scratch.encoded[_LARGE_TENSOR_BYTE] &= ~_LARGE_TENSOR_BIT
            encoded = scratch.encoded.tobytes()
        self._scratches.append(scratch)
        return encoded


class _Encodings(dict[int, bytes]):
    """The maps of one layout, by their addresses. `template` is one as the driver gave it."""

    __slots__ = ("encoder", "is_mismarked", "numbers", "template")

    encoder: Encoder
    is_mismarked: bool
    numbers: tuple[int, ...]
    template: bytes | None

    def __missing__(self, address: int) -> bytes:
        if len(self) >= _REMEMBERED_ADDRESSES:
            self.clear()
        encoded = self[address] = self.encoder.encode(self, address)
        return encoded
