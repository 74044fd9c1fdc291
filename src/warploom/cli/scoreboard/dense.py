"""Rows that are one dense GEMM."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from random import Random
from typing import Any

import torch

import warploom

from ...operators import PerformanceControls, ScaledOperand, ScaleMode
from ...testing import timing
from .row import CallRow, Comparison, Contest, Result, normal

# The tensor cores keep about 14 bits of a sum of FP8 products.
_FAST_ACCUMULATION_TOLERANCE = 1e-2
_HOST_INPUT_SETS = 25
_SCALINGS = {
    "tensor": (ScaleMode.TensorWise, ScaleMode.TensorWise),
    "row": (ScaleMode.RowWise, ScaleMode.RowWise),
    "block": (ScaleMode.Blockwise1x128, ScaleMode.Blockwise128x128),
}


@dataclass(frozen=True)
class Gemm(CallRow):
    """An M x N x K GEMM of K-major BF16 operands."""

    m: int
    n: int
    k: int

    @property
    def peer(self) -> str:
        return "torch.mm"

    @property
    def name(self) -> str:
        return f"{self.m}x{self.n}x{self.k}"

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k

    @property
    def bytes(self) -> int:
        return 2 * (self.m * self.k + self.n * self.k + self.m * self.n)

    def operands(self, device: str) -> tuple[Any, Any, Any]:
        """Return A, B and room for the result."""
        a, b = normal(device, self.m, self.k), normal(device, self.n, self.k)
        return a, b.T, a.new_empty((self.m, self.n))

    def contest(self, device: str) -> Contest:
        a, b, out = self.operands(device)
        ours, peer = (partial(mm, a, b, out=out) for mm in (warploom.matmul, torch.mm))
        return Contest(ours, peer, lambda: a.float() @ b.float(), out)


class InputGradient(Gemm):
    """The layouts of a linear layer's input gradient: A is K-major, and B is N-major."""

    @property
    def name(self) -> str:
        return f"{super().name} input"

    def operands(self, device: str) -> tuple[Any, Any, Any]:
        a, b = normal(device, self.m, self.k), normal(device, self.k, self.n)
        return a, b, a.new_empty((self.m, self.n))


class WeightGradient(Gemm):
    """The layouts of a linear layer's weight gradient: A is M-major, and B is N-major."""

    @property
    def name(self) -> str:
        return f"{super().name} weight"

    def operands(self, device: str) -> tuple[Any, Any, Any]:
        a, b = normal(device, self.k, self.m), normal(device, self.k, self.n)
        return a.T, b, a.new_empty((self.m, self.n))


@dataclass(frozen=True)
class Batched(Gemm):
    """Many GEMMs of one shape."""

    batch: int

    @property
    def peer(self) -> str:
        return "torch.bmm"

    @property
    def name(self) -> str:
        return f"{self.batch} of {super().name}"

    @property
    def flops(self) -> int:
        return self.batch * super().flops

    @property
    def bytes(self) -> int:
        return self.batch * super().bytes

    def operands(self, device: str) -> tuple[Any, Any, Any]:
        a, b = (normal(device, self.batch, rows, self.k) for rows in (self.m, self.n))
        return a, b.mT, a.new_empty((self.batch, self.m, self.n))

    def contest(self, device: str) -> Contest:
        a, b, out = self.operands(device)
        ours, peer = (partial(mm, a, b, out=out) for mm in (warploom.matmul, torch.bmm))
        return Contest(ours, peer, lambda: a.float() @ b.float(), out)


@dataclass(frozen=True)
class Scaled(Gemm):
    """E4M3 operands with scales for each "tensor", "row" or "block".

    Both contenders promote their accumulators to FP32, unless they are to accumulate fast.
    """

    scaling: str
    is_fast: bool = False

    @property
    def peer(self) -> str:
        return "torch._scaled_mm"

    @property
    def name(self) -> str:
        return f"{super().name} fp8 {self.scaling}{' fast' if self.is_fast else ''}"

    @property
    def tolerance(self) -> float:
        return _FAST_ACCUMULATION_TOLERANCE if self.is_fast else super().tolerance

    @property
    def bytes(self) -> int:
        return super().bytes // 2

    def contest(self, device: str) -> Contest:
        *values, out = self.operands(device)
        a, b = (x.to(torch.float8_e4m3fn) for x in values)
        modes, (m, n, k) = _SCALINGS[self.scaling], (self.m, self.n, self.k)
        shapes = {
            "tensor": ((1, 1), (1, 1)),
            "row": ((m, 1), (1, n)),
            "block": ((m, k // 128), (k // 128, n // 128)),
        }[self.scaling]
        scale_a, scale_b = (0.5 + torch.rand(shape, device=device) for shape in shapes)
        if self.scaling == "block":  # The peer takes both only by columns.
            scale_a, scale_b = (scale.T.contiguous().T for scale in (scale_a, scale_b))
        left, right = map(ScaledOperand, (a, b), (scale_a, scale_b), modes)
        options = {"out_dtype": out.dtype, "use_fast_accum": self.is_fast, "out": out}
        controls = PerformanceControls(fast_accumulation=self.is_fast)
        return Contest(
            partial(warploom.matmul, left, right, out, performance=controls),
            partial(torch._scaled_mm, a, b, scale_a, scale_b, **options),
            lambda: _dequantized(a, scale_a) @ _dequantized(b, scale_b),
            out,
        )


def _dequantized(values: Any, scale: Any) -> Any:
    for mode in (0, 1):
        scale = scale.repeat_interleave(values.shape[mode] // scale.shape[mode], mode)
    return values.float() * scale


@dataclass(frozen=True)
class HostTime:
    """The host's time for one call on a problem so small that the GPU keeps up.

    Each call has other tensors than the one before, from a rotation of them.
    """

    problem: Gemm
    with_out: bool

    @property
    def name(self) -> str:
        return "matmul(a, b, out=c)" if self.with_out else "matmul(a, b)"

    def first_calls(self) -> Sequence[Callable[[str], object]]:
        return self.problem.first_calls()

    def measure(self, device: str, l2_bytes: int, is_sustained: bool) -> Result:
        sets = [self.problem.operands(device) for _ in range(_HOST_INPUT_SETS)]
        ours, peer = (
            [partial(mm, a, b, **({"out": out} if self.with_out else {})) for a, b, out in sets]
            for mm in (warploom.matmul, torch.mm)
        )
        a, b, out = sets[0]
        errors = Contest(ours[0], peer[0], lambda: a.float() @ b.float(), out).errors()
        result = Result(self.name, "torch.mm", *errors, self.problem.tolerance, {})
        if result.is_right:
            result.times["host"] = Comparison(*timing.host([_in_turn(ours), _in_turn(peer)]))
        return result


def _in_turn(calls: Sequence[timing.Call]) -> timing.Call:
    rotation = cycle(calls)
    return lambda: next(rotation)()


def random_shapes(count: int, seed: int) -> list[Gemm]:
    """Return GEMMs whose sizes are log-uniform from 64 to 16384, and multiples of 8."""
    draw = Random(seed)
    return [Gemm(*[8 * round(2 ** draw.uniform(3, 11)) for _ in range(3)]) for _ in range(count)]
