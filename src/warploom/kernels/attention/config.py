"""The choices that a forward kernel is built from, and a model of the time that each takes."""

from __future__ import annotations

from typing import NamedTuple

from ..common.fragments import WARPGROUP_ROWS
from .problem import AttentionKind, AttentionProblem, Functions


class ForwardConfig(NamedTuple):
    """Each of the `warpgroups` has 64 rows of scores, and takes `tile_n` keys at a step.

    The result is stored through shared memory `store_columns` columns at a time, or with 0 from
    registers. A tile has room for `group` heads of each query, and has one of `splits` of the keys.
    If it `is_dynamic`, CTAs take their tiles on demand.
    """

    warpgroups: int
    tile_n: int
    store_columns: int
    q_stages: int = 1
    kv_stages: int = 2
    group: int = 1
    splits: int = 1
    is_dynamic: bool = False

    @property
    def tile_m(self) -> int:
        """The rows of a tile."""
        return self.warpgroups * WARPGROUP_ROWS

    @property
    def corrects_late(self) -> bool:
        """Whether the accumulators are rescaled under the next Q K^T, and not before its turn."""
        return self.warpgroups < 3

    @property
    def registers(self) -> tuple[int | None, int | None]:
        """The registers of a loader's thread and of a consumer's, unless all can have the most."""
        return {2: (24, 240), 3: (32, 160)}.get(self.warpgroups, (None, None))


class _Timed(NamedTuple):
    """A config, with the microseconds that an SM takes for a step and for the rest of a tile."""

    config: ForwardConfig
    step: float
    tile: float


# By head size, fitted on an H200. All fit in 227 KiB of shared memory, and in their registers. Only
# the last two leave registers for functions, groups and splits. More stages make decoding slower.
_CONFIGS = {
    64: (
        _Timed(ForwardConfig(3, 128, 64, 2), 1.4, 1.8),
        _Timed(ForwardConfig(2, 128, 64, 2), 1.15, 0.8),
        _Timed(ForwardConfig(1, 128, 0, 2, 3), 0.8, 0.8),
    ),
    96: (
        _Timed(ForwardConfig(2, 128, 96, 2), 1.25, 1.2),
        _Timed(ForwardConfig(1, 128, 0, 2, 3), 0.92, 0.9),
    ),
    128: (
        _Timed(ForwardConfig(2, 128, 128, 2), 1.4, 1.7),
        _Timed(ForwardConfig(1, 128, 0, 2, 2), 1.06, 1.0),
    ),
    192: (
        _Timed(ForwardConfig(2, 112, 0), 1.72, 2.7),
        _Timed(ForwardConfig(2, 96, 96), 1.53, 2.5),
        _Timed(ForwardConfig(1, 64, 0, 1, 3), 0.75, 1.4),
    ),
    256: (
        _Timed(ForwardConfig(2, 80, 0), 1.92, 2.5),
        _Timed(ForwardConfig(2, 64, 128), 1.6, 2.0),
        _Timed(ForwardConfig(1, 64, 0, 1, 2), 0.88, 1.5),
    ),
}
_BYTES_PER_MICROSECOND = 4.4e6
_COMBINATION_MICROSECONDS, _COMBINED_PER_MICROSECOND = 1.5, 2e6
_FRAGMENT_REGISTERS = 192  # The rest hold addresses, indices and what a function computes.
_MARGIN = 1.03  # By which groups and splits must win, so that few kernels are compiled.
_SAMPLES, _UNEVEN = 8, 1.2
_MOST_WAVES = 4  # Splits are tried that just fill up to so many.


def forward_configs(problem: AttentionProblem, sm_count: int) -> list[ForwardConfig]:
    """Return the configs for a problem, best first, each with its best number of splits."""
    kind, times = problem.kind, {}
    table = _CONFIGS.get(kind.head_size, ())
    shared = problem.heads // max(problem.kv_heads, 1)
    for timed in table[-2:] if kind.functions != Functions() else table:
        config, is_roomy = timed.config, timed in table[-2:]
        config = config._replace(tile_n=min(config.tile_n, _most_keys(kind)))
        timed = timed._replace(step=timed.step * config.tile_n / timed.config.tile_n)
        padded = 1 << (shared - 1).bit_length()
        for group in (1, padded) if is_roomy and 1 < shared <= config.tile_m else (1,):
            work = _Work.of(problem, config._replace(group=group))
            time, splits = min(
                (_microseconds(work, timed, x, sm_count), x)
                for x in (_split_counts(work, sm_count) if is_roomy else {1})
            )
            is_dynamic = _is_dynamic(kind, config, work.tiles * splits / sm_count)
            own = config._replace(group=group, splits=splits, is_dynamic=is_dynamic)
            if group > 1 or splits > 1:
                own, time = own._replace(store_columns=0), time * _MARGIN
            times[own] = time
    return sorted(times, key=times.__getitem__)


def _most_keys(kind: AttentionKind) -> int:
    """Return the keys of a step for which a thread has registers, with the functions' operands.

    The allowances are the least with which the usual functions were found not to spill.
    """
    functions, per_key = kind.functions, 3 / 4  # Its scores, and their weights.
    for operand in functions.operands:
        if operand.dtype and "key" in operand.modes:
            rows = 2 if "query" in operand.modes else 1
            per_key += rows * -(-operand.dtype.width // 32) / 4
            per_key += 0 if operand.has_adjacent_keys else 1 / 4  # The offset of each.
    room = _FRAGMENT_REGISTERS - kind.head_size // 2
    if functions.score and functions.mask:
        room -= 16
    if kind.head_size == 256:
        room -= 4
    return max(int(room / per_key) // 16, 1) * 16 if functions != Functions() else 256


def _is_dynamic(kind: AttentionKind, config: ForwardConfig, waves: float) -> bool:
    """Dealing tiles on demand costs a microsecond, unless a mask's lists need a kernel anyway."""
    if kind.functions.mask or (kind.is_packed and not kind.is_cached):
        return True
    # Where memory is the limit, some SMs get more of its bandwidth than others.
    return waves > 1 if kind.is_cached else waves > 3 and config.warpgroups == 1


class _Work(NamedTuple):
    """How many tiles there are, their mean and most steps, and the bytes of K and V and of Q."""

    tiles: int
    mean: float
    most: int
    key_bytes: int
    query_bytes: int

    @staticmethod
    def of(problem: AttentionProblem, config: ForwardConfig) -> _Work:
        """Packed sequences are taken to have equal lengths, and a cache to be full."""
        kind, batch, rows = problem.kind, max(problem.batch, 1), config.tile_m // config.group
        sequences = batch if kind.is_packed else 1
        queries = max(-(-problem.queries // sequences), 1)
        keys = problem.keys if kind.is_cached else problem.keys // sequences

        def seen(first: int, last: int) -> range:
            left, right = (keys + queries if side is None else side for side in kind.window)
            shift = keys - queries
            return range(max(first + shift - left, 0), min(last + shift + right + 1, keys))

        def steps(block: int) -> int:
            own = seen(block * rows, min((block + 1) * rows, queries) - 1)
            return max(-(-own.stop // config.tile_n) - own.start // config.tile_n, 1)

        blocks, row_bytes = -(-queries // rows), kind.head_size * kind.dtype.bytes
        count = min(blocks, _SAMPLES)
        samples = [steps(x * (blocks - 1) // max(count - 1, 1)) for x in range(count)]
        return _Work(
            max(batch * blocks * (problem.kv_heads if config.group > 1 else problem.heads), 1),
            sum(samples) / count,
            max(samples),
            2 * batch * problem.kv_heads * len(seen(0, queries - 1)) * row_bytes,
            batch * problem.heads * queries * row_bytes,
        )


def _split_counts(work: _Work, sms: int) -> set[int]:
    counts = {sms * halves // (2 * work.tiles) for halves in range(1, 2 * _MOST_WAVES + 1)}
    return {max(min(x, work.most), 1) for x in (1, 2, *counts)}


def _microseconds(work: _Work, timed: _Timed, splits: int, sms: int) -> float:
    tiles = work.tiles * splits
    # Each split writes a result of twice Q's size, which is then read.
    partials = 2 * splits * work.query_bytes if splits > 1 else 0
    memory = (work.key_bytes + 2 * work.query_bytes + partials) / tiles / _BYTES_PER_MICROSECOND
    mean = max(work.mean / splits, 1) * timed.step + timed.tile
    longest = -(-work.most // splits) * timed.step + timed.tile

    def wave(ctas: float, compute: float) -> float:
        return float((compute**4 + (ctas * memory) ** 4) ** 0.25)  # They don't overlap wholly.

    waves, rest = divmod(tiles, sms)
    if work.most > _UNEVEN * work.mean:  # Short tiles fill the gaps.
        time = max(tiles / sms * wave(sms, mean), longest)
    else:
        time = waves * wave(sms, mean) + (wave(rest, mean if waves else longest) if rest else 0)
    combination = _COMBINATION_MICROSECONDS + partials / _COMBINED_PER_MICROSECOND
    return time + combination if partials else time
