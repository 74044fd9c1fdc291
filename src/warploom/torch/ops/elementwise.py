"""`warploom::elementwise`, which runs a stage with no GEMM, and the gradients of any stage.

Those are stages again, so derivatives of every order run in the same kernel.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor

from ...operators.auxiliary.elementwise import evaluate
from ...operators.fusion.backward import Derivative, derivative
from ...operators.fusion.gradients import StageRunner
from ...operators.fusion.stage import Stage
from .. import stages
from ..direct import needs_no_dispatch
from ..epilogues import dtype_name, tensor_names
from ..library import Op, wants_gradient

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
        moving = dict(zip(tensor_names(args[4]), tangents[_TENSORS_FROM:]))
        changes = _runner.tangents(plan, values, moving, like, shape, offsets)
        found: list[Tensor | None] = []
        for name, kind in zip(plan.forward.traced.outputs, plan.forward.types):
            if name in changes:
                found.append(changes[name])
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


class _Runner(StageRunner):
    dtype_name = staticmethod(dtype_name)

    def run(
        self,
        stage: Stage,
        values: Mapping[str, Any],
        like: Tensor,
        shape: Sequence[int],
        offsets: Tensor | None = None,
    ) -> Sequence[Tensor]:
        inputs = {name: values[name] for name in stage.traced.inputs}
        arguments = (like, offsets, *inputs.values())
        if needs_no_dispatch(arguments) and not wants_gradient(arguments):
            return _evaluated(stage, inputs, like, shape, offsets)
        return Elementwise.call(like, list(shape), offsets, *stages.pack(stage, inputs))  # type: ignore[no-any-return]

    def as_type(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        return x.to(dtype)

    def zeros(self, like: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        return like.new_zeros(shape, dtype=dtype)

    def spread_over_groups(self, rows: Tensor, offsets: Tensor) -> Tensor:
        places = torch.arange(rows.shape[-2], dtype=offsets.dtype, device=offsets.device)
        owners = torch.searchsorted(offsets.contiguous(), places, right=True)
        groups = torch.arange(offsets.shape[0], device=offsets.device)
        return torch.where((owners == groups[:, None])[..., None], rows, 0)


_runner = _Runner()
run, run_unfused = _runner.run, _runner.run_unfused
stage_gradients, summed_to = _runner.gradients, _runner.summed_to
