"""Which of PyTorch's tensors are on the simulated GPU: CPU tensors whose storage is marked so."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._C import _functorch
from torch.compiler import is_dynamo_compiling

from .device import ALLOCATION_ALIGNMENT

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
# Its name on a storage, on a node of autograd or of a traced graph, and on a traced tensor.
MARK = "_is_on_simulated_gpu"
# The first makes the program's masks, and refuses gradients on a CPU. The second copies its inputs.
_ACTING_FOR_PROGRAM = ("torch.nn.attention.flex_attention", "torch._dynamo.utils")


def is_program(namespace: Mapping[str, Any]) -> bool:
    """Whether the code with these globals is told of the GPU."""
    name = str(namespace.get("__name__"))
    return name.partition(".")[0] not in ("torch", "warploom") or name in _ACTING_FOR_PROGRAM


def is_gpu(device: Any) -> bool:
    """Whether a `device` argument names the GPU."""
    if isinstance(device, bool) or not isinstance(device, (int, str, torch.device)):
        return False
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if device.type == "cuda" and device.index:
        raise RuntimeError(f"CUDA error: invalid device ordinal; there is one GPU, and no {device}")
    return bool(device.type == "cuda")


def tensors_in(*things: Any) -> Iterator[Any]:
    """Yield the tensors among some arguments or results."""
    for thing in things:
        if isinstance(thing, Tensor):
            yield thing
        elif isinstance(thing, tuple | list):
            yield from tensors_in(*thing)


def storage_of(tensor: Any) -> Any:
    """Return the storage that bears a CPU tensor's mark, or None. It may be a fake tensor's."""
    if not isinstance(tensor, Tensor):
        return None
    with torch._C.DisableTorchFunction():
        while _functorch.is_functorch_wrapped_tensor(tensor):
            tensor = _functorch.get_unwrapped(tensor)
        return tensor.untyped_storage() if torch._C._has_storage(tensor) and tensor.is_cpu else None


def has_memory(tensor: Any) -> bool:
    """Whether a tensor is a CPU tensor with data of its own, and not a fake or a wrapper."""
    return (
        storage_of(tensor) is not None
        and not _functorch.is_functorch_wrapped_tensor(tensor)
        and type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__
    )


def is_on_gpu(tensor: Any) -> bool:
    """Whether the program takes a tensor to be on the GPU."""
    return getattr(tensor if is_dynamo_compiling() else storage_of(tensor), MARK, False)


def place(tensor: Any, on_gpu: bool) -> None:
    """Say where a tensor is, unless that has been said."""
    if is_dynamo_compiling():
        torch._dynamo.comptime.comptime(_place_traced)
        return
    storage = storage_of(tensor)
    if storage is not None and not hasattr(storage, MARK):
        setattr(storage, MARK, on_gpu)


def _place_traced(context: Any) -> None:
    node = context.get_local("tensor").as_proxy().node
    node.meta[MARK] = context.get_local("on_gpu").as_python_constant()


def settle(tensor: Any) -> None:
    """Put a new tensor on the GPU, at an address that a GPU's allocator could have given."""
    if not is_dynamo_compiling() and has_memory(tensor):
        # None of this is the program's work, which a graph would capture.
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            _align(tensor)
    place(tensor, True)


def _align(tensor: Any) -> None:
    storage = tensor.untyped_storage()
    size = storage.nbytes()
    if size and not hasattr(storage, MARK) and storage.data_ptr() % ALLOCATION_ALIGNMENT:
        spare = torch.UntypedStorage(size + ALLOCATION_ALIGNMENT)
        start = -spare.data_ptr() % ALLOCATION_ALIGNMENT
        moved = spare[start : start + size].copy_(storage)
        tensor.data = torch.empty(0, dtype=tensor.dtype).set_(
            moved, tensor.storage_offset(), tensor.shape, tensor.stride()
        )


class _Thread(threading.local):
    # Compiled code allocates where no mode sees it, so its unmarked tensors are on the GPU.
    runs_compiled_for_gpu = False


current = _Thread()


@contextmanager
def running_compiled(for_gpu: bool) -> Iterator[None]:
    """Set `current.runs_compiled_for_gpu` for the duration."""
    previous, current.runs_compiled_for_gpu = current.runs_compiled_for_gpu, for_gpu
    try:
        yield
    finally:
        current.runs_compiled_for_gpu = previous
