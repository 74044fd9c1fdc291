"""Functions that make and combine `Vector`s."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from typing import Any

from .cute import TensorSSA, ssa
from .cute.raw import Vector, full, full_like
from .frontend.numeric import Boolean, Int32, Scalar
from .frontend.user_op import public_op

__all__ = ["Vector", "broadcast_to", "create_mask", "full", "full_like", "outerproduct", "where"]


@public_op
def broadcast_to(value: Vector | Scalar, shape: Any) -> Vector:
    """Repeat a number or a vector over a shape, whose last modes are matched with the vector's."""
    source = Vector(value if isinstance(value, TensorSSA) else [value])
    extents = tuple(shape) if isinstance(shape, Sequence) else (shape,)
    padded = (1,) * (len(extents) - len(source.shape)) + source.shape
    return Vector(Vector(source, padded).broadcast_to(extents), extents)


@public_op
def create_mask(shape: Sequence[int], bounds: Sequence[Scalar]) -> Vector:
    """Return the Booleans that are true where each index is below its mode's bound."""
    if len(bounds) != len(shape):
        raise ValueError(f"a mask of the shape {shape} has {len(shape)} bounds, not {len(bounds)}")
    modes = [[Int32(bound) > at for at in range(extent)] for extent, bound in zip(shape, bounds)]
    flags = [ssa.all_(Vector(each, dtype=Boolean)) for each in product(*reversed(modes))]
    return Vector(flags, shape)


@public_op
def outerproduct(a: Vector, b: Vector, acc: Vector | None = None) -> Any:
    """Return the matrix of each element of `a` times each of `b`, plus `acc` if it is given."""
    if len(a.shape) != 1 or len(b.shape) != 1:
        raise ValueError(f"an outer product takes one mode each, not {a.shape} and {b.shape}")
    products = Vector([x * y for y in b for x in a], (len(a), len(b)))
    return products if acc is None else products + acc


@public_op
def where(cond: Any, x: Any, y: Any) -> Any:
    """Return `x` where `cond` holds and `y` elsewhere. Each is a Vector or a number."""
    return ssa.where(cond, x, y)
