"""A `GemmProblem` says of a call all that choosing and compiling its kernel need."""

from collections import defaultdict
from random import Random

import numpy as np
import pytest
from products import BF16, E4M3, integers

import warploom
from warploom import operators as ops
from warploom import runtime
from warploom.kernels.gemm.sm80 import SM80
from warploom.kernels.gemm.sm90 import SM90
from warploom.operators.base import target_of
from warploom.operators.dispatcher.choosing import candidates


def random_matrices(draw, rows, columns, dtype, batch=()):
    """Return zeros that may be transposed, padded or misaligned."""
    size, is_transposed = np.dtype(dtype).itemsize, draw.random() < 0.3
    run, count = (rows, columns) if is_transposed else (columns, rows)
    pitch = draw.choice([run, run, run + -run % 16, run + -run % 16, run + 1])
    apart = draw.choice([pitch * count, pitch * count + 16])
    memory = np.zeros(3 * apart * size + 128, np.uint8)
    start = -memory.ctypes.data % 64 + draw.choice([0] * 7 + [size])
    strides = [*[apart] * len(batch), *((1, pitch) if is_transposed else (pitch, 1))]
    return np.ndarray((*batch, rows, columns), dtype, memory, start, [x * size for x in strides])


def random_arguments(draw):
    m, n, k = (draw.choice([0, 1, 1, 5, 16, 16, 32, 48, 72]) for _ in range(3))
    dtype, groups = (
        draw.choice([BF16, BF16, E4M3, np.int8, np.float32]),
        draw.choice([(), (), (2,)]),
    )
    batch = () if groups else draw.choice([(), (1,), (3,)])
    a = random_matrices(draw, m, k, dtype, draw.choice([batch, ()]))
    b, out = (
        random_matrices(draw, k, n, dtype, groups or batch),
        random_matrices(draw, m, n, BF16, batch),
    )
    if m and draw.random() < 0.1:
        a = np.broadcast_to(a[..., :1, :], a.shape)
    acc = np.int32 if dtype is np.int8 else np.float32
    if groups:
        return ops.GroupedGemmArguments(a, b, out, acc, np.zeros(groups, np.int32))
    return ops.GemmArguments(a, b, out, acc)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a", "sm_100a", "sm_103a"])
def test_the_kernels_take_what_their_operators_say(arch):
    draw = Random(arch)
    with warploom.simulate(arch=arch):
        device = runtime.device_properties(runtime.choose_device([]))
        for _ in range(100):
            args = random_arguments(draw)
            problem = args.problem()
            ranked = [config for _, config in candidates(type(args), problem, device)]
            operators = ops.get_operators(args, target_sm=arch, limit=3)
            assert ranked[:3] == [operator.config for operator in operators], problem


def plain(m=40):
    return integers((m, 256)), integers((64, 256), seed=1).T, np.zeros((m, 64), BF16)


def test_m_is_no_part_of_the_kind():
    problems = [ops.GemmArguments(*plain(m), np.float32).problem() for m in (1, 7, 64)]
    assert {problem._replace(m=0) for problem in problems} == {problems[0]._replace(m=0)}


def test_a_kernel_compiles_in_only_what_it_needs():
    a, b, out = plain()
    kinds = [ops.GemmArguments(a[:, :k], b[:k], out, np.float32).problem().kind for k in (64, 63)]
    assert SM90.specialize(kinds[0]) == SM90.specialize(kinds[1])
    assert SM80.specialize(kinds[0]) != SM80.specialize(kinds[1])


@pytest.mark.slow
def test_configs_of_one_summation_order_give_the_same_bits(device):
    """On a GPU the inputs are inexact too. The simulator's MMAs round as NumPy's BLAS does."""
    draw = np.random.default_rng(0)
    a, b = integers((72, 512)), integers((200, 512), seed=1)
    if device.is_gpu:
        a, b = (draw.normal(size=x.shape).astype(BF16) for x in (a, b))
    out, rows, columns = (device.put(np.zeros(x, np.float32)) for x in ((72, 200), 72, 200))

    def epilogue(accum):
        value = accum * 0.123
        return {"D": value, "rows": value.sum(dim=-1), "columns": value.sum(dim=0)}

    fused = ops.EpilogueArguments(epilogue, D=out, rows=rows, columns=columns)
    args = ops.GemmArguments(device.put(a), device.put(b).T, out, np.float32, epilogue=fused)
    kind, by_order = args.problem().kind, defaultdict(list)
    for operator in ops.get_operators(args, target_sm=target_of(args)):
        by_order[operator.architecture.summation_order(kind, operator.config)].append(operator)
    results = []
    for operators in sorted(by_order.values(), key=len)[-2:]:
        found = set()
        for operator in operators[0], operators[-1]:
            operator.run(args)
            found.add(b"".join(device.get(x).tobytes() for x in (out, rows, columns)))
        results += found
    assert len(set(results)) == len(results) == 2
