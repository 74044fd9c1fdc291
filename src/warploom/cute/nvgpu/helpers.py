"""TMA atoms that load the operands of a tiled MMA, and store its result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...frontend.numeric import Numeric
from ...frontend.user_op import public_op
from ...layout import Layout, composition, product_each, rank, size
from ..tensor import Tensor
from ..tiled_mma import TiledMma
from .cpasync.helpers import TmaInfo, make_atom_for_tile
from .cpasync.im2col import make_im2col_atom_for_tile
from .cpasync.tensor_copy import TmaCopyOp, TmaLoadOp


def _tile_of(
    operand: str, smem_layout: Any, mma_tiler_mnk: Any, tiled_mma: TiledMma
) -> Callable[[Layout], Layout]:
    """The shared layout is that of the tile (MN, K), or of the MMA's partition (V, MN, K) of it."""
    tiler = tiled_mma._of_operand(operand, mma_tiler_mnk)

    def cut(layout: Layout) -> Layout:
        tile = composition(layout, tiler)
        if rank(smem_layout) < 3 or product_each(smem_layout)[:2] == product_each(tiler):
            return tile
        partition: Layout = tiled_mma._partition(operand, tile, (0, 0, 0, 0))
        return partition

    return cut


def _multicast_ctas(op: TmaLoadOp, cluster_shape_vmnk: Any, mode: int) -> int:
    """Return how many CTAs of the cluster need the same tile."""
    if not isinstance(op, TmaLoadOp):
        raise TypeError(f"an MMA's operand is loaded by a G2S operation, not by {op!r}")
    if not op._is_multicast:
        return 1
    op._require(
        cluster_shape_vmnk is not None and rank(cluster_shape_vmnk) == 4,
        f"a multicast needs cluster_shape_vmnk, with four modes, not {cluster_shape_vmnk}",
    )
    return int(size(cluster_shape_vmnk, mode))


@public_op
def make_tiled_tma_atom_A(
    op: TmaLoadOp,
    gmem_tensor: Tensor,
    smem_layout: Any,
    mma_tiler_mnk: Any,
    tiled_mma: TiledMma,
    cluster_shape_vmnk: Any = None,
    *,
    internal_type: type[Numeric] | None = None,
) -> TmaInfo:
    """Return the TMA atom that loads tiles of an MMA's operand A, and its coordinate tensor.

    Call it in host code. The result is a `TmaInfo`, as from `cpasync.make_tiled_tma_atom`.

    - `op` is a `CopyBulkTensorTileG2SOp` or a `CopyBulkTensorTileG2SMulticastOp`.
    - `gmem_tensor` is A, with the modes (M, K, ...).
    - `smem_layout` is (M, K), or (V, M, K) as partitioned for `tiled_mma`. It may have a last mode
      of stages.
    - `mma_tiler_mnk` is the tile. Each CTA of a 2-CTA MMA loads its own half of the rows.
    - `cluster_shape_vmnk` is needed for a multicast, which the CTAs along N share.
    - `internal_type` is as for `make_tiled_tma_atom`.
    """
    tile_of = _tile_of("A", smem_layout, mma_tiler_mnk, tiled_mma)
    ctas = _multicast_ctas(op, cluster_shape_vmnk, 2)
    return make_atom_for_tile(op, gmem_tensor, smem_layout, tile_of, ctas, internal_type)


@public_op
def make_tiled_tma_atom_B(
    op: TmaLoadOp,
    gmem_tensor: Tensor,
    smem_layout: Any,
    mma_tiler_mnk: Any,
    tiled_mma: TiledMma,
    cluster_shape_vmnk: Any = None,
    *,
    internal_type: type[Numeric] | None = None,
) -> TmaInfo:
    """Return the TMA atom that loads tiles of an MMA's operand B, and its coordinate tensor.

    It is as `make_tiled_tma_atom_A`, but `gmem_tensor` is (N, K, ...), and the CTAs along M share a
    multicast.
    """
    tile_of = _tile_of("B", smem_layout, mma_tiler_mnk, tiled_mma)
    ctas = _multicast_ctas(op, cluster_shape_vmnk, 1)
    return make_atom_for_tile(op, gmem_tensor, smem_layout, tile_of, ctas, internal_type)


@public_op
def make_tiled_tma_atom_C(
    op: TmaCopyOp,
    gmem_tensor: Tensor,
    smem_layout: Any,
    mma_tiler_mnk: Any,
    tiled_mma: TiledMma,
    *,
    internal_type: type[Numeric] | None = None,
) -> TmaInfo:
    """Return the TMA atom that stores or reduces tiles into C, and its coordinate tensor.

    It is as `make_tiled_tma_atom_A`, but `op` is an S2G operation and `gmem_tensor` is (M, N, ...).
    """
    if isinstance(op, TmaLoadOp):
        raise TypeError(f"an MMA's result is stored by an S2G operation, not by {op!r}")
    tile_of = _tile_of("C", smem_layout, mma_tiler_mnk, tiled_mma)
    return make_atom_for_tile(op, gmem_tensor, smem_layout, tile_of, 1, internal_type)


@public_op
def make_im2col_tma_atom_A(
    op: TmaLoadOp,
    gmem_tensor: Tensor,
    smem_layout: Any,
    mma_tiler_mnk: Any,
    tiled_mma: TiledMma,
    filter_trs: tuple[Any, ...],
    upper_padding_dhw: tuple[Any, ...],
    lower_padding_dhw: tuple[Any, ...],
    stride_dhw: tuple[Any, ...],
    dilation_dhw: tuple[Any, ...],
    cluster_shape_vmnk: Any = None,
    *,
    internal_type: type[Numeric] | None = None,
) -> TmaInfo:
    """Return the TMA atom that loads a convolution's input as a GEMM's A, and its coordinates.

    `gmem_tensor` is ((W, H, D, N), C), or that without D, or without H and D. The filter's size,
    the paddings, the stride and the dilation are each in the order (D, H, W), with the same modes
    left out. `op` is an im2col load, and the other arguments are as for `make_tiled_tma_atom_A`.

    The coordinates are (M, (C, S, R, T)), where M counts the output's pixels with W fastest. A
    tile's K lies within the channels: tile them by `(K,)`. Padding, and whatever is past the end,
    is read as zero.
    """
    tile_of = _tile_of("A", smem_layout, mma_tiler_mnk, tiled_mma)
    ctas = _multicast_ctas(op, cluster_shape_vmnk, 2)
    convolution = (filter_trs, upper_padding_dhw, lower_padding_dhw, stride_dhw, dilation_dhw)
    return make_im2col_atom_for_tile(
        op, gmem_tensor, smem_layout, tile_of, convolution, ctas, internal_type
    )
