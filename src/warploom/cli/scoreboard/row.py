"""What every row has, and how one that is a single call is checked and timed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from math import isnan, nan
from typing import Any, NamedTuple, Protocol

import torch

from ...testing import timing

# Rounding the result to BF16 alone gives 1.7e-3.
BF16_TOLERANCE = 3e-3


class Comparison(NamedTuple):
    """One figure for both contenders, in microseconds."""

    ours: float
    peer: float

    @property
    def speed(self) -> float:
        """Our speed as a multiple of the peer's."""
        return self.peer / self.ours


class PeakMemory(NamedTuple):
    """The most bytes that a training step holds beyond its inputs. Its gradients count."""

    ours: int
    peer: int
    eager: int


class Result(NamedTuple):
    """A measured row. Errors are relative to a wider type, and a wrong result is not timed."""

    name: str
    peer: str
    error: float
    peer_error: float
    tolerance: float
    times: dict[str, Comparison]
    flops: int | None = None
    memory: PeakMemory | None = None
    failure: str | None = None  # What either contender raised.

    @property
    def is_right(self) -> bool:
        return self.error <= self.tolerance


class Row(Protocol):
    @property
    def name(self) -> str: ...

    def first_calls(self) -> Sequence[Callable[[str], object]]:
        """Return functions of a device that compile all it needs. Each can be pickled."""

    def measure(self, device: str, l2_bytes: int, is_sustained: bool) -> Result: ...


class Contest(NamedTuple):
    """One set of inputs: both contenders' calls on it, and the result in a wider type."""

    ours: timing.Call
    peer: timing.Call
    expected: timing.Call
    out: Any = None  # Where both write, unless they allocate.

    def errors(self) -> tuple[float, float]:
        expected = self.expected()

        def error(call: timing.Call) -> float:
            if self.out is not None:
                self.out.fill_(float("nan"))
            return relative_error(call(), expected)

        return error(self.ours), error(self.peer)


def relative_error(actual: Any, expected: Any) -> float:
    """Return the norm of the difference over that of `expected`, or infinity for another shape."""
    if actual.shape != expected.shape:
        return float("inf")
    return float((actual.to(expected.dtype) - expected).norm() / expected.norm())


def largest_error(actual: Any, expected: Any) -> float:
    """Return the largest relative error of several tensors, or NaN if any of them has that."""
    errors = list(map(relative_error, actual, expected))
    return nan if any(map(isnan, errors)) else max(errors)


def normal(device: str, *shape: int) -> Any:
    """Return BF16 samples of the standard normal distribution."""
    return torch.randn(shape, dtype=torch.bfloat16, device=device)


def compiled(function: Callable[..., Any]) -> Any:
    """Return a peer under `torch.compile`.

    Inductor times each of its kernels' configs at the first call. It must not keep a choice that
    it made while other processes, which compile other rows, were using the GPU.
    """
    options = {"autotune_local_cache": False}
    return torch.compile(function, fullgraph=True, dynamic=False, options=options)


class CallRow(ABC):
    """The GPU's time for one call, in CUDA graphs that rotate through sets of inputs."""

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def peer(self) -> str: ...

    @property
    @abstractmethod
    def flops(self) -> int: ...

    @property
    @abstractmethod
    def bytes(self) -> int:
        """No more than one call reads and writes."""

    @property
    def tolerance(self) -> float:
        return BF16_TOLERANCE

    @abstractmethod
    def contest(self, device: str) -> Contest:
        """Return a new set of inputs."""

    def peer_settings(self) -> AbstractContextManager[Any]:
        """Return a context that has torch's settings for this row."""
        return torch.backends.cudnn.flags(enabled=True, benchmark=True)  # type: ignore[no-any-return]

    def first_calls(self) -> Sequence[Callable[[str], object]]:
        return [self._call_ours]

    def _call_ours(self, device: str) -> None:
        self.contest(device).ours()

    def _call_peer(self, device: str) -> None:
        self.contest(device).peer()

    def measure(self, device: str, l2_bytes: int, is_sustained: bool) -> Result:
        sets = [self.contest(device) for _ in range(timing.input_set_count(self.bytes, l2_bytes))]
        with self.peer_settings():
            errors = sets[0].errors()
            result = Result(self.name, self.peer, *errors, self.tolerance, {}, self.flops)
            if result.is_right:
                graphs = [timing.capture([each[side] for each in sets]) for side in (0, 1)]
                bursts = timing.burst(graphs)
                result.times["burst"] = Comparison(*bursts)
                if is_sustained:
                    result.times["sustained"] = Comparison(*map(timing.sustained, graphs, bursts))
        return result
