import numpy as np
import pytest

import warploom
from warploom import CompileError, Float16, Float32, Int8, Int32, Int64, cute, ir, pipeline, utils


@cute.struct
class Storage:
    flag: Int8
    tile: cute.struct.Align[cute.struct.MemRange[Float16, 16], 64]


def trace(body):
    """Return the IR of a kernel that runs `body`."""
    traced = []

    @cute.kernel
    def kernel(n):
        body(n)
        traced.append(ir.current().function)

    @cute.jit
    def launch(n: Int32):
        kernel(n).launch()
        assert utils.get_kernel_smem_size(kernel) == traced[0].shared_bytes

    cute.compile(launch, 1)
    return traced[0]


def test_allocations_follow_one_another_under_their_names():
    def body(_):
        smem = utils.SmemAllocator()
        counter = smem.allocate(Int32)
        smem.allocate(Storage)
        raw = utils.SmemAllocator().allocate(3)
        wide = smem.allocate_array(Int64, 2)
        matrix = smem.allocate_tensor(Float32, cute.make_layout((2, 2), stride=(1, 4)), 32)
        other = cute.arch.alloc_smem(Float16, 4)
        assert [p.dtype for p in (counter, raw, wide, other)] == [Int32, Int8, Int64, Float16]
        assert matrix.iterator.alignment == 32

    kernel = trace(body)
    assert kernel.shared_buffers == [
        ("counter", 0, 4),
        ("flag", 64, 1),
        ("tile", 128, 32),
        ("raw", 192, 3),
        ("wide", 200, 16),
        ("matrix", 224, 24),
        ("other", 248, 8),
    ]
    assert kernel.shared_bytes == 256


def test_a_loop_that_is_traced_again_allocates_once():
    @cute.jit
    def body(n):
        counts = [0]
        for _ in range(n):
            utils.SmemAllocator().allocate(16)
            counts[0] += 1

    kernel = trace(body)
    assert (kernel.shared_bytes, len(kernel.shared_buffers)) == (16, 1)


def test_the_allocation_that_passes_the_capacity_is_refused():
    def body(_):
        smem = utils.SmemAllocator()
        smem.allocate(smem.capacity_in_bytes() - 16)
        smem.allocate(16)
        smem.allocate_array(Int32, 5)

    with warploom.simulate(arch="sm_80"), pytest.raises(CompileError) as raised:
        trace(body)
    assert "166,932 bytes, but a CTA on sm_80 can have 166,912" in raised.value.cause
    assert raised.value.location.text == "smem.allocate_array(Int32, 5)"


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        (lambda n: utils.SmemAllocator().allocate(n), CompileError, "known while compiling"),
        (
            lambda n: utils.SmemAllocator().allocate_tensor(Int8, (n, 2)),
            CompileError,
            "known while",
        ),
        (lambda _: utils.SmemAllocator().allocate(-1), ValueError, "-1 bytes"),
        (lambda _: utils.SmemAllocator().allocate(8, 24), ValueError, "power of two"),
        (lambda _: utils.SmemAllocator().allocate("8"), TypeError, "number of bytes"),
    ],
)
def test_bad_allocations(body, error, message):
    with pytest.raises(error, match=message):
        trace(body)


def test_a_swizzled_tensor_keeps_to_its_own_bytes(device):
    @cute.kernel
    def kernel(out):
        smem = utils.SmemAllocator()
        smem.allocate(1)
        swizzled = smem.allocate_tensor(Int32, 68, swizzle=cute.make_swizzle(3, 4, 3))
        after = smem.allocate_tensor(Int32, 68)
        swizzled.fill(1)
        after.fill(2)
        out.store(swizzled.load() + after.load())

    @cute.jit
    def launch(out):
        kernel(out).launch()

    out = np.zeros(68, np.int32)
    device.run(launch, out)
    assert (out == 3).all()


@pytest.mark.parametrize(("merges", "total"), [(False, 4 + 400 + 40 + 4), (True, 4 + 400 + 4)])
def test_the_arms_of_a_branch_share_memory_only_if_asked(device, merges, total):
    @cute.kernel
    def kernel(out):
        block, smem = cute.arch.block_idx()[0], utils.SmemAllocator()
        before = smem.allocate_tensor(Int32, 1)
        if block == 0:
            inside = smem.allocate_array(Int32, 100) + 99
        else:
            inside = smem.allocate_array(Int32, 10)
        after = smem.allocate_tensor(Int32, 1)
        inside.store(20)
        before[0], after[0] = 1, 300
        out[block] = before[0] + inside.load() + after[0]

    @cute.jit
    def launch(out):
        kernel(out).launch(grid=2, smem_merge_branch_allocs=merges)

    out = np.zeros(2, np.int32)
    assert device.run(launch, out).kernels[0].shared_bytes == total
    assert out.tolist() == [321, 321]


def test_sizes_and_capacities():
    assert cute.size_in_bytes(Float16, cute.make_layout((4, 8), stride=(16, 1))) == 112
    assert cute.size_in_bytes(warploom.Float4E2M1FN, cute.make_layout(33)) == 17
    assert cute.size_in_bytes(Float32, None) == 0
    swizzled = cute.make_composed_layout(cute.make_swizzle(3, 3, 3), 0, cute.make_layout((64, 8)))
    assert cute.size_in_bytes(Float16, swizzled) == 1024
    assert utils.get_smem_capacity_in_bytes("sm_90") == 227 * 1024
    assert utils.get_smem_capacity_in_bytes("86") == 99 * 1024
    with pytest.raises(ValueError, match="unknown architecture"):
        utils.get_smem_capacity_in_bytes("sm_12")


def test_reserved_allocations_fill_the_padding_between_others():
    def body(_):
        smem, reserved = utils.SmemAllocator(), utils.SmemPartition.RESERVED
        smem.allocate(Int8, partition=reserved)
        smem.allocate(1024, 1024)
        smem.allocate(4)
        pipeline.alloc_reserved_mbarrier(3)
        smem.allocate_tensor(Int32, 4, 16, partition=reserved)
        smem.allocate_array(Int32, 256, partition=reserved)
        with pytest.raises(TypeError, match="must be a SmemPartition"):
            smem.allocate(4, partition="reserved")

    kernel = trace(body)
    places = [(buffer.offset, buffer.size) for buffer in kernel.shared_buffers]
    assert places == [(0, 1), (1024, 1024), (2048, 4), (8, 48), (64, 16), (2052, 1024)]
    assert kernel.shared_bytes == 3076


def test_a_swizzle_with_a_negative_shift_stays_inside_its_allocation(simulator):
    @cute.kernel
    def kernel(out):
        smem = utils.SmemAllocator()
        swizzled = smem.allocate_tensor(Int32, 4, swizzle=cute.make_swizzle(1, 2, -3))
        following = smem.allocate_tensor(Int32, 16)
        following.fill(0)
        swizzled.fill(7)
        out[0] = following.load().reduce(cute.ReductionOp.ADD, 0, 0)

    out = np.ones(1, np.int32)
    simulator.run(cute.jit(lambda out: kernel(out).launch()), out)
    assert out[0] == 0
