"""The rules of tensor memory and of the tensor cores, each broken by one twin of a kernel."""

from functools import partial

import numpy as np
import pytest
from machine import support
from machine.blackwell import (
    allocated,
    descriptor,
    descriptor_bits,
    free,
    instruction_descriptor,
    own_lanes,
    rank,
    warp,
)
from machine.support import breaks, cluster_sync, initialised, op, shared, thread, zeros

import warploom as wl
from warploom import cute
from warploom.cute import arch
from warploom.isa.tcgen05 import CopyToTmem, Umma, UmmaCommit
from warploom.isa.tensor_memory import (
    AllocateTmem,
    FreeTmem,
    LoadReduceTmem,
    LoadTmem,
    RelinquishTmem,
    StoreTmem,
    WaitTmem,
)
from warploom.machine.mma.instruction_descriptor import Form, describe

simulate = partial(support.simulate, arch="sm_100a")
twins = partial(support.twins, arch="sm_100a")
pair_twins = partial(twins, grid=2, cluster=2)
SHAPE = instruction_descriptor(128, 16)
# Every 8 rows are the same ones, so that 512 bytes serve as any operand.
REPEATED = descriptor_bits(128, 0)


def an_output():
    return (zeros(64, np.float32),)


@cute.jit
def ones(fenced=True):
    matrix = shared(cute.Float16, 256, "ones", 128)
    for at in wl.range(thread(), 256, arch.block_dim()[0]):
        matrix[at] = 1.0
    if wl.const_expr(fenced):
        arch.fence_proxy("async.shared")
    return matrix


def multiply(d, matrix, accumulates=False, group=1, shape=SHAPE, bits=REPEATED):
    operand = descriptor(matrix, bits)
    shape = shape if group == 1 else instruction_descriptor(256, 16)
    op(Umma("f16", group), d, operand, operand, shape, accumulates)


def load(address):
    return op(LoadTmem("32x32b", 1, type=wl.ir.F32), own_lanes(address))


def store(address, word):
    op(StoreTmem("32x32b", 1), own_lanes(address), word)


@cute.jit
def finished(work, group=1):
    """Have one thread do some work, and all of them wait for it."""
    done = initialised(1, "done")
    if thread() == 0 and rank() == 0:
        work()
        op(UmmaCommit(group, group == 2), done, *[0b11] * (group - 1))
    arch.mbarrier_wait(done, 0)


@twins("tmem-leak", "exits with 64 columns of tensor memory allocated", "op(AllocateTmem")
def test_a_leak(mended):
    slot = shared(cute.Uint32, 1)
    op(AllocateTmem(), slot, 64)
    if mended:
        op(FreeTmem(), slot[0], 64)


@twins(
    "async-race", "read while tcgen05.mma may still be writing", "commit it", arguments=an_output
)
def test_an_accumulator_read_before_its_commit_is_waited_for(mended, out):
    matrix, d, done = ones(), allocated(32), initialised(1)
    if thread() == 0:
        multiply(d, matrix)
        op(UmmaCommit(), done)
    arch.sync_threads()
    if mended:
        arch.mbarrier_wait(done, 0)
    out[thread()] = load(d)
    op(WaitTmem("ld"))
    arch.mbarrier_wait(done, 0)
    free(d, 32)


@twins("async-race", "tcgen05.mma writes it", "nothing had written what it loads", block=64)
def test_an_accumulator_read_before_its_mma_is_issued(mended):
    matrix, d, done = ones(), allocated(32), initialised(1)
    if not mended:
        load(d)
    arch.sync_threads()
    if thread() == 0:
        multiply(d, matrix)
        op(UmmaCommit(), done)
    arch.mbarrier_wait(done, 0)
    free(d, 32)


@twins("endless-spin", "waits for phase 0 (parity 0)", "'done', which has 0 of 1 arrivals")
def test_polling_for_a_commit_that_is_never_made(mended):
    done = initialised(1, "done")
    if thread() == 0 and mended:
        op(UmmaCommit(), done)
    while not arch.mbarrier_try_wait(done, 0):
        pass


@twins("async-race", "writes D, in columns 0-15, over A, in columns 8-15")
def test_an_mma_that_overwrites_its_own_operand(mended):
    matrix, d = ones(), allocated(32)
    a, b = d + (16 if mended else 8), descriptor(matrix, REPEATED)
    finished(lambda: op(CopyToTmem("128x256b"), a, b))
    finished(lambda: op(Umma("f16", a_in_tmem=True), d, a, b, SHAPE, False))
    free(d, 32)


def collecting(*steps):
    """Multiply once for each pair of a collector's operation and an offset of A's descriptor."""
    matrix, d = ones(), allocated(32)
    b = descriptor(matrix, REPEATED)

    def work():
        for use, offset in steps:
            op(Umma("f16", collector=use), d, b + offset, b, SHAPE, False)

    finished(work)
    free(d, 32)


@twins("mma-collector", "but the collector holds another", "tcgen05.mma filled it")
def test_reusing_another_a(mended):
    collecting(("fill", 0), ("use", 0), ("lastuse", 0 if mended else 1))


@twins("mma-collector", "but the collector holds none")
def test_reusing_an_a_that_was_discarded(mended):
    collecting(("fill", 0), ("use" if mended else None, 0), ("use", 0))


@twins("async-race", "tcgen05.mma may still be writing", "tcgen05.dealloc writes it")
def test_a_commit_covers_only_what_its_thread_issued_before(mended):
    matrix, d, done = ones(), allocated(32), initialised(1)
    if thread() == 0:
        multiply(d, matrix)
    arch.sync_threads()
    if thread() == (0 if mended else 1):
        op(UmmaCommit(), done)
    arch.mbarrier_wait(done, 0)
    free(d, 32)


@twins("async-race", "'ones' is written while tcgen05.mma may still be reading")
def test_an_operand_overwritten_in_flight(mended):
    matrix, d, first, last = ones(), allocated(32), initialised(1), initialised(1)
    if thread() == 0:
        multiply(d, matrix)
        op(UmmaCommit(), first)
        op(UmmaCommit(), last)
        if mended:
            arch.mbarrier_wait(last, 0)  # A later commit implies the earlier one.
        matrix[0] = 2.0
    arch.mbarrier_wait(last, 0)
    free(d, 32)


@twins("async-race", "written while tcgen05.ld may still be reading", "wait::ld", block=64)
def test_an_accumulator_released_before_its_load_is_waited_for(mended):
    matrix, d = ones(), allocated(32)
    finished(lambda: multiply(d, matrix))
    if warp() == 1:
        load(d)
        if mended:
            op(WaitTmem("ld"))
    finished(lambda: multiply(d, matrix))
    free(d, 32)


@twins("async-race", "tcgen05.ld.red may still be reading", "wait::ld", arch="sm_103a")
def test_memory_freed_before_a_reducing_load_is_waited_for(mended):
    d = allocated(32)
    op(LoadReduceTmem("32x32b", 2), d)
    if mended:
        op(WaitTmem("ld"))
    free(d, 32)


@twins("async-race", "read while tcgen05.st may still be writing", "wait::st")
def test_a_load_before_the_store_is_waited_for(mended):
    d = allocated(32)
    load(d)
    store(d, 1)  # A warp's own stores may follow its loads and stores at once.
    store(d, 2)
    if mended:
        op(WaitTmem("st"))
    load(d)
    op(WaitTmem("ld"))
    free(d, 32)


@twins("async-race", "no barrier passes that on", "tcgen05.dealloc writes it", block=64)
def test_memory_freed_while_another_warp_reads_it(mended):
    d = allocated(32)
    if warp() == 1:
        load(d)
        op(WaitTmem("ld"))
    if mended:
        arch.sync_threads()
    else:
        for _ in range(200):
            arch.nanosleep(1)
    if warp() == 0:
        op(FreeTmem(), d, 32)


@twins("async-race", "every thread that runs it issues one")
def test_an_mma_that_every_lane_issues(mended):
    matrix, d, done = ones(), allocated(32), initialised(1)
    if thread() < (1 if mended else 32):
        multiply(d, matrix)
    if thread() == 0:
        op(UmmaCommit(), done)
    arch.mbarrier_wait(done, 0)
    free(d, 32)


@twins("too-many-arrivals", "tcgen05.commit makes 32 arrivals", "elect one")
def test_a_commit_that_every_lane_makes(mended):
    done = initialised(1)
    if thread() < (1 if mended else 32):
        op(UmmaCommit(), done)
    arch.mbarrier_wait(done, 0)


@twins("async-race", "put a barrier between them", "tcgen05.cp writes it", block=64)
def test_a_copy_and_an_mma_by_two_warps(mended):
    matrix, d, done = ones(), allocated(32), initialised(2)
    if thread() == 0:
        op(CopyToTmem("128x256b"), d + 16, descriptor(matrix, REPEATED))
    if mended:
        arch.sync_threads()
    if thread() == 32:
        op(Umma("f16", a_in_tmem=True), d, d + 16, descriptor(matrix, REPEATED), SHAPE, False)
    if thread() % 32 == 0:
        op(UmmaCommit(), done)
    arch.mbarrier_wait(done, 0)
    free(d, 32)


@twins("proxy-fence", "tcgen05.mma may not see a write")
def test_an_operand_without_a_proxy_fence(mended):
    matrix, d = ones(fenced=False), allocated(32)
    if mended:
        arch.fence_proxy("async.shared")
    finished(lambda: multiply(d, matrix))
    free(d, 32)


@twins("uninitialised", "adds to column 0, lanes 0-15", "must not accumulate")
def test_a_first_mma_that_accumulates(mended):
    matrix, d = ones(), allocated(32)
    finished(lambda: multiply(d, matrix, accumulates=not mended))
    free(d, 32)


@twins("uninitialised", "took it from column 16, lanes 0-15", arguments=an_output)
def test_a_column_that_nothing_wrote(mended, out):
    matrix, d = ones(), allocated(32)
    finished(lambda: multiply(d, matrix))
    out[thread()] = load(d + (15 if mended else 16))
    op(WaitTmem("ld"))
    free(d, 32)


@twins("uninitialised", "from column 0", "from uninitialised operands", arguments=an_output)
def test_an_uninitialised_operand_reaches_the_sums(mended, out):
    matrix, blank, d = ones(), shared(cute.Float16, 256), allocated(32)
    operand = descriptor(matrix, REPEATED) if mended else descriptor(blank, REPEATED)
    finished(lambda: op(Umma("f16"), d, descriptor(matrix, REPEATED), operand, SHAPE, False))
    out[thread()] = load(d)
    op(WaitTmem("ld"))
    free(d, 32)


@twins("tmem-unallocated", "writes column 32", "is not allocated", "of 32 columns at column 0")
def test_a_column_past_the_allocation(mended):
    matrix, d = ones(), allocated(32)
    finished(lambda: multiply(d + (16 if mended else 24), matrix))
    free(d, 32)


@twins("tmem-unallocated", "has been freed", "tcgen05.dealloc of 32 columns")
def test_a_use_after_freeing(mended):
    d = allocated(32)
    free(d, 32)
    if not mended:
        store(d, 0)


@twins("tmem-lanes", "names lane 32, but this warp can reach only lanes 0-31")
def test_another_warps_lanes(mended):
    d = allocated(32)
    load(d + ((0 if mended else 32) << 16))
    op(WaitTmem("ld"))
    free(d, 32)


@twins("invalid-operand", "the same operand in every lane", "the warp's first lane")
def test_an_address_for_each_thread(mended):
    d = allocated(32)
    load(d + ((0 if mended else thread()) << 16))
    op(WaitTmem("ld"))
    free(d, 32)


@twins("misaligned", "starts at lane 16, not at a multiple of 32")
def test_a_load_that_starts_inside_a_quarter(mended):
    d = allocated(32)
    load(d + ((0 if mended else 16) << 16))
    op(WaitTmem("ld"))
    free(d, 32)


@twins("out-of-bounds", "reads columns 512-512 of a tensor memory of 512")
def test_a_column_past_the_memory(mended):
    d = allocated(512)
    load(d + (511 if mended else 512))
    op(WaitTmem("ld"))
    free(d, 512)


def allocate_and_free(columns, freed=None, group=1):
    slot = shared(cute.Uint32, 1)
    op(AllocateTmem(group), slot, columns)
    op(FreeTmem(group), slot[0], columns if freed is None else freed)


@twins("tmem-allocation", "has given up its right", "op(RelinquishTmem())")
def test_an_allocation_without_the_permit(mended):
    if not mended:
        op(RelinquishTmem())
    allocate_and_free(32)


@twins("tmem-allocation", "asks for 128 columns, which is more than the 64 before")
def test_allocations_that_grow(mended):
    allocate_and_free(64)
    allocate_and_free(32 if mended else 128)


@twins("tmem-allocation", "frees 32 columns at 0x0, which is not an allocation", "of 64 columns")
def test_freeing_part_of_an_allocation(mended):
    allocate_and_free(64, 64 if mended else 32)


@twins("invalid-operand", "a power of two from 32 to 512, not 96")
def test_an_impossible_size(mended):
    allocate_and_free(128 if mended else 96)


@twins("deadlock", "waits for 512 columns, with 512 of 512 taken", block=64)
def test_every_warp_allocates(mended):
    slot = shared(cute.Uint32, 2)
    if warp() == 0 or not mended:
        op(AllocateTmem(), slot.iterator + warp(), 512)
    arch.sync_threads()
    free(slot[0], 512)


@twins("data-race", "tcgen05.alloc writes it", "allocate in one warp only", block=64)
def test_every_warp_allocates_a_little(mended):
    slot = shared(cute.Uint32, 1)
    if warp() == 0 or not mended:
        op(AllocateTmem(), slot, 32)
    arch.sync_threads()
    free(slot[0], 32)


@pair_twins("cta-group", "has cta_group 1, unlike an earlier one", "has cta_group 2")
def test_mixed_groups(mended):
    d = allocated(32, 2)
    if not mended:
        op(RelinquishTmem(1))
    free(d, 32, 2)


def test_a_pair_needs_an_even_cluster():
    with breaks("cta-group", "for a pair of CTAs, but the cluster has 1", "cluster=(2, 1, 1)"):
        simulate(cute.kernel(lambda: op(RelinquishTmem(2)), preprocess=False), grid=2)


@pair_twins("deadlock", "waits for its peer, block (1, 0, 0), which has exited")
def test_a_peer_that_exits_early(mended):
    if rank() == 0 or mended:
        allocate_and_free(32, group=2)


@pair_twins("tmem-allocation", "differs from its peer's")
def test_a_pair_that_disagrees(mended):
    allocate_and_free(32 if mended or rank() == 0 else 64, group=2)


@pair_twins("async-race", "of the tensor memory of block (1, 0, 0)", "tcgen05.mma writes it")
def test_a_peer_that_does_not_wait_for_the_pairs_mma(mended):
    matrix, d, done = ones(), allocated(32, 2), initialised(1)
    if thread() == 0 and rank() == 0:
        multiply(d, matrix, group=2)
        op(UmmaCommit(2, multicast=True), done, 0b11)
    cluster_sync()
    if rank() == 0 or mended:
        arch.mbarrier_wait(done, 0)
    free(d, 32, 2)


@pair_twins("async-race", "let only the even CTA do so")
def test_an_mma_that_both_blocks_of_a_pair_issue(mended):
    matrix, d, done = ones(), allocated(32, 2), initialised(1)
    if thread() == 0 and (rank() == 0 or not mended):
        multiply(d, matrix, group=2)
    cluster_sync()
    if thread() == 0 and rank() == 0:
        op(UmmaCommit(2, multicast=True), done, 0b11)
    arch.mbarrier_wait(done, 0)
    free(d, 32, 2)


@pair_twins("early-exit", "tcgen05.commit")
def test_a_commit_to_a_block_that_does_not_wait(mended):
    done = initialised(1)
    if thread() == 0 and rank() == 0:
        op(UmmaCommit(multicast=True), done, 0b10)
    if rank() == 1 and mended:
        arch.mbarrier_wait(done, 0)


@twins("matrix-descriptor", "lacks bit 46")
def test_a_descriptor_for_wgmma(mended):
    matrix, d = ones(), allocated(32)
    bits = cute.Uint64(REPEATED) - (cute.Uint64(0) if mended else cute.Uint64(1 << 46))
    finished(lambda: multiply(d, matrix, bits=bits))
    free(d, 32)


@twins("instruction-descriptor", "has M = 256, but this MMA takes 64 or 128")
def test_the_shape_of_a_pair_in_one_block(mended):
    matrix, d = ones(), allocated(32)
    shape = SHAPE if mended else instruction_descriptor(256, 16)
    finished(lambda: multiply(d, matrix, shape=shape))
    free(d, 32)


@twins("sparse-metadata", "0b0000 for group 0 of row 0", block=128)
def test_metadata_that_names_one_place_twice(mended):
    matrix, d = ones(), allocated(32)
    store(d + 16, 0x44444444 if mended else 0)
    op(WaitTmem("st"))
    operand = descriptor(matrix, REPEATED)
    finished(lambda: op(Umma("f16", sparse=True), d, operand, operand, d + 16, SHAPE | 4, False))
    free(d, 32)


@pytest.mark.parametrize(("column", "selector"), [(17, 0), (16, 2)])
def test_metadata_whose_place_is_not_known_is_refused(column, selector):
    @cute.kernel
    def kernel():
        matrix, d = ones(), allocated(32)
        b = descriptor(matrix, REPEATED)
        op(Umma("f16", sparse=True), d, b, b, d + column, SHAPE | 4 | selector, False)

    with breaks("unsupported", "an even column and a selector of 0 or 1"):
        simulate(kernel)


def test_the_longer_k_of_sm_103_is_refused():
    @cute.kernel
    def kernel():
        shape = instruction_descriptor(128, 16, "e2m1x2", d=0, more=1 << 31)
        op(Umma("mxf4nvf4", scale_block=16), 0, 0, 0, shape, 0, 0, False)

    with breaks("unsupported", "K = 96"):
        simulate(kernel, arch="sm_103a")


def form(kind, group=1, a_in_tmem=False, sparse=False, scale_block=None):
    return Form(kind, group, a_in_tmem, sparse, scale_block, 0, False, None)


NVFP4, UE8M0 = form("mxf4nvf4", scale_block=16), 1 << 23


@pytest.mark.parametrize(
    ("mma", "fields", "fault"),
    [
        (form("f16"), {"more": 1 << 6}, "sets the bits 0x40"),
        (form("i8"), {"a": "s8", "d": 2, "more": 1 << 13}, "sets the bits 0x2000"),
        (form("f16"), {"a": "tf32"}, "gives A the format 2"),
        (form("tf32"), {"a": "tf32", "d": 0}, "gives D the format 0"),
        (form("f16"), {"b": "bf16"}, "goes only with bf16"),
        (form("f16"), {"more": 4}, "says that A is sparse"),
        (form("f16"), {"n": 0}, "has N = 0"),
        (form("f16", 2), {"n": 24}, "a multiple of 16 up"),
        (form("i8"), {"n": 40, "a": "s8", "d": 2}, "a multiple of 16 up"),
        (form("f8f6f4", 2), {"a": "e4m3", "more": 1 << 16}, "a multiple of 32 up"),
        (form("f16", a_in_tmem=True), {"more": 1 << 15}, "in tensor memory it is K-major"),
        (form("i8", sparse=True), {"a": "s8", "d": 2, "more": 5}, "sparsity selector 1"),
        (form("mxf4", 2, sparse=True, scale_block=32), {"a": "e2m1x2", "more": 4}, "takes 256"),
        (form("mxf4", scale_block=32), {"a": "e2m1x2", "d": 0}, "scales in ue4m3"),
        (NVFP4, {"a": "e2m1x2", "d": 2, "more": UE8M0}, "B's 4 scales at byte 2"),
    ],
)
def test_what_an_instruction_descriptor_can_get_wrong(mma, fields, fault):
    with pytest.raises(ValueError, match=fault):
        describe(mma, instruction_descriptor(**{"m": 128, "n": 16} | fields))


@pytest.mark.parametrize(("schedule", "is_done"), [("early-copies", True), ("late-copies", False)])
def test_the_work_is_done_some_time_after_its_issue(schedule, is_done):
    @cute.kernel
    def kernel(out):
        matrix, d, done = ones(), allocated(32), initialised(1)
        if thread() == 0:
            multiply(d, matrix)
            op(UmmaCommit(), done)
        out[thread()] = load(d)
        arch.mbarrier_wait(done, 0)
        out[32 + thread()] = load(d)
        free(d, 32)

    (out,) = an_output()
    simulate(kernel, out, schedule=schedule, check=False)
    assert (out[32:] == 16).all()
    assert (out[:32] == 16).all() == is_done
