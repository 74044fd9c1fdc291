"""The one product that a grouped GEMM's gradients need, and that is not itself a grouped GEMM."""

from __future__ import annotations

from functools import cache
from typing import Any

from .. import runtime
from ..cute.passing import Dynamic
from ..frontend.numeric import Int32
from ..kernels.gemm.sm80 import KGroupedGemm, Sm80Config, choose_config
from .allocation import new_array
from .arguments import DenseTensor
from .arguments.memory import check_memory
from .metadata import DenseTensorConstraints
from .providers.cutedsl.gemm.operands import BY_ROWS, chunk
from .providers.cutedsl.gemm.passing import as_matrices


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
        _passed(DenseTensor(out), is_grouped=True),
        ends.tensor.passed_as([Dynamic()], [Dynamic()], Int32.bytes),
    )
    return out


@cache
def _kernel(config: Sm80Config) -> KGroupedGemm:
    return KGroupedGemm(config)


def _passed(operand: DenseTensor, **options: bool) -> Any:
    constraints = DenseTensorConstraints(operand.dtype, BY_ROWS, chunk(operand.dtype))
    if not constraints.supports(operand):
        constraints = DenseTensorConstraints(operand.dtype, None, 1)
    return as_matrices(operand.tensor, constraints, **options)
