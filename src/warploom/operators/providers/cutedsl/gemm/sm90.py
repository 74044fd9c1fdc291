"""The Hopper kernel, which loads by TMA, as operators."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from .....frontend.numeric import (
    Float32,
)
from .....ir import SM_90A
from .....kernels.common.tensors import tile_k_of
from .....kernels.gemm.sm90 import Sm90Config, Sm90Gemm
from .....kernels.gemm.sm90 import heuristic as choice
from .....runtime import DeviceProperties, Place
from ....arch import TargetSm
from ....arguments import (
    ConvolutionArguments,
    GemmArguments,
    GroupedGemmArguments,
    ProductArguments,
    RuntimeArguments,
    ScaleMode,
)
from ....metadata import (
    ConvolutionOperandsMetadata,
    DenseTensorConstraints,
    GemmOperandsMetadata,
    GroupedGemmOperandsMetadata,
    OperandsMetadata,
    Sm90DesignMetadata,
    StaticPersistentTileSchedulerMetadata,
)
from ....mma import HopperWgmma
from ....status import Status
from ..operator import CuTeDSLProvider
from .family import KernelOperator
from .operands import (
    BY_COLUMNS,
    BY_ROWS,
    CompactConstraints,
    OperandSpace,
    Type,
    chunk,
    compact_results,
    unscaled,
)
from .tma import PRODUCTS, TmaLayouts, gated_b_status

__all__ = ["Sm90ConvolutionOperator", "Sm90GemmOperator", "Sm90GroupedGemmOperator"]

_STORED = {"split_k": "splits", "swizzle_size": "band", "swap_ab": "swapped"}  # In tuning files.
_MAX_WINDOW_STEP = 8
_LAYOUTS = TmaLayouts(transposed_widths=(16,))


class Im2colOperandsMetadata(ConvolutionOperandsMetadata):
    """A convolution whose steps fit the fields that TMA has for them."""

    def supports(self, other: RuntimeArguments | OperandsMetadata) -> Status:
        status = super().supports(other)
        if not status or not isinstance(other, ConvolutionArguments):
            return status
        moves = other.convolution
        limit = 1 << (16 // len(moves.stride) - 1)  # The spatial modes share 16 bits.
        modes = zip(other.B.shape[1:-1], moves.stride, moves.padding, moves.dilation)
        for taps, step, pad, gap in modes:
            reach = (taps - 1) * gap
            if (
                step > _MAX_WINDOW_STEP
                or pad > limit
                or not -limit <= pad - reach < limit
                or reach >= 2 * limit
            ):
                return Status.fail(
                    f"TMA needs a `stride` up to {_MAX_WINDOW_STEP}, and a `padding` that is under "
                    f"{limit} and within that of the window's reach, unlike {moves}"
                )
        return status


def _image_layouts(name: str, dtype: Type) -> list[DenseTensorConstraints]:
    return (
        compact_results(dtype)
        if name == "out"
        else [CompactConstraints(dtype, BY_ROWS, chunk(dtype))]
    )


def _kind(operands: Any, is_gated: bool, is_fast: bool) -> choice.Kind:
    has_blocks = getattr(operands.A, "mode", None) is ScaleMode.Blockwise1x128
    is_grouped, is_image = (
        hasattr(operands, "offsets"),
        isinstance(operands, Im2colOperandsMetadata),
    )
    return choice.Kind(operands.A.dtype, has_blocks, is_grouped, is_gated, is_fast, is_image)


def _problem(operands: Any, args: ProductArguments, is_fast: bool = False) -> choice.Problem:
    m, n, k, batch, groups = args.sizes
    a, is_image = args.A, isinstance(args, ConvolutionArguments)
    bound = args.bound_epilogue()
    has_pitch = not is_image and m > 1 and a.stride[-1] == 1
    return choice.Problem(
        _kind(operands, args.is_gated, is_fast),
        m,
        n,
        k,
        batch,
        groups or 0,
        result_bytes=operands.out.dtype.bytes,
        has_epilogue=args.epilogue is not None,
        pitch=a.stride[-2] * a.dtype.bytes if has_pitch else None,
        is_elementwise=bound is None or bound.plan.program.is_elementwise,
        by_rows=(True,) * 3 if is_image else _by_rows(operands),
    )


def _by_rows(operands: Any) -> tuple[bool, bool, bool]:
    a, b = (getattr(x, "quantized", x) for x in (operands.A, operands.B))
    return a.stride != BY_COLUMNS, b.stride != BY_ROWS, operands.out.stride != BY_COLUMNS


def _fused_bytes(args: ProductArguments) -> int:
    bound = args.bound_epilogue()
    specs = [spec for _, spec in bound.plan.operands if spec] if bound else []
    types = [spec.pointer.dtype for spec in specs if spec.stride[:2] != (0, 0)]
    types += [Float32 for x in (args.A, args.B) if getattr(x, "mode", None) is ScaleMode.RowWise]
    return sum(dtype.bytes for dtype in types)


class _Sm90Operator(KernelOperator):
    designed_for_min_cc = 90

    @classmethod
    def _configs(cls, operands: Any, is_gated: bool) -> Iterable[Sm90Config]:
        kinds = [_kind(operands, is_gated, is_fast) for is_fast in (False, True)]
        return dict.fromkeys(config for kind in kinds for config in choice.configs_for(kind))

    @classmethod
    def _ranked_configs(
        cls, operands: Any, args: Any, device: DeviceProperties
    ) -> Iterable[Sm90Config]:
        if device.place.target != SM_90A:  # A Hopper of the same size stands in.
            device = replace(device, place=Place(None, SM_90A))
        allows_fast = args.performance is not None and args.performance.fast_accumulation
        problems = [
            _problem(operands, args, fast)._replace(fused_bytes=_fused_bytes(args))
            for fast in (True, False)[not allows_fast :]
        ]
        return dict.fromkeys(x for problem in problems for x in choice.rank(problem, device))

    @classmethod
    def _design(cls, config: Sm90Config, dtype: Type) -> tuple[str, Sm90DesignMetadata]:
        order = -1 if config.swap_ab else 1  # The metadata describes the product as it was given.
        tile, cluster = (config.tile_m, config.tile_n)[::order], config.cluster[:2][::order]
        design = Sm90DesignMetadata(
            mma_instruction_type=HopperWgmma,
            tile_shape=(tile[0], tile[1], tile_k_of(dtype)),
            cluster_shape=(cluster[0], cluster[1], 1),
            num_smem_stages=config.stages,
            tile_scheduler=StaticPersistentTileSchedulerMetadata(),
            config=config,
            fast_accumulation=config.fast_accumulation,
        )
        plain = vars(Sm90Config())
        choices = ["tile{}x{}_cluster{}x{}".format(*tile, *cluster)] + [
            _STORED.get(name, name) + ("" if value is True else str(value))
            for name, value in vars(config).items()
            if value != plain[name] and not name.startswith(("tile_", "cluster_"))
        ]
        return "_".join(choices), design

    def _kernel(self) -> Sm90Gemm:
        return Sm90Gemm(self.config)

    def _supports(self, args: Any, target_sm: TargetSm | None = None) -> Status:
        if refusal := choice.refusal(_problem(self.metadata.operands, args), self.config):
            return Status.fail(f"{refusal}, but the product is {args.sizes}")
        return gated_b_status(self.metadata.operands, args)

    def _workspace_bytes(self, args: Any) -> int:
        if self.config.split_k == 1:
            return 0
        return choice.workspace_bytes(_problem(self.metadata.operands, args), self.config)


@CuTeDSLProvider.register
class Sm90GemmOperator(_Sm90Operator):
    """Dense and scaled products."""

    supported_args_type = GemmArguments
    _space = OperandSpace(GemmOperandsMetadata, PRODUCTS, _LAYOUTS.dense)


@CuTeDSLProvider.register
class Sm90GroupedGemmOperator(_Sm90Operator):
    """Grouped products, dense and scaled."""

    supported_args_type = GroupedGemmArguments
    _space = OperandSpace(GroupedGemmOperandsMetadata, PRODUCTS, _LAYOUTS.grouped)


@CuTeDSLProvider.register
class Sm90ConvolutionOperator(_Sm90Operator):
    """Convolutions, whose images TMA reads as the rows of a matrix."""

    supported_args_type = ConvolutionArguments
    _space = OperandSpace(Im2colOperandsMetadata, PRODUCTS, _image_layouts, scalings=unscaled)
