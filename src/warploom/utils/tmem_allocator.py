"""Allocation of a CTA's TMEM."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from ..cute import arch as cute_arch
from ..cute.arch.mbarrier import arrive_in_scope, wait_in_scope
from ..cute.nvgpu.tcgen05 import find_tmem_tensor_col_offset
from ..cute.pointer import Pointer, make_ptr, recast_ptr
from ..cute.shared import allocate_shared
from ..cute.storage import AddressSpace
from ..cute.tensor import Tensor
from ..frontend.control.branches import only_if
from ..frontend.numeric import Float32, Int32, Int64, Numeric, Scalar
from ..frontend.user_op import public_op
from ..isa.tcgen05 import ThreadSyncFence
from ..layout import Layout
from ..pipeline import NamedBarrier

__all__ = [
    "TmemAllocator",
    "TmemBufferPool",
    "compute_tmem_cols_from_layout",
    "get_num_tmem_alloc_cols",
]


@public_op
def get_num_tmem_alloc_cols(
    tmem_tensors: Tensor | Sequence[Tensor], rounding: bool = True, *, arch: str = "sm_100"
) -> int:
    """Return how many columns of TMEM the tensors take side by side.

    With `rounding`, that is rounded up to what can be allocated: a power of two from 32 on.
    """
    tensors = [tmem_tensors] if isinstance(tmem_tensors, Tensor) else tmem_tensors
    columns = sum(map(find_tmem_tensor_col_offset, tensors))
    most = cute_arch.get_max_tmem_alloc_cols(arch)
    if columns > most:
        raise ValueError(
            f"these tensors take {columns} columns of TMEM, but there are {most}; "
            "use fewer stages or a smaller N"
        )
    rounded = max(1 << (columns - 1).bit_length(), cute_arch.get_min_tmem_alloc_cols(arch))
    return rounded if rounding else columns


@public_op
def compute_tmem_cols_from_layout(layout: Layout, dtype: type[Numeric]) -> int:
    """Return how many columns of TMEM a tensor of this layout and type spans."""
    return find_tmem_tensor_col_offset(Tensor(make_ptr(dtype, 0, AddressSpace.tmem), layout))


class TmemBufferPool:
    """Divides the `total_cols` columns of TMEM at `base_ptr` among tensors, in order."""

    def __init__(self, base_ptr: Pointer, total_cols: int) -> None:
        self.base_ptr = base_ptr
        self.total_cols = total_cols
        self.current_offset = 0

    @property
    def remaining_cols(self) -> int:
        """The columns that have not been handed out."""
        return self.total_cols - self.current_offset

    @public_op
    def allocate(self, size: int | Layout, dtype: type[Numeric]) -> Pointer:
        """Take `size` columns, or those that a layout of `dtype` needs, and return a pointer."""
        columns = compute_tmem_cols_from_layout(size, dtype) if isinstance(size, Layout) else size
        if not 0 <= columns <= self.remaining_cols:
            raise ValueError(
                f"{columns} columns are asked for, but {self.remaining_cols} of the pool's "
                f"{self.total_cols} are left"
            )
        start = recast_ptr(self.base_ptr, dtype=Float32) + self.current_offset
        self.current_offset += columns
        return recast_ptr(start, dtype=dtype)

    @public_op
    def allocate_tensor(self, layout: Layout, dtype: type[Numeric]) -> Tensor:
        """Return a tensor in the next columns."""
        return Tensor(self.allocate(layout, dtype), layout)


class TmemAllocator:
    """Allocates and frees a CTA's TMEM in one warp, and passes the address to the others.

    Call `allocate`, `wait_for_alloc` and `retrieve_ptr`, and at the end `relinquish_alloc_permit`
    and `free`. Any whole warps may call the methods, and only warp `allocator_warp_id` acts on
    `allocate`, `relinquish_alloc_permit` and `free`.

    - `alloc_result_dst_smem_ptr` is the Int32 in shared memory that receives the address. Without
      it, both that and the mbarrier below are allocated.
    - `barrier_for_retrieve` is a `NamedBarrier` of the warps that call `wait_for_alloc`, and is
      required.
    - `is_two_cta` allocates in both CTAs of a pair. `free` then waits for the other CTA at the
      mbarrier `two_cta_tmem_dealloc_mbar_ptr`, which the constructor initialises if
      `initialize_mbarrier`. A barrier that both CTAs pass, or the traffic of their pipelines, must
      lie between the two.
    - `num_allocated_columns` counts columns that were allocated before, for `free`.
    """

    @public_op
    def __init__(
        self,
        alloc_result_dst_smem_ptr: Pointer | None = None,
        barrier_for_retrieve: NamedBarrier | None = None,
        allocator_warp_id: Scalar = 0,
        is_two_cta: bool = False,
        num_allocated_columns: Scalar = 0,
        two_cta_tmem_dealloc_mbar_ptr: Pointer | None = None,
        *,
        arch: str = "sm_100",
        initialize_mbarrier: bool = True,
    ) -> None:
        if barrier_for_retrieve is None:
            raise TypeError("a TmemAllocator needs barrier_for_retrieve, a NamedBarrier")
        if alloc_result_dst_smem_ptr is None:
            if is_two_cta and two_cta_tmem_dealloc_mbar_ptr is None:
                two_cta_tmem_dealloc_mbar_ptr = allocate_shared(Int64, Int64.bytes, in_padding=True)
            alloc_result_dst_smem_ptr = allocate_shared(Int32, Int32.bytes, in_padding=True)
        self._result = alloc_result_dst_smem_ptr
        self._barrier = barrier_for_retrieve
        self._warp = allocator_warp_id
        self._columns: Any = num_allocated_columns
        self._arch = arch
        self._pair_barrier = two_cta_tmem_dealloc_mbar_ptr if is_two_cta else None
        self._pair_phase: Any = 0
        if is_two_cta and two_cta_tmem_dealloc_mbar_ptr is None:
            raise ValueError("is_two_cta needs two_cta_tmem_dealloc_mbar_ptr, a shared Int64")
        if self._pair_barrier is not None and initialize_mbarrier:
            with self._in_allocating_warp(), only_if(cute_arch.elect_sync()):
                cute_arch.mbarrier_init(self._pair_barrier, cute_arch.WARP_SIZE)
            cute_arch.mbarrier_init_fence()

    @property
    def _is_two_cta(self) -> bool:
        return self._pair_barrier is not None

    def _in_allocating_warp(self) -> AbstractContextManager[None]:
        return only_if(cute_arch.make_warp_uniform(cute_arch.warp_idx()) == self._warp)

    def check_valid_num_columns(self, num_columns: int) -> bool:
        """Return whether `num_columns` is a number of columns that can be allocated."""
        least = cute_arch.get_min_tmem_alloc_cols(self._arch)
        most = cute_arch.get_max_tmem_alloc_cols(self._arch)
        return least <= num_columns <= most and num_columns.bit_count() == 1

    @public_op
    def reserve(self, num_columns: int) -> TmemBufferPool:
        """Do `allocate` and `wait_for_alloc`, and return the columns as a pool."""
        self.allocate(num_columns)
        self.wait_for_alloc()
        return TmemBufferPool(self.retrieve_ptr(), num_columns)

    @public_op
    def allocate(self, num_columns: Scalar) -> None:
        """Allocate a power of two of columns, from 32 to 512."""
        with self._in_allocating_warp():
            cute_arch.alloc_tmem(num_columns, self._result, self._is_two_cta, arch=self._arch)
        self._columns = self._columns + num_columns

    @public_op
    def wait_for_alloc(self) -> None:
        """Wait at `barrier_for_retrieve`, as the allocating warp must too."""
        ThreadSyncFence("before")()
        self._barrier.arrive_and_wait()
        ThreadSyncFence("after")()

    @public_op
    def retrieve_ptr(self, dtype: type[Numeric] = Float32) -> Pointer:
        """Return a pointer to the latest allocation, after `wait_for_alloc`."""
        return cute_arch.retrieve_tmem_ptr(dtype, 16, self._result)

    @public_op
    def relinquish_alloc_permit(self) -> None:
        """Promise that this CTA allocates no more, so that another on its SM may."""
        with self._in_allocating_warp():
            cute_arch.relinquish_tmem_alloc_permit(self._is_two_cta)

    @public_op
    def free(self, tmem_ptr: Pointer, num_columns: int = 0) -> None:
        """Free `num_columns` columns, by default all. Every warp must have finished with them."""
        columns = num_columns or self._columns
        if type(columns) is int and not columns:
            raise ValueError("nothing has been allocated here; call allocate, or give num_columns")
        with self._in_allocating_warp():
            if self._pair_barrier is not None:
                ThreadSyncFence("before")()
                arrive_in_scope("cluster", self._pair_barrier, cute_arch.block_idx_in_cluster() ^ 1)
                wait_in_scope("cluster", self._pair_barrier, self._pair_phase)
            ThreadSyncFence("after")()
            cute_arch.dealloc_tmem(tmem_ptr, columns, self._is_two_cta, arch=self._arch)
        self._columns = self._columns - columns
        self._pair_phase = self._pair_phase ^ 1
