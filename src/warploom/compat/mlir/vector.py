"""The `vector` dialect, on flat vectors."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from ...cute import TensorSSA, make_rmem_tensor, recast_tensor
from ...frontend.user_op import public_op
from .ir import VectorType

__all__ = ["bitcast", "broadcast", "extract", "from_elements", "insert"]


def _index(dynamic_position: Sequence[Any], static_position: Sequence[int]) -> Any:
    position = dynamic_position or static_position
    if len(position) != 1:
        raise ValueError(f"a vector has one mode, so {list(position)} is no position in it")
    return position[0]


@public_op
def extract(
    source: TensorSSA, dynamic_position: Sequence[Any] = (), static_position: Sequence[int] = ()
) -> Any:
    """Return one element."""
    return source[_index(dynamic_position, static_position)]


@public_op
def insert(
    value_to_store: Any,
    dest: TensorSSA,
    dynamic_position: Sequence[Any] = (),
    static_position: Sequence[int] = (),
) -> TensorSSA:
    """Return a vector with one element replaced."""
    registers = make_rmem_tensor(dest.shape, dest.dtype)
    registers.store(dest)
    registers[_index(dynamic_position, static_position)] = value_to_store
    return registers.load()


@public_op
def from_elements(dest: VectorType, elements: Sequence[Any]) -> TensorSSA:
    """Return the vector of some numbers."""
    if len(elements) != prod(dest.shape):
        raise ValueError(f"a vector of shape {dest.shape} can't be made of {len(elements)} numbers")
    dtype = dest.element_type
    return TensorSSA([dtype(element) for element in elements], (len(elements),), dtype)


@public_op
def broadcast(vector: VectorType, source: Any) -> TensorSSA:
    """Return the vector in which every element is one number."""
    return from_elements(vector, [source] * prod(vector.shape))


@public_op
def bitcast(result: VectorType, source: TensorSSA) -> TensorSSA:
    """Return the same bits as a vector of another type."""
    size = len(source.elements)
    if size * source.dtype.width != prod(result.shape) * result.element_type.width:
        raise TypeError(f"{size} values of {source.dtype} are not the size of {result}")
    registers = make_rmem_tensor((size,), source.dtype)
    registers.store(source)
    return recast_tensor(registers, result.element_type).load()
