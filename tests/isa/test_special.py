import numpy as np
import pytest
from machine.support import launch, op, thread, zeros

from warploom import cute, ir
from warploom.isa.special import SharedBase, SpecialRegister


def read(name):
    return op(SpecialRegister(name))


def flat(vector, extents):
    x, y, z = (read(f"{vector}.{axis}") for axis in "xyz")
    return x + read(f"{extents}.x") * (y + read(f"{extents}.y") * z)


def test_every_thread_knows_its_place(device):
    grid, block, cluster = (4, 2, 3), (5, 4, 2), (2, 2, 1)
    vectors = ("tid", "ctaid", "clusterid", "cluster_ctaid", "nctaid", "nclusterid")
    names = [f"{vector}.{axis}" for vector in vectors for axis in "xyz"]
    names += ["laneid", "cluster_ctarank", "cluster_nctarank", "dynamic_smem_size"]

    @cute.kernel
    def kernel(out):
        for column, name in enumerate(names):
            out[flat("ctaid", "nctaid"), flat("tid", "ntid"), column] = read(name)

    out = zeros((24, 40, len(names)))
    launch(device, kernel, out, grid=grid, block=block, cluster=cluster, smem=48)
    for number, (z, y, x) in enumerate(np.ndindex(*grid[::-1])):
        for index, place in enumerate(np.ndindex(*block[::-1])):
            expected = [*place[::-1], x, y, z, x // 2, y // 2, z, x % 2, y % 2, 0, *grid, 2, 1, 3]
            assert out[number, index].tolist() == [*expected, index % 32, x % 2 + y % 2 * 2, 4, 48]


def test_lane_masks(device):
    relations = {
        "eq": np.equal,
        "lt": np.less,
        "le": np.less_equal,
        "gt": np.greater,
        "ge": np.greater_equal,
    }

    @cute.kernel
    def kernel(out):
        for row, relation in enumerate(relations):
            out[row, thread()] = read(f"lanemask_{relation}")

    out = zeros((5, 32))
    launch(device, kernel, out)
    bits = out[:, :, None] >> np.arange(32) & 1
    for row, holds in zip(bits, relations.values()):
        assert (row == holds(np.arange(32), np.arange(32)[:, None])).all()


def test_time_goes_forward_and_the_multiprocessor_exists(device):
    @cute.kernel
    def kernel(out):
        clock, timer = read("clock64"), read("globaltimer")
        cute.arch.nanosleep(5000)
        out[0] = cute.Int32(read("clock64") > clock)
        out[1] = cute.Int32(read("globaltimer") >= timer)
        out[2] = cute.Int32(read("smid") < read("nsmid"))

    out = zeros(3)
    launch(device, kernel, out, block=1)
    assert out.tolist() == [1, 1, 1]


def test_the_shared_window_carries_the_rank(device):
    @cute.kernel
    def kernel(out):
        out[read("ctaid.x")] = cute.Int32(op(SharedBase()))

    out = zeros(4)
    launch(device, kernel, out, block=1, grid=4, cluster=2, smem=64)
    assert out.tolist() == [0x400, 0x1000400] * 2


def test_static_extents_become_facts():
    kernel = ir.Kernel("k", ir.SM_90A, grid=(None, 6, 1), block=(128, 1, 1), cluster=(2, 3, 1))
    with ir.building(kernel):
        bounds = {
            name: SpecialRegister(name)().facts[1:]
            for name in ("tid.x", "tid.y", "ntid.x", "ctaid.y", "nclusterid.y", "cluster_ctarank")
        }
    assert [*bounds.values()] == [(0, 127), (0, 0), (128, 128), (0, 5), (2, 2), (0, 5)]


def test_an_unknown_register_is_refused():
    with pytest.raises(ValueError, match=r"%tid\.w"):
        SpecialRegister("tid.w")
