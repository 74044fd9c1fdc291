"""The `cute_nvgpu` dialect, with which programs make atoms that `cute.nvgpu` has no call for.

An atom's "MLIR value" is its trait, and an atom's type is the operation that makes that trait.
"""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any, NamedTuple

from ...cute import AddressSpace, Pointer, Tensor
from ...cute.atom import MmaOp, Trait
from ...cute.nvgpu import cpasync, warp
from ...cute.nvgpu.cpasync import ReductionKind
from ...cute.nvgpu.cpasync.helpers import make_atom_for_tile
from ...cute.nvgpu.cpasync.tensor_copy import TmaTrait
from ...frontend.numeric import Numeric, TFloat32, Uint8, Uint64
from ...frontend.user_op import public_op
from ...layout import Layout, composition
from .cute import PtrType

__all__ = [
    "MmaAtomSM80Type", "MmaAtomSM89Type", "ReductionKind", "TmaDataFormat",
    "TmaDescriptorTiledType", "atom_make_exec_tma", "atom_make_non_exec_tiled_tma_load",
    "atom_make_non_exec_tiled_tma_reduce", "atom_make_non_exec_tiled_tma_store",
    "get_default_tma_format", "get_tma_desc_addr",
]  # fmt: skip


class MmaAtomSM80Type:
    """Finds an `mma.sync` by its shape and the types of A, B and C."""

    @staticmethod
    def get(shape_mnk: Any, a: type[Numeric], b: type[Numeric], c: type[Numeric]) -> MmaOp:
        """Return the `mma.sync` operation for a shape and the types of A, B and C."""
        if a.is_integer:
            return warp.MmaI8Op(a, b, c, shape_mnk)
        if a.width == 8:
            return warp.MmaFP8Op(a, c, shape_mnk, b)
        if a is not b:
            raise TypeError(f"no mma.sync multiplies {a} by {b}")
        return warp.MmaTF32Op(shape_mnk) if a is TFloat32 else warp.MmaF16BF16Op(a, c, shape_mnk)


MmaAtomSM89Type = MmaAtomSM80Type


@public_op
def pack_shape(shape: Any) -> Any:
    """Return a shape as a tuple that also has it as its `type.attribute`."""
    return _PackedShape(shape) if isinstance(shape, tuple | list) else shape


class _PackedShape(tuple[Any, ...]):
    @property
    def type(self) -> SimpleNamespace:
        return SimpleNamespace(attribute=tuple(self))


@public_op
def make_atom(ty: MmaOp) -> Trait:
    """Return the value of an atom of a type."""
    if not isinstance(ty, MmaOp):
        raise TypeError(f"make_atom takes an MmaAtomSM80Type or MmaAtomSM89Type, not {ty!r}")
    return ty._make_trait()


def adopt(self: Trait, value: Trait) -> None:
    """`Trait(value)` for a subclass that only names a trait: it then acts as `value` does."""
    if not isinstance(value, Trait):
        raise TypeError(f"a {type(self).__name__} is made from an atom's value, not {value!r}")
    if not isinstance(self, type(value)):
        self.__class__ = type(type(self).__name__, (type(self), type(value)), {})
    vars(self).update(vars(value))


class NamedTrait(Trait):
    """Any of the traits that NVIDIA's implementation has for a particular atom."""


class TmaDataFormat(NamedTuple):
    """What a tensor map takes its elements for."""

    internal_type: type[Numeric]


def get_default_tma_format(dtype: type[Numeric], unpack: bool) -> type[Numeric]:
    """Return the argument of `TmaDataFormat`. To `unpack` is to give each element a byte."""
    return Uint8 if unpack else dtype


@public_op
def atom_make_non_exec_tiled_tma_load(
    gmem_tensor: Tensor,
    smem_layout: Any,
    cta_v_map: Layout,
    kind: cpasync.TmaCopyOp,
    *,
    num_multicast: int = 1,
    tma_format: TmaDataFormat | None = None,
) -> tuple[Trait, Tensor]:
    """Return a TMA atom's value and its tensor. `cta_v_map` gives the coordinates in a tile."""
    atom, coordinates = make_atom_for_tile(
        kind,
        gmem_tensor,
        smem_layout,
        lambda layout: composition(layout, cta_v_map),
        num_multicast,
        tma_format.internal_type if tma_format else None,
    )
    return atom._trait, coordinates


@public_op
def atom_make_non_exec_tiled_tma_store(
    gmem_tensor: Tensor, smem_layout: Any, cta_v_map: Layout, *, tma_format: Any = None
) -> tuple[Trait, Tensor]:
    """Return the same as for a load."""
    operands = gmem_tensor, smem_layout, cta_v_map, cpasync.CopyBulkTensorTileS2GOp()
    return atom_make_non_exec_tiled_tma_load(*operands, tma_format=tma_format)


atom_make_non_exec_tiled_tma_reduce = atom_make_non_exec_tiled_tma_load


@public_op
def atom_make_exec_tma(input: TmaTrait) -> TmaTrait:
    """Return a TMA atom's value, which needs nothing more to be used in a kernel."""
    return input


class TmaDescriptorTiledType:
    """What a pointer to a tensor map points to, which here is its bytes."""

    @staticmethod
    def get() -> type[Numeric]:
        """Return Uint8, since a tensor map is addressed as bytes."""
        return Uint8


@public_op
def get_tma_desc_addr(ptr: PtrType, atom: TmaTrait) -> Pointer:
    """Return the generic pointer to an atom's tensor map."""
    return Pointer(ptr.value_type, AddressSpace.generic, Uint64.wrap(atom.map_address()))
