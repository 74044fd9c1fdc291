"""The operations that every architecture has: fused multiply-add, loads and stores."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from ... import ir
from ...frontend.numeric import BFloat16, Float16, Float32, Float64, Numeric
from ...hw.spaces import Space
from ...isa.arithmetic import Fma
from ...isa.memory import Load, Prefetch, Store
from ...layout import pretty_str, size
from ..access import MAX_ACCESS_BYTES
from ..atom import (
    CopyOp,
    CopyTrait,
    FieldEnum,
    MmaOp,
    OpError,
    normalize_field_to_ir_name,
    one_thread_layout,
    or_from_value,
)
from ..pointer import Pointer
from ..storage import AddressSpace
from ..tensor import Tensor
from ..transfer import (
    GLOBAL,
    REGISTERS,
    Vectors,
    check_same_type,
    guard_of_each_call,
    move,
    pointer_in,
    policy_operands,
    refuse_options,
    values_per_copy,
)
from .fragments import SynchronousMmaTrait
from .modes import (
    CacheEvictionPriority,
    L2PrefetchSize,
    LoadCacheMode,
    MemoryOrder,
    MemoryScope,
    OperandMajorMode,
    OutputMajorMode,
    SharedSpace,
    StoreCacheMode,
)

__all__ = [
    "CacheEvictionPriority",
    "CopyG2ROp",
    "CopyG2RTrait",
    "CopyR2GOp",
    "CopyR2GTrait",
    "CopyR2SOp",
    "CopyR2STrait",
    "CopyS2ROp",
    "CopyS2RTrait",
    "CopyUniversalOp",
    "CopyUniversalTrait",
    "L2PrefetchSize",
    "LoadCacheMode",
    "MemoryOrder",
    "MemoryScope",
    "MmaUniversalOp",
    "MmaUniversalTrait",
    "OpError",
    "OperandMajorMode",
    "OutputMajorMode",
    "SharedSpace",
    "StoreCacheMode",
    "normalize_field_to_ir_name",
]

_ANY_SHARED = (AddressSpace.smem, AddressSpace.dsmem)
# The keywords of `make_copy_atom`, each with the value that leaves the instruction plain.
_DEFAULTS: dict[str, Any] = {
    "memory_order": MemoryOrder.WEAK,
    "memory_scope": MemoryScope.CTA,
    "l2_prefetch_size": L2PrefetchSize.NONE,
    "l1c_evict_priority": CacheEvictionPriority.EVICT_NORMAL,
    "load_cache_mode": LoadCacheMode.ALWAYS,
    "store_cache_mode": StoreCacheMode.WRITE_BACK,
    "shared_space": SharedSpace.CTA,
    "invariant": False,
}
_ORDERING = ("memory_order", "memory_scope", "shared_space")


class CacheField(FieldEnum):
    """The field of a copy to or from global memory."""

    CACHE_POLICY = "cache_policy"


class MmaUniversalTrait(SynchronousMmaTrait):
    """The trait of `MmaUniversalOp`: one thread's fused multiply-add."""

    def instruction(self) -> tuple[ir.Operation, ir.Type, ir.Type]:
        type = self.dtypes["C"].ir_type
        return Fma(type), type, type


@dataclass(frozen=True)
class MmaUniversalOp(MmaOp):
    """An MMA of shape 1 x 1 x 1, which is one thread's fused multiply-add.

    A, B and C all have the type `abacc_dtype`: Float16, BFloat16, Float32 or Float64.
    """

    abacc_dtype: type[Numeric]

    def __post_init__(self) -> None:
        self._require_among("abacc_dtype", self.abacc_dtype, (Float16, BFloat16, Float32, Float64))

    def _make_trait(self) -> MmaUniversalTrait:
        layouts = [one_thread_layout(1)] * 3
        return MmaUniversalTrait(self, (1, 1, 1), [self.abacc_dtype] * 3, layouts)


class LoadStoreTrait(CopyTrait):
    """A copy through registers, with the modifiers of its `ld` and of its `st`."""

    # Where the source and the destination may be.
    spaces: ClassVar[tuple[Sequence[AddressSpace], Sequence[AddressSpace]]]
    op: LoadStoreOp
    cache_policy: Any = None

    @or_from_value
    def __init__(
        self, op: LoadStoreOp, dtype: type[Numeric], num_bits: int, options: dict[str, Any]
    ) -> None:
        super().__init__(op, dtype, one_thread_layout(values_per_copy(op, dtype, num_bits)))
        op._require(
            num_bits & num_bits - 1 == 0, f"num_bits_per_copy is a power of two, not {num_bits}"
        )
        self.num_bits = num_bits
        self.options = options
        self._check_modifiers()

    def _check_modifiers(self) -> None:
        order, scope = self.options["memory_order"], self.options["memory_scope"]
        self.op._require(
            order not in (MemoryOrder.WEAK, MemoryOrder.CONSTANT) or scope is MemoryScope.CTA,
            f"a weak access has no scope, so it can't have {scope}",
            "give a memory_order such as RELAXED too",
        )
        self.op._require(
            order is not MemoryOrder.MMIO or self.num_bits <= max(32, self.value_type.width),
            "an MMIO access can't be a vector",
        )
        for kind, spaces in zip((Load, Store), self.spaces):
            if spaces is not REGISTERS:
                self._modifiers(kind, Space.SHARED if spaces is _ANY_SHARED else Space.GLOBAL)

    def _modifiers(self, kind: type[Load | Store], space: Space) -> dict[str, Any]:
        """Return the fields of the instruction, having checked that PTX allows them together."""
        chosen = {name: v for name, v in self.options.items() if v is not _DEFAULTS[name]}
        order = self._order_of(kind)
        fields: dict[str, Any] = {"order": "weak" if order is MemoryOrder.CONSTANT else order.value}
        if order not in (MemoryOrder.WEAK, MemoryOrder.CONSTANT, MemoryOrder.VOLATILE):
            fields["scope"] = self.options["memory_scope"].value
        if not space.is_shared:
            names = {
                "l1c_evict_priority": "eviction",
                f"{kind.__name__.lower()}_cache_mode": "cache",
            }
            if kind is Load:
                names["l2_prefetch_size"] = "prefetch"
                is_constant = "invariant" in chosen or order is MemoryOrder.CONSTANT
                fields["non_coherent"] = is_constant and space is Space.GLOBAL
            fields |= {field: chosen[name].value for name, field in names.items() if name in chosen}
        self.op._require(
            order is not MemoryOrder.CONSTANT or (kind is Load and not space.is_shared),
            "only a load from global memory can be CONSTANT",
        )
        with self.op._checked_by_isa():
            kind(space, ir.U32, has_policy=self.cache_policy is not None, **fields)
        return fields

    def _order_of(self, kind: type[Load | Store]) -> MemoryOrder:
        order: MemoryOrder = self.options["memory_order"]
        return order

    def _vectors(self, kind: type[Load | Store], tensor: Tensor, span: int) -> Vectors:
        role, spaces = (
            ("source", self.spaces[0]) if kind is Load else ("destination", self.spaces[1])
        )
        pointer = pointer_in(self, role, tensor, spaces)
        if pointer.memspace is AddressSpace.rmem:
            return Vectors(tensor, span)
        if spaces is GLOBAL or self.options["shared_space"] is SharedSpace.CLUSTER:
            space = AddressSpace.gmem if spaces is GLOBAL else AddressSpace.dsmem
            moved = Pointer(pointer.dtype, space, pointer.address, pointer.swizzle)
            pointer = moved._within(pointer._bounds)
        options = self._modifiers(kind, pointer.space)
        widest = self.value_type.bytes if options["order"] == "mmio" else MAX_ACCESS_BYTES
        width = min(self.num_bits // 8 or widest, MAX_ACCESS_BYTES)
        for policy in policy_operands(self.cache_policy):
            options["policy"] = policy
        vectors = Vectors(Tensor(pointer, tensor.layout), span, width, **options)
        if self.num_bits and span >= self.values:
            vectors.require_width(self, width)
        return vectors

    def copy(self, src: Tensor, dst: Tensor, guards: Sequence[Any]) -> None:
        check_same_type(src, dst)
        if size(src) != size(dst):
            raise ValueError(
                "the tensors of a copy must be of one size, but have shapes "
                f"{pretty_str(src.shape)} and {pretty_str(dst.shape)}"
            )
        if self.num_bits:
            guard_of_each_call(self, src, dst, guards)
        else:
            self.value_type = src.element_type  # This is a copy of the atom's trait.
        span = size(src) // len(guards)
        move(self._vectors(Load, src, span), self._vectors(Store, dst, span), guards)

    def prefetch(self, src: Tensor) -> None:
        pointer = pointer_in(self, "source", src, GLOBAL)
        for offset in Vectors(src, size(src)).offsets.values():
            Prefetch(pointer.space)(pointer.address_of(offset))


class CopyUniversalTrait(LoadStoreTrait):
    """The trait of `CopyUniversalOp`. A modifier goes to whichever access can have it."""

    spaces = ((*REGISTERS, *GLOBAL, *_ANY_SHARED),) * 2

    def _order_of(self, kind: type[Load | Store]) -> MemoryOrder:
        order = super()._order_of(kind)
        foreign = (
            (MemoryOrder.RELEASE,) if kind is Load else (MemoryOrder.ACQUIRE, MemoryOrder.CONSTANT)
        )
        return MemoryOrder.WEAK if order in foreign else order


class CopyG2RTrait(LoadStoreTrait):
    """The trait of `CopyG2ROp`. Its one field is `cache_policy`."""

    spaces = (GLOBAL, REGISTERS)
    fields = CacheField


class CopyR2GTrait(LoadStoreTrait):
    """The trait of `CopyR2GOp`. Its one field is `cache_policy`."""

    spaces = (REGISTERS, GLOBAL)
    fields = CacheField


class CopyS2RTrait(LoadStoreTrait):
    """The trait of `CopyS2ROp`."""

    spaces = (_ANY_SHARED, REGISTERS)


class CopyR2STrait(LoadStoreTrait):
    """The trait of `CopyR2SOp`."""

    spaces = (REGISTERS, _ANY_SHARED)


@dataclass(frozen=True)
class LoadStoreOp(CopyOp):
    """A copy by plain loads and stores.

    Each moves `num_bits_per_copy` bits. Without that keyword the atom has one element, and
    `copy` makes the widest accesses that it can.
    """

    _trait: ClassVar[type[LoadStoreTrait]]
    _keywords: ClassVar[tuple[str, ...]]

    def _make_trait(self, copy_internal_type: type[Numeric], **options: Any) -> CopyTrait:
        num_bits = options.pop("num_bits_per_copy", 0) or 0
        chosen = _DEFAULTS | {name: options.pop(name) for name in self._keywords if name in options}
        refuse_options(self, options)
        for name, value in chosen.items():
            kind = type(_DEFAULTS[name])
            self._require(isinstance(value, kind), f"{name} is a {kind.__name__}, not {value!r}")
        self._require(
            chosen["shared_space"] is SharedSpace.CTA or _ANY_SHARED in self._trait.spaces,
            "only an access to shared memory can be in SharedSpace.CLUSTER",
        )
        return self._trait(self, copy_internal_type, num_bits, chosen)


class CopyUniversalOp(LoadStoreOp):
    """A copy by plain loads and stores, between any of registers, shared and global memory.

    `make_copy_atom` takes these keywords for it:

    - `num_bits_per_copy` is the width of each access. Without it the atom has one element, and
      `cute.copy` makes the widest accesses that it can.
    - `memory_order` and `memory_scope` are a `MemoryOrder` and a `MemoryScope`.
    - `l1c_evict_priority` is a `CacheEvictionPriority`, for global memory.
    - `invariant` promises that a source in global memory doesn't change.
    """

    _trait = CopyUniversalTrait
    _keywords = ("memory_order", "memory_scope", "l1c_evict_priority", "invariant")


class CopyG2ROp(LoadStoreOp):
    """A load from global memory to registers (`ld.global`).

    `make_copy_atom` takes the keywords of `CopyUniversalOp`, and also `l2_prefetch_size` and
    `load_cache_mode`. `cute.copy` takes `cache_policy`, a 64-bit L2 cache policy.
    """

    _trait = CopyG2RTrait
    _keywords = (
        *_ORDERING,
        "l2_prefetch_size",
        "l1c_evict_priority",
        "load_cache_mode",
        "invariant",
    )


class CopyR2GOp(LoadStoreOp):
    """A store from registers to global memory (`st.global`).

    `make_copy_atom` takes the keywords of `CopyUniversalOp` except `invariant`, and also
    `store_cache_mode`. `cute.copy` takes `cache_policy`, a 64-bit L2 cache policy.
    """

    _trait = CopyR2GTrait
    _keywords = (*_ORDERING, "l1c_evict_priority", "store_cache_mode")


class CopyS2ROp(LoadStoreOp):
    """A load from shared memory to registers (`ld.shared`).

    `make_copy_atom` takes `num_bits_per_copy`, `memory_order` and `memory_scope`, as for
    `CopyUniversalOp`, and `shared_space`.
    """

    _trait = CopyS2RTrait
    _keywords = _ORDERING


class CopyR2SOp(LoadStoreOp):
    """A store from registers to shared memory (`st.shared`), with the keywords of `CopyS2ROp`."""

    _trait = CopyR2STrait
    _keywords = _ORDERING
