"""Tensors for testing block-scaled GEMMs."""

import pytest
import torch

import warploom
from warploom import cute
from warploom.torch import cute_tensor_like
from warploom.utils import blockscaled_layout
from warploom.utils.gemm import tensor_utils


def test_swizzled_factors_are_where_a_kernels_layout_finds_them():
    mn, k, l = shape = 130, 80, 2
    each, argument, stored = tensor_utils.create_scale_factor_tensor(
        *shape, 16, warploom.Float8E8M0FNU
    )
    assert (each.shape, each.unique().tolist()) == (shape, [1, 2])
    assert (argument.element_type, argument.shape) == (warploom.Float8E8M0FNU, (32, 4, 2, 4, 2, 2))
    assert torch.equal(tensor_utils.unpack_scale_factors(stored, 16, mn, k, l).cpu(), each)
    places = tensor_utils.unpack_scale_factors(torch.arange(stored.numel()), 16, mn, k, l)
    layout = blockscaled_layout.tile_atom_to_shape_SF(shape, 16)
    for coordinate in [(0, 15, 0), (33, 16, 0), (100, 63, 1), (129, 79, 1)]:
        assert places[coordinate] == cute.crd2idx(coordinate, layout)
    with pytest.raises(ValueError, match="has 4096 swizzled scales"):
        tensor_utils.unpack_scale_factors(stored[:1], 16, mn, k, l)


def test_fp4_is_decoded_as_it_was_packed():
    values = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6]).outer(torch.tensor([1, -1]))
    values = values.reshape(2, 2, 4).permute(1, 2, 0)
    _, packed = cute_tensor_like(values, warploom.Float4E2M1FN, is_dynamic_layout=True)
    assert torch.equal(tensor_utils.decode_float4e2m1fn(packed).cpu(), values)
    with pytest.raises(ValueError, match="compact bytes"):
        tensor_utils.decode_float4e2m1fn(packed[:, ::2])
