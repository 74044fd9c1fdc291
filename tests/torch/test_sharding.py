"""Tensor parallelism and FSDP2, with two ranks on the CPU. Each runs this file as a program."""

import os
import subprocess
import sys
from datetime import timedelta
from functools import partial

import interpreted_programs
import pytest
import torch
from torch import distributed, nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import warploom
import warploom.torch as wt
from warploom.operators.fusion.activation import swiglu


def test_two_ranks(tmp_path):
    settings = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    environment = os.environ | settings | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-P", __file__, (tmp_path / "meeting").as_uri()]
    ranks = [subprocess.Popen([*command, str(rank)], env=environment) for rank in range(2)]
    try:
        assert [rank.wait(timeout=300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()


def run_rank(meeting, rank):
    distributed.init_process_group("gloo", meeting, timedelta(seconds=120), world_size=2, rank=rank)
    mesh = init_device_mesh("cpu", (2,))
    check_linear(mesh)
    interpreted_programs.install(pytest.MonkeyPatch())
    check_compiled_epilogues(mesh)
    check_fsdp_with_checkpoints(mesh, rank)
    distributed.destroy_process_group()


def check_linear(mesh):
    torch.manual_seed(0)
    whole, shared = (nn.Sequential(x(16, 32), nn.ReLU(), x(32, 16)) for x in (nn.Linear, wt.Linear))
    shared.load_state_dict(whole.state_dict())
    parallelize_module(shared, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    assert shared[0].weight.to_local().shape == shared[2].weight.to_local().shape == (16, 16)

    x, results = torch.randn(2, 4, 16), []
    for model in (whole, shared):
        given = x.clone().requires_grad_()
        with warploom.simulate(), CommDebugMode() as traffic:
            output = model(given)
            output.square().sum().backward()
        gradients = [p.grad if model is whole else p.grad.full_tensor() for p in model.parameters()]
        results.append([output + 0, given.grad + 0, *gradients])
    assert traffic.get_total_counts() == 2  # One sum each way, and no weight is gathered.
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-4)


def check_compiled_epilogues(mesh):
    def layer(x, w_in, w_out):
        hidden = wt.matmul(x, w_in.T, lambda accum: swiglu(accum))
        y, peaks = wt.matmul(
            hidden, w_out.T, lambda accum, x: {"D": accum.tanh() + x, "peak": accum.amax(-1)}, x=x
        )
        return wt.mlp(y, w_in, w_out, swiglu).square().sum() + peaks.sum()

    whole = [torch.randn(shape, requires_grad=True) for shape in ((6, 4), (8, 4), (4, 4))]
    placements = Replicate(), Shard(0), Shard(1)
    shared = [distribute_tensor(x.detach(), mesh, [y]) for x, y in zip(whole, placements)]
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    loss = compiled(*[x.requires_grad_() for x in shared]).full_tensor()
    found = [x.full_tensor() for x in torch.autograd.grad(loss, shared)]
    torch.testing.assert_close(
        found, torch.autograd.grad(layer(*whole), whole), atol=1e-3, rtol=1e-3
    )


class Block(nn.Module):
    def __init__(self, wrapper):
        super().__init__()
        shapes = (8, 4), (4, 4), (2, 8, 4), (2, 4, 4)
        self.weights, self.wrapper = nn.ParameterList(map(torch.randn, shapes)), wrapper

    def layers(self, x):
        w_in, w_out, experts_in, experts_out = self.weights
        offsets = torch.tensor([2, 5], dtype=torch.int32)
        x = wt.matmul(x, w_out.T, lambda accum, x: accum.sigmoid() + x, x=x)
        x = wt.grouped_matmul(x, experts_in.mT, offsets, lambda accum: swiglu(accum)).tanh()
        scores, ids = wt.linear(x, w_in[:2]).topk(1)
        x = wt.moe(x, experts_in, experts_out, ids, scores.sigmoid(), swiglu).tanh()
        return wt.mlp(x, w_in, w_out, swiglu).tanh()

    def forward(self, x):
        return self.wrapper(self.layers, x)


def check_fsdp_with_checkpoints(mesh, rank):
    ops = torch.ops.warploom
    saved = [ops.matmul.default, ops.fused_matmul.default, ops.linear.default]
    selective = partial(create_selective_checkpoint_contexts, saved)
    wrappers = (
        lambda layers, x: layers(x),
        partial(checkpoint, use_reentrant=True),
        partial(checkpoint, use_reentrant=False),
        partial(checkpoint, use_reentrant=False, context_fn=selective),
    )
    whole = nn.Sequential(*[Block(wrappers[0]) for _ in wrappers])
    shared = nn.Sequential(*map(Block, wrappers))
    shared.load_state_dict(whole.state_dict())
    for module in (*shared, shared):
        fully_shard(module, mesh=mesh)
    for batches in torch.randn(2, 2, 6, 4):  # The weights are gathered anew for each.
        shared(batches[rank]).sum().backward()
        sum(whole(x).sum() / 2 for x in batches).backward()
    found = [x.grad.full_tensor() for x in shared.parameters()]
    torch.testing.assert_close(found, [x.grad for x in whole.parameters()], atol=1e-4, rtol=1e-3)
    assert all(x.any() for x in found)


if __name__ == "__main__":
    run_rank(sys.argv[1], int(sys.argv[2]))
