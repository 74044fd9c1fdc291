"""Split-K in a cluster, and Stream-K."""

from dataclasses import replace

import numpy as np
import pytest
from devices import Gpu
from gemms import BF16, assert_equal, matrices, poisoned, product

from warploom import Int32, cute
from warploom.kernels.common.stream_k import MAX_PIECES, MAX_PIECES_PER_CLUSTER, partition
from warploom.kernels.fusion import Fusion, Node, Output, Program
from warploom.kernels.gemm.sm90 import SM90, Sm90Config, Sm90Gemm

SECOND_HALF = Program((Node("input", name="accum", half=1),), (Output("D", 0),))


def run(device, config, a, b, c, clusters=2, program=None, repeats=1):
    compiled, _ = SM90.compiled_part(config)

    @cute.jit
    def launch(a, b, c, workspace, clusters: Int32, split_k: Int32):
        gemm = Sm90Gemm(compiled)
        if config.cluster_split_k:
            gemm = gemm.with_split_k(split_k)
        for _ in range(repeats):
            gemm(a, b, c, clusters, fusion=program and Fusion(program, {}, c), workspace=workspace)

    workspace = np.random.default_rng(0).integers(0, 256, 1 << 20, np.uint8)
    device.run(launch, a, b, c, workspace, clusters, config.split_k)


def in_cluster(*sizes, **choices):
    return Sm90Config(*sizes, cluster_split_k=True, **choices)


@pytest.mark.parametrize(
    "config",
    [
        in_cluster(16, 64, 1, 1, ping_pong=True, split_k=7),
        in_cluster(64, 24, 1, 1, ping_pong=True, split_k=2, swap_ab=True),
        in_cluster(128, 128, 1, 1, split_k=3),
        in_cluster(128, 64, 1, 2, split_k=3),
        in_cluster(256, 96, 2, 1, split_k=2),
    ],
    ids=str,
)
@pytest.mark.sampled(1)
def test_split_k_in_a_cluster_on_a_ragged_batch(device, config):
    m = 140 if config.tile_m >= 128 else 27
    a, b, c = matrices(m, 456, 2), matrices(72, 456, 1, seed=1), poisoned(m, 72, 2, BF16)
    run(device, config, a, b, c)
    assert_equal(c, product(a, b))


def test_a_cluster_gives_the_bits_of_the_second_kernel(device):
    draw = np.random.default_rng(0)
    a, b = (draw.normal(size=(rows, 320, 1)).astype(BF16) for rows in (20, 64))
    config, results = in_cluster(32, 64, 1, 1, ping_pong=True, split_k=5), []
    for each in config, replace(config, cluster_split_k=False):
        results.append(poisoned(20, 64))
        run(device, each, a, b, results[-1])
    np.testing.assert_array_equal(*results)


@pytest.mark.gpu
def test_more_clusters_than_a_grid_has_along_z():
    a, b, c = matrices(16, 128, 33000), matrices(8, 128, seed=1), poisoned(16, 8, 33000)
    run(Gpu(), in_cluster(16, 8, 1, 1, ping_pong=True, split_k=2), a, b, c)
    assert_equal(c, product(a, b))


def test_a_gate_after_split_k_in_a_cluster(device):
    a, b, c = matrices(35, 128), matrices(42, 128, seed=1), poisoned(35, 21)
    run(device, in_cluster(64, 32, 1, 1, ping_pong=True, split_k=2), a, b, c, program=SECOND_HALF)
    assert_equal(c, product(a, b)[:, 21:])


@pytest.mark.parametrize(
    ("config", "n", "k", "clusters"),
    [
        (Sm90Config(128, 32, 1, 1, stream_k=True), 24, 3128, 4),  # Three pieces of the only tile.
        (Sm90Config(128, 32, 1, 1, stream_k=True), 152, 1400, 3),  # One cluster takes two pieces.
        (Sm90Config(128, 32, 1, 2, stream_k=True), 152, 880, 2),
        (Sm90Config(64, 32, 1, 1, ping_pong=True, stream_k=True), 72, 880, 2),
        (Sm90Config(128, 32, 1, 1, stream_k=True), 72, 200, 2),  # K is too short to cut.
        (Sm90Config(128, 32, 1, 1, stream_k=True), 64, 200, 2),  # No cluster is idle.
    ],
    ids=str,
)
@pytest.mark.sampled(2)
def test_stream_k_twice_in_a_workspace_that_nothing_clears(device, config, n, k, clusters):
    a, b, c = matrices(50, k), matrices(n, k, seed=1), poisoned(50, n)
    run(device, config, a, b, c, clusters, repeats=2)
    assert_equal(c, product(a, b))


def test_a_partition_leaves_the_owner_the_longest_part():
    tiles, clusters, k_tiles = np.random.default_rng(0).integers(
        1, [[600], [145], [300]], (3, 5000)
    )
    cut = partition(tiles, clusters, k_tiles, np.where)
    assert (cut.pieces > 0).any() and cut.pieces.max() == MAX_PIECES
    assert (cut.pieces * cut.last_tiles <= MAX_PIECES_PER_CLUSTER * clusters).all()
    turns = -(-cut.pieces * cut.last_tiles // cut.idle_clusters)
    assert (k_tiles - cut.pieces * cut.piece_k_tiles >= turns * cut.piece_k_tiles).all()
