"""PyTorch's tensors, streams and devices. Nothing here imports torch."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Sequence
from functools import cache, cached_property
from typing import Any

from ..view import ArrayView
from .base import ALIGNMENT, Allocator, Framework


def read_torch(array: Any, values: list[Any], owners: list[Any]) -> Hashable:
    """Return a tensor's part of a signature, and append its address and itself."""
    try:
        address = array.data_ptr()
        values.append(address)
        owners.append(array)
        alignment = address % ALIGNMENT if address else None
        device = array.get_device()
        return array.shape, array.stride(), array.dtype, device, array.is_neg(), alignment
    except RuntimeError:
        PyTorch().describe(array)  # It has the better explanation.
        raise


class PyTorch(Framework):
    is_ordered = True

    def owns(self, cls: type) -> bool:
        return is_torch_class(cls)

    def describe(self, array: Any) -> ArrayView:
        if array.layout is not sys.modules["torch"].strided or array.is_nested:
            kind = "nested" if array.is_nested else array.layout
            raise TypeError(f"a {kind} tensor has no strides; pass a dense tensor")
        if array.is_neg() or array.is_conj():
            raise ValueError(
                "the tensor is a lazily negated or conjugated view, so its memory doesn't hold its "
                "values; pass tensor.resolve_conj().resolve_neg()"
            )
        device = array.get_device()
        if array.is_cpu:
            device = None
        elif not array.is_cuda:
            raise ValueError(
                f"a tensor must be on the CPU or a CUDA device, not on '{array.device}'"
            )
        address, shape = array.data_ptr(), tuple(array.shape)
        if not address and 0 not in shape:
            raise ValueError(f"this {type(array).__name__} has no memory behind it")
        return ArrayView(address, shape, array.stride(), _dtype_name(array.dtype), device, array)

    def allocate(
        self, like: Any, shape: Sequence[int], dtype: str, stream: int | None = None
    ) -> Any:
        torch = sys.modules["torch"]
        if stream is None or not like.is_cuda or stream == current_stream(like.get_device()):
            return like.new_empty(shape, dtype=getattr(torch, dtype))
        cuda, device = torch.cuda, like.device
        own = cuda.ExternalStream(stream, device) if stream else cuda.default_stream(device)
        with cuda.stream(own):
            return like.new_empty(shape, dtype=getattr(torch, dtype))

    def allocator(self, like: Any, dtype: str) -> Allocator:
        kind = getattr(sys.modules["torch"], dtype)
        is_alike = like.dtype is kind

        def allocate(like: Any, shape: Sequence[int], stream: int | None) -> tuple[Any, int]:
            if stream is not None or not shape:
                array = self.allocate(like, shape, dtype, stream)
            elif is_alike:  # A tuple, or a keyword, costs torch's parser half a microsecond.
                array = like.new_empty(*shape)
            else:
                array = like.new_empty(*shape, dtype=kind)
            return array, array.data_ptr()

        return allocate

    def workspace_allocator(self, like: Any) -> Allocator:
        """A block of torch's caching allocator costs half as much without a tensor around it."""
        as_tensor, torch = self.allocator(like, "uint8"), torch_with_cuda()
        if torch is None:
            return as_tensor
        device, current_device = like.get_device(), torch._C._cuda_getDevice
        take, stream_of = torch._C._cuda_cudaCachingAllocator_raw_alloc, stream_reader()

        def allocate(like: Any, shape: Sequence[int], stream: int | None) -> tuple[Any, int]:
            if stream is not None or current_device() != device:
                return as_tensor(like, shape, stream)
            address = take(shape[0], stream_of(device))
            return _Block(address), address

        return allocate

    read = staticmethod(read_torch)

    def current_stream(self, device: int) -> int:
        return current_stream(device)

    def mark_written(self, array: Any) -> None:
        self._increment_versions((array,))

    @cached_property
    def _increment_versions(self) -> Callable[[Sequence[Any]], None]:
        # It passes over inference tensors, which have no counter.
        increment: Callable[[Sequence[Any]], None] = sys.modules["torch"]._C._increment_version
        return increment


class _Block(int):
    """The address of a block of torch's caching allocator, which is freed with it."""

    def __del__(self) -> None:
        sys.modules["torch"]._C._cuda_cudaCachingAllocator_raw_delete(self)


def is_torch_class(cls: type) -> bool:
    """Whether a class is torch's tensor or derives from it."""
    torch = sys.modules.get("torch")
    return torch is not None and issubclass(cls, torch.Tensor)


def is_torch_dtype_class(cls: type) -> bool:
    """Whether a class is `torch.dtype`."""
    return cls is getattr(sys.modules.get("torch"), "dtype", None)


def is_fake(obj: object) -> bool:
    """Whether an object is a tensor of PyTorch's FakeTensorMode, which has no data."""
    return hasattr(obj, "fake_mode") and is_torch_class(type(obj))


def describe_fake(tensor: Any) -> ArrayView:
    """Return the type and layout of a fake tensor, as a view at address 0."""
    shape, strides = tuple(map(int, tensor.shape)), tuple(map(int, tensor.stride()))
    return ArrayView(0, shape, strides, _dtype_name(tensor.dtype), None, tensor)


@cache
def _dtype_name(dtype: object) -> str:
    name = str(dtype).removeprefix("torch.")
    if name.startswith(("q", "bits")):
        raise TypeError(f"a tensor must hold plain numbers, not {dtype}")
    return name


def torch_with_cuda() -> Any:
    """Return the torch module if the program has imported it and used a GPU, and else None."""
    torch = sys.modules.get("torch")
    if torch is None or not hasattr(torch._C, "_cuda_getCurrentRawStream"):
        return None
    return torch if torch.cuda.is_initialized() else None


def current_device() -> int | None:
    """Return torch's current device, if it has used a GPU."""
    torch = torch_with_cuda()
    return torch.cuda.current_device() if torch else None


def current_stream(device: int) -> int:
    """Return this thread's current stream on a device: torch's, or else the default stream."""
    torch = torch_with_cuda()
    return torch._C._cuda_getCurrentRawStream(device) if torch else 0


def stream_reader() -> Callable[[int], int]:
    """Return the cheapest function that does what `current_stream` does, now and from now on."""
    torch = torch_with_cuda()
    return torch._C._cuda_getCurrentRawStream if torch else current_stream
