"""PyTorch's "cuda" tensors, as CPU tensors whose storage is marked.

Only the program is told that they are on a GPU. PyTorch and warploom see what they are, and so
take their ordinary paths for the CPU.
"""

from __future__ import annotations

import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._device import _device_constructors

from ... import runtime
from .device import ALLOCATION_ALIGNMENT
from .scaled_mm import scaled_mm

_CPU, _GPU = torch.device("cpu"), torch.device("cuda", 0)
_MARK = "_is_on_simulated_gpu"
_CACHED_BYTES = 256 << 20
_CACHED_STORAGES = 256
_ANSWERS = {
    Tensor.device.__get__: _GPU,
    Tensor.is_cuda.__get__: True,
    Tensor.is_cpu.__get__: False,
    Tensor.get_device: 0,
}

# On a GPU, freed memory stays in PyTorch's cache, and programs come to rely on its addresses.
_cache: OrderedDict[int, Any] = OrderedDict()
_default_device = _CPU


def _storage(tensor: Any) -> Any:
    is_plain = isinstance(tensor, Tensor) and torch._C._has_storage(tensor) and tensor.is_cpu
    return tensor.untyped_storage() if is_plain else None


def is_on_gpu(tensor: Any) -> bool:
    """Whether the program takes a tensor to be on the GPU."""
    with torch._C.DisableTorchFunction():
        return hasattr(_storage(tensor), _MARK)


def tensors_in(*things: Any) -> Iterator[Any]:
    """Yield the tensors among some arguments or results."""
    for thing in things:
        if isinstance(thing, Tensor):
            yield thing
        elif isinstance(thing, tuple | list):
            yield from tensors_in(*thing)


def _is_gpu(device: Any) -> bool:
    if isinstance(device, bool) or not isinstance(device, int | str | torch.device):
        return False
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if device.type == "cuda" and device.index:
        raise RuntimeError(f"CUDA error: invalid device ordinal; there is one GPU, and no {device}")
    return bool(device.type == "cuda")


def _settle(tensor: Any) -> None:
    """Mark a new tensor's storage, after moving it to where a GPU's allocator would put it."""
    storage = _storage(tensor)
    if storage is None or hasattr(storage, _MARK):
        return
    size = storage.nbytes()
    if size and storage.data_ptr() % ALLOCATION_ALIGNMENT:
        # None of this is the program's work, which a graph would capture.
        with torch._C._DisableTorchDispatch():
            spare = torch.UntypedStorage(size + ALLOCATION_ALIGNMENT)
            start = -spare.data_ptr() % ALLOCATION_ALIGNMENT
            moved = spare[start : start + size].copy_(storage)
            tensor.data = torch.empty(0, dtype=tensor.dtype).set_(
                moved, tensor.storage_offset(), tensor.shape, tensor.stride()
            )
    setattr(tensor.untyped_storage(), _MARK, True)


def _move(tensor: Any, to_gpu: bool, *args: Any, **kwargs: Any) -> Any:
    if to_gpu != is_on_gpu(tensor):
        kwargs["copy"] = True
        args = args[:2]  # `copy` may have been given by position.
    result = tensor.to(*args, **kwargs)
    if to_gpu:
        _settle(result)
    return result


def _to(tensor: Any, *args: Any, device: Any = None, **kwargs: Any) -> Any:
    if args and isinstance(args[0], Tensor):
        return _move(tensor, is_on_gpu(args[0]), args[0].dtype, *args[1:], **kwargs)
    if args and not isinstance(args[0], torch.dtype | type):
        device, args = args[0], args[1:]
    if device is None:
        return _move(tensor, is_on_gpu(tensor), *args, **kwargs)
    to_gpu = _is_gpu(device)
    if not to_gpu and torch.device(device) != _CPU:
        return tensor.to(device, *args, **kwargs)
    return _move(tensor, to_gpu, *(args if args[:1] != (None,) else ()), **kwargs)


def _cuda(tensor: Any, device: Any = None, non_blocking: bool = False, **kwargs: Any) -> Any:
    return _move(tensor, _is_gpu(device or _GPU), **kwargs)


def _expose(tensor: Any) -> None:
    storage = tensor.untyped_storage()
    runtime.expose(tensor)
    if not is_on_gpu(tensor):
        return
    _cache[id(storage)] = storage
    _cache.move_to_end(id(storage))
    while (
        len(_cache) > _CACHED_STORAGES or sum(s.nbytes() for s in _cache.values()) > _CACHED_BYTES
    ):
        _cache.popitem(last=False)


_MOVES: dict[Any, Callable[..., Any]] = {
    Tensor.to: _to,
    Tensor.cuda: _cuda,
    Tensor.cpu: lambda tensor, **kwargs: _move(tensor, False, **kwargs),
    Tensor.type_as: lambda tensor, other: _to(tensor, other),
    Tensor.pin_memory: lambda tensor, device=None: tensor.clone(),
    Tensor.record_stream: lambda tensor, stream: None,
}


def _is_called_by_program() -> bool:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_name == "__torch_function__":
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")).partition(".")[0] not in ("torch", "warploom")


class _SimulatedGpu(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if function in _MOVES:
            return _MOVES[function](*args, **kwargs)
        if function in _ANSWERS and is_on_gpu(args[0]):
            return _ANSWERS[function] if _is_called_by_program() else function(*args)
        if (
            function is Tensor.data_ptr
            and _storage(args[0]) is not None
            and _is_called_by_program()
        ):
            _expose(args[0])
        if function in (torch.device, torch._C._nn._parse_to):
            return function(*args, **kwargs)
        return _compute(scaled_mm if function is torch._scaled_mm else function, args, kwargs)


def _compute(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    inputs = list(tensors_in(args, *kwargs.values()))
    kwargs.pop("pin_memory", None)
    device = kwargs.get("device")
    if device is None and _default_device != _CPU and function in _device_constructors():
        device = kwargs["device"] = _default_device
    on_gpu = any(map(is_on_gpu, inputs)) if device is None else _is_gpu(device)
    if on_gpu and device is not None:
        kwargs["device"] = _CPU
    result = function(*args, **kwargs)
    if device is not None and function in (torch.as_tensor, torch.asarray):
        return _move(result, on_gpu)  # It may share the memory of its argument.
    if on_gpu:
        given = [_storage(tensor) for tensor in inputs]
        for tensor in tensors_in(result):
            if not any(_storage(tensor) is storage for storage in given):
                _settle(tensor)
    return result


def _set_default_device(device: Any) -> None:
    global _default_device
    _default_device = _GPU if _is_gpu(device) else torch.device(device or _CPU)


class _GeneratorType(type(torch.Generator)):  # type: ignore[misc]
    """Stands for `torch.Generator`, whose constructor no mode sees."""

    def __call__(cls, device: Any = "cpu") -> Any:
        return torch._C.Generator(_CPU if _is_gpu(device) else device)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch._C.Generator)


def _enter_in_new_thread(*_: object) -> None:
    sys.setprofile(None)
    _SimulatedGpu().__enter__()


def install() -> None:
    """Serve the "cuda" device in this thread, and in those that start later."""
    torch.set_default_device = _set_default_device
    torch.get_default_device = lambda: _default_device
    torch.Generator = _GeneratorType("Generator", (torch.Generator,), {"__module__": "torch"})
    _SimulatedGpu().__enter__()
    threading.setprofile(_enter_in_new_thread)  # Modes are a thread's own.
