"""How a function of the vocabulary tells traced values from torch's tensors and NumPy's arrays."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ..utils.tensor import is_torch_tensor
from .expression import Expression, call


def is_traced(*values: Any) -> bool:
    """Whether any of some values is an `Expression`."""
    return Expression in map(type, values)


def apply(name: str, on_arrays: Callable[..., Any], *operands: Any) -> Any:
    """Apply a function that the kernel has, and that torch knows by the same name."""
    if is_traced(*operands):
        return call(name, *operands)
    if not any(map(is_torch_tensor, operands)):
        return on_arrays(*operands)
    torch = sys.modules["torch"]
    function = getattr(torch, name, None) or getattr(torch.nn.functional, name)
    device = next(filter(is_torch_tensor, operands)).device
    return function(*[torch.as_tensor(x, device=device) for x in operands])


def as_numpy(value: Any) -> Any:
    """Return a number or a tensor as a NumPy array. A torch tensor's floats become float64."""
    if not is_torch_tensor(value):
        return np.asarray(value)
    return (value.double() if value.is_floating_point() else value).numpy(force=True)


def like(array: Any, other: Any) -> Any:
    """Return a NumPy array as it is, or beside `other` if that is a torch tensor."""
    if not is_torch_tensor(other):
        return array
    return sys.modules["torch"].as_tensor(array, device=other.device)
