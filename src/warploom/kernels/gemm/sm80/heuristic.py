"""Which operands the sm_80 GEMM takes, and which of its configs to use."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import TypeAlias

from warploom import Float32, Numeric
from warploom.ir import Target

from ...common.epilogue.split_k import partials_bytes
from ...common.fragments import GROUP_COLUMNS
from ...common.scales import MIXED_BLOCKS, PER_ROW, PER_TENSOR
from ...common.tensors import is_fp8, tile_k_of
from ..architecture import (
    Architecture,
    Device,
    SummationOrder,
    partner_refusal,
    reduction_widths,
    split_k_subtile_widths,
    workspace_refusal,
)
from ..mixed_inputs import MixedInputs
from ..problem import GemmKind, GemmProblem, TensorKind
from ..spaces import OTHER_MAJOR, KindSpace, convolution_results, unscaled
from .config import BLOCK_CONFIGS, CONFIGS, FETCHING_CONFIGS, FMA_CONFIGS, Sm80Config
from .cost import gemm_time, gemv_time, is_fetched
from .gemv import WIDTHS, Gemv, GemvConfig
from .kernel import Sm80Gemm
from .mma import DTYPES

Config: TypeAlias = Sm80Config | GemvConfig

_SPLITS = (2, 3, 4, 6, 8, 12, 16, 24, 32)
_LEAST_K_TILES = 2  # In a split.
_LEAST_GEMV_BYTES, _LEAST_GEMV_K, _LONG_ROW = 1 << 18, 64, 512
_SPLIT_CONFIGS = {
    config: [replace(config, split_k=count) for count in _SPLITS]
    for config in (*CONFIGS, *FETCHING_CONFIGS, *FMA_CONFIGS)
}
_GEMV_CONFIGS = [GemvConfig(*x) for x in product(WIDTHS, (1, *_SPLITS, 48, 64, 96), (False, True))]


def _matrix_layouts(name: str, dtype: type[Numeric]) -> list[TensorKind]:
    if name == "c":
        return [TensorKind.aligned(dtype, "n"), TensorKind.strided(dtype)]
    majors, strided = ("k", OTHER_MAJOR[name]), TensorKind.strided(dtype)
    any_pitch = [strided._replace(major=major) for major in majors if dtype.width > 8]
    return [*[TensorKind.aligned(dtype, major) for major in majors], *any_pitch, strided]


def _image_layouts(name: str, dtype: type[Numeric]) -> list[TensorKind]:
    if name == "c":
        return convolution_results(dtype)
    return [TensorKind.aligned(dtype, "k"), TensorKind.strided(dtype)]


def _ragged_m_layouts(name: str, dtype: type[Numeric]) -> list[TensorKind]:
    """A mode that may end anywhere is loaded an element at a time, even if it is contiguous."""
    return [layout for layout in _matrix_layouts(name, dtype) if layout.major != "m"]


def _ragged_k_layouts(name: str, dtype: type[Numeric]) -> list[TensorKind]:
    return [layout for layout in _matrix_layouts(name, dtype) if layout.major != "k"]


def _with_mixed_inputs(space: KindSpace) -> KindSpace:
    """A narrow input has the layouts of any other, and scales of any strides."""
    blocks = (PER_TENSOR, PER_ROW) if space.form == "k_grouped" else MIXED_BLOCKS
    mixed = MixedInputs(space.layouts, gathered_layouts=space.gathered_layouts, blocks=blocks)
    return replace(space, mixed=mixed)


DENSE = _with_mixed_inputs(KindSpace("dense", DTYPES, _matrix_layouts))
GROUPED = _with_mixed_inputs(
    KindSpace("grouped", DTYPES, _matrix_layouts, gathered_layouts=_ragged_m_layouts)
)
K_GROUPED = _with_mixed_inputs(
    KindSpace("k_grouped", DTYPES, _ragged_k_layouts, gathered_layouts=_ragged_k_layouts)
)
MASKED = _with_mixed_inputs(KindSpace("masked", DTYPES, _ragged_m_layouts))
CONVOLUTION = KindSpace("convolution", DTYPES, _image_layouts, unscaled)


class Sm80(Architecture[Config]):
    """Every tile computes every problem. Some can also split K, or go to the GEMV."""

    name, spaces = "sm80", (DENSE, GROUPED, K_GROUPED, MASKED, CONVOLUTION)

    def runs_on(self, kind: GemmKind, target: Target) -> bool:
        # The conversions to FP8 came with its MMA.
        has_fp8 = is_fp8(kind.mma_dtype) or is_fp8(kind.c.element_type) or kind.block_columns
        return target.capability >= (89 if has_fp8 else 80)

    def rank(self, problem: GemmProblem, device: Device) -> Iterator[Config]:
        times = self._times(problem, device)
        return iter(sorted(times, key=times.__getitem__))

    def least_time(self, problem: GemmProblem, device: Device) -> float | None:
        """Return the predicted nanoseconds of the best config, if any computes a problem."""
        return min(self._times(problem, device).values(), default=None)

    def time(self, problem: GemmProblem, config: Config, device: Device) -> float:
        """Return the predicted nanoseconds of a config that computes a problem."""
        own = problem._replace(kind=self.specialize(problem.kind) or problem.kind)
        if isinstance(config, GemvConfig):
            return gemv_time(own, config, device.sm_count)
        return gemm_time(own, config, device.sm_count)

    def _times(self, problem: GemmProblem, device: Device) -> dict[Config, float]:
        kind, sms = self.specialize(problem.kind), device.sm_count
        if kind is None or problem.max_sms is not None:
            return {}
        problem, times = problem._replace(kind=kind), dict[Config, float]()
        if 1 in (problem.m, problem.n):
            usable = [x for x in _GEMV_CONFIGS if self._refusal(kind, problem, x) is None]
            usable = [x for x in usable if x.width == min(WIDTHS) or not _has_long_rows(problem, x)]
            times |= {config: gemv_time(problem, config, sms) for config in usable}
        # The model of the tiles knows nothing of rows that are empty.
        behind = max(times.values(), default=0)
        for config in _tiles(kind):
            times[config] = behind + gemm_time(problem, config, sms)
            tiles = -(-problem.m // config.tile_m) * -(-problem.n // config.tile_n) * problem.batch
            for split in _SPLIT_CONFIGS.get(config, ()):
                if tiles * split.split_k > 8 * sms or self._refusal(kind, problem, split):
                    break
                times[split] = behind + gemm_time(problem, split, sms)
        return times

    def needs_workspace(self, config: Config) -> bool:
        return config.split_k > 1

    def workspace_bytes(self, problem: GemmProblem, config: Config) -> int:
        if config.split_k == 1:
            return 0
        if isinstance(config, GemvConfig):
            return 4 * problem.m * problem.n * problem.batch * config.split_k
        return partials_bytes(problem.m, problem.n, problem.batch, config.split_k)

    def summation_order(self, kind: GemmKind, config: Config) -> SummationOrder:
        if isinstance(config, GemvConfig):  # Its threads divide K in a way of its own.
            return SummationOrder(f"{self.name} {config}")
        width = config.warp_tile[1] // 2 if kind.is_gated else config.warp_tile[1]
        width = GROUP_COLUMNS if kind.partner_distance else width
        widths = reduction_widths(
            kind, [width] if config.split_k == 1 else split_k_subtile_widths(kind)
        )
        split_k = 1 if kind.acc_dtype == "Int32" else config.split_k
        return SummationOrder(self.name, split_k, is_fp8(kind.mma_dtype), widths)

    def general_configs(self, problem: GemmProblem, config: Config) -> Sequence[Config]:
        """One doesn't split K, and one splits it in any way."""
        if isinstance(config, GemvConfig) or problem.kind.block_columns:
            return ()
        square = next(
            x
            for x in _tiles(self.specialize(problem.kind) or problem.kind)
            if x.tile_m == x.tile_n == 64
        )
        general = square, replace(square, split_k=max(config.split_k, 2))
        return [each for each in general if self.can_implement(problem, each) is None]

    def compiled_part(self, config: Config) -> tuple[Config, dict[str, int]]:
        if config.split_k == 1:
            return config, {}
        return replace(config, split_k=2), {"split_k": config.split_k}

    def build(self, config: Config) -> Sm80Gemm | Gemv:
        return Gemv(config) if isinstance(config, GemvConfig) else Sm80Gemm(config)

    def _configs(self, kind: GemmKind) -> Sequence[Config]:
        """The others suit only some sizes, and `rank` offers them for those."""
        return _tiles(kind)

    def _refusal(self, kind: GemmKind, problem: GemmProblem, config: Config) -> str | None:
        if problem.max_sms is not None:
            return "`max_sms` needs a kernel that is persistent"
        if isinstance(config, GemvConfig) and (refusal := _gemv_refusal(kind, problem, config)):
            return refusal
        if isinstance(config, Sm80Config) and (refusal := _block_refusal(kind, config)):
            return refusal
        if config.split_k == 1:
            return None
        if refusal := partner_refusal(kind, 0, has_second_kernel=True):
            return refusal
        if kind.form != "dense" or (kind.has_block_scales and not kind.is_mixed):
            return "only a dense GEMM without block scales can be split along K"
        if problem.k < config.split_k * _LEAST_K_TILES * tile_k_of(kind.mma_dtype):
            return f"K must give each of {config.split_k} splits some work"
        return workspace_refusal(self.workspace_bytes(problem, config), config.split_k)


def _block_refusal(kind: GemmKind, config: Sm80Config) -> str | None:
    if not kind.block_columns:
        return None
    if config.tile_n != kind.block_columns or config.split_k > 1:
        return f"block_quantize needs all of K, in tiles of {kind.block_columns} columns"
    return partner_refusal(kind, config.tile_n)


def _tiles(kind: GemmKind) -> Sequence[Sm80Config]:
    if kind.block_columns:
        return [config for config in BLOCK_CONFIGS if _block_refusal(kind, config) is None]
    if kind.a.element_type is Float32:
        return FMA_CONFIGS
    if not (kind.is_mixed or is_fetched(kind.a) or is_fetched(kind.b)):
        return CONFIGS
    # The largest tile has no registers for indices beside the elements that it fetches.
    return FETCHING_CONFIGS[1:] if kind.is_gathered else FETCHING_CONFIGS


def suits_gemv(problem: GemmProblem) -> bool:
    """Whether the GEMV is likely faster than the tensor cores of any GPU."""
    if (problem.m != 1 and problem.n != 1) or problem.k < _LEAST_GEMV_K:
        return False
    config = GemvConfig(swap_ab=problem.n == 1)
    return problem.least_bytes >= _LEAST_GEMV_BYTES and not SM80.can_implement(problem, config)


def _has_long_rows(problem: GemmProblem, config: GemvConfig) -> bool:
    """Whether a GEMV's matrix is K-major, with rows that keep all threads of a narrow CTA busy."""
    matrix = problem.kind.a if config.swap_ab else problem.kind.b
    return matrix.major == "k" and problem.k >= _LONG_ROW


def _gemv_refusal(kind: GemmKind, problem: GemmProblem, config: GemvConfig) -> str | None:
    if (problem.n if config.swap_ab else problem.m) != 1:
        return f"this GEMV needs an {'N' if config.swap_ab else 'M'} of 1"
    if kind.form != "dense" or kind.is_mixed or kind.a.element_type.width == 8:
        return "a GEMV is dense, and of floats of 16 or 32 bits"
    if kind.epilogue and not kind.epilogue.program.is_elementwise:
        return "a GEMV takes no epilogue with halves, blocks, rope or a reduction"
    return None


SM80 = Sm80()
