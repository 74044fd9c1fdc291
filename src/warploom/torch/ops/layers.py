"""Two linear layers with an activation between them: what `mlp` and `moe` have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, Protocol

import torch
from torch import Tensor

from ...kernels.fusion.program import RESULT
from ...operators.dispatcher import shortcuts
from ...operators.fusion.stage import OutputType, Stage
from ..direct import torchs_performance
from ..epilogues import dtype_name, unpack
from ..library import Unsaved
from . import accumulation
from .matmul import IDENTITY
from .products import gradient_type, with_unit_stride
from .saving import SavedStage


class Rows(Protocol):
    """How the rows of the activations belong to tokens. It is a tuple of its tensors."""

    @property
    def offsets(self) -> Tensor | None:
        """The ends of the groups of rows that share a weight, if there are several."""

    def __iter__(self) -> Iterator[Any]: ...

    def shape_of(self, stage: Stage, x: Tensor, b: Tensor) -> tuple[int, ...]:
        """Return the shape that D has, or would have, after `to_rows`."""

    def to_rows(
        self, x: Tensor, b: Tensor, stage: Stage, values: Mapping[str, Any]
    ) -> Sequence[Tensor]:
        """Return the outputs of a stage, whose product is each row's token in `x` by `b`."""

    def to_tokens(self, a: Tensor, b: Tensor) -> Tensor:
        """Return the sum over each token's rows of `a @ b`."""

    def outer(self, x: Tensor, a: Tensor, like: Unsaved, total: Tensor | None) -> Tensor | None:
        """Return the rows' tokens in `x`, transposed, times `a`; or else add that to `total`.

        It is a weight's gradient, and has the major order of `like`, which saves autograd a copy.
        """


def as_one_call(forward: Callable[..., Tensor], count: int, args: Sequence[Any]) -> Tensor:
    """Return `forward(*args)`, by one shortcut for all its kernels if it has run before.

    The arguments are `count` tensors, two `main_grad`s, which it doesn't read, and an epilogue.
    """
    text, numbers, *tensors = args[count + 2 :]
    values = unpack(text, numbers, tensors)[1] if numbers or tensors else {}
    name = forward, text, torchs_performance(args[0])
    operands = *args[:count], *values.values(), None
    if (result := shortcuts.repeat(name, operands)) is not None:
        return result
    names = [*[""] * count, *[f"epilogue.{x}" for x in values]]
    return shortcuts.run_sequence(name, partial(forward, *args), names, operands)


class Layers(torch.autograd.Function):  # type: ignore[misc]
    """Runs both products. Its inputs are `w_out`, and the activation's `differentiable_inputs`.

    It also returns the first product's outputs, through which second derivatives come back.
    """

    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], w_out: Tensor, *wanted: Tensor) -> Any:
        rows, x, b, plan, values, ctx.main_grad, recompute = call
        outputs = rows.to_rows(x, b, plan.forward, values)
        hidden, needs_hidden = outputs[0], ctx.needs_input_grad[1]
        # If the product is saved, the activations can be computed again with their derivative.
        again = recompute and needs_hidden and plan.result_inputs is not None
        others = hidden if needs_hidden and not again else None, w_out if wanted else None, *rows
        shape = rows.shape_of(plan.forward, x, b)
        ctx.stage = SavedStage(
            ctx, plan, values, outputs, wanted, shape, rows.offsets, others, again
        )
        ctx.rows_type, ctx.rows_end, ctx.weight = type(rows), len(others), Unsaved.of(w_out)
        return rows.to_tokens(hidden, w_out.mT), *outputs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None, *given: Tensor | None) -> Any:
        if gradient is None and all(x is None for x in given):
            return (None,) * len(ctx.needs_input_grad)
        if gradient is not None:
            gradient = with_unit_stride(gradient.to(gradient_type(ctx.weight.dtype)))
        rows, hidden, found = _through_activation(ctx, gradient, given)
        ctx.maybe_clear_saved_tensors()
        of_weight = None
        if gradient is not None:
            target = accumulation.Target(ctx, 1, ctx.main_grad, edge=0)
            if target.is_needed:
                of_weight = rows.outer(gradient, hidden, ctx.weight, target.buffer)
            of_weight = target.returned(of_weight, ctx.weight)
        return None, of_weight, *found


def _through_activation(
    ctx: Any, gradient: Tensor | None, given: Sequence[Tensor | None]
) -> tuple[Rows, Any, list[Tensor]]:
    """Return the rows, the activations if `w_out` needs them, and the gradients of their inputs."""
    saved = ctx.saved_tensors
    rows: Rows = ctx.rows_type(*saved[2 : ctx.rows_end])
    (hidden, w_out), (of_hidden, *of_saved), gemm = saved[:2], given, None
    if w_out is None:
        return rows, hidden, []
    if gradient is not None:
        gemm = partial(rows.to_rows, gradient, w_out.to(gradient.dtype))
        if of_hidden is None:
            of_hidden = gradient
        else:  # Only a second derivative comes this way.
            (product,), gemm = gemm(_bare(gradient.dtype), {}), None
            of_hidden = of_hidden.to(gradient.dtype) + product
    found = ctx.stage.gradients(saved, (of_hidden, *of_saved), gemm)
    return rows, found.pop(RESULT, hidden), list(found.values())


@lru_cache
def _bare(dtype: torch.dtype) -> Stage:
    return Stage(IDENTITY, (OutputType(dtype_name(dtype)),))
