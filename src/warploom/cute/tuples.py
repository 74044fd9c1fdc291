"""Small functions of nested tuples, coordinates and strides."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..frontend.numeric import is_dynamic, select
from ..frontend.user_op import public_op
from ..layout import ScaledBasis, flatten_to_tuple, get, is_congruent, pretty_str, unflatten
from ..layout import tuples as _tuples

wrap = public_op(_tuples.wrap)


@public_op
def unwrap(x: Any) -> Any:
    """Remove the one-item tuples around a value, so that `((3,),)` gives 3."""
    while isinstance(x, tuple) and len(x) == 1:
        (x,) = x
    return x


@public_op
def tuple_cat(*tuples: Any) -> tuple[Any, ...]:
    """Concatenate tuples. Any other argument counts as a tuple of one item."""
    return tuple([item for each in tuples for item in _tuples.wrap(each)])


@public_op
def transform_apply(*args: Any, f: Callable[..., Any], g: Callable[..., Any]) -> Any:
    """Zip the tuples `args`, call `f` on each group of items, and return `g(*results)`."""
    return g(*[f(*items) for items in zip(*map(_tuples.wrap, args), strict=True)])


@public_op
def filter_tuple(*args: Any, f: Callable[..., Any] | None = None) -> tuple[Any, ...]:
    """Zip the tuples `args`, call `f` on each group of items, and concatenate the results.

    `f` returns a tuple, which is empty to drop an item. It may also be passed last among `args`.
    """
    *tuples, function = args if f is None else (*args, f)
    return tuple(transform_apply(*tuples, f=function, g=tuple_cat))


@public_op
def increment_coord(coord: Any, shape: Any) -> Any:
    """Return the next coordinate, with the first mode fastest. After the last comes the first."""
    if not is_congruent(coord, shape):
        raise ValueError(f"{pretty_str(coord)} is not nested as the shape {pretty_str(shape)} is")
    leaves, carry = [], 1
    for leaf, extent in zip(flatten_to_tuple(coord), flatten_to_tuple(shape)):
        leaf += carry
        wraps = leaf == extent
        if is_dynamic(wraps):
            leaf, carry = select(wraps, 0, leaf), select(wraps, 1, 0)
        else:
            leaf, carry = (0, 1) if wraps else (leaf, 0)
        leaves.append(leaf)
    return unflatten(leaves, coord)


@public_op
def basis_value(e: Any) -> Any:
    """Return the scale of a `ScaledBasis`, and anything else as it is."""
    return e.value if isinstance(e, ScaledBasis) else e


@public_op
def basis_get(basis: Any, t: Any) -> Any:
    """Return the mode of `t` that a `ScaledBasis` names, or all of `t` for an integer `basis`."""
    return get(t, basis.mode) if isinstance(basis, ScaledBasis) else t
