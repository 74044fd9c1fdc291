"""The helpers of programs that use operators."""

import ml_dtypes
import numpy as np
import pytest
import torch

import warploom
from warploom import cute
from warploom.cute.runtime import from_dlpack
from warploom.operators import DenseTensor, EpilogueArguments, Load, Store, Transport
from warploom.operators.utils.dtype import jax_type_from_cutlass_type
from warploom.operators.utils.tensor import TensorWrapper, get_stride_order, is_jax_array


def test_the_order_of_strides_is_the_one_that_marks_a_tensor():
    x = torch.zeros(2, 3, 4).permute(1, 2, 0)
    assert get_stride_order(x.stride()) == x.dim_order() == (2, 0, 1)
    assert get_stride_order((4, 4, 1)) == (0, 1, 2)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float4_e2m1fn_x2])
def test_a_torch_tensor_is_passed_as_itself_unless_it_is_read_otherwise(dtype):
    x = torch.zeros(4, 32, dtype=torch.uint8).view(dtype)
    wrapper = DenseTensor(x).copy().tensor
    assert wrapper.runtime_tensor is x
    compiled = cute.compile(cute.jit(lambda x: x.shape[1]), wrapper.compile_time_tensor)
    assert compiled(wrapper.runtime_tensor) == wrapper.shape[1]
    assert wrapper.laid_out((2, 32), wrapper.stride).runtime_tensor is not x
    as_bytes = from_dlpack(x.view(torch.uint8))
    as_bytes.element_type = warploom.Float8E5M2
    assert TensorWrapper(as_bytes).runtime_tensor.element_type is warploom.Float8E5M2


def test_the_types_and_arrays_of_jax():
    assert jax_type_from_cutlass_type(warploom.BFloat16) == ml_dtypes.bfloat16
    assert not is_jax_array(np.zeros(1))
    assert is_jax_array(pytest.importorskip("jax.numpy").zeros(1))


def test_transports_are_named_by_text_and_kept():
    def add(accum, C):
        D = accum + C
        return D

    C, D = np.zeros((2, 2, 4), np.float32)
    epilogue = EpilogueArguments(add, C=Load(C, "async_gmem_load"), D=D)
    assert epilogue.tensors["C"] is C
    assert {name: x.via for name, x in epilogue.transports.items()} == {
        "C": Transport.ASYNC_GMEM_LOAD
    }
    with pytest.raises(TypeError, match="must be an int"):
        Store(D, "sync_gmem_store", 64.0)
