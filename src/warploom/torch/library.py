"""Defines an op whose derivatives hold in every one of torch's modes.

`torch.library.custom_op` has reverse mode alone, and gives zeros in forward mode. Here an
`autograd.Function` is the op's kernel both for autograd and for `torch.func`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils import flop_counter

_library = torch.library.Library("warploom", "DEF")
# A kernel is chosen by the strides, and a scale's meaning is checked against them.
_KEEPS_STRIDES = getattr(torch.Tag, "needs_exact_strides", torch.Tag.needs_fixed_stride_order)


class Op(torch.autograd.Function):  # type: ignore[misc]
    """An op of the namespace `warploom`, which a subclass defines by naming its `schema`.

    A list of tensors is the last argument of a schema. The methods get its items one by one, as
    autograd needs them. By default there is no derivative, and `vmap` is a loop.
    """

    schema: str
    op: Any
    _listed_from: int | None

    def __init_subclass__(cls) -> None:
        schema = cls.schema
        name = _library.define(schema, tags=(torch.Tag.pt2_compliant_tag, _KEEPS_STRIDES))
        packet = getattr(torch.ops.warploom, name)
        cls.op, arguments = packet.default, packet.default._schema.arguments
        cls._listed_from = len(arguments) - 1 if schema.count("Tensor[]") else None
        _library.impl(name, cls._spread(cls.compute), "CompositeExplicitAutograd")
        _library.impl(name, cls._spread(cls._under_autograd), "Autograd")
        _library.impl(name, cls._spread(cls.apply), "FuncTorchDynamicLayerFrontMode")
        torch.library.register_fake(cls.op, cls._spread(cls.new_result), lib=_library)
        flop_counter.register_flop_formula(packet, get_raw=True)(
            lambda *args, out_val: 2 * cls.multiplications(*args)
        )

    @classmethod
    def _spread(cls, method: Callable[..., Tensor]) -> Callable[..., Tensor]:
        if cls._listed_from is None:
            return lambda *args: method(*args)
        return lambda *args: method(*args[:-1], *args[-1])

    @classmethod
    def call(cls, *args: Any) -> Tensor:
        """Call the op, with any list of tensors given item by item."""
        at = cls._listed_from
        return cls.op(*args) if at is None else cls.op(*args[:at], list(args[at:]))

    @classmethod
    def _under_autograd(cls, *args: Any) -> Tensor:
        if torch.is_grad_enabled() or torch._C._is_fwd_grad_enabled():
            return super(torch.autograd.Function, cls).apply(*args)  # Without `torch.func`.
        return cls.forward(*args)

    @classmethod
    def forward(cls, *args: Any) -> Tensor:
        with torch._C._AutoDispatchBelowAutograd():
            return cls.call(*args)

    @staticmethod
    def compute(*args: Any) -> Tensor:
        """Return the result, for real tensors."""
        raise NotImplementedError

    @staticmethod
    def new_result(*args: Any) -> Tensor:
        """Check the arguments' shapes, and return an empty tensor like the result."""
        raise NotImplementedError

    @staticmethod
    def multiplications(*args: Any) -> int:
        """Return how many the product takes."""
        raise NotImplementedError

    @classmethod
    def setup_context(cls, ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
        tensors = [x if isinstance(x, Tensor) else None for x in inputs]
        ctx.others = [None if isinstance(x, Tensor) else x for x in inputs]
        ctx.result_shape, ctx.result_dtype = output.shape, output.dtype
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)

    @classmethod
    def backward(cls, ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        if gradient is None:
            return (None,) * len(ctx.others)
        return cls.gradients(gradient, ctx.needs_input_grad, *_inputs(ctx, ctx.saved_tensors))

    @classmethod
    def jvp(cls, ctx: Any, *tangents: Any) -> Tensor:
        # Autograd turns forward mode off here, which would make a second derivative zero.
        with forward_ad._set_fwd_grad_enabled(True):
            saved = [
                x if x is None else forward_ad.unpack_dual(x, level=0).primal
                for x in ctx.saved_tensors
            ]
            given = [x if isinstance(x, Tensor) else None for x in tangents]
            tangent = cls.tangent(given, *_inputs(ctx, saved))
            return tangent.to(ctx.result_dtype).expand(ctx.result_shape).contiguous()

    @classmethod
    def gradients(
        cls, gradient: Tensor, needed: Sequence[bool], *args: Any
    ) -> tuple[Tensor | None, ...]:
        """Return the gradient of each argument for which one is needed."""
        raise RuntimeError(f"{cls.op.name()} has no derivative; detach its inputs")

    @classmethod
    def tangent(cls, tangents: Sequence[Tensor | None], *args: Any) -> Tensor:
        """Return the result's tangent, given those of the arguments that have one."""
        raise RuntimeError(f"{cls.op.name()} has no derivative; detach its inputs")

    @classmethod
    def vmap(cls, info: Any, dims: Sequence[Any], *args: Any) -> tuple[Tensor, int]:
        is_mapped = [isinstance(dim, int) for dim in dims]
        moved = [x.movedim(dim, 0) if isinstance(dim, int) else x for x, dim in zip(args, dims)]
        return cls.batched(info.batch_size, is_mapped, *moved), 0

    @classmethod
    def batched(cls, count: int, is_mapped: Sequence[bool], *args: Any) -> Tensor:
        """Return the results for each index of the first mode of the arguments that are mapped."""
        if count == 0:
            examples = [x.new_empty(x.shape[1:]) if own else x for x, own in zip(args, is_mapped)]
            return cls.new_result(*examples)[None][:0]
        calls = [[x[at] if own else x for x, own in zip(args, is_mapped)] for at in range(count)]
        return torch.stack([cls.call(*call) for call in calls])


def _inputs(ctx: Any, tensors: Sequence[Tensor | None]) -> list[Any]:
    return [other if tensor is None else tensor for tensor, other in zip(tensors, ctx.others)]
