"""Copies of whole tiles, which partition themselves: by TMA, or from shared memory to TMEM."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..cute.algebra import filter_zeros
from ..cute.algorithm import copy
from ..cute.atom import CopyAtom
from ..cute.nvgpu.cpasync.helpers import distinct_boxes
from ..cute.nvgpu.cpasync.multicast import MulticastGroup, multicast
from ..cute.nvgpu.cpasync.tensor_copy import TmaCopyOp, TmaLoadOp
from ..cute.nvgpu.tcgen05.s2t import S2tOp, make_s2t_copy
from ..cute.tensor import Tensor
from ..frontend.user_op import public_op

_MULTICAST_KEYS = ("cluster_shape", "multicast_dim", "use_2cta_mma_inst")


@public_op
def block_copy(
    tiled_copy: CopyAtom,
    src: Tensor,
    dst: Tensor,
    *,
    tma_multicast: Mapping[str, Any] | None = None,
    **kwargs: Any,
) -> None:
    """Copy tiles that have not been partitioned. The other keywords are those of `cute.copy`.

    For a TMA atom both tensors are (Tile, Rest...); use `group_modes`. For the atom of a tcgen05
    Cp operation they are the shared tensor and the one in TMEM.

    With `tma_multicast`, CTAs that need the same tile each load a part of it for all, and so all
    must make the call. The atom is a plain load's. The keys are `cluster_shape`, which is (M, N);
    `multicast_dim`, the coordinate "M" or "N" that those CTAs have in common; and optionally
    `use_2cta_mma_inst`, with which the two CTAs of a pair need different tiles.
    """
    if not isinstance(tiled_copy, CopyAtom):
        raise TypeError(f"block_copy takes a copy atom, not {type(tiled_copy).__name__}")
    op = tiled_copy.op
    if tma_multicast is not None and not isinstance(op, TmaLoadOp):
        raise ValueError(f"tma_multicast is for TMA loads, not for a {type(op).__name__}")
    if isinstance(op, TmaLoadOp):
        group = MulticastGroup() if tma_multicast is None else _group(tma_multicast)
        if group.size > 1:
            multicast(tiled_copy, group, src, dst, **kwargs)
        else:
            dst, src = distinct_boxes(tiled_copy, dst, src)
            copy(tiled_copy, src, dst, **kwargs)
    elif isinstance(op, TmaCopyOp):
        copy(tiled_copy, *distinct_boxes(tiled_copy, src, dst), **kwargs)
    elif isinstance(op, S2tOp):
        src, dst = filter_zeros(src), filter_zeros(dst)
        tiled = make_s2t_copy(tiled_copy, dst)
        own = tiled.get_slice(0)
        copy(tiled, own.partition_S(src), own.partition_D(dst), **kwargs)
    else:
        raise NotImplementedError(
            f"block_copy takes TMA atoms and those of tcgen05's Cp operations, not a "
            f"{type(op).__name__}; partition the tensors, and use cute.copy"
        )


def _group(options: Mapping[str, Any]) -> MulticastGroup:
    """Return the CTAs that `tma_multicast` describes."""
    keys = set(options) if isinstance(options, Mapping) else set()
    if not set(_MULTICAST_KEYS[:2]) <= keys <= set(_MULTICAST_KEYS):
        raise ValueError(
            "tma_multicast is a dict with the keys cluster_shape, multicast_dim and optionally "
            f"use_2cta_mma_inst, not {options!r}"
        )
    shape, shared, paired = map(options.get, _MULTICAST_KEYS)
    if not isinstance(shape, tuple | list) or [type(x) for x in shape] != [int, int]:
        raise ValueError(f"cluster_shape must be two Python ints (M, N), not {shape!r}")
    (m, n), pair = shape, 2 if paired else 1
    if min(m, n) < 1 or m * n > 16:
        raise ValueError(f"a cluster has 1 to 16 CTAs, but cluster_shape is {shape}")
    if m % pair:
        raise ValueError(f"use_2cta_mma_inst needs an even M, but cluster_shape is {shape}")
    if shared not in ("M", "N"):
        raise ValueError(f'multicast_dim must be "M" or "N", not {shared!r}')
    return MulticastGroup(n, m) if shared == "M" else MulticastGroup(m // pair, pair)
