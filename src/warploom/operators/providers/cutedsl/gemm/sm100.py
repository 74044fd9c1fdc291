"""The Blackwell kernel, which multiplies by tcgen05, as operators."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from .....frontend.numeric import Float32
from .....ir import SM_100A
from .....kernels.common.tensors import tile_k_of
from .....kernels.gemm.sm100 import Sm100Config, Sm100Gemm
from .....kernels.gemm.sm100 import heuristic as choice
from .....kernels.gemm.sm100.block_scales import FORMATS
from .....kernels.gemm.sm100.config import TILE_M
from .....runtime import DeviceProperties, Place
from ....arch import TargetSm
from ....arguments import GemmArguments, GroupedGemmArguments, ScaleMode, ScaleSwizzleMode
from ....metadata import (
    CLCDynamicPersistentTileSchedulerMetadata,
    DenseTensorConstraints,
    GemmOperandsMetadata,
    GroupedGemmOperandsMetadata,
    Sm100DesignMetadata,
    StaticPersistentTileSchedulerMetadata,
)
from ....mma import BlackwellTcgen05Mma
from ....status import Status
from ..operator import CuTeDSLProvider
from .family import KernelOperator
from .operands import CHUNK_BYTES, OperandSpace, Scaling, Type, scaled_afterwards
from .tma import PRODUCTS, TmaConstraints, TmaLayouts, gated_b_status

__all__ = ["Sm100BlockScaledGemmOperator", "Sm100GemmOperator", "Sm100GroupedGemmOperator"]

_LAYOUTS = TmaLayouts(transposed_widths=(8, 16, 32))
_PRODUCTS = {(a, b): sums for (a, b), sums in PRODUCTS.items() if a.is_float or a is b}
_SCALED_PRODUCTS: dict[tuple[Type, Type], Type] = {
    (a, b): Float32 for a in FORMATS for b in FORMATS if a.width == b.width
}


@dataclass(unsafe_hash=True)
class Sm100KernelDesign(Sm100DesignMetadata):
    """A design whose static scheduler launches no more clusters than it is told to."""

    def _keeps_to(self, max_sms: int) -> Status:
        if not isinstance(self.tile_scheduler, StaticPersistentTileSchedulerMetadata):
            return Status.fail("`performance.max_sms` needs the static tile scheduler")
        return self._has_room_for_a_cluster(max_sms)


def _microscaled(dtype: Type) -> list[Scaling | None]:
    return [
        Scaling(
            mode := ScaleMode((1, 1, length)),
            mode,
            DenseTensorConstraints(factor, None, 1, CHUNK_BYTES),
            ScaleSwizzleMode.Swizzle32x4x4,
        )
        for length, factor in FORMATS[dtype].items()
    ]


def _kind(operands: Any, is_gated: bool) -> choice.Kind:
    return choice.Kind(
        has_block_scales=getattr(operands.A, "swizzle", None) is ScaleSwizzleMode.Swizzle32x4x4,
        is_grouped=hasattr(operands, "offsets"),
        is_gated=is_gated,
        can_store_by_tma=isinstance(operands.out, TmaConstraints),
    )


class _Sm100Operator(KernelOperator):
    designed_for_min_cc = 100

    @classmethod
    def _configs(cls, operands: Any, is_gated: bool) -> Iterable[Sm100Config]:
        return choice.configs_for(_kind(operands, is_gated))

    @classmethod
    def _ranked_configs(
        cls, operands: Any, args: Any, device: DeviceProperties
    ) -> Iterable[Sm100Config]:
        if device.place.target.capability < 100:  # A Blackwell of the same size stands in.
            device = replace(device, place=Place(None, SM_100A))
        m, n, _, batch, groups = args.sizes
        configs = cls._configs(operands, args.is_gated)
        return choice.rank(configs, -(-m // (groups or 1)), n, groups or batch, device)

    @classmethod
    def _design(cls, config: Sm100Config, dtype: Type) -> tuple[str, Sm100DesignMetadata]:
        scheduler: Any = StaticPersistentTileSchedulerMetadata
        if config.use_clc:
            scheduler = CLCDynamicPersistentTileSchedulerMetadata
        design = Sm100KernelDesign(
            use_2cta_mma=config.use_2cta,
            use_tma_store=config.tma_store,
            tile_scheduler=scheduler(),
            fallback_cluster_shape=config.fallback and (*config.fallback, 1),
            mma_instruction_type=BlackwellTcgen05Mma,
            tile_shape=(TILE_M, config.tile_n, tile_k_of(dtype)),
            cluster_shape=(*config.cluster, 1),
            num_smem_stages=config.stages,
        )
        clusters = "or".join(f"{down}x{across}" for down, across in config.clusters)
        named = {
            "paired": config.use_2cta,
            "dynamic": config.use_clc,
            "tma_store": config.tma_store,
        }
        flags = [name for name, is_set in named.items() if is_set]
        return "_".join([f"tile{TILE_M}x{config.tile_n}_cluster{clusters}", *flags]), design

    def _kernel(self) -> Sm100Gemm:
        return Sm100Gemm(self.config)

    def _supports(self, args: Any, target_sm: TargetSm | None = None) -> Status:
        operands, (_, n, k, batch, _) = self.metadata.operands, args.sizes
        if refusal := choice.refusal(_kind(operands, args.is_gated), self.config, n, k, batch):
            return Status.fail(f"{refusal}, but the product is {args.sizes}")
        return gated_b_status(operands, args)


@CuTeDSLProvider.register
class Sm100GemmOperator(_Sm100Operator):
    """Dense products, and those whose scales are constant along K."""

    supported_args_type = GemmArguments
    _space = OperandSpace(GemmOperandsMetadata, _PRODUCTS, _LAYOUTS.dense, scaled_afterwards)


@CuTeDSLProvider.register
class Sm100BlockScaledGemmOperator(_Sm100Operator):
    """Products of MXFP8, MXFP4 and NVFP4, whose scales the tensor cores apply."""

    supported_args_type = GemmArguments
    _space = OperandSpace(GemmOperandsMetadata, _SCALED_PRODUCTS, _LAYOUTS.dense, _microscaled)


@CuTeDSLProvider.register
class Sm100GroupedGemmOperator(_Sm100Operator):
    """Grouped products, dense or with scales that are constant along K."""

    supported_args_type = GroupedGemmArguments
    _space = OperandSpace(
        GroupedGemmOperandsMetadata, _PRODUCTS, _LAYOUTS.grouped, scaled_afterwards
    )
