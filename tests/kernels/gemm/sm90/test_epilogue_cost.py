"""What epilogues are taken to cost, and the configs that follow from that."""

import pytest
from problems import WHOLE

from warploom import BFloat16, Float32, cute
from warploom import operators as ops
from warploom.kernels.gemm.sm90 import SM90, Sm90Config
from warploom.kernels.gemm.sm90.epilogue_cost import bytes_moved, fits_registers, tile_cost
from warploom.operators.fusion.activation import cat, sigmoid, swiglu

M, N, K = 8192, 8192, 1024


def saving(accum):
    D, saved = swiglu(accum), accum
    return D, saved


def gradient(accum, saved):
    gate, up = saved.chunk(2, -1)
    share = sigmoid(gate)
    active = gate * share
    grad = cat([accum * up * (share + active * (1 - share)), accum * active], -1)
    again = active * up
    return grad, again


def tensor(*shape, dtype=BFloat16, pitch=None):
    return cute.runtime.make_fake_tensor(dtype, shape, (pitch or shape[1], 1), assumed_align=16)


def problem_of(function, **operands):
    epilogue = ops.EpilogueArguments(function, **operands)
    args = ops.GemmArguments(tensor(M, K), tensor(K, N), operands.get("D"), Float32, epilogue)
    return args.problem()


def of_gradient(pitch=None):
    saved, grad = tensor(M, 2 * N, pitch=pitch), tensor(M, 2 * N, pitch=pitch)
    return problem_of(gradient, saved=saved, grad=grad, again=tensor(M, N))


def test_halves_count_twice_and_a_gate_has_two_accumulators_for_an_element():
    assert bytes_moved(of_gradient().kind) == (4, 6)
    assert bytes_moved(problem_of(saving, D=tensor(M, N // 2), saved=tensor(M, N)).kind) == (0, 3)


def test_a_heavy_epilogue_gets_ping_pong():
    assert next(SM90.rank(of_gradient(), WHOLE)).ping_pong


@pytest.mark.parametrize(("pitch", "fits"), [(None, True), (2 * N + 1, False)])
def test_operands_that_are_not_staged_need_more_registers(pitch, fits):
    assert fits_registers(of_gradient(pitch).kind, Sm90Config(128, 192, ping_pong=True)) == fits


def test_ping_pong_hides_most_of_an_epilogue():
    kind = of_gradient().kind
    hidden, exposed = (tile_cost(kind, Sm90Config(128, 128, ping_pong=x)) for x in (True, False))
    assert 0 < hidden.exposed_value_ns < exposed.exposed_value_ns / 2


def test_a_swapped_tile_has_no_room_for_many_operands_by_rows():
    rows = {name: tensor(M, 1, dtype=Float32) for name in "xyz"}
    kind = problem_of(lambda accum, x, y, z: accum * x + y * z, D=tensor(M, N), **rows).kind
    assert fits_registers(kind, Sm90Config(128, 232))
    assert not fits_registers(kind, Sm90Config(128, 232, swap_ab=True))


@pytest.mark.parametrize(("dtype", "fits"), [(BFloat16, True), (Float32, False)])
def test_a_swapped_tile_needs_more_registers_for_an_fp32_input(dtype, fits):
    kind = problem_of(lambda accum, r: accum + r, D=tensor(M, N), r=tensor(M, N, dtype=dtype)).kind
    assert fits_registers(kind, Sm90Config(128, 192, ping_pong=True, swap_ab=True)) == fits
