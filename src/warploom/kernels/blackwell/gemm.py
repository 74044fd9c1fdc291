"""A persistent, warp-specialised GEMM for sm_100."""

from __future__ import annotations

from typing import Any

from warploom import Int32, Int64, cute, pipeline, utils

from ..convolution import Convolution
from ..offsets import launch_offsets_check
from ..operands import check_operands, check_second_half
from ..scales import Scale
from .config import BlackwellConfig, Cluster
from .parts import GemmParts
from .scaling import are_microscales, check_microscales
from .tasks import THREADS, gemm_tasks


class BlackwellGemm:
    """C = A Bᵀ, on operands as `HopperGemm` takes them, with more types and layouts.

    All inputs but FP4 may be M- or N-major. Scales are constant along K, or else are applied by
    the tensor cores, as `scaling` describes; with those, the inputs may be FP4.
    """

    def __init__(self, config: BlackwellConfig | None = None) -> None:
        self.config = config or BlackwellConfig()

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
        """Launch at most `max_clusters` clusters; with a `dynamic` config, the GPU decides.

        The keywords are those of every GEMM here. This one needs no workspace, and doesn't
        convolve.
        """
        config, block_scales = self.config, None
        if convolution is not None:
            raise ValueError("the Blackwell GEMM doesn't convolve; use AmpereGemm")
        if offsets is not None and config.dynamic:
            raise ValueError("the tiles of groups are counted on the device, so can't be `dynamic`")
        if cute.rank(a) == 2:
            a, b, c = (cute.append_ones(matrix, 3) for matrix in (a, b, c))
        if are_microscales(scales):
            scales, block_scales = None, scales
        check_operands(a, b, c, scales, offsets, fusion, None)
        if block_scales is not None:
            check_microscales(block_scales, (a, b), c, config, offsets, fusion)
        parts = GemmParts(config, a, b, c, scales, block_scales, offsets, fusion)
        assert parts.k_tiles >= 1, "K must be at least 1"
        if fusion is not None and fusion.is_gated:
            check_second_half(b, c.shape[1], parts.b.is_k_major)
        self.gemm(parts).launch(
            grid=parts.tiles.grid(max_clusters),
            block=THREADS,
            cluster=(*config.cluster, 1),
            fallback_cluster=config.fallback and (*config.fallback, 1),
            stream=stream,
            use_pdl=True,
        )
        if offsets is not None:
            launch_offsets_check(offsets, c.shape[0], stream)
        if fusion is not None:
            fusion.finish(stream)

    @cute.kernel
    def gemm(self, parts: GemmParts) -> None:
        config = self.config
        parts.start()
        if config.fallback is None or cute.arch.cluster_size() == config.tiling.cluster_size:
            _run_block(parts, config.cluster)
        else:
            _run_block(parts, config.fallback)


def _run_block(parts: GemmParts, cluster: Cluster) -> None:
    manager, multiplier = gemm_tasks(parts, cluster), parts.multiplier
    manager.setup_resources_and_tasks(defer_sync=True)
    allocator = utils.TmemAllocator(
        cute.arch.alloc_smem(Int32, 1),
        pipeline.NamedBarrier(1, THREADS),
        is_two_cta=parts.config.paired,
        two_cta_tmem_dealloc_mbar_ptr=cute.arch.alloc_smem(Int64, 1),
    )
    pipeline.pipeline_init_arrive(cluster, is_relaxed=True)
    pipeline.pipeline_init_wait(cluster)
    allocator.allocate(multiplier.columns)
    allocator.relinquish_alloc_permit()
    allocator.wait_for_alloc()
    memory = allocator.retrieve_ptr(multiplier.dtype)
    multiplier.start(memory)
    # Up to here the kernel may overlap the one before it, and the next may do the same.
    cute.arch.griddepcontrol_wait()
    cute.arch.griddepcontrol_launch_dependents()
    manager.run()
    cute.arch.sync_threads()
    allocator.free(memory)
