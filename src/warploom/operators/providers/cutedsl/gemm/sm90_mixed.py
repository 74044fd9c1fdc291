"""The Hopper kernel with mixed inputs, as operators."""

from __future__ import annotations

from typing import Any, ClassVar

from .....kernels.gemm.sm90.mixed import heuristic
from ....arguments import GemmArguments, GroupedGemmArguments, MaskedGemmArguments
from ....metadata import Sm90DesignMetadata
from ..operator import CuTeDSLProvider
from .sm90 import _Sm90Operator


class _Sm90MixedOperator(_Sm90Operator):
    architecture: ClassVar[Any] = heuristic.SM90_MIXED

    @classmethod
    def _design(cls, config: Any, tile_k: int) -> tuple[str, Sm90DesignMetadata]:
        name, design = super()._design(config, config.tile_k)
        return f"{name}_k{config.tile_k}_warps{config.warps_m}x{config.warps_k}", design


@CuTeDSLProvider.register
class Sm90MixedInputGemmOperator(_Sm90MixedOperator):
    """GEMMs of a 16-bit input by a narrower one, which may have scales and zero points."""

    supported_args_type = GemmArguments
    _space = heuristic.DENSE


@CuTeDSLProvider.register
class Sm90MixedInputGroupedGemmOperator(_Sm90MixedOperator):
    """Grouped GEMMs whose B is narrow, and whose A may be gathered."""

    supported_args_type = GroupedGemmArguments
    _space = heuristic.GROUPED


@CuTeDSLProvider.register
class Sm90MixedInputMaskedGemmOperator(_Sm90MixedOperator):
    """Masked GEMMs whose B is narrow."""

    supported_args_type = MaskedGemmArguments
    _space = heuristic.MASKED
