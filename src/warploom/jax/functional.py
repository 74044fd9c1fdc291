"""The GEMMs that JAX can trace, differentiate and map."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..frontend.numeric import Numeric
from ..kernels.fusion.program import RESULT
from ..locations import hiding_library_frames
from ..operators import (
    DenseTensor,
    GemmArguments,
    GroupedGemmArguments,
    Load,
    PerformanceControls,
    Store,
    calls,
)
from ..operators.arguments import ProductArguments
from ..operators.fusion.arguments import as_number, check_names
from ..operators.fusion.binding import check_output_shape, has_mode_for_groups, is_number
from ..operators.fusion.expression import Term
from ..operators.fusion.integers import input_bits
from ..operators.fusion.stage import OutputType, Stage, reductions_of
from ..operators.fusion.traced import TracedEpilogue
from ..operators.fusion.tracing import Epilogue, trace
from ..operators.gemm_call import IDENTITY
from ..operators.keywords import ABSENT, inputs_by_name_too, take_inputs
from ..operators.results import typed_stage
from ..operators.utils.dtype import array_name, to_cutlass_type
from ..runtime.frameworks.jax import jax_array_in
from . import transforms as transforms
from .stages import StageCall, input_dtype

_AT_MOST_TF32 = ("default", "high", "bfloat16", "tensorfloat32", "TF32_TF32_F32")


@inputs_by_name_too
def matmul(
    a: Any = ABSENT,
    b: Any = ABSENT,
    /,
    epilogue: Epilogue | None = None,
    *,
    out_dtype: Any = None,
    performance: PerformanceControls | None = None,
    **epilogue_args: Any,
) -> Any:
    """Return `a @ b`, through any `epilogue`, whose operands are given by name.

    It is `warploom.matmul`, with derivatives for `a`, `b` and the epilogue's arrays. If the
    epilogue has other outputs than `D`, it returns a tuple of all. `out_dtype` is the type of `D`,
    or a dict of types by output; a `jax.ShapeDtypeStruct` under an output's name also says its
    shape. FP32 is multiplied as TF32 only if `performance` or `jax.default_matmul_precision`
    allows that.
    """
    inputs = take_inputs(epilogue_args, a=a, b=b)
    options = out_dtype, performance or _jaxs_performance()
    return multiplied(GemmArguments, inputs, epilogue, epilogue_args, *options)


@inputs_by_name_too
def grouped_matmul(
    a: Any = ABSENT,
    b: Any = ABSENT,
    offsets: Any = ABSENT,
    /,
    epilogue: Epilogue | None = None,
    *,
    out_dtype: Any = None,
    performance: PerformanceControls | None = None,
    **epilogue_args: Any,
) -> Any:
    """Return each group of the rows of `a` times its own matrix of `b`.

    The groups are those of `warploom.grouped_matmul`. Derivatives and outputs are as for `matmul`.
    """
    inputs = take_inputs(epilogue_args, a=a, b=b, offsets=offsets)
    options = out_dtype, performance or _jaxs_performance()
    return multiplied(
        calls.grouped_arguments_for(inputs[1]), inputs, epilogue, epilogue_args, *options
    )


def _jaxs_performance() -> PerformanceControls | None:
    precision = jax.config.jax_default_matmul_precision
    return PerformanceControls(allow_tf32=True) if precision in _AT_MOST_TF32 else None


@hiding_library_frames
def multiplied(
    args_type: type[ProductArguments],
    inputs: Sequence[Any],
    epilogue: Epilogue | None,
    operands: Mapping[str, Any],
    out_dtype: Any,
    performance: PerformanceControls | None,
    steps: tuple[Any, ...] = (),
) -> Any:
    """Return the output of any kind of GEMM, or a tuple of several."""
    if epilogue is None and operands:
        raise TypeError(f"`{next(iter(operands))}` is given, but no epilogue is, to take it")
    if not isinstance(performance, PerformanceControls | None):
        raise TypeError(f"`performance` must be PerformanceControls, not {performance!r}")
    traced, defaults = trace(IDENTITY if epilogue is None else epilogue)
    operands = {name: _unwrapped(x) for name, x in {**defaults, **operands}.items()}
    gemm, given = calls.taken_apart(args_type, inputs, performance, steps)
    factors = [as_array(x, f"`{name}`") for name, x in zip(gemm.names, given)]

    written = [x for x in traced.outputs if x in operands and x not in (RESULT, *traced.inputs)]
    templates = {name: _template(name, operands.pop(name)) for name in written}
    check_names(traced.inputs, operands)
    values = {name: _value(name, x) for name, x in operands.items()}
    templates |= {x: values[x] for x in traced.outputs if not is_number(values.get(x, 0))}

    forms, dtypes = reductions_of(traced), _asked_types(traced, out_dtype, templates)
    asked = [
        OutputType(
            dtypes.get(name, ""),
            args_type is GroupedGemmArguments
            and name in templates
            and has_mode_for_groups(templates[name].shape, dim, factors[1].shape[-1]),
        )
        for name, dim, _ in forms
    ]
    dtype = input_dtype(gemm, factors)
    types = {name: x if is_number(x) else x.dtype.name for name, x in values.items()}
    integers = None if dtype.is_float or any(gemm.scalings) else (*input_bits(types).items(),)
    stage = _stage(traced, traced.terms, (*asked,), dtype, integers, jax.config.jax_enable_x64)
    outputs = []
    for (name, dim, keeps_modes), x in zip(forms, StageCall(stage, gemm)(factors, values)):
        if name in templates:
            check_output_shape(name, templates[name].shape, x.shape)
            outputs.append(x.reshape(templates[name].shape))
        else:
            outputs.append(x if keeps_modes else x.squeeze(dim))
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


@lru_cache(maxsize=1024)
def _stage(
    traced: TracedEpilogue,
    terms: tuple[Term, ...],
    asked: tuple[OutputType, ...],
    dtype: type[Numeric],
    integers: tuple[tuple[str, int], ...] | None,
    has_64_bits: bool,
) -> Stage:
    """`terms` are part of the key, since epilogues that compute alike may differ at a kink."""
    stage = typed_stage(traced, asked, dtype, None if integers is None else dict(integers))
    types = [
        x if has_64_bits else x._replace(dtype=x.dtype.replace("64", "32")) for x in stage.types
    ]
    return Stage(stage.traced, (*types,))


def _asked_types(
    traced: TracedEpilogue, out_dtype: Any, templates: Mapping[str, Any]
) -> dict[str, str]:
    found = {name: x.dtype.name for name, x in templates.items()}
    for name, dtype in (out_dtype if isinstance(out_dtype, dict) else {RESULT: out_dtype}).items():
        if dtype is None:
            continue
        if name not in traced.outputs:
            raise ValueError(
                f"`out_dtype` is given for `{name}`, but the epilogue returns "
                f"{', '.join(traced.outputs)}; pass a dict of types by name"
            )
        own = dtype_name(dtype)
        if found.setdefault(name, own) != own:
            raise TypeError(f"`{name}` holds {found[name]}, but its `out_dtype` is {own}")
    return found


def dtype_name(dtype: Any) -> str:
    """Return the name of a result's type, which is one of JAX's, torch's or warploom's."""
    return array_name(to_cutlass_type(jnp.dtype(dtype) if isinstance(dtype, str) else dtype))


def _unwrapped(value: Any) -> Any:
    return value.tensor if isinstance(value, Load | Store) else value


def as_array(value: Any, name: str) -> Any:
    """Return the array of JAX for an operand, which may be NumPy's, or be in a `DenseTensor`."""
    if isinstance(value, DenseTensor):
        owner = value.tensor.view.owner
        value = owner if (found := jax_array_in(owner)) is None else found
    if not isinstance(value, jax.Array | np.ndarray):
        raise TypeError(f"{name} must be an array of JAX or NumPy, not {type(value).__name__}")
    return value if isinstance(value, jax.Array) else jnp.asarray(value)


def _value(name: str, value: Any) -> Any:
    if isinstance(value, jax.Array | np.ndarray | DenseTensor):
        return as_array(value, f"the epilogue's `{name}`")
    return as_number(value, f"the epilogue's `{name}` must be an array of JAX or a number")


def _template(name: str, value: Any) -> Any:
    if not isinstance(value, jax.ShapeDtypeStruct):
        raise TypeError(
            f"the epilogue's `{name}` is an output, and with JAX's arrays those are returned; "
            "leave it out, or give its shape and type as a jax.ShapeDtypeStruct"
        )
    return value
