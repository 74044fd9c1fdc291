"""The Hopper kernel, which loads by TMA, as operators."""

from __future__ import annotations

from .....ir import SM_90A
from .....kernels.gemm.sm90 import SM90, Sm90Config, heuristic
from ....arguments import (
    ConvolutionArguments,
    GemmArguments,
    GroupedGemmArguments,
    KGroupedGemmArguments,
    MaskedGemmArguments,
)
from ....metadata import Sm90DesignMetadata, StaticPersistentTileSchedulerMetadata
from ....mma import HopperWgmma
from ..operator import CuTeDSLProvider
from .family import GemmOperator

__all__ = [
    "Sm90ConvolutionOperator", "Sm90GemmOperator", "Sm90GroupedGemmOperator",
    "Sm90KGroupedGemmOperator", "Sm90MaskedGemmOperator",
]  # fmt: skip

#: What each choice of a config is called in an operator's name, if it is not the default.
_NAMES = {
    "ping_pong": "ping_pong",
    "split_k": "splits",
    "swizzle_size": "band",
    "stages": "stages",
    "fast_accumulation": "fast_accumulation",
    "swap_ab": "swapped",
    "cluster_split_k": "in_cluster",
    "stream_k": "stream_k",
}


class _Sm90Operator(GemmOperator):
    architecture, designed_for_min_cc, _own_target = SM90, 90, SM_90A

    @classmethod
    def _design(cls, config: Sm90Config, tile_k: int) -> tuple[str, Sm90DesignMetadata]:
        tile, cluster = (config.tile_m, config.tile_n), (config.cluster_m, config.cluster_n)
        if config.swap_ab:  # The metadata describes the GEMM as it was given.
            tile, cluster = tile[::-1], cluster[::-1]
        design = Sm90DesignMetadata(
            mma_instruction_type=HopperWgmma,
            tile_shape=(*tile, tile_k),
            cluster_shape=(*cluster, 1),
            num_smem_stages=config.stages,
            tile_scheduler=StaticPersistentTileSchedulerMetadata(),
            config=config,
            fast_accumulation=config.fast_accumulation,
        )
        own, default = vars(config), vars(Sm90Config())
        choices = [
            name if own[field] is True else f"{name}{own[field]}"
            for field, name in _NAMES.items()
            if own[field] != default[field]
        ]
        return "_".join(["tile{}x{}_cluster{}x{}".format(*tile, *cluster), *choices]), design


@CuTeDSLProvider.register
class Sm90GemmOperator(_Sm90Operator):
    """Dense and scaled GEMMs."""

    supported_args_type = GemmArguments
    _space = heuristic.DENSE


@CuTeDSLProvider.register
class Sm90GroupedGemmOperator(_Sm90Operator):
    """Grouped GEMMs, dense and scaled, whose A may be gathered."""

    supported_args_type = GroupedGemmArguments
    _space = heuristic.GROUPED


@CuTeDSLProvider.register
class Sm90KGroupedGemmOperator(_Sm90Operator):
    """GEMMs that are grouped along K: of 16 bits, perhaps gathered, or of block-scaled FP8."""

    supported_args_type = KGroupedGemmArguments
    _space = heuristic.K_GROUPED


@CuTeDSLProvider.register
class Sm90MaskedGemmOperator(_Sm90Operator):
    """Masked GEMMs, dense and scaled."""

    supported_args_type = MaskedGemmArguments
    _space = heuristic.MASKED


@CuTeDSLProvider.register
class Sm90ConvolutionOperator(_Sm90Operator):
    """Convolutions, whose images TMA reads as the rows of a matrix."""

    supported_args_type = ConvolutionArguments
    _space = heuristic.CONVOLUTION
