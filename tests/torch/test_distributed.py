"""Products of `DTensor`s give what whole tensors do. Each rank is a thread."""

import itertools
import random
from concurrent.futures import ThreadPoolExecutor
from math import prod

import pytest
import torch
from products import without_hopper
from torch import distributed
from torch.distributed.tensor import (
    DTensor,
    Partial,
    Replicate,
    Shard,
    distribute_tensor,
    init_device_mesh,
)
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.placement_types import _StridedShard
from torch.testing._internal.distributed import multi_threaded_pg

import warploom
import warploom.torch as wt
from warploom.operators.fusion import activation as fn

WHOLE = Replicate()
# torch caches what it knows of a rank by the id of its thread, so a rank keeps its thread.
RANKS = [ThreadPoolExecutor(1) for _ in range(4)]


def on_every_rank(mesh_shape, work):
    def run(rank):
        try:
            distributed.init_process_group("threaded", None, None, size, rank, store)
            work(init_device_mesh("cpu", mesh_shape))
        except Exception as error:
            group.exception_handle(error)  # The others stop waiting.
            raise
        finally:
            distributed.destroy_process_group()

    size, store, group = (
        prod(mesh_shape),
        distributed.HashStore(),
        multi_threaded_pg.ProcessLocalGroup,
    )
    torch._C._distributed_c10d._set_thread_isolation_mode(True)
    multi_threaded_pg._install_threaded_pg()
    try:
        errors = [x.exception() for x in [RANKS[rank].submit(run, rank) for rank in range(size)]]
    finally:
        group.reset()
        multi_threaded_pg._uninstall_threaded_pg()
        torch._C._distributed_c10d._set_thread_isolation_mode(False)
    for error in errors:
        if isinstance(error, Exception):
            raise error


def spread(x, mesh, placements):
    """Return a leaf that is `x`, with an equal term on each rank where it is `Partial`."""
    whole = [WHOLE if each.is_partial() else each for each in placements]
    local = distribute_tensor(x, mesh, whole, src_data_rank=None).to_local()
    local = local / prod(n for n, each in zip(mesh.shape, placements) if each.is_partial())
    found = DTensor.from_local(local, mesh, placements, shape=x.shape, stride=x.stride())
    return found.requires_grad_()


def step(function, inputs):
    """Return the outputs, and the gradients of a loss that tells their elements apart."""
    outputs = function(*inputs)
    outputs = [outputs] if isinstance(outputs, torch.Tensor) else outputs
    outputs = [x.full_tensor() if isinstance(x, DTensor) else x for x in outputs]
    loss = sum((x.flatten() * torch.arange(1, x.numel() + 1).sin()).sum() for x in outputs)
    gradients = torch.autograd.grad(loss, inputs)
    return outputs + [x.full_tensor() if isinstance(x, DTensor) else x for x in gradients]


def assert_like_whole(function, shapes, mesh_shape, choices):
    inputs = [torch.randn(shape) for shape in shapes]
    expected = step(function, [x.clone().requires_grad_() for x in inputs])

    def work(mesh):
        for choice in choices:
            found = step(function, [spread(x, mesh, own) for x, own in zip(inputs, choice)])
            torch.testing.assert_close(
                found, expected, atol=1e-4, rtol=1e-4, msg=f"{choice}: {{}}".format
            )

    on_every_rank(mesh_shape, work)


def placements_of(shape):
    return [WHOLE, Partial(), *map(Shard, range(len(shape)))]


def statistics(accum, bias):
    x = accum + bias
    return {
        "D": fn.tanh(x),
        "sums": fn.sum(x * x, dim=-2),
        "peaks": fn.max(x, dim=-1),
        "total": fn.logsumexp(x, dim=(-2, -1)),
    }


def norms(accum):
    return {"norms": fn.sqrt(fn.sum(accum * accum, dim=-1))}


def gated(accum, bias):
    return fn.swiglu(accum + bias)


def gated_and_saved(accum):
    return {"D": fn.swiglu(accum), "saved": 2 * accum}


def with_residual(accum, r):
    return fn.tanh(accum) + r


ENDS = torch.tensor([2, 2, 6], dtype=torch.int32)
CASES = {
    "plain": (wt.matmul, (3, 5, 4), (4, 6)),
    "one line": (
        lambda a, b: warploom.matmul(a, b, epilogue=lambda accum: accum**2),
        (5, 4),
        (4, 3),
    ),
    "broadcast": (
        lambda a, b, r: wt.matmul(a, b, with_residual, r=r),
        (1, 5, 4),
        (3, 4, 6),
        (5, 1),
    ),
    "gated": (lambda a, b, x: wt.matmul(a, b, gated, bias=x), (5, 4), (4, 8), (8,)),
    "halves": (lambda a, b: wt.matmul(a, b, gated_and_saved), (5, 4), (4, 8)),
    "totals": (lambda a, b, x: wt.matmul(a, b, statistics, bias=x), (5, 4), (4, 7), (7,)),
    "norms": (lambda a, b: wt.matmul(a, b, norms), (5, 4), (4, 6)),
    "grouped": (
        lambda a, b, x: wt.grouped_matmul(a, b, ENDS, gated, bias=x),
        *[(7, 4), (3, 4, 8), (3, 1, 8)],
    ),
    "along k": (
        lambda a, b, r: wt.grouped_matmul(a, b, ENDS, with_residual, r=r),
        *[(5, 7), (7, 4), (3, 5, 4)],
    ),
    "mlp": (lambda *x: wt.mlp(*x[:3], gated, bias=x[3]), (2, 3, 4), (8, 4), (5, 4), (8,)),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("mesh_shape", [(2,), (2, 2)], ids=str)
@pytest.mark.sampled(5)
def test_any_placements(interpreted, case, mesh_shape):
    function, *shapes = CASES[case]
    options, draw = list(map(placements_of, shapes)), random.Random(0)
    choices = [[draw.choices(own, k=len(mesh_shape)) for own in options] for _ in range(4)]
    if len(mesh_shape) == 1:
        pairs = itertools.product(*[own[2:] for own in options[:2]])
        choices += [[[x] for x in (*pair, *map(draw.choice, options[2:]))] for pair in pairs]
    assert_like_whole(function, shapes, mesh_shape, choices)


def rotated_with_dropout(accum, cos, sin):
    return fn.dropout(fn.rope(accum, cos, sin, 4, interleaved=True, columns=12), 0.5, 7)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (
            lambda a, b: wt.matmul(
                a, b.T, rotated_with_dropout, cos=ANGLES.cos(), sin=ANGLES.sin()
            ),
            [(6, 4), (16, 4)],
        ),
        (
            lambda x, w: wt.linear_cross_entropy(x, w, torch.tensor([0, 8, 4, -100, 5])),
            [(5, 4), (9, 4)],
        ),
    ],
)
@pytest.mark.sampled(1)
def test_indices_count_through_the_whole_result(function, shapes):
    choice = [Shard(0), WHOLE], [WHOLE, Shard(0)]
    with without_hopper():
        assert_like_whole(function, shapes, (2, 2), [choice])


ANGLES = torch.arange(12.0).view(6, 2)


def test_a_tensor_parallel_mlp_moves_no_weights(interpreted):
    inputs = [torch.randn(shape) for shape in ((6, 4), (8, 4), (4, 4))]
    placements = [WHOLE], [_StridedShard(0, split_factor=2)], [Shard(1)]

    def by_matmuls(x, w_in, w_out):
        return wt.matmul(
            wt.matmul(x, w_in.T, lambda accum: fn.swiglu(accum)), w_out.T, with_residual, r=x
        )

    def work(mesh):
        for layer in (by_matmuls, lambda *x: wt.mlp(*x, fn.swiglu).redistribute(mesh, [WHOLE])):
            given = [spread(x, mesh, own) for x, own in zip(inputs, placements)]
            with CommDebugMode() as traffic:
                result = layer(*given)
            assert traffic.get_total_counts() == 1
            assert result.placements == (WHOLE,)

    on_every_rank((2,), work)
    for layer in (by_matmuls, lambda *x: wt.mlp(*x, fn.swiglu)):
        assert_like_whole(layer, [x.shape for x in inputs], (2,), [placements])


def test_moe_asks_for_local_tensors():
    def work(mesh):
        x, weight = torch.ones(2, 4), spread(torch.ones(2, 4, 4), mesh, [Shard(0)])
        with pytest.raises(TypeError, match=r"`to_local\(\)`, with the id -1"):
            wt.moe(x, weight, weight, x.int(), x, torch.relu)

    on_every_rank((2,), work)
