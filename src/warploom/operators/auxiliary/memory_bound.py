"""What the operators of the kernels that are bound by memory share."""

from __future__ import annotations

from collections.abc import Hashable
from math import gcd
from typing import Any

from ...cute.passing import Dynamic, PointerSpec, TensorSpec
from ...cute.storage import AddressSpace
from ...kernels.common.strip import MAX_WIDTH
from ...kernels.common.tensors import CHUNK_BYTES
from ..arguments import RuntimeArguments
from ..dispatcher import KernelOperator
from ..providers.cutedsl.gemm.passing import as_argument
from ..utils.tensor import TensorWrapper

Specs = tuple[tuple[str, TensorSpec], ...]


def spec_of(tensor: TensorWrapper, width: int = 1, has_unit_stride: bool = False) -> TensorSpec:
    """Return a spec of any strides, unless columns move `width` at a time, or are adjacent."""
    dtype, rank = tensor.dtype, len(tensor.shape)
    strides: list[int | Dynamic] = [Dynamic(64, width)] * rank
    if width > 1 or has_unit_stride:
        strides[-1] = 1
    start = PointerSpec(dtype, AddressSpace.gmem, dtype.bytes * width)
    return TensorSpec(start, (Dynamic(),) * rank, tuple(strides))


def width_of(matrices: TensorWrapper) -> int:
    """Return how many of the columns of a matrix, or of a stack of them, one access can take."""
    columns, (*others, across), size = matrices.shape[-1], matrices.stride, matrices.dtype.bytes
    if across != 1:
        return 1
    return gcd(MAX_WIDTH, CHUNK_BYTES // size, columns, *others, matrices.data_ptr // size)


class BySpecs(KernelOperator):
    """A family whose problem's kind is the spec of each tensor, so one row compiles as many do."""

    designed_for_min_cc = 80

    @classmethod
    def _kind(cls, args: RuntimeArguments, problem: Any) -> Hashable:
        return None, problem.kind, ()

    @classmethod
    def _bind(cls, args: RuntimeArguments, kind: Any) -> tuple[dict[str, Any], dict[str, str]]:
        tensors = args.tensors()
        passed = {name: as_argument(tensors[name], spec) for name, spec in kind[1]}
        return passed, {name: name for name in passed}
