"""Tensor parallelism, with two ranks on the CPU. Each runs this file as a program."""

import os
import subprocess
import sys
from datetime import timedelta


def test_linear_under_tensor_parallelism(tmp_path):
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
    import torch
    from torch import distributed, nn
    from torch.distributed.tensor import init_device_mesh
    from torch.distributed.tensor.debug import CommDebugMode
    from torch.distributed.tensor.parallel import (
        ColwiseParallel,
        RowwiseParallel,
        parallelize_module,
    )

    import warploom
    from warploom.torch import Linear

    distributed.init_process_group("gloo", meeting, timedelta(seconds=120), world_size=2, rank=rank)
    torch.manual_seed(0)
    whole, shared = (nn.Sequential(x(16, 32), nn.ReLU(), x(32, 16)) for x in (nn.Linear, Linear))
    shared.load_state_dict(whole.state_dict())
    parallelize_module(
        shared, init_device_mesh("cpu", (2,)), {"0": ColwiseParallel(), "2": RowwiseParallel()}
    )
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
    distributed.destroy_process_group()


if __name__ == "__main__":
    run_rank(sys.argv[1], int(sys.argv[2]))
