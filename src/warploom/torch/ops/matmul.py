"""The ops of dense and grouped GEMMs: `warploom::matmul`, and `fused_matmul` for any outputs."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...kernels.fusion.program import ACCUM, RESULT
from ...operators import PerformanceControls, calls
from ...operators.arguments import ProductArguments
from ...operators.fusion.backward import derivative
from ...operators.fusion.stage import Stage
from ...operators.gemm_call import IDENTITY
from .. import stages
from ..direct import needs_no_dispatch
from ..epilogues import EPILOGUE, NO_EPILOGUE, dtype_name
from ..library import FusedOp, SingleResultOp, record, wants_gradient
from . import accumulation
from .elementwise import run_unfused, summed_to
from .gemms import (
    Controls,
    as_type,
    computed,
    empty_result,
    gemm_inputs,
    gradient_type,
    input_dtype,
    is_transposed,
    multiplications,
    performance_of,
    plain,
    shape_of_result,
    total,
    unread_factors,
    with_unit_stride,
)
from .saving import Accumulator, RecordedStage, differentiable

_INPUTS = "Tensor a, Tensor b, Tensor? offsets, int[]? controls"


class Matmul(SingleResultOp):
    """A dense GEMM, or with `offsets` a grouped one, through a packed epilogue that returns D.

    If `b` is a matrix, the groups divide K. With an epilogue or a vector, its derivatives are
    those of `FusedMatmul`.
    """

    schema = f"matmul({_INPUTS}, ScalarType? out_dtype, {EPILOGUE}) -> Tensor"

    @staticmethod
    def compute(a: Tensor, b: Tensor, offsets: Any, controls: Controls, *rest: Any) -> Tensor:
        return computed(*gemm_inputs(a, b, offsets), performance_of(a, controls), *rest)

    @staticmethod
    def new_result(a: Tensor, b: Tensor, offsets: Any, controls: Controls, *rest: Any) -> Tensor:
        return empty_result(*gemm_inputs(a, b, offsets), False, *rest)

    multiplications = staticmethod(multiplications)

    @staticmethod
    def as_fused(*args: Any) -> tuple[type[FusedOp], tuple[Any, ...]] | None:
        if args[5] == NO_EPILOGUE and args[0].dim() > 1 and args[1].dim() > 1:
            return None
        return FusedMatmul, _as_fused(*args)

    @staticmethod
    def unread(needed: Sequence[bool], *_: Any) -> Collection[int]:
        return unread_factors(needed)

    @classmethod
    def gradients(
        cls, gradient: Tensor, needed: Sequence[bool], *args: Any
    ) -> tuple[Tensor | None, ...]:
        return *gemm_gradients(gradient, needed, *args[:4]), *[None] * 5

    @classmethod
    def tangent(cls, tangents: Sequence[Tensor | None], *args: Any) -> Tensor:
        (a, b, offsets, controls), (of_a, of_b) = args[:4], tangents[:2]
        return total(
            None if of_a is None else plain(of_a, b, offsets, controls, torch.float32),
            None if of_b is None else plain(a, of_b, offsets, controls, torch.float32),
        )

    @classmethod
    def batched(cls, count: int, is_mapped: Sequence[bool], *args: Any) -> Tensor:
        if args[5] != NO_EPILOGUE:
            flags = [*is_mapped[:4], False, *is_mapped[4:]]
            return FusedMatmul.batched(count, flags, *_as_fused(*args))[0]
        if not _are_matrices(is_mapped, *args[:3]):
            return super().batched(count, is_mapped, *args)
        return cls.call(args[0].expand(count, -1, -1), *args[1:])


def _as_fused(*args: Any) -> tuple[Any, ...]:
    types = "" if args[4] is None else dtype_name(args[4])
    return *args[:4], None, types, *args[5:]


def _are_matrices(is_mapped: Sequence[bool], a: Tensor, b: Tensor, offsets: Any) -> bool:
    ranks = [3 if own else 2 for own in is_mapped[:2]]
    return offsets is None and [a.dim(), b.dim()] == ranks


def gemm_gradients(
    gradient: Tensor,
    needed: Sequence[bool],
    a: Any,
    b: Any,
    offsets: Tensor | None,
    controls: Controls,
    main_grad: Tensor | None = None,
) -> tuple[Tensor | None, Tensor | None]:
    """Return the gradients of `a` and `b`, each in its own major order, which saves a copy.

    Either may be `Unsaved` if the other needs none. That of `b` is added to any `main_grad`.
    """
    dtype = gradient_type(input_dtype(a, b))
    gradient = with_unit_stride(as_type(gradient, dtype))
    if offsets is not None and len(b.shape) == 2:
        of_a, of_b = _k_grouped_gradients(gradient, needed, a, b, offsets, controls)
        if main_grad is None or of_b is None:
            return of_a, of_b
        main_grad.add_(of_b)
        return of_a, None
    of_a = of_b = None
    if needed[0]:
        if offsets is None and is_transposed(a):
            of_a = plain(as_type(b, dtype), gradient.mT, None, controls).mT
        else:
            of_a = plain(gradient, as_type(b, dtype).mT, offsets, controls)
        of_a = of_a if of_a.shape == a.shape else summed_to(of_a, a.shape, dtype)
    if needed[1]:
        of_b = _gradient_of_b(as_type(a, dtype), b, offsets, controls, gradient, main_grad)
    return of_a, of_b


def _k_grouped_gradients(
    gradient: Tensor, needed: Sequence[bool], a: Any, b: Any, offsets: Tensor, controls: Controls
) -> tuple[Tensor | None, Tensor | None]:
    """Return the gradients of `a` and `b`. Each is a GEMM with groups of rows."""
    return (
        plain(b.to(gradient.dtype), gradient.mT, offsets, controls).T if needed[0] else None,
        plain(a.to(gradient.dtype).T, gradient, offsets, controls) if needed[1] else None,
    )


def _gradient_of_b(
    a: Tensor, b: Any, offsets: Any, controls: Controls, gradient: Tensor, main_grad: Tensor | None
) -> Tensor | None:
    is_turned = is_transposed(b if main_grad is None else main_grad)
    left, right = (gradient, a) if is_turned else (a, gradient)
    if gradient.dim() > 2 and (offsets is not None or len(b.shape) == 2):
        left, right = left.flatten(0, -2), right.flatten(0, -2)
    is_summed = offsets is None and gradient.shape[:-2] != b.shape[:-2] and len(b.shape) > 2
    if main_grad is not None and not is_summed:
        target = main_grad.mT if is_turned else main_grad
        accumulation.add_product(target, left.mT, right, offsets, controls)
        return None
    found = plain(left.mT, right, offsets, controls)
    found = found.mT if is_turned else found
    if main_grad is not None:
        main_grad.add_(summed_to(found, b.shape, main_grad.dtype))
        return None
    return summed_to(found, b.shape, found.dtype) if is_summed else found


class FusedMatmul(FusedOp):
    """A GEMM through a stage, whose outputs it returns. Reductions keep their modes, as 1.

    The gradient of `b` is added to any `main_grad`, which has its shape.
    """

    schema = f"fused_matmul({_INPUTS}, Tensor? main_grad, {stages.STAGE}) -> Tensor[]"

    @staticmethod
    def compute(a: Tensor, b: Tensor, offsets: Any, controls: Controls, *rest: Any) -> list[Tensor]:
        return _multiplied(a, b, offsets, controls, *stages.unpack(input_dtype(a, b), *rest[1:]))

    @staticmethod
    def new_result(a: Tensor, b: Tensor, offsets: Any, _: Controls, *rest: Any) -> list[Tensor]:
        stage, _values = stages.unpack(input_dtype(a, b), *rest[1:])
        return list(stages.new_outputs(stage, a, shape_of(stage, a, b, offsets), offsets).values())

    multiplications = staticmethod(multiplications)

    @classmethod
    def recorded(cls, *args: Any) -> Sequence[Tensor]:
        a, b, offsets, controls, main_grad, *packed = args
        if a.dim() == 1 or b.dim() == 1:
            return cls.unfused(*args)
        dtype = input_dtype(a, b)
        stage, values = stages.unpack(dtype, *packed)
        wanted = differentiable(values)
        if a.requires_grad or b.requires_grad:
            gradients = partial(gemm_gradients, controls=controls)
            node = shape_of_result(*gemm_inputs(a, b, offsets)), dtype, gradients, main_grad
            wanted[ACCUM] = record(Accumulator, a, b, offsets, node)
        plan = derivative(stage, (*wanted,), stages.precision(stage, dtype))
        run = partial(multiply, a, b, offsets, controls)
        call = run, plan, values, shape_of(stage, a, b, offsets), _row_offsets(b, offsets)
        outputs = record(RecordedStage, call, *wanted.values())
        return outputs[: len(stage.types)]  # type: ignore[no-any-return]

    @classmethod
    def unfused(cls, *args: Any) -> Sequence[Tensor]:
        a, b, offsets, controls, _, *packed = args
        shape = shape_of_result(*gemm_inputs(a, b, offsets))
        dtype = torch.float32 if input_dtype(a, b).is_floating_point else torch.int32
        left, right = a[None] if a.dim() == 1 else a, b[:, None] if b.dim() == 1 else b
        accum = plain(left, right, offsets, controls, dtype).view(shape)
        return run_unfused(
            *stages.unpack(input_dtype(a, b), *packed), accum, _row_offsets(b, offsets)
        )

    @classmethod
    def batched(cls, count: int, is_mapped: Sequence[bool], *args: Any) -> Any:
        (a, b, offsets, controls, _, *texts), tensors = args[:8], args[8:]
        stage, _ = stages.unpack(input_dtype(a, b), *args[5:])
        operands = stages.as_one_batch(stage, count, is_mapped[8:], tensors)
        if operands is None or not _are_matrices(is_mapped, a, b, offsets):
            return super().batched(count, is_mapped, *args)
        return cls.call(a.expand(count, -1, -1), b, None, controls, None, *texts, *operands)


def _row_offsets(b: Any, offsets: Tensor | None) -> Tensor | None:
    """Return a GEMM's offsets if they divide its rows. Groups along K are a batch of results."""
    return None if len(b.shape) == 2 else offsets


def shape_of(stage: Stage, a: Tensor, b: Tensor, offsets: Tensor | None) -> tuple[int, ...]:
    """Return the shape that D has, or would have, after a GEMM."""
    return shape_of_result(*gemm_inputs(a, b, offsets), stage.is_gated)


def multiply(
    a: Tensor,
    b: Tensor,
    offsets: Tensor | None,
    controls: Controls,
    stage: Stage,
    values: Mapping[str, Any],
) -> Sequence[Tensor]:
    """Return the outputs of a stage, as a GEMM's epilogue. `values` has at least its inputs."""
    inputs = {name: values[name] for name in stage.traced.inputs}
    arguments = (a, b, offsets, *inputs.values())
    if needs_no_dispatch(arguments) and not wants_gradient(arguments):
        return _multiplied(a, b, offsets, controls, stage, inputs)
    return FusedMatmul.call(a, b, offsets, controls, None, *stages.pack(stage, inputs))  # type: ignore[no-any-return]


def _multiplied(
    a: Tensor, b: Tensor, offsets: Any, controls: Controls, stage: Stage, inputs: dict[str, Any]
) -> list[Tensor]:
    kind, given = gemm_inputs(a, b, offsets)
    return computed_stage(kind, given, a, performance_of(a, controls), stage, inputs)


def computed_stage(
    kind: type[ProductArguments],
    given: dict[str, Any],
    like: Tensor,
    performance: PerformanceControls | None,
    stage: Stage,
    inputs: dict[str, Any],
    steps: tuple[Any, ...] = (),
    shape: Sequence[int] | None = None,
) -> list[Tensor]:
    """Return the outputs of a stage after any kind of GEMM, whose inputs are `given` by name.

    `shape` is that of D, if the caller knows it.
    """
    traced, factors, options = stage.traced, (*given.values(),), (performance, steps)
    if traced.outputs == (RESULT,):
        epilogue, dtype = None if traced == IDENTITY else traced, stage.types[0].dtype
        return [
            calls.compute(kind, factors, None, epilogue, inputs, getattr(torch, dtype), *options)
        ]
    shape = shape or shape_of_result(kind, given, stage.is_gated)
    outputs = stages.new_outputs(stage, like, shape, given.get("offsets"))
    operands = inputs | outputs
    calls.compute(kind, factors, operands.pop(RESULT, None), traced, operands, None, *options)
    return list(outputs.values())
