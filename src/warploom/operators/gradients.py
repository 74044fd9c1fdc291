"""The one product that a grouped GEMM's gradients need, and that is not itself a grouped GEMM."""

from __future__ import annotations

from functools import cache
from typing import Any

from .. import runtime
from ..frontend.numeric import Int32
from ..kernels.gemm.problem import TensorKind
from ..kernels.gemm.sm80 import KGroupedGemm, Sm80Config, choose_config
from .allocation import new_array
from .arguments import DenseTensor
from .arguments.memory import check_memory
from .providers.cutedsl.gemm.passing import OFFSETS, as_argument, as_matrices, matrix_spec
from .providers.cutedsl.gemm.problem import matrix_kind


def grouped_outer(a: Any, b: Any, offsets: Any) -> Any:
    """Return `a[start:end].T @ b[start:end]` for each group, given a (M, K) and b (M, N)."""
    left, right, ends = DenseTensor(a), DenseTensor(b), DenseTensor(offsets)
    if not len(left.shape) == len(right.shape) == 2 or left.shape[0] != right.shape[0]:
        raise ValueError(
            f"`a` and `b` must be matrices of one height, not {left.shape}, {right.shape}"
        )
    if ends.dtype is not Int32 or len(ends.shape) != 1:
        raise TypeError(f"`offsets` must be a vector of Int32, not {ends}")
    check_memory({"a": left.tensor, "b": right.tensor, "offsets": ends.tensor}, ())
    groups, rows, columns = shape = ends.shape[0], left.shape[1], right.shape[1]
    out = new_array(a, shape, left.dtype, "out")
    device = runtime.device_properties(runtime.choose_place([ends.tensor.view.device]))
    _kernel(choose_config(rows, columns, groups, device.sm_count))(
        _passed(left, is_transposed=True),
        _passed(right, is_transposed=True),
        _passed(DenseTensor(out), is_transposed=False),
        as_argument(ends.tensor, OFFSETS),
    )
    return out


@cache
def _kernel(config: Sm80Config) -> KGroupedGemm:
    return KGroupedGemm(config)


def _passed(operand: DenseTensor, is_transposed: bool) -> Any:
    """Each operand is stored by rows if it is aligned at all. The inputs are one matrix each."""
    kind = TensorKind.aligned(operand.dtype, "n")
    if not matrix_kind(operand.tensor, "out").satisfies(kind):
        kind = TensorKind.strided(operand.dtype)
    kind = kind._replace(is_broadcast=len(operand.shape) == 2)
    spec = matrix_spec(kind, "nm" if is_transposed else "mn")
    return as_argument(as_matrices(operand.tensor, kind, is_transposed), spec)
