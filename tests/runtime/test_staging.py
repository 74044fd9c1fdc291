"""A plan's host program must compute what the IR means, whichever stage it is computed in."""

import itertools
import struct
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from runtime.fake_driver import PRIMARY
from runtime.programs import SIMULATOR, host, kernel, prefetching, scale, use

from warploom import Float32, Int32, cute, ir
from warploom.hw.tensor_map import DataType
from warploom.ir import BF16, F32, F64, PRED, S8, S32, S64, U16, U32, U64
from warploom.isa import arithmetic, logic
from warploom.isa.assumption import Assume
from warploom.isa.bits import LeadingZeros
from warploom.isa.conversion import Bitcast, Convert, Resize
from warploom.isa.tensor_map import EncodeTensorMap
from warploom.runtime import LaunchPlan, LoadedPlan, load_plan

INTEGERS, FLOATS = (S8, U16, S32, U32, S64, U64), (F32, F64)
SHARED = (arithmetic.Add, arithmetic.Sub, arithmetic.Mul, arithmetic.Div, arithmetic.Rem)
BITWISE = (logic.And, logic.Or, logic.Xor, logic.Not)
OPERATIONS = [
    *[kind(type) for kind in SHARED for type in (*INTEGERS, *FLOATS)],
    *[kind(type) for kind in BITWISE for type in (*INTEGERS, PRED)],
    *[kind(type) for kind in (logic.ShiftLeft, logic.ShiftRight) for type in INTEGERS],
    *[kind(type) for kind in (arithmetic.Neg, arithmetic.Abs, logic.Select) for type in FLOATS],
    *[arithmetic.Extremum(type, greater) for type in (S32, U64) for greater in (False, True)],
    *[logic.Compare(type, relation) for type in (S32, F32) for relation in ("<", ">=", "!=")],
    *[Resize(a, b) for a, b in itertools.permutations((PRED, *INTEGERS), 2) if b is not PRED],
    *[Convert(a, F32) for a in (S32, U64, F64, BF16)],
    Convert(F32, F64), Convert(F32, S32), Convert(F32, BF16), Bitcast(F32, U32),
    arithmetic.MulHigh(U32), LeadingZeros(U32),
]  # fmt: skip


def samples(type):
    if type is PRED:
        return [False, True]
    if type.is_float:
        return [type.nearest(x) for x in (0.0, -0.0, 0.1, -7.5, 3e38, 1e-40, np.inf, np.nan)]
    return sorted({type.wrap(x) for x in (0, 1, -1, 7, -7, type.bits, type.low, type.high)})


class Recorder(dict):
    """Stands for a site, so that nothing is compiled."""

    def __init__(self, recipe):
        self.recipe, self.sent = recipe, []

    def __missing__(self, geometry):
        return geometry

    def send(self, geometry, parameters, stream):
        self.sent.append(parameters)


def recorded(executable):
    plan = LaunchPlan.from_bytes(executable.outline.to_bytes())
    loaded = LoadedPlan(plan, 0, pytest.fail)
    loaded.sites.kernels[:] = [Recorder(recipe) for recipe in plan.kernels]
    return loaded, loaded.sites.kernels[0].sent


def outcome(function, *arguments):
    try:
        return repr(function(*arguments))
    except ZeroDivisionError:
        return "by zero"


@pytest.mark.parametrize("operation", OPERATIONS, ids=repr)
def test_both_stages_compute_what_the_simulator_does(gpu, operation):
    types, (result,) = operation.operand_types, operation.result_types

    def launching(*operands):
        value = operation(*operands)
        with kernel():
            use(value)

    reference = host(types, lambda *operands: ir.Return((result,))(operation(*operands)))
    loaded, sent = recorded(host(types, launching))

    def planned(given, values):
        loaded.prepare(given)(values)
        return (np.frombuffer(sent.pop(), result.dtype)[0].item(),)

    for numbers in itertools.product(*map(samples, types)):
        expected = outcome(reference.run, SIMULATOR, [], numbers)
        assert outcome(planned, numbers, ()) == expected, numbers
        assert outcome(planned, [None] * len(types), numbers) == expected, numbers


@cute.kernel
def take(out, value):
    out[0] = value


@cute.jit
def winding(out, count: Int32, factor: Float32):
    table = cute.make_rmem_tensor(4, Int32)
    for index in range(4):
        table[index] = index * count
    total = Float32(0)
    for index in range(count):
        if index == 1:
            continue
        if index == 5:
            break
        total += 1
        take(out, factor * total + table[index % 4]).launch()
    if count == 2:
        return
    while total > 2:
        total -= 2
    take(out, total).launch()


@pytest.mark.parametrize(("count", "expected"), [(0, [0]), (2, [0.5]), (9, [0.5, 19, 28.5, 2, 2])])
def test_control_flow_runs_in_stage_one(gpu, count, expected):
    gpu.parameter_sizes = (4, 4)
    compiled = cute.compile(winding, gpu.array(np.zeros(1, np.float32)), 0, 0.0)
    launch = load_plan(LaunchPlan.from_bytes(compiled.plan.to_bytes()), 0).prepare(
        [((1,), (1,)), None, None]
    )
    launch((256, count, 0.5))
    values = [value for each in gpu.launches for value in each.arguments if value != b"\0\1\0\0"]
    assert values == [struct.pack("f", value) for value in expected]


def test_only_a_scalar_that_steers_runs_stage_one_again(gpu, monkeypatch):
    loaded, runs = load_plan(scale().launch_plan, 0), []
    launch = loaded.prepare([None] * 4)
    (staging,) = loaded._stagings.values()
    stage_one = staging._stage_one
    monkeypatch.setattr(staging, "_stage_one", lambda *x: runs.append(x) or stage_one(*x))
    for number in range(20):
        launch((16 * number, 32 * number, number / 3, 32 + number % 2))
    assert runs == [(32,), (33,)]
    assert len(gpu.launches) == 20


def test_a_refusal_in_a_later_launch_leaves_the_earlier_unmade(gpu):
    def body(address):
        with kernel():
            pass
        aligned = Assume(U64, ir.Facts(16, 0, U64.high))(address)
        with kernel():
            use(aligned)

    launch = load_plan(host([U64], body).launch_plan, 0).prepare([None])
    with pytest.raises(ValueError, match=r"(?s)8 was assumed to be a multiple of 16.*Assume\(U64"):
        launch((8,))
    assert not gpu.launches
    launch((32,), 7)
    assert [each.stream for each in gpu.launches] == [7, 7]


def test_the_host_may_choose_between_tensor_maps(gpu):
    def body(is_first, first, second):
        encoder = EncodeTensorMap(DataType.FLOAT32, 1, (32,))
        chosen = logic.Select(ir.TENSOR_MAP)(is_first, encoder(first, 64), encoder(second, 64))
        with kernel():
            use(chosen)

    loaded, sent = recorded(host([PRED, U64, U64], body))
    launch = loaded.prepare([None] * 3)
    for values in ((True, 16, 32), (False, 16, 32), (False, 16, 48)):
        launch(values)
    assert [packed[0] for packed in sent] == [16, 32, 48]


def test_a_layout_that_has_been_met_is_not_encoded_again(gpu):
    loaded = load_plan(prefetching().launch_plan, 0)
    for blocks in range(1, 9):
        loaded.prepare([blocks, None, 64, 64, 128])((0x1000 * blocks,))
    assert (len(gpu.encodings), len(gpu.launches)) == (1, 8)


def test_threads_keep_their_own_arguments(gpu):
    gpu.parameter_sizes = (8,)
    plan = prefetching().launch_plan
    launch = load_plan(plan, 0).prepare([1, None, 64, 64, 128])

    def work(thread):
        gpu.contexts.append(PRIMARY[0])
        for number in range(100):
            address = 16 * (1 + 100 * thread + number)
            launch((address,), address)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert len(gpu.launches) == 400
    assert all(x.stream == int.from_bytes(x.arguments[0], "little") for x in gpu.launches)
