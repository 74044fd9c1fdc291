"""The ops as good citizens of torch: transforms, modes, autocast and saved programs."""

import json
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.utils.flop_counter import FlopCounterMode

import warploom
import warploom.torch as wt
from warploom.operators import ScaleMode
from warploom.operators.fusion.activation import swiglu


def gated(accum, bias):
    return swiglu(accum + bias)


def by_group(a, b):
    return torch.cat([a[:1] @ b[0], a[1:3] @ b[1]])


def offsets(like):
    return torch.tensor([1, 3], dtype=torch.int32, device=like.device)


CASES = {
    "linear": (wt.linear, F.linear, [(3, 4), (2, 4), (2,)]),
    "matmul": (warploom.matmul, torch.matmul, [(3, 4), (4, 2)]),
    "batched": (wt.matmul, torch.matmul, [(2, 3, 4), (4, 2)]),
    "fused": (
        lambda a, b, bias: wt.matmul(a, b, gated, bias=bias),
        lambda a, b, bias: gated(a @ b, bias),
        [(3, 4), (4, 4), (4,)],
    ),
    "grouped": (
        lambda a, b, bias: warploom.grouped_matmul(a, b, offsets(a), None, gated, bias=bias),
        lambda a, b, bias: gated(by_group(a, b), bias),
        [(3, 4), (2, 4, 4), (4,)],
    ),
}


def total(function):
    return lambda *inputs: function(*inputs).square().sum()


def every(inputs):
    return tuple(range(len(inputs)))


def ramps(inputs):
    return tuple([torch.linspace(-1, 1, x.numel()).view(x.shape).to(x) for x in inputs])


def with_duals(function, inputs):
    with forward_ad.dual_level():
        last = forward_ad.make_dual(inputs[-1], ramps(inputs)[-1])
        return forward_ad.unpack_dual(function(*inputs[:-1], last)).tangent


def mapped(function, inputs, which):
    stacked = [torch.stack([x, 2 * x], 1) if at in which else x for at, x in enumerate(inputs)]
    return torch.vmap(function, tuple(1 if at in which else None for at in every(inputs)))(*stacked)


def jvp(function):
    return lambda *inputs: torch.func.jvp(function, inputs, ramps(inputs))[1]


def twice_backward(function, inputs):
    inputs = [x.clone().requires_grad_() for x in inputs]
    first = torch.autograd.grad(total(function)(*inputs), inputs, create_graph=True)
    return torch.autograd.grad(sum(x.square().sum() for x in first), inputs)


TRANSFORMS = {
    "grad": lambda f, inputs: torch.func.grad(total(f), every(inputs))(*inputs),
    "jvp": lambda f, inputs: jvp(f)(*inputs),
    "duals": with_duals,
    "vmap": lambda f, inputs: [mapped(f, inputs, x) for x in ([0], every(inputs)[1:][-1:], [0, 1])],
    "per sample": lambda f, inputs: mapped(torch.func.grad(total(f), 1), inputs, [0]),
    "jvp of jvp": lambda f, inputs: jvp(jvp(f))(*inputs),
    "jvp of grad": lambda f, inputs: jvp(torch.func.grad(total(f)))(*inputs),
    "twice backward": twice_backward,
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.sampled(1)
def test_transforms_agree_with_torchs(place, case):
    ours, theirs, shapes = CASES[case]
    inputs = tuple([torch.randn(shape, device=place) for shape in shapes])
    for name, transform in TRANSFORMS.items():
        found, expected = transform(ours, inputs), transform(theirs, inputs)
        torch.testing.assert_close(
            found, expected, rtol=1e-3, atol=1e-3, msg=lambda text, name=name: f"{name}: {text}"
        )


@pytest.mark.parametrize("transform", ["grad", "jvp", "vmap"])
def test_transforms_under_the_compiler(simulator, transform):
    ours, theirs, shapes = CASES["fused"]
    inputs = tuple([torch.randn(shape) for shape in shapes])
    compiled = torch.compile(TRANSFORMS[transform], fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(ours, inputs), TRANSFORMS[transform](theirs, inputs))


def test_what_has_no_derivative_says_so(simulator):
    x, weight, target = torch.ones(4, 8), torch.ones(8, 8), torch.arange(4)
    with pytest.raises(RuntimeError, match="logit_statistics has no derivative"):
        torch.func.jvp(lambda x: wt.linear_cross_entropy(x, weight, target), (x,), (x,))
    loss = wt.linear_cross_entropy(x.requires_grad_(), weight, target)
    with pytest.raises(RuntimeError, match="logit_gradients has no derivative"):
        torch.autograd.grad(loss, x, create_graph=True)[0].sum().backward()


def test_a_gradient_is_not_rounded_to_the_eight_bits_of_an_input(simulator):
    a = torch.ones(16, 16, requires_grad=True)
    narrow = 256 * torch.eye(16)
    result = wt.matmul(a.to(torch.float8_e4m3fn), narrow.to(torch.float8_e4m3fn).T)
    result.backward(torch.full_like(result, 2.0**-12))
    assert a.grad[0, 0] == 2.0**-4


@pytest.mark.parametrize(
    "epilogue",
    [
        lambda accum, r: accum + r,
        lambda accum, r: accum * (r > 0),
        lambda accum, r: torch.where(accum > 0, accum, r),
    ],
)
@pytest.mark.parametrize(
    ("shape", "dtype"), [((8, 8), torch.float32), ((), torch.float32), ((8,), torch.bfloat16)]
)
@pytest.mark.sampled(2)
def test_under_autocast_an_operand_promotes_as_in_eager_code(simulator, epilogue, shape, dtype):
    x, r = torch.eye(8), torch.full(shape, 1000.0, dtype=dtype)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(wt.matmul(x, x, epilogue, r=r), epilogue(x @ x, r))


def test_meta_tensors():
    x, weight = torch.empty(2, 8, device="meta"), torch.empty(8, 6, device="meta")
    layer = wt.Linear(8, 4, device="meta")
    layer(x).sum().backward()
    assert layer.weight.grad.shape == (4, 8)
    assert warploom.matmul(x, weight, epilogue=gated, bias=weight[0]).shape == (2, 3)
    assert warploom.matmul(x, weight, out=x[:, :6]).is_meta
    assert warploom.conv(x[None], weight.T[:, None]).shape == (1, 2, 6)
    bytes_, scale, mode = x.to(torch.int8), x[0, :1], ScaleMode.TensorWise
    assert wt.scaled_matmul(bytes_, bytes_.T, scale, scale, mode, mode).dtype == torch.float32


def test_flops_are_counted_as_torchs_are(simulator):
    def count(linear, matmul):
        x, weight = torch.ones(3, 8, requires_grad=True), torch.ones(4, 8, requires_grad=True)
        with FlopCounterMode(display=False) as counter:
            linear(x, weight).sum().backward()
            matmul(x.detach().expand(2, 3, 8), weight.detach().T)
        return counter.get_total_flops()

    assert count(wt.linear, warploom.matmul) == count(F.linear, torch.matmul)


class Scaled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.scale = wt.Linear(8, 8), 3.0

    def forward(self, x):
        def epilogue(accum, r, alpha, count):
            return torch.relu(accum * self.scale) + alpha * r + count

        return wt.matmul(self.layer(x), self.layer.weight, epilogue, r=x, alpha=0.5, count=2)


LOADER = """
import sys, torch, warploom.torch
x = torch.linspace(-1, 1, 24).view(3, 8).requires_grad_()
y = torch.export.load(sys.argv[1]).module()(x)
print(torch.stack([y, *torch.autograd.grad(y.sum(), x)]).tolist())
"""


def test_an_exported_program_runs_in_a_new_process(simulator, tmp_path):
    module, x = Scaled(), torch.linspace(-1, 1, 24).view(3, 8).requires_grad_()
    rows = {"x": {0: torch.export.Dim("rows")}}
    program = torch.export.export(module, (torch.ones(5, 8),), dynamic_shapes=rows)
    torch.export.save(program, tmp_path / "scaled.pt2")
    command = [sys.executable, "-c", LOADER, tmp_path / "scaled.pt2"]
    found = json.loads(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    y = module(x)
    expected = torch.stack([y, *torch.autograd.grad(y.sum(), x)])
    torch.testing.assert_close(torch.tensor(found), expected)
