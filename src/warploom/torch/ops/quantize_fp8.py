"""`warploom::quantize_fp8`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...operators import ScaleMode
from ...operators.auxiliary import quantization
from ...operators.auxiliary.quantization import Fp8Tensors
from ..arguments import as_torch_dtype, check_tensors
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
    """Quantise a matrix or a stack of matrices to FP8, with a scale for each block of `mode`.

    The arguments are those of `warploom.quantize_fp8`. The result holds torch tensors, with None
    for a copy that was not asked for. No gradient is recorded.
    """
    check_tensors(x=x)
    quantization.check_mode(mode)
    return quantized(x, mode, as_torch_dtype(dtype), plain, transposed, offsets, indices)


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
        plain, transposed, offsets, indices = rest
        shapes = [None if each is None else each.shape for each in (x, offsets, indices)]
        layouts = _layouts(mode, dtype, plain, transposed, *shapes)
        made = Fp8Tensors(*[layout and layout.allocate(x) for layout in layouts])
        quantization.fill(made, x, ScaleMode[mode], offsets, indices)
        return [each for each in made if each is not None]

    @staticmethod
    def new_result(x: Tensor, mode: str, dtype: torch.dtype, *rest: Any) -> list[Tensor]:
        plain, transposed, offsets, indices = rest
        made = quantization.new_outputs(
            x, ScaleMode[mode], dtype_name(dtype), plain, transposed, offsets, indices, _allocate
        )
        return [each for each in made if each is not None]


class _Layout(NamedTuple):
    """That of an output. `padded_size` counts its elements, if padding follows the last."""

    shape: torch.Size
    strides: tuple[int, ...]
    dtype: torch.dtype
    padded_size: int | None

    @classmethod
    def of(cls, x: Tensor) -> _Layout:
        size = x.untyped_storage().nbytes() // x.itemsize
        return cls(x.shape, x.stride(), x.dtype, None if size == x.numel() else size)

    def allocate(self, like: Tensor) -> Tensor:
        if self.padded_size is None:
            return like.new_empty_strided(self.shape, self.strides, dtype=self.dtype)
        return like.new_empty(self.padded_size, dtype=self.dtype).as_strided(*self[:2])


@lru_cache(maxsize=4096)
def _layouts(
    mode: str, dtype: torch.dtype, plain: bool, transposed: bool, *shapes: torch.Size | None
) -> list[_Layout | None]:
    """Working them out at each call would take the host longer than the launch does."""
    x, *vectors = [None if y is None else torch.empty(y, device="meta") for y in shapes]
    options = ScaleMode[mode], dtype_name(dtype), plain, transposed
    made = quantization.new_outputs(x, *options, vectors[0], vectors[1], _allocate)
    return [None if each is None else _Layout.of(each) for each in made]


def _allocate(like: Tensor, shape: Sequence[int], dtype: str) -> Tensor:
    return like.new_empty(shape, dtype=getattr(torch, dtype))
