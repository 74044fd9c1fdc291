"""The layout algebra under the names of `cute`, where each function takes `loc=` and `ip=`."""

from typing import Any

from .. import ir
from .. import layout as _layout
from ..frontend.numeric import Integer, Written
from ..frontend.user_op import public_op
from ..layout.leaf import divisibility, equals

append = public_op(_layout.append)
append_ones = public_op(_layout.append_ones)
blocked_product = public_op(_layout.blocked_product)
ceil_div = public_op(_layout.ceil_div)
coalesce = public_op(_layout.coalesce)
complement = public_op(_layout.complement)
composition = public_op(_layout.composition)
cosize = public_op(_layout.cosize)
crd2idx = public_op(_layout.crd2idx)
depth = public_op(_layout.depth)
dice = public_op(_layout.dice)
domain_offset = public_op(_layout.domain_offset)
elem_less = public_op(_layout.elem_less)
filter = public_op(_layout.filter)
filter_zeros = public_op(_layout.filter_zeros)
find = public_op(_layout.find)
find_if = public_op(_layout.find_if)
flat_divide = public_op(_layout.flat_divide)
flat_product = public_op(_layout.flat_product)
flatten = public_op(_layout.flatten)
flatten_to_tuple = public_op(_layout.flatten_to_tuple)
front = public_op(_layout.front)
get = public_op(_layout.get)
group_modes = public_op(_layout.group_modes)
has_underscore = public_op(_layout.has_underscore)
idx2crd = public_op(_layout.idx2crd)
is_congruent = public_op(_layout.is_congruent)
is_major = public_op(_layout.is_major)
is_static = public_op(_layout.is_static)
is_weakly_congruent = public_op(_layout.is_weakly_congruent)
leading_dim = public_op(_layout.leading_dim)
left_inverse = public_op(_layout.left_inverse)
local_partition = public_op(_layout.local_partition)
local_tile = public_op(_layout.local_tile)
logical_divide = public_op(_layout.logical_divide)
logical_product = public_op(_layout.logical_product)
make_composed_layout = public_op(_layout.make_composed_layout)
make_identity_layout = public_op(_layout.make_identity_layout)
make_layout_image_mask = public_op(_layout.make_layout_image_mask)
make_layout_like = public_op(_layout.make_layout_like)
make_layout_tv = public_op(_layout.make_layout_tv)
make_ordered_layout = public_op(_layout.make_ordered_layout)
make_swizzle = public_op(_layout.make_swizzle)
max_common_layout = public_op(_layout.max_common_layout)
max_common_vector = public_op(_layout.max_common_vector)
prepend = public_op(_layout.prepend)
prepend_ones = public_op(_layout.prepend_ones)
pretty_str = public_op(_layout.pretty_str)
product = public_op(_layout.product)
product_each = public_op(_layout.product_each)
product_like = public_op(_layout.product_like)
raked_product = public_op(_layout.raked_product)
rank = public_op(_layout.rank)
recast_layout = public_op(_layout.recast_layout)
repeat = public_op(_layout.repeat)
repeat_as_tuple = public_op(_layout.repeat_as_tuple)
repeat_like = public_op(_layout.repeat_like)
right_inverse = public_op(_layout.right_inverse)
round_up = public_op(_layout.round_up)
select = public_op(_layout.select)
shape = public_op(_layout.shape)
shape_div = public_op(_layout.shape_div)
size = public_op(_layout.size)
slice_ = public_op(_layout.slice_)
slice_and_offset = public_op(_layout.slice_and_offset)
tile_to_shape = public_op(_layout.tile_to_shape)
tiled_divide = public_op(_layout.tiled_divide)
tiled_product = public_op(_layout.tiled_product)
transform_leaf = public_op(_layout.transform_leaf)
unflatten = public_op(_layout.unflatten)
zipped_divide = public_op(_layout.zipped_divide)
zipped_product = public_op(_layout.zipped_product)


@public_op
def make_layout(shape: Any, *, stride: Any = None) -> _layout.Layout:
    """Return the layout `shape:stride`. The default stride is compact and column-major.

    The shape and the stride are integers or tuples that are nested alike. In a traced function, an
    integer that is written as `Int32(6)` is treated as a run-time value.
    """
    return _layout.make_layout(_as_written(shape), stride=_as_written(stride))


@public_op
def get_divisibility(x: Any) -> int:
    """Return the divisor that is known, while compiling, of the integer `x`."""
    return divisibility(x)


@public_op
def nullspace(layout: _layout.Layout) -> _layout.Layout:
    """Return the layout of the indices that `layout` maps to 0 by its strides of 0."""
    if not isinstance(layout, _layout.Layout):
        raise TypeError(f"nullspace takes a Layout, not {type(layout).__name__}")
    trees = layout.shape, _layout.make_layout(layout.shape).stride, layout.stride
    leaves = zip(*map(_layout.flatten_to_tuple, trees))
    modes = [(extent, step) for extent, step, stride in leaves if equals(stride, 0)] or [(1, 0)]
    return _layout.Layout(*modes[0]) if len(modes) == 1 else _layout.Layout(*zip(*modes))


@public_op
def get_nonswizzle_portion(layout: Any) -> Any:
    """Return the `outer` layout of a composed layout, or a plain layout as it is."""
    if not isinstance(layout, _layout.Layout | _layout.ComposedLayout):
        raise TypeError(f"expected a Layout or a ComposedLayout, not {type(layout).__name__}")
    return layout if isinstance(layout, _layout.Layout) else layout.outer


@public_op
def get_swizzle_portion(layout: Any) -> _layout.Swizzle:
    """Return a layout's swizzle, or the identity swizzle S<0,4,3> if it has none."""
    inner = None if get_nonswizzle_portion(layout) is layout else layout.inner
    return inner if isinstance(inner, _layout.Swizzle) else _layout.Swizzle(0, 4, 3)


def _as_written(tree: Any) -> Any:
    if isinstance(tree, tuple | list):
        return tuple(map(_as_written, tree))
    if not (isinstance(tree, Integer) and isinstance(tree.ir, Written) and ir.active()):
        return tree
    hidden = ir.Variable(tree.ir.type, "leaf")
    ir.Assign(hidden)(tree.ir)
    return type(tree).wrap(ir.Read(hidden)())
