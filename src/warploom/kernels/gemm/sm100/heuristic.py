"""Which operands and sizes each config of the Blackwell GEMM takes, and in what order to try them.

Nothing here has been timed. The order is a rule of thumb: see `Sm100.rank`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from warploom import Float32, Numeric
from warploom.ir import TCGEN05, AnyOf, Target

from ...common.tensors import CHUNK_BYTES
from ..architecture import (
    Architecture,
    Device,
    SummationOrder,
    block_refusal,
    partner_refusal,
    reduction_widths,
    second_half_refusal,
    tile_subtile_widths,
)
from ..dtypes import TENSOR_CORE_DTYPES, AccDtypes
from ..problem import GemmKind, GemmProblem, ScaleKind, Scaling, TensorKind
from ..spaces import KindSpace, TmaLayouts, scaled_in_the_epilogue
from .block_scales import CHUNK_ROWS, FORMATS, covers_whole_chunks
from .config import TILE_M, Sm100Config
from .kernel import Sm100Gemm

_MAX_GRID = 65535  # Along y and z.
_INTEGER_MMA = AnyOf("sm_100a", "sm_110a")

_STATIC = (
    *[Sm100Config(tile_n, (2, 1)) for tile_n in (256, 192, 128, 64)],
    *[Sm100Config(tile_n, (1, 1), use_2cta=False) for tile_n in (256, 128, 64)],
)
_WITH_CLC = (
    *[replace(config, use_clc=True) for config in _STATIC],
    Sm100Config(256, (2, 2), use_clc=True, fallback=(2, 1)),
    Sm100Config(128, (4, 1), use_clc=True, fallback=(2, 1)),
)
_STATIC_WITH_FALLBACK = [replace(x, use_clc=False) for x in _WITH_CLC if x.fallback]
_WITH_TMA_STORE = (*_STATIC, *_WITH_CLC, *_STATIC_WITH_FALLBACK)
CONFIGS = (*_WITH_TMA_STORE, *[replace(x, tma_store=False) for x in _WITH_TMA_STORE])


def _block_scalings(dtype: type[Numeric]) -> list[Scaling]:
    scales = [
        ScaleKind(TensorKind(factor.__name__, None, CHUNK_BYTES), (1, block_k), is_swizzled=True)
        for block_k, factors in FORMATS[dtype].items()
        for factor in factors
    ]
    return [(scale, scale) for scale in scales]


_LAYOUTS = TmaLayouts(transposed_widths=(8, 16, 32))
_DTYPES = {(a, b): acc for (a, b), acc in TENSOR_CORE_DTYPES.items() if a.is_float or a is b}
_SCALED_DTYPES: AccDtypes = {
    (a, b): Float32 for a in FORMATS for b in FORMATS if a.width == b.width
}
DENSE = KindSpace("dense", _DTYPES, _LAYOUTS.dense, scaled_in_the_epilogue)
BLOCK_SCALED = KindSpace("dense", _SCALED_DTYPES, _LAYOUTS.dense, _block_scalings)
GROUPED = KindSpace(
    "grouped", _DTYPES, _LAYOUTS.grouped, scaled_in_the_epilogue, _LAYOUTS.gathered_rows
)
K_GROUPED = KindSpace(
    "k_grouped", _DTYPES, _LAYOUTS.k_grouped, scaled_in_the_epilogue, TmaLayouts((16,)).gathered_k
)
MASKED = KindSpace("masked", _DTYPES, _LAYOUTS.grouped, scaled_in_the_epilogue)
BLOCK_SCALED_MASKED = KindSpace("masked", _SCALED_DTYPES, _LAYOUTS.grouped, _block_scalings)


class Sm100(Architecture[Sm100Config]):
    """Dense and block-scaled GEMMs, and groups of every form."""

    name, spaces = "sm100", (DENSE, BLOCK_SCALED, GROUPED, K_GROUPED, MASKED, BLOCK_SCALED_MASKED)

    def runs_on(self, kind: GemmKind, target: Target) -> bool:
        return target.capability >= 100 and target.includes(
            _INTEGER_MMA if kind.acc_dtype == "Int32" else TCGEN05
        )

    def rank(self, problem: GemmProblem, device: Device) -> Iterator[Sm100Config]:
        """First comes the config whose busiest SM loads the fewest rows of A and B.

        Among equals, a TMA store is preferred, and cluster launch control if the tiles don't all
        run at once.
        """
        m, _, count = problem.typical

        def cost(config: Sm100Config) -> tuple[int, bool, bool, bool]:
            rows, columns = config.cluster[0] * TILE_M, config.cluster[1] * config.tile_n
            clusters = count * -(-max(m, 1) // rows) * -(-problem.n // columns)
            waves = -(-clusters // device.max_active_clusters(config.cluster_size))
            is_static_fallback = config.fallback is not None and not config.use_clc
            rows_loaded = waves * config.loaded_rows
            has_wrong_scheduler = config.use_clc != (waves > 1)
            return rows_loaded, not config.tma_store, is_static_fallback, has_wrong_scheduler

        fitting = [
            x for x in self.configs(problem.kind) if device.max_active_clusters(x.cluster_size)
        ]
        return (x for x in sorted(fitting, key=cost) if self.can_implement(problem, x) is None)

    def summation_order(self, kind: GemmKind, config: Sm100Config) -> SummationOrder:
        widths = tile_subtile_widths(kind, config.tile_n)
        return SummationOrder(self.name, reduction_widths=reduction_widths(kind, widths))

    def build(self, config: Sm100Config) -> Sm100Gemm:
        return Sm100Gemm(config)

    def _configs(self, kind: GemmKind) -> Sequence[Sm100Config]:
        return [config for config in CONFIGS if _kind_refusal(kind, config) is None]

    def _refusal(self, kind: GemmKind, problem: GemmProblem, config: Sm100Config) -> str | None:
        if problem.k == 0:
            return "K must be at least 1"
        if kind.has_block_scales and kind.loads_halves and problem.n // 2 % CHUNK_ROWS:
            return (
                f"with block scales, the second half of B must start on a multiple of {CHUNK_ROWS}"
            )
        if config.use_clc and problem.max_sms is not None:
            return "`max_sms` needs the static tile scheduler"
        n_tiles = problem.n // config.tile_n + config.cluster[1]
        if config.use_clc and max(n_tiles, problem.batch) > _MAX_GRID:
            return f"a grid has at most {_MAX_GRID} tiles along N, and as many batches"
        return _kind_refusal(kind, config) or second_half_refusal(kind, problem.n)


def _kind_refusal(kind: GemmKind, config: Sm100Config) -> str | None:
    if config.tma_store and not kind.c.fits_tma:
        return "TMA can't store a result of this layout"
    if config.use_clc and kind.form != "dense":
        return "the tiles of groups are found on the device, so need the static tile scheduler"
    if config.fallback and kind.form != "dense":
        return "the schedulers of groups take one shape of cluster"
    if kind.is_gathered and config.cluster_size > 1:
        return "a CTA gathers its own tiles, so gathers take no cluster"
    if kind.has_block_scales and not covers_whole_chunks(config.tile_n, kind.loads_halves):
        return f"block scales need tiles, or halves, of {CHUNK_ROWS} columns"
    return block_refusal(kind, config.tile_n) or partner_refusal(kind, config.tile_n)


SM100 = Sm100()
