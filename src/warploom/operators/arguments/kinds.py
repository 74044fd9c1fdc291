"""What a kernel may compile in of each operand of a GEMM: the parts of a `GemmKind`."""

from __future__ import annotations

from functools import lru_cache

from ... import cute
from ...cute.passing import Dynamic, PointerSpec, TensorSpec
from ...hw.tensor_map import MAX_STRIDE
from ...kernels.common.tensors import CHUNK_BYTES
from ...kernels.gemm.problem import (
    EpilogueKind,
    EpilogueTensorKind,
    ScaleKind,
    TensorKind,
    chunk_of,
    dtype_named,
)
from ..fusion.plan import EpiloguePlan, extents_for
from ..utils.tensor import TensorWrapper, is_compact
from .base import Operand
from .gathered import source_of
from .operand import DenseTensor, ScaledOperand, ScaleMode, ScaleSwizzleMode

#: The mode of each operand as users give it, counted from the last, for each major mode.
MODES = {"A": {"k": -1, "m": -2}, "B": {"k": -2, "n": -1}, "out": {"n": -1, "m": -2}}


def values_of(operand: Operand, name: str) -> TensorWrapper:
    """Return the tensor that holds an input's values, scaled or not. It may be gathered from."""
    operand = source_of(operand)
    if isinstance(operand, ScaledOperand):
        return operand.quantized.tensor
    return dense_values(operand, name)


def dense_values(operand: Operand, name: str) -> TensorWrapper:
    """Return a dense operand's tensor. Raise a TypeError for an operand of another class."""
    if not isinstance(operand, DenseTensor):
        raise TypeError(f"`{name}` can't be a {type(operand).__name__}")
    return operand.tensor


def matrix_kind(tensor: TensorWrapper, name: str) -> TensorKind:
    """Return what is known of the matrices "A", "B" or "out".

    A mode of one element counts as having any stride, so both modes may be major.
    """
    shape, strides = tensor.shape, tensor.stride
    kinds = [
        _major_kind(tensor, major, mode)
        for major, mode in MODES[name].items()
        if strides[mode] == 1 or shape[mode] == 1 or 0 in shape
    ]
    kind = max(kinds, key=lambda x: x.stride_divisor) if kinds else strided_kind(tensor)
    if len(shape) > 3:
        return kind._replace(batch_modes=tuple([stride == 0 for stride in strides[-3::-1]]))
    return kind._replace(is_broadcast=_is_broadcast(tensor))


def image_kind(tensor: TensorWrapper, major: str) -> TensorKind:
    """Return the kind of a convolution's tensor. None has a batch of matrices."""
    shape, strides = tensor.shape, tensor.stride
    is_channels_last = strides[-1] == 1 or shape[-1] == 1 or 0 in shape
    kind = _major_kind(tensor, major, -1) if is_channels_last else strided_kind(tensor)
    return kind._replace(fits_tma=False, is_compact=is_compact(shape, strides), is_broadcast=True)


def _major_kind(tensor: TensorWrapper, major: str, mode: int) -> TensorKind:
    dtype, shape = tensor.dtype, tensor.shape
    chunk, run, limit = chunk_of(dtype), shape[mode], MAX_STRIDE // dtype.bytes
    if 0 in shape:  # Nothing is accessed, so any strides will do.
        kind = TensorKind.aligned(dtype, major)
        return kind._replace(fits_tma=True, extent_divisor=1 if run % chunk else chunk)
    is_aligned = fits_tma = True
    for other, (extent, stride) in enumerate(zip(shape, tensor.stride), -len(shape)):
        if other != mode and extent > 1:
            is_aligned &= stride % chunk == 0
            fits_tma &= run <= stride < limit or (stride == 0 and other <= -3)
    divisors = chunk if is_aligned else 1, 1 if run % chunk else chunk
    return TensorKind(dtype.__name__, major, _alignment(tensor), *divisors, fits_tma)


def strided_kind(tensor: TensorWrapper) -> TensorKind:
    """Return the kind of a tensor whose strides are not examined."""
    return TensorKind(tensor.dtype.__name__, None, _alignment(tensor))


def _alignment(tensor: TensorWrapper) -> int:
    """Only these three make a difference to any kernel."""
    if tensor.data_ptr % CHUNK_BYTES == 0 or 0 in tensor.shape:
        return CHUNK_BYTES
    return 1 if tensor.data_ptr % tensor.dtype.bytes else tensor.dtype.bytes


def _is_broadcast(tensor: TensorWrapper) -> bool:
    shape = tensor.shape
    return len(shape) < 3 or shape[0] == 1 or (tensor.stride[0] == 0 and 0 not in shape)


def scale_kind(operand: Operand, name: str) -> ScaleKind | None:
    """Return the kind of the scale of "A" or "B", if it has one."""
    operand = source_of(operand)
    if not isinstance(operand, ScaledOperand):
        return None
    batches, rows, k = ScaleMode.block(operand.mode)
    factors = operand.factors(name, k_first=name == "B")
    zero_points = operand.zero_points(name, k_first=name == "B")
    is_swizzled = operand.swizzle is ScaleSwizzleMode.Swizzle32x4x4
    of_zero_points = None if zero_points is None else _factor_kind(zero_points)
    return ScaleKind(_factor_kind(factors), (rows, k), is_swizzled, batches, of_zero_points)


def _factor_kind(factors: TensorWrapper) -> TensorKind:
    """Their extents are not examined, since the rows may change from call to call."""
    return matrix_kind(factors, "A")._replace(extent_divisor=1)


@lru_cache(maxsize=1024)
def epilogue_kind(plan: EpiloguePlan) -> EpilogueKind:
    """Return an epilogue's plan as plain data."""

    def tensor_kind(spec: TensorSpec) -> EpilogueTensorKind:
        dtype = spec.pointer.dtype
        strides = tuple(x if isinstance(x, int) else None for x in spec.stride)
        return EpilogueTensorKind(dtype.__name__, strides, spec.pointer.alignment // dtype.bytes)

    operands = tuple((name, tensor_kind(spec) if spec else None) for name, spec in plan.operands)
    return EpilogueKind(plan.program, operands, plan.column_divisor)


def epilogue_plan(kind: EpilogueKind) -> EpiloguePlan:
    """Return the plan that `epilogue_kind` was given."""

    def spec(tensor: EpilogueTensorKind) -> TensorSpec:
        dtype = dtype_named(tensor.dtype)
        return TensorSpec(
            PointerSpec(dtype, cute.AddressSpace.gmem, dtype.bytes * tensor.vector),
            extents_for(tensor.strides),
            tuple(Dynamic(64, tensor.vector) if x is None else x for x in tensor.strides),
        )

    operands = tuple((name, tensor and spec(tensor)) for name, tensor in kind.operands)
    return EpiloguePlan(kind.program, operands, kind.column_divisor)
