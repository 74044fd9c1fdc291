"""Partitioning a layout among CTAs and threads."""

from __future__ import annotations

from typing import Any

from ..errors import LayoutError
from .compose import compose
from .core import Layout, Viewed, domain_of, offsets, slice_with_offset
from .inverse import right_inverse
from .leaf import Leaf, Tree, equals, settle
from .modes import append, dice
from .shapes import Mode, idx2crd, mode_at, mode_path, product_each, rank, size
from .slicing import slice_
from .tiling import raked_product, zipped_divide
from .tuples import repeat, wrap
from .value import is_static, pretty_str


def local_tile(input: Viewed, tiler: Any, coord: Tree, proj: Tree = None) -> Viewed:
    """Cut `input` into tiles and return the one at `coord`.

    Modes of tiles where `coord` is `None`, or that it leaves out, follow the tile's own modes.
    `proj` first drops the modes of `tiler` and `coord` where it is `None`; `coord` may have
    further modes, such as a batch.
    """
    if proj is not None:
        kept = append(proj, 1, rank(coord)) if rank(coord) > rank(proj) else proj
        tiler, coord = dice(tiler, proj), dice(coord, kept)
    tiles = zipped_divide(input, tiler)
    result: Viewed = slice_(tiles, ((None,) * rank(tiles, 0), _completed(coord, tiles, 1)))
    return result


def local_partition(target: Viewed, tiler: Any, index: Leaf, proj: Tree = 1) -> Viewed:
    """Tile `target` with a layout of threads, and return the elements of thread `index`.

    `proj` first drops the modes of the thread layout where it is `None`.
    """
    threads = dice(tiler if type(tiler) is Layout else Layout(tiler), proj)
    tiles = zipped_divide(target, product_each(threads))
    result: Viewed = slice_(tiles, (threads.get_flat_coord(index), repeat(None, rank(tiles, 1))))
    return result


def _completed(coord: Tree, tiles: Any, mode: int) -> Tree:
    if not isinstance(coord, (tuple, list)):
        return coord
    modes = rank(tiles, mode)
    if len(coord) > modes:
        raise LayoutError(
            f"the coordinate {pretty_str(coord)} has rank {len(coord)}, "
            f"but the tiles have only {modes} modes"
        )
    return append(coord, None, modes)


def make_layout_tv(thr_layout: Layout, val_layout: Layout) -> tuple[tuple[Any, ...], Layout]:
    """Give each thread of `thr_layout` a block of values laid out as `val_layout`.

    Return the shape of the tile that they cover, and the layout from (thread, value) to the
    column-major index in that tile.
    """
    # The threads need not be compact by themselves, if the values fill their gaps.
    is_known = is_static(thr_layout) and is_static(val_layout)
    tile = raked_product(thr_layout, val_layout) if is_known else None
    if tile is None or size(right_inverse(tile)) != size(tile):
        raise LayoutError(
            f"a thread or value layout is static and compact, got {thr_layout} and {val_layout}"
        )
    thread_values = Layout((size(thr_layout), size(val_layout)))
    return product_each(tile), compose(right_inverse(tile), thread_values)


def make_layout_image_mask(lay: Layout, coord: Tree, mode: Mode) -> Leaf:
    """Return a mask with a bit for each offset met by going from `coord` along `mode`.

    For a layout of a cluster it is a multicast mask. `mode` may list several top-level modes.
    """
    layout = domain_of(lay)
    if not isinstance(coord, (tuple, list)):
        coord = wrap(idx2crd(coord, layout.shape))
    line = list(coord)
    for index in mode_path(mode):
        mode_at(tuple(coord), (index,))
        line[index] = None
    modes, start = slice_with_offset(layout, line)
    if not is_static(modes):
        raise LayoutError(f"a mask needs static modes, got {modes}")
    mask = sum(1 << offset for offset in set(offsets(modes)))
    return mask if equals(start, 0) else settle(mask << start)
