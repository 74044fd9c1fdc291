"""Scratch memory that an operator needs while it runs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..runtime.view import element_bytes
from .utils.tensor import TensorWrapper, is_compact

__all__ = ["AllocationRequirement", "Workspace"]


@dataclass(frozen=True)
class AllocationRequirement:
    """A size and an alignment, both in bytes."""

    size_bytes: int
    ptr_alignment: int = 16

    @classmethod
    def empty(cls) -> AllocationRequirement:
        """Return the requirement of an operator that needs no workspace."""
        return cls(0, 1)


class Workspace:
    """A contiguous tensor of any type, lent to one run at a time. It needn't be cleared."""

    def __init__(self, data: Any) -> None:
        self.tensor: TensorWrapper = (
            data.tensor if isinstance(data, Workspace) else TensorWrapper(data)
        )
        view = self.tensor.view
        if not is_compact(view.shape, view.strides):
            raise ValueError(f"`workspace` must be contiguous, but its strides are {view.strides}")

    @property
    def size_bytes(self) -> int:
        return self.tensor.numel() * element_bytes(self.tensor.view.dtype)

    @property
    def data_ptr(self) -> int:
        return self.tensor.data_ptr

    def check(self, requirement: AllocationRequirement) -> None:
        """Raise a ValueError unless this will do."""
        if self.size_bytes < requirement.size_bytes:
            raise ValueError(
                f"`workspace` must have {requirement.size_bytes} bytes, but has {self.size_bytes}"
            )
        if requirement.size_bytes and self.data_ptr % requirement.ptr_alignment:
            raise ValueError(f"`workspace` must be aligned to {requirement.ptr_alignment} bytes")
