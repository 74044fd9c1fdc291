"""Shuffles, votes and reductions on the language's numbers."""

import operator
from functools import partial, reduce

import numpy as np
import pytest
from isa import references
from isa.agreement import FLOATS, INTEGERS, Call, Case, check, samples, uniform
from machine.support import launch, simulate, thread, zeros

from warploom import CompileError, cute
from warploom.cute import arch
from warploom.ir import E4M3, F32, F64, PRED, S32, U32


def lanes(function, type, expect, result=None, operand=None):
    """`expect` gets a lane's number and the whole warp's operands."""
    call = Call(function, (type,), (result or type,), f"{function} of {type}")
    warp = lambda values: [expect(lane, values) for lane in range(32)]  # noqa: E731
    return Case(call, warp, (operand,), whole_warp=True)


def test_shuffles_move_every_type(device):
    cases = [
        lanes(partial(arch.shuffle_sync_bfly, offset=5, mask=-1), type, lambda i, v: v[i ^ 5])
        for type in (PRED, E4M3, *INTEGERS, *FLOATS)
    ]
    cases += [
        lanes(partial(arch.shuffle_sync, offset=7), F64, lambda i, v: v[7]),
        lanes(partial(arch.shuffle_sync_up, offset=2), S32, lambda i, v: v[i - 2 if i > 1 else i]),
        lanes(
            partial(arch.shuffle_sync_down, offset=2), S32, lambda i, v: v[i + 2 if i < 30 else i]
        ),
        lanes(
            lambda x: arch.shuffle_sync_op(x, 1, arch.FULL_MASK, 0x1C1F),
            U32,
            lambda i, v: v[i & ~3 | 1],
        ),
    ]
    check(device, cases)


def test_votes_and_matches(device):
    flags, few = uniform(0, 40) > 0, uniform(0, 3)

    def alike(lane, values):
        return sum(1 << at for at, value in enumerate(values) if value == values[lane])

    check(
        device,
        [
            lanes(arch.vote_all_sync, PRED, lambda i, v: all(v), operand=flags),
            lanes(arch.vote_any_sync, PRED, lambda i, v: any(v), operand=~flags),
            lanes(arch.vote_uni_sync, PRED, lambda i, v: len(set(v)) == 1, operand=~flags),
            lanes(
                arch.vote_ballot_sync,
                PRED,
                lambda i, v: sum(x << at for at, x in enumerate(v)),
                S32,
            ),
            lanes(lambda x: arch.match_sync(arch.activemask(), x), F64, alike, U32, few),
            lanes(lambda x: arch.match_sync(-1, x, "all"), PRED, lambda i, v: -all(v), U32, flags),
        ],
    )


def test_reductions(device):
    def extremum(greater, nan=False, change=float):
        pick = partial(references.extremum, greater=greater, propagates_nan=nan)
        return lambda i, v: reduce(pick, map(change, v))

    def redux(kind, type, expect, operand=None, **options):
        return lanes(
            partial(arch.warp_redux_sync, kind=kind, **options), type, expect, None, operand
        )

    check(
        device,
        [
            lanes(arch.warp_reduction_sum, S32, lambda i, v: sum(v)),
            lanes(
                partial(arch.warp_reduction_sum, threads_in_group=4),
                S32,
                lambda i, v: sum(v[i & ~3 :][:4]),
            ),
            lanes(arch.warp_reduction_max, F32, extremum(True), operand=samples(F32, 1)),
            lanes(
                partial(arch.warp_reduction, op=operator.xor),
                U32,
                lambda i, v: reduce(operator.xor, v),
            ),
            redux("add", S32, lambda i, v: sum(v)),
            redux("min", U32, lambda i, v: min(v)),
            redux("umax", S32, lambda i, v: max(x % 2**32 for x in v)),
            redux("fmax", F32, extremum(True), samples(F32, 1)),
            redux("fmin", F32, extremum(False), samples(F32, 1)),
            redux("fmin", F32, extremum(False, True), nan=True),
            redux("fmax", F32, extremum(True, True, abs), nan=True, abs=True),
        ],
    )


@pytest.mark.parametrize(("dtype", "count"), [(np.float16, 6), (np.int8, 6), (np.float64, 2)])
def test_a_tensor_is_shuffled_in_words(device, dtype, count):
    @cute.kernel
    def kernel(x):
        x[thread(), None].store(arch.shuffle_sync_bfly(x[thread(), None].load(), 1))

    before = np.arange(32 * count).reshape(32, count).astype(dtype)
    after = before.copy()
    launch(device, kernel, after)
    assert (after == before[np.arange(32) ^ 1]).all()


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda x: arch.warp_reduction_sum(x, threads_in_group=12), "power of two"),
        (lambda x: arch.warp_redux_sync(x * 0.5, "add"), "go with 'fmin' or 'fmax'"),
        (lambda x: arch.shuffle_sync_op(x, 1, kind="sideways"), "mode of a shuffle"),
    ],
)
def test_bad_arguments_are_refused(misuse, message):
    @cute.kernel
    def kernel(out):
        out[0] = misuse(thread())

    with pytest.raises((CompileError, TypeError, ValueError), match=message):
        simulate(kernel, zeros(4))
