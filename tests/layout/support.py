"""Stand-ins for run-time integers and tensors, a notation for layouts, and random layouts."""

import operator
from dataclasses import dataclass
from math import gcd

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from warploom import layout as cute

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=list(HealthCheck),
)


def L(text):
    """Parse `shape:stride`, where `2@1` is a basis element."""
    shape, stride = (
        eval(part.replace("@1", "*E(1)").replace("@0", "*E(0)"), {"E": cute.E})
        for part in text.split(":")
    )
    return cute.make_layout(shape, stride=stride)


def image(layout):
    return [layout(i) for i in range(cute.size(layout))]


class RunTimeBool:
    def __init__(self, value):
        self.value = value

    def __and__(self, other):
        return RunTimeBool(self.value and other.value)

    def __bool__(self):
        raise AssertionError("a decision was taken on a run-time value")


def _operator(symbol, function, known=lambda a, b: 1):
    def apply(a, b):
        if not all(type(x) in (int, RunTime) for x in (a, b)):
            return NotImplemented
        RunTime.emitted.append(symbol)
        text = f"({getattr(a, 'text', a)} {symbol} {getattr(b, 'text', b)})"
        return RunTime(function(value_of(a), value_of(b)), known(a, b), text)

    return apply, lambda b, a: apply(a, b)


def _factor(x):
    return abs(x) if type(x) is int else x.divisibility


def _quotient_factor(a, b):
    return _factor(a) // b if type(b) is int and _factor(a) % b == 0 else 1


class RunTime:
    """A `DynamicInt` that secretly carries its value, and logs the arithmetic done on it."""

    emitted = []  # noqa: RUF012
    static_value = None

    def __init__(self, value, divisibility=1, text=None):
        assert value % divisibility == 0
        self.value, self.divisibility, self.text = value, divisibility, text or f"v{id(self)}"

    def same_as(self, other):
        return self.text == getattr(other, "text", None)

    __add__, __radd__ = _operator("+", operator.add, lambda a, b: gcd(_factor(a), _factor(b)))
    __sub__, __rsub__ = _operator("-", operator.sub)
    __mul__, __rmul__ = _operator("*", operator.mul, lambda a, b: _factor(a) * _factor(b) or 1)
    __floordiv__, __rfloordiv__ = _operator("//", operator.floordiv, _quotient_factor)
    __mod__, __rmod__ = _operator("%", operator.mod)
    __lshift__, __rlshift__ = _operator("<<", operator.lshift)
    __rshift__, __rrshift__ = _operator(">>", operator.rshift)
    __and__, __rand__ = _operator("&", operator.and_)
    __xor__, __rxor__ = _operator("^", operator.xor)
    minimum = _operator("min", min)[0]
    maximum = _operator("max", max)[0]

    def __lt__(self, other):
        return RunTimeBool(self.value < value_of(other))

    def __gt__(self, other):
        return RunTimeBool(self.value > value_of(other))

    def __eq__(self, other):
        return RunTimeBool(self.value == value_of(other))

    __bool__ = RunTimeBool.__bool__


class Constant(RunTime):
    """A front-end integer whose value is known."""

    def __init__(self, value):
        super().__init__(value)
        self.static_value = value


def value_of(x):
    """Replace each run-time leaf of an integer, tuple or layout by its value."""
    return cute.map_dynamic(lambda leaf: leaf.value, x)


def emitted_by(function, *args):
    """Return the run-time operators that a call uses."""
    RunTime.emitted.clear()
    function(*args)
    return list(RunTime.emitted)


@dataclass(frozen=True)
class Tensor:
    """A `LayoutHolder` whose elements are their own addresses."""

    layout: object
    start: object = 0

    def with_layout(self, layout, offset=0):
        return Tensor(layout, cute.add_offsets(self.start, offset))

    def __getitem__(self, coord):
        return cute.add_offsets(self.start, self.layout(coord))

    def elements(self):
        return [self[i] for i in range(cute.size(self))]


def _nested(draw, extents, strides):
    layout = cute.make_layout(extents, stride=strides)
    if len(extents) == 1:
        return layout[0]
    begin = draw(st.integers(0, len(extents) - 1))
    return cute.group_modes(layout, begin, begin + 2) if begin + 2 <= len(extents) else layout


def _extents(modes):
    return st.lists(st.sampled_from([2, 4, 3, 1, 6]), min_size=1, max_size=modes)


@st.composite
def layouts(draw, modes=3):
    """Any layout: its modes may overlap, broadcast or leave holes."""
    extents = draw(_extents(modes))
    strides = [draw(st.sampled_from([1, 2, 4, 3, 0, 6, 8, 12, 5, 24])) for _ in extents]
    return _nested(draw, extents, strides)


@st.composite
def injective_layouts(draw, modes=3, holes=(1, 1, 2, 3)):
    """A layout whose sorted strides are each a multiple of the span of those before."""
    extents = draw(_extents(modes))
    strides, span = [0] * len(extents), 1
    for index in draw(st.permutations(range(len(extents)))):
        strides[index] = span * draw(st.sampled_from(holes))
        span = strides[index] * extents[index]
    return _nested(draw, extents, strides)


def compact_layouts(modes=3):
    return injective_layouts(modes, holes=(1,))
