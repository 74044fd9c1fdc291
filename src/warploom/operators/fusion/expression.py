"""What an epilogue's function is called with: values that record what is done to them."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Real
from typing import Any, NoReturn

from ...kernels.fusion.program import SUMS

# What torch and NumPy call the methods of an `Expression`, where that differs.
_METHODS = {
    "add": "__add__", "sub": "__sub__", "subtract": "__sub__", "mul": "__mul__",
    "multiply": "__mul__", "div": "__truediv__", "divide": "__truediv__", "pow": "__pow__",
    "power": "__pow__", "neg": "__neg__", "negative": "__neg__", "less": "__lt__",
    "less_equal": "__le__", "greater": "__gt__", "greater_equal": "__ge__",
}  # fmt: skip
_SYNONYMS = {"absolute": "abs", "clip": "clamp"}
# The functions of `activation` by name, which serve as methods and for torch's and NumPy's too.
VOCABULARY: dict[str, Callable[..., Any]] = {}


def _binary(function: str) -> tuple[Callable[..., Expression], Callable[..., Expression]]:
    return (lambda a, b: call(function, a, b)), (lambda a, b: call(function, b, a))


class Expression:
    """A function of other expressions, an "input", a "constant" or a reduction.

    `detail` is an input's name and half, a constant's number or a reduction's modes.
    """

    __slots__ = ("detail", "function", "operands")

    def __init__(
        self, function: str, operands: tuple[Expression, ...] = (), detail: Any = None
    ) -> None:
        self.function, self.operands, self.detail = function, operands, detail

    __add__, __radd__ = _binary("add")
    __sub__, __rsub__ = _binary("sub")
    __mul__, __rmul__ = _binary("mul")
    __truediv__, __rtruediv__ = _binary("div")
    __lt__, __gt__ = _binary("lt")
    __le__, __ge__ = _binary("le")
    __eq__: Any = _binary("eq")[0]
    __ne__: Any = _binary("ne")[0]
    __hash__ = object.__hash__

    def __neg__(self) -> Expression:
        return call("neg", self)

    def __pos__(self) -> Expression:
        return self

    def __abs__(self) -> Expression:
        return call("abs", self)

    def __pow__(self, exponent: Any) -> Expression:
        if isinstance(exponent, Real) and exponent in (1, 2, 3, 4):
            return self if exponent == 1 else self * self ** (exponent - 1)
        return call("pow", self, exponent)

    def __rpow__(self, base: Any) -> Expression:
        return call("pow", base, self)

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

    def __getitem__(self, index: object) -> NoReturn:
        raise TypeError(
            "an epilogue can't index or iterate over a value; shape the tensor before passing it, "
            "and use chunk(2, -1) for halves"
        )

    def float(self) -> Expression:
        """Return the value, which is in FP32 already."""
        return self

    def chunk(self, chunks: int, dim: int = 0) -> tuple[Expression, Expression]:
        """Return the two halves of the columns. Only `chunk(2, -1)` is possible."""
        if (chunks, dim) != (2, -1):
            raise ValueError(f"an epilogue has only chunk(2, -1), not chunk({chunks}, {dim})")
        return half_of(self, 0), half_of(self, 1)

    def __getattr__(self, name: str) -> Callable[..., Any]:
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
        return getattr(as_expression(args[0]), _METHODS.get(name, name))(*args[1:], **kwargs)
    if name in ("max", "min") and len(args) > 1 and not isinstance(args[1], Expression):
        name = f"a{name}"  # There, unlike in Python, a number after the tensor is a mode.
    if (function := VOCABULARY.get(_SYNONYMS.get(name, name))) is None:
        raise TypeError(_unknown(name))
    return function(*args, **kwargs)


def as_expression(value: Any) -> Expression:
    """Return an expression as it is, and a number as a constant."""
    if isinstance(value, Expression):
        return value
    if not isinstance(value, Real):
        raise TypeError(
            f"an epilogue computes with its parameters and with numbers, not with a "
            f"{type(value).__name__} from elsewhere; make that a parameter, and pass it by name"
        )
    return Expression("constant", detail=float(value))


def call(function: str, *operands: Any) -> Expression:
    """Return a function of the kernel, applied to expressions or numbers."""
    return Expression(function, tuple(map(as_expression, operands)))


def half_of(whole: Expression, half: int) -> Expression:
    """Return an expression for half of the columns: the same function of its inputs' halves."""
    made: dict[int, Expression] = {}

    def rebuild(value: Expression) -> Expression:
        if id(value) not in made:
            detail = value.detail
            if value.function == "input":
                if detail[1] is not None:
                    raise ValueError(f"a half of `{detail[0]}` can't be halved again")
                detail = detail[0], half
            made[id(value)] = Expression(value.function, (*map(rebuild, value.operands),), detail)
        return made[id(value)]

    return rebuild(whole)


def parts_of(value: Expression) -> list[Expression]:
    """Return a value and all that it is made from, each once."""
    parts, seen = [value], {id(value)}
    for part in parts:
        for operand in part.operands:
            if id(operand) not in seen:
                seen.add(id(operand))
                parts.append(operand)
    return parts


def halves_of_sums(value: Expression) -> set[int | None]:
    """Return the halves of the product that a value is made from. None stands for the whole."""
    return {p.detail[1] for p in parts_of(value) if p.function == "input" and p.detail[0] == SUMS}
