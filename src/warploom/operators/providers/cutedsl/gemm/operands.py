"""The kinds of operands that a kernel takes, as metadata."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple, TypeAlias

from .....frontend.numeric import (
    BFloat16,
    Float8E4M3FN,
    Float8E5M2,
    Float16,
    Float32,
    Int8,
    Int32,
    Numeric,
)
from ....arguments import DenseTensor, ProductArguments, ScaledOperand, ScaleMode, ScaleSwizzleMode
from ....metadata import (
    DenseTensorConstraints,
    GroupedGemmOperandsMetadata,
    OperandsMetadata,
    ScaledOperandConstraints,
)
from ....status import Status
from ....utils.tensor import is_compact

BY_ROWS, BY_COLUMNS = (0, 0, 1), (0, 1, 0)
CHUNK_BYTES = 16

Type: TypeAlias = type[Numeric]
#: The constraints that an operand ("A", "B" or "out") of a type may meet, the fastest first.
Layouts: TypeAlias = Callable[[str, Type], list[DenseTensorConstraints]]

_FLOATS: tuple[Type, ...] = (Float16, BFloat16, Float32)
_RESULTS: dict[Type, tuple[Type, ...]] = {
    Float32: (*_FLOATS, Float8E4M3FN, Float8E5M2),
    Int32: (Int32, Int8, *_FLOATS),
}
_OFFSETS = DenseTensorConstraints(Int32, None, 1)


class Scaling(NamedTuple):
    """The modes of the scales of A and B, and how their factors are stored."""

    of_a: ScaleMode
    of_b: ScaleMode
    factors: DenseTensorConstraints = DenseTensorConstraints(Float32, None, 1)
    swizzle: ScaleSwizzleMode = ScaleSwizzleMode.SwizzleNone


def unscaled(dtype: Type) -> list[Scaling | None]:
    """Return the one way to take inputs without scales."""
    return [None]


def scaled_afterwards(dtype: Type) -> list[Scaling | None]:
    """Return that and, for 8-bit inputs, the scales that are constant along K."""
    modes = (ScaleMode.TensorWise, ScaleMode.RowWise) if dtype.width == 8 else ()
    return [None, *[Scaling(of_a, of_b) for of_a in modes for of_b in modes]]


def scaled_in_fp32(dtype: Type) -> list[Scaling | None]:
    """Return those and, for FP8, the scales of blocks of 128."""
    blocks = Scaling(ScaleMode.Blockwise1x128, ScaleMode.Blockwise128x128)
    return scaled_afterwards(dtype) + [blocks] * (dtype.is_float and dtype.width == 8)


class CompactConstraints(DenseTensorConstraints):
    """A tensor without gaps, whose last mode is the contiguous one."""

    def _tensor_fault(self, tensor: DenseTensor) -> str | None:
        if not is_compact(tensor.shape, tensor.stride):
            return f"must be contiguous, but has shape {tensor.shape} and strides {tensor.stride}"
        return super()._tensor_fault(tensor)


def chunk(dtype: Type) -> int:
    """Return how many elements make the widest access."""
    return 8 * CHUNK_BYTES // dtype.width


def compact_results(dtype: Type) -> list[DenseTensorConstraints]:
    """Return the layouts of a convolution's result."""
    return [CompactConstraints(dtype, BY_ROWS, step) for step in (chunk(dtype), 1)]


@dataclass(frozen=True)
class OperandSpace:
    """Every combination of some types, layouts and scales.

    `products` has the type of the sums for each pair of input types. `scalings` gives the ways
    in which inputs of a type may be scaled, with None for not at all.
    """

    metadata_class: type[Any]
    products: Mapping[tuple[Type, Type], Type]
    layouts: Layouts
    scalings: Callable[[Type], list[Scaling | None]] = scaled_in_fp32

    def every(self) -> Iterator[OperandsMetadata]:
        """Yield each combination."""
        for (a, b), sums in self.products.items():
            results = [x for dtype in _RESULTS[sums] for x in self.layouts("out", dtype)]
            layouts = self.layouts("A", a), self.layouts("B", b), results
            for scaling, chosen in product(self.scalings(a), product(*layouts)):
                yield self._metadata(chosen, scaling, sums)

    def nearest(self, args: ProductArguments) -> OperandsMetadata | Status:
        """Return the fastest combination that supports some arguments, or else one that is near."""
        a, b, result = args.A, args.B, args.result
        for name, operand in (("A", a), ("B", b), (args.result_name, result)):
            if not isinstance(operand, DenseTensor | ScaledOperand):
                return Status.fail(TypeError(f"`{name}` can't be a {type(operand).__name__}"))
        sums = self.products.get((a.dtype, b.dtype))
        if sums is None:
            return Status.fail(TypeError(f"`A` of {a.dtype} can't multiply `B` of {b.dtype}"))
        if result.dtype not in _RESULTS[sums]:
            types = ", ".join(map(str, _RESULTS[sums]))
            cause = f"`{args.result_name}` must hold one of {types}, not {result.dtype}"
            return Status.fail(TypeError(cause))
        given = [ScaleMode.block(x.mode) if isinstance(x, ScaledOperand) else None for x in (a, b)]
        known = self.scalings(a.dtype)
        matching = [
            x for x in known if given == ([x.of_a.value, x.of_b.value] if x else [None] * 2)
        ]
        if not matching:
            pairs = ", ".join(f"{x.of_a.name} by {x.of_b.name}" for x in known if x) or "none"
            return Status.fail(
                f"`A` and `B` have the scales {given}; for {a.dtype} there are {pairs}"
            )
        chosen = [self._layout(*pair) for pair in (("A", a), ("B", b), ("out", result))]
        return self._metadata(chosen, matching[0], sums)

    def _layout(self, name: str, operand: Any) -> DenseTensorConstraints:
        tensor, layouts = getattr(operand, "quantized", operand), self.layouts(name, operand.dtype)
        by_order = sorted(layouts, key=lambda x: not _has_order(tensor, x))
        return next((x for x in layouts if x.supports(tensor)), by_order[0])

    def _metadata(
        self, layouts: Iterable[Any], scaling: Scaling | None, sums: Type
    ) -> OperandsMetadata:
        a, b, out = layouts
        if scaling is not None:
            a, b = (
                ScaledOperandConstraints(values, scaling.factors, mode, scaling.swizzle)
                for values, mode in ((a, scaling.of_a), (b, scaling.of_b))
            )
        offsets = [_OFFSETS] * issubclass(self.metadata_class, GroupedGemmOperandsMetadata)
        made: OperandsMetadata = self.metadata_class(a, b, out, *offsets, sums)
        return made


def _has_order(tensor: DenseTensor, constraints: DenseTensorConstraints) -> bool:
    pattern = constraints.pattern(len(tensor.shape))
    return all(wanted in (0, stride) for wanted, stride in zip(pattern, tensor.stride))
