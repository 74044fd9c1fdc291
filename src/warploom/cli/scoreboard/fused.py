"""Rows that are more than a GEMM: epilogues, and an MLP's forward pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

import warploom

from ...operators.fusion.activation import gelu_tanh, silu
from .dense import Gemm
from .row import Contest, compiled, normal


def _bias_gelu(accum: Any, bias: Any) -> Any:
    return gelu_tanh(accum + bias)  # cuBLASLt's GELU is this one.


def swiglu(accum: Any) -> Any:
    """The epilogue of a gated GEMM."""
    gate, up = accum.chunk(2, -1)
    return silu(gate) * up


class BiasGelu(Gemm):
    """A bias and a GELU, which the peer fuses through cuBLASLt."""

    @property
    def peer(self) -> str:
        return "torch._addmm_activation"

    @property
    def name(self) -> str:
        return f"{super().name} gelu"

    def contest(self, device: str) -> Contest:
        (a, b, out), bias = self.operands(device), normal(device, self.n)
        return Contest(
            partial(warploom.matmul, a, b, out, _bias_gelu, bias=bias),
            partial(torch._addmm_activation, bias, a, b, use_gelu=True, out=out),
            lambda: _bias_gelu(a.float() @ b.float(), bias),
            out,
        )


class SwiGlu(Gemm):
    """A gated GEMM, whose result has half of N."""

    @property
    def peer(self) -> str:
        return "torch.mm, silu, mul"

    @property
    def name(self) -> str:
        return f"{super().name} swiglu"

    @property
    def bytes(self) -> int:
        return super().bytes - self.m * self.n

    def contest(self, device: str) -> Contest:
        a, b, _ = self.operands(device)
        ours = partial(warploom.matmul, a, b, epilogue=swiglu)
        return Contest(ours, lambda: swiglu(a @ b), lambda: swiglu(a.float() @ b.float()))


def torch_swiglu(x: Any) -> Any:
    """`swiglu` in torch's own operations."""
    gate, up = x.chunk(2, -1)
    return torch.nn.functional.silu(gate) * up


def _mlp(x: Any, gate_up: Any, down: Any) -> Any:
    return torch_swiglu(x @ gate_up) @ down


class Mlp(Gemm):
    """The gated MLP of a Llama layer: M tokens, a hidden width of N, and a model width of K."""

    @property
    def peer(self) -> str:
        return "torch.compile"

    @property
    def name(self) -> str:
        return f"{super().name} mlp"

    @property
    def flops(self) -> int:
        return 3 * super().flops

    def first_calls(self) -> Sequence[Callable[[str], object]]:
        return [self._call_peer, self._call_ours]

    def contest(self, device: str) -> Contest:
        m, n, k = self.m, self.n, self.k
        x, gate_up, down = (
            normal(device, m, k),
            normal(device, 2 * n, k).T,
            normal(device, k, n).T,
        )
        return Contest(
            lambda: warploom.matmul(warploom.matmul(x, gate_up, epilogue=swiglu), down),
            partial(compiled(_mlp), x, gate_up, down),
            lambda: swiglu(x.float() @ gate_up.float()).bfloat16().float() @ down.float(),
        )
