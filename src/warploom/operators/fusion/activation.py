"""The functions that an epilogue may call.

Each also takes torch tensors, NumPy arrays and numbers, so an epilogue is its own reference.
"""

from __future__ import annotations

import builtins
import math
import sys
from collections.abc import Callable, Sequence
from functools import reduce
from numbers import Integral
from typing import Any

import numpy as np

from ..utils.tensor import is_torch_tensor
from .applying import apply, is_traced
from .blocks import block_quantize
from .expression import VOCABULARY, Expression, call, joined_halves, term, term_of
from .places import column_index, dropout, row_index
from .rotary import rope
from .rounding import cast, ceil, detach, floor, round, trunc

__all__ = [
    "abs", "block_quantize", "cast", "cat", "ceil", "clamp", "column_index", "detach", "dropout",
    "erf", "exp", "floor", "gelu", "gelu_tanh", "hardswish", "identity", "interleave", "leaky_relu",
    "log", "logaddexp", "logsumexp", "max", "maximum", "min", "minimum", "relu", "rope", "round",
    "row_index", "rsqrt", "sigmoid", "silu", "sqrt", "square", "sum", "swiglu", "tanh", "trunc",
    "where",
]  # fmt: skip


def identity(x: Any) -> Any:
    """Return `x`."""
    return x


def abs(x: Any) -> Any:
    """Return the magnitude of `x`."""
    return builtins.abs(x)


def square(x: Any) -> Any:
    """Return `x * x`."""
    return x * x


def exp(x: Any) -> Any:
    """Return `e ** x`."""
    return apply("exp", np.exp, x)


def log(x: Any) -> Any:
    """Return the natural logarithm of `x`."""
    return apply("log", np.log, x)


def logaddexp(a: Any, b: Any) -> Any:
    """Return `log(exp(a) + exp(b))`, which does not overflow."""
    return apply("logaddexp", np.logaddexp, a, b)


def sqrt(x: Any) -> Any:
    """Return the square root of `x`."""
    return apply("sqrt", np.sqrt, x)


def rsqrt(x: Any) -> Any:
    """Return `1 / sqrt(x)`."""
    return apply("rsqrt", lambda x: 1 / np.sqrt(x), x)


def erf(x: Any) -> Any:
    """Return the error function of `x`."""
    return apply("erf", np.vectorize(math.erf, otypes=[float]), x)


def tanh(x: Any) -> Any:
    """Return the hyperbolic tangent of `x`."""
    return apply("tanh", np.tanh, x)


def maximum(a: Any, b: Any) -> Any:
    """Return the greater of each pair of elements. A NaN wins."""
    return apply("maximum", np.maximum, a, b)


def minimum(a: Any, b: Any) -> Any:
    """Return the lesser of each pair of elements. A NaN wins."""
    return apply("minimum", np.minimum, a, b)


def where(condition: Any, a: Any, b: Any) -> Any:
    """Return `a` where the condition is not zero, and `b` elsewhere."""
    flags = condition if is_traced(condition) else condition != 0
    return apply("where", np.where, flags, a, b)


def clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    """Return the number from `min` to `max` that is nearest to `x`."""
    if min is None:
        return x if max is None else apply("clamp_max", np.minimum, x, max)
    if max is None:
        return apply("clamp_min", np.maximum, x, min)
    return apply("clamp", np.clip, x, min, max)


def relu(x: Any) -> Any:
    """Return `maximum(x, 0)`."""
    return apply("relu", lambda x: np.maximum(x, 0), x)


def leaky_relu(x: Any, negative_slope: Any = 0.01) -> Any:
    """Return `x`, times the slope where it is negative."""
    if is_traced(x, negative_slope):
        return call("leaky_relu", x, negative_slope)
    return where(x > 0, x, x * negative_slope)


def hardswish(x: Any) -> Any:
    """Return `x * clamp(x / 6 + 1 / 2, 0, 1)`."""
    return apply("hardswish", lambda x: x * np.clip(x * (1 / 6) + 0.5, 0, 1), x)


def sigmoid(x: Any) -> Any:
    """Return `1 / (1 + exp(-x))`."""
    return apply("sigmoid", lambda x: np.exp(-np.logaddexp(0, -x)), x)


def silu(x: Any) -> Any:
    """Return `x * sigmoid(x)`."""
    return apply("silu", lambda x: x * sigmoid(x), x)


def gelu(x: Any, approximate: str = "none") -> Any:
    """Return `x` times the normal distribution up to it; with "tanh", `gelu_tanh(x)`."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f"`approximate` is 'none' or 'tanh', not {approximate!r}")
    if approximate == "tanh":
        return gelu_tanh(x)
    return apply("gelu", lambda x: 0.5 * x * (1 + erf(x * math.sqrt(0.5))), x)


def gelu_tanh(x: Any) -> Any:
    """Return GELU's tanh form, which is the one that cuBLASLt fuses."""
    if is_traced(x):
        return call("gelu_tanh", x)
    if is_torch_tensor(x):
        return sys.modules["torch"].nn.functional.gelu(x, approximate="tanh")
    return x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))


def swiglu(x: Any, interleaved: bool = False) -> Any:
    """Return `silu(gate) * up`, where `gate, up = x.chunk(2, -1)`, or are alternating columns."""
    if interleaved:
        return silu(x[..., ::2]) * x[..., 1::2]
    gate, up = np.split(x, 2, -1) if isinstance(x, np.ndarray) else x.chunk(2, -1)
    return silu(gate) * up


def cat(values: Sequence[Any], dim: int = 0, *, axis: int | None = None) -> Any:
    """Return two values side by side, which undoes `chunk(2, -1)`. `dim` must be -1."""
    dim = dim if axis is None else axis
    if (len(values), dim) != (2, -1):
        raise ValueError(
            f"an epilogue has only cat([x, y], -1), not a cat of {len(values)} along {dim}"
        )
    return _join("cat", values, -2)


def interleave(even: Any, odd: Any) -> Any:
    """Return two values in alternating columns, which undoes `x[..., ::2], x[..., 1::2]`."""
    return _join("interleave", (even, odd), -1)


def _join(name: str, values: Sequence[Any], stacked_at: int) -> Any:
    if is_traced(*values):
        if any(joined_halves(term_of(x)) for x in values):
            raise ValueError("the result of a cat or an interleave can't be joined again")
        return call(name, *values)
    if not any(map(is_torch_tensor, values)):
        both = np.stack(np.broadcast_arrays(*values), stacked_at)
        return both.reshape(*both.shape[:-2], both.shape[-2] * both.shape[-1])
    torch, device = sys.modules["torch"], next(filter(is_torch_tensor, values)).device
    halves = [torch.as_tensor(x, device=device) for x in values]
    return torch.stack(torch.broadcast_tensors(*halves), stacked_at).flatten(-2)


def _reduce(name: str, x: Any, dim: Any, options: dict[str, Any]) -> Any:
    dim = options.pop("axis", dim)
    keeps = options.pop("keepdims", options.pop("keepdim", False))
    if options:
        raise TypeError(f"{name} takes dim and keepdim, not {', '.join(options)}")
    modes = None if dim is None else tuple(dim) if isinstance(dim, Sequence) else (dim,)
    if modes is not None and not (modes and all(isinstance(mode, Integral) for mode in modes)):
        raise TypeError(f"`dim` is one or more constant integers, not {dim!r}")
    if is_traced(x):
        return Expression(term(name, (term_of(x),), (modes, bool(keeps))))
    if name == "logsumexp":
        modes = modes or tuple(range(x.ndim))
        if is_torch_tensor(x):
            return x.logsumexp(modes, keeps)
        return np.logaddexp.reduce(x, modes, keepdims=keeps)
    if is_torch_tensor(x):
        return getattr(x, name if name == "sum" else f"a{name}")(modes or (), keeps)
    return getattr(np, name)(x, modes, keepdims=keeps)


def sum(x: Any, dim: Any = None, **options: Any) -> Any:
    """Return the sum over the modes `dim`, by default all. `keepdim` and `axis` are taken too."""
    if isinstance(x, list | tuple) and dim is None:
        return builtins.sum(x)
    return _reduce("sum", x, dim, options)


def logsumexp(x: Any, dim: Any = None, **options: Any) -> Any:
    """Return `log(sum(exp(x), dim))`, which does not overflow."""
    return _reduce("logsumexp", x, dim, options)


def _extremum(
    name: str, pairwise: Callable[[Any, Any], Any], values: Sequence[Any], options: dict[str, Any]
) -> Any:
    if len(values) == 1 and not isinstance(values[0], list | tuple):
        return _reduce(name, values[0], options.pop("dim", None), options)
    if options:
        raise TypeError(f"the {name} of several values takes no {', '.join(options)}")
    return reduce(pairwise, values if len(values) > 1 else values[0])


def max(*values: Any, **options: Any) -> Any:
    """Return the `maximum` of several values; of one, its greatest element over `dim=`."""
    return _extremum("max", maximum, values, options)


def min(*values: Any, **options: Any) -> Any:
    """Return the `minimum` of several values; of one, its least element over `dim=`."""
    return _extremum("min", minimum, values, options)


def _amax(x: Any, dim: Any = None, **options: Any) -> Any:
    return _reduce("max", x, dim, options)


def _amin(x: Any, dim: Any = None, **options: Any) -> Any:
    return _reduce("min", x, dim, options)


VOCABULARY.update({name: globals()[name] for name in __all__}, amax=_amax, amin=_amin)
