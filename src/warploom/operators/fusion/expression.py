"""What an epilogue's function is called with: values that record what is done to them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from numbers import Integral, Real
from types import EllipsisType
from typing import Any, NoReturn

from ...kernels.fusion.program import (
    ACCUM,
    ALTERNATING,
    CHUNKS,
    COLUMN,
    EVEN,
    ODD,
    QUANTIZING,
    RELATIONS,
)

# What torch and NumPy call the methods of an `Expression`, where that differs.
_METHODS = {
    "add": "__add__", "sub": "__sub__", "subtract": "__sub__", "mul": "__mul__",
    "multiply": "__mul__", "div": "__truediv__", "divide": "__truediv__", "pow": "__pow__",
    "power": "__pow__", "neg": "__neg__", "negative": "__neg__", "less": "__lt__",
    "less_equal": "__le__", "greater": "__gt__", "greater_equal": "__ge__",
    "floor_divide": "__floordiv__", "remainder": "__mod__",
}  # fmt: skip
_SYNONYMS = {
    "absolute": "abs", "clip": "clamp", "concat": "cat", "concatenate": "cat", "to": "cast",
    "astype": "cast", "rint": "round",
}  # fmt: skip
# The methods of a torch tensor that are casts.
_CASTS = {"half": "float16", "bfloat16": "bfloat16", "int": "int32", "long": "int64"}
#: The functions that put two values together, and the halves that those then are.
JOINS = {"cat": CHUNKS, "interleave": ALTERNATING}
# The functions of `activation` by name, which serve as methods and for torch's and NumPy's too.
VOCABULARY: dict[str, Callable[..., Any]] = {}


class Term:
    """A function of other terms, a reduction, an "input", an "index" or a "constant".

    It never changes. `detail` is the name and half of an input or an index, a constant's
    `float.hex`, or a reduction's modes.
    """

    __slots__ = ("detail", "function", "operands")

    def __init__(self, function: str, operands: tuple[Term, ...] = (), detail: Any = None) -> None:
        self.function, self.operands, self.detail = function, operands, detail


_shared: Callable[[str, tuple[Term, ...], Any], Term] = lru_cache(maxsize=1 << 16)(Term)


def term(function: str, operands: tuple[Term, ...] = (), detail: Any = None) -> Term:
    """Return a term. Equal ones are most often one object, so are known at a glance."""
    return _shared(function, operands, detail)


def _binary(function: str) -> tuple[Callable[..., Expression], Callable[..., Expression]]:
    return (
        lambda a, b: Expression(_shared(function, (term_of(a), term_of(b)), None)),
        lambda a, b: Expression(_shared(function, (term_of(b), term_of(a)), None)),
    )


def _truth(value: Any) -> Term:
    """Return the term of a comparison. Of an integer, `&`, `|` and `~` would change the bits."""
    own = term_of(value)
    if own.function not in RELATIONS and not isinstance(value, bool):
        raise TypeError(
            "in an epilogue, &, | and ~ take only comparisons; put each in parentheses, "
            "and write `(x != 0)` for a tensor of Booleans"
        )
    return own


def _both(a: Any, b: Any) -> Expression:
    return call("ne", Expression(term("where", (_truth(a), _truth(b), term_of(0)))), 0)


def _either(a: Any, b: Any) -> Expression:
    return call("ne", Expression(term("where", (_truth(a), term_of(1), _truth(b)))), 0)


def _by_constant(function: str, symbol: str) -> Callable[..., Expression]:
    def divide(x: Expression, divisor: Any) -> Expression:
        if not isinstance(divisor, Integral) or not 0 < int(divisor) < 2**31:
            raise TypeError(f"in an epilogue, {symbol} takes a constant and positive integer")
        return call(function, x, divisor)

    return divide


def _augmented(operator: Callable[[Expression, Any], Expression]) -> Callable[..., Expression]:
    """`x += y` changes a tensor under all of its names, and a number under one.

    So the value that was there before may not be used again, by any name or through any view.
    """

    def assign(target: Expression, other: Any) -> Expression:
        result = operator(target, other)
        target.term = None
        for view in target.overlapping:
            view.term = None
        return result

    return assign


class Expression:
    """A term as a Python value. `overlapping` has those that would share a tensor's memory."""

    __slots__ = ("overlapping", "term")

    def __init__(self, term: Term) -> None:
        self.term: Term | None = term
        self.overlapping: tuple[Expression, ...] = ()

    __add__, __radd__ = _binary("add")
    __sub__, __rsub__ = _binary("sub")
    __mul__, __rmul__ = _binary("mul")
    __truediv__, __rtruediv__ = _binary("div")
    __floordiv__, __mod__ = _by_constant("floordiv", "//"), _by_constant("mod", "%")
    __lt__, __gt__ = _binary("lt")
    __le__, __ge__ = _binary("le")
    __eq__: Any = _binary("eq")[0]
    __ne__: Any = _binary("ne")[0]
    __and__ = __rand__ = _both
    __or__ = __ror__ = _either
    __hash__ = object.__hash__

    def __invert__(self) -> Expression:
        return call("eq", Expression(_truth(self)), 0)

    def __neg__(self) -> Expression:
        return call("neg", self)

    def __pos__(self) -> Expression:
        return self

    def __abs__(self) -> Expression:
        return call("abs", self)

    def __round__(self, ndigits: int | None = None) -> Any:
        return _foreign("round", (self, ndigits), {})

    def __pow__(self, exponent: Any) -> Expression:
        if isinstance(exponent, Real) and exponent in (1, 2, 3, 4):
            return Expression(term_of(self)) if exponent == 1 else self * self ** (exponent - 1)
        return call("pow", self, exponent)

    def __rpow__(self, base: Any) -> Expression:
        return call("pow", base, self)

    __iadd__, __isub__, __imul__ = map(_augmented, (__add__, __sub__, __mul__))
    __itruediv__, __ipow__ = map(_augmented, (__truediv__, __pow__))

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "an epilogue's values are not known while it is traced, so Python can't test them; "
            "use where, maximum or minimum"
        )

    def __float__(self) -> NoReturn:
        raise TypeError(
            "an epilogue's values are not Python numbers; use the functions of "
            "warploom.operators.fusion.activation in place of those of math"
        )

    def __getitem__(self, index: object) -> Expression:
        match index:
            case (EllipsisType(), slice(start=None | 0 | 1 as start, stop=None, step=2)):
                return self._half(ODD if start else EVEN)
        raise TypeError(
            "an epilogue can't index or iterate over a value; shape the tensor before passing it, "
            "and for halves use chunk(2, -1), or [..., ::2] and [..., 1::2]"
        )

    def float(self) -> Expression:
        """Return the value, which is held in FP32, or exactly."""
        return self

    def chunk(self, chunks: int, dim: int = 0) -> tuple[Expression, Expression]:
        """Return the two halves of the columns. Only `chunk(2, -1)` is possible."""
        if (chunks, dim) != (2, -1):
            raise ValueError(f"an epilogue has only chunk(2, -1), not chunk({chunks}, {dim})")
        return self._half(0), self._half(1)

    def _half(self, which: int) -> Expression:
        half = Expression(half_of(term_of(self), which))
        twins = [view for view in self.overlapping if view.term is half.term]
        half.overlapping = (self, *twins)
        for view in half.overlapping:
            view.overlapping += (half,)
        return half

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name in _CASTS:
            return lambda: call(f"to_{_CASTS[name]}", self)
        if _SYNONYMS.get(name, name) not in VOCABULARY:
            raise AttributeError(_unknown(name))
        if name == "where":
            return lambda condition, other: call("where", condition, self, other)
        return lambda *args, **kwargs: _foreign(name, (self, *args), kwargs)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        options = dict(kwargs or {})
        if options.pop("inplace", False):
            raise TypeError(f"an epilogue can't call {function.__name__} in place")
        return _foreign(function.__name__, args, options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _foreign(function.__name__, args, kwargs)

    def __array_ufunc__(self, function: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        suffix = "" if method == "__call__" else f".{method}"
        return _foreign(function.__name__ + suffix, args, kwargs)


def _unknown(name: str) -> str:
    return f"an epilogue has no `{name}`; it has arithmetic, chunk, {', '.join(sorted(VOCABULARY))}"


def _foreign(name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """Do what the function of torch or NumPy of that name does."""
    if name in _METHODS or name == "chunk":
        if kwargs and name != "chunk":
            raise TypeError(f"in an epilogue, {name} takes no {', '.join(kwargs)}")
        first = args[0] if isinstance(args[0], Expression) else Expression(term_of(args[0]))
        return getattr(first, _METHODS.get(name, name))(*args[1:], **kwargs)
    if name in ("max", "min") and len(args) > 1 and not isinstance(args[1], Expression):
        name = f"a{name}"  # There, unlike in Python, a number after the tensor is a mode.
    if (function := VOCABULARY.get(_SYNONYMS.get(name, name))) is None:
        raise TypeError(_unknown(name))
    return function(*args, **kwargs)


def term_of(value: Any) -> Term:
    """Return an expression's term, and a number as a constant."""
    if type(value) is Expression:
        if (found := value.term) is None:
            raise TypeError(
                "an epilogue uses a value after an assignment such as `x += y` has changed it "
                "under another name; write `x = x + y`, which leaves the other alone"
            )
        return found
    if not isinstance(value, float | int | Real):
        raise TypeError(
            f"an epilogue computes with its parameters and with numbers, not with a "
            f"{type(value).__name__} from elsewhere; make that a parameter, and pass it by name"
        )
    return _shared("constant", (), float(value).hex())


def call(function: str, *operands: Any) -> Expression:
    """Return a function of the kernel, applied to expressions or numbers."""
    return Expression(_shared(function, tuple(map(term_of, operands)), None))


def parameter(name: str, half: int | None = None) -> Expression:
    """Return the input of that name, or a half of it."""
    return Expression(term("input", (), (name, half)))


@lru_cache(maxsize=4096)
def half_of(whole: Term, half: int) -> Term:
    """Return the term for half of the columns: the same function of its inputs' halves."""
    made: dict[Term, Term] = {}
    for part in parts_of(whole, stop_at=JOINS):
        detail = part.detail
        if part.function in JOINS:
            if half not in JOINS[part.function]:
                raise ValueError(
                    "a value has either the halves of chunk and cat or alternating ones, not both"
                )
            made[part] = part.operands[half % 2]
            continue
        if part.function in ("partner", "table"):
            raise ValueError("the result of rope can't be taken in halves")
        if part.function in QUANTIZING:
            raise ValueError(
                "block_quantize takes a value that has the result's columns, and what it gives "
                "can't be taken in halves"
            )
        if part.function == "input" or (part.function == "index" and detail[0] == COLUMN):
            if detail[1] is not None:
                raise ValueError(f"a half of `{detail[0]}` can't be halved again")
            detail = detail[0], half
        made[part] = term(part.function, tuple([made[x] for x in part.operands]), detail)
    return made[whole]


def parts_of(value: Term, stop_at: Collection[str] = ()) -> list[Term]:
    """Return all that a term is made from, each once and after its operands, and then the term.

    The operands of the functions in `stop_at` are left out.
    """
    parts: dict[Term, None] = {}
    pending = [value]
    while pending:
        operands = () if pending[-1].function in stop_at else pending[-1].operands
        if missing := [x for x in operands if x not in parts]:
            pending.append(missing[0])
        else:
            parts[pending.pop()] = None
    return list(parts)


def joined_halves(value: Term) -> tuple[int, ...]:
    """Return the halves of a term that is made from one of the `JOINS`, or else none."""
    return next((JOINS[part.function] for part in parts_of(value) if part.function in JOINS), ())


def joined(halves: Mapping[int | None, Term]) -> Term:
    """Return the term that has some halves, or the one under None. A missing half is zero."""
    if None in halves:
        return halves[None]
    (function,) = [name for name, own in JOINS.items() if not halves.keys().isdisjoint(own)]
    return term(function, tuple([halves.get(half, term_of(0)) for half in JOINS[function]]))


def halves_of_accumulator(value: Term) -> set[int | None]:
    """Return the halves of `accum` that a term is made from. None stands for the whole."""
    return {p.detail[1] for p in parts_of(value) if p.function == "input" and p.detail[0] == ACCUM}
