"""Checks and reshapes the arguments of the functions and the ops. Dynamo traces all of this."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..operators.utils.dtype import array_name, to_cutlass_type

#: The types of activations and weights that are not quantised.
FLOATS = torch.bfloat16, torch.float16, torch.float32


def check_tensors(**given: Any) -> None:
    """Raise a TypeError that names the first argument that is not a torch tensor."""
    for name, value in given.items():
        if not isinstance(value, Tensor):
            raise not_a_tensor(name, value)


def not_a_tensor(name: str, value: Any) -> TypeError:
    """Return the error of an argument that must be a torch tensor."""
    return TypeError(f"`{name}` must be a torch tensor, not {type(value).__name__}")


def check_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    """Raise unless the shapes are those of a linear layer, and any bias is a tensor."""
    if x.dim() != 2 or weight.dim() != 2 or x.shape[1] != weight.shape[1]:
        raise ValueError(
            f"`x` must be (M, K), `weight` (N, K), not {tuple(x.shape)} and {tuple(weight.shape)}"
        )
    if bias is None:
        return
    if not isinstance(bias, Tensor):
        raise not_a_tensor("bias", bias)
    if bias.shape != weight.shape[:1]:
        raise ValueError(f"`bias` must have shape ({weight.shape[0]},), not {tuple(bias.shape)}")


def has_dtensor(*values: Any) -> bool:
    """Whether any of some values is a `DTensor`. That class is slow to import."""
    for x in values:  # noqa: SIM110  A generator would cost a call for each value.
        if isinstance(x, Tensor) and hasattr(x, "device_mesh"):
            return True
    return False


def as_torch_dtype(dtype: Any) -> torch.dtype | None:
    """Return torch's type for one of torch, NumPy or warploom. None stays None."""
    if dtype is None or isinstance(dtype, torch.dtype):
        return dtype
    return getattr(torch, array_name(to_cutlass_type(dtype)))


def as_rows(x: Tensor) -> Tensor:
    """Return a tensor as a matrix, whose columns are its last mode."""
    return x if x.dim() == 2 else x.flatten(0, -2) if x.dim() > 1 else x[None]


def by_rows(name: str, operand: Any, x: Tensor) -> Any:
    """Return an operand that broadcasts over the leading modes of `x`, with those folded."""
    if not isinstance(operand, Tensor) or operand.dim() < 2:
        return operand
    *leading, columns = operand.shape
    if all(extent == 1 for extent in leading):
        return operand.reshape(columns)
    pairs = zip(reversed(leading), reversed(x.shape[:-1]))
    if len(leading) >= x.dim() or any(own != 1 and own != whole for own, whole in pairs):
        raise ValueError(
            f"the activation's `{name}` has shape {tuple(operand.shape)}, which does not "
            f"broadcast over the leading modes of `x`, {tuple(x.shape[:-1])}"
        )
    return operand if x.dim() == 2 else operand.expand(*x.shape[:-1], columns).flatten(0, -2)
