"""The kinds of operands that a kernel is compiled for."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

from warploom import BFloat16, Float8E4M3FN, Float8E5M2, Float16, Float32, Int8, Int32, Numeric

from ..common.convolution import Convolution
from ..common.scales import A_BLOCKS, B_BLOCKS, PER_ROW, PER_TENSOR
from ..common.tensors import is_fp8
from .dtypes import AccDtypes
from .mixed_inputs import MixedInputs
from .problem import Form, GemmKind, Layouts, ScaleKind, Scaling, TensorKind

_FLOATS: tuple[type[Numeric], ...] = (Float16, BFloat16, Float32)
#: The types of C, for each type of accumulator.
RESULT_DTYPES: dict[type[Numeric], tuple[type[Numeric], ...]] = {
    Float32: (*_FLOATS, Float8E4M3FN, Float8E5M2),
    Int32: (Int32, Int8, *_FLOATS),
}
#: The major mode of an operand that isn't K-major.
OTHER_MAJOR = {"a": "m", "b": "n"}
_FP32_FACTORS, _VECTOR = TensorKind.strided(Float32), TensorKind.strided(Int32)
_TMA_FACTORS = TensorKind.aligned(Float32, "m")._replace(extent_divisor=1, fits_tma=True)
_GROUPS_OF = {"grouped": "offsets", "k_grouped": "k_offsets", "masked": "row_counts"}
_GATHERED_OF = {"grouped": ["a"], "k_grouped": ["a", "b", "ab"]}
_ANY_CONVOLUTION = Convolution((1,), (0,), (1,))


def unscaled(dtype: type[Numeric]) -> list[Scaling]:
    """Return the one way to take inputs without scales."""
    return [(None, None)]


def scaled_in_the_epilogue(dtype: type[Numeric]) -> list[Scaling]:
    """Return that and, for 8-bit inputs, the scales that are constant along K."""
    if dtype.width != 8:
        return unscaled(dtype)
    scales = [ScaleKind(_FP32_FACTORS, block) for block in (PER_TENSOR, PER_ROW)]
    return [*unscaled(dtype), *product(scales, scales)]


def scaled_in_fp32(dtype: type[Numeric]) -> list[Scaling]:
    """Return those and, for FP8, the scales of blocks of 128."""
    return scaled_in_the_epilogue(dtype) + (scaled_by_blocks(dtype) if is_fp8(dtype) else [])


def scaled_by_blocks(dtype: type[Numeric]) -> list[Scaling]:
    """Return only those of blocks for FP8, and no scales for any other type."""
    if not is_fp8(dtype):
        return unscaled(dtype)
    of_a = ScaleKind(_FP32_FACTORS, A_BLOCKS)
    return [(of_a, ScaleKind(_FP32_FACTORS, block)) for block in (B_BLOCKS, A_BLOCKS)]


def convolution_results(dtype: type[Numeric]) -> list[TensorKind]:
    """Return the layouts of a convolution's result, whose pixels must make the rows of a matrix."""
    layouts = TensorKind.aligned(dtype, "n"), TensorKind.strided(dtype)
    return [layout._replace(major="n", is_compact=True) for layout in layouts]


@dataclass(frozen=True)
class TmaLayouts:
    """The layouts of a kernel that loads by TMA, and transposes inputs of some widths in bits."""

    transposed_widths: tuple[int, ...]

    def dense(self, name: str, dtype: type[Numeric]) -> list[TensorKind]:
        """Return those of an operand, the fastest first."""
        if name == "c":
            by_tma = [TensorKind.aligned(dtype, major)._replace(fits_tma=True) for major in "nm"]
            return [*by_tma, TensorKind.strided(dtype)]
        layout = TensorKind.aligned(dtype, "k")._replace(fits_tma=True)
        if dtype.width >= 8:  # A load stops at any element, unless they are packed.
            layout = layout._replace(extent_divisor=1)
        if dtype.width in self.transposed_widths:
            return [layout, layout._replace(major=OTHER_MAJOR[name])]
        return [layout]

    def grouped(self, name: str, dtype: type[Numeric]) -> list[TensorKind]:
        """A group starts at any row, which must not be in the middle of a chunk."""
        return [layout for layout in self.dense(name, dtype) if layout.major != "m"]

    def k_grouped(self, name: str, dtype: type[Numeric]) -> list[TensorKind]:
        """A group starts anywhere along K, so K can't be the major mode."""
        return [layout for layout in self.dense(name, dtype) if layout.major != "k"]

    def gathered_rows(self, name: str, dtype: type[Numeric]) -> list[TensorKind]:
        """Return those of an A whose rows are gathered, in whole chunks, by `cp.async`."""
        return [TensorKind.aligned(dtype, "k")]

    def gathered_k(self, name: str, dtype: type[Numeric]) -> list[TensorKind]:
        """Return those of an operand that is gathered along K in the same way."""
        if dtype.width not in self.transposed_widths:
            return []
        return [TensorKind.aligned(dtype, OTHER_MAJOR[name])]


@dataclass(frozen=True, eq=False)
class KindSpace:
    """Every combination of some types, layouts and scales, with any epilogue.

    It has gathered operands only if it has `gathered_layouts` for them. With `mixed`, a 16-bit
    float in any of its layouts may also multiply a narrow input. If it `loads_scales` by TMA, then
    1x128 scales whose rows are aligned neighbours make other kinds, which `kinds` leaves out.
    """

    form: Form
    dtypes: AccDtypes
    layouts: Layouts
    scalings: Callable[[type[Numeric]], list[Scaling]] = scaled_in_fp32
    gathered_layouts: Layouts | None = None
    mixed: MixedInputs | None = None
    loads_scales: bool = False

    def kinds(self) -> Iterator[GemmKind]:
        """Yield each combination, with no epilogue. One convolution stands for all.

        So do mixed inputs in their fastest layouts, with scales and a result of the wide type.
        """
        for gathered in ("", *_GATHERED_OF.get(self.form, ())):
            yield from self._kinds(gathered)

    def _kinds(self, gathered: str) -> Iterator[GemmKind]:
        fields: dict[str, Any] = {f"{name}_indices": _VECTOR for name in gathered}
        if self.form in _GROUPS_OF:
            fields[_GROUPS_OF[self.form]] = _VECTOR
        elif self.form == "convolution":
            fields.update(convolution=_ANY_CONVOLUTION, window=(1,))
        for (a, b), acc in self.dtypes.items():
            results = [x for dtype in RESULT_DTYPES[acc] for x in self.layouts("c", dtype)]
            inputs = [self._layouts(name, x, name in gathered) for name, x in zip("ab", (a, b))]
            for scaling, (of_a, of_b, of_c) in product(self.scalings(a), product(*inputs, results)):
                kind = GemmKind(of_a, of_b, of_c, acc.__name__, *scaling, **fields)
                if not _gathers_blocks(kind):
                    yield kind
        if self.mixed is not None and not gathered:
            for kind in self.mixed.kinds(self.layouts):
                yield kind._replace(**fields)

    def acc_dtype(self, kind: GemmKind) -> type[Numeric] | None:
        """Return the accumulator's type, or None if it doesn't multiply a kind's types."""
        if self.mixed is not None and kind.is_mixed:
            return Float32 if self.mixed.takes(kind) else None
        return self.dtypes.get((kind.a.element_type, kind.b.element_type))

    def nearest(self, kind: GemmKind) -> GemmKind | None:
        """Return the fastest combination that a kind satisfies, or else one that is near.

        Return None if there is none of its form, types, gathers and blocks of scales.
        """
        acc = self.acc_dtype(kind)
        if kind.form != self.form or acc is None or _gathers_blocks(kind):
            return None
        scaling = self._scaling(kind)
        if scaling is None or kind.c.element_type not in RESULT_DTYPES[acc]:
            return None
        a, b, c = (self._layout(name, kind) for name in "abc")
        if a is None or b is None or c is None:
            return None
        vectors: dict[str, Any] = dict.fromkeys(kind.vectors, _VECTOR)
        return with_layouts(kind, GemmKind(a, b, c, acc.__name__, *scaling, **vectors))

    def specialize(self, kind: GemmKind) -> GemmKind | None:
        """Return the fastest combination that a kind satisfies, if there is one."""
        nearest = self.nearest(kind)
        if nearest is None or nearest.acc_dtype != kind.acc_dtype:
            return None
        pairs = [(kind.a, nearest.a), (kind.b, nearest.b), (kind.c, nearest.c)]
        pairs += [(vector, _VECTOR) for vector in kind.vectors.values()]
        for given, required in (kind.a_scale, nearest.a_scale), (kind.b_scale, nearest.b_scale):
            if given and required and not given.satisfies(required):
                return None
        return nearest if all(given.satisfies(required) for given, required in pairs) else None

    def _scaling(self, kind: GemmKind) -> Scaling | None:
        if self.mixed is not None and kind.is_mixed:
            return self.mixed.nearest_scaling(kind)
        given = _blocks((kind.a_scale, kind.b_scale))
        alike = [x for x in self.scalings(kind.a.element_type) if _blocks(x) == given]
        factors = kind.a_scale and kind.a_scale.factors.dtype
        found = min(alike, key=lambda x: (x[0] and x[0].factors.dtype) != factors, default=None)
        if found is None or not self.loads_scales:
            return found
        return _by_tma(kind.a_scale, found[0]), _by_tma(kind.b_scale, found[1])

    def _layouts(self, name: str, dtype: type[Numeric], is_gathered: bool) -> list[TensorKind]:
        layouts = self.gathered_layouts if is_gathered else self.layouts
        return [] if layouts is None else layouts(name, dtype)

    def _layout(self, name: str, kind: GemmKind) -> TensorKind | None:
        given: TensorKind = getattr(kind, name)
        is_gathered = f"{name}_indices" in kind.vectors
        if self.mixed is not None and kind.narrow == name:
            return given.nearest(self.mixed.layouts_of(name, given.element_type, is_gathered))
        return given.nearest(self._layouts(name, given.element_type, is_gathered))


def with_layouts(kind: GemmKind, layouts: GemmKind) -> GemmKind:
    """Return `layouts`, with the broadcast batches, the convolution and the epilogue of `kind`."""

    def scale(given: ScaleKind | None, layout: ScaleKind | None) -> ScaleKind | None:
        if given is None or layout is None:
            return layout
        zero_points = layout.zero_points
        if zero_points and given.zero_points:
            zero_points = zero_points.with_batch_of(given.zero_points)
        factors = layout.factors.with_batch_of(given.factors)
        return layout._replace(factors=factors, zero_points=zero_points)

    return layouts._replace(
        a=layouts.a.with_batch_of(kind.a),
        b=layouts.b.with_batch_of(kind.b),
        c=layouts.c.with_batch_of(kind.c),
        a_scale=scale(kind.a_scale, layouts.a_scale),
        b_scale=scale(kind.b_scale, layouts.b_scale),
        convolution=kind.convolution,
        window=kind.window,
        epilogue=kind.epilogue,
    )


def _by_tma(given: ScaleKind | None, strided: ScaleKind | None) -> ScaleKind | None:
    if given and strided and given.block == A_BLOCKS and given.factors.satisfies(_TMA_FACTORS):
        return strided._replace(factors=_TMA_FACTORS)
    return strided


def _gathers_blocks(kind: GemmKind) -> bool:
    """Whether a gather along K would take apart the elements that share a scale."""
    return kind.form == "k_grouped" and kind.is_gathered and kind.has_block_scales


def _blocks(scales: tuple[ScaleKind | None, ScaleKind | None]) -> list[object]:
    return [scale and (scale.batches, scale.block) for scale in scales]
