"""`warploom::masked_matmul`, the batch of GEMMs of which only some rows are in use."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from ...kernels.fusion.program import ACCUM, QUANTIZING
from ...operators import MaskedGemmArguments, ScaledOperand, ScaleMode, ScaleSwizzleMode
from ...operators.fusion.expression import Term, joined, parameter, term, term_of
from ...operators.fusion.stage import OutputType, Stage, replaced, split, unused_name
from ...operators.results import result_shape
from .. import stages
from ..epilogues import dtype_name
from ..library import FusedOp
from .elementwise import run
from .gemms import input_dtype, performance_of
from .matmul import computed_stage, multiply

_STAGE_FROM = 8
_IDENTITIES = {"sum": 0, "max": -math.inf, "min": math.inf, "logsumexp": -math.inf}


class MaskedMatmul(FusedOp):
    """A masked GEMM through a stage, whose outputs it returns. The epilogue may be left out.

    With scales, `scaling` names their two modes and their swizzle, with spaces between.
    """

    schema = (
        "masked_matmul(Tensor a, Tensor b, Tensor counts, int[]? controls, SymInt? expected_m, "
        f"Tensor? scale_a, Tensor? scale_b, str scaling, {stages.STAGE}) -> Tensor[]"
    )

    @staticmethod
    def compute(*args: Any) -> list[Tensor]:
        a, b, counts, controls, expected_m, scale_a, scale_b, scaling = args[:_STAGE_FROM]
        inputs = {"A": a, "B": b, "counts": counts}
        if scaling:
            *modes, swizzle = scaling.split()
            for name, scale, mode in zip("AB", (scale_a, scale_b), modes):
                how = ScaleMode[mode], ScaleSwizzleMode[swizzle]
                inputs[name] = ScaledOperand(inputs[name], scale, *how)
        options = performance_of(a, controls), *_unpacked(args), (expected_m,)
        return computed_stage(MaskedGemmArguments, inputs, a, *options)

    @staticmethod
    def new_result(*args: Any) -> list[Tensor]:
        (a, b, counts), (stage, _) = args[:3], _unpacked(args)
        shape = _shape(a, b, counts, stage.is_gated)
        return list(stages.new_outputs(stage, a, shape, None).values())

    @staticmethod
    def multiplications(a: Tensor, b: Tensor, counts: Tensor, *_: Any) -> int:
        return math.prod(_shape(a, b, counts)) * a.shape[-1]  # type: ignore[no-any-return]

    @classmethod
    def recorded(cls, *args: Any) -> Sequence[Tensor]:
        return cls.unfused(*args)

    @classmethod
    def unfused(cls, *args: Any) -> Sequence[Tensor]:
        """Return the same from a dense GEMM, whose A and whose epilogue leave out the rows."""
        a, b, counts, controls, _, _, _, scaling = args[:_STAGE_FROM]
        if scaling:
            raise RuntimeError("a scaled GEMM has no derivative; detach its inputs")
        groups, m, _ = _shape(a, b, counts)
        used = _rows_in_use(counts, m)
        inputs = {"x": a, "used": used}
        (a,) = run(_zeroing(dtype_name(a.dtype)), inputs, a, (groups, m, a.shape[-1]))
        stage, values = _unpacked(args)
        tensors = frozenset([name for name, x in values.items() if isinstance(x, Tensor)])
        masked, name = _masked(stage, tensors)
        return multiply(a, b, None, controls, masked, {**values, name: used})


def _unpacked(args: Sequence[Any]) -> tuple[Stage, dict[str, Any]]:
    (a, b), scaling = args[:2], args[_STAGE_FROM - 1]
    dtype = torch.float32 if scaling and not a.is_floating_point() else input_dtype(a, b)
    return stages.unpack(dtype, *args[_STAGE_FROM:])


def _shape(a: Tensor, b: Tensor, counts: Tensor, is_gated: bool = False) -> tuple[int, ...]:
    if counts.dtype != torch.int32:
        raise TypeError(f"`counts` must hold Int32, not {counts.dtype}")
    return result_shape(MaskedGemmArguments, {"A": a, "B": b, "counts": counts}, is_gated)


def _rows_in_use(counts: Tensor, m: int) -> Tensor:
    """Return a flag for each row, as (groups, M, 1), and check the counts on the device."""
    are_valid = ((counts >= 0) & (counts <= m)).all()
    torch._assert_async(are_valid, "a masked GEMM has a negative count, or one over the rows of A")
    rows = torch.arange(m, dtype=counts.dtype, device=counts.device)
    return (rows < counts[:, None])[..., None]


def _where(flags: str, value: Term, otherwise: float) -> Term:
    return term("where", (term_of(parameter(flags)), value, term_of(otherwise)))


@lru_cache
def _zeroing(dtype: str) -> Stage:
    return Stage.of({"zeroed": (_where("used", term_of(parameter("x")), 0), OutputType(dtype))})


@lru_cache(maxsize=1024)
def _masked(stage: Stage, tensors: frozenset[str]) -> tuple[Stage, str]:
    """Return a stage that leaves out the rows whose flag is not set, and the name of the flags.

    Its inputs are selected too, so that a NaN in such a row reaches no gradient.
    """
    traced = stage.traced
    flags = unused_name("used", {*traced.inputs, *traced.outputs})

    def selected(part: Term) -> Term | None:
        if part.function == "table":  # That of RoPE is read as it is, having its own shape.
            return part
        is_tensor = part.function == "input" and part.detail[0] in (ACCUM, *tensors)
        return _where(flags, part, 0) if is_tensor else None

    outputs = {}
    for name, value, kind in zip(traced.outputs, traced.terms, stage.types):
        if value.function in QUANTIZING:
            own = _where(flags, replaced(value.operands[0], selected), 0)
            outputs[name] = term(value.function, (own,)), kind
            continue
        total, halves = split(value, traced.program.accumulator_halves)
        identity = _IDENTITIES[total.function] if total else 0
        whole = joined(
            {half: _where(flags, replaced(x, selected), identity) for half, x in halves.items()}
        )
        if total is not None:
            whole = replaced(value, {total: term(total.function, (whole,), total.detail)}.get)
        outputs[name] = whole, kind
    return Stage.of(outputs), flags
