"""Which configs compute a problem, and which is likely to be fastest."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from warploom import Numeric

from ...common.epilogue.split_k import partials_bytes
from ...common.tensors import SWIZZLE_BYTES
from .block_scales import columns_per_scale
from .config import Sm90Config
from .configs import CONFIGS
from .cost import CostModel, Work

_MAX_WORKSPACE_BYTES = 64 << 20
_REGISTERS_PER_BYTE = 8  # A thread has 32 values of a piece, or 16 columns of each of two pieces.
_GROUPED_WEIGHT = 3  # Each piece can be stored in two ways, and its inputs outlive the branch.
_SWAPPED_WEIGHT = 2  # Neighbours in a thread are not neighbours in memory, so none are packed.
_MANY_SPARE = 80  # Registers. They do for all but rare epilogues, and smaller tiles are slow.


class Kind(NamedTuple):
    """What decides whether a config can compute a product, whatever its sizes.

    `dtype` is that of A. FP8 sums are promoted to FP32 unless `fast_accumulation` is asked for.
    """

    dtype: type[Numeric]
    has_block_scales: bool = False
    is_grouped: bool = False
    is_gated: bool = False
    fast_accumulation: bool = False
    is_convolution: bool = False

    @property
    def promotes(self) -> bool:
        is_fp8 = self.dtype.is_float and self.dtype.width == 8
        return self.has_block_scales or (is_fp8 and not self.fast_accumulation)

    def allows(self, config: Sm90Config) -> bool:
        """Whether a config computes this kind of product. See `refusal` for the sizes."""
        is_one_way = (
            self.has_block_scales or self.is_grouped or self.is_gated or self.is_convolution
        )
        return not (
            (self.promotes and not config.can_promote)
            or (self.dtype.is_integer and config.tile_n > 32 and config.tile_n % 16)
            or (self.has_block_scales and (config.tile_n % 16 or config.warpgroups == 3))
            or (self.is_grouped and (config.split_k > 1 or config.cluster_size > 2))
            or (self.is_gated and config.tile_n % 32)
            or (is_one_way and config.swap_ab)
        )


class Problem(NamedTuple):
    """A product. `n` counts the columns before any gate, and `k` is a convolution's whole window.

    `groups` is 0 unless it is grouped. `pitch` is the bytes from one row of A to the next, if
    that is not K's. `fused_bytes` adds up the element sizes of the row scales and of the
    epilogue's tensors, but for those of a single value. `by_rows` says of A, of B as (N, K) and
    of the result whether its rows are contiguous.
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
    is_elementwise: bool = True
    by_rows: tuple[bool, bool, bool] = (True, True, True)


@cache
def configs_for(kind: Kind) -> tuple[Sm90Config, ...]:
    """Return the configs that compute a kind of product."""
    fast = kind.fast_accumulation and not kind.promotes and kind.dtype.width == 8
    return tuple(replace(x, fast_accumulation=fast) for x in CONFIGS if kind.allows(x))


def suits(problem: Problem, config: Sm90Config) -> bool:
    """Whether a config computes a problem, and is likely not to spill."""
    is_able = problem.kind.allows(config) and refusal(problem, config) is None
    return is_able and fits_registers(problem, config)


def refusal(problem: Problem, config: Sm90Config) -> str | None:
    """Return why a config can't compute a problem's sizes, if it can't."""
    kind, splits = problem.kind, config.split_k
    if -(-problem.k * kind.dtype.bytes // SWIZZLE_BYTES) < splits:
        return f"K must give each of {splits} splits some work"
    if workspace_bytes(problem, config) > _MAX_WORKSPACE_BYTES:
        return f"the workspace of {splits} splits must fit {_MAX_WORKSPACE_BYTES >> 20} MiB"
    if config.swap_ab and not problem.is_elementwise:
        return "an epilogue with halves or a reduction can't be swapped"
    if config.tile_n % 16 and not problem.by_rows[not config.swap_ab]:
        return f"{config.tile_n} columns need a K-major operand"
    if kind.is_gated and kind.has_block_scales and splits == 1:
        run = columns_per_scale(config.tile_n // 2)
        if problem.n // 2 % run:
            return f"with block scales, the second half of B must start on a multiple of {run}"
    return None


def fits_registers(problem: Problem, config: Sm90Config) -> bool:
    """Whether what the epilogue holds is likely to fit beside the sums, without spills."""
    if config.split_k > 1:  # The second kernel has the epilogue.
        return True
    kind = problem.kind
    may_compute = problem.has_epilogue or kind.dtype.width == 8  # These mostly come with scales.
    weight = _GROUPED_WEIGHT if kind.is_grouped else _SWAPPED_WEIGHT if config.swap_ab else 1
    held = _REGISTERS_PER_BYTE * max(weight * problem.fused_bytes, may_compute)
    return config.spare_registers >= min(held, _MANY_SPARE)


def workspace_bytes(problem: Problem, config: Sm90Config) -> int:
    """Return the size of the workspace that a config needs, aligned to 16 bytes."""
    sizes = (problem.n, problem.m) if config.swap_ab else (problem.m, problem.n)
    return partials_bytes(*sizes, problem.batch, config.split_k) if config.split_k > 1 else 0


def rank(
    problem: Problem, device: Any, configs: tuple[Sm90Config, ...] | None = None
) -> list[Sm90Config]:
    """Return the configs that take a problem and fit it, best first, for a device's properties."""
    configs = configs or configs_for(problem.kind)
    model = _model(configs)
    resident = {  # The simulator admits a cluster that is larger than itself.
        size: min(device.max_active_clusters(size), device.sm_count // size)
        for size in set(model.cluster_size.tolist())
    }
    clusters = [max(resident[size], 1) for size in model.cluster_size]
    times = model.predict(work_of(problem), device.sm_count, clusters)
    ranked = [configs[index] for index in times.argsort(kind="stable")]
    return [x for x in ranked if resident[x.cluster_size] and suits(problem, x)]


def work_of(problem: Problem) -> Work:
    """Return a problem as the cost model sees it."""
    kind = problem.kind
    row_bytes = problem.k * kind.dtype.bytes
    return Work(
        problem.m,
        problem.n,
        row_bytes,
        problem.pitch or row_bytes,
        problem.result_bytes / (1 + kind.is_gated),
        problem.batch,
        problem.groups,
        problem.has_epilogue,
        kind.promotes,
        kind.has_block_scales,
        *problem.by_rows,
    )


_model = cache(CostModel)
