"""Tensor maps that a kernel points at one tensor after another, as a grouped GEMM does."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from ..cute import arch
from ..cute.atom import CopyAtom
from ..cute.nvgpu import cpasync
from ..cute.pointer import Pointer, make_ptr
from ..cute.storage import AddressSpace
from ..cute.tensor import Tensor
from ..frontend.control.branches import only_if
from ..frontend.user_op import public_op

__all__ = ["TensorMapManager", "TensorMapUpdateMode"]


class TensorMapUpdateMode(Enum):
    """Where a map is edited: in global memory, or in a shared copy that is then published."""

    GMEM = auto()
    SMEM = auto()


@dataclass(frozen=True)
class TensorMapManager:
    """Lets a kernel point copies of TMA atoms' tensor maps at one tensor after another.

    Call `init_tensormap_from_atom` and `fence_tensormap_initialization` once. After each
    `update_tensormap`, call `fence_tensormap_update` before passing the map to `cute.copy` as
    `tma_desc_ptr`. Whole warps call the methods, and only warp `warp_id` does the work.
    `bytes_per_tensormap` is ignored, since a map always has 128.
    """

    tensormap_update_mode: TensorMapUpdateMode
    bytes_per_tensormap: int

    def __post_init__(self) -> None:
        if not isinstance(self.tensormap_update_mode, TensorMapUpdateMode):
            raise TypeError(f"expected a TensorMapUpdateMode, not {self.tensormap_update_mode!r}")

    @public_op
    def get_tensormap_ptr(
        self, ptr: Pointer, address_space: AddressSpace = AddressSpace.gmem
    ) -> Pointer:
        """Return a pointer to the tensor map at a global address, in `gmem` or `generic`."""
        spaces = (AddressSpace.gmem, AddressSpace.generic)
        if address_space not in spaces or ptr.memspace not in spaces:
            raise ValueError(
                f"TMA reads a tensor map from gmem or generic memory, not {ptr} in {address_space}"
            )
        return make_ptr(ptr.dtype, ptr, address_space, assumed_align=64)

    @public_op
    def init_tensormap_from_atom(self, copy_atom: CopyAtom, dst_ptr: Pointer, warp_id: Any) -> None:
        """Copy an atom's tensor map to where it will be edited, in global or shared memory."""
        with only_if(_is_warp(warp_id)), only_if(arch.elect_sync()):
            cpasync.copy_tensormap(copy_atom, dst_ptr)
        arch.sync_warp()

    @public_op
    def fence_tensormap_initialization(self) -> None:
        """Order the initialisation before this CTA's updates."""
        arch.fence_acq_rel_cta()

    @public_op
    def fence_tensormap_update(self, tensormap_ptr: Pointer) -> None:
        """Make the TMA instructions that follow see the updated map."""
        cpasync.fence_tma_desc_acquire(tensormap_ptr)

    @public_op
    def update_tensormap(
        self,
        tensor_gmem: Sequence[Tensor],
        tma_copy_atom: Sequence[CopyAtom],
        tensormap_gmem_ptr: Sequence[Pointer],
        warp_id: Any,
        tensormap_smem_ptr: Sequence[Pointer] = (),
    ) -> None:
        """Point each tensor map at its new tensor, after the warp's pending TMA stores.

        The sequences have an item for each map. `tensormap_smem_ptr` is needed in the mode SMEM.
        """
        staged = self.tensormap_update_mode is TensorMapUpdateMode.SMEM
        edited = tensormap_smem_ptr if staged else tensormap_gmem_ptr
        if not len(tensor_gmem) == len(tma_copy_atom) == len(tensormap_gmem_ptr) == len(edited):
            raise ValueError(
                "update_tensormap needs an atom and the map's pointers for each tensor"
            )

        def edit() -> None:
            for atom, tensor, pointer in zip(tma_copy_atom, tensor_gmem, edited):
                cpasync.update_tma_descriptor(atom, tensor, pointer)

        with only_if(_is_warp(warp_id)):
            if staged:
                edit()
            arch.cp_async_bulk_commit_group()
            arch.cp_async_bulk_wait_group(0, read=True)
            arch.sync_warp()
            if staged:
                for published, pointer in zip(tensormap_gmem_ptr, edited):
                    cpasync.cp_fence_tma_desc_release(published, pointer)
            else:
                edit()
                arch.sync_warp()
                cpasync.fence_tma_desc_release()


def _is_warp(warp_id: Any) -> Any:
    return arch.make_warp_uniform(arch.warp_idx()) == warp_id
