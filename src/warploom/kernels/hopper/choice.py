"""Which configs compute a problem, and which is likely to be fastest."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from itertools import product
from typing import Any, NamedTuple

from warploom import Numeric

from .config import MAX_SUMS, TILE_K_BYTES, GemmConfig
from .cost import CostModel, Work
from .reduction import parts_bytes
from .scaling import run_of

_FUSED_EPILOGUE = 3  # About what an activation adds to the cost of a value.
_MAX_WORKSPACE_BYTES = 64 << 20
_REGISTERS_PER_BYTE = 8  # A thread has 32 values of a piece, or 16 columns of each of two pieces.
_GROUPED_WEIGHT = 3  # Each piece can be stored in two ways, and its inputs outlive the branch.
_FEW_SUMS = 128  # These leave room for all but rare epilogues, and smaller tiles are slow.


def _family(
    tile_m: int,
    widths: Iterable[int],
    *clusters: tuple[int, int],
    splits: Iterable[int] = (1,),
    **form: Any,
) -> list[GemmConfig]:
    choices = product(widths, clusters or [(1, 1)], splits)
    return [GemmConfig(tile_m, n, *cluster, splits=s, **form) for n, cluster, s in choices]


CONFIGS = (
    *_family(256, (128,), (1, 2), (2, 1), (1, 1)),
    *_family(256, (144, 160, 176, 192), (1, 2)),
    *_family(128, (256,), (2, 1), (1, 1)),
    *_family(128, (96, 144, 176, 192, 224), (2, 1)),
    *_family(128, (48, 80, 128, 144, 160, 192, 224), (1, 2)),
    *_family(128, (96, 128, 224), (4, 1), (1, 4)),
    *_family(128, (128,), (2, 2)),
    *_family(128, (64,), (2, 1), (1, 4)),
    *_family(128, (128, 192, 256), (2, 1), splits=(3, 4, 6)),
    *_family(128, (128,), splits=(8,)),
    *_family(128, (64,), splits=(3, 4, 6)),
    *_family(128, (160, 176, 208), (2, 1), ping_pong=True),
    *_family(128, (192,), ping_pong=True),
    *_family(128, (128,), (1, 2), ping_pong=True),
    *_family(64, (64,), (1, 1), (2, 1), (1, 4), ping_pong=True),
    *_family(64, (16, 96, 128), ping_pong=True),
    *_family(64, (32, 96), (1, 2), ping_pong=True),
    *_family(64, (64,), splits=(8, 16), ping_pong=True),
    *_family(64, (96,), splits=(2,), ping_pong=True),
    *[x for m in (16, 32) for x in _family(m, (16, 32, 48, 80, 96, 112), ping_pong=True)],
    *[x for m in (16, 32) for x in _family(m, (64,), splits=(2, 8), ping_pong=True)],
)


class Kind(NamedTuple):
    """What decides whether a config can compute a product, whatever its sizes.

    `dtype` is that of A. FP8 sums are promoted to FP32 unless `fast_accumulation` is asked for.
    """

    dtype: type[Numeric]
    has_block_scales: bool = False
    is_grouped: bool = False
    is_gated: bool = False
    fast_accumulation: bool = False

    @property
    def promotes(self) -> bool:
        is_fp8 = self.dtype.is_float and self.dtype.width == 8
        return self.has_block_scales or (is_fp8 and not self.fast_accumulation)


class Problem(NamedTuple):
    """A product. `n` counts the columns before any gate, and `k` is a convolution's whole window.

    `groups` is 0 unless it is grouped. `pitch` is the bytes from one row of A to the next, if
    that is not K's. `fused_bytes` adds up the element sizes of the row scales and of the
    epilogue's tensors, but for those of a single value.
    """

    kind: Kind
    m: int
    n: int
    k: int
    batch: int = 1
    groups: int = 0
    result_bytes: int = 2
    has_epilogue: bool = False
    pitch: int | None = None
    fused_bytes: int = 0


@cache
def configs_for(kind: Kind) -> tuple[GemmConfig, ...]:
    """Return the configs that compute a kind of product. See `takes` for the sizes."""
    fast = kind.fast_accumulation and not kind.promotes and kind.dtype.width == 8
    return tuple(
        GemmConfig(**vars(config) | {"fast_accumulation": fast})
        for config in CONFIGS
        if (config.can_promote or not kind.promotes)
        and not (kind.is_grouped and (config.splits > 1 or config.cluster_size > 2))
        and not (kind.is_gated and config.tile_n % (32 * config.cluster_m))
    )


def takes(problem: Problem, config: GemmConfig) -> bool:
    """Whether a config for a problem's kind can also compute its sizes."""
    return refusal(problem, config) is None


def refusal(problem: Problem, config: GemmConfig) -> str | None:
    """Return why a config can't compute a problem's sizes, if it can't."""
    kind, splits = problem.kind, config.splits
    if -(-problem.k * kind.dtype.bytes // TILE_K_BYTES) < splits:
        return f"K must give each of {splits} splits some work"
    if workspace_bytes(problem, config) > _MAX_WORKSPACE_BYTES:
        return f"the workspace of {splits} splits must fit {_MAX_WORKSPACE_BYTES >> 20} MiB"
    if kind.is_gated and kind.has_block_scales and splits == 1:
        run = run_of(config.tile_n // 2)
        if problem.n // 2 % run:
            return f"with block scales, the second half of B must start on a multiple of {run}"
    return None


def fits_registers(problem: Problem, config: GemmConfig) -> bool:
    """Whether what the epilogue holds is likely to fit beside the sums, without spills."""
    if config.splits > 1:  # The second kernel has the epilogue.
        return True
    kind = problem.kind
    may_compute = problem.has_epilogue or kind.dtype.width == 8  # These mostly come with scales.
    weight = _GROUPED_WEIGHT if kind.is_grouped else 1
    held = _REGISTERS_PER_BYTE * max(weight * problem.fused_bytes, may_compute)
    return config.sums <= max(MAX_SUMS - held, _FEW_SUMS)


def workspace_bytes(problem: Problem, config: GemmConfig) -> int:
    """Return the size of the workspace that a config needs, aligned to 16 bytes."""
    splits = config.splits
    return parts_bytes(problem.m, problem.n, problem.batch, splits) if splits > 1 else 0


def rank(problem: Problem, device: Any) -> list[GemmConfig]:
    """Return the configs that take a problem and fit it, best first, for a device's properties."""
    kind = problem.kind
    configs, model = configs_for(kind), _model(kind)
    row_bytes = problem.k * kind.dtype.bytes
    work = Work(
        problem.m,
        problem.n,
        row_bytes,
        problem.pitch or row_bytes,
        problem.result_bytes / (1 + kind.is_gated),
        problem.batch,
        problem.groups,
        _FUSED_EPILOGUE if problem.has_epilogue else 1,
        kind.promotes,
    )
    resident = {size: device.max_active_clusters(size) for size in set(model.cluster_sizes)}
    times = model.predict(
        work, device.sm_count, [max(resident[size], 1) for size in model.cluster_sizes]
    )
    ranked = [configs[index] for index in times.argsort(kind="stable")]
    return [
        config
        for config in ranked
        if resident[config.cluster_size]
        and takes(problem, config)
        and fits_registers(problem, config)
    ]


@cache
def _model(kind: Kind) -> CostModel:
    return CostModel(configs_for(kind))
