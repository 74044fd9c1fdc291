"""A persistent, warp-specialised GEMM for Hopper."""

from __future__ import annotations

from typing import Any

from warploom import Int32, cute, pipeline

from ..convolution import Convolution
from ..fusion.piece import transposed
from ..offsets import launch_offsets_check
from ..operands import check_operands, check_second_half
from ..scales import Scale
from .config import WARPGROUP_THREADS, GemmConfig
from .parts import GemmParts
from .reduction import PartialSums, add_parts
from .scaling import varies_along_k
from .tasks import gemm_tasks


class HopperGemm:
    """C = A Bᵀ, for A of shape (M, K, L), B (N, K, L) and C (M, N, L); L may be left out.

    A and B have a mode of stride 1, which is K unless they have 16 bits, and always in a grouped A.
    Their addresses and other strides are multiples of 16 bytes, and K is at least 1. An operand
    with a static L of 1 is broadcast. C may have any layout, and is stored fastest if it is
    aligned like them. `choice.refusal` says which sizes a config can't take.
    """

    def __init__(self, config: GemmConfig | None = None) -> None:
        self.config = config or GemmConfig()

    @cute.jit
    def __call__(
        self,
        a: cute.Tensor,
        b: cute.Tensor,
        c: cute.Tensor,
        max_clusters: Int32,
        stream: Any = None,
        *,
        scales: tuple[Scale, Scale] | None = None,
        offsets: cute.Tensor | None = None,
        fusion: Any = None,
        workspace: cute.Tensor | None = None,
        convolution: Convolution | None = None,
    ) -> None:
        """Launch at most `max_clusters` clusters, which stay until all tiles are done.

        `scales` are those of A and B. `offsets` has the end row of each group, and then B has a
        batch for each. `fusion` is an epilogue. A config with splits needs a `workspace`. With
        `convolution`, A is (images, *spatial, C) and B is (filters, *window, C).
        """
        config = self.config
        if cute.rank(a) == 2:
            a, b, c = (cute.append_ones(matrix, 3) for matrix in (a, b, c))
        check_operands(a, b, c, scales, offsets, fusion, convolution)
        if config.swapped:
            if offsets is not None or convolution or varies_along_k(scales):
                raise ValueError("groups, images and block scales can't be swapped")
            a, b, c = b, a, transposed(c)
            scales, fusion = scales and scales[::-1], fusion and fusion.transposed()
        parts = GemmParts(config, a, b, c, scales, offsets, fusion, workspace, convolution)
        assert parts.k_tiles >= config.splits, "K must give each split at least one element"
        if fusion is not None and fusion.is_gated and config.splits == 1:
            half = c.shape[1]
            assert not parts.scales or half % parts.scales.run == 0, (
                "the second half of B starts where this tile would straddle two blocks of scales"
            )
            check_second_half(b, half, parts.b.is_k_major)
        self.gemm(parts).launch(
            grid=parts.tiles.grid(max_clusters),
            block=(1 + config.warpgroups) * WARPGROUP_THREADS,
            min_blocks_per_mp=1,
            cluster=config.cluster,
            stream=stream,
            use_pdl=True,
        )
        if isinstance(parts.epilogue, PartialSums):
            add_parts(parts.epilogue, c, parts.finisher, stream)
        if offsets is not None:
            launch_offsets_check(offsets, c.shape[0], stream)
        if fusion is not None:
            fusion.finish(stream)

    @cute.kernel
    def gemm(self, parts: GemmParts) -> None:
        parts.start()
        manager = gemm_tasks(parts)
        manager.setup_resources_and_tasks(defer_sync=True)
        cluster = self.config.cluster[:2]
        pipeline.pipeline_init_arrive(cluster, is_relaxed=True)
        pipeline.pipeline_init_wait(cluster)
        # Up to here the kernel may overlap the one before it, and the next may do the same.
        cute.arch.griddepcontrol_wait()
        cute.arch.griddepcontrol_launch_dependents()
        manager.run()
