import numpy as np
import pytest
import torch

import warploom
import warploom.torch as helpers
from warploom import cute
from warploom.cute.runtime import from_dlpack
from warploom.torch import TensorInitType
from warploom.utils.tensor_helpers import create_cute_tensor_for_fp8


def test_each_type_has_torchs_dtype():
    names = ["Boolean", "Uint16", "BFloat16", "TFloat32", "Float8E4M3FN"]
    dtypes = [torch.bool, torch.uint16, torch.bfloat16, torch.float32, torch.float8_e4m3fn]
    assert [helpers.dtype(warploom.dtype(name)) for name in names] == dtypes
    with pytest.raises(TypeError, match="no dtype for Int4"):
        helpers.dtype(warploom.Int4)


@pytest.mark.parametrize(
    ("is_mode0_major", "strides"), [(True, (1, 30, 1200)), (False, (40, 1, 1200))]
)
@pytest.mark.parametrize(("dtype", "low"), [(warploom.Float8E5M2, -2), (warploom.Uint8, 0)])
def test_a_matrix_holds_small_whole_numbers(is_mode0_major, strides, dtype, low):
    torch.manual_seed(0)
    matrix = helpers.matrix(2, 30, 40, is_mode0_major, dtype)
    assert (matrix.shape, matrix.stride()) == ((30, 40, 2), strides)
    assert (matrix * torch.ones(1)).unique().tolist() == list(range(low, low + 4))


def test_each_kind_of_initialisation_takes_its_own_config():
    def make(kind, config):
        return helpers.create_and_permute_torch_tensor((4000,), torch.float32, None, kind, config)

    torch.manual_seed(0)
    assert make(TensorInitType.SCALAR, helpers.ScalarInitConfig(2.5)).unique().tolist() == [2.5]
    normal = make(TensorInitType.GAUSSIAN, helpers.GaussianInitConfig(mean=1, std=2, scale=3))
    assert (round(normal.mean().item()), round(normal.std().item())) == (3, 6)
    with pytest.raises(ValueError, match="takes a RandomInitConfig"):
        make(TensorInitType.RANDOM, helpers.ScalarInitConfig())


@pytest.mark.parametrize("name", ["Float8E4M3FN", "Float8E5M2", "Float16"])
def test_data_is_converted_as_a_kernel_converts_it(name):
    dtype = warploom.dtype(name)
    values = torch.tensor([[0.3, -1.7, 500.0], [1e6, -float("inf"), 17.5]]).t()
    tensor, held = helpers.cute_tensor_like(values, dtype, True, 16)
    assert (tensor.element_type, tensor.stride, tensor.dynamic_strides_mask) == (
        dtype,
        (1, 3),
        (0, 1),
    )
    by_kernel, expected = helpers.cute_tensor_like(torch.zeros(3, 2), dtype, False)
    cute.testing.convert(values.to(held.device), by_kernel)
    assert held.tolist() == expected.tolist()


def test_a_reference_in_floats_wraps_as_an_integer_accumulator_does():
    _, held = helpers.cute_tensor_like(torch.tensor([130.0, -129.0, -1.7]), warploom.Int8, False)
    assert held.tolist() == [-126, 127, -1]


def test_a_copy_is_made_even_of_the_same_type():
    data = torch.ones(4)
    _, held = helpers.cute_tensor_like(data, warploom.Float32, False)
    held += 1
    assert data.tolist() == [1] * 4


def test_bytes_are_filled_with_eight_bit_floats(simulator):
    values = torch.tensor([[1.0, -2.0], [0.5, 448.0]])
    wanted = values.to(torch.float8_e4m3fn).view(torch.uint8).tolist()
    storages = [torch.zeros(2, 2, dtype=torch.uint8) for _ in range(2)] + [np.zeros((2, 2), "B")]
    create_cute_tensor_for_fp8(storages[0], warploom.Float8E4M3FN, 1, values)
    for storage in storages[1:]:
        tensor = from_dlpack(storage)
        tensor.element_type = warploom.Float8E4M3FN
        assert helpers.convert_cute_tensor(values, tensor, warploom.Float8E4M3FN) is tensor
    assert [storage.tolist() for storage in storages] == [wanted] * 3


def test_streams_are_those_of_the_bindings():
    streams = helpers.default_stream(), helpers.current_stream()
    assert [(type(stream).__name__, int(stream)) for stream in streams] == [("CUstream", 0)] * 2
