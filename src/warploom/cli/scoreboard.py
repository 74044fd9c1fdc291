"""The rows of the scoreboard: each is a problem that warploom and a peer both solve."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, cycle
from random import Random
from typing import Any, ClassVar, NamedTuple, Protocol

import torch

import warploom

from ..operators import ScaledOperand, ScaleMode
from ..operators.fusion.activation import gelu_tanh, silu
from ..testing import timing

# Rounding the result to BF16 alone gives 1.7e-3.
TOLERANCE = 3e-3
_HOST_INPUT_SETS = 25
_SCALINGS = {
    "tensor": (ScaleMode.TensorWise, ScaleMode.TensorWise),
    "row": (ScaleMode.RowWise, ScaleMode.RowWise),
    "block": (ScaleMode.Blockwise1x128, ScaleMode.Blockwise128x128),
}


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


class Contest(NamedTuple):
    """One set of inputs: both contenders' calls on it, and the result in FP32."""

    ours: timing.Call
    peer: timing.Call
    expected: timing.Call
    out: Any = None  # Where both write, unless they allocate.

    def errors(self) -> tuple[float, float]:
        expected: Any = self.expected()

        def error(call: timing.Call) -> float:
            if self.out is not None:
                self.out.fill_(float("nan"))
            actual: Any = call()
            return float((actual.float() - expected).norm() / expected.norm())

        return error(self.ours), error(self.peer)


def _normal(device: str, *shape: int) -> Any:
    return torch.randn(shape, dtype=torch.bfloat16, device=device)


@dataclass(frozen=True)
class Gemm:
    """The GPU's time for an M x N x K product of K-major BF16 operands."""

    m: int
    n: int
    k: int

    peer: ClassVar[str] = "torch.mm"

    @property
    def name(self) -> str:
        return f"{self.m}x{self.n}x{self.k}"

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k

    @property
    def bytes(self) -> int:
        """No more than one call reads and writes."""
        return 2 * (self.m * self.k + self.n * self.k + self.m * self.n)

    def operands(self, device: str) -> tuple[Any, Any, Any]:
        """Return A, B and room for the result."""
        a, b = _normal(device, self.m, self.k), _normal(device, self.n, self.k)
        return a, b.T, a.new_empty((self.m, self.n))

    def contest(self, device: str) -> Contest:
        a, b, out = self.operands(device)
        ours, peer = (partial(mm, a, b, out=out) for mm in (warploom.matmul, torch.mm))
        return Contest(ours, peer, lambda: a.float() @ b.float(), out)

    def measure(self, device: str, l2_bytes: int) -> Result:
        sets = [self.contest(device) for _ in range(timing.input_set_count(self.bytes, l2_bytes))]
        with torch.backends.cudnn.flags(enabled=True, benchmark=True):
            result = Result(self.name, self.peer, *sets[0].errors(), {}, self.flops)
            if result.is_right:
                graphs = [timing.capture([each[side] for each in sets]) for side in (0, 1)]
                bursts = timing.burst(graphs)
                result.times["burst"] = Comparison(*bursts)
                result.times["sustained"] = Comparison(*map(timing.sustained, graphs, bursts))
        return result


@dataclass(frozen=True)
class Scaled(Gemm):
    """E4M3 operands with scales for each "tensor", "row" or "block", and FP32 promotion."""

    scaling: str

    peer = "torch._scaled_mm"

    @property
    def name(self) -> str:
        return f"{super().name} fp8 {self.scaling}"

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
        options = {"out_dtype": out.dtype, "use_fast_accum": False, "out": out}
        return Contest(
            partial(warploom.matmul, left, right, out),
            partial(torch._scaled_mm, a, b, scale_a, scale_b, **options),
            lambda: _dequantized(a, scale_a) @ _dequantized(b, scale_b),
            out,
        )


def _dequantized(values: Any, scale: Any) -> Any:
    for mode in (0, 1):
        scale = scale.repeat_interleave(values.shape[mode] // scale.shape[mode], mode)
    return values.float() * scale


@dataclass(frozen=True)
class Grouped(Gemm):
    """Uneven groups, of which the largest may be seven times the smallest. M is their total."""

    groups: int

    peer = "torch._grouped_mm"

    @property
    def name(self) -> str:
        return f"{self.groups} of {super().name}"

    @property
    def bytes(self) -> int:
        return super().bytes + 2 * (self.groups - 1) * self.n * self.k

    def contest(self, device: str) -> Contest:
        shares = Random(self.groups)
        totals = list(accumulate(shares.uniform(1, 7) for _ in range(self.groups)))
        ends = [round(self.m * total / totals[-1]) for total in totals]
        a, b = _normal(device, self.m, self.k), _normal(device, self.groups, self.n, self.k).mT
        offsets = torch.tensor(ends, dtype=torch.int32, device=device)
        ours, peer = (
            partial(mm, a, b, offsets) for mm in (warploom.grouped_matmul, torch._grouped_mm)
        )
        parts = list(zip(a.tensor_split(ends[:-1]), b))
        return Contest(ours, peer, lambda: torch.cat([x.float() @ w.float() for x, w in parts]))


def _bias_gelu(accum: Any, bias: Any) -> Any:
    return gelu_tanh(accum + bias)  # cuBLASLt's GELU is this one.


def _swiglu(accum: Any) -> Any:
    gate, up = accum.chunk(2, -1)
    return silu(gate) * up


class BiasGelu(Gemm):
    """A bias and a GELU, which the peer fuses through cuBLASLt."""

    peer = "torch._addmm_activation"

    @property
    def name(self) -> str:
        return f"{super().name} gelu"

    def contest(self, device: str) -> Contest:
        (a, b, out), bias = self.operands(device), _normal(device, self.n)
        return Contest(
            partial(warploom.matmul, a, b, out, _bias_gelu, bias=bias),
            partial(torch._addmm_activation, bias, a, b, use_gelu=True, out=out),
            lambda: _bias_gelu(a.float() @ b.float(), bias),
            out,
        )


class SwiGlu(Gemm):
    """A gated product, whose result has half of N."""

    peer = "torch.mm, silu, mul"

    @property
    def name(self) -> str:
        return f"{super().name} swiglu"

    @property
    def bytes(self) -> int:
        return super().bytes - self.m * self.n

    def contest(self, device: str) -> Contest:
        a, b, _ = self.operands(device)
        ours = partial(warploom.matmul, a, b, epilogue=_swiglu)
        return Contest(ours, lambda: _swiglu(a @ b), lambda: _swiglu(a.float() @ b.float()))


def _mlp(x: Any, gate_up: Any, down: Any) -> Any:
    gate, up = (x @ gate_up).chunk(2, -1)
    return (torch.nn.functional.silu(gate) * up) @ down


class Mlp(Gemm):
    """The gated MLP of a Llama layer: M tokens, a hidden width of N, and a model width of K."""

    peer = "torch.compile"

    @property
    def name(self) -> str:
        return f"{super().name} mlp"

    @property
    def flops(self) -> int:
        return 3 * super().flops

    def contest(self, device: str) -> Contest:
        m, n, k = self.m, self.n, self.k
        x, gate_up, down = (
            _normal(device, m, k),
            _normal(device, 2 * n, k).T,
            _normal(device, k, n).T,
        )
        return Contest(
            lambda: warploom.matmul(warploom.matmul(x, gate_up, epilogue=_swiglu), down),
            partial(torch.compile(_mlp, fullgraph=True, dynamic=False), x, gate_up, down),
            lambda: _swiglu(x.float() @ gate_up.float()).bfloat16().float() @ down.float(),
        )


@dataclass(frozen=True)
class Convolution(Gemm):
    """A 3 x 3 convolution that keeps the size and the channels of square NHWC images."""

    side: int

    peer = "cuDNN"

    @classmethod
    def of(cls, batch: int, channels: int, side: int) -> Convolution:
        return cls(batch * side**2, channels, 9 * channels, side)

    @property
    def name(self) -> str:
        return f"conv {self.m // self.side**2}x{self.side}x{self.side}x{self.n}"

    @property
    def bytes(self) -> int:
        return 2 * self.n * (2 * self.m + self.k)

    def contest(self, device: str) -> Contest:
        x = _normal(device, self.m // self.side**2, self.side, self.side, self.n)
        weight = _normal(device, self.n, 3, 3, self.n)

        def by_torch(*operands: Any) -> Any:
            channels_first = [operand.permute(0, 3, 1, 2) for operand in operands]
            return torch.nn.functional.conv2d(*channels_first, padding=1).permute(0, 2, 3, 1)

        ours, peer = partial(warploom.conv, x, weight, padding=1), partial(by_torch, x, weight)
        return Contest(ours, peer, lambda: by_torch(x.float(), weight.float()))


@dataclass(frozen=True)
class HostTime:
    """The host's time for one call on a problem so small that the GPU keeps up.

    Each call has other tensors than the one before, from a rotation of them.
    """

    problem: Gemm
    with_out: bool

    def measure(self, device: str, l2_bytes: int) -> Result:
        sets = [self.problem.operands(device) for _ in range(_HOST_INPUT_SETS)]
        name = "matmul(a, b, out=c)" if self.with_out else "matmul(a, b)"
        ours, peer = (
            [partial(mm, a, b, **({"out": out} if self.with_out else {})) for a, b, out in sets]
            for mm in (warploom.matmul, torch.mm)
        )
        a, b, out = sets[0]
        errors = Contest(ours[0], peer[0], lambda: a.float() @ b.float(), out).errors()
        result = Result(name, "torch.mm", *errors, {})
        if result.is_right:
            result.times["host"] = Comparison(*timing.host([_in_turn(ours), _in_turn(peer)]))
        return result


def _in_turn(calls: Sequence[timing.Call]) -> timing.Call:
    rotation = cycle(calls)
    return lambda: next(rotation)()


def random_shapes(count: int, seed: int) -> list[Gemm]:
    """Return products whose sizes are log-uniform from 64 to 16384, and multiples of 8."""
    draw = Random(seed)
    return [Gemm(*[8 * round(2 ** draw.uniform(3, 11)) for _ in range(3)]) for _ in range(count)]


_FP8_SHAPES = [(4096, 4096, 4096), (8192, 8192, 8192), (4096, 7168, 2048), (64, 7168, 16384)]
_FUSED_SHAPES = [(8192, 4096, 1024), (4096, 28672, 4096)]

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
    "fp8": [Scaled(*shape, scaling) for shape in _FP8_SHAPES for scaling in _SCALINGS],
    "grouped": [
        Grouped(8192, 14336, 4096, groups=8),
        Grouped(32768, 1536, 2048, groups=64),
        Grouped(2048, 1536, 2048, groups=128),
    ],
    "unfused": [Gemm(*shape) for shape in _FUSED_SHAPES],
    "gelu": [BiasGelu(*shape) for shape in _FUSED_SHAPES],
    "swiglu": [SwiGlu(*shape) for shape in _FUSED_SHAPES],
    "conv": [
        Convolution.of(64, 128, 56),
        Convolution.of(64, 256, 28),
        Convolution.of(128, 512, 14),
    ],
    "random": random_shapes(30, seed=0),
    "mlp": [Mlp(tokens, 14336, 4096) for tokens in (16, 4096)],
    "host": [HostTime(Gemm(256, 256, 256), with_out) for with_out in (False, True)],
}
