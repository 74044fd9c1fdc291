import ml_dtypes
import numpy as np
import pytest

from warploom import cute, testing


def test_cute_has_the_same_module():
    assert cute.testing is testing


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.float8_e4m3fn, np.int8])
def test_convert_changes_the_type_and_the_layout(device, dtype):
    values = np.random.default_rng(0).uniform(-100, 100, (3, 7, 20)).astype(np.float32)
    out = device.put(np.zeros((20, 3, 7), dtype).transpose(1, 2, 0))
    testing.convert(device.put(values), out)
    np.testing.assert_array_equal(device.get(out).astype("f"), values.astype(dtype).astype("f"))


def test_convert_refuses_another_shape():
    with pytest.raises(ValueError, match=r"shape \(2, 3\) to one of \(3, 2\)"):
        testing.convert(np.zeros((2, 3), "f"), np.zeros((3, 2), "f"))


def test_an_assertion_is_checked_when_its_value_is_known(simulator):
    positive = cute.jit(lambda x: testing.assert_(x > 0, "x is not positive"))
    positive(1)
    with pytest.raises(AssertionError, match="x is not positive"):
        positive(0)
    with pytest.raises(AssertionError, match="never"):
        testing.assert_(False, "never")
