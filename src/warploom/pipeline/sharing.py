"""Which CTAs of a cluster share a pipeline's stages, by multicast or by a 2-CTA MMA."""

from __future__ import annotations

from itertools import product
from typing import Any

from ..cute import arch
from ..frontend.numeric import Int32, Scalar
from ..layout import Layout, is_static, make_layout, rank, size

_V, _M, _N = range(3)


class Sharing:
    """A CTA's place in a cluster whose layout has the modes V, M, N and K.

    The `cta_group` CTAs along V share one tcgen05 MMA, which the first of them issues. `count`
    such groups, with this one, exchange multicast copies. A mask has a bit for each rank.
    """

    def __init__(self, cluster: Layout | None, mcast_mode_mn: tuple[int, int] = (1, 1)) -> None:
        cluster = make_layout((1, 1, 1, 1)) if cluster is None else cluster
        if rank(cluster) != 4 or not is_static(cluster):
            raise ValueError(f"cta_layout_vmnk must be static and have four modes, not {cluster}")
        self.ctas: int = size(cluster)
        launched = arch.cluster_size()
        if self.ctas > 1 and launched.static_value not in (None, self.ctas):
            raise ValueError(
                f"cta_layout_vmnk {cluster} has {self.ctas} CTAs, but the kernel is "
                f"launched with {launched.static_value} in a cluster"
            )
        self._cluster = cluster
        self._same_m, self._same_n = map(bool, mcast_mode_mn)
        self.cta_group, m, n = (size(cluster, mode=[mode]) for mode in (_V, _M, _N))
        if self.cta_group > 2 or (self.cta_group == 2 and cluster((1, 0, 0, 0)) != 1):
            raise ValueError(
                f"the first mode of cta_layout_vmnk is one CTA, or two neighbours; not {cluster}"
            )
        self.count: int = 1 + (n - 1 if self._same_m else 0) + (m - 1 if self._same_n else 0)

    @property
    def is_leader(self) -> Any:
        """Whether this CTA issues its group's MMAs."""
        return self.cta_group == 1 or arch.block_idx_in_cluster() % 2 == 0

    @property
    def leader(self) -> Scalar:
        """The rank of the CTA that issues this one's MMAs, or None if it has no partner."""
        return None if self.cta_group == 1 else arch.block_idx_in_cluster() & ~1

    @property
    def pair_mask(self) -> Scalar:
        """The mask of this CTA and its partner, or None if it has none."""
        return None if self.cta_group == 1 else self._mask_along(_V)

    @property
    def multicast_mask(self) -> Scalar:
        """The mask of the CTAs that fill what this group's MMAs read; None if only this one."""
        if self.count == 1:
            return self.pair_mask
        row = self._mask_along(_V, _N) if self._same_m else 0
        return row | (self._mask_along(_V, _M) if self._same_n else 0)

    def release_target(self, lane: Int32) -> tuple[Scalar, Any]:
        """Return the CTA in which a lane releases a stage, or None for its own; and if it does."""
        return (None, lane == 0) if self.count == 1 else (lane, self.includes(lane))

    def includes(self, peer: Int32) -> Any:
        """Whether the CTA of rank `peer` is this one, or shares with it."""
        own, other = map(self._cluster.get_flat_coord, (arch.block_idx_in_cluster(), peer))
        v, m, n, k = (a == b for a, b in zip(own, other))
        shares = (m & n) | (m & self._same_m) | (n & self._same_n)
        return (peer < self.ctas) & v & k & shares

    def _mask_along(self, *modes: int) -> Any:
        """Return the mask of the CTAs whose coordinates differ from this one's only in these."""
        cluster = self._cluster
        ranges = [range(size(cluster, mode=[mode]) if mode in modes else 1) for mode in range(4)]
        pattern = sum(1 << cluster(coord) for coord in product(*ranges))
        own = cluster.get_flat_coord(arch.block_idx_in_cluster())
        first = tuple(0 if mode in modes else at for mode, at in enumerate(own))
        return Int32(pattern) << cluster(first)
