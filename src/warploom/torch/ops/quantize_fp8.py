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


def quantized(
    x: Tensor,
    mode: ScaleMode,
    dtype: torch.dtype,
    plain: bool = True,
    transposed: bool = False,
    offsets: Tensor | None = None,
    indices: Tensor | None = None,
) -> Fp8Tensors:
    """Return the tensors of `quantize_fp8`, by an op that torch can trace. None has a gradient."""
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
