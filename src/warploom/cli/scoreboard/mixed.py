"""Random GEMMs of every type, major order, rank and alignment that torch takes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from math import log2, prod
from random import Random
from typing import Any, NamedTuple

import torch

import warploom

from ...operators import PerformanceControls, ScaledOperand, ScaleMode
from .row import BF16_TOLERANCE, CallRow, Contest


class _Type(NamedTuple):
    dtype: Any
    peer: str
    tolerance: float
    max_flops: int  # A millisecond or two of an H100's time.


_TYPES = {
    "fp16": _Type(torch.float16, "torch.matmul", 5e-4, 2**40),
    "bf16": _Type(torch.bfloat16, "torch.matmul", BF16_TOLERANCE, 2**40),
    "fp32": _Type(torch.float32, "torch.matmul", 1e-5, 2**36),
    "tf32": _Type(torch.float32, "torch.matmul", 1.5e-3, 2**39),
    "fp8": _Type(torch.float8_e4m3fn, "torch._scaled_mm", BF16_TOLERANCE, 2**41),
    "int8": _Type(torch.int8, "torch._int_mm", 0.0, 2**41),
}
# The modes of A and of B. `i` and `j` are batch modes.
_FORMS = (
    *[("mk", "kn")] * 4,
    ("k", "kn"),
    ("mk", "k"),
    ("imk", "kn"),
    ("ij1k", "kn"),
    ("imk", "ikn"),
    ("i1mk", "jkn"),
)
# Whether A and B are stored by columns. The four pairs of matrices take one order each.
_ORDERS = [(False, True), (False, False), (True, False), (True, True)]
_ALIGNMENTS = ["aligned"] * 5 + ["any sizes"] * 3 + ["sliced"] * 2
_SIZES, _BATCHES = (64, 16384), (2, 32)
_MIN_INT8_K = 128  # Below it, cuBLASLt refuses most values of M.
# Less would time only the launch.
_MIN_BYTES, _MAX_BYTES = 2**20, 2**29


class Operand(NamedTuple):
    """How an input is stored. With a `margin` it is a slice that leaves out so many elements at
    the start of each row, or of each column."""

    shape: tuple[int, ...]
    is_by_columns: bool = False
    margin: int = 0

    def __str__(self) -> str:
        order = "T" if self.is_by_columns else ""
        margin = f"+{self.margin}" if self.margin else ""
        return "x".join(map(str, self.shape)) + order + margin

    def make(self, dtype: Any, device: str) -> Any:
        """Return it with normal samples, or for INT8 with even ones."""
        shape = list(self.shape)
        if self.is_by_columns:
            shape[-2:] = shape[-1], shape[-2]
        shape[-1] += self.margin
        if dtype.is_floating_point:
            whole = torch.randn(shape, device=device).to(dtype)
        else:
            whole = torch.randint(-128, 128, shape, dtype=dtype, device=device)
        view = whole[..., self.margin :]
        return view.mT if self.is_by_columns else view


@dataclass(frozen=True)
class Mixed(CallRow):
    """`a @ b` as `torch.matmul` defines it. Both contenders allocate the result."""

    type: str
    a: Operand
    b: Operand

    @property
    def name(self) -> str:
        return f"{self.type} {self.a} @ {self.b}"

    @property
    def peer(self) -> str:
        return _TYPES[self.type].peer

    @property
    def tolerance(self) -> float:
        return _TYPES[self.type].tolerance

    @property
    def flops(self) -> int:
        return 2 * self.result_size * self.a.shape[-1]

    @property
    def result_size(self) -> int:
        a, b = self.a.shape, self.b.shape
        batch: int = torch.broadcast_shapes(a[:-2], b[:-2]).numel()
        return batch * prod(a[-2:]) * prod(b[-2:]) // a[-1] ** 2

    @property
    def bytes(self) -> int:
        size: int = _TYPES[self.type].dtype.itemsize
        return size * (prod(self.a.shape) + prod(self.b.shape))

    @contextmanager
    def peer_settings(self) -> Iterator[None]:
        before = torch.get_float32_matmul_precision()
        torch.set_float32_matmul_precision("high" if self.type == "tf32" else "highest")
        try:
            yield
        finally:
            torch.set_float32_matmul_precision(before)

    def contest(self, device: str) -> Contest:
        a, b = (operand.make(_TYPES[self.type].dtype, device) for operand in (self.a, self.b))
        if self.type == "fp8":
            scales = [0.5 + torch.rand((1, 1), device=device) for _ in range(2)]
            left, right = (
                ScaledOperand(x, y, ScaleMode.TensorWise) for x, y in zip((a, b), scales)
            )
            return Contest(
                partial(warploom.matmul, left, right),
                partial(torch._scaled_mm, a, b, *scales, out_dtype=torch.bfloat16),
                lambda: a.double() @ b.double() * scales[0] * scales[1],
            )
        controls = PerformanceControls(allow_tf32=self.type == "tf32")
        return Contest(
            partial(warploom.matmul, a, b, performance=controls),
            partial(torch._int_mm if self.type == "int8" else torch.matmul, a, b),
            lambda: a.double() @ b.double(),
        )


def mixed_problems(seed: int) -> list[Mixed]:
    """Return ten problems of each type: one of each form, if torch takes more than matrices."""
    draw = Random(seed)
    problems = []
    for name in _TYPES:
        alignments = draw.sample(_ALIGNMENTS, len(_ALIGNMENTS))
        orders = _ORDERS + draw.choices(_ORDERS, k=len(_FORMS) - len(_ORDERS))
        problems += [_problem(draw, name, *each) for each in zip(_FORMS, orders, alignments)]
    return problems


def _problem(
    draw: Random, name: str, form: tuple[str, str], order: tuple[bool, bool], alignment: str
) -> Mixed:
    own = _TYPES[name]
    orders = [len(modes) > 1 and is_by_columns for modes, is_by_columns in zip(form, order)]
    unit = 16 // own.dtype.itemsize
    multiples = dict.fromkeys("mnk", 1 if alignment == "any sizes" else unit)
    margins = [draw.randint(1, 7) if alignment == "sliced" else 0 for _ in form]
    if unit == 16:
        # torch takes only matrices of these types, with A by rows, and with FP8's B by columns.
        # N and K must be multiples of 16 for FP8, and of 8 for INT8, and pitches likewise.
        form, orders = ("mk", "kn"), [False, name == "fp8" or order[1]]
        multiples |= dict.fromkeys("nk", 8 if name == "int8" and alignment != "aligned" else 16)
        margins = [16 * margin for margin in margins]
    while True:
        sizes = {
            mode: step * round(_between(draw, _SIZES) / step) for mode, step in multiples.items()
        }
        sizes |= {mode: round(_between(draw, _BATCHES)) for mode in "ij"} | {"1": 1}
        if name == "int8":
            sizes["k"] = max(sizes["k"], _MIN_INT8_K)
        shapes = [tuple(sizes[mode] for mode in modes) for modes in form]
        problem = Mixed(name, *map(Operand, shapes, orders, margins))
        is_small = problem.flops <= own.max_flops and 4 * problem.result_size <= _MAX_BYTES
        if is_small and _MIN_BYTES <= problem.bytes <= _MAX_BYTES:
            return problem


def _between(draw: Random, limits: tuple[int, int]) -> float:
    """Return a log-uniform number."""
    return float(2 ** draw.uniform(*map(log2, limits)))
