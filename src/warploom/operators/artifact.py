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

    def export_to_c(self, *args: Any, **kwargs: Any) -> None:
        """Save it for C, C++ and `cute.runtime.load_module`, as `compiled_obj.export_to_c` does.

        That of a `KernelOperator` takes the operands that it was compiled for, with their sizes
        compiled in, but for a GEMM's M where that decides nothing else. It also takes `sm_count`,
        the size of the GPU that will run it, and `host_target`.
        """
        self.compiled_obj.export_to_c(*args, **kwargs)
