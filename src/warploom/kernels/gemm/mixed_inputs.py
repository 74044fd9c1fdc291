"""The narrow inputs, with their scales, that a kernel widens to the type of its other input."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product

from warploom import Float8E8M0FNU, Float32, Int8, Numeric, Uint8

from ..common.scales import MIXED_BLOCKS, Block
from .dtypes import NARROW_DTYPES, WIDE_DTYPES
from .problem import GemmKind, Layouts, ScaleKind, Scaling, TensorKind

#: The types that the factors of a narrow input may have.
FACTOR_DTYPES: tuple[type[Numeric], ...] = (Float32, *WIDE_DTYPES, Float8E8M0FNU)


def zero_point_dtypes(narrow: type[Numeric], wide: type[Numeric]) -> tuple[type[Numeric], ...]:
    """Return those of its zero points. With the values' sign, a difference is exact in `wide`."""
    return Int8 if narrow.signed else Uint8, wide


def _any_strides(dtype: type[Numeric]) -> list[TensorKind]:
    return [TensorKind.strided(dtype)]


@dataclass(frozen=True)
class MixedInputs:
    """What a `KindSpace` takes as a narrow input.

    `group_layouts` are those of the factors and zero points that vary along K. Others have any.
    """

    layouts: Layouts
    group_layouts: Callable[[type[Numeric]], list[TensorKind]] = _any_strides
    gathered_layouts: Layouts | None = None
    operands: str = "ab"  # Those that may be narrow.
    blocks: tuple[Block, ...] = MIXED_BLOCKS

    def takes(self, kind: GemmKind) -> bool:
        """Whether a kind has a narrow input in one of these places."""
        return kind.narrow is not None and kind.narrow in self.operands

    def layouts_of(self, name: str, dtype: type[Numeric], is_gathered: bool) -> list[TensorKind]:
        """Return the layouts of a narrow input, the fastest first."""
        layouts = self.gathered_layouts if is_gathered else self.layouts
        return [] if layouts is None else layouts(name, dtype)

    def nearest_scaling(self, kind: GemmKind) -> Scaling | None:
        """Return the scales that a mixed kind satisfies, or else near ones, if it has its block."""
        is_a = kind.narrow == "a"
        given, of_wide = (kind.a_scale, kind.b_scale) if is_a else (kind.b_scale, kind.a_scale)
        if of_wide is not None:
            return None
        if given is None:
            return None, None
        if given.batches != 1 or given.block not in self.blocks:
            return None
        wide, narrow = kind.mma_dtype, (kind.a if is_a else kind.b).element_type
        factors, zero_points = self._nearest(given.factors, FACTOR_DTYPES, given.block), None
        if given.zero_points is not None:
            dtypes = zero_point_dtypes(narrow, wide)
            zero_points = self._nearest(given.zero_points, dtypes, given.block)
        if factors is None:
            return None
        scale = ScaleKind(factors, given.block, zero_points=zero_points)
        return (scale, None) if is_a else (None, scale)

    def kinds(self, others: Layouts) -> Iterator[GemmKind]:
        """Yield a kind for each pair of types and each block, given the other operands' layouts."""
        for name, dtype, wide in product(self.operands, NARROW_DTYPES, WIDE_DTYPES):
            other = "b" if name == "a" else "a"
            inputs = {name: self.layouts(name, dtype)[0], other: others(other, wide)[0]}
            kind = GemmKind(inputs["a"], inputs["b"], others("c", wide)[0])
            yield kind
            for block in self.blocks:
                scale = ScaleKind(self._factor_layouts(wide, block)[0], block)
                yield kind._replace(a_scale=scale) if name == "a" else kind._replace(b_scale=scale)

    def _factor_layouts(self, dtype: type[Numeric], block: Block) -> list[TensorKind]:
        return _any_strides(dtype) if block[1] is None else self.group_layouts(dtype)

    def _nearest(
        self, given: TensorKind, dtypes: tuple[type[Numeric], ...], block: Block
    ) -> TensorKind | None:
        dtype = given.element_type if given.element_type in dtypes else dtypes[0]
        return given.nearest(self._factor_layouts(dtype, block))
