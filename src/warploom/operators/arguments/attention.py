"""The arguments of attention."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from ...frontend.numeric import Float32, Int32
from ...kernels.attention.problem import AttentionKind, AttentionProblem, Window
from ..typing import NumericLike
from ..utils.tensor import TensorWrapper
from .base import RuntimeArguments
from .memory import check_memory
from .operand import DenseTensor
from .score_functions import TracedFunctions, trace_functions, with_functions

__all__ = ["AttentionArguments"]

_MAX_LENGTH = 2**29  # Two lengths and a side of a window add up within an Int32.
_MAX_SCALE = 2.0**24


@dataclass(init=False)
class AttentionArguments(RuntimeArguments):
    """`out = softmax(scale * q @ k.T) @ v` for each head, with the options of `warploom.attention`.

    If `lse` is given, it gets the log-sum-exp. `window` is kept with `causal` folded into it.
    The functions run once, here. `operands` has the tensors and floats that they read.
    """

    q: DenseTensor
    k: DenseTensor
    v: DenseTensor
    out: DenseTensor
    window: Window
    scale: float
    q_offsets: DenseTensor | None
    k_offsets: DenseTensor | None
    k_lengths: DenseTensor | None
    page_table: DenseTensor | None
    lse: DenseTensor | None
    operands: dict[str, TensorWrapper | float]

    def __init__(
        self,
        q: Any,
        k: Any,
        v: Any,
        out: Any,
        *,
        causal: bool = False,
        window: Sequence[int | None] | None = None,
        scale: float | None = None,
        q_offsets: Any = None,
        k_offsets: Any = None,
        k_lengths: Any = None,
        page_table: Any = None,
        lse: Any = None,
        score: Callable[..., Any] | TracedFunctions | None = None,
        mask: Callable[..., Any] | None = None,
        performance: Any = None,
        **operands: Any,
    ) -> None:
        self.q, self.k, self.v, self.out = map(DenseTensor, (q, k, v, out))
        self.q_offsets, self.k_offsets, self.k_lengths, self.page_table, self.lse = (
            None if x is None else DenseTensor(x)
            for x in (q_offsets, k_offsets, k_lengths, page_table, lse)
        )
        self.window, self.performance, shape = window_of(causal, window), performance, self.q.shape
        if k_lengths is None and page_table is None:
            offsets = self.q_offsets, self.k_offsets
            problem = attention_problem(self.q, self.k, self.v, self.window, *offsets)
        else:
            problem = self._cached_problem()
        self.scale = scale_of(scale, shape)
        check_tensor("out", self.out, shape, self.q.dtype)
        traced, read = trace_functions(score, mask, operands)
        if self.lse is not None:
            has_residual = traced.score is not None and len(self.lse.shape) == len(shape)
            check_tensor("lse", self.lse, lse_shape(shape, has_residual), Float32)
        scores = (*lse_shape(shape), problem.keys)
        self._problem, self.operands = with_functions(problem, scores, traced, read)
        check_memory(self.tensors(), self.outputs())

    def _cached_problem(self) -> AttentionProblem:
        """Return the problem as if each sequence had as many keys as the cache can give it."""
        k, lengths, table, offsets = self.k, self.k_lengths, self.page_table, self.q_offsets
        if lengths is None or self.k_offsets is not None:
            raise ValueError("keys in a cache need `k_lengths`, and have no `k_offsets`")
        if len(k.shape) != 4 or (table is not None and len(table.shape) != 2):
            raise ValueError(
                "a cache must be (batch, capacity, heads, size), or (pages, page size, ...) "
                f"with a `page_table` of (batch, pages), but `k` has the shape {k.shape}"
                + ("" if table is None else f" and the table {table.shape}")
            )
        check_tensor("v", self.v, k.shape, k.dtype)
        capacity = k.shape[1] * (1 if table is None else table.shape[1])
        shape = (*self.q.shape[:-3], capacity, *k.shape[2:])
        whole = DenseTensor(k.tensor.laid_out(shape, (0,) * len(shape)))
        problem = attention_problem(self.q, whole, whole, self.window, offsets, offsets)
        check_tensor("k_lengths", lengths, (problem.batch,), Int32)
        if table is None:
            check_tensor("k", k, (problem.batch, *k.shape[1:]), k.dtype)
        else:
            check_tensor("page_table", table, (problem.batch, table.shape[1]), Int32)
        if self.q.numel() and 0 in (k.numel(), capacity, problem.batch):
            raise ValueError("a cache must have room for a key, even if all `k_lengths` are 0")
        page_size = 0 if table is None else k.shape[1]
        return problem._replace(kind=problem.kind._replace(is_cached=True, page_size=page_size))

    @classmethod
    def result_of(cls, **fields: Any) -> tuple[Sequence[int], NumericLike]:
        return fields["q"].shape, fields["q"].dtype

    def tensors(self) -> dict[str, TensorWrapper]:
        read = {name: x for name, x in self.operands.items() if isinstance(x, TensorWrapper)}
        return super().tensors() | read

    def _numbers(self) -> dict[str, int | float]:
        return super()._numbers() | {
            name: x for name, x in self.operands.items() if isinstance(x, float)
        }

    def outputs(self) -> dict[str, TensorWrapper]:
        return {name: x for name, x in self.tensors().items() if name in ("out", "lse")}

    def problem(self) -> AttentionProblem:  # type: ignore[override]
        return self._problem._replace(max_sms=getattr(self.performance, "max_sms", None))

    def _title(self) -> str:
        return f"attention of {self.q.dtype} queries {self.q.shape} and keys {self.k.shape}"


def window_of(causal: bool, window: Sequence[int | None] | None) -> Window:
    """Return the keys that both `causal` and `window` let a query see."""
    if causal not in (False, True):
        raise TypeError(f"`causal` must be True or False, not {causal!r}")
    if window is None:
        return Window(None, 0 if causal else None)
    try:
        left, right = (None if x is None else operator.index(x) for x in window)
    except (TypeError, ValueError):
        raise TypeError(
            "`window` must be a pair of how many keys a query sees before and after its own, "
            f"such as (255, 0) for the last 256, not {window!r}"
        ) from None
    if any(side is not None and side < 0 for side in (left, right)):
        raise ValueError(f"a side of `window` is at least 0, or None for no limit, not {window}")
    sides = left, 0 if causal else right
    return Window(*(None if side is None or side >= _MAX_LENGTH else side for side in sides))


def scale_of(scale: float | None, q_shape: Sequence[int]) -> float:
    """Return the factor of the scores, which by default is one over the root of the head size."""
    if scale is None:
        return float(max(q_shape[-1], 1) ** -0.5) if q_shape else 1.0
    if type(scale) is not float and not isinstance(scale, Real):
        raise TypeError(
            f"`scale` must be a number, not {type(scale).__name__}; "
            "to scale by a tensor, use a score function"
        )
    if not 1 / _MAX_SCALE <= scale <= _MAX_SCALE:
        raise ValueError(f"`scale` must be positive, from 2**-24 to 2**24, not {scale!r}")
    return float(scale)


def lse_shape(q_shape: Sequence[int], has_residual: bool = False) -> tuple[int, ...]:
    """Return the shape of the log-sum-exp, which has Q's length last. With a residual, Q's rank."""
    shape = (*q_shape[:-3], *q_shape[-2:-1], *q_shape[-3:-2])
    return (2, *shape) if has_residual else shape


def check_tensor(name: str, tensor: DenseTensor, shape: Sequence[int], dtype: object) -> None:
    """Raise unless a tensor has a shape and a type."""
    if tensor.dtype is not dtype:
        raise TypeError(f"`{name}` must hold {dtype}, not {tensor.dtype}")
    if tensor.shape != tuple(shape):
        raise ValueError(f"`{name}` must have the shape {tuple(shape)}, not {tensor.shape}")


def attention_problem(
    q: DenseTensor,
    k: DenseTensor,
    v: DenseTensor,
    window: Window,
    q_offsets: DenseTensor | None,
    k_offsets: DenseTensor | None,
) -> AttentionProblem:
    """Return the problem of some inputs, or raise if they don't go together."""
    if (q_offsets is None) != (k_offsets is None):
        raise ValueError("packed sequences need both `q_offsets` and `k_offsets`")
    is_packed = q_offsets is not None
    for name, tensor in {"q": q, "k": k}.items():
        if len(tensor.shape) != (3 if is_packed else 4):
            raise ValueError(
                f"`{name}` must be (batch, length, heads, size), or with offsets "
                f"(length, heads, size), but its shape is {tensor.shape}"
            )
        if tensor.shape[-3] >= _MAX_LENGTH:
            raise ValueError(f"the length of `{name}` must be under 2**29, not {tensor.shape[-3]}")
    (*batch, queries, heads, size), (keys, kv_heads) = q.shape, k.shape[-3:-1]
    for name, tensor in {"k": k, "v": v}.items():
        check_tensor(name, tensor, (*batch, keys, kv_heads, size), q.dtype)
    if heads and (kv_heads == 0 or heads % kv_heads):
        raise ValueError(
            f"the {heads} heads of `q` must be a multiple of the {kv_heads} of `k`: "
            "the last three modes are (length, heads, size)"
        )
    if q_offsets is not None and k_offsets is not None:
        if len(q_offsets.shape) != 1 or q_offsets.numel() == 0:
            raise ValueError(
                "`q_offsets` must be a vector of where each sequence starts, and then where the "
                f"last ends, but its shape is {q_offsets.shape}"
            )
        for name, offsets in {"q_offsets": q_offsets, "k_offsets": k_offsets}.items():
            check_tensor(name, offsets, q_offsets.shape, Int32)
        batch = [q_offsets.numel() - 1]
    kind = AttentionKind(q.dtype, size, window, is_packed)
    return AttentionProblem(kind, batch[0], heads, kv_heads, queries, keys)
