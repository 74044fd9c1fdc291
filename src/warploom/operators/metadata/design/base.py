"""What the designs of all architectures have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import prod

from ...arguments import PerformanceControls, RuntimeArguments
from ...mma import MmaInstruction
from ...status import Status

__all__ = ["BLASDesignMetadata", "DesignMetadata"]


class DesignMetadata(ABC):
    """What tells apart operators that compute the same thing."""

    @abstractmethod
    def supports(self, args: RuntimeArguments) -> Status:
        """Return whether the design can honour `args.performance`."""


@dataclass(kw_only=True, unsafe_hash=True)
class BLASDesignMetadata(DesignMetadata):
    """An MMA instruction, a CTA's tile (M, N, K), and the CTAs of a cluster.

    `num_smem_stages` is the depth of the operands' pipeline; None leaves it to the operator.
    """

    mma_instruction_type: type[MmaInstruction]
    tile_shape: tuple[int, ...]
    cluster_shape: tuple[int, ...]
    num_smem_stages: int | None = None

    def supports(self, args: RuntimeArguments) -> Status:
        """Permissions, such as `allow_tf32`, suit any design. A limit needs one that keeps it."""
        controls = args.performance
        if controls is not None and type(controls) is not PerformanceControls:
            return Status.fail(f"this operator does not know the controls {controls}")
        if controls is None or controls.max_sms is None:
            return Status.success()
        return self._keeps_to(controls.max_sms)

    def _keeps_to(self, max_sms: int) -> Status:
        return Status.fail("`performance.max_sms` needs an operator that is persistent")

    def _has_room_for_a_cluster(self, max_sms: int) -> Status:
        if (ctas := prod(self.cluster_shape)) > max_sms:
            return Status.fail(f"`performance.max_sms` is {max_sms}, but a cluster takes {ctas}")
        return Status.success()
