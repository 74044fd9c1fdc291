"""The autograd nodes of one linear layer, and of two with an activation between them.

`Rows` says how their products are computed.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from ...kernels.fusion.program import ACCUM, RESULT
from ...operators.dispatcher import shortcuts
from ...operators.fusion.backward import derivative
from ...operators.fusion.stage import OutputType, Stage
from ...operators.gemm_call import BIAS
from .. import stages
from ..direct import torchs_performance
from ..epilogues import dtype_name, unpack
from ..library import Unsaved, record, wants_gradient
from . import accumulation
from .elementwise import summed_to
from .matmul import IDENTITY
from .products import as_type, gradient_type, widened, with_unit_stride
from .rows import COLUMNWISE, ROWWISE, Rows
from .saving import RecordedStage, SavedStage, SavedTuple


def as_one_call(
    forward: Callable[..., Tensor],
    count: int,
    args: Sequence[Any],
    parts: tuple[Hashable, Sequence[Tensor]] | None = None,
) -> Tensor:
    """Return `forward(*args)`, by one shortcut for all its kernels if it has run before.

    The arguments are `count` tensors, two `main_grad`s, which it doesn't read, and an epilogue.
    If some of those tensors hold others, `parts` has a key that says how, and all the plain ones.
    """
    text, numbers, *tensors = args[count + 2 :]
    values = unpack(text, numbers, tensors)[1] if numbers or tensors else {}
    key, inputs = parts or (None, args[:count])
    name = forward, key, text, torchs_performance(args[0])
    operands = *inputs, *values.values(), None
    if (result := shortcuts.repeat(name, operands)) is not None:
        return result
    names = [*[""] * len(inputs), *[f"epilogue.{x}" for x in values]]
    return shortcuts.run_sequence(name, partial(forward, *args), names, operands)


def linear_layer(
    rows: Rows, x: Tensor, weight: Tensor, bias: Tensor | None, main_grad: Tensor | None
) -> Tensor:
    """Return `x @ weight.mT + bias`, and record any gradients.

    It takes the host less time than `one_layer`, and launches the product before it records.
    """
    a, b, kept = _operands(rows, x, weight)
    if bias is None:
        (result,) = rows.to_rows(a, b, bare(x.dtype), {})
    else:
        (result,) = rows.to_rows(a, b, _biased(x.dtype), {"bias": bias.detach()})
    if not wants_gradient((x, weight, bias)):
        return result
    return record(_Product, x, weight, bias, (kept, main_grad, result))


def one_layer(
    rows: Rows, x: Tensor, weight: Tensor, main_grad: Any, stage: Stage, values: Mapping[str, Any]
) -> Sequence[Tensor]:
    """Return the outputs of a stage after `x @ weight.mT`, and record their gradients."""
    call, wanted = _first_product(rows, x, weight, main_grad, stage, values)
    return record(RecordedStage, call, *wanted)[: len(stage.types)]  # type: ignore[no-any-return]


def two_layers(
    rows: Rows,
    x: Tensor,
    weights: Sequence[Tensor],
    main_grads: Sequence[Tensor | None],
    stage: Stage,
    values: Mapping[str, Any],
    recompute: bool,
) -> Tensor:
    """Return what `through_layers` does, and record its gradients.

    With `recompute`, the activations are not saved if the first product is.
    """
    first, wanted = _first_product(rows, x, weights[0], main_grads[0], stage, values)
    return record(_Layers, (rows, first, main_grads[1], recompute), weights[1], *wanted)[0]


def through_layers(
    rows: Rows, x: Tensor, weights: Sequence[Tensor], stage: Stage, values: Mapping[str, Any]
) -> Tensor:
    """Return `stage(x @ w_in.mT) @ w_out.mT`, given those two weights."""
    b_in, b_out = [rows.of_weight(weight, ROWWISE).rowwise for weight in weights]
    hidden = rows.to_operand(rows.of_tokens(x, ROWWISE).rowwise, b_in, stage, values)
    return rows.to_tokens(hidden, b_out)


@lru_cache
def bare(dtype: torch.dtype) -> Stage:
    """Return the stage that only stores its product, in a type."""
    return Stage(IDENTITY, (OutputType(dtype_name(dtype)),))


@lru_cache
def _biased(dtype: torch.dtype) -> Stage:
    return Stage(BIAS, bare(dtype).types)


def _operands(rows: Rows, x: Tensor, weight: Tensor) -> tuple[Any, Any, tuple[Any, ...]]:
    """Return both operands of the first product, and what its backward pass needs."""
    needs_x, needs_weight = wants_gradient([x]), wants_gradient([weight])
    a, b = rows.of_tokens(x, (True, needs_weight)), rows.of_weight(weight, (True, needs_x))
    kept = rows, a.columnwise if needs_weight else None, b.columnwise if needs_x else None
    return a.rowwise, b.rowwise, kept


def _first_product(
    rows: Rows, x: Tensor, weight: Tensor, main_grad: Any, stage: Stage, values: Mapping[str, Any]
) -> tuple[tuple[Any, ...], list[Tensor]]:
    """Return the arguments of a `RecordedStage`."""
    (a, b, kept), like_b = _operands(rows, x, weight), _turned(Unsaved.of(weight))
    wanted = {name: value for name, value in values.items() if wants_gradient([value])}
    if wants_gradient((x, weight)):
        shape = rows.shape_of(bare(x.dtype), x, like_b)
        stand_in = x.new_empty_strided(shape, [0] * len(shape), dtype=gradient_type(x.dtype))
        wanted[ACCUM] = record(_Product, x, weight, None, (kept, main_grad, stand_in))
    plan = derivative(stage, (*wanted,), stages.precision(stage, x.dtype))
    multiply, shape = partial(rows.to_rows, a, b), rows.shape_of(stage, x, like_b)
    return (multiply, plan, values, shape, rows.offsets), list(wanted.values())


def _turned(like: Unsaved) -> Unsaved:
    shape, strides = [(*x[:-2], *x[:-3:-1]) for x in (like.shape, like.strides)]
    return Unsaved(torch.Size(shape), strides, like.dtype)


def _widened(operand: Any) -> Any:
    return widened(operand) if isinstance(operand, Tensor) else operand


class _Product(torch.autograd.Function):  # type: ignore[misc]
    """Takes the first product's gradient on to the tokens, the weight and any bias.

    `call` has what to save, the `main_grad`, and the result, or a stand-in if a stage follows.
    Being a node of its own, it runs after autograd has freed what the stage's derivative read.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Any, call: tuple[Any, ...]) -> Tensor:
        kept, ctx.main_grad, result = call
        ctx.bias_type = None if bias is None else bias.dtype
        ctx.weight, tensors = Unsaved.of(weight), list[Any]()
        ctx.kept = SavedTuple(kept, tensors)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        if gradient is None:
            return (None,) * 4
        rows, x, b = ctx.kept.restored(ctx.saved_tensors)
        needs_x, target = ctx.needs_input_grad[0], accumulation.Target(ctx, 1, ctx.main_grad)
        gradient = with_unit_stride(gradient)
        given = rows.of_rows(gradient, (needs_x, target.is_needed), True)
        of_x = rows.to_tokens(given.rowwise, _widened(b)) if needs_x else None
        of_weight = of_bias = None
        if target.is_needed:
            total = None if target.buffer is None else target.buffer.mT
            of_b = rows.outer(_widened(x), given.columnwise, _turned(ctx.weight), total)
            of_weight = None if of_b is None else of_b.mT
        if ctx.needs_input_grad[2]:
            of_bias = summed_to(gradient, gradient.shape[1:], ctx.bias_type)
        return of_x, target.returned(of_weight, ctx.weight), of_bias, None


class _Layers(torch.autograd.Function):  # type: ignore[misc]
    """Runs both products. Its inputs are `w_out`, and those of the activation's `RecordedStage`.

    It also returns the first product's outputs, through which second derivatives come back.
    """

    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], w_out: Tensor, *wanted: Tensor) -> Any:
        rows, (multiply, plan, values, shape, offsets), ctx.main_grad, recompute = call
        outputs, needs_weight = multiply(plan.forward, values), ctx.needs_input_grad[1]
        # If the product is saved, the activations can be computed again with their derivative.
        again = recompute and needs_weight and plan.result_inputs is not None
        keeps_hidden, tensors = needs_weight and not again, list[Any]()
        a = rows.of_rows(outputs[0], (True, keeps_hidden))
        b = rows.of_weight(w_out, (True, bool(wanted)))
        kept = rows, a.columnwise if keeps_hidden else None, b.columnwise if wanted else None
        ctx.kept = SavedTuple(kept, tensors)
        ctx.stage = SavedStage(ctx, plan, values, outputs, wanted, shape, offsets, tensors, again)
        ctx.weight = Unsaved.of(w_out)
        return rows.to_tokens(a.rowwise, b.rowwise), *outputs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None, *given: Tensor | None) -> Any:
        if gradient is None and all(x is None for x in given):
            return (None,) * len(ctx.needs_input_grad)
        saved = ctx.saved_tensors
        rows, hidden, b = ctx.kept.restored(saved)
        target = accumulation.Target(ctx, 1, ctx.main_grad, edge=0)
        (of_hidden, *of_saved), gemm, found = given, None, {}
        if gradient is not None:
            gradient = with_unit_stride(gradient)
            x = rows.of_tokens(gradient, (b is not None, target.is_needed), True)
        if b is not None:
            if gradient is not None:
                gemm = partial(rows.to_rows, x.rowwise, _widened(b))
                if of_hidden is None:
                    of_hidden = gradient
                else:  # Only a second derivative comes this way.
                    (product,), gemm = gemm(bare(gradient.dtype), {}), None
                    of_hidden = as_type(of_hidden, gradient.dtype) + product
            found = ctx.stage.gradients(saved, (of_hidden, *of_saved), gemm)
        del saved, b, gemm
        ctx.maybe_clear_saved_tensors()
        again, of_weight = found.pop(RESULT, None), None
        if gradient is not None:
            if target.is_needed:
                hidden = hidden if again is None else rows.of_rows(again, COLUMNWISE).columnwise
                of_weight = rows.outer(x.columnwise, hidden, ctx.weight, target.buffer)
            of_weight = target.returned(of_weight, ctx.weight)
        return None, of_weight, *found.values()
