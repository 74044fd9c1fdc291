"""A kind of operands as the Operator API shows it: as metadata, as a name, and as a refusal."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import lru_cache

from .....cute.pointer import short_name
from .....frontend.numeric import Float8E8M0FNU
from .....hw.tensor_map import MAX_STRIDE
from .....kernels.gemm.mixed_inputs import MixedInputs
from .....kernels.gemm.problem import GemmKind, ScaleKind, TensorKind, dtype_named
from .....kernels.gemm.spaces import RESULT_DTYPES, KindSpace
from ....arguments import DenseTensor, Operand, ScaledOperand, ScaleMode, ScaleSwizzleMode
from ....arguments.kinds import MODES, scale_kind
from ....metadata import (
    ConvolutionOperandsMetadata,
    DenseTensorConstraints,
    GatheredOperandConstraints,
    GemmOperandsMetadata,
    GroupedGemmOperandsMetadata,
    KGroupedGemmOperandsMetadata,
    MaskedGemmOperandsMetadata,
    OperandsMetadata,
    ScaledOperandConstraints,
)
from ....metadata.operand_constraints import OperandConstraints
from ....status import Status
from ....utils.tensor import is_compact


class CompactConstraints(DenseTensorConstraints):
    """A tensor without gaps, whose last mode is the contiguous one."""

    def _tensor_fault(self, tensor: DenseTensor) -> str | None:
        if not is_compact(tensor.shape, tensor.stride):
            return f"must be contiguous, but has shape {tensor.shape} and strides {tensor.stride}"
        return super()._tensor_fault(tensor)


class TmaConstraints(DenseTensorConstraints):
    """Matrices that TMA can write. Their rows don't overlap or run backwards."""

    def _tensor_fault(self, tensor: DenseTensor) -> str | None:
        shape, strides = tensor.shape, tensor.stride
        run = shape[-1] if self.pattern(1)[0] else shape[-2]
        for mode, (extent, stride, unit) in enumerate(
            zip(shape, strides, self.pattern(len(shape)))
        ):
            is_broadcast = stride == 0 and mode <= len(shape) - 3
            is_apart = run <= stride < MAX_STRIDE // self.dtype.bytes
            if extent > 1 and not (unit or is_broadcast or is_apart):
                return super()._tensor_fault(tensor) or (
                    f"must have strides from its contiguous extent, {run}, to 2^40 bytes, "
                    f"not {strides}"
                )
        return super()._tensor_fault(tensor)


class TmaLoadConstraints(TmaConstraints):
    """Matrices that TMA can read. It stops at any element, so the contiguous extent is free."""

    @property
    def extent_divisibility(self) -> int:
        return 1


@dataclass(unsafe_hash=True)
class FactorOrderConstraints(ScaledOperandConstraints):
    """The scaled input `name`, whose factors and zero points are in an order that `kind` has.

    That order is of blocks, which the strides alone don't tell, since a scale may be flat.
    """

    name: str = field(kw_only=True)
    kind: ScaleKind = field(kw_only=True)

    def supports(self, operand: Operand | OperandConstraints) -> Status:
        status = super().supports(operand)
        if not status:
            return status
        given = getattr(operand, "kind", None)
        if isinstance(operand, ScaledOperand):
            given = scale_kind(operand, self.name)
        if given is not None and given.satisfies(self.kind):
            return status
        factors = self.kind.factors
        along = "K" if factors.major == "k" else "M" if self.name == "A" else "N"
        return Status.fail(
            f"must have factors and zero points that are contiguous along {along}, with other "
            f"strides that are multiples of {factors.stride_divisor}"
        )


def operands_metadata(kind: GemmKind) -> OperandsMetadata:
    """Return the constraints that accept just the operands of a specialised kind."""
    a = _input("A", _constraints(kind.a, _major_mode(kind, "A")), kind.a_scale, kind.a_indices)
    b = _input("B", _constraints(kind.b, _major_mode(kind, "B")), kind.b_scale, kind.b_indices)
    out, acc = _constraints(kind.c, _major_mode(kind, "out")), dtype_named(kind.acc_dtype)
    if kind.offsets is not None:
        return GroupedGemmOperandsMetadata(a, b, out, _constraints(kind.offsets, None), acc)
    if kind.k_offsets is not None:
        return KGroupedGemmOperandsMetadata(a, b, out, _constraints(kind.k_offsets, None), acc)
    if kind.row_counts is not None:
        return MaskedGemmOperandsMetadata(a, b, out, _constraints(kind.row_counts, None), acc)
    if kind.convolution is not None:
        return ConvolutionOperandsMetadata(a, b, out, acc)
    return GemmOperandsMetadata(a, b, out, acc)


def _major_mode(kind: GemmKind, name: str) -> int | None:
    """Return an operand's mode of stride 1 as users give it, counted from the last."""
    major = {"A": kind.a, "B": kind.b, "out": kind.c}[name].major
    if major is None:
        return None
    return MODES[name][major] if kind.convolution is None else -1


def _constraints(tensor: TensorKind, major_mode: int | None) -> DenseTensorConstraints:
    kind = DenseTensorConstraints
    if tensor.is_compact:
        kind = CompactConstraints
    elif tensor.fits_tma:
        kind = TmaLoadConstraints if tensor.extent_divisor == 1 else TmaConstraints
    stride = None if major_mode is None else (0, 0, 1) if major_mode == -1 else (0, 1, 0)
    return kind(tensor.element_type, stride, tensor.stride_divisor, tensor.alignment)


def _input(
    name: str, values: DenseTensorConstraints, scale: ScaleKind | None, indices: TensorKind | None
) -> OperandConstraints:
    source = values if scale is None else _scaled(name, values, scale)
    if indices is None:
        return source
    return GatheredOperandConstraints(source, _constraints(indices, None))


def _scaled(
    name: str, values: DenseTensorConstraints, scale: ScaleKind
) -> ScaledOperandConstraints:
    swizzle = ScaleSwizzleMode.Swizzle32x4x4 if scale.is_swizzled else ScaleSwizzleMode.SwizzleNone
    factors, zero_points = (
        x and DenseTensorConstraints(x.element_type, None, 1, x.alignment)
        for x in (scale.factors, scale.zero_points)
    )
    assert factors is not None
    fields = values, factors, _mode(scale), swizzle, zero_points
    if any(x and x.major for x in (scale.factors, scale.zero_points)):
        return FactorOrderConstraints(*fields, name=name, kind=scale)
    return ScaledOperandConstraints(*fields)


def _mode(scale: ScaleKind) -> ScaleMode:
    return ScaleMode((scale.batches, *scale.block))


@lru_cache(maxsize=1024)
def operands_name(kind: GemmKind) -> str:
    """Return, for A, B and the result, a text such as "bf16t8". Tuning files hold it.

    That is the type; "t" if stored by rows, "n" by columns, or "x" in any way; the divisibility;
    the block of any scale, with 0 for a whole extent, and "e8m0" where its type is not the usual
    one; and "g" if it is gathered. After a narrow input's block come the types of its factors and,
    after "z", of its zero points.
    """
    operands = ("A", kind.a, kind.a_scale), ("B", kind.b, kind.b_scale), ("out", kind.c, None)
    names = []
    for name, tensor, scale in operands:
        order = {None: "x", -1: "t", -2: "n"}[_major_mode(kind, name)]
        names.append(f"{short_name(tensor.element_type)}{order}{tensor.stride_divisor}")
        if scale is not None:
            names[-1] += "s" + "x".join(str(side or 0) for side in _mode(scale).value)
            if kind.is_mixed:
                tensors = filter(None, (scale.factors, scale.zero_points))
                names[-1] += "z".join(short_name(x.element_type) for x in tensors)
            elif scale.block == (1, 16) and scale.factors.element_type is Float8E8M0FNU:
                names[-1] += "e8m0"
        if f"{name.lower()}_indices" in kind.vectors:
            names[-1] += "g"
    return "_".join(names)


def no_nearest_error(space: KindSpace, kind: GemmKind, result_name: str) -> Exception:
    """Return why a space has no combination of a kind's types and scales."""
    a, b, c = kind.a.element_type, kind.b.element_type, kind.c.element_type
    if (acc := space.acc_dtype(kind)) is None:
        return TypeError(f"`A` of {a} can't multiply `B` of {b}")
    if c not in (results := RESULT_DTYPES[acc]):
        types = ", ".join(map(str, results))
        return TypeError(f"`{result_name}` must hold one of {types}, not {c}")
    if kind.is_gathered and space.nearest(kind._replace(a_indices=None, b_indices=None)):
        return ValueError(f"it gathers no operand of {a}")
    if space.mixed is not None and kind.is_mixed:
        return _mixed_scales_error(space.mixed, kind)
    if kind.a_scale is None and kind.b_scale is None:
        return ValueError(f"it has no layout for operands of {a} without scales")
    given = [scale and (scale.batches, *scale.block) for scale in (kind.a_scale, kind.b_scale)]
    known = [f"{_mode(x).name} by {_mode(y).name}" for x, y in space.scalings(a) if x and y]
    pairs = ", ".join(known) or "none"
    return ValueError(f"`A` and `B` have the scales {given}; for {a} there are {pairs}")


def _mixed_scales_error(mixed: MixedInputs, kind: GemmKind) -> Exception:
    narrow, wide = "AB" if kind.narrow == "a" else "BA"
    scales = {"A": kind.a_scale, "B": kind.b_scale}
    if scales[wide] is not None:
        return ValueError(f"only the narrow input, `{narrow}`, may be scaled, not `{wide}`")
    modes = ", ".join(ScaleMode((1, *block)).name for block in mixed.blocks)
    given = (scale := scales[narrow]) and (scale.batches, *scale.block)
    return ValueError(f"`{narrow}` must have one of the scale modes {modes}, not {given}")
