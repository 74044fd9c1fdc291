"""PyTorch tensors for testing block-scaled GEMMs: swizzled scale factors, and packed FP4."""

from __future__ import annotations

from typing import Any

from ...cute.runtime import Tensor, from_dlpack
from ...frontend.numeric import Numeric
from ..tensor_helpers import torch_dtype

__all__ = ["create_scale_factor_tensor", "decode_float4e2m1fn", "unpack_scale_factors"]

_E2M1 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)


def _swizzled_shape(mn: int, k: int, l: int, sf_vec_size: int) -> tuple[int, ...]:
    """The factors in the order of memory: chunks of 128 rows by 4 blocks, along K first."""
    return l, -(-mn // 128), -(-k // (4 * sf_vec_size)), 32, 4, 4


def create_scale_factor_tensor(
    mn: int, k: int, l: int, sf_vec_size: int, dtype: type[Numeric]
) -> tuple[Any, Tensor, Any]:
    """Return random factors of 1 and 2 for an operand of (mn, k, l), in three forms.

    Those are each element's factor, as float32 on the CPU; the swizzled factors as an argument of
    a kernel; and PyTorch's contiguous tensor of them, which is on the GPU if there is one.
    """
    import torch

    values = torch.randint(1, 3, _swizzled_shape(mn, k, l, sf_vec_size)).float()
    stored = values.to("cuda" if torch.cuda.is_available() else "cpu").to(torch_dtype(dtype))
    argument = from_dlpack(stored.permute(3, 4, 1, 5, 2, 0), assumed_align=16)
    each = unpack_scale_factors(values, sf_vec_size, mn, k, l)
    return each, argument.mark_layout_dynamic(leading_dim=3), stored


def unpack_scale_factors(sf: Any, sf_vec_size: int, mn: int, k: int, l: int) -> Any:
    """Return the factor of each element of an operand of (mn, k, l), given the swizzled ones."""
    shape = _, high, wide, *_ = _swizzled_shape(mn, k, l, sf_vec_size)
    if sf.numel() != l * high * wide * 512:
        raise ValueError(
            f"an operand of {(mn, k, l)} has {l * high * wide * 512} swizzled scales in blocks of "
            f"{sf_vec_size}, not {sf.numel()}"
        )
    blocks = sf.float().reshape(shape).permute(0, 1, 4, 3, 2, 5).reshape(l, 128 * high, 4 * wide)
    return blocks.repeat_interleave(sf_vec_size, dim=2)[:, :mn, :k].permute(1, 2, 0)


def decode_float4e2m1fn(u8: Any) -> Any:
    """Return the float32 values of FP4 data that has a byte for each value, as (mn, k, l).

    The values are packed in pairs, the first in the low bits, at the start of the tensor's memory.
    That is how `cute_tensor_like` keeps them.
    """
    import torch

    count = u8.numel()
    values = torch.empty_like(u8, dtype=torch.float32)
    if u8.element_size() != 1 or values.stride() != u8.stride():
        raise ValueError(f"expected compact bytes, not {u8.dtype} with the strides {u8.stride()}")
    pairs = u8.as_strided((-(-count // 2),), (1,)).view(torch.uint8).long()
    table = values.new_tensor([*_E2M1, *[-value for value in _E2M1]])
    codes = torch.stack([pairs & 15, pairs >> 4], dim=-1).flatten()[:count]
    values.as_strided((count,), (1,)).copy_(table[codes])
    return values
