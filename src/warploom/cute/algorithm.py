"""`copy` and `gemm`: an atom applied to whole partitioned tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..frontend.control import ranges
from ..frontend.control.branches import only_if
from ..frontend.user_op import public_op
from ..layout import (
    append_ones,
    group_modes,
    is_static,
    prepend_ones,
    pretty_str,
    product_each,
    rank,
    size,
)
from .atom import CopyAtom, MmaAtom, MmaTrait, check_atom, make_copy_atom
from .loops import for_each_index
from .nvgpu.common import CacheEvictionPriority, CopyUniversalOp
from .ssa import TensorSSA
from .tensor import Tensor


def _in_static_parts(
    tensors: Sequence[Tensor], action: Callable[..., None], unroll: int | None = None
) -> None:
    """Apply an action to the tensors, in a run-time loop if their shapes are not static."""
    if all(is_static(tensor.shape) for tensor in tensors):
        action(*tensors)
        return
    if rank(tensors[0]) > 1 and all(is_static(size(tensor, 0)) for tensor in tensors):
        parts = [group_modes(tensor, 1) for tensor in tensors]
    else:
        parts = [prepend_ones(group_modes(tensor, 0)) for tensor in tensors]
    count = size(parts[0], 1)
    for_each_index(count, lambda at: action(*[part[None, at] for part in parts]), unroll or 1)


def _tensor(role: str, operand: Any) -> Tensor:
    """Operands may come in a list, for the atoms that take several."""
    if isinstance(operand, list | tuple) and len(operand) == 1:
        (operand,) = operand
    if not isinstance(operand, Tensor):
        raise TypeError(f"`{role}` must be one tensor for this atom, not {type(operand).__name__}")
    return operand


def _values(trait: MmaTrait, name: str, operand: Any) -> Any:
    """Return an MMA's operand, having given the trait any scales or metadata that came with it."""
    if not isinstance(operand, list | tuple) or len(operand) != 2:
        return operand
    trait.accompany(name, append_ones(_tensor(name.lower(), operand[1]), 3))
    return operand[0]


@public_op
def copy(
    atom: CopyAtom,
    src: Tensor | Sequence[Tensor],
    dst: Tensor | Sequence[Tensor],
    *,
    pred: Tensor | None = None,
    unroll_factor: int | None = None,
    **kwargs: Any,
) -> None:
    """Copy the tensor `src` to `dst` with a copy atom or a tiled copy.

    Both tensors have the shape (V, Rest...), as `partition_S` and `partition_D` give it. The mode V
    holds the values of a whole number of the atom's instructions.

    - `pred` is a Boolean tensor (V', Rest...), with a predicate for each instruction, for each
      element or for each V. Where it is false nothing is copied, except that `cp.async` writes
      zeros.
    - `unroll_factor` unrolls the loop over a shape that is known only at run time. Static shapes
      are always unrolled in full.
    - The other keywords set fields of the atom for this call, such as a TMA load's `tma_bar_ptr`.
    """
    check_atom(atom, CopyAtom, "make_copy_atom")
    trait = atom._trait.unpack(**kwargs)
    if isinstance(dst, tuple | list) and len(dst) == 2:
        dst, companion = dst
        trait.accompany(companion)

    def issue(source: Tensor, target: Tensor, flags: Tensor | None = None) -> None:
        if size(source) or size(target):
            trait.copy(source, target, [True] if flags is None else _guards(flags, source))

    if not isinstance(pred, Tensor | TensorSSA | None):
        raise TypeError(
            f"`pred` must be a tensor of Booleans, not {type(pred).__name__}; "
            "for one condition, put the copy under an `if`"
        )
    operands = [_tensor("src", src), _tensor("dst", dst)]
    _in_static_parts(operands + ([] if pred is None else [pred]), issue, unroll_factor)


def _guards(pred: Any, src: Tensor) -> Sequence[Any]:
    count, rest = size(pred), size(src) // size(src, 0)
    if count % rest or size(src) % count:
        raise ValueError(
            f"a predicate of shape {pretty_str(pred.shape)} doesn't fit tensors of shape "
            f"{pretty_str(src.shape)}; it needs their later modes, and a first that divides theirs"
        )
    return list(pred) if isinstance(pred, Tensor) else pred.elements


@public_op
def copy_atom_call(
    atom: CopyAtom, src: Tensor, dst: Tensor, *, pred: Tensor | None = None, **kwargs: Any
) -> None:
    """Issue a copy atom as `copy` does, on tensors that have only the mode V."""
    copy(atom, src, dst, pred=pred, **kwargs)


@public_op
def prefetch(atom: CopyAtom, src: Tensor | Sequence[Tensor], **kwargs: Any) -> None:
    """Prefetch into L2 what `copy` would read from the global tensor `src` with this atom."""
    check_atom(atom, CopyAtom, "make_copy_atom")
    _in_static_parts([_tensor("src", src)], atom._trait.unpack(**kwargs).prefetch)


@public_op
def autovec_copy(
    src: Tensor,
    dst: Tensor,
    *,
    l1c_evict_priority: CacheEvictionPriority = CacheEvictionPriority.EVICT_NORMAL,
) -> None:
    """Copy `src` to `dst` by the widest accesses that their layouts and alignments allow.

    The tensors have the same size and element type, and may be in registers, shared memory or
    global memory. `l1c_evict_priority` applies to accesses to global memory.
    """
    dtype = _tensor("src", src).element_type
    copy(make_copy_atom(CopyUniversalOp(), dtype, l1c_evict_priority=l1c_evict_priority), src, dst)


@public_op
def basic_copy(src: Tensor, dst: Tensor) -> None:
    """Copy `src` to `dst` one element at a time, as `dst[i] = src[i]` does."""
    _each_element([src, dst])


@public_op
def basic_copy_if(pred: Tensor, src: Tensor, dst: Tensor) -> None:
    """Copy `src[i]` to `dst[i]` for each index at which `pred[i]` is true."""
    _each_element([src, dst, pred])


def _each_element(tensors: Sequence[Tensor]) -> None:
    if len({size(tensor) for tensor in tensors if is_static(tensor.shape)}) > 1:
        shapes = " and ".join(pretty_str(tensor.shape) for tensor in tensors)
        raise ValueError(f"the tensors of a copy must be of one size, but have shapes {shapes}")
    src, dst, *pred = tensors

    def assign(index: Any) -> None:
        with only_if(pred[0][index] if pred else True):
            dst[index] = src[index]

    counts = [size(tensor) for tensor in tensors if is_static(tensor.shape)]
    if counts:
        for index in range(ranges.check_unrolled(counts[0], "the tensor")):
            assign(index)
    else:
        for_each_index(size(src), assign, 1)


@public_op
def gemm(
    atom: MmaAtom,
    d: Tensor,
    a: Tensor | Sequence[Tensor],
    b: Tensor | Sequence[Tensor],
    c: Tensor,
    **kwargs: Any,
) -> None:
    """Compute D = A B + C with an MMA atom or a tiled MMA. `d` may be the same tensor as `c`.

    The operands are usually fragments from `make_fragment_A`, `make_fragment_B` and
    `make_fragment_C`. With V for a thread's values in one instruction, the shapes of A, B and C are
    one of these:

    - (V, M, K), (V, N, K) and (V, M, N)
    - (V, M), (V, N) and (V, M, N)
    - (M, K), (N, K) and (M, N)
    - (M), (N) and (M, N)
    - (V), (V) and (V)

    A WGMMA or a tcgen05 MMA adds C only if its `Field.ACCUMULATE` is set. A block-scaled or sparse
    operand is a list `[values, scales]` or `[values, metadata]`, in which both tensors have the
    same modes after V. The keywords set fields of the atom for this call.
    """
    check_atom(atom, MmaAtom, "make_tiled_mma")
    trait = atom._trait.unpack(**kwargs)
    a, b = _values(trait, "A", a), _values(trait, "B", b)
    given = [_tensor(role, x) for role, x in zip("dabc", (d, a, b, c))]
    shapes = ", ".join(f"{role} {pretty_str(x.shape)}" for role, x in zip("DABC", given))
    ranks = tuple(map(rank, given))
    if ranks not in ((1, 1, 1, 1), (2, 1, 1, 2), (2, 2, 2, 2), (3, 2, 2, 3), (3, 3, 3, 3)):
        raise ValueError(
            "gemm takes (V,M,K) x (V,N,K) into (V,M,N), or that without K, without V, or with "
            f"only V; but the shapes are {shapes}"
        )
    if not is_static([x.shape for x in given]):
        raise ValueError(f"gemm needs static shapes, not {shapes}; loop over tiles")
    d, a, b, c = (append_ones(prepend_ones(x) if rank(given[0]) == 2 else x, 3) for x in given)
    (_, m, k), (_, n, depth) = product_each(a), product_each(b)
    if k != depth or not product_each(d)[1:] == product_each(c)[1:] == (m, n):
        raise ValueError(
            f"the extents M, N and K of a gemm must agree, but its shapes are {shapes}"
        )
    trait.multiply(d, a, b, c)


@public_op
def mma_atom_call(atom: MmaAtom, d: Tensor, a: Tensor, b: Tensor, c: Tensor, **kwargs: Any) -> None:
    """Issue one instruction of an MMA atom, on tensors that have only the mode V."""
    gemm(atom, d, a, b, c, **kwargs)
