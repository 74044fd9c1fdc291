"""Predicts the nanoseconds of the sm_80 kernels. The rates are an H100's."""

from __future__ import annotations

from math import ceil
from typing import NamedTuple

from warploom import Float32

from ...common.tensors import SWIZZLE_BYTES, is_fp8
from ..problem import GemmProblem, TensorKind
from .config import Sm80Config
from .gemv import THREADS, GemvConfig


class Rates(NamedTuple):
    """Times in nanoseconds. A row is the 128 bytes of an operand that a stage has."""

    launch_ns: float = 1500
    latency_ns: float = 700  # Of a load from memory.
    dram_byte_ns: float = 0.00036
    second_kernel_ns: float = 1300
    each_split_ns: float = 50
    partial_ns: float = 0.003  # To store and load a partial sum.

    mma_ns: float = 0.029  # For each accumulator, over a stage of 16-bit values.
    fp32_factor: float = 4.2
    fragment_row_ns: float = 0.6  # For each row that a warp reads from shared memory.
    fp32_fragment_factor: float = 2.2
    row_ns: float = 1.0  # To load a row in whole chunks.
    element_ns: float = 0.05  # To load an element of a row that is not aligned.
    stage_ns: float = 100  # The barrier, and the waits that a CTA alone can't hide.
    store_ns: float = 0.1  # For each element of a tile.

    gemv_load_ns: float = 3.0  # For each load of a warp, on an SM.
    gemv_cta_ns: float = 150


RATES = Rates()
_FP8_FACTOR = 2  # Hopper widens it to 16 bits.
_GEMV_CTAS_PER_SM, _GEMV_LOADS = 4, 32


def gemm_time(problem: GemmProblem, config: Sm80Config, sms: int, rates: Rates = RATES) -> float:
    """Return the time of a GEMM whose kind is specialised."""
    kind, (m, k, count) = problem.kind, problem.typical
    dtype, area = kind.a.element_type, config.tile_m * config.tile_n
    ctas = ceil(max(m, 1) / config.tile_m) * ceil(problem.n / config.tile_n) * count
    per_sm = ceil(ctas * config.split_k / sms)
    k_tiles = ceil(ceil(k * dtype.bytes / SWIZZLE_BYTES) / config.split_k)

    mma = area * rates.mma_ns * (_FP8_FACTOR if is_fp8(dtype) else 1)
    fragments = sum(config.warp_tile) * config.threads // 32 * rates.fragment_row_ns
    if dtype is Float32:
        mma, fragments = mma * rates.fp32_factor, fragments * rates.fp32_fragment_factor
    stage, stages_ahead = max(mma, fragments), config.stages - 1
    for operand, rows in (kind.a, config.tile_m), (kind.b, config.tile_n):
        if _is_aligned(operand):
            stage += rows * rates.row_ns
        else:
            stage += rows * SWIZZLE_BYTES / dtype.bytes * rates.element_ns
        if dtype.bytes < 4 and not (
            _is_aligned(operand) and (dtype.bytes > 1 or operand.major == "k")
        ):
            stages_ahead = 1  # It goes by way of the registers.
    waves = ceil(per_sm / (1 if config.threads > 128 else 3))
    alone = max(stage + rates.stage_ns, rates.latency_ns / stages_ahead)
    busy = per_sm * (k_tiles * stage + area * rates.store_ns)
    waiting = waves * (k_tiles * alone + area * rates.store_ns)
    return _with_memory(
        problem, config.split_k, max(busy, waiting) + waves * rates.latency_ns, rates
    )


def gemv_time(problem: GemmProblem, config: GemvConfig, sms: int, rates: Rates = RATES) -> float:
    """Return the time of a GEMV whose kind is specialised."""
    kind = problem.kind
    matrix, rows = (kind.a, problem.m) if config.swap_ab else (kind.b, problem.n)
    size, k = matrix.element_type.bytes, ceil(problem.k / config.split_k)
    per_sm = ceil(ceil(rows / config.width) * problem.batch * config.split_k / sms)
    run = matrix.extent_divisor
    rounds = ceil(k * config.width / (THREADS * _GEMV_LOADS * max(run * size // 4, 1) ** -1 * run))
    loads = k * config.width / (32 * run) * (4 if run > 1 else 1)
    if matrix.major in ("m", "n"):  # A narrow tile reads few bytes of each line.
        loads *= max(32 * min(run * size, 4) / (config.width * size), 1)
    busy = per_sm * (loads * rates.gemv_load_ns + rates.gemv_cta_ns)
    waiting = ceil(per_sm / _GEMV_CTAS_PER_SM) * rounds * rates.latency_ns
    return _with_memory(problem, config.split_k, max(busy, waiting), rates)


def _is_aligned(operand: TensorKind) -> bool:
    return operand.extent_divisor > 1


def _with_memory(problem: GemmProblem, split_k: int, computing: float, rates: Rates) -> float:
    memory = problem.least_bytes * rates.dram_byte_ns
    time: float = rates.launch_ns + (computing**3 + memory**3) ** (1 / 3)
    if split_k > 1:
        partials = problem.m * problem.n * problem.batch * rates.partial_ns
        time += rates.second_kernel_ns + split_k * (rates.each_split_ns + partials)
    return time
