"""Defines an op whose derivatives hold in every one of torch's modes.

`torch.library.custom_op` has reverse mode alone, and gives zeros in forward mode. Here an
`autograd.Function` is the op's kernel both for autograd and for `torch.func`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor
from torch._C import _functorch
from torch.autograd import forward_ad
from torch.utils import flop_counter

from .direct import needs_no_dispatch

_library = torch.library.Library("warploom", "DEF")
# A kernel is chosen by the strides, and a scale's meaning is checked against them.
_KEEPS_STRIDES = getattr(torch.Tag, "needs_exact_strides", torch.Tag.needs_fixed_stride_order)
TAGS = torch.Tag.pt2_compliant_tag, _KEEPS_STRIDES


class Unsaved(NamedTuple):
    """Stands for a tensor of which a backward pass needs only the layout and the type."""

    shape: torch.Size
    strides: tuple[int, ...]
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: Tensor) -> Unsaved:
        return cls(tensor.shape, tensor.stride(), tensor.dtype)

    def stride(self) -> tuple[int, ...]:
        return self.strides


class Op(torch.autograd.Function):  # type: ignore[misc]
    """An op of the namespace `warploom`, which a subclass defines by naming its `schema`.

    A list of tensors is the last argument of a schema. The methods get its items one by one, as
    autograd needs them. If the schema has several results, a sequence stands for the result, for
    its gradient and for its tangent. By default there is no derivative, and `vmap` is a loop.
    """

    named: ClassVar[dict[str, type[Op]]] = {}
    schema: str
    op: Any
    _listed_from: int | None
    _has_several: bool

    def __init_subclass__(cls) -> None:
        if "schema" not in vars(cls):
            return
        name = _library.define(cls.schema, tags=TAGS)
        packet, Op.named[name] = getattr(torch.ops.warploom, name), cls
        cls.op, (arguments, results) = packet.default, cls.schema.split("->")
        cls._listed_from = len(cls.op._schema.arguments) - 1 if "Tensor[]" in arguments else None
        cls._has_several = results.strip() != "Tensor"
        _library.impl(name, cls._kernel(cls.compute), "CompositeExplicitAutograd")
        _library.impl(name, cls._kernel(cls.under_autograd), "Autograd")
        _library.impl(name, cls._kernel(cls.under_transform), "FuncTorchDynamicLayerFrontMode")
        torch.library.register_fake(cls.op, cls._kernel(cls.new_result), lib=_library)
        flop_counter.register_flop_formula(packet, get_raw=True)(
            lambda *args, out_val: 2 * cls.multiplications(*args)
        )

    @classmethod
    def _kernel(cls, method: Callable[..., Any]) -> Callable[..., Any]:
        """Return a method as a function of the schema's arguments. It inlines `spread`."""
        if cls._listed_from is None:
            return lambda *args: method(*args)
        return lambda *args: method(*args[:-1], *args[-1])

    @classmethod
    def spread(cls, args: Sequence[Any]) -> Sequence[Any]:
        """Return the schema's arguments with any list of tensors item by item."""
        return args if cls._listed_from is None else (*args[:-1], *args[-1])

    @classmethod
    def call(cls, *args: Any) -> Any:
        """Call the op, with any list of tensors given item by item.

        Where torch's dispatcher has nothing to add, this saves the time of going through it.
        """
        if needs_no_dispatch(args):
            return cls.recorded(*args) if wants_gradient(args) else cls.compute(*args)
        return cls._dispatched(args)

    @classmethod
    def _dispatched(cls, args: Sequence[Any]) -> Any:
        at = cls._listed_from
        return cls.op(*args) if at is None else cls.op(*args[:at], list(args[at:]))

    @classmethod
    def under_transform(cls, *args: Any) -> Any:
        """The op's kernel for `torch.func`."""
        return cls.apply(*args)

    @classmethod
    def under_autograd(cls, *args: Any) -> Any:
        """The op's kernel for autograd, in both modes."""
        if torch.is_grad_enabled() or torch._C._is_fwd_grad_enabled():
            return cls.recorded(*args)
        return cls.forward(*args)

    @classmethod
    def recorded(cls, *args: Any) -> Any:
        """Return the result, and record its derivative."""
        return record(cls, *args)

    @classmethod
    def forward(cls, *args: Any) -> Any:
        if needs_no_dispatch(args):
            result = cls.compute(*args)
        else:
            with torch._C._AutoDispatchBelowAutograd():
                result = cls._dispatched(args)
        return tuple(result) if cls._has_several else result

    @staticmethod
    def compute(*args: Any) -> Any:
        """Return the result, for real tensors."""
        raise NotImplementedError

    @staticmethod
    def new_result(*args: Any) -> Any:
        """Check the arguments' shapes, and return an empty tensor like the result."""
        raise NotImplementedError

    @staticmethod
    def multiplications(*args: Any) -> int:
        """Return how many multiplications its GEMMs take, for `FlopCounterMode`."""
        return 0

    @staticmethod
    def unread(needed: Sequence[bool], *args: Any) -> Collection[int]:
        """Return the places of the arguments that `gradients` may get as `Unsaved`."""
        return ()

    @classmethod
    def setup_context(cls, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        tensors = [x if isinstance(x, Tensor) else None for x in inputs]
        ctx.others = [None if isinstance(x, Tensor) else x for x in inputs]
        ctx.results = [(x.shape, x.dtype) for x in (output if cls._has_several else [output])]
        ctx.set_materialize_grads(False)
        ctx.save_for_forward(*tensors)
        for at in cls.unread(ctx.needs_input_grad, *inputs):
            if (tensor := tensors[at]) is not None:
                tensors[at], ctx.others[at] = None, Unsaved.of(tensor)
        ctx.save_for_backward(*tensors)

    @classmethod
    def backward(cls, ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        if all(gradient is None for gradient in given):
            return (None,) * len(ctx.others)
        gradient = given if cls._has_several else given[0]
        return cls.gradients(gradient, ctx.needs_input_grad, *_inputs(ctx, ctx.saved_tensors))

    @classmethod
    def jvp(cls, ctx: Any, *tangents: Any) -> Any:
        # Autograd turns forward mode off here, which would make a second derivative zero.
        with forward_ad._set_fwd_grad_enabled(True):
            saved = [
                x if x is None else forward_ad.unpack_dual(x, level=0).primal
                for x in ctx.saved_tensors
            ]
            given = [x if isinstance(x, Tensor) else None for x in tangents]
            found = cls.tangent(given, *_inputs(ctx, saved))
            fitted = [
                None if x is None else x.to(dtype).expand(shape).contiguous()
                for x, (shape, dtype) in zip(found if cls._has_several else [found], ctx.results)
            ]
            return tuple(fitted) if cls._has_several else fitted[0]

    @classmethod
    def gradients(
        cls, gradient: Any, needed: Sequence[bool], *args: Any
    ) -> tuple[Tensor | None, ...]:
        """Return the gradient of each argument for which one is needed."""
        raise RuntimeError(f"{cls.op.name()} has no derivative; detach its inputs")

    @classmethod
    def tangent(cls, tangents: Sequence[Tensor | None], *args: Any) -> Any:
        """Return the result's tangent, given those of the arguments that have one."""
        raise RuntimeError(f"{cls.op.name()} has no derivative; detach its inputs")

    @classmethod
    def vmap(cls, info: Any, dims: Sequence[Any], *args: Any) -> tuple[Any, Any]:
        is_mapped = [isinstance(dim, int) for dim in dims]
        moved = [x.movedim(dim, 0) if isinstance(dim, int) else x for x, dim in zip(args, dims)]
        found = cls.batched(info.batch_size, is_mapped, *moved)
        return (tuple(found), (0,) * len(found)) if cls._has_several else (found, 0)

    @classmethod
    def batched(cls, count: int, is_mapped: Sequence[bool], *args: Any) -> Any:
        """Return the results for each index of the first mode of the arguments that are mapped."""
        if count == 0:
            examples = [x.new_empty(x.shape[1:]) if own else x for x, own in zip(args, is_mapped)]
            like = cls.new_result(*examples)
            return [x[None][:0] for x in like] if cls._has_several else like[None][:0]
        calls = [[x[at] if own else x for x, own in zip(args, is_mapped)] for at in range(count)]
        found = [cls.call(*call) for call in calls]
        return list(map(torch.stack, zip(*found))) if cls._has_several else torch.stack(found)


class FusedOp(Op):
    """An op that chooses what to save before it runs, which `recorded` does for reverse mode.

    Forward mode and `torch.func` don't say in advance which derivatives they will take, so they
    get the same result from simpler ops, by `unfused`.
    """

    @classmethod
    def unfused(cls, *args: Any) -> Any:
        """Return the result, by ops that have all derivatives."""
        raise NotImplementedError

    @classmethod
    def under_transform(cls, *args: Any) -> Any:
        level = _functorch.current_level()
        for x in args:
            is_batched = isinstance(x, Tensor) and _functorch.is_batchedtensor(x)
            if is_batched and _functorch.maybe_get_level(x) == level:
                return cls.apply(*args)  # It goes to `batched`.
        return cls.unfused(*args)

    @classmethod
    def under_autograd(cls, *args: Any) -> Any:
        tensors = [x for x in args if isinstance(x, Tensor)]
        if any(forward_ad.unpack_dual(x, level=0).tangent is not None for x in tensors):
            return cls.unfused(*args)
        return cls.recorded(*args) if wants_gradient(tensors) else cls.forward(*args)


class SingleResultOp(Op):
    """An op whose own derivatives are for no epilogue. With one, it has those of a `FusedOp`."""

    @staticmethod
    def as_fused(*args: Any) -> tuple[type[FusedOp], tuple[Any, ...]] | None:
        """Return that op and its arguments, if a call needs it."""
        raise NotImplementedError

    @classmethod
    def under_transform(cls, *args: Any) -> Any:
        fused = cls.as_fused(*args)
        return fused[0].under_transform(*fused[1])[0] if fused else super().under_transform(*args)

    @classmethod
    def under_autograd(cls, *args: Any) -> Any:
        fused = cls.as_fused(*args)
        return fused[0].under_autograd(*fused[1])[0] if fused else super().under_autograd(*args)

    @classmethod
    def recorded(cls, *args: Any) -> Any:
        fused = cls.as_fused(*args)
        return fused[0].recorded(*fused[1])[0] if fused else super().recorded(*args)


def call_by_name(name: str, *args: Any) -> Any:
    """Call an op whose last argument is a list of tensors, in a way that Dynamo can trace too."""
    if torch.compiler.is_dynamo_compiling():
        return getattr(torch.ops.warploom, name).default(*args)
    return Op.named[name].call(*args[:-1], *args[-1])


def wants_gradient(values: Sequence[Any]) -> bool:
    """Whether autograd would record a call on some arguments."""
    return torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in values)


def record(function: Any, *args: Any) -> Any:
    """Do what an `autograd.Function`'s `apply` does, but for its work on behalf of `torch.func`."""
    return super(torch.autograd.Function, function).apply(*args)


def _inputs(ctx: Any, tensors: Sequence[Tensor | None]) -> list[Any]:
    return [other if tensor is None else tensor for tensor, other in zip(tensors, ctx.others)]
