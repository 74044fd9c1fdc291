"""The rates of the cost model, as `benchmarks/fit.py` prints them.

They were fitted together, so none is a measurement on its own. A row is 128 bytes of an operand.
"""

from __future__ import annotations

from typing import NamedTuple


class Rates(NamedTuple):
    """Times in nanoseconds, factors on times, shares of them, and exponents."""

    launch_ns: float = 1540
    first_row_ns: float = 2.24  # For each row of the first stage, which nothing hides.

    mma_column_ns: float = 1.11  # For each column of a 64-row WGMMA over one stage.
    smem_row_ns: float = 0.498  # For each row of either operand that it reads.
    ping_pong_factor: float = 0.982
    three_wg_factor: float = 1.01  # With three consumer warpgroups.
    promotion_factor: float = 1.04  # With FP8 promotion.
    promotion_wait_factor: float = 1.31  # On a WGMMA while its warpgroup waits to promote it.
    promotion_wait_ns: float = 79.2  # The rest of that wait.
    idle_boost_exponent: float = 0.382  # Idle SMs leave power for the clocks of the others.

    min_stage_ns: float = 99.3
    latency_ns: float = 241  # Of a load, shared among the stages in flight.
    row_received_ns: float = 0.671
    row_requested_ns: float = 0.0168
    row_zero_filled_ns: float = 6.52
    row_from_l2_ns: float = 0.00254  # For each busy SM.
    row_for_neighbours_ns: float = 0.0853  # Neighbouring SMs that read a row get it together.
    neighbour_sms: float = 24.2
    off_line_factor: float = 3.02  # On requests for rows that may straddle lines of L2.
    off_half_line_factor: float = 1.15  # A further one if they also split half a line.
    off_sector_factor: float = 1.72  # A further one if they also split a sector.
    straddle_received_exponent: float = 0.0385  # Of those factors, as the receiver feels them.
    transposed_exponent: float = 1  # Of the requests for an operand that is not K-major.
    transposed_factor: float = 1
    received_power_ns: float = 0.184  # The clock speed that each row received costs.
    requested_power_ns: float = 0.0262  # The same for each row requested.

    dram_byte_ns: float = 0.0002
    dram_write_share: float = 1.06  # Of the result, that is written back during the kernel.
    dram_along_m_factor: float = 1.11  # On those writes, when tiles are rasterised along M.
    dram_split_sector_factor: float = 2.06  # When two tiles write parts of one sector.
    # Memory is drawn on best by all SMs, or by one of each pair.
    uneven_ctas_exponent: float = 0.438
    uneven_clusters_exponent: float = 0.442

    store_subtile_ns: float = 51.8
    store_value_ns: float = 0.00562
    store_l2_byte_ns: float = 8.4e-05  # For each byte of all the tiles of a wave.
    store_m_major_factor: float = 1.65  # When TMA writes runs of just 16 values.
    store_off_sector_factor: float = 1.82  # When the result's rows split sectors.
    store_ping_pong_share: float = 0.306  # Of a store, that ping-pong can't hide.
    store_deferred_share: float = 0.5  # Of a store, that deferring it can't hide.
    store_rate_share: float = 1.23  # Of a store, that limits how often tiles can end.

    partial_store_ns: float = 0.0163  # For each partial accumulator of split-K.
    reduction_ns: float = 447  # Split-K's second kernel.
    each_split_ns: float = 10.3
    partial_load_ns: float = 0.00149
    reduction_m_major_ns: float = 0.00103  # For each value of an M-major result.
    # The second kernel starts early, with its CTAs crowded on any idle SMs.
    crowded_cta_ns: float = 9.31
    most_crowded_ctas: float = 9.77

    cluster_reduction_ns: float = 500  # Split-K that is reduced in a cluster.
    cluster_each_split_ns: float = 20
    cluster_send_ns: float = 0.08  # For each partial accumulator.
    cluster_store_ns: float = 0.05  # For each total.
    cluster_m_major_factor: float = 1.5
    cluster_wait_ns: float = 300  # For the peers' stages, if the parts are sent there.
    cluster_wave_ns: float = 2500  # A later wave is launched anew.

    fixup_ns: float = 800  # Stream-K's, for each piece that an owner adds.
    fixup_value_ns: float = 0.04
    stream_k_factor: float = 1.01

    # The exponents of soft maxima: limits that are close slow each other.
    sharpness: float = 6.15
    memory_sharpness: float = 2.69


RATES = Rates()
