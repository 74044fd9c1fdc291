"""What an operator requires of one operand."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

from ...frontend.numeric import Numeric
from ..arguments.base import Operand
from ..arguments.gathered import GatheredOperand
from ..arguments.operand import Block, DenseTensor, ScaledOperand, ScaleMode, ScaleSwizzleMode
from ..status import Status
from ..utils.dtype import to_cutlass_type

__all__ = [
    "DenseTensorConstraints", "GatheredOperandConstraints", "OperandConstraints",
    "ScaledOperandConstraints",
]  # fmt: skip


class OperandConstraints(ABC):
    """An operator's requirements for one operand."""

    @abstractmethod
    def supports(self, operand: Operand | OperandConstraints) -> Status:
        """Return whether an operand, or all that other constraints accept, will do."""


@dataclass(unsafe_hash=True, init=False)
class DenseTensorConstraints(OperandConstraints):
    """The type, order and alignment of a `DenseTensor`.

    `stride` has a 1 for the mode that must be contiguous and a 0 for each that is free, counted
    from the last mode; None allows any strides. The contiguous extent and the other strides are
    multiples of `divisibility`, and the address of `ptr_alignment_bytes`, which by default is the
    size of that many elements. The stride of a mode of one element never matters.
    """

    dtype: type[Numeric]
    stride: tuple[int, ...] | None
    divisibility: int
    ptr_alignment_bytes: int

    def __init__(
        self,
        dtype: type[Numeric],
        stride: tuple[int, ...] | None,
        divisibility: int,
        ptr_alignment_bytes: int | None = None,
    ) -> None:
        self.dtype = to_cutlass_type(dtype)
        self.stride = None if stride is None else tuple(stride)
        self.divisibility = divisibility
        if ptr_alignment_bytes is None:
            ptr_alignment_bytes = max(divisibility * self.dtype.width // 8, 1)
        self.ptr_alignment_bytes = ptr_alignment_bytes
        if min(divisibility, ptr_alignment_bytes) < 1:
            raise ValueError(f"the divisibility and the alignment must be positive in {self}")

    def supports(self, operand: Operand | OperandConstraints) -> Status:
        if not isinstance(operand, DenseTensor | DenseTensorConstraints):
            return Status.fail(TypeError(f"must be a dense tensor, not {type(operand).__name__}"))
        if operand.dtype is not self.dtype:
            return Status.fail(TypeError(f"must hold {self.dtype}, not {operand.dtype}"))
        if isinstance(operand, DenseTensorConstraints):
            fault = self._peer_fault(operand)
        else:
            fault = None if 0 in operand.shape else self._tensor_fault(operand)
        return Status.fail(fault) if fault else Status.success()

    def pattern(self, rank: int) -> tuple[int, ...]:
        """Return `stride` for a tensor of this rank."""
        padded = (0,) * rank + (self.stride or ())
        return padded[len(padded) - rank :]

    def _peer_fault(self, peer: DenseTensorConstraints) -> str | None:
        rank = max(len(self.stride or ()), len(peer.stride or ()))
        if any(own and own != its for own, its in zip(self.pattern(rank), peer.pattern(rank))):
            return f"must have the strides {self.stride}, not {peer.stride}"
        if peer.divisibility % self.divisibility:
            return f"must have a divisibility of {self.divisibility}, not {peer.divisibility}"
        if peer.ptr_alignment_bytes % self.ptr_alignment_bytes:
            return (
                f"must be aligned to {self.ptr_alignment_bytes} bytes, "
                f"not {peer.ptr_alignment_bytes}"
            )
        return None

    def _tensor_fault(self, tensor: DenseTensor) -> str | None:
        shape, strides = tensor.shape, tensor.stride
        pattern = self.pattern(len(shape))
        for mode in sorted(range(len(shape)), key=lambda mode: not pattern[mode]):
            wanted = pattern[mode]
            extent, stride = shape[mode], strides[mode]
            if wanted and extent > 1 and stride != wanted:
                return f"must have stride {wanted} in mode {mode}, but its strides are {strides}"
            if wanted == 1 or (self.stride is None and stride == 1 and extent > 1):
                if extent % self.extent_divisibility:
                    return (
                        f"must have a multiple of {self.divisibility} elements in its contiguous "
                        f"mode {mode}, but its shape is {shape}"
                    )
            elif extent > 1 and stride % self.divisibility:
                return (
                    f"must have a multiple of {self.divisibility} as the stride of mode {mode}, "
                    f"but its strides are {strides}"
                )
        if excess := tensor.tensor.data_ptr % self.ptr_alignment_bytes:
            return (
                f"must be aligned to {self.ptr_alignment_bytes} bytes, but its address is "
                f"{excess} modulo {self.ptr_alignment_bytes}"
            )
        return None

    @property
    def extent_divisibility(self) -> int:
        """What the contiguous extent is a multiple of."""
        return self.divisibility


@dataclass(unsafe_hash=True)
class ScaledOperandConstraints(OperandConstraints):
    """The values, the factors, the block that a factor covers, their order, and any zero points."""

    quantized: DenseTensorConstraints
    scale: DenseTensorConstraints
    mode: ScaleMode | Block
    swizzle: ScaleSwizzleMode
    zero_point: DenseTensorConstraints | None = None

    @property
    def dtype(self) -> type[Numeric]:
        """The type of the quantized values."""
        return self.quantized.dtype

    def supports(self, operand: Operand | OperandConstraints) -> Status:
        if not isinstance(operand, ScaledOperand | ScaledOperandConstraints):
            return Status.fail(TypeError(f"must be a ScaledOperand, not {type(operand).__name__}"))
        if ScaleMode.block(operand.mode) != ScaleMode.block(self.mode):
            return Status.fail(f"must have the scale mode {self.mode}, not {operand.mode}")
        if operand.swizzle is not self.swizzle:
            return Status.fail(f"must have the swizzle {self.swizzle}, not {operand.swizzle}")
        if (operand.zero_point is None) != (self.zero_point is None):
            return Status.fail(f"must have {'a' if self.zero_point else 'no'} zero point")
        status = self.quantized.supports(operand.quantized)
        status = status and self.scale.supports(operand.scale).about("has a scale that")
        if status and self.zero_point and operand.zero_point:
            return self.zero_point.supports(operand.zero_point).about("has a zero point that")
        return status


@dataclass(unsafe_hash=True)
class GatheredOperandConstraints(OperandConstraints):
    """What is gathered from, in the operand's own orientation, and the indices."""

    source: DenseTensorConstraints | ScaledOperandConstraints
    indices: DenseTensorConstraints

    @property
    def dtype(self) -> type[Numeric]:
        """The type of the values."""
        return self.source.dtype

    def supports(self, operand: Operand | OperandConstraints) -> Status:
        if not isinstance(operand, GatheredOperand | GatheredOperandConstraints):
            name = type(operand).__name__
            return Status.fail(TypeError(f"must be a GatheredOperand, not {name}"))
        values = self.source.supports(operand.source)
        return values and self.indices.supports(operand.indices).about("has indices that")
