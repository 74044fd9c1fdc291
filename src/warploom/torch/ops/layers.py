"""The autograd nodes of one linear layer, and of two with an activation between them.

`Rows` says how their GEMMs are computed.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from ...kernels.fusion.program import ACCUM, RESULT
from ...operators.dispatcher import shortcuts
from ...operators.dispatcher.sequences import Several
from ...operators.fusion.backward import derivative
from ...operators.fusion.stage import Stage
from ...operators.gemm_call import BIAS, identity_stage
from .. import stages
from ..direct import needs_no_dispatch, torchs_performance
from ..epilogues import dtype_name, unpack
from ..library import Unsaved, record, wants_gradient
from . import accumulation
from .elementwise import summed_to
from .gemms import as_type, gradient_type, widened, with_unit_stride
from .rows import COLUMNWISE, ROWWISE, Rows
from .saving import RecordedStage, SavedStage, SavedTuple, differentiable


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


def _as_one_sequence(name: Hashable, function: Callable[[], Any], inputs: Sequence[Tensor]) -> Any:
    """Do as `as_one_call` does, for a function that returns nested tuples of its new tensors."""
    if not needs_no_dispatch(inputs):
        return function()

    def taken_apart() -> Several:
        tensors: list[Tensor] = []
        return Several(tensors, SavedTuple(function(), tensors))

    operands = *inputs, None
    found = shortcuts.repeat(name, operands)
    found = found or shortcuts.run_sequence(name, taken_apart, [""] * len(inputs), operands)
    return found.rest.restored(found.tensors)


def linear_layer(
    rows: Rows, x: Tensor, weight: Tensor, bias: Tensor | None, main_grad: Tensor | None
) -> Tensor:
    """Return `x @ weight.mT + bias`, and record any gradients.

    It takes the host less time than `one_layer`, since each pass is one shortcut. For that, `rows`
    holds no tensor, and its operands are new ones.
    """
    needs = wants_gradient([x]), wants_gradient([weight])
    inputs = [each.detach() for each in (x, weight, bias) if each is not None]

    def forward() -> tuple[Tensor, tuple[Any, ...]]:
        a, b, kept = _operands(rows, inputs[0], inputs[1], needs)
        if bias is None:
            return rows.to_rows(a, b, bare(x.dtype), {})[0], kept
        return rows.to_rows(a, b, _biased(x.dtype), {"bias": inputs[2]})[0], kept

    result, kept = _as_one_sequence((linear_layer, rows, needs, bias is None), forward, inputs)
    if not wants_gradient((x, weight, bias)):
        return result
    return record(_FirstGemm, x, weight, bias, (kept, main_grad, result, any(needs)))


def one_layer(
    rows: Rows, x: Tensor, weight: Tensor, main_grad: Any, stage: Stage, values: Mapping[str, Any]
) -> Sequence[Tensor]:
    """Return the outputs of a stage after `x @ weight.mT`, and record their gradients."""
    call, wanted = _first_gemm(rows, x, weight, main_grad, stage, values)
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

    With `recompute`, the activations are not saved if the first GEMM's result is.
    """
    first, wanted = _first_gemm(rows, x, weights[0], main_grads[0], stage, values)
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
    """Return the stage that only stores its accumulator, in a type."""
    return identity_stage(dtype_name(dtype))


@lru_cache
def _biased(dtype: torch.dtype) -> Stage:
    return Stage(BIAS, bare(dtype).types)


def _operands(
    rows: Rows, x: Tensor, weight: Tensor, needs: tuple[bool, bool]
) -> tuple[Any, Any, tuple[Any, ...]]:
    """Return both operands of the first GEMM, and what its backward pass needs."""
    needs_x, needs_weight = needs
    a, b = rows.of_tokens(x, (True, needs_weight)), rows.of_weight(weight, (True, needs_x))
    kept = rows, a.columnwise if needs_weight else None, b.columnwise if needs_x else None
    return a.rowwise, b.rowwise, kept


def _first_gemm(
    rows: Rows, x: Tensor, weight: Tensor, main_grad: Any, stage: Stage, values: Mapping[str, Any]
) -> tuple[tuple[Any, ...], list[Tensor]]:
    """Return the arguments of a `RecordedStage`."""
    needs = wants_gradient([x]), wants_gradient([weight])
    (a, b, kept), like_b = _operands(rows, x, weight, needs), _turned(Unsaved.of(weight))
    wanted = differentiable(values)
    if any(needs):
        shape = rows.shape_of(bare(x.dtype), x, like_b)
        stand_in = x.new_empty_strided(shape, [0] * len(shape), dtype=gradient_type(x.dtype))
        wanted[ACCUM] = record(_FirstGemm, x, weight, None, (kept, main_grad, stand_in, False))
    plan = derivative(stage, (*wanted,), stages.precision(stage, x.dtype))
    multiply, shape = partial(rows.to_rows, a, b), rows.shape_of(stage, x, like_b)
    return (multiply, plan, values, shape, rows.offsets), list(wanted.values())


def _turned(like: Unsaved) -> Unsaved:
    shape, strides = [(*x[:-2], *x[:-3:-1]) for x in (like.shape, like.strides)]
    return Unsaved(torch.Size(shape), strides, like.dtype)


def _widened(operand: Any) -> Any:
    return widened(operand) if isinstance(operand, Tensor) else operand


class _FirstGemm(torch.autograd.Function):  # type: ignore[misc]
    """Takes the gradient of the first GEMM's result to the tokens, the weight and any bias.

    `call` has what to save, the `main_grad`, the result or a stand-in if a stage follows, and
    whether the backward pass may be one shortcut.

    Being a node of its own, it runs after autograd has freed what the stage's derivative read.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Any, call: tuple[Any, ...]) -> Tensor:
        kept, ctx.main_grad, result, ctx.is_sequence = call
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
        saved, gradient = ctx.saved_tensors, with_unit_stride(gradient)
        (rows, x, b), like = ctx.kept.restored(saved), ctx.weight
        target = accumulation.Target(ctx, 1, ctx.main_grad)
        uses, adds = (ctx.needs_input_grad[0], target.is_needed), target.buffer is not None

        def gemms() -> tuple[Any, Any]:
            """Return the gradient of `x`, and the weight's, or the factor for its `main_grad`."""
            given = rows.of_rows(gradient, uses, True)
            of_x = rows.to_tokens(given.rowwise, _widened(b)) if uses[0] else None
            if adds or not uses[1]:
                return of_x, given.columnwise
            return of_x, rows.outer(_widened(x), given.columnwise, _turned(like), None).mT

        if ctx.is_sequence and any(uses) and not torch.is_grad_enabled():
            name = _FirstGemm, rows, uses, adds, like, len(saved)
            of_x, found = _as_one_sequence(name, gemms, (gradient, *saved))
        else:
            of_x, found = gemms()
        of_weight, of_bias = found if uses[1] and not adds else None, None
        if uses[1] and target.buffer is not None:
            rows.outer(_widened(x), found, _turned(like), target.buffer.mT)
        if ctx.needs_input_grad[2]:
            of_bias = summed_to(gradient, gradient.shape[1:], ctx.bias_type)
        return of_x, target.returned(of_weight, ctx.weight), of_bias, None


class _Layers(torch.autograd.Function):  # type: ignore[misc]
    """Runs both GEMMs. Its inputs are `w_out`, and those of the activation's `RecordedStage`.

    It also returns the first GEMM's outputs, through which second derivatives come back.
    """

    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], w_out: Tensor, *wanted: Tensor) -> Any:
        rows, (multiply, plan, values, shape, offsets), ctx.main_grad, recompute = call
        outputs, needs_weight = multiply(plan.forward, values), ctx.needs_input_grad[1]
        # If the accumulator is saved, the activations can be computed again with their derivative.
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
                    (accum,), gemm = gemm(bare(gradient.dtype), {}), None
                    of_hidden = as_type(of_hidden, gradient.dtype) + accum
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
