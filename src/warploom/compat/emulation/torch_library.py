"""Custom ops. PyTorch dispatches every call to the CPU, where the kernel is chosen again."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import torch
from torch._library.utils import RegistrationHandle
from torch.library import Library

from .torch_placement import current, is_on_gpu, place, running_compiled, tensors_in
from .torch_tensors import serving

Kernel = Callable[..., Any]

_DEVICES = ("CPU", "CUDA")
_COMPOSITES = ("CompositeExplicitAutograd", "CompositeImplicitAutograd")
_LEFT_ALONE = ("aten", "prims", "warploom")

# Each op's kernels by their dispatch keys. They take the keyset first.
_kernels: dict[str, dict[str, Kernel]] = {}


def _runs_on_gpu(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    tensors = list(tensors_in(args, *kwargs.values()))
    if current.runs_compiled_for_gpu:
        for tensor in tensors:
            place(tensor, True)
    return any(map(is_on_gpu, tensors))


def _run_on_gpu(kernel: Kernel, /, *args: Any, **kwargs: Any) -> Any:
    with serving(), running_compiled(False):
        return kernel(*args, **kwargs)


def _run_anywhere(kernel: Kernel, /, *args: Any, **kwargs: Any) -> Any:
    if _runs_on_gpu(args, kwargs):
        return _run_on_gpu(kernel, *args, **kwargs)
    return kernel(*args, **kwargs)


def _choose(op: str, /, keyset: Any, *args: Any, **kwargs: Any) -> Any:
    device = "CUDA" if _runs_on_gpu(args, kwargs) else "CPU"
    for key in (device, *_COMPOSITES):
        if kernel := _kernels[op].get(key):
            run = partial(_run_on_gpu, kernel) if device == "CUDA" else kernel
            return run(keyset, *args, **kwargs)
    raise NotImplementedError(
        f"Could not run '{op}' with arguments from the '{device}' backend: it has kernels only "
        f"for {' and '.join(_kernels[op])}"
    )


def _forget(op: str, key: str) -> None:
    _kernels[op].pop(key, None)


def _qualified(library: Any, op: Any) -> str:
    name = op if isinstance(op, str) else op.name()
    return name if "::" in name else f"{library.ns}::{name}"


def install() -> None:
    """Serve the device to the kernels that are registered in Python from now on."""
    register = Library.impl

    @wraps(register)
    def impl(library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> None:
        key = dispatch_key or library.dispatch_key or "CompositeImplicitAutograd"
        is_served = key in (*_DEVICES, *_COMPOSITES) and library.ns not in _LEFT_ALONE
        if not is_served or not callable(fn) or fn is torch.library.fallthrough_kernel:
            return register(library, op_name, fn, dispatch_key, **options)  # type: ignore[no-any-return]
        op, with_keyset = _qualified(library, op_name), options.get("with_keyset")
        kernels = _kernels.setdefault(op, {})
        has_chooser = any(device in kernels for device in _DEVICES)
        chooser = partial(_choose, op)
        if key != "CPU":
            run = _run_on_gpu if key == "CUDA" else _run_anywhere
            register(library, op_name, partial(run, fn), dispatch_key, **options)
        if key in _DEVICES and not has_chooser:
            library.m.impl(op, "CPU", chooser, True)
        kernels[key] = fn if with_keyset else lambda _, /, *args, **kwargs: fn(*args, **kwargs)
        library._registration_handles.append(RegistrationHandle(partial(_forget, op, key)))

    Library.impl = impl
