import numpy as np
import pytest

from warploom import Int32, Int64, cute
from warploom.cute.runtime import from_dlpack

LARGEST = 2**31 - 1


def test_fast_division_is_pythons(device):
    @cute.kernel
    def kernel(divisor, numbers, out):
        thread = cute.arch.thread_idx()[0]
        out[0, thread], out[1, thread] = divmod(numbers[thread], divisor)
        out[2, thread] = numbers[thread] // divisor + thread % divisor

    @cute.jit
    def launch(divisor: Int32, numbers, out):
        kernel(cute.fast_divmod_create_divisor(divisor), numbers, out).launch(block=64)

    random = np.random.default_rng(0)
    numbers, out = np.zeros(64, np.int32), np.zeros((3, 64), np.int32)
    compiled = device.run(launch, 1, numbers, out)
    assert "div." not in compiled.kernels[0].ptx
    for divisor in [
        1,
        2,
        3,
        7,
        641,
        2**16,
        2**30 + 1,
        LARGEST,
        *random.integers(1, 9999, 8).tolist(),
    ]:
        top = LARGEST // divisor * divisor
        numbers = random.integers(-LARGEST, LARGEST, 64).astype(np.int32)
        numbers[:9] = [0, -1, divisor, divisor - 1, -divisor, top, top - 1, LARGEST, -LARGEST - 1]
        placed = device.put(out)
        compiled(
            divisor, *(from_dlpack(x, assumed_align=16) for x in (device.put(numbers), placed))
        )
        quotient, remainder = np.divmod(numbers, divisor)
        mixed = quotient + np.arange(64, dtype=np.int32) % divisor
        np.testing.assert_array_equal(device.get(placed), [quotient, remainder, mixed])


def test_a_constant_divisor():
    assert divmod(-7, cute.FastDivmodDivisor(3)) == (-3, 2)
    with pytest.raises(ValueError, match="from 1 to"):
        cute.FastDivmodDivisor(0)
    with pytest.raises(TypeError, match="divides Int32s"):
        Int64(1 << 40) // cute.FastDivmodDivisor(3)


def test_an_assumption_is_used_and_checked():
    seen = []

    @cute.jit
    def promise(n: Int32):
        n = cute.assume(n, divby=8)
        seen.append(str(cute.make_layout(n)))
        return n + 1

    assert promise(16) == 17
    assert seen == ["?{div=8}:1"]
    with pytest.raises(ValueError, match="12 was assumed to be a multiple of 8"):
        promise(12)
    assert cute.assume(16, divby=8) == 16
    with pytest.raises(ValueError, match="multiple of 8"):
        cute.assume(12, divby=8)
