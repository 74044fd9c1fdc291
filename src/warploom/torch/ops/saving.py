"""The two autograd nodes of a GEMM with an epilogue, and what they keep for the backward pass."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ...kernels.fusion.program import RESULT
from ...operators.fusion.backward import Derivative
from ...operators.fusion.gradients import Multiply
from ..library import Unsaved
from .accumulation import Target
from .elementwise import stage_gradients
from .gemms import gradient_type, unread_factors


class SavedTuple:
    """A tuple, or nested ones, without its tensors, which it appends to a list for autograd."""

    def __init__(self, items: tuple[Any, ...], tensors: list[Tensor]) -> None:
        self._make: Any = getattr(items, "_make", type(items))
        self._items: list[Any] = []
        self._places: dict[int, int] = {}
        for at, item in enumerate(items):
            if isinstance(item, Tensor):
                self._places[at] = len(tensors)
                tensors.append(item)
                item = None
            self._items.append(SavedTuple(item, tensors) if isinstance(item, tuple) else item)

    def restored(self, saved: Sequence[Tensor]) -> Any:
        """Return the tuple, given tensors that begin with those of the list."""
        items = [x.restored(saved) if isinstance(x, SavedTuple) else x for x in self._items]
        for at, place in self._places.items():
            items[at] = saved[place]
        return self._make(items)


class SavedStage:
    """Saves in `ctx` just what a plan reads, of the stage's `values` and of its `outputs`.

    `wanted` has a tensor like each input that the plan names. `others` are saved first, for the
    node's own use. If `stores_result`, what computing D again reads is saved too.
    """

    def __init__(
        self,
        ctx: Any,
        plan: Derivative,
        values: Mapping[str, Any],
        outputs: Sequence[Tensor],
        wanted: Sequence[Tensor],
        shape: Sequence[int],
        offsets: Tensor | None,
        others: Sequence[Tensor | None] = (),
        stores_result: bool = False,
    ) -> None:
        self.stores_result = stores_result and plan.result_inputs is not None
        reads = plan.reads | (plan.result_inputs or set()) if self.stores_result else plan.reads
        named = zip(map(plan.value_name, plan.forward.traced.outputs), outputs)
        kept = {name: x for name, x in (*values.items(), *named) if name in reads}
        self._names = [name for name, x in kept.items() if isinstance(x, Tensor)]
        self._numbers = {name: x for name, x in kept.items() if not isinstance(x, Tensor)}
        self._plan, self._shape, self._first = plan, shape, len(others)
        self._wanted = dict(zip(plan.names, map(Unsaved.of, wanted)))
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*others, offsets, *[kept[name] for name in self._names])

    def gradients(
        self,
        saved: Sequence[Any],
        given: Sequence[Tensor | None],
        multiply: Multiply | None = None,
    ) -> dict[str, Tensor]:
        """Return the gradient of each input that the plan names, in order, given `saved_tensors`.

        `given` has the outputs' gradients. See `stage_gradients` for `multiply`. D comes last, if
        `stores_result`.
        """
        offsets, *tensors = saved[self._first :]
        values = self._numbers | dict(zip(self._names, tensors))
        named = dict(zip(self._plan.forward.traced.outputs, given))
        found = stage_gradients(
            self._plan,
            values,
            named,
            self._wanted,
            self._shape,
            offsets,
            multiply,
            self.stores_result,
        )
        return {name: found[name] for name in (*self._wanted, RESULT) if name in found}


class RecordedStage(torch.autograd.Function):  # type: ignore[misc]
    """Runs a plan's forward stage as a GEMM's epilogue, given the inputs that the plan names.

    `call` has a `Multiply`, the plan, the stage's values, the shape of D and any groups of rows.
    """

    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *wanted: Tensor) -> tuple[Tensor, ...]:
        multiply, plan, values, shape, offsets = call
        outputs = multiply(plan.forward, values)
        ctx.stage = SavedStage(ctx, plan, values, outputs, wanted, shape, offsets)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        if all(gradient is None for gradient in given):
            return (None,) * len(ctx.needs_input_grad)
        return None, *ctx.stage.gradients(ctx.saved_tensors, given).values()


class Accumulator(torch.autograd.Function):  # type: ignore[misc]
    """Stands for the accumulator of a GEMM or a convolution, and takes its gradient to the inputs.

    `call` has its shape, the type in which `a` is multiplied, a function that finds both inputs'
    gradients, and any `main_grad` of `b`. Being a node of its own, it runs after autograd has freed
    what the epilogue's derivative read.
    """

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, offsets: Any, call: tuple[Any, ...]) -> Tensor:
        shape, dtype, ctx.gradients, ctx.main_grad = call
        unread, ctx.layouts = unread_factors(ctx.needs_input_grad), (Unsaved.of(a), Unsaved.of(b))
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(None if 0 in unread else a, None if 1 in unread else b, offsets)
        return a.new_empty_strided(shape, [0] * len(shape), dtype=gradient_type(dtype))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        if gradient is None:
            return (None,) * 4
        *saved, offsets = ctx.saved_tensors
        a, b = [layout if x is None else x for x, layout in zip(saved, ctx.layouts)]
        target = Target(ctx, 1, ctx.main_grad)
        needed = ctx.needs_input_grad[0], target.is_needed
        of_a, of_b = ctx.gradients(gradient, needed, a, b, offsets, main_grad=target.buffer)
        return of_a, target.returned(of_b, b), None, None


def differentiable(values: Mapping[str, Any]) -> dict[str, Tensor]:
    """Return those of a stage's inputs that require a gradient."""
    return {name: x for name, x in values.items() if isinstance(x, Tensor) and x.requires_grad}
