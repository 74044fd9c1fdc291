"""Whether PyTorch has to see a call: to record a gradient, or for a transform, mode or compiler."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from functools import cache


def is_seen_by_torch(values: Iterable[object]) -> bool:
    """Whether a call on some arguments must go through torch's dispatcher to be right."""
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    if torch.compiler.is_dynamo_compiling():
        return any(isinstance(value, torch.Tensor) for value in values)
    return _test()(values)


@cache
def _test() -> Callable[[Iterable[object]], bool]:
    """Every warm call asks this, so all that it needs of torch is looked up once."""
    torch = sys.modules["torch"]
    tensor, parameter, forward_ad = torch.Tensor, torch.nn.Parameter, torch.autograd.forward_ad
    is_grad_enabled, count_modes = torch.is_grad_enabled, torch._C._len_torch_dispatch_stack
    is_transformed, is_traced = torch._C._are_functorch_transforms_active, torch._C._is_tracing

    def test(values: Iterable[object]) -> bool:
        if count_modes() or is_transformed() or is_traced() or forward_ad._current_level >= 0:
            return any(isinstance(value, tensor) for value in values)
        wants_gradients = is_grad_enabled()
        for value in values:
            cls = type(value)
            if cls is tensor or cls is parameter:
                if value.is_meta or (wants_gradients and value.requires_grad):  # type: ignore[attr-defined]
                    return True
            elif issubclass(cls, tensor):
                return True
        return False

    return test
