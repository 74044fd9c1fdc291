"""Which operands and sizes each config of the Hopper GEMM takes, and which is likely fastest."""

from __future__ import annotations

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache

from warploom import Numeric
from warploom.ir import SM_90A, Target

from ...common.convolution import Convolution
from ...common.epilogue.split_k import REDUCTION_COLUMNS, partials_bytes
from ...common.epilogue.stream_k_fixup import slot_bytes
from ...common.placement import placement_of
from ...common.stream_k import MAX_PIECES, MAX_PIECES_PER_CLUSTER
from ...common.tensors import is_fp8, tile_k_of
from ..architecture import (
    MAX_WORKSPACE_BYTES,
    Architecture,
    Device,
    SummationOrder,
    block_refusal,
    partner_refusal,
    reduction_widths,
    second_half_refusal,
    split_k_subtile_widths,
    split_refusal,
    tile_subtile_widths,
    workspace_refusal,
)
from ..dtypes import TENSOR_CORE_DTYPES
from ..problem import GemmKind, GemmProblem, TensorKind
from ..spaces import KindSpace, TmaLayouts, convolution_results, scaled_by_blocks, unscaled
from .block_scales import columns_per_scale
from .config import Sm90Config, promoted_columns
from .configs import CONFIGS
from .cost import CostModel, promotes_fp8
from .cost_table import best_index
from .epilogue_cost import fits_registers
from .grouped_cost import grouped_time
from .grouped_heuristic import grouped_configs, groups_refusal, has_groups, rounded
from .kernel import Sm90Gemm
from .transposing_mainloop import is_copy_faster, transposing_refusal

_MAX_SMS = 144  # Of any Hopper GPU. It bounds the workspace of Stream-K.
_LONG_K_TILES = 64  # With fewer, Stream-K is seldom the best.
_MAX_WINDOW_STEP = 8
_REMEMBERED_RANKINGS, _REMEMBERED_M = 512, 16385
_GENERAL = Sm90Config(128, 128, 1, 1)
_GENERAL_SPLIT = Sm90Config(64, 64, 1, 1, ping_pong=True, split_k=2, dynamic_split_k=True)


def _image_layouts(name: str, dtype: type[Numeric]) -> list[TensorKind]:
    if name == "c":
        return convolution_results(dtype)
    return [TensorKind.aligned(dtype, "k")._replace(is_compact=True)]


def _k_grouped_layouts(name: str, dtype: type[Numeric]) -> list[TensorKind]:
    """FP8 has block scales, so its groups are whole K tiles."""
    return (_LAYOUTS.dense if is_fp8(dtype) else _LAYOUTS.k_grouped)(name, dtype)


_LAYOUTS = TmaLayouts(transposed_widths=(16,))
_K_GROUPED_DTYPES = {
    (a, b): acc for (a, b), acc in TENSOR_CORE_DTYPES.items() if a.width == 16 or is_fp8(a)
}
DENSE = KindSpace(
    "dense", TENSOR_CORE_DTYPES, TmaLayouts(transposed_widths=(16, 32)).dense, loads_scales=True
)
GROUPED = KindSpace(
    "grouped", TENSOR_CORE_DTYPES, _LAYOUTS.grouped, gathered_layouts=_LAYOUTS.gathered_rows
)
K_GROUPED = KindSpace(
    "k_grouped",
    _K_GROUPED_DTYPES,
    _k_grouped_layouts,
    scaled_by_blocks,
    _LAYOUTS.gathered_k,
    loads_scales=True,
)
MASKED = KindSpace("masked", TENSOR_CORE_DTYPES, _LAYOUTS.dense, loads_scales=True)
CONVOLUTION = KindSpace("convolution", TENSOR_CORE_DTYPES, _image_layouts, unscaled)


class Sm90(Architecture[Sm90Config]):
    """Dense, scaled and grouped GEMMs and convolutions, ranked by a fitted cost model."""

    name, spaces = "sm90", (DENSE, GROUPED, K_GROUPED, MASKED, CONVOLUTION)

    def runs_on(self, kind: GemmKind, target: Target) -> bool:
        return target == SM_90A

    def rank(self, problem: GemmProblem, device: Device) -> Iterator[Sm90Config]:
        """Those with fast accumulation come first, if the problem allows it.

        All that doesn't depend on M is computed once, for each other size and each device.
        """
        if has_groups(problem.kind):
            for made_for_groups in (True, False):
                yield from _rank_grouped(rounded(problem), device, made_for_groups)
            return
        if is_copy_faster(problem):
            return
        for ranking in _rankings(problem._replace(m=0), device):
            yield from ranking.best_first(problem.m)

    def needs_workspace(self, config: Sm90Config) -> bool:
        return config.has_second_kernel or config.stream_k

    def workspace_bytes(self, problem: GemmProblem, config: Sm90Config) -> int:
        return _workspace_bytes(problem.m, problem.n, problem.batch, config)

    def max_clusters(self, problem: GemmProblem, config: Sm90Config, device: Device) -> int:
        most = super().max_clusters(problem, config, device)
        if not config.stream_k:
            return most
        return min(most, _most_stream_k_clusters(problem.m, problem.n, problem.batch, config))

    def placement(self, config: Sm90Config, device: Device) -> int:
        return _placement_of_pairs(device) if config.cluster_size == 2 else 0

    def summation_order(self, kind: GemmKind, config: Sm90Config) -> SummationOrder:
        if config.split_k == 1:
            widths = tile_subtile_widths(kind, config.tile_n)
        else:
            widths = split_k_subtile_widths(kind)
        split_k = 1 if kind.acc_dtype == "Int32" else config.split_k
        promotes = promotes_fp8(kind, config.fast_accumulation)
        order = SummationOrder(self.name, split_k, promotes, reduction_widths(kind, widths))
        is_own = config.stream_k and kind.acc_dtype != "Int32"
        return order._replace(stream_k=config) if is_own else order

    def general_configs(self, problem: GemmProblem, config: Sm90Config) -> Sequence[Sm90Config]:
        """One doesn't split K, and one splits it in any way. Those of Stream-K stand alone."""
        fast = config.fast_accumulation
        whole = replace(_GENERAL, fast_accumulation=fast)
        split = replace(_GENERAL_SPLIT, fast_accumulation=fast, split_k=max(config.split_k, 2))
        general = [x for x in (whole, split) if _kind_refusal(problem.kind, x) is None]
        if problem.k < _LONG_K_TILES * tile_k_of(problem.kind.a.element_type):
            return general
        shipped = _suitable(problem.kind, _fast_configs() if fast else CONFIGS)
        return general + [x for x in shipped if x.stream_k]

    def compiled_part(self, config: Sm90Config) -> tuple[Sm90Config, dict[str, int]]:
        if not (config.dynamic_split_k or config.cluster_split_k):
            return config, {}
        return replace(config, split_k=2), {"split_k": config.split_k}

    def build(self, config: Sm90Config) -> Sm90Gemm:
        return Sm90Gemm(config)

    def _configs(self, kind: GemmKind) -> Sequence[Sm90Config]:
        shipped = CONFIGS + _fast_configs() if _has_fast_configs(kind) else CONFIGS
        if has_groups(kind):
            shipped = tuple(
                dict.fromkeys(_grouped_configs(kind, _has_fast_configs(kind)) + shipped)
            )
        return [config for config in shipped if _kind_refusal(kind, config) is None]

    def _refusal(self, kind: GemmKind, problem: GemmProblem, config: Sm90Config) -> str | None:
        if config.fast_accumulation and not problem.fast_accumulation:
            return "fast accumulation must be allowed"
        return (
            workspace_refusal(self.workspace_bytes(problem, config), config.split_k)
            or _operands_refusal(kind, problem)
            or _kind_refusal(kind, config)
            or _size_refusal(kind, problem, config)
        )


SM90 = Sm90()


@cache
def _placement_of_pairs(device: Device) -> int:
    return placement_of(device.max_active_clusters)


def _workspace_bytes(m: int, n: int, batch: int, config: Sm90Config) -> int:
    if config.stream_k:
        pieces = MAX_PIECES_PER_CLUSTER * _most_stream_k_clusters(m, n, batch, config)
        return pieces * config.cluster_size * config.tile_warps * slot_bytes(config.acc_regs)
    if not config.has_second_kernel:
        return 0
    rows, columns = (n, m) if config.swap_ab else (m, n)
    return partials_bytes(rows, columns, batch, config.split_k)


def _most_stream_k_clusters(m: int, n: int, batch: int, config: Sm90Config) -> int:
    """No more can have work than an owner for each tile, and one for each of its pieces."""
    rows, columns = (n, m) if config.swap_ab else (m, n)
    down = -(-rows // (config.tile_m * config.cluster_m))
    across = -(-columns // (config.tile_n * config.cluster_n))
    return max(min(down * across * batch * (1 + MAX_PIECES), _MAX_SMS // config.cluster_size), 1)


def _has_fast_configs(kind: GemmKind) -> bool:
    return kind.a.element_type.width == 8 and not kind.has_block_scales


@cache
def _fast_configs() -> tuple[Sm90Config, ...]:
    return tuple(replace(config, fast_accumulation=True) for config in CONFIGS)


@lru_cache(maxsize=_REMEMBERED_RANKINGS)
def _grouped_configs(kind: GemmKind, allows_fast: bool) -> tuple[Sm90Config, ...]:
    own = grouped_configs(kind)
    return (*(replace(x, fast_accumulation=True) for x in own), *own) if allows_fast else own


@lru_cache(maxsize=_REMEMBERED_RANKINGS)
def _rank_grouped(problem: GemmProblem, device: Device, made_for_groups: bool) -> list[Sm90Config]:
    """Rank the configs that are made for groups, or else those of dense GEMMs."""
    kind = SM90.specialize(problem.kind)
    if kind is None or _operands_refusal(kind, problem):
        return []
    problem, sms = problem._replace(kind=kind), min(device.sm_count, problem.max_sms or _MAX_SMS)
    allows_fast = problem.fast_accumulation and _has_fast_configs(kind)
    configs = own = _grouped_configs(kind, allows_fast)
    if not made_for_groups:
        dense = CONFIGS + _fast_configs() if allows_fast else CONFIGS
        configs = tuple(config for config in dense if config not in own)
    usable = [
        config
        for config in _suitable(kind, configs)
        if config.cluster_size <= sms and _size_refusal(kind, problem, config) is None
    ]
    return sorted(usable, key=lambda x: (not x.fast_accumulation, grouped_time(problem, x, sms)))


def _kind_refusal(kind: GemmKind, config: Sm90Config) -> str | None:
    """Return why a config computes no problem of a kind, if it doesn't."""
    has_block_scales, is_gated = kind.has_block_scales, kind.is_gated
    if not config.can_promote and promotes_fp8(kind, config.fast_accumulation):
        return "the tile leaves no registers to promote FP8 accumulators in"
    is_halved = promoted_columns(config.tile_n) < config.tile_n
    if is_halved and promotes_fp8(kind, config.fast_accumulation) and not kind.block_columns:
        return "a tile is promoted in halves only for block_quantize"
    if kind.acc_dtype == "Int32" and config.tile_n > 32 and config.tile_n % 16:
        return "an integer WGMMA of over 32 columns has a multiple of 16"
    if has_block_scales and (config.tile_n % 16 or config.warpgroups == 3):
        return "block scales need two consumer warpgroups and a multiple of 16 columns"
    if kind.has_column_scales and (refusal := _column_scales_refusal(kind, config)):
        return refusal
    if has_groups(kind) and (refusal := groups_refusal(kind, config)):
        return refusal
    reduces = kind.epilogue is not None and kind.epilogue.program.reduces
    if config.cluster_split_k and reduces and config.tile_n % REDUCTION_COLUMNS:
        return f"a reduction in a cluster needs a multiple of {REDUCTION_COLUMNS} columns"
    if is_gated and config.tile_n % 32:
        return "a gated epilogue needs a multiple of 32 columns"
    if config.swap_ab and (has_block_scales or is_gated or kind.convolution):
        return "block scales, gates and images can't be swapped"
    if config.swap_ab and kind.epilogue and not kind.epilogue.program.is_elementwise:
        return "an epilogue with halves, blocks, rope or a reduction can't be swapped"
    if kind.partner_distance and config.cluster_split_k:
        return "a cluster divides a head's columns among its CTAs, so can't rotate them"
    if refusal := block_refusal(kind, config.tile_n, config.split_k):
        return refusal
    if refusal := partner_refusal(kind, config.tile_n, config.has_second_kernel):
        return refusal
    if refusal := transposing_refusal(kind, config):
        return refusal
    if config.tile_n % 16 and (kind.a if config.swap_ab else kind.b).major != "k":
        return f"{config.tile_n} columns need a K-major operand"
    return None


def _column_scales_refusal(kind: GemmKind, config: Sm90Config) -> str | None:
    is_offered = config.tile_n in (64, 128, 160) and config.cluster_m * config.cluster_n <= (
        1 if config.divides_k else 2
    )
    if not is_offered or config.tile_m < 64 or (config.ping_pong and config.rows > 64):
        return "with 1x128 scales for B, only a few tiles are offered"
    # The consumers need all the registers that a producer without `cp.async` can give up.
    are_by_tma = all(scale and scale.factors.fits_tma for scale in (kind.a_scale, kind.b_scale))
    if config.acc_regs >= 128 and (kind.epilogue or not are_by_tma):
        return "this tile takes 1x128 scales of B only by TMA, and then takes no epilogue"
    return None


def _size_refusal(kind: GemmKind, problem: GemmProblem, config: Sm90Config) -> str | None:
    """Return why a config can't take a problem's N, K or `max_sms`, if it can't."""
    tile_k = tile_k_of(kind.a.element_type)
    if refusal := split_refusal(problem, tile_k, config.split_k, config.cluster_split_k):
        return refusal
    if (
        kind.b_scale
        and kind.has_block_scales
        and kind.loads_halves
        and not config.has_second_kernel
    ):
        step = columns_per_scale(config.tile_n // 2, kind.b_scale.block[0])
        if problem.n // 2 % step:
            return f"with block scales, the second half of B must start on a multiple of {step}"
    return None


def _operands_refusal(kind: GemmKind, problem: GemmProblem) -> str | None:
    """Return why no config computes a problem, if none does."""
    if problem.k == 0:
        return "K must be at least 1"
    return im2col_refusal(kind.convolution, kind.window) or second_half_refusal(kind, problem.n)


def im2col_refusal(moves: Convolution | None, window: Sequence[int]) -> str | None:
    """Return why a convolution's steps don't fit the fields that TMA has for them, if so."""
    if moves is None:
        return None
    limit = 1 << (16 // len(moves.stride) - 1)  # The spatial modes share 16 bits.
    for taps, step, pad, gap in zip(window, moves.stride, moves.padding, moves.dilation):
        reach = (taps - 1) * gap
        fits_corners = pad <= limit and -limit <= pad - reach < limit and reach < 2 * limit
        if step > _MAX_WINDOW_STEP or not fits_corners:
            return (
                f"TMA needs a `stride` up to {_MAX_WINDOW_STEP}, and a `padding` that is under "
                f"{limit} and within that of the window's reach, unlike {moves}"
            )
    return None


@lru_cache(maxsize=_REMEMBERED_RANKINGS)
def _suitable(kind: GemmKind, configs: tuple[Sm90Config, ...]) -> list[Sm90Config]:
    return [x for x in configs if _kind_refusal(kind, x) is None and fits_registers(kind, x)]


class Ranking:
    """Orders some configs for problems that differ only in M. Their kind is specialised."""

    def __init__(
        self, problem: GemmProblem, device: Device, configs: tuple[Sm90Config, ...]
    ) -> None:
        sms = min(device.sm_count, problem.max_sms or device.sm_count)
        resident = {  # The simulator admits a cluster that is larger than itself.
            size: min(device.max_active_clusters(size), device.sm_count // size)
            for size in {config.cluster_size for config in configs}
        }
        sizes = {size for size, count in resident.items() if count and size <= sms}
        self._n, self._batch = problem.n, problem.batch
        self._configs = [
            config
            for config in _suitable(problem.kind, configs)
            if config.cluster_size in sizes and _size_refusal(problem.kind, problem, config) is None
        ]
        self._model = CostModel(problem, self._configs, device.sm_count, resident)
        # For each M that has been ranked, as by a warmup, the index of the best config.
        self._best = array("h", [-1]) * _REMEMBERED_M

    def best_first(self, m: int) -> Iterator[Sm90Config]:
        """Yield the configs that suit this M. The first is far cheaper to find than the rest."""
        if not self._configs:
            return
        if m >= _REMEMBERED_M:
            at = best_index(self._model, m)
        elif (at := self._best[m]) < 0:
            at = self._best[m] = best_index(self._model, m)
        best = self._configs[at]
        if self._has_room(m, best):
            yield best
        for index in self._model.predict(m).argsort(kind="stable"):
            config = self._configs[index]
            if config is not best and self._has_room(m, config):
                yield config

    def _has_room(self, m: int, config: Sm90Config) -> bool:
        return _workspace_bytes(m, self._n, self._batch, config) <= MAX_WORKSPACE_BYTES


@lru_cache(maxsize=_REMEMBERED_RANKINGS)
def _rankings(problem: GemmProblem, device: Device) -> tuple[Ranking, ...]:
    kind = SM90.specialize(problem.kind)
    if kind is None or _operands_refusal(kind, problem):
        return ()
    exact = Ranking(problem._replace(kind=kind, fast_accumulation=False), device, CONFIGS)
    if problem.fast_accumulation and _has_fast_configs(kind):
        return Ranking(problem._replace(kind=kind), device, _fast_configs()), exact
    return (exact,)
