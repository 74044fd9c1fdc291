"""What the copy instructions share: checking their operands, and moving vectors under guards."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .. import ir
from ..frontend.branches import only_if
from ..frontend.numeric import Numeric, Uint64, to_ir
from ..layout import coalesce, flatten_to_tuple, pretty_str, same, size
from ..layout.core import domain_of
from .access import MAX_ACCESS_BYTES, Group, group_offsets, load_vector, store_vector, vector_groups
from .atom import CopyOp, CopyTrait
from .pointer import AddressSpace, Pointer, recast_ptr, storage_bits
from .tensor import Tensor

GLOBAL = (AddressSpace.gmem, AddressSpace.generic)
SHARED = (AddressSpace.smem,)
REGISTERS = (AddressSpace.rmem,)
_VECTORS_IN_FLIGHT = 8  # How many are loaded before the first of them is stored.


def values_per_copy(op: CopyOp, dtype: type[Numeric], num_bits: int) -> int:
    """Return how many elements `num_bits_per_copy` stands for; one if it is 0."""
    width = storage_bits(dtype)
    op._require(
        isinstance(num_bits, int) and num_bits >= 0 and num_bits % width == 0,
        f"num_bits_per_copy must be a static multiple of the {width} bits of {dtype}, "
        f"not {num_bits}",
    )
    return num_bits // width or 1


def refuse_options(op: CopyOp, options: Mapping[str, Any]) -> None:
    """Refuse the keywords of `make_copy_atom` that are left over."""
    op._require(not options, f"there is no option {', '.join(options)}")


def policy_operands(cache_policy: Any) -> list[ir.Value]:
    """Return the operand for an L2 cache policy, or none."""
    return [] if cache_policy is None else [to_ir(cache_policy, Uint64)]


def pointer_in(trait: CopyTrait, role: str, tensor: Tensor, spaces: Sequence[Any]) -> Pointer:
    """Return a tensor's pointer, if its space and the width of its elements suit the atom."""
    pointer, name = tensor.iterator, type(trait.op).__name__
    if not isinstance(pointer, Pointer) or pointer.memspace not in spaces:
        raise TypeError(f"the {role} of a {name} must be in {spaces[0]}, but it is {tensor}")
    if storage_bits(pointer.dtype) != storage_bits(trait.value_type):
        raise TypeError(
            f"this {name} was made for {trait.value_type}, but its {role} holds {pointer.dtype}; "
            "make the atom with the tensor's element type"
        )
    return pointer


def check_same_type(src: Tensor, dst: Tensor) -> None:
    """A copy moves bits, so refuse types between which that would not be meant."""
    a, b = src.element_type, dst.element_type
    alike = (a.is_integer and b.is_integer) or a.width <= 8 or a._ir_type is b._ir_type
    if storage_bits(a) != storage_bits(b) or not alike:
        raise TypeError(
            f"a copy doesn't convert {a} to {b}; use dst.store(src.load().to({b})), "
            "or recast_tensor to keep the bits"
        )


def guard_of_each_call(
    trait: CopyTrait, src: Tensor, dst: Tensor, guards: Sequence[Any]
) -> list[Any]:
    """Return a guard for each instruction of a copy: that of its first element."""
    reads, writes = size(trait.layout_src, 1), size(trait.layout_dst, 1)
    calls = size(src) // reads
    if size(src, 0) % reads or size(dst, 0) % writes or size(dst) != calls * writes:
        raise ValueError(
            f"one {type(trait.op).__name__} reads {reads} values and writes {writes}, which "
            f"doesn't fit the first modes of {pretty_str(src.shape)} and {pretty_str(dst.shape)}; "
            "partition both tensors for this atom"
        )
    if calls % len(guards) and len(guards) % calls:
        raise ValueError(f"{len(guards)} predicates can't be shared among {calls} instructions")
    return [guards[call * len(guards) // calls] for call in range(calls)]


def leading_run(tensor: Tensor) -> int:
    """Return the length of the contiguous runs that a tensor's elements come in, in order."""
    domain = coalesce(domain_of(tensor))
    extent, stride = flatten_to_tuple(domain.shape)[0], flatten_to_tuple(domain.stride)[0]
    return extent if same(stride, 1) else 1


def require_runs(trait: CopyTrait, tensor: Tensor, count: int) -> None:
    """Refuse a tensor whose elements don't come in contiguous runs of `count`."""
    if leading_run(tensor) % count:
        raise ValueError(
            f"one {type(trait.op).__name__} moves {count} contiguous elements, but those of "
            f"{tensor} are not; lay the atom's values along the mode of stride 1, or use a "
            "narrower atom"
        )


def run_offsets(trait: CopyTrait, tensor: Tensor, count: int, alignment: int) -> list[Any]:
    """Return where each run of `count` elements starts, if each is contiguous and aligned."""
    require_runs(trait, tensor, count)
    groups = vector_groups(tensor.iterator, tensor.layout, alignment)
    _require_width(trait, tensor, groups, alignment)
    return group_offsets(tensor.layout, [(start,) for start in range(0, size(tensor), count)])


def _require_width(trait: CopyTrait, tensor: Tensor, groups: Sequence[Group], needed: int) -> None:
    found = len(groups[0]) * storage_bits(tensor.element_type) // 8
    if found < needed:
        raise ValueError(
            f"this {type(trait.op).__name__} needs runs of {needed} bytes, each contiguous and "
            f"aligned, but only {found} are known of {tensor}; give the alignment (assumed_align, "
            "mark_compact_shape_dynamic, cute.assume), or lower num_bits_per_copy"
        )


class Side:
    """One tensor of a copy by plain loads and stores, cut into vectors.

    `options` are those of `load_vector` or `store_vector`. No vector crosses a multiple of `span`
    elements.
    """

    def __init__(
        self, tensor: Tensor, span: int, max_bytes: int = MAX_ACCESS_BYTES, **options: Any
    ) -> None:
        self.tensor, self.options = tensor, options
        if tensor.memspace is AddressSpace.rmem:
            max_bytes = 1  # Registers have no vectors; the other side says how elements pack.
        while True:
            self.groups = vector_groups(tensor.iterator, tensor.layout, max_bytes)
            if all(min(group) // span == max(group) // span for group in self.groups):
                break
            max_bytes //= 2
        self.offsets = dict(zip(self.groups, group_offsets(tensor.layout, self.groups)))

    def require_width(self, trait: CopyTrait, needed: int) -> None:
        """Refuse memory whose vectors have fewer than `needed` bytes."""
        if self.tensor.memspace is not AddressSpace.rmem:
            _require_width(trait, self.tensor, self.groups, needed)


def move(src: Side, dst: Side, guards: Sequence[Any]) -> None:
    """Copy the bits of each share of the elements, where its guard holds."""
    target = dst.tensor.iterator
    source = recast_ptr(src.tensor.iterator, src.tensor.iterator.swizzle, target.dtype)
    vector_of = {index: group for group in src.groups for index in group}
    span = len(vector_of) // len(guards)
    shares: list[list[Group]] = [[] for _ in guards]
    for group in dst.groups:
        shares[group[0] // span].append(group)
    batch = _VECTORS_IN_FLIGHT * max(len(src.groups[0]) // len(dst.groups[0]), 1)
    for guard, groups in zip(guards, shares):
        values: dict[int, Numeric] = {}
        with only_if(guard):
            for start in range(0, len(groups), batch):
                written = groups[start : start + batch]
                for index in (index for group in written for index in group):
                    if index not in values:
                        read = vector_of[index]
                        loaded = load_vector(source, src.offsets[read], len(read), **src.options)
                        values.update(zip(read, loaded))
                for group in written:
                    stored = [values[index] for index in group]
                    store_vector(target, dst.offsets[group], stored, **dst.options)
