"""Which configs of the Hopper GEMM take mixed inputs, and which is likely fastest."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from warploom import Numeric
from warploom.ir import SM_90A, Target

from ....common.fragments import GROUP_COLUMNS, WARP_ROWS
from ....common.tensors import CHUNK_BYTES
from ...architecture import Architecture, Device, SummationOrder, reduction_widths
from ...mixed_inputs import MixedInputs
from ...problem import GemmKind, GemmProblem, TensorKind
from ...spaces import KindSpace, TmaLayouts
from ..kernel import Sm90Gemm
from .config import MixedConfig
from .configs import CONFIGS, GENERAL
from .cost import predicted_time, weights_of
from .loader import Grouping
from .parts import fitting_stages, row_order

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
        if (kind := self.specialize(problem.kind)) is None:
            return iter(())
        own = problem._replace(kind=kind)
        configs = [x for x in _configs(kind) if not _size_refusal(own, x)]
        sms = min(device.sm_count, problem.max_sms or device.sm_count)
        times = {
            config: predicted_time(own, config, self.max_clusters(own, config, device), sms)
            for config in configs
            if config.cluster_size <= sms
        }
        return iter(sorted(times, key=times.__getitem__))

    def summation_order(self, kind: GemmKind, config: MixedConfig) -> SummationOrder:
        """A split is made between stages, and within them between warpgroups."""
        is_narrow = kind.is_gated or kind.partner_distance
        widths = reduction_widths(kind, [GROUP_COLUMNS if is_narrow else 2 * GROUP_COLUMNS])
        order = SummationOrder(self.name, config.split_k, reduction_widths=widths)
        if not config.cluster_split_k:
            return order
        return order._replace(architecture=f"{self.name} by {config.warpgroups_k} x {config.own_k}")

    def general_configs(self, problem: GemmProblem, config: MixedConfig) -> Sequence[MixedConfig]:
        """One stands in for all that don't split K."""
        return [GENERAL]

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


def _kind_refusal(kind: GemmKind, config: MixedConfig) -> str | None:
    """Return why a config computes no problem of a kind, if it doesn't."""
    program, (weights, scale) = kind.epilogue and kind.epilogue.program, weights_of(kind)
    if kind.narrow == "a" and program and not program.is_elementwise:
        return "with a narrow A, the epilogue must be elementwise"
    if program and program.quantized:
        return "a warp holds too few columns to quantise a block of them"
    if kind.form != "dense" and config.cluster_split_k:
        return "a grouped GEMM takes no split K"
    if kind.is_gathered and (config.tile_n % WARP_ROWS or config.cluster_m > 1):
        return "what is gathered comes in sixteens of rows, and can't be multicast"
    order = row_order(config, kind.loads_halves, kind.partner_distance)
    if not order.suits(config.tile_m, config.rows):
        return f"the tile doesn't hold whole heads of {2 * order.distance} columns"
    groupings = []
    if scale and (group := scale.block[1]):
        tensors = filter(None, (scale.factors, scale.zero_points))
        groupings = [Grouping(group, x.element_type.bytes, x.major == "k") for x in tensors]
    stages = fitting_stages(config, weights.element_type.width, groupings, kind.loads_halves)
    if stages < _FEWEST_STAGES:
        return f"shared memory holds fewer than {_FEWEST_STAGES} stages"
    return None


def _size_refusal(problem: GemmProblem, config: MixedConfig) -> str | None:
    """Return why a config can't take a problem's sizes or controls, if it can't."""
    if -(-problem.k // config.tile_k) < config.split_k:
        return f"K must give each of {config.split_k} splits some work"
    if config.cluster_split_k and problem.max_sms is not None:
        return "split-K in a cluster is not persistent, and can't keep to `max_sms`"
    _, scale = weights_of(problem.kind)
    for tensor in (scale.factors, scale.zero_points) if scale and problem.kind.loads_halves else ():
        if (
            tensor
            and tensor.major == "m"
            and problem.n // 2 * tensor.element_type.bytes % CHUNK_BYTES
        ):
            return "the scales of the second half of B must start on a multiple of 16 bytes"
    return None
