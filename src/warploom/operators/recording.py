"""Whether a framework has to see a call: for a gradient, or for a transform, mode or compiler."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..runtime import is_array
from ..runtime.frameworks.jax import jax_array_in

_torch: Any = None

#: The classes of tensor that have been met, and that override none of torch's functions.
plain_classes: set[type] = set()


def _has_torch() -> bool:
    """Whether the program has imported torch. If so, `_torch` is set."""
    global _torch
    _torch = sys.modules.get("torch")
    return _torch is not None


# Dynamo then calls it, and neither traces nor guards the whole of `sys.modules`.
_has_torch._dynamo_marked_constant = True  # type: ignore[attr-defined]


def is_compiling() -> bool:
    """Whether Dynamo is tracing the caller."""
    return _has_torch() and _torch.compiler.is_dynamo_compiling()


class TorchState(NamedTuple):
    """What every warm call asks of torch, looked up once."""

    is_grad_enabled: Callable[[], bool]
    is_intercepted: Callable[[], bool]  # By a dispatch mode, a transform, a tracer or forward mode.


@cache
def torch_state() -> TorchState:
    """Return that, once torch has been imported."""
    torch = sys.modules["torch"]
    count_modes, forward_ad = torch._C._len_torch_dispatch_stack, torch.autograd.forward_ad
    is_transformed, is_traced = torch._C._are_functorch_transforms_active, torch._C._is_tracing

    def is_intercepted() -> bool:
        is_dual: bool = forward_ad._current_level >= 0
        return is_dual or count_modes() > 0 or is_transformed() or is_traced()

    plain_classes.update((torch.Tensor, torch.nn.Parameter))
    return TorchState(torch.is_grad_enabled, is_intercepted)


def is_seen_by_torch(values: Sequence[Any]) -> bool:
    """Whether a call on some arguments must go through torch's dispatcher to be right."""
    if not _has_torch():
        return False
    if is_compiling() or torch_state().is_intercepted():
        return any(isinstance(value, _torch.Tensor) for value in values)
    is_grad_enabled = torch_state().is_grad_enabled
    for value in values:
        if type(value) in plain_classes or is_plain_class(type(value)):
            if value.is_meta or (value.requires_grad and is_grad_enabled()):
                return True
        elif isinstance(value, _torch.Tensor):
            return True
    return False


def is_plain_class(cls: Any) -> bool:
    """Whether a class is among `plain_classes` from now on. Many derive only to add attributes."""
    if not (_has_torch() and issubclass(cls, _torch.Tensor)):
        return False
    has_functions = cls.__torch_function__ is not _torch.nn.Parameter.__torch_function__
    if has_functions or cls.__torch_dispatch__ is not _torch.Tensor.__torch_dispatch__:
        return False
    plain_classes.add(cls)
    return True


def has_jax_array(values: Sequence[Any]) -> bool:
    """Whether any of some arguments is an array of JAX, traced or not."""
    if is_compiling() or "jax" not in sys.modules:
        return False
    return any(type(x) not in plain_classes and jax_array_in(x) is not None for x in values)


def is_for_jax(
    values: Sequence[Any], outputs: Mapping[str, Any], read: Collection[str] = ()
) -> bool:
    """Whether a call with some array of JAX is an operation of JAX, which returns its outputs.

    It is unless another library's array is written, or is read and is not NumPy's. Raise a
    TypeError if one of JAX's would be written. Some `outputs` are also `read`.
    """
    ours = [name for name, x in outputs.items() if jax_array_in(x) is not None]
    others = [x for x in values if is_array(x) and jax_array_in(x) is None]
    is_ours = all(
        isinstance(x, np.ndarray) and not any(x is y for y in outputs.values()) for x in others
    )
    if written := [name for name in ours if not is_ours or name not in read]:
        raise TypeError(
            f"`{written[0]}` is an array of JAX, and those are never written; leave it out, and "
            "use what the call returns"
        )
    return is_ours


def has_derivative(value: Any) -> bool:
    """Whether a value is a torch tensor that wants a gradient, or has a tangent."""
    if not (_has_torch() and isinstance(value, _torch.Tensor)):
        return False
    if _torch.is_grad_enabled() and value.requires_grad:
        return True
    forward_ad = _torch.autograd.forward_ad
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(value).tangent is not None


def refuse_derivatives(values: Iterable[object], call: str) -> None:
    """Raise as `torch.mm(out=)` does, if a call that has no derivative would drop one."""
    if any(has_derivative(value) for value in values):
        raise RuntimeError(
            f"{call} doesn't support automatic differentiation, but one of the arguments "
            "requires grad or has a tangent; detach it, or use torch.no_grad()"
        )
