"""Takes an epilogue's derivatives, which are programs, through torch's elementwise operations.

Being made of those, they can be differentiated again, batched and compiled.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..kernels.fusion.program import ACCUM, RESULT, Node, Program
from ..operators.fusion import derivatives
from ..operators.fusion.derivatives import gradient_name, tangent_name
from ..operators.fusion.integers import input_bits, with_exact_integers

_DTYPES = {"Float32": torch.float32, "Int32": torch.int32, "Int64": torch.int64}
_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "gelu": torch.nn.functional.gelu,
    "gelu_tanh": partial(torch.nn.functional.gelu, approximate="tanh"),
    "silu": torch.nn.functional.silu,
}


def dtype_names(operands: Mapping[str, Any]) -> dict[str, str | int | float]:
    """Return each tensor's type by name, and each number as it is."""
    return {
        name: str(x.dtype).removeprefix("torch.") if isinstance(x, Tensor) else x
        for name, x in operands.items()
    }


class Differentiation:
    """The derivatives of one call's epilogue.

    `accumulator` computes the product again, and is called only if a derivative reads it.
    """

    def __init__(
        self,
        written: Program,
        operands: Mapping[str, Any],
        accumulator: Callable[[], Tensor],
        shape: torch.Size,
        offsets: Tensor | None,
    ) -> None:
        self._written, self._operands, self._accumulator = written, operands, accumulator
        self._shape = shape
        self._groups = self._is_in_group = None
        if offsets is not None:
            rows = torch.arange(shape[-2], dtype=offsets.dtype, device=offsets.device)
            groups = torch.searchsorted(offsets.contiguous(), rows, right=True)
            self._is_in_group = (groups < offsets.shape[0])[:, None]
            self._groups = groups.clamp(max=offsets.shape[0] - 1)

    def gradients(self, gradient: Tensor, names: list[str]) -> dict[str, Tensor]:
        """Return the FP32 gradients of some inputs, of which `accum` may be one."""
        program = derivatives.backward(self._written, tuple(names))
        values = self._run(program, {gradient_name(RESULT): gradient})
        gradients = {}
        for name in names:
            parts = {
                o.half: x for o, x in zip(program.outputs, values) if o.name == gradient_name(name)
            }
            gradients[name] = self._gathered(name, parts, gradient)
        return gradients

    def tangent(self, tangents: Mapping[str, Tensor]) -> Tensor:
        """Return the FP32 tangent of D, given those of some inputs."""
        program = derivatives.forward(self._written, tuple(tangents))
        (value,) = self._run(program, {tangent_name(name): x for name, x in tangents.items()})
        return value

    def _run(self, program: Program, more: Mapping[str, Tensor]) -> list[Tensor]:
        inputs, like = {**self._operands, **more}, next(iter(more.values()))
        if any(node.function == "input" and node.name == ACCUM for node in program.nodes):
            inputs[ACCUM] = self._accumulator()
        program = with_exact_integers(program, input_bits(dtype_names(inputs)), ())
        values: list[Tensor] = []
        for node in program.nodes:
            dtype = _DTYPES[node.dtype]
            if node.operands:
                value = _apply(node.function, [values[x] for x in node.operands], dtype)
            else:
                value = self._leaf(node, inputs, like.device)
            values.append(value.to(dtype))
        return [
            self._masked(values[o.node].float(), 0).expand(self._shape) for o in program.outputs
        ]

    def _leaf(self, node: Node, inputs: Mapping[str, Any], device: torch.device) -> Tensor:
        dtype = _DTYPES[node.dtype]
        value = float.fromhex(node.name) if node.function == "constant" else inputs[node.name]
        if not isinstance(value, Tensor):
            wide = torch.float64 if isinstance(value, float) else torch.int64
            return torch.full((), value, dtype=wide, device=device)
        if self._is_by_group(value):
            value = value.reshape(value.shape[-3:])[self._places(value)]
        value = value.reshape(value.shape[-len(self._shape) :]).to(dtype)
        if node.half is not None and _has_columns(value):
            value = value.chunk(2, -1)[node.half]
        # If this is differentiated again, a pole in a row of no group must not leak.
        return self._masked(value, 1) if torch.is_grad_enabled() else value

    def _gathered(self, name: str, parts: dict[int | None, Tensor], gradient: Tensor) -> Tensor:
        """Join the halves of an input's gradient, and sum it over where the input is broadcast."""
        zeros = gradient.new_zeros((), dtype=torch.float32).expand(self._shape)
        tensor = self._operands.get(name)
        nodes = self._written.nodes
        is_halved = any(node.name == name and node.half is not None for node in nodes)
        if is_halved and (tensor is None or _has_columns(tensor)):
            whole = torch.cat([parts.get(0, zeros), parts.get(1, zeros)], -1)
        else:
            first, *others = parts.values() or [zeros]
            whole = sum(others, first)
        if tensor is None:
            return whole
        if self._is_by_group(tensor):
            rows = whole.reshape(whole.shape[-2:]).sum_to_size(self._shape[-2], tensor.shape[-1])
            totals = whole.new_zeros(tensor.shape[-3:])
            return totals.index_put(self._places(tensor), rows, accumulate=True).view(tensor.shape)
        return whole.sum_to_size(tensor.shape[-len(self._shape) :]).reshape(tensor.shape)

    def _is_by_group(self, tensor: Tensor) -> bool:
        return self._groups is not None and tensor.dim() >= 3 and tensor.shape[-3] > 1

    def _places(self, tensor: Tensor) -> tuple[Tensor, Tensor]:
        """Where each row of the result has its values, in a tensor with a matrix a group."""
        groups = self._groups
        assert groups is not None
        if tensor.shape[-2] == 1:
            return groups, torch.zeros_like(groups)
        return groups, torch.arange(groups.shape[0], device=groups.device)

    def _masked(self, value: Tensor, other: int) -> Tensor:
        return value if self._is_in_group is None else torch.where(self._is_in_group, value, other)


def _has_columns(tensor: Tensor) -> bool:
    return bool(tensor.dim() > 0 and tensor.shape[-1] != 1)


def _apply(function: str, operands: list[Tensor], dtype: torch.dtype) -> Tensor:
    if function == "where":
        condition, *choices = operands
        return torch.where(condition != 0, *[x.to(dtype) for x in choices])
    return (_FUNCTIONS.get(function) or getattr(torch, function))(*[x.to(dtype) for x in operands])
