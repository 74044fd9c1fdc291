"""GEMM problems and devices as plain data, for the tests of heuristics."""

from typing import NamedTuple

from warploom import BFloat16, Float32, Int32
from warploom.kernels.fusion import Node, Output, Program
from warploom.kernels.gemm.problem import (
    EpilogueKind,
    EpilogueTensorKind,
    GemmKind,
    ScaleKind,
    TensorKind,
)


class Hopper(NamedTuple):
    sm_count: int
    gpcs: tuple[int, ...]  # Their SMs. The others take no cluster of more than two.

    def max_active_clusters(self, size):
        return self.sm_count // size if size <= 2 else sum(sms // size for sms in self.gpcs)


WHOLE, SLICE = Hopper(132, (8, 16, 16, 16, 16, 16, 18, 18)), Hopper(16, ())


def kind_of(dtype=BFloat16, majors="kkn", *, block_scales=False, grouped=False, epilogue=None):
    """Return aligned operands. `epilogue` is "plain" or "gated", with five FP32 tensors."""
    tensors = [
        TensorKind.aligned(own, major)._replace(fits_tma=True)
        for own, major in zip((dtype, dtype, BFloat16), majors)
    ]
    kind = GemmKind(*tensors, "Float32" if dtype.is_float else "Int32")
    if block_scales:
        of_a, of_b = (ScaleKind(TensorKind.strided(Float32), (rows, 128)) for rows in (1, 128))
        kind = kind._replace(a_scale=of_a, b_scale=of_b)
    if epilogue:
        accum = Node("input", name="accum", half=0 if epilogue == "gated" else None)
        operands = tuple((name, EpilogueTensorKind("Float32", (None, 1, 0), 2)) for name in "vwxyz")
        kind = kind._replace(epilogue=EpilogueKind(Program((accum,), (Output("D", 0),)), operands))
    return kind._replace(offsets=TensorKind.strided(Int32)) if grouped else kind
