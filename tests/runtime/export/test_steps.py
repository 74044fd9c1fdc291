"""Host code means in C what it means in Python."""

import itertools
import struct

import numpy as np
import pytest
from runtime.c_driver import Refused, taken
from runtime.programs import host, kernel, use
from runtime.test_staging import OPERATIONS, samples, winding

from warploom import cute, ir
from warploom.ir import BF16, F16, F32, F64, S8, S16, S32, S64, U8, U32, U64
from warploom.isa import arithmetic, bits, conversion, floating, functions, logic
from warploom.isa.assumption import Assume
from warploom.isa.debug import Refuse, Trap
from warploom.isa.power import Power
from warploom.simulator import host_semantics

RARE = [
    *[conversion.Convert(F32, x) for x in (F16, S8, U8, U32, S64, U64)],
    *[conversion.Convert(a, b) for a, b in ((F16, F32), (F64, S32), (S64, F32), (U64, F64))],
    *[conversion.RoundToIntegral(F32, x) for x in ("rn", "rz", "rm", "rp")],
    conversion.RoundToTf32(), conversion.Pack(S16, 2), conversion.Extract(U32, S8, 3),
    conversion.Bitcast(S32, F32), arithmetic.MulHigh(S32), bits.MulHigh64(S64), bits.MulHigh64(U64),
    bits.PopulationCount(S32), bits.LeadingZeros(S64), bits.FindBit(S32), bits.FindBit(U64),
    arithmetic.Fma(F32), arithmetic.Fma(F64), Power(F64), floating.CopySign(F32),
    floating.Rounded(F32, "sqrt"), floating.Rounded(F32, "rcp"), floating.Rounded(F16, "mul"),
    floating.Rounded(BF16, "add"), floating.FloatExtremum(F32, True),
    floating.FloatExtremum(F64, False), floating.RoundedConvert(F32, S32, "rp"),
    functions.LibraryCall(F32, "log2"), functions.LibraryCall(F32, "rsqrt"),
    functions.Approximate(F32, "ex2", True), functions.Approximate(F32, "sqrt", True),
    *[logic.Compare(U64, x) for x in ("==", "<=", ">")],
]  # fmt: skip
# Ties, and the edges of the subnormal and the finite, for the narrow floats.
EDGES = (2.5, 1 + 2**-8, 1 + 3 * 2**-11, 2**-25, 3 * 2**-25, 2**-14 - 2**-26, 65520.0, -(2.0**31))


def words(operation):
    """Yield some operands, as numbers and as words."""
    types = operation.operand_types
    choices = [samples(type) for type in types]
    if len(types) == 1 and types[0].is_float:
        choices[0] += map(types[0].nearest, EDGES)
    for numbers in itertools.product(*choices if len(types) < 3 else [x[::2] for x in choices]):
        encoded = [t.encode(x) if t.is_float else U64.wrap(x) for t, x in zip(types, numbers)]
        yield numbers, np.array([*encoded, 0, 0][:3], np.uint64)


def from_word(word, type):
    if type is ir.PRED:
        return logic.Compare(U64, "!=")(word, 0)
    return conversion.bitcast(conversion.convert(word, ir.integer_type(type.bits)), type)


def test_each_instruction_gives_what_the_simulator_does(gpu, c):
    operations = [*OPERATIONS, *RARE]

    def body(chosen, *given):
        builder, result = ir.current(), ir.Variable(U64)
        ir.Assign(result)(0)
        for at, operation in enumerate(operations):
            branch = builder.emit(ir.If(), (logic.Compare(S32, "==")(chosen, at),))
            then, _ = builder.add_block(branch), builder.add_block(branch)
            with builder.inside(then):
                value = operation(*map(from_word, given, operation.operand_types))
                if value.type.is_float:
                    value = conversion.bitcast(value, ir.integer_type(value.type.bits))
                ir.Assign(result)(conversion.convert(value, U64))
        value = ir.Read(result)()
        with kernel():
            use(value)

    function, gpu.parameter_sizes = c.function(host([S32, U64, U64, U64], body)), (8,)
    for at, operation in enumerate(operations):
        reference, (type,) = host_semantics(operation, None), operation.result_types
        for numbers, encoded in words(operation):
            try:
                expected = reference(*numbers)
            except ZeroDivisionError:
                with pytest.raises(Refused, match="division or modulo by zero"):
                    function(np.int32(at), *encoded)
                continue
            function(np.int32(at), *encoded)
            (word,) = gpu.launches.pop().arguments
            found = np.frombuffer(word, np.uint64 if type is U64 else np.int64)[0].item()
            found = np.frombuffer(word, type.dtype)[0].item() if type.is_float else found
            assert repr(found) == repr(+expected), (operation, numbers)


def test_control_flow_and_register_arrays_make_the_same_launches(gpu, c):
    out, gpu.parameter_sizes = gpu.array(np.zeros(1, np.float32)), (4, 4)
    compiled = cute.compile(winding, out, 0, 0.0)
    function = c.function(compiled)
    for count in (-1, 0, 2, 3, 9):
        compiled(out, count, 0.5)
        expected = taken(gpu)
        function(struct.pack("Qi", out.address, 1), np.int32(count), np.float32(0.5))
        assert taken(gpu) == expected != []


@pytest.mark.parametrize("type", [S32, U64])
def test_a_range_ends_where_pythons_does_and_never_wraps(gpu, c, type):
    def body(*bounds):
        builder = ir.current()
        loop = builder.emit(ir.For(type), bounds)
        loop.results = (ir.Value(type, builder.add_block(loop), loop),)
        with builder.inside(loop.blocks[0]), kernel():
            use(*loop.results)

    function, gpu.parameter_sizes = c.function(host([type] * 3, body)), (type.bytes,)
    cases = [(type.high - 3, type.high, 2), (5, 5, 1), (1, 9, 0), (0, type.high, type.high - 1)]
    for bounds in cases + [(type.low + 3, type.low, -2), (2, -3, -2)] * type.is_signed:
        function(*np.array(bounds, type.dtype))
        counters = [np.frombuffer(x["arguments"][0], type.dtype)[0] for x in taken(gpu)]
        assert counters == list(range(*bounds) if bounds[2] else ())


@pytest.mark.parametrize(
    ("check", "status", "message"),
    [
        (lambda x: Assume(S32, ir.Facts(16, -64, 64))(x), 1, "-8 was assumed to be a multiple of"),
        (lambda x: Refuse('100% "not" */ so\\')(), 1, '100% "not" */ so\\\n'),
        (lambda x: Trap("%s%n é")(), 710, "%s%n é\n"),
    ],
)
def test_a_refusal_names_its_line_and_leaves_earlier_launches_unmade(
    gpu, c, check, status, message
):
    def body(number):
        with kernel():
            pass
        checked = check(number) or number
        with kernel():
            use(checked)

    with pytest.raises(Refused) as refusal:
        c.function(host([S32], body))(np.int32(-8))
    assert refusal.value.args[0] == status
    assert refusal.value.args[1].startswith(message)
    assert "test_steps.py" in refusal.value.args[1]
    assert not gpu.launches


def test_an_instruction_that_c_lacks_is_refused_by_name(c):
    def body(number):
        value = bits.ReverseBits(U32)(number)
        with kernel():
            use(value)

    with pytest.raises(ValueError, match=r"can't be exported to C, since .* ReverseBits"):
        c.function(host([U32], body))
    assert not list(c.folder.iterdir())
