"""Predicts the nanoseconds of the sm_80 kernels. The rates are a GH100's."""

from __future__ import annotations

from math import ceil, prod
from typing import NamedTuple

from warploom import Float32

from ...common.tensors import SWIZZLE_BYTES, is_fp8
from ..problem import GemmProblem, TensorKind
from .config import Sm80Config, is_light_epilogue
from .gemv import CTAS_PER_SM, THREADS, GemvConfig, loads_in_flight


class Rates(NamedTuple):
    """Times in nanoseconds, which were fitted together. A row is 128 bytes of an operand."""

    launch_ns: float = 3540
    dram_byte_ns: float = 0.00022
    second_kernel_ns: float = 92.1
    each_split_ns: float = 133
    partial_ns: float = 0.000328  # To store and load a partial sum.

    latency_ns: float = 718  # Of a stage's loads.
    cta_ns: float = 68.3  # From a CTA's start to its first stage.
    mma_ns: float = 0.0217  # For each accumulator, over a stage.
    fragment_row_ns: float = 0.462  # For each row that a warp reads from shared memory.
    row_ns: float = 1.32  # To load a row in whole chunks.
    element_ns: float = 0.0813  # To load an element of any other row.
    store_ns: float = 0.153  # For each element of a tile.
    odd_store_ns: float = 0.259  # The same, if the result is not aligned.

    fma_ns: float = 0.0789
    fma_fragment_row_ns: float = 0.794
    fma_row_ns: float = 2.02
    fma_element_ns: float = 0.108
    fma_alone_factor: float = 1.3  # On a stage, when no other CTA hides its waits.
    fma_cta_ns: float = 718
    fma_store_ns: float = 0.0319
    fma_odd_store_ns: float = 0.138

    gemv_launch_ns: float = 2980
    gemv_latency_ns: float = 784  # Of the loads that a thread has in flight together.
    gemv_sector_ns: float = 0.665  # For each sector that an SM reads.
    gemv_load_ns: float = 0.711  # For each load of a warp.
    gemv_cta_ns: float = 204
    gemv_second_kernel_ns: float = 1020


RATES = Rates()
_FP8_FACTOR = 2  # Hopper widens it to 16 bits.
_SECTOR_BYTES, _SHARPNESS = 32, 4


def is_fetched(operand: TensorKind) -> bool:
    """Whether the loader takes an operand of a specialised kind by way of its registers."""
    size = operand.element_type.bytes
    return size < 4 and not (_is_aligned(operand) and (size > 1 or operand.major == "k"))


def gemm_time(problem: GemmProblem, config: Sm80Config, sms: int, rates: Rates = RATES) -> float:
    """Return the time of a GEMM whose kind is specialised."""
    kind, (m, k, count) = problem.kind, problem.typical
    dtype, area = kind.a.element_type, config.tile_m * config.tile_n
    ctas = ceil(max(m, 1) / config.tile_m) * ceil(problem.n / config.tile_n) * count
    per_sm, k_tiles = ceil(ctas * config.split_k / sms), k * dtype.bytes / SWIZZLE_BYTES
    if dtype is not Float32 or config.split_k > 1:  # FMAs skip the end of a short stage.
        k_tiles = ceil(ceil(k_tiles) / config.split_k)

    fragment_rows = sum(config.warp_tile) * config.threads // 32
    has_odd_stores = config.split_k == 1 and not _is_aligned(kind.c)
    if dtype is Float32:
        stage = area * rates.fma_ns + fragment_rows * rates.fma_fragment_row_ns
        row, element, alone = rates.fma_row_ns, rates.fma_element_ns, rates.fma_alone_factor
        store = area * (rates.fma_odd_store_ns if has_odd_stores else rates.fma_store_ns)
        resident, start = config.fma_ctas_per_sm, rates.fma_cta_ns
        is_light = config.split_k > 1 or is_light_epilogue(kind.epilogue and kind.epilogue.program)
        resident -= 0 if is_light else 1
    else:
        mma = area * rates.mma_ns * (_FP8_FACTOR if is_fp8(dtype) else 1)
        stage = max(mma, fragment_rows * rates.fragment_row_ns)
        row, element, alone = rates.row_ns, rates.element_ns, 1.0
        store = area * (rates.odd_store_ns if has_odd_stores else rates.store_ns)
        resident, start = 1 if config.threads > 128 else 3, rates.cta_ns
    for operand, rows in (kind.a, config.tile_m), (kind.b, config.tile_n):
        in_chunks = _is_aligned(operand) and not (dtype is Float32 and operand.major == "k")
        stage += rows * (row if in_chunks else SWIZZLE_BYTES / dtype.bytes * element)

    latency = rates.latency_ns / (config.stages - 1)
    one = start + k_tiles * _slowest(stage * alone, latency) + store

    def wave(ctas: int) -> float:
        return _slowest(ctas * (k_tiles * stage + store), one) if ctas else 0

    computing = per_sm // resident * wave(resident) + wave(per_sm % resident)
    time = rates.launch_ns + _slowest(computing, problem.least_bytes * rates.dram_byte_ns)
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
    line_bytes = (k if is_k_major else width) * size + (_SECTOR_BYTES if run == 1 else 0)
    sectors = ceil(line_bytes / _SECTOR_BYTES) * (width if is_k_major else k)
    loading = sectors * rates.gemv_sector_ns + rounds * together / 32 * rates.gemv_load_ns
    busy = per_sm * (loading + rates.gemv_cta_ns)
    waiting = ceil(per_sm / CTAS_PER_SM) * rounds * rates.gemv_latency_ns
    time = _slowest(busy, waiting, problem.least_bytes * rates.dram_byte_ns)
    return rates.gemv_launch_ns + time + (rates.gemv_second_kernel_ns if config.split_k > 1 else 0)


def _is_aligned(operand: TensorKind) -> bool:
    return operand.extent_divisor > 1


def _slowest(*times: float) -> float:
    """Limits that are close slow each other."""
    return float(sum([time**_SHARPNESS for time in times]) ** (1 / _SHARPNESS))
