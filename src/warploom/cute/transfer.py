"""What the copy instructions share: checking their operands, and moving vectors under guards."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .. import ir
from ..frontend.control.branches import only_if
from ..frontend.control.ranges import check_unrolled
from ..frontend.numeric import Numeric, Uint64, to_ir
from ..layout import coalesce, flatten_to_tuple, pretty_str, product_each, same, size
from ..layout.core import domain_of
from .access import MAX_ACCESS_BYTES, Group, group_offsets, load_vector, store_vector, vector_groups
from .atom import CopyOp, CopyTrait
from .pointer import Pointer
from .storage import AddressSpace, storage_bits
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
    if a.width != b.width or not alike:
        raise TypeError(
            f"a copy doesn't convert {a} to {b}; use dst.store(src.load().to({b})), "
            "or recast_tensor to keep the bits"
        )


def _first_extent(tensor: Tensor) -> int:
    """Return the size of the first mode that has more than one element, where the values lie."""
    return next((extent for extent in product_each(tensor) if extent > 1), 1)


def guard_of_each_call(
    trait: CopyTrait, src: Tensor, dst: Tensor, guards: Sequence[Any]
) -> list[Any]:
    """Return a guard for each instruction of a copy: that of its first element."""
    reads, writes = size(trait.layout_src, 1), size(trait.layout_dst, 1)
    calls = size(src) // reads
    if _first_extent(src) % reads or _first_extent(dst) % writes or size(dst) != calls * writes:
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


class Vectors:
    """A tensor that plain loads or stores reach, cut into shares of `span` elements.

    Each share is cut into the widest vectors that it has. `options` are those of `load_vector`
    or `store_vector`.
    """

    def __init__(
        self, tensor: Tensor, span: int, max_bytes: int = MAX_ACCESS_BYTES, **options: Any
    ) -> None:
        check_unrolled(size(tensor), "the tensor")
        self.tensor, self._span, self._options = tensor, span, options
        while True:
            groups = vector_groups(tensor.iterator, tensor.layout, max_bytes)
            if all(min(group) // span == max(group) // span for group in groups):
                break
            max_bytes //= 2
        self.offsets = dict(zip(groups, group_offsets(tensor.layout, groups)))
        self.shares: list[list[Group]] = [[] for _ in range(size(tensor) // span)]
        for group in groups:
            self.shares[group[0] // span].append(group)

    def require_width(self, trait: CopyTrait, needed: int) -> None:
        """Refuse vectors of fewer than `needed` bytes."""
        _require_width(trait, self.tensor, self.shares[0], needed)

    def load(self, group: Group) -> dict[int, Numeric]:
        """Return the elements of a vector, by their indices."""
        pointer, offset = self.tensor.iterator, self.offsets[group]
        return dict(zip(group, load_vector(pointer, offset, len(group), **self._options)))

    def store(self, group: Group, values: Mapping[int, Numeric]) -> None:
        """Write the bits of a vector, whose elements are among `values`."""
        pointer = self.tensor.iterator
        same_bits = [values[index].bitcast(pointer.dtype) for index in group]
        store_vector(pointer, self.offsets[group], same_bits, **self._options)

    def load_share(self, share: int) -> list[Numeric]:
        """Return the elements of a share, in order."""
        found = {i: value for group in self.shares[share] for i, value in self.load(group).items()}
        return [found[index] for index in sorted(found)]

    def store_share(self, share: int, values: Sequence[Numeric]) -> None:
        """Write the elements of a share, given in order."""
        by_index = dict(enumerate(values, share * self._span))
        for group in self.shares[share]:
            self.store(group, by_index)


def move(src: Vectors, dst: Vectors, guards: Sequence[Any]) -> None:
    """Copy each share of the elements, where its guard holds."""
    vector_of = {index: group for group in src.offsets for index in group}
    batch = _VECTORS_IN_FLIGHT * max(len(dst.offsets) // len(src.offsets), 1)
    for guard, groups in zip(guards, dst.shares):
        values: dict[int, Numeric] = {}
        with only_if(guard):
            for start in range(0, len(groups), batch):
                written = groups[start : start + batch]
                for index in (index for group in written for index in group):
                    if index not in values:
                        values |= src.load(vector_of[index])
                for group in written:
                    dst.store(group, values)
