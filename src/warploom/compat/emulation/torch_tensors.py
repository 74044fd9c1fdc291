"""The function mode that serves PyTorch's "cuda" device with CPU tensors.

Only the program is told that they are on a GPU. PyTorch and warploom see what they are, and so
take their ordinary paths for the CPU.
"""

from __future__ import annotations

import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils._device import _device_constructors

from ... import runtime
from .torch_gemms import gemm, scaled_mm
from .torch_placement import (
    CPU,
    GPU,
    MARK,
    has_memory,
    is_gpu,
    is_on_gpu,
    is_program,
    place,
    settle,
    storage_of,
    tensors_in,
)

_CACHED_BYTES = 256 << 20
_CACHED_STORAGES = 256
_ANSWERS = {
    Tensor.device.__get__: GPU,
    Tensor.is_cuda.__get__: True,
    Tensor.is_cpu.__get__: False,
    Tensor.get_device: 0,
}
_PLACE_NOTHING = (torch.device, torch._C._nn._parse_to, torch.autograd.grad)

# On a GPU, freed memory stays in PyTorch's cache, and programs come to rely on its addresses.
_cache: OrderedDict[int, Any] = OrderedDict()
_default_device = CPU


def _move(tensor: Any, to_gpu: bool, *args: Any, **kwargs: Any) -> Any:
    crosses = to_gpu != is_on_gpu(tensor)
    if crosses:
        kwargs["copy"] = True
        args = args[:2]  # `copy` may have been given by position.
    result = tensor.to(*args, **kwargs)
    if result is not tensor:
        settle(result) if to_gpu else place(result, False)
    if crosses and not is_dynamo_compiling() and result.grad_fn is not None:
        result.grad_fn.metadata[MARK] = to_gpu
        result.grad_fn.register_hook(lambda gradients, _: _move_gradients(gradients, not to_gpu))
    return result


def _move_gradients(gradients: tuple[Any, ...], to_gpu: bool) -> tuple[Any, ...]:
    with torch._C.DisableTorchFunction():
        return tuple(x if x is None else _move(x, to_gpu) for x in gradients)


def _to(tensor: Any, *args: Any, device: Any = None, **kwargs: Any) -> Any:
    if args and isinstance(args[0], Tensor):
        return _move(tensor, is_on_gpu(args[0]), args[0].dtype, *args[1:], **kwargs)
    if args and not isinstance(args[0], torch.dtype | type):
        device, args = args[0], args[1:]
    if device is None:
        return _move(tensor, is_on_gpu(tensor), *args, **kwargs)
    to_gpu = is_gpu(device)
    if not to_gpu and torch.device(device) != CPU:
        return tensor.to(device, *args, **kwargs)
    return _move(tensor, to_gpu, *(args if args[:1] != (None,) else ()), **kwargs)


def _cuda(tensor: Any, device: Any = None, non_blocking: bool = False, **kwargs: Any) -> Any:
    return _move(tensor, is_gpu(device or GPU), **kwargs)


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


def _register_hook(register: Any, tensor: Any, hook: Callable[[Any], Any]) -> Any:
    def hook_on_gpu(gradient: Any) -> Any:
        settle(gradient)
        return hook(gradient)

    return register(tensor, hook_on_gpu)


def _resize(resize: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    """A storage that has been aligned can't grow, so the tensor gets another if it must."""
    wanted = resize(torch.empty(0, dtype=tensor.dtype, device="meta"), *args, **kwargs)
    storage = tensor.untyped_storage()
    if tensor.storage_offset() * tensor.itemsize + wanted.nbytes > storage.nbytes():
        tensor.set_(storage.clone(), tensor.storage_offset(), tensor.shape, tensor.stride())
    resize(tensor, *args, **kwargs)
    settle(tensor)
    return tensor


def _attend(attend: Any, *args: Any, **kwargs: Any) -> Any:
    """The program may have allowed only back ends that the CPU lacks."""
    with nullcontext() if torch.backends.cuda.math_sdp_enabled() else sdpa_kernel(SDPBackend.MATH):
        return _compute(attend, args, kwargs)


def _add(add: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    """The CPU rounds a Python number to 16 bits before it adds it, and a GPU does not."""
    is_narrow = tensor.dtype in (torch.float16, torch.bfloat16)
    if not (is_narrow and args and isinstance(args[0], int | float)) or "out" in kwargs:
        return _compute(add, (tensor, *args), kwargs)
    result = add(tensor.float(), *args, **kwargs)
    if add in (Tensor.add_, Tensor.sub_):
        return tensor.copy_(result)
    result = result.to(tensor.dtype)
    settle(result)
    return result


def _restore(storage: Any, location: str) -> Any:
    if not (location.startswith("cuda") and is_gpu(location)):
        return None
    setattr(storage, MARK, True)
    return storage


# What serves some functions, if their first argument is on the GPU.
_ON_GPU: dict[Any, Callable[..., Any]] = {
    Tensor.register_hook: _register_hook,
    Tensor.resize_: _resize,
    Tensor.resize_as_: _resize,
    torch.nn.functional.scaled_dot_product_attention: _attend,
    **dict.fromkeys([torch.add, Tensor.add, Tensor.add_, torch.sub, Tensor.sub, Tensor.sub_], _add),
    Tensor.__rsub__: _add,
}
_MOVES: dict[str, Callable[..., Any]] = {
    "to": _to,
    "cuda": _cuda,
    "cpu": lambda tensor, **kwargs: _move(tensor, False, **kwargs),
    "type_as": lambda tensor, other: _to(tensor, other),
    "pin_memory": lambda tensor, device=None: tensor.clone(),
    "record_stream": lambda tensor, stream: None,
}
_GEMMS = (torch.mm, torch.bmm, torch.addmm, torch.baddbmm)
_MOVERS = tuple(getattr(Tensor, name) for name in _MOVES)


def _is_called_by_program() -> bool:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_name == "__torch_function__":
        frame = frame.f_back
    return is_program(frame.f_globals)


class SimulatedGpu(TorchFunctionMode):  # type: ignore[misc]
    """TorchDynamo traces through this, as it does through any mode."""

    def __torch_function__(
        self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if function in _MOVERS:
            return _MOVES[function.__name__](*args, **kwargs)
        if is_dynamo_compiling():
            return _compute(function, args, kwargs)
        if function in _ANSWERS and is_on_gpu(args[0]):
            return _ANSWERS[function] if _is_called_by_program() else function(*args)
        if function is Tensor.data_ptr and has_memory(args[0]) and _is_called_by_program():
            _expose(args[0])
        if function in _ON_GPU and any(map(is_on_gpu, args[:1])):
            return _ON_GPU[function](function, *args, **kwargs)
        if function in _PLACE_NOTHING:
            return function(*args, **kwargs)
        return _compute(function, args, kwargs)


@contextmanager
def serving() -> Iterator[None]:
    """Serve the device to code that PyTorch calls back: a mode is off inside its own calls."""
    is_on = any(isinstance(mode, SimulatedGpu) for mode in _get_current_function_mode_stack())
    with torch._C._EnableTorchFunction(), nullcontext() if is_on else SimulatedGpu():
        yield


def _call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if function in _GEMMS:
        return gemm(function, *args, **kwargs)
    return (scaled_mm if function is torch._scaled_mm else function)(*args, **kwargs)


def _compute(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    kwargs.pop("pin_memory", None)
    device = kwargs.get("device")
    if device is None and _default_device != CPU and function in _device_constructors():
        device = kwargs["device"] = _default_device
    if is_gpu(device):
        kwargs["device"] = CPU
    result = _call(function, args, kwargs)
    if device is not None and function in (torch.as_tensor, torch.asarray):
        is_shared = not is_dynamo_compiling() or isinstance(args[0], Tensor)
        if is_shared:  # It may share the memory of its argument.
            return _move(result, is_gpu(device))
    if is_dynamo_compiling():  # The graph tells where the other results are.
        if device is not None and isinstance(result, Tensor):
            place(result, is_gpu(device))
        return result
    inputs = list(tensors_in(args, *kwargs.values()))
    if any(map(is_on_gpu, inputs)) if device is None else is_gpu(device):
        given = [storage_of(tensor) for tensor in inputs]
        for tensor in tensors_in(result):
            if not any(storage_of(tensor) is storage for storage in given):
                settle(tensor)
    return result


def _set_default_device(device: Any) -> None:
    global _default_device
    _default_device = GPU if is_gpu(device) else torch.device(device or CPU)


class _GeneratorType(type(torch.Generator)):  # type: ignore[misc]
    """Stands for `torch.Generator`, whose constructor no mode sees."""

    def __call__(cls, device: Any = "cpu") -> Any:
        return torch._C.Generator(CPU if is_gpu(device) else device)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch._C.Generator)


def _enter_in_new_thread(*_: object) -> None:
    sys.setprofile(None)
    SimulatedGpu().__enter__()


def install() -> None:
    """Serve the "cuda" device in this thread, and in those that start later."""
    torch.set_default_device = _set_default_device
    torch.get_default_device = lambda: _default_device
    torch.Generator = _GeneratorType("Generator", (torch.Generator,), {"__module__": "torch"})
    torch.serialization.register_package(
        0, lambda storage: str(GPU) if getattr(storage, MARK, False) else None, _restore
    )
    SimulatedGpu().__enter__()
    threading.setprofile(_enter_in_new_thread)  # Modes are a thread's own.
