"""warploom: the CuTe kernel language in pure Python, for the GPU and for a checking simulator.

`cutlass.X.Y` is `warploom.X.Y`. Each name is imported when it is first used.
"""

from typing import TYPE_CHECKING

from .lazy import on_demand

if TYPE_CHECKING:
    from . import cute, pipeline, testing, utils, vector
    from .cute.raw import (
        Array,
        Pointer,
        Swizzle,
        Vector,
        full,
        full_like,
        inttoptr,
        make_array_view,
    )
    from .cute.storage import AddressSpace
    from .errors import (
        CompileError,
        DeadlockError,
        LayoutError,
        MemoryAccessError,
        PerformanceWarning,
        ProtocolError,
        RaceError,
        SimulationError,
        WarploomError,
    )
    from .frontend.control.expressions import all_, any_
    from .frontend.control.expressions import max_ as max
    from .frontend.control.expressions import min_ as min
    from .frontend.control.ranges import const_expr, range, range_constexpr
    from .frontend.dtypes import (
        Float4E2M1FNx2,
        Float6E2M3FNx4,
        Float6E3M2FNx4,
        Float8E4M3,
        Float8E4M3B11FNUZ,
        Int128,
        Uint128,
        dtype,
    )
    from .frontend.hints import Constexpr, GridConstant
    from .frontend.numeric import (
        BFloat16,
        Boolean,
        Float,
        Float4E2M1FN,
        Float6E2M3FN,
        Float6E3M2FN,
        Float8E4M3FN,
        Float8E5M2,
        Float8E8M0FNU,
        Float16,
        Float32,
        Float64,
        Int4,
        Int8,
        Int16,
        Int32,
        Int64,
        Integer,
        Numeric,
        TFloat32,
        Uint4,
        Uint8,
        Uint16,
        Uint32,
        Uint64,
    )
    from .operators import (
        attention,
        conv,
        grouped_matmul,
        masked_matmul,
        matmul,
        quantize_fp8,
        warmup,
    )
    from .runtime import simulate
else:
    __getattr__, __dir__ = on_demand(__name__)

__version__ = "0.1.0"

__all__ = [
    "AddressSpace", "Array", "BFloat16", "Boolean", "CompileError", "Constexpr", "DeadlockError",
    "Float", "Float4E2M1FN", "Float4E2M1FNx2", "Float6E2M3FN", "Float6E2M3FNx4", "Float6E3M2FN",
    "Float6E3M2FNx4", "Float8E4M3", "Float8E4M3B11FNUZ", "Float8E4M3FN", "Float8E5M2",
    "Float8E8M0FNU", "Float16", "Float32", "Float64", "GridConstant", "Int4", "Int8", "Int16",
    "Int32", "Int64", "Int128", "Integer", "LayoutError", "MemoryAccessError", "Numeric",
    "PerformanceWarning", "Pointer", "ProtocolError", "RaceError", "SimulationError", "Swizzle",
    "TFloat32", "Uint4", "Uint8", "Uint16", "Uint32", "Uint64", "Uint128", "Vector",
    "WarploomError", "all_", "any_", "attention", "const_expr", "conv", "cute", "dtype", "full",
    "full_like", "grouped_matmul", "inttoptr", "make_array_view", "masked_matmul", "matmul", "max",
    "min", "pipeline", "quantize_fp8", "range", "range_constexpr", "simulate", "testing", "utils",
    "vector", "warmup",
]  # fmt: skip
