"""Rows whose weights have 4 bits. The peer multiplies the same values in BF16."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from random import Random

import torch

import warploom.torch as wt

from .dense import Gemm
from .row import Contest, normal

_GROUP_SIZE = 128


class Int4Linear(Gemm):
    """A linear layer whose weight is INT4, in groups of 128."""

    @property
    def peer(self) -> str:
        return "F.linear in BF16"

    @property
    def name(self) -> str:
        return f"{super().name} int4"

    @property
    def bytes(self) -> int:
        return 2 * self.m * (self.k + self.n) + self.n * self.k // 2

    def contest(self, device: str) -> Contest:
        x = normal(device, self.m, self.k)
        weight = wt.quantize(normal(device, self.n, self.k), "int4", group_size=_GROUP_SIZE)
        wide = weight.dequantize()
        peer = partial(torch.nn.functional.linear, x, wide)
        return Contest(partial(wt.linear, x, weight), peer, lambda: x.float() @ wide.float().T)


@dataclass(frozen=True)
class Mxfp4Experts(Gemm):
    """One GEMM of a mixture of experts, where each of M tokens has made its `choices`."""

    experts: int
    choices: int

    @property
    def peer(self) -> str:
        return "torch._grouped_mm in BF16"

    @property
    def name(self) -> str:
        return f"{self.choices} of {self.experts} of {super().name} mxfp4"

    @property
    def counts(self) -> list[int]:
        """How many tokens have chosen each expert, at random."""
        draw = Random(self.experts)
        chosen = [x for _ in range(self.m) for x in draw.sample(range(self.experts), self.choices)]
        return [chosen.count(expert) for expert in range(self.experts)]

    @property
    def flops(self) -> int:
        return self.choices * super().flops

    @property
    def bytes(self) -> int:
        return sum(count > 0 for count in self.counts) * self.n * self.k // 2

    def contest(self, device: str) -> Contest:
        x = normal(device, self.m * self.choices, self.k)
        weights = wt.quantize(normal(device, self.experts, self.n, self.k), "mxfp4")
        wide = weights.dequantize()
        offsets = torch.tensor([*accumulate(self.counts)], dtype=torch.int32, device=device)
        parts = list(zip(x.split(self.counts), wide))
        return Contest(
            partial(wt.grouped_matmul, x, weights.mT, offsets),
            partial(torch._grouped_mm, x, wide.mT, offsets),
            lambda: torch.cat([rows.float() @ w.float().T for rows, w in parts]),
        )
