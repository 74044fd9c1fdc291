"""Allocation of a kernel's shared memory."""

from __future__ import annotations

from enum import Enum, auto
from typing import Any

from .. import ir, runtime
from ..cute.pointer import Pointer, check_swizzle
from ..cute.shared import BASE_ALIGNMENT, allocate_shared, bytes_for, size_in_bytes
from ..cute.storage import swizzle_period, swizzle_row
from ..cute.structs import struct, swizzled_tensor
from ..cute.tensor import Tensor
from ..errors import CompileError
from ..frontend.control.parts import is_integer
from ..frontend.numeric import Int8, Numeric, NumericMeta
from ..frontend.user_op import public_op
from ..isa.host import Launch
from ..layout import ComposedLayout, Layout, Swizzle

__all__ = ["SmemAllocator", "SmemPartition", "get_kernel_smem_size", "get_smem_capacity_in_bytes"]


def get_smem_capacity_in_bytes(compute_capability: str | None = None) -> int:
    """Return the most shared memory that a CTA can have on an architecture such as "sm_90".

    By default that is the one being compiled for, or else that of the current device.
    """
    if compute_capability is not None:
        name = str(compute_capability)
        target = ir.Target.parse(name if name.startswith("sm") else f"sm_{name}")
    elif builder := ir.active():
        target = builder.function.target
    else:
        target = runtime.choose_device(()).target
    return target.shared_memory_bytes


def get_kernel_smem_size(kernel: Any) -> int:
    """Return the bytes that a kernel allocated when this `jit` function last launched it."""
    operations = [op.operation for op in ir.current("get_kernel_smem_size").function.body.walk()]
    for operation in reversed(operations):
        if isinstance(operation, Launch) and operation.kernel.location == kernel.location:
            return operation.kernel.shared_bytes
    raise CompileError(
        f"the kernel `{kernel.__name__}` has not been launched yet, so its size is not known",
        "ask after its .launch(), or use kernel(...).smem_usage()",
    )


class SmemPartition(Enum):
    """Where an allocation goes.

    USER ones follow one another. A RESERVED one is for barriers and other small things: it fills
    the padding that alignment has left between earlier allocations, if it fits there.
    """

    USER = auto()
    RESERVED = auto()


def _is_reserved(partition: SmemPartition) -> bool:
    if not isinstance(partition, SmemPartition):
        raise TypeError(f"`partition` must be a SmemPartition, not {partition!r}")
    return partition is SmemPartition.RESERVED


class SmemAllocator:
    """Allocates a kernel's shared memory in order, from an address aligned to 1024 bytes.

    The launch requests the total automatically. All the allocators of a kernel draw on the same
    memory, and their allocations never overlap. Sizes must be static.
    """

    @public_op
    def __init__(self) -> None:
        pass

    capacity_in_bytes = staticmethod(get_smem_capacity_in_bytes)

    @public_op
    def allocate(
        self,
        size_or_type: Any,
        byte_alignment: int = 1,
        *,
        partition: SmemPartition = SmemPartition.USER,
    ) -> Any:
        """Allocate a `cute.struct`, one number of a type, or a number of bytes.

        A struct gives an instance, and the others give a pointer.
        """
        reserved = _is_reserved(partition)
        if isinstance(size_or_type, struct):
            kind = size_or_type
            alignment = max(byte_alignment, kind.__alignof__())
            return kind(
                allocate_shared(Int8, kind.__sizeof__(), alignment, kind.buffers(), reserved)
            )
        if isinstance(size_or_type, NumericMeta):
            return self.allocate_array(size_or_type, 1, byte_alignment, partition=partition)  # type: ignore[arg-type]
        if not is_integer(size_or_type):
            raise TypeError(
                "allocate takes a cute.struct, a numeric type or a number of bytes, "
                f"not {size_or_type!r}"
            )
        return allocate_shared(Int8, size_or_type, byte_alignment, in_padding=reserved)

    @public_op
    def allocate_array(
        self,
        element_type: type[Numeric],
        num_elems: int = 1,
        byte_alignment: int = 1,
        *,
        partition: SmemPartition = SmemPartition.USER,
    ) -> Pointer:
        """Allocate `num_elems` elements, and return a pointer to the first."""
        size, reserved = bytes_for(element_type, num_elems), _is_reserved(partition)
        return allocate_shared(element_type, size, byte_alignment, in_padding=reserved)

    @public_op
    def allocate_tensor(
        self,
        element_type: type[Numeric],
        layout: Any,
        byte_alignment: int = 1,
        swizzle: Swizzle | None = None,
        *,
        partition: SmemPartition = SmemPartition.USER,
    ) -> Tensor:
        """Allocate a tensor with this layout, or with the compact layout of this shape.

        `swizzle` permutes byte addresses, as TMA does: for a swizzled layout atom's tiling, pass
        `layout.outer` and `swizzle=layout.inner`. A swizzled tensor is aligned to the swizzle's
        period, and padded to whole rows of it.
        """
        if not isinstance(layout, Layout | ComposedLayout):
            layout = Layout(layout)
        size = size_in_bytes(element_type, layout)
        check_swizzle(swizzle)
        if swizzle is not None and swizzle.num_bits:
            size += -size % swizzle_row(swizzle)
            byte_alignment = max(byte_alignment, min(swizzle_period(swizzle), BASE_ALIGNMENT))
        start = allocate_shared(element_type, size, byte_alignment, None, _is_reserved(partition))
        return swizzled_tensor(start, layout, swizzle)
