"""A `Stage` as an op carries it: the types of its outputs as text, and then a packed epilogue."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from ..operators import results
from ..operators.fusion import serialisation
from ..operators.fusion.integers import input_bits
from ..operators.fusion.serialisation import Operands
from ..operators.fusion.stage import OutputType, Stage
from ..operators.gemm_call import IDENTITY
from ..operators.utils.dtype import to_cutlass_type
from . import epilogues
from .epilogues import EPILOGUE, NO_EPILOGUE, dtype_names

#: The last arguments of an op that runs a stage. `types` has an item for each output, with commas
#: between: the name of its type, or nothing for the default, and perhaps `BY_GROUP`.
STAGE = f"str types, {EPILOGUE}"
BY_GROUP = " by group"


def pack(stage: Stage, values: Mapping[str, Any]) -> tuple[Any, ...]:
    """Return a stage's arguments, with its tensors one by one. `values` has at least its inputs."""
    inputs = [values[name] for name in stage.traced.inputs]
    numbers = [float(x) for x in inputs if not isinstance(x, Tensor)]
    tensors = [x for x in inputs if isinstance(x, Tensor)]
    kinds = tuple(zip(stage.traced.inputs, map(epilogues.kind_of, inputs)))
    return *_texts(stage, kinds), numbers, *tensors


@lru_cache(maxsize=1024)
def _texts(stage: Stage, operands: Operands) -> tuple[str, str]:
    types = [kind.dtype + (BY_GROUP if kind.by_group else "") for kind in stage.types]
    return ",".join(types), serialisation.to_text(stage.traced, operands)


def unpack(
    dtype: torch.dtype, types: str, text: str, numbers: Sequence[float], *tensors: Tensor
) -> tuple[Stage, dict[str, Any]]:
    """Return a stage, and its inputs by name. Default types are those of a GEMM of `dtype`.

    With no epilogue, the stage stores the accumulator as D.
    """
    _, values = epilogues.unpack(text, numbers, tensors)
    integers = () if dtype.is_floating_point else tuple(input_bits(dtype_names(values)).items())
    return _stage(dtype, types, text, integers), values


@lru_cache(maxsize=1024)
def _stage(
    dtype: torch.dtype, types: str, text: str, integers: tuple[tuple[str, int], ...]
) -> Stage:
    traced = IDENTITY if text == NO_EPILOGUE else serialisation.from_text(text).traced
    asked = [OutputType(x.removesuffix(BY_GROUP), x.endswith(BY_GROUP)) for x in types.split(",")]
    return results.typed_stage(traced, asked, to_cutlass_type(dtype), dict(integers))


@lru_cache
def floating_type(dtype: torch.dtype) -> str:
    """Return the default type of a floating-point result of a GEMM of `dtype`."""
    return results.floating_type(to_cutlass_type(dtype))


@lru_cache(maxsize=1024)
def precision(stage: Stage, dtype: torch.dtype) -> str:
    """Return the type in which the accumulator of a GEMM of `dtype` is saved."""
    return results.saved_type(stage, to_cutlass_type(dtype))


def new_outputs(
    stage: Stage, like: Tensor, shape: Sequence[int], offsets: Tensor | None
) -> dict[str, Tensor]:
    """Return an empty tensor for each output of a stage, given the shape of D."""
    shapes = stage.output_shapes(shape, 1 if offsets is None else offsets.shape[0])
    outputs = {}
    for name, extents, kind in zip(stage.traced.outputs, shapes, stage.types):
        dtype = getattr(torch, kind.dtype)
        if name in stage.scale_outputs:  # A GEMM loads those of many rows at once.
            outputs[name] = like.new_empty((extents[-1], *extents[:-1]), dtype=dtype).movedim(0, -1)
        else:
            outputs[name] = like.new_empty(extents, dtype=dtype)
    return outputs


def as_one_batch(
    stage: Stage, count: int, is_mapped: Sequence[bool], tensors: Sequence[Tensor]
) -> list[Tensor] | None:
    """Return a stage's tensors with the mode of a `vmap` as their batch, if that means the same."""
    are_matrices = all(x.dim() <= (3 if own else 2) for x, own in zip(tensors, is_mapped))
    if not (stage.takes_more_batch_modes and are_matrices):
        return None
    return [
        x.reshape(count, *(1, 1, *x.shape[1:])[-2:]) if own else x
        for x, own in zip(tensors, is_mapped)
    ]
