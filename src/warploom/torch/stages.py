"""A `Stage` as an op carries it: the types of its outputs as text, and then a packed epilogue."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from ..kernels.fusion.program import ACCUM, RESULT
from ..operators.fusion import serialisation
from ..operators.fusion.integers import input_bits, is_whole
from ..operators.fusion.serialisation import Operands
from ..operators.fusion.stage import OutputType, Stage, unused_name
from ..operators.fusion.traced import from_terms
from ..operators.results import result_type
from ..operators.utils.dtype import array_name, to_cutlass_type
from . import epilogues
from .epilogues import EPILOGUE, dtype_names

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
    """Return a stage, and its inputs by name. Default types are those of a product of `dtype`."""
    _, values = epilogues.unpack(text, numbers, tensors)
    integers = () if dtype.is_floating_point else tuple(input_bits(dtype_names(values)).items())
    return _stage(dtype, types, text, integers), values


@lru_cache(maxsize=1024)
def _stage(
    dtype: torch.dtype, types: str, text: str, integers: tuple[tuple[str, int], ...]
) -> Stage:
    traced = serialisation.from_text(text).traced
    bits, totals = dict(integers) | input_bits({ACCUM: "int32"}), dict(traced.reduced_modes)

    def default(name: str) -> str:
        if not dtype.is_floating_point and is_whole(traced.program, name, bits):
            return "int64" if name in totals else "int32"
        return "float32" if name in totals else floating_type(dtype)

    kinds = [
        OutputType(item.removesuffix(BY_GROUP) or default(name), item.endswith(BY_GROUP))
        for name, item in zip(traced.outputs, types.split(","), strict=True)
    ]
    # An output is a new tensor, even if it has the name of an input.
    taken = {*traced.inputs, *traced.outputs}
    names = [
        unused_name(x, taken) if x in traced.inputs and x != RESULT else x for x in traced.outputs
    ]
    return Stage(from_terms(traced.inputs, dict(zip(names, traced.terms))), tuple(kinds))


@lru_cache
def floating_type(dtype: torch.dtype) -> str:
    """Return the type in which a product of `dtype` has its fractions, by default."""
    return array_name(result_type(to_cutlass_type(dtype), True, None, {}))


@lru_cache(maxsize=1024)
def precision(stage: Stage, dtype: torch.dtype) -> str:
    """Return the type in which a product of `dtype` is saved: that of D, if it is wide enough."""
    found = dict(zip(stage.traced.outputs, stage.types)).get(RESULT)
    is_fit = found is not None and found.dtype in ("float16", "bfloat16", "float32")
    return found.dtype if found is not None and is_fit else floating_type(dtype)


def new_outputs(
    stage: Stage, like: Tensor, shape: Sequence[int], offsets: Tensor | None
) -> dict[str, Tensor]:
    """Return an empty tensor for each output of a stage, given the shape of D."""
    shapes = stage.output_shapes(shape, 1 if offsets is None else offsets.shape[0])
    return {
        name: like.new_empty(extents, dtype=getattr(torch, kind.dtype))
        for name, extents, kind in zip(stage.traced.outputs, shapes, stage.types)
    }


def as_one_batch(
    stage: Stage, count: int, is_mapped: Sequence[bool], tensors: Sequence[Tensor]
) -> list[Tensor] | None:
    """Return a stage's tensors with the mode of a `vmap` as their batch, if that means the same."""
    counts_from_end = all(dim and max(dim) < 0 for _, dim in stage.traced.reduced_modes)
    are_matrices = all(x.dim() - own <= 2 for x, own in zip(tensors, is_mapped))
    if stage.traced.program.depends_on_place or not (counts_from_end and are_matrices):
        return None
    return [
        x.reshape(count, *(1, 1, *x.shape[1:])[-2:]) if own else x
        for x, own in zip(tensors, is_mapped)
    ]
