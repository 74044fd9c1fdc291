"""The gradient of a convolution's filters, where TMA can read the windows of the images."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple

from ... import runtime
from ...cute.passing import Dynamic, PointerSpec, TensorSpec
from ...cute.storage import AddressSpace
from ...frontend.numeric import BFloat16, Float16, Numeric
from ...ir import SM_90A
from ...kernels.common.convolution import Convolution
from ...kernels.common.epilogue.split_k import partials_bytes
from ...kernels.common.tensors import CHUNK_BYTES
from ...kernels.gemm.problem import chunk_of
from ...kernels.gemm.sm90 import Sm90Config
from ...kernels.gemm.sm90.filter_gradient import BOX, Sm90FilterGradient
from ...kernels.gemm.sm90.heuristic import im2col_refusal
from ...runtime import DeviceProperties
from ...runtime.view import row_major_strides
from ..arguments import DenseTensor, RuntimeArguments
from ..dispatcher import KernelOperator, shortcuts
from ..dispatcher.generic import DataclassCall
from ..providers import CuTeDSLProvider
from ..providers.cutedsl.gemm.passing import as_argument
from ..utils.common import ceil_div, round_up
from ..utils.tensor import TensorWrapper, is_compact

_NAMES = "images", "gradient", "out"
# On an H200, clusters made none of these faster.
_TILES = (128, 256), (256, 128), (192, 128), (128, 128), (256, 64), (192, 64)
# In the time of one accumulator's K tile: to load a row of a stage, and to store and add up a part.
_ROW_COST, _PARTIAL_COST = 72, 12


def filter_gradient(
    images: Any, gradient: Any, convolution: Convolution, window: tuple[int, ...]
) -> Any | None:
    """Return the filters' gradient, given that of the result as (pixels, filters).

    It is (filters, taps * C), with C rounded up to a multiple of `BOX`. Return None if no kernel
    takes these operands on their device.
    """
    constants = ("convolution", Convolution, convolution), ("window", tuple, window)
    call, operands = DataclassCall(FilterGradientArguments, _NAMES, constants), (images, gradient)
    if (result := shortcuts.repeat(call, (*operands, None))) is not None:
        return result
    tensors = list(map(TensorWrapper, operands))
    device = runtime.device_properties(runtime.choose_device([x.view.device for x in tensors]))
    is_taken = device.target == SM_90A and all(map(_fits_tma, tensors))
    if not is_taken or im2col_refusal(convolution, window):
        return None
    return shortcuts.run(call, call, (*operands, None))


def _fits_tma(x: TensorWrapper) -> bool:
    is_aligned = x.data_ptr % CHUNK_BYTES == x.shape[-1] * x.dtype.bytes % CHUNK_BYTES == 0
    is_whole = is_compact(x.shape, x.stride) and 0 not in x.shape
    return x.dtype in (Float16, BFloat16) and is_aligned and is_whole


class _Problem(NamedTuple):
    kind: tuple[Convolution, tuple[int, ...]]
    m: int  # The taps times the padded channels.
    filters: int
    pixels: int


@dataclass
class FilterGradientArguments(RuntimeArguments):
    """The operands of `filter_gradient`."""

    images: Any
    gradient: Any
    out: Any
    convolution: Convolution
    window: tuple[int, ...]

    def __post_init__(self) -> None:
        for name in _NAMES:
            setattr(self, name, DenseTensor(getattr(self, name)))

    @classmethod
    def result_of(cls, **fields: Any) -> tuple[tuple[int, ...], type[Numeric]]:
        images, channels = fields["images"], fields["images"].shape[-1]
        rows = prod(fields["window"]) * round_up(channels, BOX)
        return (fields["gradient"].shape[1], rows), images.dtype

    def problem(self) -> _Problem:
        filters, rows = self.out.shape
        return _Problem((self.convolution, self.window), rows, filters, self.gradient.shape[0])


@CuTeDSLProvider.register
class Sm90FilterGradientOperator(KernelOperator):
    """Its tiles are few and its K is long, so K is split until there is a wave of CTAs."""

    supported_args_type = FilterGradientArguments
    designed_for_min_cc = 90

    @classmethod
    def rank(cls, problem: _Problem, device: DeviceProperties) -> list[Sm90Config]:
        k_tiles, costs = ceil_div(problem.pixels, BOX), {}
        for m, n in _TILES:
            tiles = ceil_div(problem.m, m) * ceil_div(problem.filters, n)
            for waves in range(1, 4):
                splits = min(max(waves * device.sm_count // tiles, 1), k_tiles)
                config = Sm90Config(m, n, 1, 1, split_k=splits, dynamic_split_k=splits > 1)
                cost = ceil_div(k_tiles, splits) * max(m * n, _ROW_COST * (m + n))
                if splits > 1:
                    cost += _PARTIAL_COST * m * n
                costs[config] = cost * ceil_div(tiles * splits, device.sm_count)
        return sorted(costs, key=costs.__getitem__)

    @classmethod
    def build(
        cls, kind: tuple[Convolution, Sequence[int]], config: Sm90Config
    ) -> Sm90FilterGradient:
        return Sm90FilterGradient(config, *kind)

    @classmethod
    def _kind(cls, args: RuntimeArguments, problem: _Problem) -> Hashable:
        return problem.kind, tuple([(x, _spec(y)) for x, y in args.tensors().items()]), ()

    @classmethod
    def _bind(cls, args: RuntimeArguments, kind: Any) -> tuple[dict[str, Any], dict[str, str]]:
        passed = {}
        for name, spec in kind[1]:  # A mode of one element may have come with any stride.
            x = args.tensors()[name]
            passed[name] = as_argument(x.laid_out(x.shape, row_major_strides(x.shape)), spec)
        return passed, {name: name for name in passed}

    @classmethod
    def _launch_options(
        cls, problem: _Problem, config: Sm90Config, device: DeviceProperties
    ) -> tuple[Sm90Config, dict[str, int], dict[str, int]]:
        integers = {"max_clusters": device.max_active_clusters(config.cluster_size)}
        if config.split_k == 1:
            return config, {}, integers
        size = partials_bytes(problem.m, problem.filters, 1, config.split_k)
        integers["split_k"] = config.split_k
        return replace(config, split_k=2), {"workspace": size}, integers


def _spec(x: TensorWrapper) -> TensorSpec:
    chunk, outer = chunk_of(x.dtype), len(x.shape) - 1
    shape = *[Dynamic()] * outer, Dynamic(32, chunk)
    strides: tuple[int | Dynamic, ...] = (Dynamic(64, chunk),) * outer + (1,)
    return TensorSpec(PointerSpec(x.dtype, AddressSpace.gmem, CHUNK_BYTES), shape, strides)
