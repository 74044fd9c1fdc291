"""Adds a weight's gradient to its FP32 `main_grad`, in the epilogue of the GEMM that finds it."""

from __future__ import annotations

from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.utils import flop_counter

from ...operators import GatheredOperand, GemmArguments, KGroupedGemmArguments, calls
from ..arguments import has_dtensor
from ..direct import needs_no_dispatch
from ..epilogues import ACCUMULATE
from ..library import TAGS
from .gemms import SCALED_INPUTS, Controls, Scaled, operands_of, parts_of, performance_of


def main_grad_of(weight: Tensor) -> Tensor | None:
    """Return the `main_grad` of a weight, or of the weight whose transpose it is, in its shape."""
    if not (torch.is_grad_enabled() and weight.requires_grad and weight.dim() > 1):
        return None
    if torch.compiler.is_dynamo_compiling():
        from ..dynamo import input_viewed_by

        leaf = input_viewed_by(weight)
    else:
        leaf = weight if weight.is_leaf else weight._base
    buffer = getattr(leaf, "main_grad", None)
    if buffer is None or has_dtensor(leaf):
        return None
    if not isinstance(buffer, Tensor) or buffer.dtype != torch.float32:
        return None  # Megatron adds the ordinary gradient to a buffer of any other type.
    if buffer.shape != leaf.shape:
        raise ValueError(
            f"a weight's `main_grad` must have its shape, {tuple(leaf.shape)}, not "
            f"{tuple(buffer.shape)}"
        )
    layout = weight.shape, weight.stride()
    if layout == (leaf.shape, leaf.stride()):
        return buffer
    is_transpose = leaf.dim() > 1 and layout == (leaf.mT.shape, leaf.mT.stride())
    return buffer.mT if is_transpose else None


class Target:
    """Where the gradient of a node's input number `at` goes in this backward pass.

    It goes to `buffer` only if the pass would add it to the weight's `grad`, as `backward` does and
    `torch.autograd.grad` doesn't. `edge` counts only the node's inputs that are tensors.
    """

    def __init__(
        self, ctx: Any, at: int, main_grad: Tensor | None, edge: int | None = None
    ) -> None:
        self.is_needed: bool = ctx.needs_input_grad[at]
        self.buffer = main_grad if self.is_needed and not torch.is_grad_enabled() else None
        self._weight = None
        if type(self.buffer) is not Tensor:  # It is None, or a compiler's, which knows no pass.
            return
        node = ctx.next_functions[at if edge is None else edge][0]
        while not hasattr(node, "variable"):  # Go past a transposition, and a cast.
            node = node.next_functions[0][0]
        try:
            self.is_needed = torch._C._will_engine_execute_node(node)
        except RuntimeError:  # `torch.autograd.grad` is to return it.
            self.buffer = None
        if self.is_needed and self.buffer is not None:
            self._weight = node.variable

    def returned(self, gradient: Tensor | None, like: Any) -> Tensor | None:
        """Return what the node gives for the input.

        Megatron's hook wants some gradient, and a flag that says not to add it again.
        """
        if not hasattr(self._weight, "grad_added_to_main_grad"):
            return gradient
        assert self._weight is not None
        self._weight.grad_added_to_main_grad = True
        unused = self._weight.new_empty_strided(like.shape, like.stride(), dtype=like.dtype)
        return unused.zero_() if getattr(self._weight, "zero_out_wgrad", False) else unused


def add_product(
    total: Tensor, a: Tensor, b: Tensor, offsets: Any, controls: Controls, *indices: Tensor | None
) -> None:
    """Add `a @ b` to `total`. Any offsets divide K, and then `indices` may gather each along K."""
    add = _add if needs_no_dispatch((total, a, b, offsets)) else _op
    add(total, a, b, offsets, controls, *indices)


def gathered_along_k(a: Tensor, b: Tensor, of_a: Any = None, of_b: Any = None) -> tuple[Any, Any]:
    """Return the factors of a K-grouped GEMM, each gathered by any indices for it."""
    return (
        a if of_a is None else GatheredOperand(a.T, of_a, is_transposed=True),
        b if of_b is None else GatheredOperand(b, of_b),
    )


def _add(
    total: Tensor, a: Any, b: Any, offsets: Any, controls: Controls, *indices: Tensor | None
) -> None:
    # Buffers are often views of one, whose version a compiled graph checks: `data` has its own.
    total, performance = total.data, performance_of(a, controls)
    kind = GemmArguments if offsets is None else KGroupedGemmArguments
    inputs = (a, b) if offsets is None else (*gathered_along_k(a, b, *indices), offsets)
    calls.compute(kind, inputs, total, ACCUMULATE, {"total": total}, None, performance)


def add_scaled_product(total: Tensor, a: Scaled, b: Scaled, offsets: Tensor | None) -> None:
    """Do `add_product` for quantised factors."""
    add = _add_scaled if needs_no_dispatch((total, a.values, b.values, offsets)) else _scaled_op
    add(total, *parts_of(a, b, offsets))


def _add_scaled(total: Tensor, *parts: Any) -> None:
    _add(total, *operands_of(*parts), parts[2], None)


# `torch.library.custom_op` would raise the buffer's version too.
_library = torch.library.Library("warploom", "FRAGMENT")
_library.define(
    "add_product(Tensor(a!) total, Tensor a, Tensor b, Tensor? offsets, int[]? controls, "
    "Tensor? a_indices=None, Tensor? b_indices=None) -> ()",
    tags=TAGS,
)
_library.define(f"add_scaled_product(Tensor(a!) total, {SCALED_INPUTS}) -> ()", tags=TAGS)
_library.impl("add_product", _add, "CompositeExplicitAutograd")
_library.impl("add_scaled_product", _add_scaled, "CompositeExplicitAutograd")
_op, _scaled_op = torch.ops.warploom.add_product, torch.ops.warploom.add_scaled_product
torch.library.register_fake(_op.default, lambda *_: None, lib=_library)
torch.library.register_fake(_scaled_op.default, lambda *_: None, lib=_library)


@flop_counter.register_flop_formula(_scaled_op, get_raw=True)  # type: ignore[untyped-decorator]
def _scaled_flops(*args: Any, **_: Any) -> int:
    return _flops(*args[:4])  # type: ignore[no-any-return]


@flop_counter.register_flop_formula(_op, get_raw=True)  # type: ignore[untyped-decorator]
def _flops(total: Tensor, a: Tensor, b: Tensor, offsets: Any, *rest: Any, **_: Any) -> int:
    matrices = total.shape if offsets is None else total.shape[-2:]
    k = next((x for x in rest[1:] if x is not None), a).shape[-1]
    return 2 * prod(matrices) * k  # type: ignore[no-any-return]
