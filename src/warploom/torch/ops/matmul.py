"""`warploom::matmul`, for dense and grouped products."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...kernels.fusion.program import ACCUM
from .. import epilogues
from ..epilogues import NO_EPILOGUE
from ..library import Op
from ..programs import Differentiation
from .grouped import GroupedOuter
from .products import (
    EPILOGUE,
    Controls,
    computed,
    empty_result,
    multiplications,
    performance_of,
    plain,
    product_inputs,
    total,
    widened,
)


class Matmul(Op):
    """A dense product, or with `offsets` a grouped one, through a packed epilogue."""

    schema = (
        "matmul(Tensor a, Tensor b, Tensor? offsets, int[]? controls, ScalarType? out_dtype, "
        f"{EPILOGUE}) -> Tensor"
    )

    @staticmethod
    def compute(a: Tensor, b: Tensor, offsets: Any, controls: Controls, *rest: Any) -> Tensor:
        return computed(*product_inputs(a, b, offsets), performance_of(a, controls), *rest)

    @staticmethod
    def new_result(a: Tensor, b: Tensor, offsets: Any, controls: Controls, *rest: Any) -> Tensor:
        return empty_result(*product_inputs(a, b, offsets), False, *rest)

    multiplications = staticmethod(multiplications)

    @classmethod
    def gradients(
        cls, gradient: Tensor, needed: Sequence[bool], *args: Any
    ) -> tuple[Tensor | None, ...]:
        a, b, offsets, controls, _, epilogue, _, *tensors = args
        names = epilogues.tensor_names(epilogue)
        found: dict[str, Tensor] = {}
        if epilogue != NO_EPILOGUE:
            wanted = [name for name, own in zip(names, needed[7:]) if own]
            wanted += [ACCUM] if any(needed[:2]) else []
            found = _differentiation(gradient.shape, *args).gradients(gradient, wanted)
        of_a = of_b = None
        if any(needed[:2]):
            a, b = widened(a), widened(b)
            gradient = found.get(ACCUM, gradient).to(a.dtype).contiguous()
            if needed[0]:
                of_a = plain(gradient, b.mT, offsets, controls).sum_to_size(a.shape)
            if needed[1]:
                of_b = _gradient_of_b(a, b, offsets, controls, gradient)
        of_tensors = [found[x].to(y.dtype) if x in found else None for x, y in zip(names, tensors)]
        return of_a, of_b, None, None, None, None, None, *of_tensors

    @classmethod
    def tangent(cls, tangents: Sequence[Tensor | None], *args: Any) -> Tensor:
        a, b, offsets, controls, _, epilogue, *_ = args
        of_a, of_b = tangents[:2]
        given = zip(epilogues.tensor_names(epilogue), tangents[7:])
        moving = {name: tangent for name, tangent in given if tangent is not None}
        if of_a is not None or of_b is not None:
            product = partial(plain, offsets=offsets, controls=controls, dtype=torch.float32)
            moving[ACCUM] = total(
                None if of_a is None else product(of_a, b),
                None if of_b is None else product(a, of_b),
            )
        if epilogue == NO_EPILOGUE:
            return moving[ACCUM]
        return _differentiation(cls.new_result(*args).shape, *args).tangent(moving)

    @classmethod
    def batched(cls, count: int, is_mapped: Sequence[bool], *args: Any) -> Tensor:
        a, b, offsets, *options = args[:7]
        tensors = [(x, x.dim() - own) for x, own in zip(args, is_mapped) if isinstance(x, Tensor)]
        if offsets is not None or tensors[0][1] != 2 or any(rank > 2 for _, rank in tensors):
            return super().batched(count, is_mapped, *args)
        operands = [
            x.reshape(count, *(1, 1, *x.shape[1:])[-2:]) if own else x
            for x, own in zip(args[7:], is_mapped[7:])
        ]
        return cls.call(a.expand(count, -1, -1), b, None, *options, *operands)


def _differentiation(shape: torch.Size, *args: Any) -> Differentiation:
    a, b, offsets, controls, _, epilogue, numbers, *tensors = args
    traced, operands = epilogues.unpack(epilogue, numbers, tensors)
    assert traced is not None
    dtype = torch.float32 if a.is_floating_point() else torch.int32
    product = partial(plain, a, b, offsets, controls, dtype)
    return Differentiation(traced.written, operands, product, shape, offsets)


def _gradient_of_b(
    a: Tensor, b: Tensor, offsets: Tensor | None, controls: Controls, gradient: Tensor
) -> Tensor:
    """It takes the order of `b` itself, which saves autograd a copy."""
    is_transposed = b.stride(-1) != 1
    left, right = (gradient, a) if is_transposed else (a, gradient)
    if offsets is not None:
        found = GroupedOuter.op(left.flatten(0, -2), right.flatten(0, -2), offsets)
    elif b.dim() == 2:
        found = plain(left.flatten(0, -2).T, right.flatten(0, -2), None, controls)
    else:
        found = plain(left.mT, right, None, controls)
    return (found.mT if is_transposed else found).sum_to_size(b.shape)
