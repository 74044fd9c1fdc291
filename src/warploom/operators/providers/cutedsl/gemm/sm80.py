"""The kernel for sm_80 and later, which takes any strides and alignment, as operators."""

from __future__ import annotations

from .....ir import Target
from .....kernels.gemm.problem import GemmProblem
from .....kernels.gemm.sm80 import SM80, GemvConfig, Sm80Config, heuristic
from .....runtime import DeviceProperties
from ....arguments import (
    ConvolutionArguments,
    GemmArguments,
    GroupedGemmArguments,
    KGroupedGemmArguments,
    MaskedGemmArguments,
)
from ....metadata import BLASDesignMetadata
from ....mma import AmpereMma
from ..operator import CuTeDSLProvider
from .family import GemmOperator
from .slowness import slow_inputs

__all__ = [
    "Sm80ConvolutionOperator", "Sm80GemmOperator", "Sm80GroupedGemmOperator",
    "Sm80KGroupedGemmOperator", "Sm80MaskedGemmOperator",
]  # fmt: skip


class _Sm80Operator(GemmOperator):
    architecture, designed_for_min_cc, _own_target = SM80, 80, Target(89)

    @classmethod
    def _slow_inputs(
        cls, problem: GemmProblem, config: Sm80Config | GemvConfig, device: DeviceProperties
    ) -> str | None:
        return slow_inputs(problem, device, SM80.time(problem, config, device), is_copied=False)

    @classmethod
    def _design(
        cls, config: Sm80Config | GemvConfig, tile_k: int
    ) -> tuple[str, BLASDesignMetadata]:
        if isinstance(config, GemvConfig):
            tile, stages = (config.width, 1) if config.swap_ab else (1, config.width), None
        else:
            tile, stages = (config.tile_m, config.tile_n), config.stages
        design = BLASDesignMetadata(
            mma_instruction_type=AmpereMma,
            tile_shape=(*tile, tile_k),
            cluster_shape=(1, 1, 1),
            num_smem_stages=stages,
        )
        splits = f"_splits{config.split_k}" if config.split_k > 1 else ""
        return "tile{}x{}".format(*tile) + splits, design


@CuTeDSLProvider.register
class Sm80GemmOperator(_Sm80Operator):
    """Dense and scaled GEMMs. FP32 inputs keep all their bits."""

    supported_args_type = GemmArguments
    _space = heuristic.DENSE


@CuTeDSLProvider.register
class Sm80GroupedGemmOperator(_Sm80Operator):
    """Grouped GEMMs, dense and scaled, whose A may be gathered."""

    supported_args_type = GroupedGemmArguments
    _space = heuristic.GROUPED


@CuTeDSLProvider.register
class Sm80KGroupedGemmOperator(_Sm80Operator):
    """GEMMs that are grouped along K, whose operands may be gathered."""

    supported_args_type = KGroupedGemmArguments
    _space = heuristic.K_GROUPED


@CuTeDSLProvider.register
class Sm80MaskedGemmOperator(_Sm80Operator):
    """Masked GEMMs, dense and scaled."""

    supported_args_type = MaskedGemmArguments
    _space = heuristic.MASKED


@CuTeDSLProvider.register
class Sm80ConvolutionOperator(_Sm80Operator):
    """Convolutions of any number of channels."""

    supported_args_type = ConvolutionArguments
    _space = heuristic.CONVOLUTION
