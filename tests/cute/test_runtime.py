"""Tensors as arguments."""

import re

import numpy as np
import pytest
import torch

from warploom import BFloat16, CompileError, Float32, cute
from warploom.cute.runtime import from_dlpack, make_fake_compact_tensor, make_fake_stream, make_ptr


@cute.kernel
def copy_kernel(source, target):
    thread, _, _ = cute.arch.thread_idx()
    for index in range(thread, cute.size(source), 32):
        target[index] = source[index]


@cute.jit
def copy(source, target, stream=None):
    copy_kernel(source, target).launch(block=32, stream=stream)


@pytest.fixture
def on(device):
    return "cuda" if device.is_gpu else "cpu"


def copied(source):
    target = torch.zeros(source.shape, dtype=source.dtype, device=source.device)
    copy(source, target)
    return target


def test_a_column_with_two_unit_strides(on):
    source = torch.arange(32.0, device=on).as_strided((32, 1), (1, 1))
    assert torch.equal(copied(source), source)
    assert repr(from_dlpack(source).mark_layout_dynamic()).endswith("(?,?):(1,?)>")


@pytest.mark.parametrize("shape", [(1, 1), (2, 2)])
def test_a_leading_dimension_is_not_guessed(shape):
    array = np.lib.stride_tricks.as_strided(np.zeros(4, np.int8), shape, (1, 1))
    for kind in (ValueError, RuntimeError):
        with pytest.raises(kind, match="deduce the leading dimension"):
            from_dlpack(array).mark_layout_dynamic()
    assert repr(from_dlpack(array).mark_layout_dynamic(0)).endswith("(?,?):(1,?)>")


def test_an_array_of_one_element_needs_no_leading_dimension(on):
    assert copied(torch.full((1, 1), 3.0, device=on)).item() == 3


def test_views_are_read_where_they_lie(on):
    whole = torch.arange(120.0, device=on).reshape(10, 12)
    for view in (whole[3:, 5:], whole.T, whole[::2, ::3], whole[4].expand(3, 12), whole[:0]):
        assert torch.equal(copied(view), view)


def test_negative_strides(simulator):
    source, target = np.arange(6.0)[::-1], np.zeros(6)
    copy(source, target)
    assert target.tolist() == source.tolist()


def test_a_misaligned_view_is_right_or_refused(on):
    whole = torch.arange(65, device=on).bfloat16()
    view = whole[1:]
    assert view.data_ptr() % 16 == 2
    assert torch.equal(copied(view), view)
    with pytest.raises(ValueError, match="2 modulo 16"):
        from_dlpack(view, assumed_align=16)
    aligned = from_dlpack(whole[:64], assumed_align=16)
    with pytest.raises(ValueError, match="`source` must be aligned to 16 bytes"):
        cute.compile(copy, aligned, aligned)(view, aligned)


def test_a_tensor_that_requires_gradients(on):
    source = torch.arange(8.0, device=on, requires_grad=True)
    assert torch.equal(copied(source), source.detach())


@pytest.mark.gpu
def test_a_captured_call_replays_on_new_input():
    source, target = torch.ones(8, device="cuda"), torch.zeros(8, device="cuda")
    copy(source, target)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        copy(source, target)
    source.fill_(5)
    graph.replay()
    assert target.tolist() == [5] * 8


@pytest.mark.gpu
def test_devices_may_not_be_mixed():
    with pytest.raises(ValueError, match="cuda:0 and the host"):
        copy(torch.ones(8), torch.ones(8, device="cuda"))


def test_what_was_compiled_in_is_checked(simulator):
    x = np.zeros((4, 6), np.float32)
    compiled = cute.compile(copy, from_dlpack(x), from_dlpack(x))
    with pytest.raises(ValueError, match=r"`source.shape\[1\]` was compiled in as 6, but is 5"):
        compiled(x[:, :5], x)
    with pytest.raises(ValueError, match=r"`target.stride\[0\]` was compiled in as 6, but is 1"):
        compiled(x, np.asfortranarray(x))
    with pytest.raises(TypeError, match="compiled for Float32, but holds Float64"):
        compiled(x.astype(np.float64), x)
    with pytest.raises(TypeError, match="must be a tensor with data, not int"):
        compiled(3, x)


def test_fake_tensors_share_their_symbols(on):
    rows = cute.sym_int(divisibility=2)
    fake = make_fake_compact_tensor(BFloat16, (rows, 3), stride_order=(1, 0))
    compiled = cute.compile(copy, fake, fake, make_fake_stream(use_tvm_ffi_env_stream=True))
    source, target = (torch.full((6, 3), n, dtype=torch.bfloat16, device=on) for n in (7, 0))
    compiled(source, target)
    assert torch.equal(source, target)
    with pytest.raises(ValueError, match=r"is 4, but must equal `source.shape\[0\]`, which is 6"):
        compiled(source, target[:4])
    with pytest.raises(ValueError, match="is 3, but must be a multiple of 2"):
        compiled(source[:3], target[:3])
    with pytest.raises(TypeError, match="not a fake tensor"):
        compiled(fake, target)


def test_compact_marks_keep_divisibility():
    array = torch.empty(16, 4, 8, 2).permute(2, 1, 0, 3)
    tensor = from_dlpack(array).mark_compact_shape_dynamic(mode=1, divisibility=2)
    assert repr(tensor).endswith("(8,?{div=2},16,2):(2,16,?{div=32},1)>")
    with pytest.raises(ValueError, match="not compact"):
        from_dlpack(array[::2]).mark_compact_shape_dynamic(mode=1)
    with pytest.raises(ValueError, match="can't lead"):
        from_dlpack(array).mark_layout_dynamic(leading_dim=0)


@pytest.mark.gpu
def test_a_raw_pointer():
    source, target = torch.arange(8.0, device="cuda"), torch.zeros(8, device="cuda")
    through = cute.jit(lambda start, target: copy(cute.make_tensor(start, 8), target))
    through(make_ptr(Float32, source.data_ptr(), cute.AddressSpace.gmem), target)
    assert torch.equal(source, target)


def test_a_captured_tensor_is_refused():
    outside = from_dlpack(np.zeros(4, np.float32))
    with pytest.raises(CompileError, match="without being passed"):
        cute.jit(lambda: outside[0])()


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("tensor[...]", lambda tensor: tensor[0, 0]),
        ("tensor[...] = value", lambda tensor: tensor.__setitem__((0, 0), 1)),
        ("iter(tensor)", list),
        ("tensor.load()", lambda tensor: tensor.load()),
        ("tensor.store()", lambda tensor: tensor.store(cute.full((2, 4), 1, Float32))),
        ("tensor.fill()", lambda tensor: tensor.fill(1)),
    ],
)
def test_the_elements_are_refused_by_name_outside_a_trace(name, use):
    real = from_dlpack(np.zeros((2, 4), np.float32))
    for tensor in real, make_fake_compact_tensor(Float32, (2, 4)):
        assert isinstance(tensor, cute.Tensor)
        with pytest.raises(CompileError, match=re.escape(f"`{name}` works only in traced code")):
            use(tensor)


def test_a_tensor_can_be_sliced_outside_a_trace():
    array = np.zeros((2, 4), np.float32)
    row = from_dlpack(array)[1, None]
    assert (row.shape, int(row.iterator.address)) == ((4,), array[1].ctypes.data)


def test_an_argument_that_is_wrapped_again_keeps_its_element_type():
    tensor = from_dlpack(np.zeros(16, np.uint8))
    tensor.element_type = cute.Float8E4M3FN
    assert from_dlpack(tensor, assumed_align=8).element_type is cute.Float8E4M3FN
