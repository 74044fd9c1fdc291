"""The names of `cutlass.cutlass_dsl` and `cutlass.base_dsl`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from ..cute.printing import printf
from ..errors import CompileError, WarploomError
from ..frontend.calling.decorated import Decorated
from ..frontend.compiled import CompiledFunction as JitCompiledFunction
from ..frontend.control.branches import choose
from ..frontend.control.branches import not_ as _not
from ..frontend.control.ranges import range as range_dynamic
from ..frontend.numeric import NumericMeta, is_dynamic
from ..frontend.user_op import public_op
from ..layout import flatten_to_tuple
from ..locations import mark_as_wrapper
from ..runtime import CudaError
from .architectures import Arch, BaseDSL
from .mlir import types as T
from .protocols import (
    DynamicExpression,
    JitArgument,
    debug_print_mlir_values,
    extract_mlir_values,
    get_c_pointers,
    get_mlir_types,
    new_from_mlir_values,
    register_jit_arg_adapter,
    set_dynamic_debug,
)
from .regions import for_generate, if_generate, while_generate, yield_out

__all__ = [
    "Arch", "BaseDSL", "CuTeDSL", "DSLAstPreprocessorError", "DSLBaseError", "DSLCudaRuntimeError",
    "DSLRuntimeError", "DynamicExpression", "JitArgAdapterRegistry", "JitArgument",
    "JitCompiledFunction", "NumericMeta", "T", "and_", "debug_print_mlir_values", "dsl_user_op",
    "dynamic_expr", "extract_mlir_values", "for_generate", "get_c_pointers", "get_mlir_types",
    "if_generate", "is_dynamic_expression", "new_from_mlir_values", "not_", "or_",
    "print_nd_vector", "range_dynamic", "register_jit_arg_adapter", "select_", "set_dynamic_debug",
    "while_generate", "yield_out",
]  # fmt: skip

F = TypeVar("F", bound=Callable[..., Any])

CuTeDSL = BaseDSL
DSLBaseError = DSLRuntimeError = WarploomError
DSLAstPreprocessorError = CompileError
DSLCudaRuntimeError = CudaError

not_ = public_op(_not)


def dsl_user_op(function: F) -> F:
    """Mark a function that emits operations. It is plain Python, run while tracing.

    Errors and findings name the line that calls it. One that has no `loc` and `ip` keywords of its
    own is made to accept them.
    """
    if isinstance(function, Decorated):
        return function
    code = getattr(function, "__code__", None)
    if code:
        mark_as_wrapper(code)
    return function if code and "loc" in code.co_varnames else public_op(function)


class JitArgAdapterRegistry:
    """A second place from which programs take `register_jit_arg_adapter`."""

    register_jit_arg_adapter = staticmethod(register_jit_arg_adapter)


def is_dynamic_expression(value: Any) -> bool:
    """Whether a value, or any in a tuple, is known only at run time."""
    return any(map(is_dynamic, flatten_to_tuple(value)))


def dynamic_expr(value: Any) -> Any:
    """Return `value`: a test is made at run time whenever it has to be."""
    return value


@public_op
def select_(cond: Any, if_value: Any, else_value: Any) -> Any:
    """Return one of two values, which have both been computed, by a run-time condition."""
    return choose(cond, lambda: if_value, lambda: else_value)


@public_op
def and_(*values: Any) -> Any:
    """Return `a and b and ...`, of values that have all been computed."""
    return functools.reduce(lambda a, b: select_(a, b, a), values)


@public_op
def or_(*values: Any) -> Any:
    """Return `a or b or ...`, of values that have all been computed."""
    return functools.reduce(lambda a, b: select_(a, a, b), values)


@public_op
def print_nd_vector(vector: Any) -> None:
    """Print a vector's elements when the program runs."""
    printf("{}", vector)
