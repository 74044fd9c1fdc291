"""Spellings and keywords of NVIDIA's API reference that no other test uses."""

import math

import cutlass
import numpy as np
import pytest
from cutlass import Float16, Float32, Int32, cute, pipeline, utils
from cutlass._mlir.dialects import nvvm
from cutlass.cute.nvgpu import cpasync, warp
from one_block import launch, numbers, shared_tensor


@pytest.mark.parametrize("for_mma", [False, True])
def test_a_tile_is_reduced_into_a_result(device, for_mma):
    layout = cute.make_layout((16, 8), stride=(8, 1))

    def prepare(source, target):
        op = cpasync.CopyReduceBulkTensorTileS2GOp(cute.ReductionKind.ADD)
        if not for_mma:
            made = cpasync.make_tiled_tma_atom(op, target, smem_layout_=layout, cta_tiler=(16, 8))
            return source, *made
        mma = cute.make_tiled_mma(warp.MmaF16BF16Op(Float16, Float32, (16, 8, 16)))
        return source, *cute.nvgpu.make_tiled_tma_atom_C(op, target, layout, (16, 8, 64), mma)

    def body(source, atom, coordinates):
        shared = shared_tensor(Float32, layout)
        cute.autovec_copy(source, shared)
        cute.arch.fence_view_async_shared()
        tiles = (cute.group_modes(x, 0, 2) for x in (shared, coordinates))
        cute.copy(atom, *cpasync.tma_partition(atom, 0, cute.make_layout(1), *tiles))
        cute.arch.cp_async_bulk_commit_group()
        cute.arch.cp_async_bulk_wait_group(0)

    source, target = numbers(16, 8), np.ones((16, 8), np.float32)
    launch(device, body, source, target, prepare=prepare)
    np.testing.assert_array_equal(target, source + 1)


def test_a_packed_operation_is_named_by_its_dialects_function():
    pairs = (1.0, 5.0), (2.0**-30, 2.0)
    low, high = cute.arch.calc_packed_f32x2_op(
        *pairs, src_c=None, calc_func=nvvm.sub_packed_f32x2, rnd=nvvm.RoundingModeKind.RZ
    )
    assert (float(low), float(high)) == (1 - 2.0**-24, 3)


def test_a_tensor_of_values_is_a_vector_and_back():
    values = cute.TensorSSA(range(6), (2, 3), Int32)
    vector = values.to_vector()
    assert isinstance(vector, cutlass.Vector) and vector.numel() == values.numel() == 6
    assert cute.TensorSSA.from_vector(vector, shape=(2, 3))[1, 2] == 5
    flags = (values > 3).ir_value_int8()
    assert flags.dtype is cutlass.Int8 and [int(flag) for flag in flags] == [0, 0, 0, 0, 1, 1]


def test_clamp_may_pass_over_a_nan():
    assert math.isnan(float(cute.clamp(Float32(math.nan), 0.0, 1.0)))
    clamped = [cute.clamp(Float32(x), 0.0, 1.0, propagate_nan=False) for x in (math.nan, -1, 0.5)]
    assert [float(x) for x in clamped] == [1, 0, 0.5]


def test_what_arguments_say_of_themselves():
    tensor = cutlass.runtime.from_dlpack(np.zeros((3, 8), np.float32)[:, :4])
    assert tensor.size_in_bytes == 4 * (2 * 8 + 4)
    assert tensor.iterator.element_type is Float32
    assert cute.runtime.TensorAdapter(np.zeros((2, 3))).dynamic_strides_mask == (1, 0)
    assert cute.struct.align_offset(17, 16) == 32
    assert utils.sm90_make_trivial_tiled_mma is utils.sm90.make_trivial_tiled_mma
    assert cute.atom.TiledCopy is cute.TiledCopy


def test_a_blocks_place_in_a_cluster_of_pairs(simulator):
    def body(out):
        cluster, rank = cute.make_layout((2, 2, 1, 1)), cute.arch.block_idx_in_cluster()
        out[rank, 0] = Int32(pipeline.PipelineTmaUmma._compute_is_leader_cta(cluster))
        out[rank, 1] = pipeline.PipelineTmaUmma._compute_mcast_arrival_mask(cluster)
        out[rank, 2] = pipeline.PipelineUmmaAsync._compute_tmem_sync_mask(cluster)

    out = np.zeros((4, 3), np.int32)
    launch(simulator, body, out, blocks=4)
    assert out.tolist() == [[1, 15, 3], [0, 15, 3], [1, 15, 12], [0, 15, 12]]
