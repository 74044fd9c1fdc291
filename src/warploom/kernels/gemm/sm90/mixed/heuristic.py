"""Which configs of the Hopper GEMM take mixed inputs, and which is likely fastest."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from warploom import Numeric
from warploom.ir import SM_90A, Target

from ....common.fragments import GROUP_COLUMNS, WARP_ROWS
from ...architecture import Architecture, Device, SummationOrder, reduction_widths, split_refusal
from ...mixed_inputs import MixedInputs
from ...problem import GemmKind, GemmProblem, TensorKind
from ...spaces import KindSpace, TmaLayouts
from ..kernel import Sm90Gemm
from .config import MixedConfig
from .configs import CONFIGS, GENERAL
from .cost import predicted_time, weights_of
from .epilogue import ROW_REDUCTION_REFUSAL
from .loader import SECOND_HALF_REFUSAL, Grouping
from .mainloop import RowOrder
from .parts import stage_count

_FEWEST_STAGES = 3
_REMEMBERED_RANKINGS = 512


def _weight_layouts(name: str, dtype: type[Numeric]) -> list[TensorKind]:
    return [TensorKind.aligned(dtype, "k")._replace(extent_divisor=1, fits_tma=True)]


def _group_layouts(dtype: type[Numeric]) -> list[TensorKind]:
    layouts = (TensorKind.aligned(dtype, major) for major in "mk")
    return [layout._replace(extent_divisor=1, fits_tma=True) for layout in layouts]


_LAYOUTS = TmaLayouts(transposed_widths=())
_EITHER = MixedInputs(_weight_layouts, group_layouts=_group_layouts)
_B = replace(_EITHER, operands="b")
DENSE = KindSpace("dense", {}, _LAYOUTS.dense, mixed=_EITHER)
GROUPED = KindSpace(
    "grouped", {}, _LAYOUTS.grouped, gathered_layouts=_LAYOUTS.gathered_rows, mixed=_B
)
MASKED = KindSpace("masked", {}, _LAYOUTS.dense, mixed=_B)


class Sm90Mixed(Architecture[MixedConfig]):
    """Dense, grouped and masked GEMMs with mixed inputs."""

    name, spaces = "sm90 mixed-input", (DENSE, GROUPED, MASKED)

    def runs_on(self, kind: GemmKind, target: Target) -> bool:
        return target == SM_90A

    def rank(self, problem: GemmProblem, device: Device) -> Iterator[MixedConfig]:
        """Tiles come in steps of eight rows, so each eight values of M share a ranking."""
        if (kind := self.specialize(problem.kind)) is None:
            return iter(())
        m = problem.m + -problem.m % GROUP_COLUMNS
        return iter(_ranked(problem._replace(kind=kind, m=m), device))

    def summation_order(self, kind: GemmKind, config: MixedConfig) -> SummationOrder:
        """A split is made between stages, and within them between warps.

        With `mma.sync`, a group's accumulators are scaled at its end, or at that of a warp's K.
        """
        is_narrow = kind.is_gated or kind.partner_distance
        widths = reduction_widths(kind, [GROUP_COLUMNS if is_narrow else 2 * GROUP_COLUMNS])
        name = f"{self.name} by {'WGMMA' if config.uses_wgmma else 'mma.sync'}"
        if config.cluster_split_k or not config.uses_wgmma:
            name += f", in {config.warps_k} parts of {config.own_k}"
        return SummationOrder(name, config.split_k, reduction_widths=widths)

    def general_configs(self, problem: GemmProblem, config: MixedConfig) -> Sequence[MixedConfig]:
        """One stands in for all the configs that use WGMMAs and don't split K."""
        return [] if self.can_implement(problem, GENERAL) else [GENERAL]

    def build(self, config: MixedConfig) -> Sm90Gemm:
        return Sm90Gemm(config)

    def _configs(self, kind: GemmKind) -> Sequence[MixedConfig]:
        return _configs(kind)

    def _refusal(self, kind: GemmKind, problem: GemmProblem, config: MixedConfig) -> str | None:
        return _kind_refusal(kind, config) or _size_refusal(problem._replace(kind=kind), config)


SM90_MIXED = Sm90Mixed()


@lru_cache(maxsize=_REMEMBERED_RANKINGS)
def _configs(kind: GemmKind) -> list[MixedConfig]:
    """Weights of eight bits have stages of half the K, if they can."""
    configs = CONFIGS
    if weights_of(kind)[0].element_type.width == 8:
        configs = tuple(replace(x, tile_k=x.tile_k // 2) if x.own_k > 64 else x for x in configs)
    return [config for config in dict.fromkeys(configs) if not _kind_refusal(kind, config)]


@lru_cache(maxsize=_REMEMBERED_RANKINGS)
def _ranked(problem: GemmProblem, device: Device) -> list[MixedConfig]:
    sms = min(device.sm_count, problem.max_sms or device.sm_count)
    times = {
        config: predicted_time(problem, config, SM90_MIXED.max_clusters(problem, config, device))
        for config in _configs(problem.kind)
        if config.cluster_size <= sms and not _size_refusal(problem, config)
    }
    return sorted(times, key=times.__getitem__)


def _groupings(kind: GemmKind) -> list[Grouping]:
    _, scale = weights_of(kind)
    if scale is None or (size := scale.block[1]) is None:
        return []
    tensors = filter(None, (scale.factors, scale.zero_points))
    return [Grouping(size, x.element_type.bytes, x.major == "k") for x in tensors]


def _kind_refusal(kind: GemmKind, config: MixedConfig) -> str | None:
    """Return why a config computes no problem of a kind, if it doesn't."""
    program, (weights, _) = kind.epilogue and kind.epilogue.program, weights_of(kind)
    if kind.narrow == "a" and program and not program.is_elementwise:
        return "with a narrow A, the epilogue must be elementwise"
    if program and program.quantized:
        return "a warp holds too few columns to quantise a block of them"
    if kind.form != "dense" and config.cluster_split_k:
        return "a grouped GEMM takes no split K"
    if kind.is_gathered and (config.tile_n % WARP_ROWS or config.cluster_m > 1):
        return "what is gathered needs tiles of a multiple of 16 rows, and can't be multicast"
    order = RowOrder.of(config, kind.loads_halves, kind.partner_distance)
    if not order.suits(config):
        return f"the tile doesn't hold whole heads of {2 * order.distance} columns"
    stages = stage_count(config, weights.element_type.width, _groupings(kind), kind.loads_halves)
    if stages < _FEWEST_STAGES:
        return f"shared memory holds fewer than {_FEWEST_STAGES} stages"
    return None


def _size_refusal(problem: GemmProblem, config: MixedConfig) -> str | None:
    """Return why a config can't take a problem's sizes or controls, if it can't."""
    if problem.k == 0:
        return "K must be at least 1"
    if refusal := split_refusal(problem, config.tile_k, config.split_k, config.cluster_split_k):
        return refusal
    reduces_rows = problem.kind.epilogue is not None and problem.kind.epilogue.program.reduces_rows
    if reduces_rows and config.splits_reduction_slots and problem.m > config.tile_n:
        return ROW_REDUCTION_REFUSAL
    groupings = _groupings(problem.kind) if problem.kind.loads_halves else []
    return None if all(x.can_start_at(problem.n // 2) for x in groupings) else SECOND_HALF_REFUSAL
