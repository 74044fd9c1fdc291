"""A one-line GEMM or convolution, as an operation of the dispatcher."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from ..frontend.numeric import Float32, Int32
from ..kernels.fusion.program import RESULT
from ..kernels.gemm.dtypes import mma_dtype
from .allocation import new_array
from .arguments import (
    EpilogueArguments,
    GatheredOperand,
    GemmArguments,
    GroupedGemmArguments,
    MaskedGemmArguments,
    PerformanceControls,
    ProductArguments,
    ScaledOperand,
    ScaleMode,
    ScaleSwizzleMode,
)
from .arguments.folded import matmul_arguments
from .arguments.operand import Packing, Scaling, packed_tensor
from .arguments.product import as_operand
from .fusion.binding import operand_types
from .fusion.stage import OutputType, Stage
from .fusion.traced import TracedEpilogue
from .fusion.tracing import trace
from .results import result_shape, result_type
from .typing import NumericLike
from .utils.dtype import to_cutlass_type

_CONVOLUTION_STEPS = "stride", "padding", "dilation"

#: The epilogue of a linear layer.
BIAS, _ = trace(lambda accum, bias: accum + bias)
#: The epilogue that only stores the accumulator.
IDENTITY, _ = trace(lambda accum: accum)


@lru_cache
def identity_stage(dtype: str) -> Stage:
    """Return the stage that only stores the accumulator, in the type of this name."""
    return Stage(IDENTITY, (OutputType(dtype),))


class GemmCall(NamedTuple):
    """All that a call says beside its operands.

    Those are A, B, any offsets or counts, the scale and any zero point of each input that has a
    `scalings` entry, the indices of each that has a `gathers` entry, the epilogue's
    `operand_names`, and the result, unless the epilogue has no D. An input that has a `packings`
    entry is given as its bytes.
    """

    args_type: type[ProductArguments]
    epilogue: TracedEpilogue | None = None
    operand_names: tuple[str, ...] = ()
    out_dtype: NumericLike = None
    performance: PerformanceControls | None = None
    scalings: tuple[Scaling | None, Scaling | None] = (None, None)
    steps: tuple[Hashable, ...] = ()  # A convolution's stride, padding, dilation; or `expected_m`.
    gathers: tuple[bool | None, bool | None] = (None, None)  # Whether each is transposed.
    packings: tuple[Packing | None, Packing | None] = (None, None)

    @property
    def has_result(self) -> bool:
        return self.epilogue is None or self.epilogue.has_result

    @property
    def names(self) -> tuple[str, ...]:
        """What the checked arguments call each operand."""
        vector = (self.args_type._vector or ())[:1]
        scales = []
        for name, scaling in zip("AB", self.scalings):
            if scaling:
                scales.append(f"{name}.scale")
            if scaling and scaling.has_zero_point:
                scales.append(f"{name}.zero_point")
        indices = [f"{name}.indices" for name, x in zip("AB", self.gathers) if x is not None]
        fused = [f"epilogue.{name}" for name in self.operand_names]
        result = "out" if self.epilogue is None else f"epilogue.{RESULT}"
        others = "A", "B", *vector, *scales, *indices, *fused
        return (*others, result) if self.has_result else others

    def arguments(self, operands: Sequence[Any]) -> tuple[ProductArguments, Any]:
        """Return the checked arguments, and the result, which is made beside A if need be."""
        given, out = dict(zip(self.names, operands)), operands[-1]
        names: Sequence[str] = "A", "B", "offsets", "counts"
        inputs = {name: as_operand(given[name], name) for name in names if name in given}
        like = inputs["A"].tensor.view.owner
        for name, packing, scaling in zip("AB", self.packings, self.scalings):
            if packing:
                inputs[name] = packed_tensor(inputs[name], packing)
            if scaling:
                parts = inputs[name], given[f"{name}.scale"], scaling.mode, scaling.swizzle
                inputs[name] = ScaledOperand(*parts, zero_point=given.get(f"{name}.zero_point"))
        for name, is_transposed in zip("AB", self.gathers):
            if is_transposed is not None:
                gathered = GatheredOperand(inputs[name], given[f"{name}.indices"], is_transposed)
                inputs[name] = as_operand(gathered, name)
        self.args_type._check_gathers(inputs["A"], inputs["B"])
        is_masked = self.args_type is MaskedGemmArguments
        inputs.update(zip(["expected_m"] if is_masked else _CONVOLUTION_STEPS, self.steps))
        fused = None
        if self.epilogue is not None:
            own = {name: given[f"epilogue.{name}"] for name in self.operand_names}
            fused = EpilogueArguments.without_result(self.epilogue, own)

        dtype = mma_dtype(inputs["A"].dtype, inputs["B"].dtype)
        accumulator = Float32 if dtype.is_float else Int32
        inputs.update(accumulator_type=accumulator, performance=self.performance)
        make: Any = matmul_arguments if self.args_type is GemmArguments else self.args_type
        if not self.has_result:
            return make(out=None, epilogue=fused, **inputs), out
        wanted = None if self.out_dtype is None else to_cutlass_type(self.out_dtype)
        if out is None:
            shape = result_shape(self.args_type, inputs, fused is not None and fused.is_gated)
            types = {} if fused is None else operand_types(fused.operands)
            default = result_type(dtype, any(self.scalings), self.epilogue, types)
            out = new_array(like, shape, wanted or default, "out")
        if fused is not None:
            inputs["epilogue"] = fused._with_result(out)
        args = make(out=out, **inputs)
        if wanted not in (None, args.out.dtype):
            raise TypeError(f"`out` holds {args.out.dtype}, but `out_dtype` is {wanted}")
        return args, out

    def row_operands(self, shapes: Sequence[Sequence[int] | None]) -> list[int] | None:
        """Return the operands whose first extent is M, if nothing else changes with M."""
        a, b, epilogue = shapes[0], shapes[1], self.epilogue
        is_grouped = self.args_type is GroupedGemmArguments
        is_gathered = self.gathers[0] is not None
        if is_gathered or not (is_grouped or self.args_type is GemmArguments):
            return None
        of_a, of_b = self.scalings
        if self.packings[0] or (of_a and of_a.has_zero_point):  # A is a weight, of fixed rows.
            return None
        if epilogue and (epilogue.program.reduces or not epilogue.has_result):
            return None
        # A matrix of one or two columns may have no one contiguous mode.
        if not (a and b) or len(a) != 2 or len(b) != (3 if is_grouped else 2) or min(b[-2:]) <= 2:
            return None
        places, at = [0], 3 if is_grouped else 2
        if of_a is not None:
            height = ScaleMode.block(of_a.mode)[1]
            if height == 1 and of_a.swizzle is ScaleSwizzleMode.SwizzleNone and shapes[at]:
                places.append(at)
            elif height is not None:
                return None
        at += sum([2 if scaling.has_zero_point else 1 for scaling in (of_a, of_b) if scaling])
        for place, name in enumerate((*self.operand_names, RESULT), at):
            shape = shapes[place]
            is_written = name == RESULT or (epilogue is not None and name in epilogue.outputs)
            if shape is None or (not is_written and (len(shape) < 2 or shape[-2] == 1)):
                continue
            if len(shape) != 2:
                return None
            places.append(place)
        return places
