"""The FP8 recipes, against float64 products of operands that NumPy has quantised."""

from functools import partial
from itertools import pairwise

import numpy as np
import pytest
import torch
from fp8_references import quantized
from layers import WRAPPERS, assert_near
from products import E4M3, E5M2
from torch.utils.flop_counter import FlopCounterMode

import warploom.torch as wt
from warploom.operators.fusion.activation import relu, swiglu
from warploom.torch.ops import fp8

# The blocks of activations and of weights, and the type of gradients.
RECIPES = {
    "tensorwise": ((None, None), (None, None), E5M2),
    "rowwise": ((1, None), (1, None), E4M3),
    "blockwise": ((1, 128), (128, 128), E4M3),
}


def rounded(x, block, dtype=E4M3):
    values, scale = quantized(x.detach().float().cpu(), block, dtype)
    for mode, side in zip((-2, -1), block):
        scale = scale.repeat(side or x.shape[mode], mode)
    product = values.astype(np.float64) * scale[..., : x.shape[-2], : x.shape[-1]]
    return torch.tensor(product, device=x.device)


class Product(torch.autograd.Function):
    """`x @ w.T` by a recipe. With `ends`, groups of rows have each their weight."""

    @staticmethod
    def forward(ctx, recipe, x, w, ends=None):
        ctx.spans = [slice(*span) for span in pairwise([0, *(ends or [len(x)])])]
        ctx.given = recipe, x, w
        of_x, of_w, _ = RECIPES[recipe]
        a, b = rounded(x, of_x), rounded(w, of_w).view(-1, *w.shape[-2:])
        return torch.cat([a[span] @ own.T for span, own in zip(ctx.spans, b)]).to(x.dtype)

    @staticmethod
    def backward(ctx, gradient):
        recipe, x, w = ctx.given
        of_x, of_w, dtype = RECIPES[recipe]
        a, b = rounded(gradient, of_x, dtype), rounded(w.mT, of_w).view(-1, *w.mT.shape[-2:])
        to_x = torch.cat([a[span] @ own.T for span, own in zip(ctx.spans, b)])

        def columns(y, dtype):  # Blocks begin anew in each group. Other scales span all groups.
            if of_x[1]:
                return [rounded(y[span].T, of_x, dtype) for span in ctx.spans]
            return [rounded(y.T, of_x, dtype)[:, span] for span in ctx.spans]

        to_w = [a @ b.T for a, b in zip(columns(gradient, dtype), columns(x, E4M3))]
        return None, to_x, torch.stack(to_w).view(w.shape), None


def linear(recipe, tokens, k, n):
    def theirs(x, w, bias):
        return Product.apply(recipe, x.flatten(0, 1), w).view(*x.shape[:2], n) + bias

    return partial(wt.linear, fp8=recipe), theirs, [(1, tokens, k), (n, k), (n,)]


def mlp(recipe, tokens, k, n, recompute=False):
    def theirs(x, w_in, w_out):
        return Product.apply(recipe, swiglu(Product.apply(recipe, x, w_in)), w_out)

    ours = partial(wt.mlp, activation=swiglu, fp8=recipe, recompute=recompute)
    return ours, theirs, [(tokens, k), (2 * n, k), (k, n)]


def moe(recipe, tokens, k, n):
    ids = torch.tensor([-1, 0, 0, 0, 2])[torch.randint(5, (tokens, 2))]  # Expert 1 has no token.
    order = ids.flatten().argsort(stable=True)[(ids < 0).sum() :]
    ends = [int((ids.flatten()[order] <= expert).sum()) for expert in range(3)]
    placed = {"cpu": ids, "cuda": ids.cuda() if torch.cuda.is_available() else None}

    def ours(x, w_in, w_out, weights):
        return wt.moe(x, w_in, w_out, placed[x.device.type], weights, swiglu, fp8=recipe)

    def theirs(x, w_in, w_out, weights):
        rows = order.to(x.device)
        hidden = swiglu(Product.apply(recipe, x[rows // 2], w_in, ends))
        found = Product.apply(recipe, hidden * weights.view(-1, 1)[rows], w_out, ends)
        return torch.zeros_like(x).index_add(0, rows // 2, found)

    return ours, theirs, [(tokens, k), (3, 2 * n, k), (3, k, n), (tokens, 2)]


def inputs_of(shapes, place, dtype=torch.float32):
    """The sizes of their rows vary, so that a scale in the wrong place shows."""
    sizes = [2 ** torch.randn(*shape[:-1], 1) for shape in shapes]
    return [(torch.randn(x) * size / 4).to(place, dtype) for x, size in zip(shapes, sizes)]


def both_passes(step, inputs, frozen=()):
    inputs = [x.detach().requires_grad_(at not in frozen) for at, x in enumerate(inputs)]
    result = step(*inputs)
    gradient = torch.arange(result.numel(), device=result.device).cos().view_as(result)
    wanted = [x for x in inputs if x.requires_grad]
    return [result, *torch.autograd.grad(result, wanted, gradient.to(result.dtype))]


def check(layer, recipe, sizes, place, frozen=(), wrapper=lambda f: f):
    ours, theirs, shapes = layer(recipe, *sizes)
    inputs = inputs_of(shapes, place)
    expected = both_passes(theirs, [x.double() for x in inputs], frozen)
    # A sum in the tensor cores is a little off, and so rounds some activations the other way.
    tolerance = 1e-3 if layer is linear else 2.5e-2
    assert_near(both_passes(wrapper(ours), inputs, frozen), expected, tolerance)
    return ours, inputs, expected, tolerance


SMALL = 131, 40, 16


@pytest.mark.sampled(1)
@pytest.mark.parametrize(("layer", "recipe"), [(linear, "blockwise"), (moe, "tensorwise")])
def test_all_three_products_are_of_quantised_operands(place, layer, recipe):
    check(layer, recipe, SMALL, place)


@pytest.mark.gpu
@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("layer", [linear, mlp, moe])
def test_each_recipe_at_ragged_sizes(layer, recipe):
    torch.manual_seed(0)
    for sizes in (9 if layer is moe else 1, 520, 272), (777, 520, 272):
        ours, inputs, expected, tolerance = check(layer, recipe, sizes, "cuda")
        assert_near([ours(*inputs)], expected[:1], tolerance)
        first, *later = [both_passes(ours, inputs) for _ in range(3)]  # The last take shortcuts.
        assert all(torch.equal(*pair) for found in later for pair in zip(found, first))


@pytest.mark.gpu
@pytest.mark.parametrize("layer", [mlp, moe])
def test_without_gradients_the_epilogue_quantises_the_activations(layer, monkeypatch):
    ours, _, shapes = layer("blockwise", 9, 32, 128)
    inputs = inputs_of(shapes, "cuda", torch.bfloat16)
    expected = ours(*inputs)
    monkeypatch.setattr(fp8, "_ROWS_FOR_WIDE_TILES", 0)
    monkeypatch.delattr(fp8.Fp8Rows, "of_rows")  # It would quantise them in a pass of their own.
    assert torch.equal(ours(*inputs), expected)


def test_checkpointing_with_a_frozen_weight(place):
    check(linear, "blockwise", SMALL, place, frozen=[1], wrapper=WRAPPERS["checkpoint"])


@pytest.mark.gpu
@pytest.mark.parametrize("layer", [linear, partial(mlp, recompute=True), moe])
def test_compiled_and_in_a_cuda_graph(layer):
    torch.manual_seed(0)
    ours, inputs, *_ = check(layer, "blockwise", (777, 520, 272), "cuda")
    graph, blank = torch.cuda.CUDAGraph(), [torch.zeros_like(x) for x in inputs]
    with torch.cuda.graph(graph):
        captured = both_passes(ours, blank)
    torch._foreach_copy_(blank, inputs)
    graph.replay()
    compiled = both_passes(torch.compile(ours, fullgraph=True), inputs)
    for eager, *others in zip(both_passes(ours, inputs), captured, compiled, strict=True):
        assert all(torch.equal(eager, other) for other in others)


def saved_types(step, inputs, frozen):
    """Return the types of the matrices that a forward pass saves, but for scales."""
    types = []
    inputs = [x.requires_grad_(at not in frozen) for at, x in enumerate(inputs)]
    with torch.autograd.graph.saved_tensors_hooks(types.append, lambda x: x):
        step(*inputs)
    return sorted(str(x.dtype)[6:12] for x in types if x.dtype != torch.float32)


@pytest.mark.parametrize(
    ("layer", "frozen", "types"),
    [
        (linear, (), ["float8"] * 2),
        (linear, (1,), ["float8"]),
        (linear, (0, 1), []),
        (mlp, (), ["bfloat", *["float8"] * 4]),  # The derivative of SwiGLU reads the first product.
        (mlp, (1, 2), ["bfloat", *["float8"] * 2]),
        (partial(mlp, recompute=True), (), ["bfloat", *["float8"] * 3]),
    ],
)
def test_it_saves_fp8_and_only_what_is_read(layer, frozen, types):
    ours, _, shapes = layer("rowwise", *SMALL)
    assert saved_types(ours, inputs_of(shapes, "meta", torch.bfloat16), frozen) == types


def test_flops_are_those_of_three_products():
    ours, _, shapes = linear("rowwise", *SMALL)
    with FlopCounterMode(display=False) as counter:
        both_passes(ours, inputs_of(shapes, "meta"))
    assert counter.get_total_flops() == 3 * 2 * np.prod(SMALL)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_module_under_autocast_adds_to_main_grad(place, is_compiled):
    layer = wt.Linear(*SMALL[1:], device=place, fp8="blockwise")
    (x,), weight = inputs_of([SMALL[:2]], place, torch.bfloat16), layer.weight
    weight.main_grad = torch.ones_like(weight)
    with torch.autocast(place, torch.bfloat16):
        result = (WRAPPERS["compiled"](layer) if is_compiled else layer)(x.float())
    result.sum().backward()
    theirs = linear("blockwise", *SMALL)[1](x[None].double(), weight.double(), layer.bias)[0]
    expected = torch.autograd.grad(theirs.sum(), [weight, layer.bias])
    assert result.dtype == torch.bfloat16 and weight.grad is None and "blockwise" in repr(layer)
    assert_near([result, weight.main_grad - 1, layer.bias.grad], [theirs, *expected], 4e-3)


def test_an_epilogue_with_several_outputs_over_leading_modes(place):
    def epilogue(accum, table):
        D = accum * table
        total = D.sum(-1)
        return D, total

    x, w, table = inputs_of([(2, 5, 40), (16, 40), (5, 16)], place)
    expected = epilogue(Product.apply("rowwise", x.view(10, 40).double(), w).view(2, 5, 16), table)
    assert_near(wt.matmul(x, w.T, epilogue, fp8="rowwise", table=table), expected, 1e-3)


@pytest.mark.parametrize("layer", [linear, pytest.param(moe, marks=pytest.mark.gpu)])
def test_no_tokens_give_zero_gradients(place, layer):
    ours, _, shapes = layer("blockwise", 0, *SMALL[1:])
    result, _, *of_weights = both_passes(ours, inputs_of(shapes, place))
    assert not result.numel() and not any(x.any() for x in of_weights)


def sum_of_rows(accum):
    total = accum.sum(-2)
    return total


X = torch.ones(2, 16, 16, device="meta", requires_grad=True)
LINEAR = partial(wt.linear, weight=X[0], fp8="rowwise")


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: wt.Linear(8, 8, fp8="delayed"), ValueError, '"blockwise" or None, not \'delayed'),
        (lambda: wt.mlp(X, X[0], X[0], relu, fp8=True), ValueError, "or None, not True"),
        (lambda: LINEAR(X.double()), TypeError, "quantises float16.*not torch.float64"),
        (lambda: LINEAR(torch.ones(16)), ValueError, "on one device"),
        (lambda: wt.matmul(X, X, fp8="rowwise"), ValueError, r"`b` \(K, N\)"),
        (
            lambda: wt.matmul(X, X[0], sum_of_rows, fp8="rowwise"),
            ValueError,
            "flatten its leading modes",
        ),
        (
            lambda: LINEAR(X, weight=wt.quantize(torch.ones(16, 16).half(), "int8")),
            TypeError,
            "`weight` is quantised already",
        ),
        (
            lambda: wt.moe(wt.quantize(X, "int8"), X, X, X, X, relu, fp8="rowwise"),
            TypeError,
            "`x` is quantised already",
        ),
        (lambda: torch.func.jvp(LINEAR, (X,), (X,)), RuntimeError, "not in forward mode"),
        (
            lambda: torch.autograd.grad(LINEAR(X).sum(), X, create_graph=True),
            RuntimeError,
            "no second derivative",
        ),
    ],
)
def test_what_is_not_supported_is_named(call, error, cause):
    with pytest.raises(error, match=cause):
        call()
