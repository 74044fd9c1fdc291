"""A GEMM of any rank, as `numpy.matmul` defines it, seen as one batch of matrices."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, TypeAlias

from ...kernels.gemm.problem import GemmProblem
from ..fusion import BoundEpilogue
from ..fusion.binding import is_number
from ..utils.tensor import TensorWrapper, coalesced
from .epilogue import EpilogueArguments
from .gemm import GemmArguments
from .kinds import values_of
from .operand import DenseTensor, ScaledOperand, ScaleMode, ScaleSwizzleMode
from .product import Sizes, accum_type, as_operand, gated_shape

Shape: TypeAlias = tuple[int, ...]
_Mode: TypeAlias = tuple[int, int]  # An extent and a stride.


@dataclass
class FoldedGemmArguments(GemmArguments):
    """Views of a GEMM's arrays, in which `row_modes` modes of the result have become M.

    An input whose batch has no one stride keeps several modes for it. The epilogue's operands are
    as they were given, for a result of `shape`.
    """

    shape: Shape = field(default=(), kw_only=True)
    row_modes: int = field(default=1, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self._misfit is not None:  # Another folding may do.
            raise self._misfit

    def _measure(self) -> tuple[Sizes, Shape]:
        (m, k), n = self.A.shape[-2:], self.B.shape[-1]
        batch = prod(self.shape[: -1 - self.row_modes])
        return Sizes(m, n, k, batch), (batch, m, n)

    @property
    def result(self) -> Any:
        return self.out if self.has_result else super().result

    def bound_epilogue(self) -> BoundEpilogue | None:
        if self.epilogue is None:
            return None
        result = self.result.tensor.view._replace(shape=self.shape)
        return self.epilogue._bind(result, self.row_modes, None, accum_type(self.A, self.B))

    def problem(self) -> GemmProblem:
        counts = [
            prod(extent for extent, stride in zip(x.shape[:-2], x.stride) if stride)
            for x in (self.A, self.B)
        ]
        return super().problem()._replace(input_batches=(counts[0], counts[1]))

    def _options(self) -> tuple[Any, ...]:
        return *super()._options(), self.shape, self.row_modes


def matmul_shape(a: Sequence[int], b: Sequence[int]) -> Shape:
    """Return the shape of `a @ b`. A vector gives it no mode, and batch modes are broadcast."""
    if not (a and b):
        raise ValueError(f"`A` and `B` need at least one mode each, but their shapes are {a}, {b}")
    if a[-1] != b[-min(len(b), 2)]:
        raise ValueError(f"`B` must have as many rows as `A` has columns: the shapes are {a}, {b}")
    count, batch = max(len(a), len(b), 2) - 2, []
    for of_a, of_b in zip(_padded(a[:-2], count), _padded(b[:-2], count)):
        if of_a != 1 and of_b != 1 and of_a != of_b:
            raise ValueError(
                f"`A` and `B` must have the same batch, or one of 1, not {of_a} and {of_b}: the "
                f"shapes are {a}, {b}"
            )
        batch.append(of_b if of_a == 1 else of_a)
    return (*batch, *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


def matmul_arguments(
    A: Any, B: Any, out: Any, epilogue: EpilogueArguments | None = None, **fields: Any
) -> GemmArguments:
    """Return the arguments of `A @ B`, with as many leading modes folded into M as can be.

    A mode folds if B is the same all along it, and A, the result and the epilogue's operands each
    step through it and the rows with one stride.
    """
    ranks = len(A.shape), len(B.shape)
    if ranks == (2, 2):
        return GemmArguments(A, B, out, epilogue=epilogue, **fields)
    shape = matmul_shape(A.shape, B.shape)
    result = None if out is None else as_operand(out, "out").tensor
    is_gated = epilogue is not None and epilogue.is_gated
    if ranks[1] == 1 and epilogue is not None:
        program = epilogue.traced.program
        halves = [x.half for x in program.nodes] + [x.half for x in program.outputs]
        if (
            program.depends_on_place
            or program.quantized
            or any(half is not None for half in halves)
        ):
            raise ValueError(
                "the result for a vector `B` has no columns, which the epilogue's halves, "
                "blocks or indices need; pass B[:, None]"
            )
    shape = gated_shape(shape) if is_gated else shape
    if result is not None:
        if _without_leading_ones(result.shape) != _without_leading_ones(shape):
            raise ValueError(f"`out` must have shape {shape}, not {result.shape}")
        result = _view(result, _spread(result, shape))
    a, b = A, B
    if ranks[1] == 1:
        b = _with_mode(_unscaled(b, "B"), -1)
        shape, result, epilogue = _with_result_mode(shape, result, epilogue, -1)
    if ranks[0] == 1:
        a = _with_mode(_unscaled(a, "A"), -2)
        shape, result, epilogue = _with_result_mode(shape, result, epilogue, -2)
    if epilogue is None and (columns := _as_columns(a, b, result, shape)):
        return GemmArguments(columns[0], columns[1], columns[2], **fields)

    def folded(row_modes: int) -> GemmArguments:
        of_a, of_b = _fold_a(a, shape, row_modes), _fold_b(b, shape, row_modes)
        matrices = result and _fold(result, shape[:-2], row_modes)
        if matrices is not None and len(matrices.shape) > 3:
            raise ValueError(
                f"`out`, of shape {shape} and strides {result and result.stride}, must have one "
                "stride over its batch modes; leave it out, or make it contiguous"
            )
        return FoldedGemmArguments(
            of_a, of_b, matrices, epilogue=epilogue, shape=shape, row_modes=row_modes, **fields
        )

    for row_modes in _row_modes(a, b, result, shape):
        with suppress(ValueError):  # The scales or the epilogue tell these modes apart.
            return folded(row_modes)
    if {*ranks} <= {2, 3}:
        return GemmArguments(A, B, out, epilogue=epilogue, **fields)
    return folded(1)


def _row_modes(a: Any, b: Any, result: TensorWrapper | None, shape: Shape) -> Iterator[int]:
    """Yield each number of modes over 1 that the arrays' strides let M have, the most first."""
    batch = shape[:-2]
    of_b = _spread(values_of(b, "B"), (*batch, *b.shape[-2:]))[:-2]
    of_rows = [_spread(x, (*batch, *x.shape[-2:]))[:-1] for x in (values_of(a, "A"), result) if x]
    for first in range(len(batch) if prod(shape) else 0):
        is_one_b = all(stride == 0 for _, stride in of_b[first:])
        is_even = all(len(coalesced(modes[first:])) == 1 for modes in of_rows)
        if batch[first] > 1 and is_one_b and is_even:
            yield len(batch) - first + 1


def _fold(tensor: TensorWrapper, batch: Shape, row_modes: int) -> TensorWrapper:
    """Return matrices that are broadcast to a batch as (*L, M, columns), with the fewest modes."""
    modes, first = _spread(tensor, (*batch, *tensor.shape[-2:])), len(batch) + 1 - row_modes
    rows = coalesced(modes[first:-1]) if row_modes > 1 else [modes[-2]]
    if len(rows) > 1:
        raise ValueError("the rows have no one stride")
    return _view(tensor, [*coalesced(modes[:first]), *rows, modes[-1]])


def _fold_a(a: Any, shape: Shape, row_modes: int) -> Any:
    values = _fold(values_of(a, "A"), shape[:-2], row_modes)
    if not isinstance(a, ScaledOperand):
        return values
    if row_modes > 1 and ScaleMode.block(a.mode)[1] != 1:
        return _scaled(a, "A", values, lambda factors: _shared(factors, shape, row_modes))
    if row_modes > 1 and a.swizzle is not ScaleSwizzleMode.SwizzleNone:
        raise ValueError("swizzled factors are padded in each batch")
    return _scaled(a, "A", values, lambda factors: _fold(factors, shape[:-2], row_modes))


def _fold_b(b: Any, shape: Shape, row_modes: int) -> Any:
    values = _shared(values_of(b, "B"), shape, row_modes)
    if not isinstance(b, ScaledOperand):
        return values
    return _scaled(b, "B", values, lambda factors: _shared(factors, shape, row_modes))


def _shared(tensor: TensorWrapper, shape: Shape, row_modes: int) -> TensorWrapper:
    """Return matrices without the batch modes that fold into M, along which they must not vary."""
    modes, first = _spread(tensor, (*shape[:-2], *tensor.shape[-2:])), len(shape) - 1 - row_modes
    if any(stride for _, stride in modes[first:-2]):
        raise ValueError("the matrices vary among the rows")
    return _view(tensor, [*coalesced(modes[:first]), *modes[-2:]])


def _factors(operand: ScaledOperand, name: str, scale: TensorWrapper) -> TensorWrapper:
    """Return factors or zero points as (*batch, M or N, K), or with no batch if they serve all."""
    if name == "A" and ScaleMode.block(operand.mode)[1] not in (1, None):
        raise ValueError(f"`A` of shape {operand.shape} can't have blocks of several rows")
    values, batch = operand.quantized.tensor, operand.shape[:-2]
    if len(batch) > 1:  # Only the shape of the values is read.
        values = values.laid_out((prod(batch), *values.shape[-2:]), values.stride[-3:])
        if scale.shape[: len(batch)] == batch:
            modes = list(zip(scale.shape, scale.stride))
            scale = _view(scale, _one_batch(modes[: len(batch)], name) + modes[len(batch) :])
    factors = ScaledOperand(values, scale, operand.mode, operand.swizzle).factors(name, name == "B")
    (count, step), *matrix = zip(factors.shape, factors.stride)
    if count == 1:
        return _view(factors, matrix)
    spread = [(extent, step * prod(batch[at + 1 :])) for at, extent in enumerate(batch)]
    return _view(factors, spread + matrix)


def _scaled(
    like: ScaledOperand,
    name: str,
    values: TensorWrapper,
    fold: Callable[[TensorWrapper], TensorWrapper],
) -> ScaledOperand:
    """Return an operand of other values. `fold` makes (*L, M or N, K) of its factors."""

    def folded(given: DenseTensor) -> TensorWrapper:
        factors = fold(_factors(like, name, given.tensor))
        *batch, rows, k = zip(factors.shape, factors.stride)
        batch = _one_batch(batch, name)
        batch = batch if batch[0][1] else []
        if name == "B" and like.swizzle is ScaleSwizzleMode.SwizzleNone:
            rows, k = k, rows
        return _view(factors, [*batch, rows, k])

    operand = like.copy()
    operand.scale = DenseTensor(folded(like.scale))
    operand.zero_point = like.zero_point and DenseTensor(folded(like.zero_point))
    operand.quantized = DenseTensor(values if len(values.shape) <= 3 else _refuse_batch(name))
    return operand


def _one_batch(modes: list[_Mode], name: str) -> list[_Mode]:
    return merged if len(merged := coalesced(modes)) == 1 else _refuse_batch(name)


def _refuse_batch(name: str) -> Any:
    raise ValueError(
        f"the scaled `{name}` and its factors must each have one stride over the batch modes of "
        "the result; expand them, and make them contiguous"
    )


def _as_columns(
    a: Any, b: Any, result: TensorWrapper | None, shape: Shape
) -> list[TensorWrapper] | None:
    """Return A, B and the result with the batch as N, if one matrix multiplies many columns."""
    if result is None or ScaledOperand in (type(a), type(b)) or shape[-1] != 1:
        return None
    of_a, of_b, of_c = (_fold(x, shape[:-2], 1) for x in (a.tensor, b.tensor, result))
    if len(of_b.shape) > 3 or len(of_c.shape) > 3 or any(of_a.stride[:-2]) or not of_b.stride[0]:
        return None
    swapped = [x.laid_out(x.shape[1::-1], x.stride[1::-1]) for x in (of_b, of_c)]
    return [of_a.laid_out(of_a.shape[-2:], of_a.stride[-2:]), *swapped]


def _unscaled(operand: Any, name: str) -> TensorWrapper:
    if isinstance(operand, ScaledOperand):
        raise ValueError(f"a scaled `{name}` has at least two modes, not shape {operand.shape}")
    return values_of(operand, name)


def _with_mode(tensor: TensorWrapper, at: int) -> DenseTensor:
    """Return a tensor with a mode of one element, as its last or the one before that."""
    modes = list(zip(tensor.shape, tensor.stride))
    modes.insert(max(len(modes) + 1 + at, 0), (1, 0))
    return DenseTensor(_view(tensor, modes))


def _with_result_mode(
    shape: Shape, result: TensorWrapper | None, epilogue: EpilogueArguments | None, at: int
) -> tuple[Shape, TensorWrapper | None, EpilogueArguments | None]:
    """Give the mode that a vector leaves out to all that is shaped as the result is."""
    place, rank = len(shape) + 1 + at, len(shape)

    def moved(name: str, dim: Shape) -> Shape:
        if not all(-rank <= mode < rank for mode in dim):
            raise ValueError(f"`{name}` can't be reduced over dim={dim} of shape {shape}")
        return place, *[mode % rank + (mode % rank >= place) for mode in dim]

    if epilogue is not None:
        epilogue, traced = copy(epilogue), epilogue.traced
        dims = [(name, dim and moved(name, dim)) for name, dim in traced.reduced_modes]
        epilogue.traced = replace(traced, reduced_modes=tuple(dims))
        epilogue.operands = {
            name: x if is_number(x) else _with_mode(TensorWrapper(x), at).tensor
            for name, x in epilogue.operands.items()
        }
    return (*shape[:place], 1, *shape[place:]), result and _with_mode(result, at).tensor, epilogue


def _spread(tensor: TensorWrapper, shape: Shape) -> list[_Mode]:
    """Return a tensor's modes as it is broadcast to a shape. One of extent 1 has the stride 0."""
    own = zip(_padded(tensor.shape, len(shape)), _padded(tensor.stride, len(shape)))
    return [(whole, 0 if extent == 1 else stride) for whole, (extent, stride) in zip(shape, own)]


def _view(tensor: TensorWrapper, modes: Sequence[_Mode]) -> TensorWrapper:
    return tensor.laid_out([extent for extent, _ in modes], [stride for _, stride in modes])


def _padded(values: Sequence[int], count: int) -> Shape:
    padded = (*[1] * count, *values)
    return padded[len(padded) - count :]


def _without_leading_ones(shape: Shape) -> Shape:
    return shape[next((at for at, x in enumerate(shape) if x != 1), len(shape)) :]
