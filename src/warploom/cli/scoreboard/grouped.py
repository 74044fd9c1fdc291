"""Rows whose groups have sizes that only the device knows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from random import Random

import torch

import warploom

from .dense import Batched, Gemm
from .row import Contest, normal


@dataclass(frozen=True)
class Grouped(Gemm):
    """Uneven groups, of which the largest may be seven times the smallest. M is their total."""

    groups: int

    @property
    def peer(self) -> str:
        return "torch._grouped_mm"

    @property
    def name(self) -> str:
        return f"{self.groups} of {super().name}"

    @property
    def bytes(self) -> int:
        return super().bytes + 2 * (self.groups - 1) * self.n * self.k

    def ends(self, total: int) -> list[int]:
        """Return where each group ends."""
        shares = Random(self.groups)
        sums = list(accumulate(shares.uniform(1, 7) for _ in range(self.groups)))
        return [round(total * each / sums[-1]) for each in sums]

    def contest(self, device: str) -> Contest:
        ends = self.ends(self.m)
        a, b = normal(device, self.m, self.k), normal(device, self.groups, self.n, self.k).mT
        offsets = torch.tensor(ends, dtype=torch.int32, device=device)
        ours, peer = (
            partial(mm, a, b, offsets) for mm in (warploom.grouped_matmul, torch._grouped_mm)
        )
        parts = list(zip(a.tensor_split(ends[:-1]), b))
        return Contest(ours, peer, lambda: torch.cat([x.float() @ w.float() for x, w in parts]))


class GroupedWeightGradient(Grouped):
    """The groups lie along K, which is their total, and each has an M x N result."""

    @property
    def name(self) -> str:
        return f"{super().name} weight"

    @property
    def bytes(self) -> int:
        return 2 * (self.k * (self.m + self.n) + self.groups * self.m * self.n)

    def contest(self, device: str) -> Contest:
        ends = self.ends(self.k)
        a, b = normal(device, self.k, self.m).T, normal(device, self.k, self.n)
        offsets = torch.tensor(ends, dtype=torch.int32, device=device)
        ours, peer = (
            partial(mm, a, b, offsets) for mm in (warploom.grouped_matmul, torch._grouped_mm)
        )
        parts = list(zip(a.tensor_split(ends[:-1], 1), b.tensor_split(ends[:-1])))
        return Contest(ours, peer, lambda: torch.stack([x.float() @ y.float() for x, y in parts]))


class Masked(Batched):
    """Each group has from 0 to M rows, evenly drawn. The peer multiplies the padding too."""

    @property
    def name(self) -> str:
        return f"{super().name} masked"

    @property
    def counts(self) -> list[int]:
        draw = Random(self.batch)
        return [draw.randint(0, self.m) for _ in range(self.batch)]

    @property
    def flops(self) -> int:
        return 2 * sum(self.counts) * self.n * self.k

    def contest(self, device: str) -> Contest:
        a, b, out = self.operands(device)
        counts = torch.tensor(self.counts, dtype=torch.int32, device=device)
        a[torch.arange(self.m, device=device) >= counts[:, None]] = 0
        return Contest(
            partial(warploom.masked_matmul, a, b, counts, out=out),
            partial(torch.bmm, a, b, out=out),
            lambda: a.float() @ b.float(),
            out,
        )
