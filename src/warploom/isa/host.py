"""What only the host does: launching a kernel. The runtime carries these out."""

from __future__ import annotations

from dataclasses import dataclass

from ..ir import S32, U64, Kernel, Operation, Type


@dataclass(frozen=True)
class Launch(Operation):
    """Start a kernel.

    The operands are three extents each of grid, block and cluster (ones if the kernel has no
    clusters), the bytes of shared memory, the stream's handle, and then the kernel's arguments.
    Without `has_stream` the handle is 0, and the launch goes to the caller's current stream.
    """

    kernel: Kernel
    has_stream: bool = False
    cooperative: bool = False
    programmatic: bool = False  # The kernel may start before the one ahead of it has ended.
    carveout: int | None = None  # The share of L1, in percent, to prefer as shared memory.
    fallback_cluster: tuple[int, ...] | None = None  # For where the preferred shape doesn't fit.

    runs_on_device = False
    name = "a kernel launch"

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (*[S32] * 10, U64, *[parameter.type for parameter in self.kernel.parameters])


@dataclass(frozen=True)
class RecordEvent(Operation):
    """Record an event, the first operand, in a stream, which is given as `Launch`'s is."""

    has_stream: bool = False

    runs_on_device = False
    name = "recording an event"
    operand_types = (U64, U64)
