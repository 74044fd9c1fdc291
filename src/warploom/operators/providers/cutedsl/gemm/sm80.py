"""The kernel for sm_80 and later, which takes any strides and alignment, as operators."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .....kernels.common.tensors import tile_k_of
from .....kernels.gemm.sm80 import CONFIGS, Sm80Config, Sm80Gemm, choose_config
from .....kernels.gemm.sm80.mma import DTYPES
from .....runtime import DeviceProperties
from ....arguments import ConvolutionArguments, GemmArguments, GroupedGemmArguments
from ....metadata import (
    BLASDesignMetadata,
    ConvolutionOperandsMetadata,
    DenseTensorConstraints,
    GemmOperandsMetadata,
    GroupedGemmOperandsMetadata,
)
from ....mma import AmpereMma
from ..operator import CuTeDSLProvider
from .family import KernelOperator
from .operands import BY_COLUMNS, BY_ROWS, OperandSpace, Type, chunk, compact_results, unscaled

__all__ = ["Sm80ConvolutionOperator", "Sm80GemmOperator", "Sm80GroupedGemmOperator"]


def _matrix_layouts(name: str, dtype: Type) -> list[DenseTensorConstraints]:
    along_k, across = (BY_COLUMNS, BY_ROWS) if name == "B" else (BY_ROWS, BY_COLUMNS)
    # Only 16-bit inputs can be transposed on their way to the registers.
    orders = [along_k, across] if name != "out" and dtype.width == 16 else [along_k]
    aligned = [DenseTensorConstraints(dtype, order, chunk(dtype)) for order in orders]
    return [*aligned, DenseTensorConstraints(dtype, None, 1)]


def _image_layouts(name: str, dtype: Type) -> list[DenseTensorConstraints]:
    return compact_results(dtype) if name == "out" else _matrix_layouts("out", dtype)


class _Sm80Operator(KernelOperator):
    designed_for_min_cc = 80

    @classmethod
    def _configs(cls, operands: Any, is_gated: bool) -> Iterable[Sm80Config]:
        return CONFIGS

    @classmethod
    def _ranked_configs(
        cls, operands: Any, args: Any, device: DeviceProperties
    ) -> Iterable[Sm80Config]:
        m, n, _, batch, groups = args.sizes
        best = choose_config(m // (groups or 1), n, groups or batch, device.sm_count)
        return sorted(CONFIGS, key=lambda config: config != best)

    @classmethod
    def _design(cls, config: Sm80Config, dtype: Type) -> tuple[str, BLASDesignMetadata]:
        design = BLASDesignMetadata(
            mma_instruction_type=AmpereMma,
            tile_shape=(config.tile_m, config.tile_n, tile_k_of(dtype)),
            cluster_shape=(1, 1, 1),
            num_smem_stages=config.stages,
        )
        return f"tile{config.tile_m}x{config.tile_n}", design

    def _kernel(self) -> Sm80Gemm:
        return Sm80Gemm(self.config)


@CuTeDSLProvider.register
class Sm80GemmOperator(_Sm80Operator):
    """Dense and scaled products. FP32 inputs are multiplied exactly, without tensor cores."""

    supported_args_type = GemmArguments
    _space = OperandSpace(GemmOperandsMetadata, DTYPES, _matrix_layouts)


@CuTeDSLProvider.register
class Sm80GroupedGemmOperator(_Sm80Operator):
    """Grouped products, dense and scaled."""

    supported_args_type = GroupedGemmArguments
    _space = OperandSpace(GroupedGemmOperandsMetadata, DTYPES, _matrix_layouts)


@CuTeDSLProvider.register
class Sm80ConvolutionOperator(_Sm80Operator):
    """Convolutions of any number of channels."""

    supported_args_type = ConvolutionArguments
    _space = OperandSpace(ConvolutionOperandsMetadata, DTYPES, _image_layouts, scalings=unscaled)
