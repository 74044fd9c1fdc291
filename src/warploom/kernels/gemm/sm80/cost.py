"""Predicts the nanoseconds of the sm_80 kernels. The rates are a GH100's."""

from __future__ import annotations

from functools import partial
from math import ceil, prod
from typing import NamedTuple

from warploom import Float32

from ...common.tensors import SWIZZLE_BYTES, is_fp8
from ..cost import SECTOR_BYTES, soft_max
from ..problem import GemmProblem, TensorKind
from .config import Sm80Config, is_light_epilogue
from .gemv import CTAS_PER_SM, THREADS, GemvConfig, loads_in_flight


class Rates(NamedTuple):
    """Times in nanoseconds, which were fitted together. A row is 128 bytes of an operand."""

    launch_ns: float = 3770
    dram_byte_ns: float = 0.000244
    second_kernel_ns: float = 378
    each_split_ns: float = 52.9
    partial_ns: float = 0.000564  # To store and load a partial accumulator.

    latency_ns: float = 277  # Of a stage's loads.
    cta_ns: float = 167  # From a CTA's start to its first stage.
    mma_ns: float = 0.0203  # For each accumulator, over a stage.
    fragment_row_ns: float = 0.433  # For each row that a warp reads from shared memory.
    row_ns: float = 1.24  # To load a row in whole chunks.
    element_ns: float = 0.0847  # To load an element of any other row.
    store_ns: float = 0.118  # For each element of a tile.
    odd_store_ns: float = 0.244  # The same, if the result is not aligned.

    widened_row_ns: float = 0.95  # To widen a row of a narrow input.
    widened_latency_ns: float = 620  # Of its loads, which only other CTAs can hide.

    fma_ns: float = 0.123
    fma_fragment_row_ns: float = 0.0733
    fma_row_ns: float = 1.95
    fma_element_ns: float = 0.0805
    fma_alone_factor: float = 1.37  # On a stage, if each scheduler has only one warp.
    fma_transposed_ns: float = 0.1  # For an element that `cp.async` makes M- or N-major.
    fma_shared_store_factor: float = 1.55  # On a store, when only one other CTA can hide it.
    fma_cta_ns: float = 155
    fma_store_ns: float = 0.112
    fma_odd_store_ns: float = 0.237

    gemv_launch_ns: float = 3040
    gemv_latency_ns: float = 824  # Of the loads that a thread has in flight together.
    gemv_sector_ns: float = 0.598  # For each sector that an SM reads.
    gemv_load_ns: float = 0.723  # For each load of a warp.
    gemv_cta_ns: float = 175
    gemv_second_kernel_ns: float = 961


RATES = Rates()
_FP8_FACTOR = 2  # Hopper widens it to 16 bits.
_soft_max = partial(soft_max, sharpness=4)


def is_fetched(operand: TensorKind) -> bool:
    """Whether the loader takes an operand of a specialised kind by way of its registers."""
    size = operand.element_type.bytes
    return size < 4 and not (_is_aligned(operand) and (size > 1 or operand.major == "k"))


def gemm_time(problem: GemmProblem, config: Sm80Config, sms: int, rates: Rates = RATES) -> float:
    """Return the time of a GEMM whose kind is specialised."""
    kind, (m, k, count) = problem.kind, problem.typical
    dtype, area = kind.mma_dtype, config.tile_m * config.tile_n
    ctas = ceil(max(m, 1) / config.tile_m) * ceil(problem.n / config.tile_n) * count
    per_sm, k_tiles = ceil(ctas * config.split_k / sms), k * dtype.bytes / SWIZZLE_BYTES
    if dtype is not Float32 or config.split_k > 1:  # FMAs skip the end of a short stage.
        k_tiles = ceil(ceil(k_tiles) / config.split_k)

    fragment_rows = sum(config.warp_tile) * config.threads // 32
    has_odd_stores = config.split_k == 1 and not _is_aligned(kind.c)
    if dtype is Float32:
        stage = area * rates.fma_ns + fragment_rows * rates.fma_fragment_row_ns
        row, element = rates.fma_row_ns, rates.fma_element_ns
        store = area * (rates.fma_odd_store_ns if has_odd_stores else rates.fma_store_ns)
        resident, start = config.fma_ctas_per_sm, rates.fma_cta_ns
        is_light = config.split_k > 1 or is_light_epilogue(kind.epilogue and kind.epilogue.program)
        resident -= 0 if is_light else 1
        alone = rates.fma_alone_factor if config.threads == 128 else 1
        store *= rates.fma_shared_store_factor if resident <= 2 else 1
    else:
        mma = area * rates.mma_ns * (_FP8_FACTOR if is_fp8(dtype) else 1)
        stage = max(mma, fragment_rows * rates.fragment_row_ns)
        row, element, alone = rates.row_ns, rates.element_ns, 1.0
        store = area * (rates.odd_store_ns if has_odd_stores else rates.store_ns)
        resident, start = 1 if config.threads > 128 else 3, rates.cta_ns
    for operand, rows in (kind.a, config.tile_m), (kind.b, config.tile_n):
        if dtype is Float32 and operand.major == "k":
            stage += rows * SWIZZLE_BYTES / dtype.bytes * rates.fma_transposed_ns
        else:
            stage += rows * (row if _is_aligned(operand) else SWIZZLE_BYTES / dtype.bytes * element)

    latency = rates.latency_ns / (config.stages - 1)
    if kind.is_mixed:
        stage += rates.widened_row_ns * (config.tile_m if kind.narrow == "a" else config.tile_n)
        latency, resident = rates.widened_latency_ns, 2 if config.threads > 128 else 7
    one = start + k_tiles * _soft_max(stage * alone, latency) + store

    def wave(ctas: int) -> float:
        return _soft_max(ctas * (k_tiles * stage + store), one) if ctas else 0

    computing = per_sm // resident * wave(resident) + wave(per_sm % resident)
    time = rates.launch_ns + _soft_max(computing, problem.least_bytes * rates.dram_byte_ns)
    if config.split_k > 1:
        partials = problem.m * problem.n * problem.batch * rates.partial_ns
        time += rates.second_kernel_ns + config.split_k * (rates.each_split_ns + partials)
    return time


def gemv_time(problem: GemmProblem, config: GemvConfig, sms: int, rates: Rates = RATES) -> float:
    """Return the time of a GEMV whose kind is specialised."""
    kind, width = problem.kind, config.width
    matrix, rows = (kind.a, problem.m) if config.swap_ab else (kind.b, problem.n)
    size, run = matrix.element_type.bytes, matrix.extent_divisor
    is_k_major, k = matrix.major in ("k", None), ceil(problem.k / config.split_k)
    per_sm = ceil(ceil(rows / width) * problem.batch * config.split_k / sms)
    together = THREADS * prod(loads_in_flight(width, is_k_major, run, size))
    rounds = ceil(k * width / (together * run))
    line_bytes = (k if is_k_major else width) * size + (SECTOR_BYTES if run == 1 else 0)
    sectors = ceil(line_bytes / SECTOR_BYTES) * (width if is_k_major else k)
    loading = sectors * rates.gemv_sector_ns + rounds * together / 32 * rates.gemv_load_ns
    busy = per_sm * (loading + rates.gemv_cta_ns)
    waiting = ceil(per_sm / CTAS_PER_SM) * rounds * rates.gemv_latency_ns
    time = _soft_max(busy, waiting, problem.least_bytes * rates.dram_byte_ns)
    return rates.gemv_launch_ns + time + (rates.gemv_second_kernel_ns if config.split_k > 1 else 0)


def _is_aligned(operand: TensorKind) -> bool:
    return operand.extent_divisor > 1
