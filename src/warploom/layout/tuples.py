"""Nested tuples: walking, building and searching them. Nothing here knows of layouts."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ..errors import LayoutError
from .leaf import Leaf, Tree, as_leaf, as_size, equals, is_integer, mul
from .value import pretty_str, same

Position = int | tuple[int, ...]


def normalize(x: Tree) -> Tree:
    """Turn lists into tuples and constants into plain ints. Other leaves stay as they are."""
    if type(x) is int or x is None:
        return x
    if isinstance(x, (tuple, list)):
        return tuple([item if type(item) is int else normalize(item) for item in x])
    return as_leaf(x) if is_integer(x) else x


def wrap(x: Tree) -> tuple[Any, ...]:
    """Return the modes of a normalised tree. A leaf is its own only mode."""
    return x if type(x) is tuple else (x,)


def leaves(x: Tree) -> list[Any]:
    """Return the leaves of a normalised tree, from left to right."""
    if type(x) is not tuple:
        return [x]
    found: list[Any] = []
    for item in x:
        if type(item) is tuple:
            found += leaves(item)
        else:
            found.append(item)
    return found


def leaf_product(x: Tree) -> Leaf:
    """Multiply the leaves of a normalised tree. The static ones cost one multiplication in all."""
    if type(x) is not tuple:
        return x
    static, dynamic = 1, 1
    for leaf in leaves(x):
        if type(leaf) is int:
            static *= leaf
        else:
            dynamic = mul(dynamic, leaf)
    return as_size(mul(dynamic, static))


def matching_modes(guide: Any, x: Tree, what: str) -> tuple[Any, ...]:
    """Return the modes of `x`, which must be as many as those of the tuple `guide`."""
    modes = wrap(x)
    if len(modes) != len(guide):
        raise LayoutError(
            f"the {what} {pretty_str(guide)} has rank {len(guide)}, "
            f"but {pretty_str(x)} has rank {len(modes)}"
        )
    return modes


def nest_like(items: Iterator[Any], profile: Tree) -> Tree:
    """Take one item for each leaf of a normalised `profile`, and nest them as it is nested."""
    if type(profile) is not tuple:
        return next(items)
    return tuple([nest_like(items, mode) for mode in profile])


def flatten_to_tuple(a: Tree) -> tuple[Any, ...]:
    """Return the leaves of `a` as a tuple, even if `a` is itself a leaf."""
    return tuple(leaves(normalize(a)))


def unflatten(sequence: Iterable[Any], profile: Tree) -> Tree:
    """Nest the items of `sequence` as the leaves of `profile` are nested."""
    items, profile = normalize(tuple(sequence)), normalize(profile)
    if len(items) != len(leaves(profile)):
        raise LayoutError(
            f"cannot nest {len(items)} items like {pretty_str(profile)}, "
            f"which has {len(leaves(profile))} leaves"
        )
    return nest_like(iter(items), profile)


def transform_leaf(f: Callable[..., Any], *args: Tree) -> Tree:
    """Call `f` at each leaf of the first tree, with what the other trees have in that place."""
    first = args[0]
    if not isinstance(first, (tuple, list)):
        return f(*args)
    others = [matching_modes(first, normalize(other), "tuple") for other in args[1:]]
    return tuple([transform_leaf(f, *modes) for modes in zip(first, *others)])


def repeat_as_tuple(x: Any, n: int) -> tuple[Any, ...]:
    """Return a tuple of `n` times `x`."""
    count = as_leaf(n)
    if type(count) is not int or count < 0:
        raise LayoutError(f"cannot repeat {pretty_str(n)} times: the count is static and not < 0")
    return (normalize(x),) * count


def repeat(x: Any, n: int) -> Tree:
    """Return a tuple of `n` times `x`, or `x` itself if `n` is 1."""
    repeated = repeat_as_tuple(x, n)
    return repeated[0] if len(repeated) == 1 else repeated


def has_underscore(a: Tree) -> bool:
    """Whether a coordinate has a `None`, and so slices."""
    if isinstance(a, (tuple, list)):
        for item in a:
            if item is None or (type(item) is not int and has_underscore(item)):
                return True
    return a is None


def keep_modes(x: Tree, guide: Tree, at_none: bool) -> Tree:
    """Gather the modes of `x` where `guide` is `None` (a slice), or where it is not (a dice)."""
    if not isinstance(guide, (tuple, list)):
        return x if (guide is None) is at_none else ()
    kept: list[Tree] = []
    for mark, mode in zip(guide, matching_modes(guide, x, "coordinate")):
        if isinstance(mark, (tuple, list)):
            kept += keep_modes(mode, mark, at_none)
        elif (mark is None) is at_none:
            kept.append(mode)
    return tuple(kept)


def _positions(x: Tree, path: tuple[int, ...] = ()) -> Iterator[tuple[Any, Position]]:
    for index, mode in enumerate(wrap(x)):
        if type(mode) is tuple:
            yield from _positions(mode, (*path, index))
        else:
            yield mode, (*path, index) if path else index


def find_if(
    t: Tree, pred_fn: Callable[[Any, Position], bool], hierarchical: bool = True
) -> Position | None:
    """Return the position of the first leaf for which `pred_fn(leaf, position)` holds, or `None`.

    A position is an index, or a tuple of indices for a nested leaf. Without `hierarchical`, the
    top-level modes are tested whole.
    """
    tree = normalize(t)
    modes = _positions(tree) if hierarchical else ((x, at) for at, x in enumerate(wrap(tree)))
    return next((at for mode, at in modes if pred_fn(mode, at)), None)


def find(t: Tree, x: Any, hierarchical: bool = True) -> Position | None:
    """Return the position of the first leaf that is known to equal `x`, or `None`."""
    wanted = normalize(x)
    return find_if(t, lambda leaf, _: same(leaf, wanted), hierarchical)


def leading_dim(shape: Tree, stride: Tree) -> Position | None:
    """Return the position of the first mode of stride 1 whose extent is not 1, or `None`."""
    leads = transform_leaf(
        lambda extent, step: equals(step, 1) and not equals(extent, 1),
        normalize(shape),
        normalize(stride),
    )
    return find(leads, 1)
