"""`mma.sync`: a warp multiplies fragments that are in its registers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .... import ir
from ....frontend.numeric import (
    BFloat16,
    Float8E4M3FN,
    Float8E5M2,
    Float16,
    Float32,
    Int8,
    Int32,
    Numeric,
    TFloat32,
    Uint8,
)
from ....isa.matrix import Mma
from ...atom import MmaOp
from ..fragments import SynchronousMmaTrait, fragment_layout


class WarpMmaTrait(SynchronousMmaTrait):
    """The fragments of `mma.sync`."""

    op: WarpMmaOp

    def instruction(self) -> tuple[ir.Operation, ir.Type, ir.Type]:
        mma = self.op._instruction()
        return mma, mma.operand_types[0], mma.result_types[0]


class WarpMmaOp(MmaOp):
    """What the warp's MMAs share. Both A and B are K-major in registers."""

    shape_mnk: Any

    @property
    def _dtypes(self) -> tuple[type[Numeric], ...]:
        """The types of A, B and C."""
        raise NotImplementedError

    def _check(
        self, inputs: tuple[Any, ...], accumulators: tuple[Any, ...], shapes: tuple[Any, ...]
    ) -> None:
        if isinstance(self.shape_mnk, list):
            object.__setattr__(self, "shape_mnk", tuple(self.shape_mnk))
        a, b, c = self._dtypes
        self._require_among("the type of A", a, inputs)
        self._require_among("the type of B", b, inputs)
        self._require_among(f"the accumulator for {a}", c, accumulators)
        self._require_among("shape_mnk", self.shape_mnk, shapes)

    def _instruction(self) -> Mma:
        a, b, c = (dtype.ir_type for dtype in self._dtypes)
        return Mma(self.shape_mnk, a, b, c)

    def _make_trait(self) -> WarpMmaTrait:
        m, n, k = self.shape_mnk
        run = 32 // self._dtypes[0].width
        layouts = fragment_layout(m, k, run), fragment_layout(n, k, run), fragment_layout(m, n, 2)
        return WarpMmaTrait(self, self.shape_mnk, self._dtypes, layouts)


@dataclass(frozen=True)
class _SameInputsOp(WarpMmaOp):
    ab_dtype: type[Numeric]
    acc_dtype: type[Numeric]
    shape_mnk: Any

    @property
    def _dtypes(self) -> tuple[type[Numeric], ...]:
        return self.ab_dtype, self.ab_dtype, self.acc_dtype

    def __post_init__(self) -> None:
        raise NotImplementedError


class MmaF16BF16Op(_SameInputsOp):
    """A warp's `mma.sync` of Float16 or BFloat16 inputs.

    The accumulator is Float32, or for Float16 may be Float16. `shape_mnk` is (16, 8, 8) or
    (16, 8, 16).
    """

    def __post_init__(self) -> None:
        acc_dtypes = (Float16, Float32) if self.ab_dtype is Float16 else (Float32,)
        self._check((Float16, BFloat16), acc_dtypes, ((16, 8, 8), (16, 8, 16)))


@dataclass(frozen=True)
class MmaFP8Op(_SameInputsOp):
    """A warp's `mma.sync` of Float8E4M3FN or Float8E5M2 inputs, which needs sm_89.

    The accumulator is Float16 or Float32, and `shape_mnk` is (16, 8, 16) or (16, 8, 32). `b_dtype`
    is for a B whose type differs from that of A.
    """

    b_dtype: type[Numeric] | None = None

    @property
    def _dtypes(self) -> tuple[type[Numeric], ...]:
        return self.ab_dtype, self.b_dtype or self.ab_dtype, self.acc_dtype

    def __post_init__(self) -> None:
        self._check((Float8E4M3FN, Float8E5M2), (Float16, Float32), ((16, 8, 16), (16, 8, 32)))


@dataclass(frozen=True)
class MmaTF32Op(WarpMmaOp):
    """A warp's `mma.sync` of TFloat32 inputs, with a Float32 accumulator.

    `shape_mnk` is (16, 8, 4) or (16, 8, 8). Float32 inputs are truncated.
    """

    shape_mnk: Any

    @property
    def _dtypes(self) -> tuple[type[Numeric], ...]:
        return TFloat32, TFloat32, Float32

    def __post_init__(self) -> None:
        self._check((TFloat32,), (Float32,), ((16, 8, 4), (16, 8, 8)))


@dataclass(frozen=True)
class MmaI8Op(WarpMmaOp):
    """A warp's `mma.sync` of Int8 or Uint8 inputs, with an Int32 accumulator that wraps.

    `shape_mnk` is (8, 8, 16), (16, 8, 16) or (16, 8, 32).
    """

    a_dtype: type[Numeric]
    b_dtype: type[Numeric]
    acc_dtype: type[Numeric]
    shape_mnk: Any

    @property
    def _dtypes(self) -> tuple[type[Numeric], ...]:
        return self.a_dtype, self.b_dtype, self.acc_dtype

    def __post_init__(self) -> None:
        self._check((Int8, Uint8), (Int32,), ((8, 8, 16), (16, 8, 16), (16, 8, 32)))
