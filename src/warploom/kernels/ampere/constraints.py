"""What the Ampere GEMM computes. Sizes, strides and alignment are all free."""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

from warploom import (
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


class Product(NamedTuple):
    """The types of A, B and their sums."""

    a: type[Numeric]
    b: type[Numeric]
    sums: type[Numeric]

    @property
    def is_fp8(self) -> bool:
        return self.a in _FP8


_FP8 = (Float8E4M3FN, Float8E5M2)
PRODUCTS = (
    *[Product(dtype, dtype, Float32) for dtype in (Float16, BFloat16, TFloat32, Float32)],
    *[Product(a, b, Float32) for a, b in product(_FP8, repeat=2)],
    *[Product(a, b, Int32) for a, b in product((Int8, Uint8), repeat=2)],
)


def product_of(a: type[Numeric], b: type[Numeric]) -> Product:
    """Return the product of two types, or refuse them."""
    for known in PRODUCTS:
        if known[:2] == (a, b):
            return known
    pairs = ", ".join(f"{known.a} by {known.b}" for known in PRODUCTS)
    raise TypeError(f"the Ampere GEMM can't multiply {a} by {b}; only {pairs}")
