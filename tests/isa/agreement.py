"""Runs many instructions in one kernel, and holds the results against an expectation.

On a GPU they are held against the simulator's as well: bit for bit, but for the payloads of NaNs,
unless the case states a tolerance.
"""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import ml_dtypes
import numpy as np
from devices import Device

import warploom
from warploom import cute, ir
from warploom.frontend.numeric import from_ir
from warploom.isa.conversion import bitcast, convert

LANES = 384  # Every pair of 16 edge values, and then 128 random ones.
INTEGERS = (ir.S8, ir.U8, ir.S16, ir.U16, ir.S32, ir.U32, ir.S64, ir.U64)
WORDS = INTEGERS[4:]
FLOATS = (ir.F16, ir.BF16, ir.F32, ir.F64)


@dataclass
class Case:
    """`expect` gives a lane's results from its operands or, if `whole_warp`, a warp's as lists.

    `operands` replace the default ones where they are not None: an array, or a constant. Results
    are compared as `view`s, and may be `ulps` of their own type plus `absolute` away.
    """

    instruction: object
    expect: Callable
    operands: tuple = ()
    view: ir.Type | None = None
    ulps: float = 0
    absolute: float = 0
    whole_warp: bool = False

    def columns(self):
        given = (*self.operands, *[None] * len(self.instruction.operand_types))
        return [
            samples(type, position) if column is None else np.asarray(column).astype(type.dtype)
            for position, (type, column) in enumerate(zip(self.instruction.operand_types, given))
        ]


@dataclass
class Call:
    """Stands for an instruction in a `Case`: a function of the language's numbers."""

    function: Callable
    operand_types: tuple
    result_types: tuple
    label: str

    def __call__(self, *operands):
        results = self.function(*map(from_ir, operands))
        results = results if isinstance(results, tuple) else (results,)
        assert tuple(result.ir.type for result in results) == self.result_types, self.label
        return tuple(result.ir for result in results)

    def __repr__(self):
        return self.label


def _edges(type):
    if type is ir.PRED:
        return [0, 1] * 8
    if type.is_integer:
        small = [0, 1, 2, 3, -1, -2, -7, type.bits - 1, type.bits, type.bits + 1, 100]
        top = 1 << type.bits - 1
        return [type.wrap(n) for n in (*small, top - 1, top, top + 1, top // 3, top // 128 + 1)]
    info = ml_dtypes.finfo(type.dtype)
    tiny, least, most = map(float, (info.smallest_subnormal, info.smallest_normal, info.max))
    ordinary = [1, -1, 0.5, 2.5, -3.5, 1 + float(info.eps)]
    return [0.0, -0.0, *ordinary, tiny, tiny - least, least, most, -most, np.inf, -np.inf, np.nan]


@cache
def samples(type, position=0):
    """Return an operand for each lane. The first two positions pair all the edge values."""
    rng = np.random.default_rng([type.bits, position])
    lane = np.arange(256)
    edges = np.array(_edges(type), type.dtype if type.is_integer else None).astype(type.dtype)
    chosen = edges[[lane % 16, lane // 16, rng.integers(0, 16, 256)][min(position, 2)]]
    if type.is_float:
        reach = np.repeat([2, 10, 40, 150], 32).clip(max=ml_dtypes.finfo(type.dtype).maxexp - 3)
        rest = rng.normal(size=128) * 2.0 ** rng.integers(-reach, reach)
    else:
        rest = rng.integers(0, 2 if type is ir.PRED else 1 << 64, 128, np.uint64)
    return np.concatenate([chosen, rest.astype(type.dtype)])


def uniform(low, high, seed=0):
    """Return random operands from a range, which are integers if its ends are."""
    rng = np.random.default_rng(seed)
    return rng.integers(low, high, LANES) if isinstance(low, int) else rng.uniform(low, high, LANES)


def bits_of(array):
    return array.astype(np.uint8) if array.dtype == np.bool_ else array.view(f"u{array.itemsize}")


def nearest(exact, type, rounding="rn"):
    """Round a float or a fraction to a float type, from IEEE 754's definitions alone."""
    if isinstance(exact, float) and not (exact and math.isfinite(exact)):
        return exact
    info, negative, size = ml_dtypes.finfo(type.dtype), exact < 0, abs(Fraction(exact))
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= size < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, int(info.minexp)) - int(info.nmant))
    away = rounding == ("rm" if negative else "rp")
    size = unit * (round if rounding == "rn" else math.ceil if away else math.floor)(size / unit)
    if size > float(info.max):
        size = math.inf if away or rounding == "rn" else float(info.max)
    return -float(size) if negative else float(size)


def flush(number, type=ir.F32):
    least = float(ml_dtypes.finfo(type.dtype).smallest_normal)
    return math.copysign(0, number) if abs(number) < least else number


def packed(type, *numbers):
    """Return the word that holds some numbers, the first in its lowest bits."""
    return sum(type.encode(number) << type.bits * at for at, number in enumerate(numbers))


def unpacked(type, word, count=2):
    parts = np.array([word], f"u{type.bytes * count}").view(type.dtype)
    return parts.astype(float if type.is_float else type.dtype).tolist()


def _run(device, cases):
    """Return the results of each case, as arrays of their types."""
    columns = [case.columns() for case in cases]
    rows = {bits_of(c).astype(np.uint64).tobytes(): c for cs in columns for c in cs if c.ndim}
    place = {key: row for row, key in enumerate(rows)}
    inputs = np.frombuffer(b"".join(rows) or bytes(8 * LANES), np.uint64).reshape(-1, LANES).copy()
    types = [type for case in cases for type in case.instruction.result_types]
    outputs = np.zeros((len(types), LANES), np.uint64)

    def emit(source, destination):
        lane = cute.arch.block_idx()[0] * 128 + cute.arch.thread_idx()[0]
        words, row = [source[row, lane].ir for row in place.values()], 0
        for case, operands in zip(cases, columns):
            made = case.instruction(*[
                _typed(words[place[bits_of(column).astype(np.uint64).tobytes()]], type)
                if column.ndim else ir.Constant(type, column.item())
                for type, column in zip(case.instruction.operand_types, operands)
            ])  # fmt: skip
            for value in made if isinstance(made, tuple) else (made,):
                if value.type is not ir.PRED:
                    value = bitcast(value, ir.integer_type(value.type.bits))
                destination[row, lane] = from_ir(convert(value, ir.U64))
                row += 1

    @cute.kernel
    def kernel(source, destination):
        emit(source, destination)

    @cute.jit
    def program(source, destination):
        kernel(source, destination).launch(grid=LANES // 128, block=128)

    # So many instructions in one kernel may spill, which changes no result.
    with warnings.catch_warnings(action="ignore", category=warploom.PerformanceWarning):
        device.run(program, inputs, outputs)
    results = (row.astype(f"u{type.bytes}").view(type.dtype) for row, type in zip(outputs, types))
    return [[next(results) for _ in case.instruction.result_types] for case in cases]


def _typed(word, type):
    if type is ir.PRED:
        return convert(word, type)
    return bitcast(convert(word, ir.integer_type(type.bits)), type)


def _expected(case):
    types = case.instruction.result_types
    operands = [
        np.broadcast_to(column.astype(float) if type.is_float else column, LANES).tolist()
        for type, column in zip(case.instruction.operand_types, case.columns())
    ]
    if case.whole_warp:
        warps = [[column[at : at + 32] for column in operands] for at in range(0, LANES, 32)]
        lanes = [results for warp in warps for results in case.expect(*warp)]
    else:
        lanes = list(map(case.expect, *operands))
    columns = zip(*[results if isinstance(results, tuple) else (results,) for results in lanes])
    return [
        np.array([type.wrap(n) if type.is_integer else n for n in column], type.dtype)
        for type, column in zip(types, columns, strict=True)
    ]


def _differing_lanes(case, found, wanted):
    if case.view:
        found, wanted = found.view(case.view.dtype), wanted.view(case.view.dtype)
    agree = bits_of(found) == bits_of(wanted)
    if found.dtype.kind not in "iub":
        info, a, b = ml_dtypes.finfo(found.dtype), found.astype(float), wanted.astype(float)
        agree |= np.isnan(a) & np.isnan(b)
        if case.ulps or case.absolute:
            unit = np.maximum(abs(b) * float(info.eps), float(info.smallest_subnormal))
            agree |= np.isfinite(b) & (abs(a - b) <= case.ulps * unit + case.absolute)
    return np.flatnonzero(~agree.reshape(LANES, -1).all(axis=1))


def check(device, cases):
    """Fail with a line for every case that disagrees."""
    found, faults = _run(device, cases), []
    with np.errstate(all="ignore"):
        witnesses = {"expected": list(map(_expected, cases))}
        if device.is_gpu:
            with warploom.simulate():
                witnesses["simulated"] = _run(Device(), cases)
        for witness, wanted in witnesses.items():
            for case, results, references in zip(cases, found, wanted):
                for result, reference in zip(results, references):
                    if len(lanes := _differing_lanes(case, result, reference)):
                        shown = [
                            f"{[str(c[at] if c.ndim else c) for c in case.columns()][:4]} gives "
                            f"{result[at]!s}, {witness} {reference[at]!s}"
                            for at in lanes[[0, len(lanes) // 2, -1]]
                        ]
                        faults.append(f"{case.instruction}: {len(lanes)} lanes; {'; '.join(shown)}")
    assert not faults, "\n".join(faults)
