"""The rows of the scoreboard: each is a problem that warploom and a peer both solve."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch

import warploom

from . import timing

# Rounding the result to BF16 alone gives 1.7e-3.
TOLERANCE = 3e-3


class Comparison(NamedTuple):
    """One figure for both contenders, in microseconds."""

    ours: float
    peer: float

    @property
    def speed(self) -> float:
        """Our speed as a multiple of the peer's."""
        return self.peer / self.ours


class Result(NamedTuple):
    """A measured row. Errors are relative to FP32, and a wrong result is not timed."""

    name: str
    peer: str
    error: float
    peer_error: float
    times: dict[str, Comparison]
    flops: int | None = None

    @property
    def is_right(self) -> bool:
        return self.error < TOLERANCE


class Row(Protocol):
    def measure(self, device: str, l2_bytes: int) -> Result: ...


@dataclass(frozen=True)
class Gemm:
    """The GPU's time for an M x N x K product of K-major BF16 operands."""

    m: int
    n: int
    k: int

    @property
    def name(self) -> str:
        return f"{self.m}x{self.n}x{self.k}"

    def operands(self, device: str) -> tuple[Any, Any, Any]:
        """Return A, B and a result that is wrong wherever it is not written."""
        a = torch.randn(self.m, self.k, dtype=torch.bfloat16, device=device)
        b = torch.randn(self.n, self.k, dtype=torch.bfloat16, device=device)
        return a, b.T, a.new_full((self.m, self.n), float("nan"))

    def measure(self, device: str, l2_bytes: int) -> Result:
        m, n, k = self.m, self.n, self.k
        count = timing.input_set_count(2 * (m * k + n * k + m * n), l2_bytes)
        sets = [self.operands(device) for _ in range(count)]
        calls = [[partial(mm, a, b, out=out) for a, b, out in sets] for mm in _contenders()]
        a, b, out = sets[0]
        error, peer_error = _errors([each[0] for each in calls], a, b, out)
        result = Result(self.name, "torch.mm", error, peer_error, {}, 2 * m * n * k)
        if result.is_right:
            graphs = [timing.capture(each) for each in calls]
            bursts = timing.burst(graphs)
            result.times["burst"] = Comparison(*bursts)
            result.times["sustained"] = Comparison(*map(timing.sustained, graphs, bursts))
        return result


@dataclass(frozen=True)
class HostTime:
    """The host's time for one call on a problem so small that the GPU keeps up."""

    problem: Gemm
    with_out: bool

    def measure(self, device: str, l2_bytes: int) -> Result:
        a, b, out = self.problem.operands(device)
        keywords = {"out": out} if self.with_out else {}
        calls = [partial(mm, a, b, **keywords) for mm in _contenders()]
        error, peer_error = _errors(calls, a, b, out)
        name = "(a, b, out=c)" if self.with_out else "(a, b)"
        result = Result(f"matmul{name}", "torch.mm", error, peer_error, {})
        if result.is_right:
            result.times["host"] = Comparison(*timing.host(calls))
        return result


def _contenders() -> list[Callable[..., Any]]:
    return [warploom.matmul, torch.mm]


def _errors(calls: Sequence[timing.Call], a: Any, b: Any, out: Any) -> list[float]:
    expected = a.float() @ b.float()
    errors = []
    for call in calls:
        out.fill_(float("nan"))
        actual: Any = call()
        errors.append(float((actual.float() - expected).norm() / expected.norm()))
    return errors


CLASSES: dict[str, Sequence[Row]] = {
    "large": [
        Gemm(4096, 4096, 4096),
        Gemm(8192, 8192, 8192),
        Gemm(4096, 6144, 4096),
        Gemm(4096, 28672, 4096),
        Gemm(4096, 4096, 14336),
    ],
    "awkward": [
        Gemm(1024, 1024, 1024),
        Gemm(2048, 2048, 2048),
        Gemm(8192, 8192, 512),
        Gemm(2304, 4352, 4096),
        Gemm(512, 512, 32768),
        Gemm(1000, 3000, 5000),
    ],
    "decode": [
        Gemm(1, 4096, 4096),
        Gemm(16, 6144, 4096),
        Gemm(16, 28672, 4096),
        Gemm(64, 4096, 14336),
        Gemm(128, 4096, 4096),
        Gemm(256, 4096, 4096),
    ],
    "host": [HostTime(Gemm(256, 256, 256), with_out) for with_out in (False, True)],
}
