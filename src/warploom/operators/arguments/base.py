"""What the arguments of every operation have in common."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, Self, cast

from ..typing import NumericLike
from ..utils.tensor import TensorWrapper

__all__ = ["Operand", "PerformanceControls", "RuntimeArguments"]


class MisfitError(ValueError):
    """Operands that don't go together in any operator. Arguments can still be made of them."""


class Operand:
    """A logical operand, such as the A of a GEMM, which one or more tensors store."""

    def tensors(self, name: str) -> dict[str, TensorWrapper]:
        """Return the tensors that store an operand called `name`, by the names that errors use."""
        return {}

    def copy(self) -> Self:
        """Return another operand that is stored in the same tensors."""
        return copy.copy(self)


@dataclass(frozen=True, kw_only=True)
class PerformanceControls:
    """Ways to trade precision, or a part of the GPU, for speed. None is taken by default.

    `allow_tf32` multiplies FP32 inputs as TF32. `fast_accumulation` lets an operator leave the
    accumulators of FP8 in the tensor cores, which keep about 14 bits. `max_sms` keeps a
    persistent kernel to that many multiprocessors, so that others are free for communication.
    """

    allow_tf32: bool = False
    fast_accumulation: bool = False
    max_sms: int | None = None

    def __post_init__(self) -> None:
        if self.max_sms is not None and (type(self.max_sms) is not int or self.max_sms < 1):
            raise ValueError(f"max_sms must be a positive integer, not {self.max_sms!r}")


class Problem(Protocol):
    """What a `KernelOperator` is asked about a call: a named tuple of plain data."""

    @property
    def kind(self) -> Hashable:
        """The part that is compiled in. It holds no size that may change."""

    @property
    def m(self) -> int:
        """The number of rows. Only an operation that has `row_operands` needs it."""

    def _replace(self, *, m: int) -> Self: ...


@dataclass
class RuntimeArguments:
    """An operation, named by the subclass, and all that it runs on.

    For `dispatch`, a subclass defines `problem` and `result_of`. It may name as `row_operands` the
    arrays, `out` among them, whose first extent is the problem's `m` and affects nothing else. A
    call with a new `m` is then not checked again.
    """

    row_operands: ClassVar[tuple[str, ...]] = ()
    #: If it is set, the reason for which no operator supports these arguments.
    _misfit = cast("MisfitError | None", None)

    performance: PerformanceControls | None = field(default=None, kw_only=True)

    def tensors(self) -> dict[str, TensorWrapper]:
        """Return every tensor of the operation, by name."""
        found: dict[str, TensorWrapper] = {}
        for name, value in vars(self).items():
            if isinstance(value, Operand):
                found |= value.tensors(name)
        return found

    def devices(self) -> list[int | None]:
        """Return the CUDA ordinal of each tensor that has data, or None if it is on the host."""
        return [tensor.view.device for tensor in self.tensors().values() if not tensor.is_fake]

    def outputs(self) -> dict[str, TensorWrapper]:
        """Return the tensors that are written, by name. By default that is `out`."""
        return {name: tensor for name, tensor in self.tensors().items() if name == "out"}

    def problem(self) -> Problem:
        """Return all that the choice of a kernel depends on. That includes no float's value."""
        raise NotImplementedError(f"{type(self).__name__} must define `problem`")

    @classmethod
    def result_of(cls, **fields: Any) -> tuple[Sequence[int], NumericLike]:
        """Return the shape and type of `out`, given the other fields with `TensorWrapper`s."""
        raise TypeError(f"`out` must be given, since {cls.__name__} does not define `result_of`")

    def _numbers(self) -> dict[str, int | float]:
        """The numbers that reach the kernel at run time, by name."""
        return {name: value for name, value in vars(self).items() if type(value) is float}

    def _options(self) -> tuple[Any, ...]:
        """All that a launch depends on, beside the layouts of the tensors and the numbers."""
        return type(self), self.problem()

    def _title(self) -> str:
        return str(self.problem())

    def _check_real(self) -> None:
        if fakes := [name for name, tensor in self.tensors().items() if tensor.is_fake]:
            raise TypeError(f"`{fakes[0]}` is a fake tensor, which will do only to compile with")
