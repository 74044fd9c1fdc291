"""Rows that are a layer's forward and backward pass, timed by the wall clock."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple, TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor

import warploom.torch as wt

from ...testing import timing
from . import torch_layers
from .fused import swiglu
from .row import Comparison, PeakMemory, Result, compiled, largest_error, normal

Layer: TypeAlias = Callable[..., Tensor]

# A gradient has been rounded to BF16 up to five times on its way.
TOLERANCE = 1e-2
# Rounding both factors to E4M3 gives 3.7e-2, and one of them to E5M2 5.9e-2.
_FP8_TOLERANCES = {"tensorwise": 6.5e-2, "rowwise": 4.2e-2, "blockwise": 4.2e-2}
_OURS, _EAGER, _COMPILED = "warploom", "eager torch", "torch.compile"


class Batch(NamedTuple):
    """A layer's arguments, and the gradient of its result."""

    arguments: Sequence[Tensor]
    gradient: Tensor

    def step(self, layer: Layer) -> list[Tensor]:
        """Return the result, and the gradient of each argument that has one."""
        result = layer(*self.arguments)
        result.backward(self.gradient)
        found = [result.detach(), *[x.grad for x in self.arguments if x.requires_grad]]
        for argument in self.arguments:
            argument.grad = None
        return found

    def in_fp32(self) -> Batch:
        wide = [
            x.detach().float().requires_grad_() if x.requires_grad else x for x in self.arguments
        ]
        return Batch(wide, self.gradient.float())

    def peak_bytes(self, layer: Layer) -> int:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        self.step(layer)
        return int(torch.cuda.max_memory_allocated() - before)


@dataclass(frozen=True)
class TrainingRow(ABC):
    """A gated MLP in BF16, whose activations are `hidden` wide outside it and `inner` inside."""

    tokens: int
    hidden: int
    inner: int

    peers: ClassVar[tuple[str, ...]]  # The fastest of them counts.

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    def flops(self) -> int:
        return 18 * self.tokens * self.hidden * self.inner

    @property
    def tolerance(self) -> float:
        return TOLERANCE

    @abstractmethod
    def batch(self, device: str) -> Batch: ...

    @abstractmethod
    def layers(self) -> tuple[Layer, Layer, Layer]:
        """Return ours, torch's, and the reference, which takes FP32."""

    def weights(self, device: str, *experts: int) -> list[Tensor]:
        """Return both weights as `nn.Linear` holds them, at a scale that keeps the variance."""
        shapes = (2 * self.inner, self.hidden), (self.hidden, self.inner)
        return [normal(device, *experts, n, k).mul_(k**-0.5).requires_grad_() for n, k in shapes]

    def contenders(self) -> dict[str, Layer]:
        ours, eager, _ = self.layers()
        found = {_OURS: ours, _EAGER: eager}
        return found | {_COMPILED: compiled(eager)} if _COMPILED in self.peers else found

    def first_calls(self) -> Sequence[Callable[[str], object]]:
        return [partial(self._step, name) for name in (*self.peers, _OURS)]

    def _step(self, contender: str, device: str) -> None:
        self.batch(device).step(self.contenders()[contender])

    def errors(self, batch: Batch, contenders: dict[str, Layer]) -> dict[str, float]:
        """Return each contender's largest error, of its result and all its gradients."""
        expected = batch.in_fp32().step(self.layers()[2])
        return {name: largest_error(batch.step(x), expected) for name, x in contenders.items()}

    def measure(self, device: str, l2_bytes: int, is_sustained: bool) -> Result:
        batch, contenders = self.batch(device), self.contenders()
        errors, peer = self.errors(batch, contenders), self.peers[0]
        times, memory = {}, None
        if errors[_OURS] <= self.tolerance:
            timed = _OURS, *self.peers
            steps = [partial(batch.step, contenders[name]) for name in timed]
            found = dict(zip(timed, timing.wall_clock(steps)))
            peer = min(self.peers, key=found.__getitem__)
            times["step"] = Comparison(found[_OURS], found[peer])
            memory = PeakMemory(*[batch.peak_bytes(contenders[x]) for x in (_OURS, peer, _EAGER)])
        return Result(
            self.name, peer, errors[_OURS], errors[peer], self.tolerance, times, self.flops, memory
        )


def _add(accum: Any, residual: Any) -> Any:
    return accum + residual


def _two_matmuls(x: Tensor, w_in: Tensor, w_out: Tensor, residual: Tensor) -> Tensor:
    return wt.matmul(wt.matmul(x, w_in.T, swiglu), w_out.T, _add, residual=residual)


def _mlp(x: Tensor, w_in: Tensor, w_out: Tensor, residual: Tensor) -> Tensor:
    return wt.mlp(x, w_in, w_out, swiglu) + residual


def _two_grouped_matmuls(x: Tensor, w_in: Tensor, w_out: Tensor, offsets: Tensor) -> Tensor:
    return wt.grouped_matmul(wt.grouped_matmul(x, w_in.mT, offsets, swiglu), w_out.mT, offsets)


def _moe(x: Tensor, w_in: Tensor, w_out: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    return wt.moe(x, w_in, w_out, ids, weights, swiglu)


class MlpByMatmuls(TrainingRow):
    """An MLP and a residual, as two GEMMs with epilogues."""

    peers = (_COMPILED,)

    @property
    def name(self) -> str:
        return f"{self.tokens} tokens, {self.hidden} by {self.inner}, matmul"

    def batch(self, device: str) -> Batch:
        x, residual, gradient = (normal(device, self.tokens, self.hidden) for _ in range(3))
        return Batch(
            [x.requires_grad_(), *self.weights(device), residual.requires_grad_()], gradient
        )

    def layers(self) -> tuple[Layer, Layer, Layer]:
        return _two_matmuls, torch_layers.mlp, torch_layers.mlp


class MlpByOneCall(MlpByMatmuls):
    """The same through `warploom.torch.mlp`."""

    @property
    def name(self) -> str:
        return f"{self.tokens} tokens, {self.hidden} by {self.inner}, mlp"

    def layers(self) -> tuple[Layer, Layer, Layer]:
        return _mlp, torch_layers.mlp, torch_layers.mlp


@dataclass(frozen=True)
class Fp8Linear(TrainingRow):
    """One layer from `hidden` to `inner` in FP8, quantising included, against cuBLAS in BF16."""

    recipe: str

    peers = (_EAGER,)

    @property
    def name(self) -> str:
        return f"{self.tokens} tokens, {self.inner}x{self.hidden}, {self.recipe}"

    @property
    def flops(self) -> int:
        return 6 * self.tokens * self.hidden * self.inner

    @property
    def tolerance(self) -> float:
        return _FP8_TOLERANCES[self.recipe]

    def batch(self, device: str) -> Batch:
        x, weight = (normal(device, rows, self.hidden) for rows in (self.tokens, self.inner))
        arguments = [x.requires_grad_(), weight.mul_(self.hidden**-0.5).requires_grad_()]
        return Batch(arguments, normal(device, self.tokens, self.inner))

    def layers(self) -> tuple[Layer, Layer, Layer]:
        return partial(wt.linear, fp8=self.recipe), F.linear, F.linear


@dataclass(frozen=True)
class ExpertsRow(TrainingRow):
    """Each token goes to the `top_k` experts that have its highest random scores."""

    experts: int
    top_k: int

    @property
    def name(self) -> str:
        return (
            f"{self.tokens} tokens, {self.top_k} of {self.experts} of {self.hidden} by {self.inner}"
        )

    @property
    def flops(self) -> int:
        return self.top_k * super().flops

    def routing(self, device: str) -> tuple[Tensor, Tensor]:
        """Return each token's experts, and their weights."""
        scores, ids = torch.randn((self.tokens, self.experts), device=device).topk(self.top_k)
        return ids, scores.softmax(-1).bfloat16()


class ExpertsByMatmuls(ExpertsRow):
    """The experts alone, as two grouped GEMMs, on rows that are sorted already."""

    peers = (_EAGER,)

    def batch(self, device: str) -> Batch:
        counts = self.routing(device)[0].flatten().bincount(minlength=self.experts)
        x, gradient = (normal(device, self.tokens * self.top_k, self.hidden) for _ in range(2))
        weights = self.weights(device, self.experts)
        return Batch([x.requires_grad_(), *weights, counts.cumsum(0).int()], gradient)

    def layers(self) -> tuple[Layer, Layer, Layer]:
        reference = partial(torch_layers.experts, layer=torch_layers.looped_linear)
        return _two_grouped_matmuls, torch_layers.experts, reference


class Moe(ExpertsRow):
    """The whole layer after its router: sorting, the experts, and the weighted sum."""

    peers = (_COMPILED, _EAGER)

    @property
    def name(self) -> str:
        return f"{super().name}, moe"

    def batch(self, device: str) -> Batch:
        ids, scales = self.routing(device)
        x, gradient = (normal(device, self.tokens, self.hidden) for _ in range(2))
        weights = self.weights(device, self.experts)
        return Batch([x.requires_grad_(), *weights, ids, scales.requires_grad_()], gradient)

    def layers(self) -> tuple[Layer, Layer, Layer]:
        reference = partial(torch_layers.moe, layer=torch_layers.looped_linear)
        return _moe, torch_layers.moe, reference
