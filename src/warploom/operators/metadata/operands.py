"""What an operator requires of all the operands of an operation."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from ...frontend.numeric import Numeric
from ..arguments import (
    AttentionArguments,
    ConvolutionArguments,
    GemmArguments,
    GroupedGemmArguments,
    KGroupedGemmArguments,
    MaskedGemmArguments,
    RuntimeArguments,
)
from ..status import Status
from ..utils.dtype import to_cutlass_type
from .operand_constraints import OperandConstraints

__all__ = [
    "AttentionOperandsMetadata", "ConvolutionOperandsMetadata", "GemmOperandsMetadata",
    "GroupedGemmOperandsMetadata", "KGroupedGemmOperandsMetadata", "MaskedGemmOperandsMetadata",
    "OperandsMetadata",
]  # fmt: skip


class OperandsMetadata(ABC):
    """The conditions under which an operator's result is right. Its fields mirror arguments'."""

    @abstractmethod
    def supports(self, args: RuntimeArguments) -> Status:
        """Return whether the arguments meet the conditions."""


@dataclass(unsafe_hash=True)
class GemmOperandsMetadata(OperandsMetadata):
    """The `GemmArguments` that an operator supports."""

    A: OperandConstraints
    B: OperandConstraints
    out: OperandConstraints
    accumulator_type: type[Numeric]

    def supports(self, other: RuntimeArguments | OperandsMetadata) -> Status:
        """Return success, or the first reason against some arguments or a peer's metadata."""
        return _supports(self, other, GemmArguments, ("A", "B", "out"))


@dataclass(unsafe_hash=True)
class GroupedGemmOperandsMetadata(OperandsMetadata):
    """The `GroupedGemmArguments` that an operator supports."""

    A: OperandConstraints
    B: OperandConstraints
    out: OperandConstraints
    offsets: OperandConstraints
    accumulator_type: type[Numeric]

    def supports(self, other: RuntimeArguments | OperandsMetadata) -> Status:
        """Return success, or the first reason against some arguments or a peer's metadata."""
        return _supports(self, other, GroupedGemmArguments, ("A", "B", "out", "offsets"))


@dataclass(unsafe_hash=True)
class KGroupedGemmOperandsMetadata(OperandsMetadata):
    """The `KGroupedGemmArguments` that an operator supports."""

    A: OperandConstraints
    B: OperandConstraints
    out: OperandConstraints
    offsets: OperandConstraints
    accumulator_type: type[Numeric]

    def supports(self, other: RuntimeArguments | OperandsMetadata) -> Status:
        """Return success, or the first reason against some arguments or a peer's metadata."""
        return _supports(self, other, KGroupedGemmArguments, ("A", "B", "out", "offsets"))


@dataclass(unsafe_hash=True)
class MaskedGemmOperandsMetadata(OperandsMetadata):
    """The `MaskedGemmArguments` that an operator supports."""

    A: OperandConstraints
    B: OperandConstraints
    out: OperandConstraints
    counts: OperandConstraints
    accumulator_type: type[Numeric]

    def supports(self, other: RuntimeArguments | OperandsMetadata) -> Status:
        """Return success, or the first reason against some arguments or a peer's metadata."""
        return _supports(self, other, MaskedGemmArguments, ("A", "B", "out", "counts"))


@dataclass(unsafe_hash=True)
class ConvolutionOperandsMetadata(OperandsMetadata):
    """The `ConvolutionArguments` that an operator supports: A is the images, and B the filters."""

    A: OperandConstraints
    B: OperandConstraints
    out: OperandConstraints
    accumulator_type: type[Numeric]

    def supports(self, other: RuntimeArguments | OperandsMetadata) -> Status:
        """Return success, or the first reason against some arguments or a peer's metadata."""
        return _supports(self, other, ConvolutionArguments, ("A", "B", "out"))


@dataclass(unsafe_hash=True)
class AttentionOperandsMetadata(OperandsMetadata):
    """The `AttentionArguments` that an operator supports, with any window, offsets and `lse`."""

    q: OperandConstraints
    k: OperandConstraints
    v: OperandConstraints
    out: OperandConstraints
    head_size: int

    def supports(self, other: RuntimeArguments) -> Status:
        """Return success, or the first reason against some arguments."""
        if not isinstance(other, AttentionArguments):
            found = type(other).__name__
            return Status.fail(TypeError(f"expected AttentionArguments, not {found}"))
        if other.q.shape[-1] != self.head_size:
            return Status.fail(f"the head size must be {self.head_size}, not {other.q.shape[-1]}")
        for name in ("q", "k", "v", "out"):
            status: Status = getattr(self, name).supports(getattr(other, name))
            if not status:
                return status.about(f"`{name}`")
        return Status.success()


def _supports(own: Any, other: Any, arguments: type, names: tuple[str, ...]) -> Status:
    if not isinstance(other, arguments) and not isinstance(other, type(own)):
        return Status.fail(TypeError(f"expected {arguments.__name__}, not {type(other).__name__}"))
    given: Any = other
    for name in names:
        # With an epilogue, it is D that the operator writes.
        label = given.result_name if name == "out" and isinstance(other, arguments) else name
        operand = given.result if label != name else getattr(given, name)
        status: Status = getattr(own, name).supports(operand)
        if not status:
            return status.about(f"`{label}`")
    wanted, found = map(to_cutlass_type, (own.accumulator_type, given.accumulator_type))
    if wanted is not found:
        return Status.fail(TypeError(f"`accumulator_type` must be {wanted}, not {found}"))
    return Status.success()
