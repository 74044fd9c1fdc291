import numpy as np
import pytest

from warploom import BFloat16, Int8, cute
from warploom.utils import distributed


def test_a_block_waits_for_the_others_at_a_lock(device):
    @cute.kernel
    def kernel(out, locks):
        block, arrivals, gate = cute.arch.block_idx()[0], locks.iterator, locks.iterator + 1
        if block == 0:
            distributed.spin_lock_atom_cas_acquire_wait(
                arrivals, expected_val=2, reset_val=7, scope="gpu"
            )
            out[0] = out[1] + out[2]
            distributed.atomicAdd(gate, 3)
        else:
            out[block] = 10 * block
            distributed.red_add1(arrivals, order="release", scope="gpu")
            distributed.spin_lock_ld_lt_relaxed_wait(gate, expected_val=3, scope="gpu")

    out, locks = np.zeros(3, np.int32), np.zeros(2, np.int32)
    device.run(cute.jit(lambda out, locks: kernel(out, locks).launch(grid=3)), out, locks)
    assert (out.tolist(), locks.tolist()) == ([30, 10, 20], [7, 3])


def compiled(body):
    kernel = cute.kernel(lambda data: body(data.iterator))
    host = cute.jit(lambda data: kernel(data).launch())
    return cute.compile(host, np.zeros(8, np.int32), options="--gpu-arch sm_100a")


def test_multimem_is_assembled():
    def body(address):
        for kind in ("4xf32", "8xf16", "8xbf16", "16xe4m3", "16xe5m2"):
            words = getattr(distributed, f"multimem_ld_reduce_{kind}")(address)
            distributed.multimem_st_4xb32(address, *words)
        for count in (2, 4):
            words = distributed.multimem_ld_reduce(address, dtype=BFloat16, num_elements=count)
            distributed.multimem_st(address, *words)
        distributed.multimem_red_release_sys_add1(address)

    ptx = compiled(body).ptx
    assert (ptx.count("multimem.ld_reduce"), ptx.count("multimem.st")) == (7, 7)
    assert "add.acc::f32.v4.bf16x2" in ptx
    assert "multimem.red.release.sys" in ptx


@pytest.mark.parametrize(("dtype", "count"), [(Int8, 4), (BFloat16, 3), (BFloat16, 6)])
def test_what_multimem_cannot_add_is_refused(dtype, count):
    with pytest.raises((TypeError, ValueError), match=r"multimem|don't fill"):
        compiled(lambda at: distributed.multimem_ld_reduce(at, dtype=dtype, num_elements=count))
