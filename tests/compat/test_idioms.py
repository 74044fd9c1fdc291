"""Ways of writing that real programs have, and that the language must take as they are."""

import numpy as np
import pytest
import torch
from cuda.bindings.driver import CUevent
from torch._subclasses.fake_tensor import FakeTensorMode

from warploom import Float32, Int32, MemoryAccessError, cute, range_constexpr, utils
from warploom.cute.nvgpu import OpError, cpasync, warp
from warploom.cute.runtime import from_dlpack, make_ptr


def test_a_projection_leaves_a_batch_coordinate_alone():
    batched = cute.make_identity_tensor((8, 6, 5))
    tiles = cute.local_tile(batched, (4, 7, 2), (1, 9, None, 3), proj=(1, None, 1))
    assert (tiles.shape, tiles[0, 0, 1]) == ((4, 2, 3), (4, 2, 3))


def test_a_layouts_methods_take_loc_and_ip():
    layout = cute.make_layout(((2, 2), 3))
    assert layout.get_hier_coord(7, loc=None, ip=None) == ((1, 1), 1)
    assert layout.get_flat_coord(7, loc=None, ip=None) == (3, 1)


def test_the_runtimes_classes_serve_as_annotations(simulator):
    @cute.jit
    def add(pointer: cute.runtime.Pointer, tensor: cute.runtime.Tensor):
        assert tensor.type == str(tensor)
        return pointer.load() + tensor[1]

    data = np.array([3, 4], np.int32)
    assert add(make_ptr(Int32, data.ctypes.data), data) == 7


def test_a_raw_pointer_reaches_the_array_that_it_came_from_and_no_further(simulator):
    read = cute.jit(lambda pointer, at: (pointer + at).load())
    data = torch.arange(4.0)
    assert read(make_ptr(Float32, data.data_ptr()), 3) == 3
    with pytest.raises(MemoryAccessError):
        read(make_ptr(Float32, data.data_ptr()), 4)


def test_a_direct_call_knows_a_shape_of_ints(simulator):
    @cute.jit
    def total(shape: cute.Shape):
        return sum(range_constexpr(cute.size(shape)))

    assert [total((2, 2)), total((2, 3))] == [6, 15]
    assert cute.compile(cute.jit(lambda shape: cute.size(shape)), (1, 1))((5, 7)) == 35


def test_a_fake_tensor_of_torch_is_compiled_with_but_not_run(simulator):
    with FakeTensorMode():
        fake = torch.empty(3, 4)
    compiled = cute.compile(cute.jit(lambda x: x[1, 2]), from_dlpack(fake).mark_layout_dynamic())
    assert compiled(torch.arange(10.0).view(2, 5)) == 7
    with pytest.raises(TypeError, match="a tensor with data"):
        compiled(from_dlpack(fake))


def test_a_prefix_names_the_symbol():
    @cute.kernel
    def idle():
        pass

    def symbol(**keywords):
        return cute.compile(cute.jit(lambda: idle(**keywords).launch())).kernels[0].name

    assert symbol(_name_prefix="once") == "once_idle"
    idle.set_name_prefix("my")
    assert symbol() == "my_idle"
    idle.set_name_prefix("my", remove_cutlass_symbol=True, keep_mangled_name=False)
    assert symbol() == "my"
    idle.set_name_prefix("")
    assert symbol() == "idle"


def test_too_little_shared_memory_is_made_up_with_a_warning(device):
    @cute.kernel
    def kernel(out):
        utils.SmemAllocator().allocate(256)
        out[0] = cute.arch.dynamic_smem_size()

    out = np.zeros(1, np.int32)
    with pytest.warns(UserWarning, match="in place of smem=16"):
        device.run(cute.jit(lambda out: kernel(out).launch(smem=16)), out)
    assert out[0] == 256


def test_an_edited_tensor_map_checks_its_contiguous_stride_at_run_time(simulator):
    @cute.kernel
    def kernel(atom, source, maps, stride):
        tensor_map = maps.iterator.align(128)
        cpasync.copy_tensormap(atom, tensor_map)
        cute.arch.sync_warp()
        other = cute.make_tensor(source.iterator, cute.make_layout((8, 16), stride=(64, stride)))
        cpasync.update_tma_descriptor(atom, other, tensor_map)

    @cute.jit
    def edit(source, maps, stride):
        tile = cute.make_layout((8, 16), stride=(16, 1))
        op = cpasync.CopyBulkTensorTileG2SOp()
        atom, _ = cpasync.make_tiled_tma_atom(op, source, tile, (8, 16))
        kernel(atom, source, maps, stride).launch(grid=1, block=32)

    arguments = np.zeros((8, 64), np.float32), np.zeros(32, np.int64)
    assert "trap" not in simulator.run(edit, *arguments, 1).__ptx__
    with pytest.raises(AssertionError, match="stride of 1"):
        simulator.run(edit, *arguments, 2)


def test_a_transposed_matrix_store_of_words_can_be_tiled_by_but_not_run(simulator):
    atom = cute.make_copy_atom(warp.StMatrix8x8x16bOp(True, 4), Float32)
    assert cute.size(atom.layout_src_tv, mode=[1]) == 4

    @cute.kernel
    def kernel():
        shared = utils.SmemAllocator().allocate_tensor(Float32, cute.make_layout(4), 16)
        cute.copy(atom, cute.make_rmem_tensor(4, Float32), shared)

    with pytest.raises(OpError, match="transposes 16 bits"):
        simulator.run(cute.jit(lambda: kernel().launch(block=32)))


@pytest.mark.filterwarnings("ignore:the early firing")
@pytest.mark.parametrize("keyword", ["launch_completion_event", "programmatic_event"])
def test_a_launch_records_the_event_of_each_call(device, keyword):
    @cute.kernel
    def kernel(out):
        out[0] += 1

    @cute.jit
    def launch(out, event):
        kernel(out).launch(**{keyword: event})

    out = device.put(np.zeros(1, np.int32))
    events = [torch.cuda.Event(True) if device.is_gpu else CUevent(n) for n in (1, 2, 3)]
    for event in events if device.is_gpu else ():
        event.record()
    compiled = cute.compile(launch, out, events[0])
    compiled(out, events[1])
    assert device.get(out)[0] == 1
    if device.is_gpu:
        assert events[2].elapsed_time(events[1]) > 0
    with pytest.raises(TypeError, match="expected a CUDA event"):
        compiled(out, 5)
