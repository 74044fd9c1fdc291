"""Picking, regrouping and adding modes. Each function takes a tuple, a layout or a tensor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..errors import LayoutError
from .coordinates import evaluate
from .core import Layout, Viewed, has_layout, raw_layout, relayout, relocate
from .leaf import Tree
from .shapes import Mode, mode_at, mode_path
from .tuples import keep_modes, leaves, normalize, wrap
from .value import pretty_str

_UNIT = raw_layout(1, 0)


def _rearrange(x: Any, operation: Callable[..., Tree], *args: Any) -> Any:
    """Apply an operation on trees to a tree, or to both the shape and the stride of a layout."""
    if has_layout(x):
        return relayout(x, _on_both, operation, args)
    return operation(normalize(x), *args)


def _on_both(layout: Layout, operation: Callable[..., Tree], args: tuple[Any, ...]) -> Layout:
    return raw_layout(operation(layout.shape, *args), operation(layout.stride, *args))


def concat(*layouts: Layout) -> Layout:
    """Return the layout whose modes are `layouts`."""
    for layout in layouts:
        if type(layout) is not Layout:
            raise LayoutError(f"only plain layouts can be modes, got {pretty_str(layout)}")
    return raw_layout(tuple([x.shape for x in layouts]), tuple([x.stride for x in layouts]))


def split(layout: Layout) -> list[Layout]:
    """Return the modes of a layout."""
    if type(layout.shape) is not tuple:
        return [layout]
    return list(map(raw_layout, layout.shape, layout.stride))


def get(input: Any, mode: Mode) -> Any:
    """Return the mode at a path: `mode=[1, 0]` is mode 0 of mode 1."""
    return _rearrange(input, mode_at, mode_path(mode))


def select(input: Any, mode: Mode) -> Any:
    """Return the listed top-level modes, in the order given."""
    return _rearrange(input, _select, mode_path(mode))


def _select(x: Tree, indices: Sequence[int]) -> Tree:
    return tuple([mode_at(x, (index,)) for index in indices])


def front(input: Any) -> Any:
    """Return the first leaf."""
    return _rearrange(input, _front)


def _front(x: Tree) -> Tree:
    while type(x) is tuple:
        x = mode_at(x, (0,))
    return x


def flatten(a: Any) -> Any:
    """Remove the nesting. A leaf stays a leaf."""
    return _rearrange(a, _flatten)


def _flatten(x: Tree) -> Tree:
    return tuple(leaves(x)) if type(x) is tuple else x


def group_modes(input: Any, begin: int, end: int | None = None) -> Any:
    """Nest the modes `[begin:end]` into one. A negative index counts from the end."""
    return _rearrange(input, _group, mode_path((begin,) if end is None else (begin, end)))


def _group(x: Tree, bounds: Sequence[int]) -> Tree:
    modes = wrap(x)
    begin, end = (at + len(modes) if at < 0 else at for at in (*bounds, len(modes))[:2])
    if not 0 <= begin <= end <= len(modes):
        raise LayoutError(
            f"cannot group modes {begin} to {end} of {pretty_str(x)}, which has rank {len(modes)}"
        )
    return (*modes[:begin], modes[begin:end], *modes[end:])


def dice(src: Any, dicer: Tree) -> Any:
    """Keep the modes where `dicer` is not `None`."""
    return _rearrange(src, keep_modes, dicer, False)


def domain_offset(coord: Tree, tensor: Viewed) -> Viewed:
    """Return a view of a tensor or a composed layout that starts at `coord`."""
    if type(tensor) is Layout:
        raise LayoutError(f"the plain layout {tensor} can't hold an offset; use crd2idx to get it")
    return relocate(tensor, _shifted, coord)


def _shifted(layout: Layout, coord: Tree) -> tuple[Layout, Tree]:
    return layout, evaluate(coord, layout.shape, layout.stride)


def append(input: Any, elem: Any, up_to_rank: int | None = None) -> Any:
    """Add `elem` as a last mode: once, or until the rank is `up_to_rank`."""
    return _extend(input, elem, up_to_rank, True)


def prepend(input: Any, elem: Any, up_to_rank: int | None = None) -> Any:
    """Add `elem` as a first mode: once, or until the rank is `up_to_rank`."""
    return _extend(input, elem, up_to_rank, False)


def append_ones(t: Any, up_to_rank: int | None = None) -> Any:
    """Append modes of extent 1."""
    return append(t, _UNIT if has_layout(t) else 1, up_to_rank)


def prepend_ones(t: Any, up_to_rank: int | None = None) -> Any:
    """Prepend modes of extent 1."""
    return prepend(t, _UNIT if has_layout(t) else 1, up_to_rank)


def _extend(x: Any, elem: Any, rank: int | None, at_end: bool) -> Any:
    if not has_layout(x):
        return _pad(normalize(x), normalize(elem), rank, at_end)
    mode = elem if type(elem) is Layout else Layout(elem)
    return relayout(x, _pad_layout, mode, rank, at_end)


def _pad_layout(layout: Layout, mode: Layout, rank: int | None, at_end: bool) -> Layout:
    return raw_layout(
        _pad(layout.shape, mode.shape, rank, at_end), _pad(layout.stride, mode.stride, rank, at_end)
    )


def _pad(x: Tree, elem: Tree, rank: int | None, at_end: bool) -> Tree:
    modes = wrap(x)
    count = 1 if rank is None else rank - len(modes)
    if count < 0:
        raise LayoutError(f"{pretty_str(x)} already has more than {rank} modes")
    if count == 0:
        return x
    return modes + (elem,) * count if at_end else (elem,) * count + modes
