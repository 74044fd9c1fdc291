"""Lays out the shared memory and the tensor memory that resources ask for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from ... import ir
from ...cute import arch
from ...cute.pointer import Pointer, check_alignment, recast_ptr
from ...cute.raw.array import Array
from ...cute.shared import allocate_shared, bytes_for, natural_alignment
from ...frontend.numeric import Float32, Int8, Int32, Numeric
from .barrier_storage import BarrierAllocator, BarrierOwner, place_barriers
from .emitter.barriers import as_pointer
from .errors import ScheduleError
from .pipeline_group import PipelineGroup
from .resource import MemoryResource, name_of

__all__ = [
    "BarrierAllocator", "ResourceContext", "SmemAllocation", "SmemAllocator", "TmemAllocation",
    "TmemAllocator",
]  # fmt: skip


@dataclass(eq=False)
class SmemAllocation:
    """`size_bytes` of shared memory, or `count` of a `dtype`. The allocator sets `offset`."""

    name: str
    size_bytes: int = 0
    alignment: int = 128
    dtype: type[Numeric] | None = None
    count: int = 1
    offset: Any = field(init=False, default=None)

    def __post_init__(self) -> None:
        check_alignment(self.alignment)
        if self.dtype is not None:
            self.alignment = max(self.alignment, natural_alignment(self.dtype))
            self.size_bytes = self.size_bytes or bytes_for(self.dtype, self.count)
        self.size_bytes = int(self.size_bytes)
        if self.size_bytes < 1:
            raise ValueError(f"the allocation `{self.name}` needs a positive size_bytes or count")

    @property
    def size(self) -> int:
        return self.size_bytes


@dataclass(eq=False)
class TmemAllocation:
    """Columns of tensor memory. The allocator sets `offset`."""

    name: str
    num_columns: int
    offset: Any = field(init=False, default=None)

    alignment = 1

    def __post_init__(self) -> None:
        self.num_columns = int(self.num_columns)
        if self.num_columns < 1:
            raise ValueError(f"the allocation `{self.name}` needs a positive num_columns")

    @property
    def size(self) -> int:
        return self.num_columns


@dataclass(frozen=True, eq=False)
class ResourceContext:
    """Where the allocators' memory is: an array of bytes, and the word with TMEM's address."""

    smem_base: Any = None
    tmem_ptr_i32: Any = None

    def smem_ptr(self, allocation: SmemAllocation) -> Pointer:
        """Return a `cute.Pointer` to an allocation, of its `dtype` or else of bytes."""
        if self.smem_base is None or allocation.offset is None:
            cause = f"`{allocation.name}` is not in the smem_allocator of the TaskManager"
            raise ScheduleError("allocation", cause)
        start = as_pointer(self.smem_base.data_ptr(allocation.offset))
        return recast_ptr(start, dtype=allocation.dtype or Int8)

    def tmem_ptr(self, allocation: TmemAllocation, dtype: type[Numeric] = Float32) -> Pointer:
        """Return a `cute.Pointer` to an allocation, once the kernel has its tensor memory."""
        if self.tmem_ptr_i32 is None or allocation.offset is None:
            raise ScheduleError(
                "allocation",
                f"`{allocation.name}` has no place in tensor memory",
                "lay it out with a TmemAllocator, and reserve the address with add_tmem_ptr()",
            )
        columns = arch.retrieve_tmem_ptr(Int32, Int32.bytes, as_pointer(self.tmem_ptr_i32))
        return recast_ptr(columns + allocation.offset, dtype=dtype)


A = TypeVar("A", SmemAllocation, TmemAllocation)


class _Layout(Generic[A]):
    """Gives offsets to allocations, the most aligned first so that little is lost to padding."""

    _space: str
    _unit: str

    def __init__(self) -> None:
        self._names: dict[A, str] = {}
        self._alias_groups: list[list[list[A]]] = []
        self._total: int | None = None

    def add(self, allocation: A) -> A:
        """Add an allocation, and return it."""
        self._require_open()
        self._names.setdefault(allocation, allocation.name)
        return allocation

    def add_alias_group(self, phases: Sequence[Sequence[A]]) -> None:
        """Let some lists of allocations use the same memory. Those of one list lie side by side."""
        self._require_open()
        listed = [allocation for phase in phases for allocation in phase]
        if len(phases) < 2 or not all(phases):
            raise ValueError("an alias group needs two phases or more, and none may be empty")
        for allocation in listed:
            if listed.count(allocation) > 1 or allocation in self._aliased():
                raise ValueError(f"`{allocation.name}` is in more than one phase of aliasing")
            self.add(allocation)
        self._alias_groups.append([list(phase) for phase in phases])

    def compute_layout(self) -> None:
        """Set each allocation's `offset`. Nothing can be added afterwards."""
        self._require_open()
        aliased: set[A] = self._aliased()
        groups = [*self._alias_groups, *[[[each]] for each in self._names if each not in aliased]]
        alignments = [max(each.alignment for phase in group for each in phase) for group in groups]
        total = 0
        for alignment, group in sorted(zip(alignments, groups), key=lambda pair: -pair[0]):
            start = total + -total % alignment
            for phase in group:
                end = start
                for allocation in phase:
                    allocation.offset = end + -end % allocation.alignment
                    end = allocation.offset + allocation.size
                total = max(total, end)
        self._total = total

    @property
    def total(self) -> int:
        """The bytes or columns that the layout takes."""
        if self._total is None:
            cause = f"call compute_layout() on the {type(self).__name__} first"
            raise ScheduleError("allocation", cause)
        return self._total

    def usage_report(self) -> str:
        """Return a table of the allocations, and what aliasing saves."""
        total, unit = self.total, self._unit
        aliased: set[A] = self._aliased()
        rule = "  " + "-" * 62
        lines = [f"[{self._space}-layout] Memory Usage Report"]
        lines += [f"  {'Name':<28}{'Size':>8}{'Align':>7}{'Offset':>10}{'End':>9}", rule]
        for each in sorted(self._names, key=lambda each: each.offset):
            name = each.name + (" *" if each in aliased else "")
            end = each.offset + each.size
            lines.append(f"  {name:<28}{each.size:>8}{each.alignment:>7}{each.offset:>10}{end:>9}")
        saved = 0
        for number, group in enumerate(self._alias_groups, 1):
            lines += [rule, f"  Alias group {number}:"]
            for position, phase in enumerate(group, 1):
                listed = ", ".join(f"{each.name} ({each.size} {unit})" for each in phase)
                lines.append(f"    Phase {position}: {listed}")
            sizes = [sum(each.size for each in phase) for phase in group]
            saved += sum(sizes) - max(sizes)
        lines += [rule, f"  Total:            {total:>8} {unit}"]
        return "\n".join(lines + ([f"  Saved (aliasing): {saved:>8} {unit}"] if saved else []))

    def _add_all(self, resource: MemoryResource, allocations: Sequence[A]) -> None:
        self._require_open()
        for allocation in allocations:
            self._names[allocation] = f"{name_of(resource)}.{allocation.name}"

    def _aliased(self) -> set[A]:
        return {each for group in self._alias_groups for phase in group for each in phase}

    def _require_open(self) -> None:
        if self._total is not None:
            cause = f"compute_layout() has already been called on the {type(self).__name__}"
            raise ScheduleError("allocation", cause)


class TmemAllocator(_Layout[TmemAllocation]):
    """Gives out column offsets. The kernel allocates the tensor memory itself."""

    _space, _unit = "tmem", "columns"

    def add_resource(self, resource: MemoryResource) -> None:
        """Add a resource's `get_tmem_requirements()`."""
        self._add_all(resource, resource.get_tmem_requirements())


class SmemAllocator(_Layout[SmemAllocation]):
    """One block of shared memory for the resources' data, and after it their barriers."""

    _space, _unit = "smem", "B"

    def __init__(self) -> None:
        super().__init__()
        self.smem_base: Any = None
        self.tmem_ptr_alloc: SmemAllocation | None = None
        self._owners: list[BarrierOwner] = []

    def add_resource(self, resource: MemoryResource) -> None:
        """Add a resource's `get_smem_requirements()`, and its barriers."""
        self._add_all(resource, resource.get_smem_requirements())
        self._owners.append(resource)

    def add_pipeline_group(self, group: PipelineGroup) -> None:
        """Add a group's barriers."""
        self._require_open()
        self._owners.append(group)

    def add_tmem_ptr(self, allocation: SmemAllocation) -> SmemAllocation:
        """Add the word that will hold tensor memory's address: `context.tmem_ptr_i32`."""
        self.tmem_ptr_alloc = self.add(allocation)
        return allocation

    def allocate(self) -> Array:
        """Take the data's memory from the kernel, once, and return it as an array of bytes."""
        if self.smem_base is None:
            total = self.total
            alignment = max([each.alignment for each in self._names], default=1)
            parts = [ir.SharedBuffer(name, a.offset, a.size) for a, name in self._names.items()]
            self.smem_base = Array(allocate_shared(Int8, total, alignment, parts), max(total, 1))
        return self.smem_base  # type: ignore[no-any-return]

    def assign_barrier_ptrs(self) -> None:
        """Give memory to the barriers that were added, unless they have some."""
        for owner in self._owners:
            place_barriers(owner)

    def get(self, allocation: SmemAllocation) -> Array:
        """Return an allocation as an array of its `dtype`, or else of bytes."""
        if allocation not in self._names:
            cause = f"`{allocation.name}` was never added to this allocator"
            raise ScheduleError("allocation", cause)
        start = ResourceContext(self.allocate()).smem_ptr(allocation)
        return Array(start, allocation.size * 8 // start.dtype.width)
