"""Epilogues as a custom op can carry them: a name, some tensors and some numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ..operators import EpilogueArguments
from ..operators.fusion.arguments import look_up
from ..operators.fusion.tracing import function_of, with_vocabulary
from ..operators.metadata import EpilogueMetadata

_NO_EPILOGUE = ""


class _Registered(NamedTuple):
    function: Any
    tensor_names: tuple[str, ...]
    number_names: tuple[str, ...]
    is_gated: bool

    def operands(self, tensors: Sequence[Any], numbers: Sequence[float]) -> dict[str, Any]:
        return dict(
            zip((*self.tensor_names, *self.number_names), (*tensors, *numbers), strict=True)
        )


_registered: dict[str, _Registered] = {}


def pack(epilogue: Any, operands: dict[str, Any]) -> tuple[str, list[Any], list[float]]:
    """Return the arguments of an op that stand for an epilogue and its operands."""
    if epilogue is None:
        if operands:
            raise TypeError(f"`{next(iter(operands))}` is given, but no epilogue is, to take it")
        return _NO_EPILOGUE, [], []
    tensors = {name: x for name, x in operands.items() if isinstance(x, torch.Tensor)}
    numbers = {name: float(x) for name, x in operands.items() if name not in tensors}
    if torch.compiler.is_compiling() and _has_own_values(epilogue):
        raise ValueError(
            "under torch.compile, an epilogue can have no closure and no defaults, since the "
            "compiler would not see them change; pass those values as operands"
        )
    name = _register(epilogue, tuple(tensors), tuple(numbers))
    return name, list(tensors.values()), list(numbers.values())


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _has_own_values(epilogue: Any) -> bool:
    """The compiler tells functions apart only by their code."""
    parts = "__closure__", "__defaults__", "__kwdefaults__"
    return any(getattr(epilogue, part, None) for part in parts)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _register(epilogue: Any, tensor_names: tuple[str, ...], number_names: tuple[str, ...]) -> str:
    """The name tells what is computed, so the compiler's caches can't confuse two epilogues."""
    stand_ins = dict.fromkeys((*tensor_names, *number_names), 0.0)
    if extra := set(look_up(epilogue).traced.outputs) - {"D"}:
        raise ValueError(
            f"an op's epilogue returns only `D`; for `{min(extra)}`, use warploom.matmul"
        )
    metadata = EpilogueMetadata(EpilogueArguments.without_result(epilogue, stand_ins))
    name = f"{metadata.name}({','.join(tensor_names)};{','.join(number_names)})"
    _registered[name] = _Registered(epilogue, tensor_names, number_names, metadata.is_gated)
    return name


def _find(name: str) -> _Registered:
    if name not in _registered:
        raise ValueError(f"the epilogue {name} has not been used in this process")
    return _registered[name]


def is_gated(name: str) -> bool:
    """Whether a packed epilogue halves the result."""
    return name != _NO_EPILOGUE and _find(name).is_gated


def unpack(name: str, tensors: Sequence[Any], numbers: Sequence[float]) -> dict[str, Any]:
    """Return the keywords that give a one-line call the epilogue."""
    if name == _NO_EPILOGUE:
        return {}
    found = _find(name)
    return {"epilogue": found.function, **found.operands(tensors, numbers)}


def gradients(
    name: str,
    sums: Any,
    tensors: Sequence[Any],
    numbers: Sequence[float],
    gradient: Any,
    groups: Any = None,
) -> tuple[Any, list[Any]]:
    """Return the gradients of the FP32 `sums` and of `tensors`, by running the epilogue in torch.

    `groups` has the group of each row of a grouped product.
    """
    found = _find(name)
    function, _ = with_vocabulary(function_of(found.function))

    def broadcast(tensor: Any) -> Any:
        if groups is not None and tensor.dim() == 3 and tensor.shape[0] > 1:
            rows = torch.arange(len(groups), device=groups.device) if tensor.shape[1] > 1 else 0
            return tensor[groups, rows]
        is_column = tensor.dim() == 1 and len(tensor) not in (1, sums.shape[-1], gradient.shape[-1])
        return tensor[:, None] if is_column else tensor

    def result(sums: Any, *tensors: Any) -> Any:
        value = function(sums, **found.operands([broadcast(x) for x in tensors], numbers))
        value = value["D"] if isinstance(value, dict) else value
        value = value[0] if isinstance(value, tuple | list) else value
        return value.broadcast_to(torch.broadcast_shapes(value.shape, gradient.shape)).reshape(
            gradient.shape
        )

    _, pull_back = torch.func.vjp(result, sums, *[tensor.float() for tensor in tensors])
    of_sums, *of_tensors = pull_back(gradient.float())
    return of_sums, [
        own.to(x.dtype) if x.is_floating_point() else None for own, x in zip(of_tensors, tensors)
    ]
