"""One tile of a Blackwell GEMM, by any MMA of one or two blocks, with its barriers by hand."""

import math

import numpy as np
from one_block import shared_tensor

import warploom as wl
from warploom import cute, pipeline, utils
from warploom.cute.nvgpu import OperandMajorMode, cpasync, tcgen05
from warploom.utils import blockscaled_layout, sm100
from warploom.utils.gemm.sm100 import transform_partitioned_tensor_layout

K, MN = OperandMajorMode.K, OperandMajorMode.MN
ONE, TWO = tcgen05.CtaGroup.ONE, tcgen05.CtaGroup.TWO
SMEM, TMEM = tcgen05.OperandSource.SMEM, tcgen05.OperandSource.TMEM
STEPS = 4  # The instructions along K.


def at_column(base, column, dtype, layout):
    return cute.make_tensor(cute.recast_ptr(base + column, dtype=dtype), layout)


def store_to_tmem(source, target):
    """Copy a tensor (V, M, K) from any memory, through the registers of 128 threads."""
    if cute.size(source) < cute.size(target):  # Each half of the lanes has all 64 rows.
        (rows, depth), rest = source.layout[0].shape, (None, None)
        twice = cute.make_layout(((rows, 2), depth), stride=((1, 0), rows))
        source = cute.composition(source, (twice, *rest))
    op = tcgen05.St16x64bOp() if cute.size(target, [0, 0]) == 64 else tcgen05.St32x32bOp()
    store = tcgen05.make_tmem_copy(cute.make_copy_atom(op, target.element_type), target)
    mine = store.get_slice(cute.arch.thread_idx()[0])
    held = cute.make_rmem_tensor(mine.partition_S(source).shape, target.element_type)
    cute.autovec_copy(mine.partition_S(source), held)
    cute.copy(store, held, mine.partition_D(target))
    cute.arch.fence_view_async_tmem_store()


def copy_to_tmem(op, source, target):
    source, target = cute.filter_zeros(source), cute.filter_zeros(target)
    tiled = tcgen05.make_s2t_copy(cute.make_copy_atom(op, target.element_type), target)
    mine = tiled.get_slice(0)
    descriptors = tcgen05.get_s2t_smem_desc_tensor(tiled, mine.partition_S(source))
    cute.copy(tiled, descriptors, mine.partition_D(target))


def start_load(mma, shape, load, operand, barrier):
    """Start to load this block's share of an operand, and return its shared tensor."""
    mine = mma.get_slice(cute.arch.block_idx()[0] % mma.size)
    whole = cute.local_tile(load.tma_tensor, shape, (0, 0))
    partition = getattr(mine, f"partition_{operand}")(whole)
    tile = shared_tensor(load.atom.value_type, load.smem_layout)
    grouped = cute.group_modes(tile, 0), cute.group_modes(partition, 0)
    to, start = cpasync.tma_partition(load.atom, 0, cute.make_layout(1), *grouped)
    cute.copy(load.atom, cute.filter_zeros(start), cute.filter_zeros(to), tma_bar_ptr=barrier)
    return tile


def read_out(mma, sums, c):
    """Copy the sums (V, M, N) to global memory, at most 64 columns at a time."""
    out, blocks = mma.get_slice(cute.arch.block_idx()[0]).partition_C(c), mma.size
    rows, columns = cute.product_each(sums.shape[0])
    piece = (rows, math.gcd(columns, 64) if rows == 128 else columns)
    sums, out = (
        cute.flat_divide(transform_partitioned_tensor_layout(x), piece) for x in (sums, out)
    )
    types = utils.LayoutEnum.ROW_MAJOR, sums.element_type, sums.element_type
    atom = sm100.get_tmem_load_op((rows, columns), *types, piece, blocks == 2)
    load = tcgen05.make_tmem_copy(atom, sums[None, None, 0, 0]).get_slice(cute.arch.thread_idx()[0])
    sources, targets = load.partition_S(sums), load.partition_D(out)
    for at in range(cute.size(sums, [3])):
        held = cute.make_rmem_tensor(targets.shape[:3], sums.element_type)
        cute.copy(load, sources[None, None, None, 0, at], held)
        cute.autovec_copy(held, targets[None, None, None, 0, at])


def overwrite(mma, sums, a, b):
    cute.gemm(mma, sums, a, b, sums)


@cute.kernel
def kernel(mma, loads, a, metadata, c, multiply: wl.Constexpr, finish: wl.Constexpr):
    op, blocks = mma.op, mma.size
    tidx, rank = cute.arch.thread_idx()[0], cute.arch.block_idx()[0]
    is_first_warp = cute.arch.make_warp_uniform(cute.arch.warp_idx()) == 0
    barriers, address = cute.arch.alloc_smem(wl.Int64, 3), cute.arch.alloc_smem(wl.Int32, 1)
    loaded, done = barriers, barriers + 1
    allocator = utils.TmemAllocator(
        address, pipeline.NamedBarrier(1, 128), 0, blocks == 2, 0, barriers + 2
    )
    if tidx == 0:
        cute.arch.mbarrier_init(loaded, 1)
        cute.arch.mbarrier_init(done, 1)
    cute.arch.mbarrier_init_fence()
    allocator.allocate(512)
    allocator.wait_for_alloc()
    base, mine = allocator.retrieve_ptr(wl.Int32), mma.get_slice(rank)
    tiler = (a.shape[0], loads[1][1][0], STEPS * op.shape_mnk[2])
    sums = at_column(
        base, 0, op.acc_dtype, mma.make_fragment_C(mma.partition_shape_C(tiler[:2])).layout
    )

    companions = [[], []]
    if wl.const_expr(metadata is not None):
        layout = sm100.make_tmem_layout_e(mma, tiler)
        words = cute.local_tile(metadata, (128, metadata.shape[1]), (rank, 0))
        companions[0].append(at_column(base, 384, wl.Uint16, layout))
        store_to_tmem(cute.tiled_divide(words, cute.product_each(layout[0])), companions[0][0])
    rows = None
    if wl.const_expr(op.a_src is TMEM):
        rows = at_column(base, 416, a.element_type, mma.make_fragment_A(mine.partition_A(a)).layout)
        store_to_tmem(mine.partition_A(a), rows)
    cute.arch.cluster_arrive()
    cute.arch.cluster_wait()

    if is_first_warp:
        tiles = [start_load(*load, "AB"[which % 2], loaded) for which, load in enumerate(loads)]
        if rank == 0:
            types = op.a_dtype, op.b_dtype, wl.Uint8, wl.Uint8  # TMA doesn't count its padding.
            size = sum(cute.size_in_bytes(dtype, tile.layout) for dtype, tile in zip(types, tiles))
            with cute.arch.elect_one():
                cute.arch.mbarrier_arrive_and_expect_tx(loaded, blocks * size)
            cute.arch.mbarrier_wait(loaded, 0)
            operands = [[tiles[0] if rows is None else rows, *companions[0]], [tiles[1]]]
            for which in wl.range_constexpr(len(tiles) - 2):
                scales = tiles[2 + which]
                layout = blockscaled_layout.make_tmem_layout_sfa(
                    mma, tiler, op.sf_vec_size, scales.layout
                )
                operands[which].append(at_column(base, 448 + 32 * which, op.sf_dtype, layout))
                copy_to_tmem(tcgen05.Cp4x32x128bOp(op.cta_group), scales, operands[which][1])
            multiply(mma, sums, *operands)
            with cute.arch.elect_one():
                tcgen05.commit(done, 3 if blocks == 2 else None, op.cta_group)
    cute.arch.mbarrier_wait(done, 0)

    finish(mma, sums, c)
    cute.arch.sync_threads()
    allocator.relinquish_alloc_permit()
    allocator.free(base)


def make_loads(mma, a, b, scales, tiler):
    """Return a TMA load of each operand and of any scales, with the MMA that partitions it."""
    op, (m, n, k) = mma.op, tiler
    makers = cute.nvgpu.make_tiled_tma_atom_A, cute.nvgpu.make_tiled_tma_atom_B
    load, loads = cpasync.CopyBulkTensorTileG2SOp(op.cta_group), []
    layouts = sm100.make_smem_layout_a, sm100.make_smem_layout_b
    for tensor, make, make_layout in zip((a, b), makers, layouts):
        padded = wl.Uint8 if tensor.element_type.width < 8 and "MXF4" not in str(op) else None
        layout = make_layout(mma, tiler, padded or tensor.element_type, 1)
        one = cute.select(layout, [0, 1, 2])
        loads.append((mma, tensor.shape, make(load, tensor, one, tiler, mma, internal_type=padded)))
    if scales is None:
        return loads
    # Each block needs all of B's scales, so they are partitioned as for one block.
    vector, wide = op.sf_vec_size, cute.round_up(n, 128)
    alone = sm100.make_blockscaled_trivial_tiled_mma(
        op.a_dtype, op.b_dtype, K, K, op.sf_dtype, vector, ONE, (128, wide)
    )
    layouts = blockscaled_layout.make_smem_layout_sfa, blockscaled_layout.make_smem_layout_sfb
    for data, shape, by, make, make_layout in zip(
        scales, ((m, k), (wide, k)), (mma, alone), makers, layouts
    ):
        layout = blockscaled_layout.tile_atom_to_shape_SF(shape, vector)
        tensor = cute.make_tensor(cute.recast_ptr(data.iterator, dtype=op.sf_dtype), layout)
        one = cute.select(make_layout(mma, tiler, vector, 1), [0, 1, 2])
        loads.append((by, shape, make(load, tensor, one, (m, wide, k), by, internal_type=wl.Int16)))
    return loads


def stored(matrix, dtype, major):
    """Return the bytes of a matrix, whose values the type holds exactly."""
    codes = matrix.astype(dtype.ir_type.dtype).ravel("C" if major is K else "F").view(np.uint8)
    bits = np.unpackbits(codes[:, None], axis=1, count=min(dtype.width, 8), bitorder="little")
    data = np.packbits(bits, bitorder="little")
    room = np.zeros(len(data) + 32, np.uint8)  # TMA pads only what is aligned to 32 bytes.
    aligned = room[-room.ctypes.data % 32 :][: len(data)]
    aligned[:] = data
    return aligned


def in_chunks(scales, dtype):
    """Return the bytes of scales (rows, K / vector), in chunks of 128 by 4."""
    padded = np.pad(scales, ((0, -len(scales) % 128), (0, 0)), constant_values=1)
    chunks = padded.reshape(-1, 4, 32, scales.shape[1] // 4, 4).transpose(0, 3, 2, 1, 4)
    return stored(chunks, dtype, K)


def sparsified(rng, a, group):
    """Keep half of each group along K: return A with zeros, what is kept, and the metadata."""
    rows = len(a)
    kept = np.sort(rng.random((rows, a.shape[1] // group, group)).argsort()[..., : group // 2])
    groups, zeros = a.reshape(rows, -1, group), np.zeros_like(a).reshape(rows, -1, group)
    values = np.take_along_axis(groups, kept, axis=2)
    np.put_along_axis(zeros, kept, values, axis=2)
    codes = kept[..., 0] + 4 * kept[..., 1] if group == 4 else 4 + 10 * kept[..., 0]
    metadata = (codes.reshape(rows, -1, 4) << np.arange(0, 16, 4)).sum(axis=2)
    return zeros.reshape(a.shape), values.reshape(rows, -1), metadata.astype(np.uint16)


def run(device, op, multiply=overwrite, repeats=1, c=None, prepare=lambda c: c, finish=read_out):
    """Return A B^T by NumPy, what the kernel made of it, and the compiled kernel.

    `finish(mma, sums, prepare(c))` writes the result; `prepare` runs on the host.
    """
    m, n, k = op.shape_mnk[0], op.shape_mnk[1] * repeats, op.shape_mnk[2] * STEPS
    rng = np.random.default_rng(n)
    a, b = (
        rng.integers(-2 if dtype.signed else 0, 3, (rows, k)).astype(np.float64)
        for rows, dtype in ((m, op.a_dtype), (n, op.b_dtype))
    )
    given, extras = [a, b], [None, None, None]
    if "Sparse" in str(op):
        a, given[0], extras[2] = sparsified(rng, a, 2 if op.a_dtype.width == 32 else 4)
    if isinstance(op, tcgen05.BlockScaledMmaOp):
        scales = [2.0 ** rng.integers(-2, 3, (rows, k // op.sf_vec_size)) for rows in (m, n)]
        a, b = (x * each.repeat(op.sf_vec_size, axis=1) for x, each in zip((a, b), scales))
        extras[:2] = (in_chunks(each, op.sf_dtype) for each in scales)
    kinds = (op.a_dtype, op.a_major_mode), (op.b_dtype, op.b_major_mode)

    def viewed(data, which):
        dtype, major = kinds[which]
        layout = cute.make_ordered_layout(given[which].shape, (1, 0) if major is K else (0, 1))
        return cute.make_tensor(cute.recast_ptr(data.iterator, dtype=dtype), layout)

    @cute.jit
    def host(a, b, sfa, sfb, metadata, c):
        mma, a, b = cute.make_tiled_mma(op), viewed(a, 0), viewed(b, 1)
        loads = make_loads(mma, a, b, None if sfa is None else (sfa, sfb), (m, n, k))
        blocks = (mma.size, 1, 1)
        kernel(mma, loads, a, metadata, prepare(c), multiply, finish).launch(
            blocks, (128, 1, 1), blocks
        )

    c = np.zeros((m, n), op.acc_dtype.numpy_dtype) if c is None else c
    compiled = device.run(host, *[stored(x, *kind) for x, kind in zip(given, kinds)], *extras, c)
    return a @ b.T, c, compiled.kernels[0]


def check(device, op, **case):
    product, c, compiled = run(device, op, **case)
    np.testing.assert_array_equal(c, product)
    return compiled
