"""Runs the ops of GEMMs on a quantised weight, by taking it apart into its `Parts`.

This happens below autograd, so a derivative is that of the op with any other weight.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._C import DisableTorchFunctionSubclass

from ...operators.dispatcher import shortcuts
from ...operators.gemm_call import BIAS
from .. import direct
from ..arguments import FLOATS, as_rows, check_linear
from ..epilogues import NO_EPILOGUE, dtype_name
from ..library import record, wants_gradient
from ..ops.cross_entropy import LogitGradients, LogitStatistics
from ..ops.gathered import GatheredMatmul, Sorting, with_unit_columns
from ..ops.gemms import as_type
from ..ops.layers import as_one_call
from ..ops.linear import Linear, bias_epilogue
from ..ops.masked import MaskedMatmul
from ..ops.matmul import FusedMatmul, Matmul
from ..ops.mlp import Mlp
from ..ops.moe import Moe
from ..ops.quantized import Dequantize, QuantizedMatmul, gemm_of, operands_of
from .formats import BITS, Parts, in_own_order
from .weight import QuantizedWeight

aten = torch.ops.aten
_WIDE = torch.bfloat16, torch.float16


def widened(weight: QuantizedWeight, dtype: torch.dtype) -> Tensor:
    """Return what `dequantize` does, from our kernel."""
    parts = weight._parts
    wide = in_own_order(Dequantize.call(*parts[:6], dtype)[..., : parts.columns], parts.order)
    return wide.mT if weight._is_transposed else wide


def is_mixed_input(dtype: torch.dtype, parts: Parts) -> bool:
    """Whether the GEMM multiplies `dtype` by `weight.mT` as it is. A row must have whole bytes."""
    return dtype in _WIDE and (BITS[parts.format] == 8 or parts.columns % 2 == 0)


def _mixed_input_gemm(
    a: Tensor, b: Any, offsets: Any, tokens: Any, controls: Any, types: str, *epilogue: Any
) -> list[Tensor] | None:
    """Return the outputs of a stage after `a @ b`, if a mixed-input GEMM can compute them."""
    text, numbers, tensors = epilogue
    if not (isinstance(b, QuantizedWeight) and b._is_transposed):
        return None
    if any(isinstance(x, QuantizedWeight) for x in (a, *tensors)):
        return None
    parts = b._parts
    is_k_grouped = offsets is not None and parts.codes.dim() == 2
    if is_k_grouped or not is_mixed_input(a.dtype, parts) or a.shape[-1:] != (parts.columns,):
        return None
    a = a if parts.order is None else a.index_select(-1, parts.order)
    given = a, *parts[:6], offsets, tokens, controls, types, text, numbers
    return QuantizedMatmul.call(*given, *tensors)  # type: ignore[no-any-return]


def _on_widened(op: Any, *args: Any) -> Any:
    """Run an op whose first two arguments are multiplied, on weights of the other one's type."""
    dtype = args[1 if isinstance(args[0], QuantizedWeight) else 0].dtype
    if dtype not in FLOATS:
        raise TypeError(f"a quantised weight multiplies bfloat16, float16 or float32, not {dtype}")
    wide = [widened(x, dtype) if isinstance(x, QuantizedWeight) else x for x in op.spread(args)]
    return op.call(*wide)


def _matmul(*args: Any) -> Any:
    a, b, offsets, controls, dtype, *epilogue = args
    types = dtype_name(dtype) if dtype else ""
    found = _mixed_input_gemm(a, b, offsets, None, controls, types, *epilogue)
    return found[0] if found else _on_widened(Matmul, *args)


def _fused_matmul(*args: Any) -> Any:
    a, b, offsets, controls, _, *stage = args
    found = _mixed_input_gemm(a, b, offsets, None, controls, *stage)
    return found or _on_widened(FusedMatmul, *args)


def _gathered_matmul(*args: Any) -> Any:
    (x, b), (offsets, tokens, _) = args[:2], Sorting(*args[2:5])
    found = _mixed_input_gemm(with_unit_columns(x), b, offsets, tokens, None, *args[5:])
    return found or _on_widened(GatheredMatmul, *args)


def _transposed(x: Any) -> Any:
    return x._transposed() if isinstance(x, QuantizedWeight) else x.T


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    check_linear(x, weight, bias)
    text, numbers, *tensors = bias_epilogue(bias)
    return _matmul(x, _transposed(weight), None, None, None, text, numbers, tensors)


def _addmm(bias: Tensor, a: Tensor, b: Tensor, **factors: Any) -> Any:
    if any(x != 1 for x in factors.values()) or bias.shape != b.shape[1:]:
        return torch.add(bias * factors.get("beta", 1), _mm(a, b), alpha=factors.get("alpha", 1))
    return _linear(a, _transposed(b), bias)


def _mm(a: Tensor, b: Tensor) -> Tensor:
    return _matmul(a, b, None, None, None, NO_EPILOGUE, [], [])


def _grouped_mm(
    a: Tensor, b: Tensor, offs: Any = None, bias: Any = None, out_dtype: Any = None
) -> Any:
    if a.dim() != 2 or b.dim() != 3 or offs is None or bias is not None:
        return NotImplemented
    return _matmul(a, b, offs, None, out_dtype, NO_EPILOGUE, [], [])


#: What `__torch_dispatch__` does for each op.
OPS: dict[Any, Callable[..., Any]] = {
    Matmul.op: _matmul,
    FusedMatmul.op: _fused_matmul,
    GatheredMatmul.op: _gathered_matmul,
    Linear.op: _linear,
    Mlp.op: lambda *args: Mlp.unfused(*Mlp.spread(args)),
    Moe.op: lambda *args: Moe.unfused(*Moe.spread(args)),
    **{x.op: partial(_on_widened, x) for x in (MaskedMatmul, LogitStatistics, LogitGradients)},
    aten.mm.default: _mm,
    aten.bmm.default: _mm,
    aten.addmm.default: _addmm,
}
if hasattr(aten, "_grouped_mm"):  # It came with torch 2.8.
    OPS[aten._grouped_mm.default] = _grouped_mm


def direct_linear(weight: QuantizedWeight, x: Tensor, bias: Tensor | None) -> Tensor | None:
    """Return `x @ weight.T + bias` without torch's dispatcher, if that has nothing to add."""
    if weight._is_transposed or not direct.has_no_function_mode():
        return None
    codes, is_trained = weight._codes, False
    if torch.is_grad_enabled():
        with DisableTorchFunctionSubclass():
            is_trained = weight.requires_grad
    if not is_trained and weight._order is None:
        operands = x, *weight._operands, *((None,) if bias is None else (bias, None))
        if (result := shortcuts.repeat((weight._kind, bias is None), operands)) is not None:
            return result
    if not direct.needs_no_dispatch((x, codes, bias)):
        return None
    if not is_mixed_input(x.dtype, weight._parts):
        return None
    with DisableTorchFunctionSubclass():
        if not (is_trained or wants_gradient((x, bias))):
            return _DirectLinear.forward(x, weight, bias)
        result = record(_DirectLinear, as_rows(x), weight, bias)
    return result if x.dim() == 2 else result.view(*x.shape[:-1], result.shape[-1])


class _DirectLinear(Linear):
    """`Linear`, with its derivatives, for plain tensors and a weight that the GEMM takes."""

    @classmethod
    def forward(cls, *args: Any) -> Tensor:
        x, weight, bias = args
        parts = weight._parts
        if parts.order is not None and x.shape[-1:] == (parts.columns,):
            x = x.index_select(-1, parts.order)
        name, rest = (weight._kind, bias is None), (None,) if bias is None else (bias, None)
        given = *operands_of(x, parts, None, None), *rest
        if (result := shortcuts.repeat(name, given)) is not None:
            return result
        rows, shape = as_rows(x), (*x.shape[:-1], parts.shape[-2])
        check_linear(rows, weight, bias)
        if not (rows is x or x.is_contiguous()):
            return cls.forward(rows, weight, bias).view(shape)
        call, views = gemm_of(rows, parts, None, None, None)
        if bias is not None:
            call = call._replace(epilogue=BIAS, operand_names=("bias",))
        result = shortcuts.run(name, call, (*views, *rest), given, None if rows is x else shape)
        return result if rows is x else result.view(shape)


def _call_gemm(op: Any, *args: Any) -> Any:
    """Go straight to an op's part in `OPS`, if torch's dispatcher has nothing to add."""
    given = op.spread(args)
    with DisableTorchFunctionSubclass():
        is_direct = direct.needs_no_dispatch(_plain_tensors(given)) and not wants_gradient(given)
        return OPS[op.op](*args) if is_direct else op.op(*args)


def _call_layers(op: Any, x: Tensor, w_in: Any, w_out: Any, *rest: Any) -> Tensor:
    """Return `mlp` or `moe`, as one call if it can be. Quantised weights take the type of `x`."""
    *others, tensors = rest
    with DisableTorchFunctionSubclass():
        weights = [
            as_type(w, x.dtype) if isinstance(w, QuantizedWeight) else w for w in (w_in, w_out)
        ]
        inputs = _plain_tensors((x, *weights, *others[: 2 if op is Moe else 0]))
        if not direct.needs_no_dispatch((*inputs, *tensors)):
            return op.op(x, *weights, *rest)
        args = x, *weights, *others, *tensors
        is_recorded = wants_gradient(args)
    if is_recorded:
        return op.recorded(*args)
    kinds = tuple([w._kind if isinstance(w, QuantizedWeight) else None for w in weights])
    return as_one_call(op.unfused, len(others) - 1, args, (kinds, inputs))


def _plain_tensors(values: Sequence[Any]) -> list[Any]:
    found: list[Any] = []
    for x in values:
        found += x._operands if isinstance(x, QuantizedWeight) else (x,)
    return found


#: What `__torch_function__` does for each op.
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{x.op: partial(_call_gemm, x) for x in (Matmul, FusedMatmul, GatheredMatmul, Linear)},
    **{x.op: partial(_call_layers, x) for x in (Mlp, Moe)},
}
