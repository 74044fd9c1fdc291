"""The entry points for `DTensor`s: a sharding rule for `warploom::linear`, and `distributed`.

That module loads torch's compiler, so it waits for its first use.
"""

from __future__ import annotations

from typing import Any

import torch


def fused_matmul(*args: Any) -> Any:
    """Return `distributed.fused_matmul(*args)`."""
    from . import distributed

    return distributed.fused_matmul(*args)


def mlp(*args: Any) -> Any:
    """Return `distributed.mlp(*args)`."""
    from . import distributed

    return distributed.mlp(*args)


def register() -> None:
    """Tell `torch.distributed`, if this build of torch has it."""
    if torch.distributed.is_available():
        from torch.distributed.tensor.experimental import register_sharding

        register_sharding(torch.ops.warploom.linear.default)(_placements)


def _placements(x: Any, weight: Any, bias: Any) -> list[tuple[list[Any], list[Any]]]:
    """Return, along one mode of the mesh, the result's placement and those of the arguments."""
    from torch.distributed.tensor import Partial, Replicate, Shard

    whole = Replicate()
    choices = [
        (whole, whole, whole, whole),
        (Shard(0), Shard(0), whole, whole),  # By M.
        (Shard(1), whole, Shard(0), Shard(0)),  # By N.
        (Partial(), Shard(1), Shard(1), Partial()),  # By K: each adds its share of the bias.
    ]
    return [
        ([result], [of_x, of_weight, None if bias is None else of_bias])
        for result, of_x, of_weight, of_bias in choices
    ]
