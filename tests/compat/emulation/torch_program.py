"""Autograd, custom ops and `torch.compile` on a GPU. `test_emulation.py` simulates one for them."""

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.utils.checkpoint import checkpoint

BACKENDS = ["eager", "aot_eager", "inductor"]


@pytest.fixture(autouse=True)
def forget_compiled_functions():
    torch._dynamo.reset()


class Twice(torch.autograd.Function):
    """Its second output is unused, so the engine makes that gradient of zeros itself."""

    @staticmethod
    def forward(context, x, seen):
        context.seen = seen
        context.save_for_backward(x)
        return x * 2, x + 1

    @staticmethod
    def backward(context, gradient, unused):
        made = torch.zeros(1, device=gradient.device)
        context.seen += [x.is_cuda for x in (gradient, unused, made, *context.saved_tensors)]
        return gradient * 2, None


@torch.library.custom_op("program::scale", mutates_args=(), device_types="cuda")
def scale(x: torch.Tensor) -> torch.Tensor:
    assert x.is_cuda
    return x * torch.full((), 3, device="cuda")


scale.register_fake(torch.empty_like)
scale.register_autograd(lambda context, gradient: scale(scale(gradient)))


def test_gradients_are_where_their_tensors_are():
    host, seen = torch.ones(2, requires_grad=True), {"before": [], "on": [], "after": []}
    there = Twice.apply(host, seen["before"])[0].cuda()
    there.register_hook(lambda gradient: seen["on"].append(gradient.is_cuda))
    back = Twice.apply(there, seen["on"])[0].sin().cpu()
    loss = Twice.apply(back, seen["after"])[0].sum()
    assert [x.is_cuda for x in torch.autograd.grad(loss, (host, there))] == [False, True]
    assert seen == {"before": [False] * 4, "on": [True] * 5, "after": [False] * 4}


def test_a_checkpoint_is_recomputed_on_the_device():
    x = torch.ones(2, device="cuda", requires_grad=True)
    for is_reentrant in (False, True):
        y = checkpoint(
            lambda x: x * torch.tensor(2.0, device="cuda"), x, use_reentrant=is_reentrant
        )
        y.sum().backward()
    assert x.grad.is_cuda and x.grad.tolist() == [4, 4]


def test_an_op_takes_the_kernel_of_its_tensors_device():
    assert scale(torch.ones(1, device="cuda")).item() == 3
    torch.library.opcheck(scale, (torch.ones(1, device="cuda"),), test_utils="test_schema")
    with pytest.raises(NotImplementedError, match="'CPU' backend"):
        scale(torch.ones(1))
    for keys in (["CPU", "CUDA"], ["CUDA", "CPU"], ["CUDA", "CompositeExplicitAutograd"]):
        with torch.library._scoped_library("program", "FRAGMENT") as library:
            library.define("which(Tensor x) -> bool")
            for key in keys:
                library.impl("which", lambda x, key=key: key == "CUDA", key)
            assert torch.ops.program.which(torch.ones(1, device="cuda"))
            assert not torch.ops.program.which(torch.ones(1))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_compiled_function_and_its_gradient_call_ops_for_cuda(backend):
    @torch.compile(fullgraph=True, backend=backend)
    def function(x):
        assert x.is_cuda and x[1:].device.type == "cuda"
        return scale(scale(x)), torch.empty(2, device=x.device), torch.empty(2)

    x = torch.ones(2, device="cuda", requires_grad=True)
    results = function(x)
    assert [result.is_cuda for result in results] == [True, True, False]
    results[0].backward(torch.ones_like(x))
    assert (results[0].tolist(), x.grad.tolist(), x.grad.is_cuda) == ([9, 9], [81, 81], True)


def test_a_compiled_function_moves_tensors_and_is_guarded_by_their_device():
    @torch.compile(fullgraph=True, backend="aot_eager")
    def function(x):
        with torch.cuda.device(0):
            major, _ = torch.cuda.get_device_capability()
        is_hopper = torch.cuda.is_available() and torch.cuda.get_device_properties(0).major == 9
        return x + (major if x.is_cuda and is_hopper else 0), x.cpu() + 1, x.to("cuda").half()

    for device, value in [("cuda", 10), ("cpu", 1)]:
        results = function(torch.ones(1, device=device))
        assert [x.device.type for x in results] == [device, "cpu", "cuda"]
        assert [x.item() for x in results] == [value, 2, 1]


def test_the_device_holds_across_a_graph_break():
    @torch.compile(backend="eager")
    def function(x):
        y = x + 1
        count = len(y.tolist())
        torch.cuda.synchronize()
        return y + torch.ones(count, device="cuda")

    result = function(torch.ones(2, device="cuda"))
    assert result.is_cuda and result.tolist() == [3, 3]


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("attend", [flex_attention, torch.compile(flex_attention)])
def test_flex_attention_has_masks_and_gradients(attend):
    q = torch.randn(1, 1, 16, 16, device="cuda", requires_grad=True)
    limits = torch.arange(16, device="cuda")
    mask = create_block_mask(lambda b, h, i, j: limits[i] >= j, 1, 1, 16, 16)
    assert all(x.is_cuda for x in mask.as_tuple() if isinstance(x, torch.Tensor))
    result = attend(q, q, q, lambda score, *_: score + torch.ones((), device=score.device), mask)
    expected = torch.nn.functional.scaled_dot_product_attention(q, q, q, is_causal=True)
    found, wanted = ((y, *torch.autograd.grad(y.square().sum(), q)) for y in (result, expected))
    assert all(x.is_cuda for x in found)
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-4)


def test_a_product_may_be_wider_than_its_operands():
    a = torch.tensor([[256, 1]], dtype=torch.bfloat16, device="cuda")
    b, wide = torch.ones_like(a).t(), torch.float32
    results = [
        torch.mm(a, b, out_dtype=wide),
        torch.mm(a, mat2=b, out_dtype=wide, out=torch.empty(1, 1, device="cuda")),
        torch.bmm(a[None], b[None], wide),
        torch.addmm(b[:1], a, b, out_dtype=wide, beta=2),
        torch.baddbmm(b[:1].float(), a[None], b[None], out_dtype=wide, alpha=2),
        torch.compile(lambda: torch.mm(a, b, out_dtype=wide), fullgraph=True, backend="eager")(),
    ]
    assert [x.item() for x in results] == [257, 257, 257, 259, 515, 257]
    assert {(x.dtype, x.is_cuda) for x in results} == {(wide, True)}
    with pytest.raises(RuntimeError, match="out_dtype must be"):
        torch.mm(a, b, out_dtype=torch.float16)


def test_a_number_is_added_in_float32():
    x = torch.full((1,), -1.0, dtype=torch.bfloat16, device="cuda")
    number = 1 + 2**-10
    results = [x + number, -x - number, number - -x, x.add_(number)]
    assert [y.item() * 2**10 for y in results] == [1, -1, 1, 1]
    assert results[-1] is x
    assert {(y.dtype, y.is_cuda) for y in results} == {(torch.bfloat16, True)}


def test_autocast_narrows_products():
    x = torch.ones(2, 2, device="cuda")
    with torch.autocast("cuda", torch.bfloat16):
        assert (x @ x).dtype == torch.bfloat16
        with torch.autocast("cuda", enabled=False):
            assert (x @ x).dtype == torch.float32
    assert (x @ x).dtype == torch.float32


def test_fake_tensors_and_batched_ones_say_where_they_are():
    with FakeTensorMode():
        x = torch.ones(4, device="cuda")
        assert [y.is_cuda for y in (x, x[1:] + 1, x.cpu(), x.cpu().cuda())] == [1, 1, 0, 1]
    doubled = torch.vmap(lambda x: x * (1 + x.is_cuda))(torch.ones(2, device="cuda"))
    assert doubled.is_cuda and doubled.tolist() == [2, 2]


def test_a_saved_tensor_is_loaded_where_it_was_or_where_it_is_told(tmp_path):
    torch.save([torch.ones(1), torch.ones(1, device="cuda")], tmp_path / "saved")
    for place, expected in [(None, [False, True]), ("cuda", [True] * 2), ("cpu", [False] * 2)]:
        assert [x.is_cuda for x in torch.load(tmp_path / "saved", place)] == expected


def test_a_tensor_can_grow():
    for size in range(2, 20):
        x = torch.arange(size, device="cuda")[1:].resize_(50, 2)
        assert (x.is_cuda, x.shape, x[0, 0].item()) == (True, (50, 2), 1)


def test_attention_has_the_back_ends_of_a_gpu():
    q = torch.ones(1, 1, 2, 8, device="cuda")
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        result = torch.nn.functional.scaled_dot_product_attention(q, q, q)
    assert result.is_cuda and torch.allclose(result, q)


def test_tritons_kernels_and_timers_run():
    triton, tl = pytest.importorskip("triton"), pytest.importorskip("triton.language")

    @triton.jit
    def increment(data):
        places = data + tl.arange(0, 4)
        tl.store(places, tl.load(places) + 1)

    x = torch.zeros(4, device="cuda")
    with pytest.warns(UserWarning, match="means nothing"):
        times = triton.testing.do_bench(lambda: increment[(1,)](x), quantiles=[0.2, 0.8])
    assert (len(times), x.tolist()) == (2, [1] * 4)


def test_tritons_autotuner_takes_its_first_config():
    triton, tl = pytest.importorskip("triton"), pytest.importorskip("triton.language")

    @triton.autotune([triton.Config({"STEP": step}) for step in (3, 5)], key=[])
    @triton.jit
    def advance(data, STEP: tl.constexpr):
        tl.store(data, tl.load(data) + STEP)

    x = torch.zeros(1, device="cuda")
    advance[(1,)](x)
    assert x.item() == 3


def test_any_build_has_a_cuda_version():
    assert int(torch.version.cuda.split(".")[0]) >= 12
