import numpy as np
import pytest

import warploom as wl
from warploom import AddressSpace, Array, Int32, Int64, Pointer, Vector, cute


def run(device, body, *arrays):
    """Run `body` as a kernel whose parameters are Pointers."""
    kernel = cute.kernel(body)

    @cute.jit
    def launch(*tensors):
        kernel(*[tensor.iterator for tensor in tensors]).launch()

    return device.run(launch, *arrays)


def copy_four(source: Pointer, out: Pointer):
    start = source + source[0]
    out.store(start.load(count=4))
    (out + 4).store(start.load(count=4, alignment=16))


def test_only_a_promise_widens_an_access_of_unknown_alignment(device):
    source, out = np.arange(4, 12, dtype=np.int32), np.zeros(8, np.int32)
    ptx = run(device, copy_four, source, out).__ptx__
    assert out.tolist() == [8, 9, 10, 11] * 2
    assert (ptx.count("ld.global.v4"), ptx.count("ld.global.b32")) == (1, 5)


def test_the_simulator_checks_the_promise(simulator):
    with pytest.raises(wl.SimulationError, match="16"):
        run(simulator, copy_four, np.arange(1, 9, dtype=np.int32), np.zeros(8, np.int32))


def test_volatile_and_invariant_accesses(device):
    def body(source: Pointer, out: Pointer):
        out.store(source.load(is_volatile=True), is_volatile=True)
        out[1] = (source + 1).load(is_invariant=True)

    out = np.zeros(2, np.int32)
    ptx = run(device, body, np.array([5, 6], np.int32), out).__ptx__
    assert out.tolist() == [5, 6]
    assert all(name in ptx for name in ("ld.volatile", "st.volatile", "ld.global.nc"))


def test_masked_accesses(device):
    def body(source: Pointer, out: Pointer):
        values = source.masked_load(Vector.from_elements([True, True, False, False]))
        out.masked_store(values + 1, Vector.from_elements([False, True, True, False]))

    out = np.full(4, -1, np.int32)
    run(device, body, np.array([5, 6], np.int32), out)
    assert out.tolist() == [-1, 7, 1, -1]


def test_addresses_survive_integers_types_and_spaces(device):
    def body(out: Pointer):
        shared = Array(Int32, 4, space=AddressSpace.smem).data_ptr()
        generic = shared.tospace(AddressSpace.generic)
        generic[1] = 3
        generic.tospace(AddressSpace.smem)[0] = 2
        pair = wl.inttoptr(shared.toint(), AddressSpace.smem, Int64).load()
        Pointer(wl.inttoptr(out.toint(Int64) + 8, 1, Int32), dtype=Int64).store(pair)

    out = np.zeros(4, np.int32)
    run(device, body, out)
    assert out.tolist() == [0, 0, 2, 3]


def test_a_tensors_raw_pointer_keeps_its_swizzle(device):
    def body(out: Pointer):
        plain = cute.arch.alloc_smem(Int32, 64, 1024)
        swizzled = cute.recast_ptr(plain, cute.make_swizzle(3, 4, 3)).raw_ptr()
        (swizzled + 32).store(Vector(range(8)), alignment=32)
        out.store((plain.raw_ptr() + 32).load(count=8))

    out = np.zeros(8, np.int32)
    run(device, body, out)
    assert out.tolist() == [4, 5, 6, 7, 0, 1, 2, 3]
