"""`warploom::elementwise`, which runs a stage with no product, and the gradients of any stage.

Those are stages again, so derivatives of every order run in the same kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache
from math import prod
from typing import Any, TypeAlias

import torch
from torch import Tensor

from ...kernels.fusion.program import ACCUM
from ...operators.elementwise import evaluate
from ...operators.fusion.backward import Derivative, Wanted, derivative
from ...operators.fusion.expression import parameter, term, term_of
from ...operators.fusion.stage import OutputType, Stage
from .. import stages
from ..direct import needs_no_dispatch
from ..epilogues import dtype_name, tensor_names
from ..library import Op, Unsaved, wants_gradient

#: Runs a stage as the epilogue of some GEMM, on values by name, and returns its outputs in order.
Multiply: TypeAlias = Callable[[Stage, Mapping[str, Any]], Sequence[Tensor]]

_TENSORS_FROM = 6


class Elementwise(Op):
    """A stage over `shape`, which is that of D. `like` only says where its outputs are."""

    schema = (
        f"elementwise(Tensor like, SymInt[] shape, Tensor? offsets, {stages.STAGE}) -> Tensor[]"
    )

    @staticmethod
    def compute(like: Tensor, shape: Sequence[int], offsets: Any, *packed: Any) -> list[Tensor]:
        return _evaluated(*stages.unpack(torch.float32, *packed), like, shape, offsets)

    @staticmethod
    def new_result(like: Tensor, shape: Sequence[int], offsets: Any, *packed: Any) -> list[Tensor]:
        stage, _ = stages.unpack(torch.float32, *packed)
        return list(stages.new_outputs(stage, like, shape, offsets).values())

    @staticmethod
    def multiplications(*_: Any) -> int:
        return 0

    @staticmethod
    def unread(needed: Sequence[bool], *args: Any) -> Collection[int]:
        reads = _derivative(needed, args)[0].reads
        names = enumerate(tensor_names(args[4]), _TENSORS_FROM)
        return 0, *[at for at, name in names if name not in reads]

    @classmethod
    def gradients(
        cls, gradient: Sequence[Tensor | None], needed: Sequence[bool], *args: Any
    ) -> tuple[Tensor | None, ...]:
        plan, values = _derivative(needed, args)
        given = dict(zip(plan.forward.traced.outputs, gradient))
        wanted = {name: values[name] for name in plan.names}
        found = stage_gradients(plan, values, given, wanted, *args[1:3])
        return *[None] * _TENSORS_FROM, *map(found.get, tensor_names(args[4]))

    @classmethod
    def tangent(cls, tangents: Sequence[Tensor | None], *args: Any) -> list[Tensor | None]:
        like, shape, offsets = args[:3]
        plan, values = _derivative([x is not None for x in tangents], args)
        programs, incoming = plan.tangent
        moving = dict(zip(tensor_names(args[4]), tangents[_TENSORS_FROM:]))
        values |= {own: moving[name] for name, own in incoming.items()}
        for stage in programs.stages:
            values.update(zip(stage.traced.outputs, run(stage, values, like, shape, offsets)))
        found: list[Tensor | None] = []
        for name, kind in zip(plan.forward.traced.outputs, plan.forward.types):
            if name in programs.found:
                found.append(values[programs.found[name]])
            else:
                found.append(like.new_zeros(()) if "float" in kind.dtype else None)
        return found

    @classmethod
    def batched(cls, count: int, is_mapped: Sequence[bool], *args: Any) -> Any:
        (like, shape, offsets, *texts), tensors = args[:_TENSORS_FROM], args[_TENSORS_FROM:]
        stage, _ = stages.unpack(torch.float32, *args[3:])
        operands = stages.as_one_batch(stage, count, is_mapped[_TENSORS_FROM:], tensors)
        if operands is None or offsets is not None or len(shape) != 2:
            return super().batched(count, is_mapped, *args)
        return cls.call(like, [count, *shape], None, *texts, *operands)


def _derivative(needed: Sequence[bool], args: Sequence[Any]) -> tuple[Derivative, dict[str, Any]]:
    stage, values = stages.unpack(torch.float32, *args[3:])
    names = [name for name, own in zip(tensor_names(args[4]), needed[_TENSORS_FROM:]) if own]
    return derivative(stage, tuple(names)), values


def _evaluated(
    stage: Stage, inputs: Mapping[str, Any], like: Tensor, shape: Sequence[int], offsets: Any
) -> list[Tensor]:
    if len(shape) > 3:
        inputs = {name: _with_one_batch_stride(x, shape) for name, x in inputs.items()}
    outputs = stages.new_outputs(stage, like, shape, offsets)
    evaluate(stage.traced, shape, {**inputs, **outputs}, offsets)
    return list(outputs.values())


def _with_one_batch_stride(x: Any, shape: Sequence[int]) -> Any:
    """The kernel has one mode for the batch, where a GEMM may have folded some of it into M."""
    if not isinstance(x, Tensor) or prod(x.shape[:-2]) == 1:
        return x
    matrix = x.shape[-2:]
    return (
        x.reshape(x.shape[-len(shape) :])
        .expand(*shape[:-2], *matrix)
        .flatten(0, -3)
        .view(*shape[:-2], *matrix)
    )


def run(
    stage: Stage,
    values: Mapping[str, Any],
    like: Tensor,
    shape: Sequence[int],
    offsets: Tensor | None = None,
) -> Sequence[Tensor]:
    """Return the outputs of a stage with no product. `values` has at least its inputs."""
    inputs = {name: values[name] for name in stage.traced.inputs}
    arguments = (like, offsets, *inputs.values())
    if needs_no_dispatch(arguments) and not wants_gradient(arguments):
        return _evaluated(stage, inputs, like, shape, offsets)
    return Elementwise.call(like, list(shape), offsets, *stages.pack(stage, inputs))  # type: ignore[no-any-return]


def run_on_product(
    stage: Stage, values: Mapping[str, Any], product: Tensor, offsets: Tensor | None = None
) -> Sequence[Tensor]:
    """Return the outputs of an epilogue whose `accum` is a tensor. It has every derivative."""
    *rows, columns = (1, 1, *product.shape)[-max(product.dim(), 2) :]
    shape = *rows, columns // 2 if stage.is_gated else columns
    unfused, name = stage.without_product(product.dim())
    found = run(unfused, {**values, name: product}, product, shape, offsets)
    return found if product.dim() > 1 else [x.view(x.shape[2 - product.dim() :]) for x in found]


def stage_gradients(
    plan: Derivative,
    values: Mapping[str, Any],
    given: Mapping[str, Tensor | None],
    wanted: Mapping[str, Tensor | Unsaved],
    shape: Sequence[int],
    offsets: Tensor | None,
    multiply: Multiply | None = None,
    stores_result: bool = False,
) -> dict[str, Tensor]:
    """Return the gradients of some inputs of a stage, each with the shape and the type `wanted`.

    `values` has what the plan reads, and `given` the gradients of the outputs. With `multiply`,
    the gradient of D is the product of that GEMM, and `given` has any tensor in its place. Under
    "D", `stores_result` returns D too, which is computed again.
    """
    gradients = {name: x for name, x in given.items() if x is not None}
    like, is_grouped = next(iter(gradients.values())), offsets is not None
    asked = tuple([_wanted(name, x, shape, is_grouped) for name, x in wanted.items()])
    programs = plan.backward((*gradients,), asked, is_grouped, multiply is not None, stores_result)
    values = {**values, **{plan.gradient_name(name): x for name, x in gradients.items()}}
    for stage in programs.stages:
        if multiply is not None and stage.traced.program.reads_accumulator:
            outputs = multiply(stage, values)
        else:
            outputs = run(stage, values, like, shape, offsets)
        values.update(zip(stage.traced.outputs, outputs))
    found = {name: values[own] for name, own in programs.found.items()}
    for (name, _, kind), tensor in zip(asked, wanted.values()):
        if name not in found:
            found[name] = like.new_zeros(tensor.shape, dtype=tensor.dtype)
        elif found[name].shape != tensor.shape or found[name].dtype != tensor.dtype:
            if offsets is not None and _has_groups(tensor) and not kind.by_group:
                found[name] = _spread_over_groups(found[name], offsets)
            found[name] = summed_to(found[name], tensor.shape, tensor.dtype)
    return found


def _wanted(name: str, tensor: Tensor | Unsaved, shape: Sequence[int], is_grouped: bool) -> Wanted:
    """Say how a kernel sums an input's gradient. It can't sum over the batch alone."""
    if name == ACCUM:
        return Wanted(name, (), OutputType(dtype_name(tensor.dtype)))
    extents = (*[1] * len(shape), *tensor.shape)[-len(shape) :]
    dim = tuple([mode for mode in (-2, -1) if extents[mode] == 1 and shape[mode] != 1])
    is_partial = not is_grouped and prod(extents[:-2]) != prod(shape[:-2])
    if is_partial and dim and prod(extents[:-2]) == 1:
        dim, is_partial = tuple(range(-len(shape), -2)) + dim, False
    dtype = "float32" if is_partial else dtype_name(tensor.dtype)
    return Wanted(name, dim, OutputType(dtype, is_grouped and _has_groups(tensor) and -2 in dim))


def _has_groups(tensor: Tensor | Unsaved) -> bool:
    return len(tensor.shape) >= 3 and tensor.shape[-3] > 1


def _spread_over_groups(rows: Tensor, offsets: Tensor) -> Tensor:
    """Return a matrix for each group, which has that group's rows and is zero elsewhere."""
    places = torch.arange(rows.shape[-2], dtype=offsets.dtype, device=offsets.device)
    owners = torch.searchsorted(offsets.contiguous(), places, right=True)
    groups = torch.arange(offsets.shape[0], device=offsets.device)
    return torch.where((owners == groups[:, None])[..., None], rows, 0)


def summed_to(x: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Return a tensor as `dtype`, summed in FP32 over the modes in which `shape` is broadcast."""
    extents = (*[1] * x.dim(), *shape)[-x.dim() :]
    modes = [mode for mode in range(x.dim()) if extents[mode] != x.shape[mode]]
    for mode in modes:
        apart = [prod(x.shape[:mode]), x.shape[mode], prod(x.shape[mode + 1 :])]
        stage = _sum_of_rows(dtype_name(dtype) if mode == modes[-1] else "float32")
        (total,) = run(stage, {"x": x.reshape(apart)}, x, apart)
        x = total.view(*x.shape[:mode], 1, *x.shape[mode + 1 :])
    return x.reshape(shape).to(dtype)


@lru_cache
def _sum_of_rows(dtype: str) -> Stage:
    total = term("sum", (term_of(parameter("x")),), ((-2,), True))
    return Stage.of({"total": (total, OutputType(dtype))})
