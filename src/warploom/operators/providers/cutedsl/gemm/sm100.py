"""The Blackwell kernel, which multiplies by tcgen05, as operators."""

from __future__ import annotations

from dataclasses import dataclass

from .....ir import SM_100A
from .....kernels.gemm.sm100 import SM100, Sm100Config, heuristic
from .....kernels.gemm.sm100.config import TILE_M
from ....arguments import (
    GemmArguments,
    GroupedGemmArguments,
    KGroupedGemmArguments,
    MaskedGemmArguments,
)
from ....metadata import (
    CLCDynamicPersistentTileSchedulerMetadata,
    Sm100DesignMetadata,
    StaticPersistentTileSchedulerMetadata,
)
from ....mma import BlackwellTcgen05Mma
from ....status import Status
from ..operator import CuTeDSLProvider
from .family import GemmOperator

__all__ = [
    "Sm100BlockScaledGemmOperator", "Sm100BlockScaledMaskedGemmOperator", "Sm100GemmOperator",
    "Sm100GroupedGemmOperator", "Sm100KGroupedGemmOperator", "Sm100MaskedGemmOperator",
]  # fmt: skip


@dataclass(unsafe_hash=True)
class Sm100KernelDesign(Sm100DesignMetadata):
    """A design whose static scheduler launches no more clusters than it is told to."""

    def _keeps_to(self, max_sms: int) -> Status:
        if not isinstance(self.tile_scheduler, StaticPersistentTileSchedulerMetadata):
            return Status.fail("`performance.max_sms` needs the static tile scheduler")
        return self._has_room_for_a_cluster(max_sms)


class _Sm100Operator(GemmOperator):
    architecture, designed_for_min_cc, _own_target = SM100, 100, SM_100A

    @classmethod
    def _design(cls, config: Sm100Config, tile_k: int) -> tuple[str, Sm100DesignMetadata]:
        scheduler = (
            CLCDynamicPersistentTileSchedulerMetadata()
            if config.use_clc
            else StaticPersistentTileSchedulerMetadata()
        )
        design = Sm100KernelDesign(
            use_2cta_mma=config.use_2cta,
            use_tma_store=config.tma_store,
            tile_scheduler=scheduler,
            fallback_cluster_shape=config.fallback and (*config.fallback, 1),
            mma_instruction_type=BlackwellTcgen05Mma,
            tile_shape=(TILE_M * config.mma_ctas, config.tile_n, tile_k),
            cluster_shape=(*config.cluster, 1),
            num_smem_stages=config.stages,
        )
        clusters = "or".join(f"{m}x{n}" for m, n in config.clusters)
        flags = {
            "paired": config.use_2cta,
            "dynamic": config.use_clc,
            "tma_store": config.tma_store,
        }
        choices = [name for name, is_set in flags.items() if is_set]
        return "_".join([f"tile{TILE_M}x{config.tile_n}_cluster{clusters}", *choices]), design


@CuTeDSLProvider.register
class Sm100GemmOperator(_Sm100Operator):
    """Dense GEMMs, and those whose scales are constant along K."""

    supported_args_type = GemmArguments
    _space = heuristic.DENSE


@CuTeDSLProvider.register
class Sm100BlockScaledGemmOperator(_Sm100Operator):
    """GEMMs of MXFP8, MXFP4 and NVFP4, whose scales the tensor cores apply."""

    supported_args_type = GemmArguments
    _space = heuristic.BLOCK_SCALED


@CuTeDSLProvider.register
class Sm100GroupedGemmOperator(_Sm100Operator):
    """Grouped GEMMs, dense or with scales that are constant along K. A may be gathered."""

    supported_args_type = GroupedGemmArguments
    _space = heuristic.GROUPED


@CuTeDSLProvider.register
class Sm100KGroupedGemmOperator(_Sm100Operator):
    """GEMMs that are grouped along K. Operands of 16 bits may be gathered."""

    supported_args_type = KGroupedGemmArguments
    _space = heuristic.K_GROUPED


@CuTeDSLProvider.register
class Sm100MaskedGemmOperator(_Sm100Operator):
    """Masked GEMMs, dense or with scales that are constant along K."""

    supported_args_type = MaskedGemmArguments
    _space = heuristic.MASKED


@CuTeDSLProvider.register
class Sm100BlockScaledMaskedGemmOperator(_Sm100Operator):
    """Masked GEMMs of MXFP8, MXFP4 and NVFP4."""

    supported_args_type = MaskedGemmArguments
    _space = heuristic.BLOCK_SCALED_MASKED
