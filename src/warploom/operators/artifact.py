"""What compiling an operator gives."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .arch import TargetSm

if TYPE_CHECKING:
    from .base import Operator

__all__ = ["CompiledArtifact"]


@dataclass(frozen=True, eq=False)
class CompiledArtifact:
    """A compiled function, the operator that it came from, and the target that it is for."""

    compiled_obj: Any
    operator_obj: Operator
    compiled_for: TargetSm | None = None
