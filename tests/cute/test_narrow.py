"""Floats of 4 and 6 bits in memory, in registers, through TMA and as arguments; and E8M0."""

import ml_dtypes
import numpy as np
import pytest
from one_block import REFUSED, expecting, launch, shared_tensor

import warploom as wl
from warploom import cute
from warploom.cute.nvgpu import cpasync, warp
from warploom.cute.runtime import from_dlpack, packed

FP4, FP6 = wl.Float4E2M1FN, wl.Float6E3M2FN
PACKED = [FP4, wl.Float6E2M3FN, FP6]


def codes_of(dtype, *shape):
    return np.random.default_rng(shape).integers(0, 1 << dtype.width, shape, np.uint8)


def values_of(codes, dtype):
    return codes.view(dtype.numpy_dtype).astype(np.float32)


def bytes_of(codes, dtype):
    whole = sum(code << dtype.width * at for at, code in enumerate(codes.ravel().tolist()))
    return np.frombuffer(whole.to_bytes(codes.size * dtype.width // 8, "little"), np.uint8).copy()


def seen_as(tensor, dtype, *layout):
    return cute.make_tensor(cute.recast_ptr(tensor.iterator, dtype=dtype), cute.Layout(*layout))


def test_constants_round_and_saturate():
    assert [FP4(x).value for x in (2.5, -3.5, 100, float("nan"))] == [2, -4, 6, 6]
    assert [wl.Float8E8M0FNU(x).value for x in (3, -4, 0)] == [4, 4, 2.0**-127]
    assert (FP4(1.5) * FP4(3)).dtype is wl.Float32


@pytest.mark.parametrize("dtype", PACKED)
def test_elements_are_packed_from_the_lowest_bits(blackwell, dtype):
    codes = codes_of(dtype, 4, 32)
    data, values = bytes_of(codes, dtype), values_of(codes, dtype)
    wide, single, written, kept = (
        *np.zeros((2, *values.shape), "f4"),
        *np.zeros((2, len(data)), "u1"),
    )

    @cute.jit
    def body(data, values, wide, single, written, kept):
        row = cute.arch.thread_idx()[0]
        source, target = (seen_as(x, dtype, (4, 32), (32, 1))[row, None] for x in (data, written))
        wide[row, None] = source.load().to(wl.Float32)
        for column in range(32, unroll=1):
            single[row, column] = source[column].to(wl.Float32)
        held = cute.make_rmem_tensor(32, dtype)
        held.store(values[row, None].load().to(dtype))
        cute.autovec_copy(held, target)
        as_bytes = held.load().bitcast(wl.Uint32).bitcast(dtype).bitcast(wl.Uint8)
        seen_as(kept, wl.Uint8, (4 * dtype.width, 4))[None, row] = as_bytes

    launch(blackwell, body, data, values, wide, single, written, kept, threads=4)
    assert wide.tobytes() == single.tobytes() == values.tobytes()
    assert written.tolist() == kept.tolist() == data.tolist()


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda x: x.__setitem__(0, 1.0), "written 2 at a time, not 1"),
        (lambda x: cute.make_tensor(x.iterator, cute.Layout(4, 2)).fill(0), "written 2 at a time"),
        (lambda x: x.iterator + 3, "moves by whole bytes"),
        (lambda x: x.iterator + cute.recast_tensor(x, wl.Uint8)[0], r"cute.assume\(x, 2\)"),
        (lambda x: x[0].bitcast(wl.Uint8), "differ in width"),
        (lambda x: cute.arch.inline_ptx("mov.b16 {$w0}, 1;", write_only_types=[FP4]), "a result"),
        (lambda x: cute.full(3, 1, FP4).bitcast(wl.Uint8), "whole number"),
    ],
)
def test_half_a_byte_is_refused(blackwell_simulator, use, message):
    with pytest.raises(REFUSED, match=message):
        launch(blackwell_simulator, lambda x: use(seen_as(x, FP4, 8)), np.zeros(4, np.uint8))


def test_a_matrix_load_keeps_them_packed(blackwell):
    codes, found = codes_of(FP4, 8, 32), np.zeros((32, 8), np.float32)

    def body(data, found):
        lane, shared = cute.arch.lane_idx(), shared_tensor(wl.Uint8, cute.Layout((4, 32)))
        cute.autovec_copy(seen_as(data, wl.Uint8, (4, 32))[None, lane], shared[None, lane])
        cute.arch.sync_warp()
        held = cute.make_rmem_tensor(8, FP4)
        row = seen_as(shared, FP4, (32, 8))[None, lane % 8]
        cute.copy(cute.make_copy_atom(warp.LdMatrix8x8x16bOp(False, 1), FP4), row, held)
        found[lane, None] = held.load().to(wl.Float32)

    launch(blackwell, body, bytes_of(codes, FP4), found, threads=32)
    assert found.tobytes() == values_of(codes, FP4).tobytes()


def test_hopper_has_no_conversion(simulator):
    def body(x):
        x[0] = x[1].to(FP4).to(wl.Float32)

    with pytest.raises(wl.CompileError, match="e2m1 needs"):
        launch(simulator, body, np.zeros(2, np.float32))


@pytest.mark.parametrize(("dtype", "padded"), [(FP4, False), (FP4, True), (FP6, True)])
def test_tma_loads_packed_or_padded(blackwell, dtype, padded):
    codes, layout = codes_of(dtype, 3, 256), cute.Layout((4, 128), (128, 1))
    options = {"internal_type": wl.Uint8} if padded else {}
    seen = np.ones((4, 128 if padded else 64), np.uint8)

    def prepare(data, seen):
        source = seen_as(data, dtype, (3, 256), (256, 1))
        load = cpasync.CopyBulkTensorTileG2SOp()
        return cpasync.make_tiled_tma_atom(load, source, layout, (4, 128), **options), seen

    def body(info, seen):
        shared = shared_tensor(wl.Uint8 if padded else dtype, layout)
        barrier = expecting(cute.size_in_bytes(dtype, layout))
        tiles = cute.zipped_divide(info.tma_tensor, (4, 128))
        into, reads = cpasync.tma_partition(
            info.atom, 0, cute.make_layout(1), cute.group_modes(shared, 0), tiles
        )
        cute.copy(info.atom, reads[None, 1], into, tma_bar_ptr=barrier)
        cute.arch.mbarrier_wait(barrier, 0)
        cute.autovec_copy(cute.recast_tensor(shared, wl.Uint8), seen)

    data = packed(codes.view(dtype.numpy_dtype)).view.owner.ravel()
    launch(blackwell, body, data, seen, prepare=prepare)
    expected = bytes_of(np.pad(codes[:, 128:], ((0, 1), (0, 0))), dtype)
    found = seen.reshape(-1, 16)[:, : 2 * dtype.width] if padded else seen
    assert found.ravel().tolist() == expected.tolist()


def test_tma_packs_the_six_bits_that_it_stores(blackwell):
    codes, layout = codes_of(FP6, 2, 128), cute.Layout((2, 128), (128, 1))
    target = packed(np.zeros(codes.shape, FP6.numpy_dtype)).view.owner.ravel()

    def prepare(codes, target):
        store, rows = cpasync.CopyBulkTensorTileS2GOp(), seen_as(target, FP6, (2, 128), (128, 1))
        return codes, cpasync.make_tiled_tma_atom(
            store, rows, layout, (2, 128), 1, internal_type=wl.Uint8
        )

    def body(codes, info):
        shared = shared_tensor(wl.Uint8, layout)
        cute.autovec_copy(codes, shared)
        cute.arch.fence_view_async_shared()
        whole = [cute.group_modes(x, 0) for x in (shared, info.tma_tensor)]
        cute.copy(info.atom, *cpasync.tma_partition(info.atom, 0, cute.make_layout(1), *whole))
        cute.arch.cp_async_bulk_commit_group()
        cute.arch.cp_async_bulk_wait_group(0)

    launch(blackwell, body, codes, target, prepare=prepare)
    assert target[:192].tolist() == bytes_of(codes, FP6).tolist()


@pytest.mark.parametrize("dtype", [FP4, FP6])
def test_ml_dtypes_arrays_are_packed_and_converted(blackwell_simulator, dtype):
    codes = codes_of(dtype, 3, 8).T
    array, values = codes.view(dtype.numpy_dtype), np.zeros(codes.shape, np.float32)
    with pytest.raises(TypeError, match="a byte for each value"):
        from_dlpack(array)
    wl.testing.convert(packed(array), values)
    assert values.tobytes() == values_of(codes, dtype).tobytes()
    target = packed(np.zeros_like(array)).mark_layout_dynamic()
    wl.testing.convert(values, target)
    assert target.view.owner.tobytes() == packed(array).view.owner.tobytes()
    with pytest.raises(ValueError, match="at a time"):
        wl.testing.convert(values[:7], packed(array[:7]))


def test_pytorchs_pairs_and_scales(blackwell_simulator):
    torch = pytest.importorskip("torch")
    from warploom import torch as helpers

    codes = codes_of(FP4, 3, 8)
    values = torch.from_numpy(values_of(codes, FP4))
    pairs = torch.from_numpy(bytes_of(codes, FP4)).view(3, 4).view(helpers.dtype(FP4))
    assert (from_dlpack(pairs.T).shape, from_dlpack(pairs.T).stride) == ((8, 3), (1, 8))
    found = torch.zeros(3, 8)
    wl.testing.convert(pairs, found)
    assert torch.equal(found, values)
    for dtype, exact in ((FP4, values.T), (FP6, values), (wl.Float8E8M0FNU, values.ceil().exp2())):
        argument, _ = helpers.cute_tensor_like(exact, dtype, True)
        wl.testing.convert(argument, found := torch.zeros(exact.shape))
        assert torch.equal(found, exact)
    scales = np.array([0.25, 8], ml_dtypes.float8_e8m0fnu)
    assert from_dlpack(scales).element_type is wl.Float8E8M0FNU
