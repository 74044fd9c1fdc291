"""The kinds of operands that a kernel takes, as metadata."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, TypeAlias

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
_ALONG_K = (ScaleMode.TensorWise, ScaleMode.RowWise)
_WHOLE_K = [(of_a, of_b) for of_a in _ALONG_K for of_b in _ALONG_K]
_BLOCKS = (ScaleMode.Blockwise1x128, ScaleMode.Blockwise128x128)
_FACTORS = DenseTensorConstraints(Float32, None, 1)
_OFFSETS = DenseTensorConstraints(Int32, None, 1)


class CompactConstraints(DenseTensorConstraints):
    """A tensor without gaps, whose last mode is the contiguous one."""

    def _tensor_fault(self, tensor: DenseTensor) -> str | None:
        if not is_compact(tensor.shape, tensor.stride):
            return f"must be contiguous, but has shape {tensor.shape} and strides {tensor.stride}"
        return super()._tensor_fault(tensor)


def chunk(dtype: Type) -> int:
    """Return how many elements make the widest access."""
    return CHUNK_BYTES // dtype.bytes


def compact_results(dtype: Type) -> list[DenseTensorConstraints]:
    """Return the layouts of a convolution's result."""
    return [CompactConstraints(dtype, BY_ROWS, step) for step in (chunk(dtype), 1)]


@dataclass(frozen=True)
class OperandSpace:
    """Every combination of some types, layouts and scales.

    `products` has the type of the sums for each pair of input types.
    """

    metadata_class: type[Any]
    products: Mapping[tuple[Type, Type], Type]
    layouts: Layouts
    takes_scales: bool = True

    def every(self) -> Iterator[OperandsMetadata]:
        """Yield each combination."""
        for (a, b), sums in self.products.items():
            results = [x for dtype in _RESULTS[sums] for x in self.layouts("out", dtype)]
            layouts = self.layouts("A", a), self.layouts("B", b), results
            for modes, chosen in product([None, *self._scale_modes(a)], product(*layouts)):
                yield self._metadata(chosen, modes, sums)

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
        known = self._scale_modes(a.dtype)
        modes = next((pair for pair in known if [mode.value for mode in pair] == given), None)
        if modes is None and any(given):
            pairs = ", ".join(f"{one.name} by {other.name}" for one, other in known) or "none"
            return Status.fail(
                f"`A` and `B` have the scales {given}; for {a.dtype} there are {pairs}"
            )
        chosen = [self._layout(*pair) for pair in (("A", a), ("B", b), ("out", result))]
        return self._metadata(chosen, modes, sums)

    def _layout(self, name: str, operand: Any) -> DenseTensorConstraints:
        tensor, layouts = getattr(operand, "quantized", operand), self.layouts(name, operand.dtype)
        by_order = sorted(layouts, key=lambda x: not _has_order(tensor, x))
        return next((x for x in layouts if x.supports(tensor)), by_order[0])

    def _scale_modes(self, dtype: Type) -> list[tuple[Any, Any]]:
        if dtype.width != 8 or not self.takes_scales:
            return []
        return [*_WHOLE_K, _BLOCKS] if dtype.is_float else list(_WHOLE_K)

    def _metadata(self, layouts: Iterable[Any], modes: Any, sums: Type) -> OperandsMetadata:
        a, b, out = layouts
        if modes is not None:
            a, b = (
                ScaledOperandConstraints(values, _FACTORS, mode, ScaleSwizzleMode.SwizzleNone)
                for values, mode in zip((a, b), modes)
            )
        offsets = [_OFFSETS] * issubclass(self.metadata_class, GroupedGemmOperandsMetadata)
        made: OperandsMetadata = self.metadata_class(a, b, out, *offsets, sums)
        return made


def _has_order(tensor: DenseTensor, constraints: DenseTensorConstraints) -> bool:
    pattern = constraints.pattern(len(tensor.shape))
    return all(wanted in (0, stride) for wanted, stride in zip(pattern, tensor.stride))
