"""`warploom::quantize_fp8`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...operators import ScaleMode, quantization
from ...operators.quantization import Fp8Tensors
from ..epilogues import dtype_name
from ..library import Op

__all__ = ["Fp8Tensors", "quantize_fp8", "quantized"]


def quantize_fp8(
    x: Tensor,
    mode: ScaleMode = ScaleMode.Blockwise1x128,
    dtype: torch.dtype = torch.float8_e4m3fn,
    *,
    plain: bool = True,
    transposed: bool = False,
    offsets: Tensor | None = None,
    indices: Tensor | None = None,
) -> Fp8Tensors:
    """Return the tensors of what `warploom.quantize_fp8` does. None has a gradient."""
    quantization.check_mode(mode)
    return quantized(x, mode, dtype, plain, transposed, offsets, indices)


def quantized(
    x: Tensor,
    mode: ScaleMode,
    dtype: torch.dtype,
    plain: bool = True,
    transposed: bool = False,
    offsets: Tensor | None = None,
    indices: Tensor | None = None,
) -> Fp8Tensors:
    """Do `quantize_fp8`, through torch's dispatcher only if that has something to do."""
    x = x.detach() if x.requires_grad else x
    is_traced = torch.compiler.is_dynamo_compiling()
    call = torch.ops.warploom.quantize_fp8.default if is_traced else QuantizeFp8.call
    made = iter(call(x, mode.name, dtype, plain, transposed, offsets, indices))
    wanted = plain, plain, transposed, transposed, transposed and offsets is not None
    return Fp8Tensors(*[next(made) if is_wanted else None for is_wanted in wanted])


class QuantizeFp8(Op):
    """Those fields of `Fp8Tensors` that are asked for. The mode is given by its name."""

    schema = (
        "quantize_fp8(Tensor x, str mode, ScalarType dtype, bool plain, bool transposed, "
        "Tensor? offsets, Tensor? indices) -> Tensor[]"
    )

    @staticmethod
    def compute(x: Tensor, mode: str, dtype: torch.dtype, *rest: Any) -> list[Tensor]:
        made = quantization.quantized(x, ScaleMode[mode], dtype_name(dtype), *rest)
        return [each for each in made if each is not None]

    @staticmethod
    def new_result(x: Tensor, mode: str, dtype: torch.dtype, *rest: Any) -> list[Tensor]:
        plain, transposed, offsets, indices = rest
        made = quantization.new_outputs(
            x, ScaleMode[mode], dtype_name(dtype), plain, transposed, offsets, indices, _allocate
        )
        return [each for each in made if each is not None]

    @staticmethod
    def multiplications(*_: Any) -> int:
        return 0


def _allocate(like: Tensor, shape: Sequence[int], dtype: str) -> Tensor:
    return like.new_empty(shape, dtype=getattr(torch, dtype))
