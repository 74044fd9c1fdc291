"""What the arguments of every operation have in common."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..utils.tensor import TensorWrapper

__all__ = ["Operand", "PerformanceControls", "RuntimeArguments"]


class Operand:
    """A logical operand, such as the A of a product, which one or more tensors store."""

    def tensors(self, name: str) -> dict[str, TensorWrapper]:
        """Return the tensors that store an operand called `name`, by the names that errors use."""
        return {}


@dataclass(frozen=True, kw_only=True)
class PerformanceControls:
    """Ways to trade precision, or a part of the GPU, for speed. None is taken by default.

    `allow_tf32` multiplies FP32 inputs as TF32. `fast_accumulation` lets an operator leave the
    sums of FP8 products in the tensor cores, which keep about 14 bits. `max_sms` keeps a
    persistent kernel to that many multiprocessors, so that others are free for communication.
    """

    allow_tf32: bool = False
    fast_accumulation: bool = False
    max_sms: int | None = None

    def __post_init__(self) -> None:
        if self.max_sms is not None and (type(self.max_sms) is not int or self.max_sms < 1):
            raise ValueError(f"max_sms must be a positive integer, not {self.max_sms!r}")


@dataclass
class RuntimeArguments:
    """An operation, named by the subclass, and all that it runs on."""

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
