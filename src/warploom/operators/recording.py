"""Whether PyTorch has to see a call: to record a gradient, or for a transform, mode or compiler."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any


def is_compiling() -> bool:
    """Whether Dynamo is tracing the caller."""
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_dynamo_compiling()


def is_seen_by_torch(values: Sequence[object]) -> bool:
    """Whether a call on some arguments must go through torch's dispatcher to be right."""
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    if torch.compiler.is_dynamo_compiling():
        return any(isinstance(value, torch.Tensor) for value in values)
    return _test()(values)


def has_derivative(value: object) -> bool:
    """Whether a value is a torch tensor that wants a gradient, or has a tangent."""
    torch = sys.modules["torch"]
    if not isinstance(value, torch.Tensor):
        return False
    if torch.is_grad_enabled() and value.requires_grad:
        return True
    forward_ad = torch.autograd.forward_ad
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(value).tangent is not None


def refuse_derivatives(values: Iterable[object], call: str) -> None:
    """Raise as `torch.mm(out=)` does, if a call that has no derivative would drop one."""
    if any(has_derivative(value) for value in values):
        raise RuntimeError(
            f"{call} doesn't support automatic differentiation, but one of the arguments "
            "requires grad or has a tangent; detach it, or use torch.no_grad()"
        )


@cache
def _test() -> Callable[[Sequence[object]], bool]:
    """Every warm call asks this, so all that it needs of torch is looked up once."""
    torch = sys.modules["torch"]
    tensor, parameter, forward_ad = torch.Tensor, torch.nn.Parameter, torch.autograd.forward_ad
    is_grad_enabled, count_modes = torch.is_grad_enabled, torch._C._len_torch_dispatch_stack
    is_transformed, is_traced = torch._C._are_functorch_transforms_active, torch._C._is_tracing

    plain = {tensor, parameter}

    def is_plain_class(cls: Any) -> bool:
        """Many libraries derive from `Parameter` only to add attributes."""
        has_functions = cls.__torch_function__ is not parameter.__torch_function__
        return not has_functions and cls.__torch_dispatch__ is tensor.__torch_dispatch__

    def test(values: Sequence[object]) -> bool:
        if count_modes() or is_transformed() or is_traced() or forward_ad._current_level >= 0:
            return any(isinstance(value, tensor) for value in values)
        wants_gradients = is_grad_enabled()
        for value in values:
            if type(value) in plain:
                if value.is_meta or (wants_gradients and value.requires_grad):  # type: ignore[attr-defined]
                    return True
            elif isinstance(value, tensor):
                if not is_plain_class(type(value)):
                    return True
                plain.add(type(value))
                return test(values)
        return False

    return test
