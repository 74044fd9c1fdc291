import cutlass
import numpy as np
import pytest
from cutlass import cute
from cutlass.cute.runtime import from_dlpack


@cute.kernel
def mark_kernel(a):
    a[0, 1] = 1


@cute.jit
def mark(a):
    mark_kernel(a).launch()


def test_only_a_dynamic_tensor_of_the_other_major_mode_is_transposed(simulator, tmp_path):
    shape = cute.sym_int(divisibility=4), cute.sym_int()
    fake = cute.runtime.make_fake_compact_tensor(cutlass.Float32, shape, stride_order=(1, 0))
    compiled = cute.compile(mark, fake)
    compiled.export_to_c(tmp_path, "mark")
    compiled.export_to_c(tmp_path / "ffi.o")
    function, a = cute.runtime.load_module(tmp_path / "mark.o").mark, np.zeros((4, 3), np.float32)
    columns = from_dlpack(a.T).mark_layout_dynamic()
    with pytest.warns(UserWarning, match=r"`a` has the layout \(3, 4\):\(1, 3\).* its transpose"):
        function(columns)
    assert a.ravel().tolist() == [0, 1] + [0] * 10
    for refused, argument in [
        (function, a.T),
        (function, from_dlpack(a[:3].T).mark_layout_dynamic()),
        (compiled, columns),
        (cute.runtime.load_module(tmp_path / "ffi.o").mark, columns),
    ]:
        with pytest.raises(ValueError, match="must be a multiple of 4"):
            refused(argument)
