"""`warploom::mlp`: two products, between which no elementwise kernel runs in either direction."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...kernels.fusion.program import RESULT
from ...operators.fusion.backward import derivative
from ...operators.fusion.stage import Stage
from .. import stages
from ..epilogues import EPILOGUE, dtype_name
from ..library import FusedOp, Unsaved
from . import accumulation
from .matmul import FusedMatmul, differentiable_inputs, multiply, product_gradients, shape_of
from .products import gradient_type, plain, with_unit_stride
from .saving import SavedStage


class Mlp(FusedOp):
    """`epilogue(x @ w_in.T) @ w_out.T`, for matrices. Each weight may have a `main_grad`."""

    schema = (
        "mlp(Tensor x, Tensor w_in, Tensor w_out, Tensor? main_grad_in, Tensor? main_grad_out, "
        f"{EPILOGUE}) -> Tensor"
    )

    @staticmethod
    def compute(x: Tensor, w_in: Tensor, w_out: Tensor, *rest: Any) -> Tensor:
        (hidden,) = multiply(x, w_in.T, None, None, *_activation(x, w_in, w_out, *rest))
        return plain(hidden, w_out.T, None, None)

    @staticmethod
    def new_result(x: Tensor, w_in: Tensor, w_out: Tensor, *rest: Any) -> Tensor:
        _activation(x, w_in, w_out, *rest)
        dtype = getattr(torch, stages.floating_type(w_out.dtype))
        return x.new_empty((x.shape[0], w_out.shape[0]), dtype=dtype)

    @staticmethod
    def multiplications(x: Tensor, w_in: Tensor, w_out: Tensor, *_: Any) -> int:
        return x.shape[0] * (w_in.numel() + w_out.numel())  # type: ignore[no-any-return]

    @classmethod
    def recorded(cls, *args: Any) -> Tensor:
        x, w_in, w_out, main_grad_in, main_grad_out = args[:5]
        stage, values = _activation(*args)
        turned = None if main_grad_in is None else main_grad_in.T
        b = w_in.T
        wanted = differentiable_inputs(values, x, b, None, None, turned)
        plan = derivative(stage, (*wanted,), stages.precision(stage, x.dtype))
        return _Layers.apply((x, b, plan, values, main_grad_out), w_out, *wanted.values())[0]

    @classmethod
    def unfused(cls, *args: Any) -> Tensor:
        x, w_in, w_out = args[:3]
        packed = stages.pack(*_activation(*args))
        (hidden,) = FusedMatmul.call(x, w_in.T, None, None, None, *packed)
        return plain(hidden, w_out.T, None, None)

    @classmethod
    def under_transform(cls, *args: Any) -> Tensor:
        return cls.unfused(*args)


def _activation(x: Tensor, w_in: Tensor, w_out: Tensor, *rest: Any) -> tuple[Stage, dict[str, Any]]:
    """Check the op's arguments, and return the first product's stage, and that one's inputs."""
    stage, values = stages.unpack(x.dtype, dtype_name(w_out.dtype), *rest[2:])
    halves = 2 if stage.traced.program.is_gated else 1
    are_matrices = x.dim() == w_in.dim() == w_out.dim() == 2
    if not are_matrices or w_in.shape != (halves * w_out.shape[1], x.shape[1]):
        inner = "2 * inner" if halves == 2 else "inner"
        raise ValueError(
            f"for this activation, and {x.shape[-1]} features in `x`, `w_in` must be ({inner}, "
            f"{x.shape[-1]}) and `w_out` (N, inner), not {tuple(w_in.shape)} and "
            f"{tuple(w_out.shape)}"
        )
    if not w_out.is_floating_point():
        raise TypeError(f"the activations take the type of `w_out`, which can't be {w_out.dtype}")
    return stage, values


class _Layers(torch.autograd.Function):  # type: ignore[misc]
    """Runs both products. Its inputs are `w_out`, and the activation's `differentiable_inputs`.

    It also returns the first product's outputs, through which second derivatives come back.
    """

    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], w_out: Tensor, *wanted: Tensor) -> Any:
        x, b, plan, values, ctx.main_grad = call
        outputs = multiply(x, b, None, None, plan.forward, values)
        hidden, needs_hidden = outputs[0], ctx.needs_input_grad[1]
        # If the product is saved, the activations are computed again with their derivative.
        again = needs_hidden and plan.result_inputs is not None
        others = hidden if needs_hidden and not again else None, w_out if wanted else None
        shape = shape_of(plan.forward, x, b, None)
        ctx.stage = SavedStage(ctx, plan, values, outputs, wanted, shape, None, others, again)
        ctx.hidden, ctx.weight = Unsaved.of(hidden), Unsaved.of(w_out.T)
        return plain(hidden, w_out.T, None, None), *outputs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None, *given: Tensor | None) -> Any:
        if gradient is None and all(x is None for x in given):
            return (None,) * len(ctx.needs_input_grad)
        if gradient is not None:
            gradient = with_unit_stride(gradient.to(gradient_type(ctx.weight.dtype)))
        hidden, found = _through_activation(ctx, gradient, given)
        ctx.maybe_clear_saved_tensors()
        of_weight = None
        if gradient is not None:
            target = accumulation.Target(ctx, 1, ctx.main_grad, edge=0)
            needed, buffer = (False, target.is_needed), target.buffer
            turned = None if buffer is None else buffer.T
            _, of_b = product_gradients(gradient, needed, hidden, ctx.weight, None, None, turned)
            of_b = target.returned(of_b, ctx.weight)
            of_weight = None if of_b is None else of_b.T
        return None, of_weight, *found


def _through_activation(
    ctx: Any, gradient: Tensor | None, given: Sequence[Tensor | None]
) -> tuple[Any, list[Tensor]]:
    """Return the activations, and the gradients of the activation's inputs."""
    saved = ctx.saved_tensors
    (hidden, w_out), (of_hidden, *of_saved), gemm = saved[:2], given, None
    if w_out is None:
        return hidden, []
    if gradient is not None:
        factors = gradient, w_out.to(gradient.dtype), None, None
        if of_hidden is None:
            of_hidden, gemm = gradient, partial(multiply, *factors)
        else:  # Only a second derivative comes this way.
            of_hidden = of_hidden.to(gradient.dtype) + plain(*factors)
    found = ctx.stage.gradients(saved, (of_hidden, *of_saved), gemm)
    hidden = found.pop(RESULT, ctx.hidden if hidden is None else hidden)
    return hidden, list(found.values())
