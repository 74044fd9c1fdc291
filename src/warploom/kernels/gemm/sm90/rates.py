"""The rates of the cost model, as `benchmarks/fit.py` prints them.

They were fitted together, so none is a measurement on its own. A row is 128 bytes of an operand.
"""

from __future__ import annotations

from typing import NamedTuple


class Rates(NamedTuple):
    """Times in nanoseconds, factors on times, shares of them, and exponents."""

    launch_ns: float = 3330
    multicast_launch_ns: float = 189  # For the cluster's barriers, at the start and the end.
    first_row_ns: float = 3.77  # For each row of the first stage, which nothing hides.

    mma_column_ns: float = 1.14  # For each column of a 64-row WGMMA over one stage.
    smem_row_ns: float = 0.539  # For each row of either operand that it reads.
    ping_pong_factor: float = 0.987
    three_wg_factor: float = 1  # With three consumer warpgroups.
    promotion_factor: float = 1.08  # With FP8 promotion.
    promotion_wait_factor: float = 1.38  # On a WGMMA while its warpgroup waits to promote it.
    promotion_wait_ns: float = 109  # The rest of that wait.
    idle_boost_exponent: float = 0.287  # Idle SMs leave power for the clocks of the others.

    min_stage_ns: float = 102
    latency_ns: float = 722  # Of a load, shared among the stages in flight.
    row_received_ns: float = 0.362
    row_requested_ns: float = 0.531
    row_zero_filled_ns: float = 4.91
    row_from_l2_ns: float = 0.0122  # For each busy SM.
    # Neighbours that read a row get it together. These are exponents of their number.
    ctas_merge_exponent: float = 0.524
    pairs_merge_exponent: float = 0.586
    multicast_merge_exponent: float = 0.181
    off_line_factor: float = 1.48  # On requests for rows that may straddle lines of L2.
    off_sector_factor: float = 2.15  # A further one if they also split a sector.
    straddle_l2_exponent: float = 0.446  # Of those factors, as L2 feels them.
    transposed_exponent: float = 1.35  # Of the requests for an operand that is not K-major.
    transposed_factor: float = 1.13
    received_power_ns: float = 0.135  # The clock speed that each row received costs.
    requested_power_ns: float = 0.0442  # The same for each row requested.

    dram_byte_ns: float = 0.000224
    dram_write_share: float = 0.784  # Of the result, that is written back during the kernel.
    dram_along_m_factor: float = 1.02  # On those writes, when tiles are rasterised along M.
    dram_split_sector_factor: float = 2.31  # When two tiles write parts of one sector.
    # Memory is drawn on best by all SMs, or by one of each pair.
    uneven_ctas_exponent: float = 0.0117
    uneven_clusters_exponent: float = 0.0333

    store_subtile_ns: float = 49.8
    store_value_ns: float = 4.5e-05
    store_l2_byte_ns: float = 7.67e-05  # For each byte of all the tiles of a wave.
    store_m_major_factor: float = 1.83  # When TMA writes runs of just 16 values.
    store_off_sector_factor: float = 2.25  # When the result's rows split sectors.
    store_ping_pong_share: float = 0.448  # Of a store, that ping-pong can't hide.
    store_deferred_share: float = 0.841  # Of a store, that deferring it can't hide.
    store_rate_share: float = 1.66  # Of a store, that limits how often tiles can end.

    partial_store_ns: float = 0.00596  # For each partial accumulator of split-K.
    reduction_ns: float = 585  # Split-K's second kernel.
    partial_load_ns: float = 0.00151
    reduction_m_major_ns: float = 0.00102  # For each value of an M-major result.
    # The second kernel starts early, with its CTAs crowded on any idle SMs.
    crowded_cta_ns: float = 8.17
    most_crowded_ctas: float = 7.3

    cluster_reduction_ns: float = 74.2  # Split-K that is reduced in a cluster.
    cluster_each_split_ns: float = 79.4
    cluster_send_ns: float = 0.117  # For each partial accumulator.
    cluster_store_ns: float = 0.184  # For each total.
    cluster_m_major_factor: float = 1.18
    cluster_wait_ns: float = 765  # For the peers' stages, if the parts are sent there.
    cluster_wave_ns: float = 1570  # A later wave is launched anew.

    fixup_ns: float = 1100  # Stream-K's, for each piece that an owner adds.

    # The exponents of soft maxima: limits that are close slow each other.
    sharpness: float = 7.07
    memory_sharpness: float = 3.25


RATES = Rates()
