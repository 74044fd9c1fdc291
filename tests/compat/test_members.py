import numpy as np
import pytest
from cutlass import Float, Float32, Int32, cute, pipeline, utils
from cutlass.base_dsl.arch import Arch


@pytest.mark.parametrize("stages", [3, 4])
def test_a_subclass_moves_a_state_by_its_private_fields(stages):
    state = pipeline.PipelineState(stages, 0, 1, 1)
    state._count += 5
    state._phase ^= (state._index + 5) // stages
    state._index = (state._index + 5) % stages
    assert (state.count, state.index, state.phase) == (5, 6 % stages, 1 ^ 6 // stages)


def test_a_pipeline_is_made_of_its_sync_objects(device):
    @cute.kernel
    def kernel(out):
        storage = pipeline.alloc_reserved_mbarrier(1)
        warp = pipeline.PipelineOp.AsyncThread, pipeline.CooperativeGroup(pipeline.Agent.Thread, 32)
        full = pipeline.PipelineAsync._make_sync_object(storage, 1, warp, name="full")
        cute.arch.sync_threads()
        before = full.test_wait(0, 0)
        cute.arch.sync_threads()
        full.arrive_and_expect_tx_with_dst(0, 0)
        full.wait(0, 0)
        out[cute.arch.lane_idx()] = Int32(before) + 2 * Int32(full.test_wait(0, 0))

    out = np.zeros(32, np.int32)
    device.run(cute.jit(lambda out: kernel(out).launch(block=32)), out)
    assert (out == 2).all()


def test_a_jit_function_has_the_parts_of_a_function():
    def plain(x, y=2, *, z=3):
        return x + y + z

    function = cute.jit(plain)
    assert (function.__defaults__, function.__kwdefaults__) == ((2,), {"z": 3})
    assert function.__code__ is plain.__code__
    assert function(1) == 6


def test_the_zero_of_any_float():
    assert type(Float.zero) is Float32
    assert Float.zero == 0


def test_families_of_architectures():
    def family(first):
        return [arch.name for arch in Arch if arch.is_family_of(first)]

    assert family(Arch.sm_90a) == ["sm_90a"]
    assert family(Arch.sm_100f) == ["sm_100a", "sm_100f", "sm_103a", "sm_103f"]
    assert family(Arch.sm_103f) == ["sm_103a", "sm_103f"]
    assert family(Arch.sm_110f) == ["sm_101a", "sm_101f", "sm_110a", "sm_110f"]


def test_tensors_that_compile_alike_have_one_cache_key():
    def key(array):
        return cute.runtime.from_dlpack(array).mark_layout_dynamic().__cache_key__

    rows = np.zeros((2, 3), np.float32)
    assert len({key(rows), key(np.zeros((5, 7), np.float32))}) == 1
    assert len({key(rows), key(rows.T), key(rows.astype(np.float16))}) == 3


def test_a_tensor_gives_the_alignment_that_it_was_made_with():
    fake = cute.runtime.make_fake_compact_tensor(cute.Int32, (64,), assumed_align=32)
    assert fake._assumed_align == 32


def test_the_size_of_an_array_field(simulator):
    @cute.struct
    class Storage:
        unused: cute.struct.MemRange[Int32, 0]
        words: cute.struct.MemRange[Int32, 3]

    @cute.kernel
    def kernel(out):
        storage = utils.SmemAllocator().allocate(Storage)
        out[0], out[1] = storage.unused._size, storage.words._size

    out = np.ones(2, np.int32)
    simulator.run(cute.jit(lambda out: kernel(out).launch()), out)
    assert out.tolist() == [0, 3]
