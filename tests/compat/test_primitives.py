import cutlass
import numpy as np
import pytest
from cutlass import cute
from cutlass.experimental import primitives
from cutlass.experimental.primitives import nvvm_wrapper

from warploom import CompileError


def test_the_wrapper_module_has_the_same_names():
    assert nvvm_wrapper.shfl_sync is primitives.shfl_sync
    for module in (primitives, nvvm_wrapper):
        with pytest.raises(CompileError, match="no such instruction"):
            module.wmma_load()


def test_a_pointer_loads_and_stores_with_hints(device):
    @cute.kernel
    def kernel(data: cutlass.Array):
        value = data.data_ptr(1).nvvm_load_ext(cache_modifier="cg")
        data.data_ptr().nvvm_store_ext(value + 1, evict="noallocate")

    @cute.jit
    def launch(data):
        tiles = cute.zipped_divide(data, cute.core._pack_shape((2,)))
        kernel(tiles[None, 1]).launch()

    data = np.arange(4, dtype=np.int32)
    device.run(launch, data)
    assert data.tolist() == [0, 1, 4, 3]
