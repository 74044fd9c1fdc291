"""Tells when a call may skip torch's dispatcher, and runs `linear` on plain tensors."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _device

from ..operators import GemmArguments, PerformanceControls
from ..operators.arguments import ProductArguments
from ..operators.dispatcher import run, shortcuts
from ..operators.gemm_call import BIAS, GemmCall
from ..operators.recording import is_plain_class, is_seen_by_torch, plain_classes, torch_state
from .arguments import as_rows, check_linear

_TF32 = PerformanceControls(allow_tf32=True)
# `isinstance` is slow to say no.
_NOT_TENSORS = {type(None), str, list, int, float, bool, torch.dtype}
_has_storage = torch._C._has_storage
_HAS_PRECISIONS = hasattr(torch._C, "_get_fp32_precision_getter")


def is_plain(values: Sequence[object]) -> bool:
    """Whether a call has nothing to record, and no mode, subclass or compiler to serve."""
    return not is_seen_by_torch(values) and has_no_function_mode()


def needs_no_dispatch(values: Sequence[Any]) -> bool:
    """Whether torch's dispatcher would do nothing for a call but record its gradient."""
    if torch.compiler.is_dynamo_compiling() or torch_state().is_intercepted():
        return False
    for x in values:
        if (cls := type(x)) in _NOT_TENSORS:
            continue
        if cls in plain_classes or is_plain_class(cls):
            # Autograd may hand on a gradient that is batched, or known to be zero, and has no data.
            if not (_has_storage(x) and x.data_ptr()):
                return False
        elif isinstance(x, Tensor):
            return False
    return has_no_function_mode()


def has_no_function_mode() -> bool:
    """Whether no mode overrides torch's functions."""
    modes = torch._C._len_torch_function_stack()  # A default device is one, but changes no GEMM.
    return not modes or (modes == 1 and _device.CURRENT_DEVICE is not None)


def torchs_performance(a: Tensor) -> PerformanceControls | None:
    """Return the controls that allow TF32, if `a` is FP32 and torch's own setting allows it."""
    if a.dtype is not torch.float32:
        return None
    settings = torch.backends.cuda.matmul
    is_asked = settings.fp32_precision == "tf32" if _HAS_PRECISIONS else settings.allow_tf32
    return _TF32 if is_asked else None


class _LinearCall(NamedTuple):
    """A GEMM that is given its weight as (N, K), so that no call pays for a transposed view."""

    gemm: GemmCall

    @property
    def names(self) -> tuple[str, ...]:
        return self.gemm.names

    def arguments(self, operands: Sequence[Any]) -> tuple[ProductArguments, Any]:
        x, weight, *rest = operands
        check_linear(x, weight, rest[0])
        return self.gemm.arguments((x, weight.T, *rest))

    def row_operands(self, shapes: Sequence[Sequence[int] | None]) -> list[int] | None:
        return self.gemm.row_operands(shapes)


def repeat_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor | None:
    """Return what `linear` does, if the call has been made before and torch need not see it."""
    if not has_no_function_mode():
        return None
    operands = (x, weight, None) if bias is None else (x, weight, bias, None)
    return shortcuts.repeat(_name(x, bias), operands)


def _name(x: Tensor, bias: Tensor | None) -> Hashable:
    return "linear", x.dtype is torch.float32 and torchs_performance(x), bias is None


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Return `x @ weight.T + bias`, over the last mode of `x`."""
    rows, shape = as_rows(x), (*x.shape[:-1], *weight.shape[:1])
    rest = (weight, None) if bias is None else (weight, bias, None)
    gemm = GemmCall(GemmArguments, performance=torchs_performance(x))
    if bias is not None:
        gemm = gemm._replace(epilogue=BIAS, operand_names=("bias",))
    call, operands = _LinearCall(gemm), (rows, *rest)
    if rows is x:
        return shortcuts.run(_name(x, bias), call, operands)
    if x.is_contiguous():
        return shortcuts.run(_name(x, bias), call, operands, (x, *rest), shape).view(shape)
    return run(call, operands).view(shape)
