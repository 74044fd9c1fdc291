from dataclasses import dataclass

import numpy as np
from cutlass import Float32, TFloat32, cute, utils
from cutlass._mlir import ir
from cutlass._mlir.dialects import cute_nvgpu, nvvm
from cutlass.cute.atom import Trait, make_atom
from cutlass.cute.nvgpu import cpasync, warp

TILE = (8, 32)


def test_a_tma_atom_is_made_from_a_map_of_coordinates_and_gives_its_tensor_map(device):
    @cute.kernel
    def kernel(load, store, target):
        smem = utils.SmemAllocator()
        tile = smem.allocate_tensor(Float32, cute.make_ordered_layout(TILE, (1, 0)), 128)
        barrier = smem.allocate(cute.Int64)
        cute.arch.mbarrier_init(barrier, 1)
        cute.arch.mbarrier_init_fence()
        cute.arch.fence_proxy("async")
        cute.arch.mbarrier_arrive_and_expect_tx(barrier, 4 * cute.size(TILE), relaxed=True)
        kind = ir.Type.parse("!cute.ptr<!cute_nvgpu.tma_descriptor_tiled, generic, align<128>>")
        at = cute_nvgpu.get_tma_desc_addr(kind, cute_nvgpu.atom_make_exec_tma(load._trait.value))
        nvvm.CpAsyncBulkTensorGlobalToSharedClusterOp(tile.iterator, at, [32, 8], barrier, [])
        cute.arch.mbarrier_wait(barrier, 0)
        grouped = (cute.group_modes(x, 0, 2) for x in (tile, cute.local_tile(target, TILE, (0, 0))))
        cute.copy(store, *cpasync.tma_partition(store, 0, cute.make_layout(1), *grouped))
        cute.arch.cp_async_bulk_commit_group()
        cute.arch.cp_async_bulk_wait_group(0)

    @cute.jit
    def host(a, out):
        layout, op = cute.make_ordered_layout(TILE, (1, 0)), cpasync.CopyBulkTensorTileG2SOp()
        tile = cute.composition(cute.make_identity_layout(a.shape), TILE)
        value, _ = cute_nvgpu.atom_make_non_exec_tiled_tma_load(a.value, layout, tile, op._to_ir())
        load = cute.CopyAtom(op, cpasync.CopyBulkTensorTileG2SNonExecTrait(value))
        value, target = cute_nvgpu.atom_make_non_exec_tiled_tma_store(out.value, layout, tile)
        trait = cpasync.copy.CopyBulkTensorTileS2GNonExecTrait(value)
        kernel(load, cute.CopyAtom(cpasync.CopyBulkTensorTileS2GOp(), trait), target).launch()

    a, out = np.arange(1024, dtype=np.float32).reshape(16, 64), np.zeros(TILE, np.float32)
    device.run(host, a, out)
    assert (out == a[8:, 32:]).all()


class OwnTrait(Trait):
    pass


@dataclass(frozen=True)
class OwnOp(warp.WarpMmaOp):
    shape_mnk: tuple

    def _make_trait(self, *, loc=None, ip=None, **kwargs):
        shape = cute.core._pack_shape(self.shape_mnk, loc=loc, ip=ip).type.attribute
        kind = cute_nvgpu.MmaAtomSM80Type.get(shape, TFloat32, TFloat32, Float32.mlir_type)
        return OwnTrait(make_atom(kind, loc=loc, ip=ip))


def test_a_program_defines_an_mma_operation(device):
    @cute.kernel
    def kernel(a, b, c):
        mma = cute.make_tiled_mma(OwnOp((16, 8, 8)))
        mine = mma.get_slice(cute.arch.lane_idx())
        parts = mine.partition_A(a), mine.partition_B(b), mine.partition_C(c)
        x, y, z = map(cute.make_rmem_tensor_like, parts)
        for part, fragment in zip(parts, (x, y, z)):
            fragment.store(part.load())
        cute.gemm(mma, z, x, y, z)
        parts[2].store(z.load())

    a, b, c = (np.arange(8 * m, dtype=np.float32).reshape(m, 8) % 7 for m in (16, 8, 16))
    wanted = a @ b.T + c
    device.run(cute.jit(lambda a, b, c: kernel(a, b, c).launch(block=32)), a, b, c)
    assert (c == wanted).all()
