"""The intermediate representation: typed scalars at the level of PTX, in structured control flow.

There are no phi nodes. What a branch or loop changes lives in a `Variable` or an `Array`.
Instructions are defined in `warploom.isa`; each brings its own types, folding and facts.
"""

from .builder import Builder, active, building, current
from .control import (
    Assign,
    Declare,
    Exit,
    For,
    If,
    LoadRegister,
    Loop,
    Read,
    Return,
    Scope,
    StoreRegister,
)
from .operation import Effect, Operation
from .printer import to_text
from .prune import prune
from .structure import Block, Function, Kernel, Op, SharedBuffer
from .target import (
    BLACKWELL_FAMILIES,
    SM_80,
    SM_89,
    SM_90,
    SM_90A,
    SM_90A_OR_BLACKWELL,
    SM_100,
    SM_100A,
    TCGEN05,
    AnyOf,
    Target,
)
from .types import (
    BF16,
    E4M3,
    E5M2,
    F16,
    F32,
    F64,
    PRED,
    S8,
    S16,
    S32,
    S64,
    TENSOR_MAP,
    U8,
    U16,
    U32,
    U64,
    Number,
    Type,
    integer_type,
)
from .values import Array, Constant, Facts, Registers, Value, Variable
from .verifier import verify

__all__ = [
    "BF16", "BLACKWELL_FAMILIES", "E4M3", "E5M2", "F16", "F32", "F64", "PRED", "S8", "S16", "S32",
    "S64", "SM_80", "SM_89", "SM_90", "SM_90A", "SM_90A_OR_BLACKWELL", "SM_100", "SM_100A",
    "TCGEN05", "TENSOR_MAP", "U8", "U16", "U32", "U64", "AnyOf", "Array", "Assign", "Block",
    "Builder", "Constant", "Declare", "Effect", "Exit", "Facts", "For", "Function", "If", "Kernel",
    "LoadRegister", "Loop", "Number", "Op", "Operation", "Read", "Registers", "Return", "Scope",
    "SharedBuffer", "StoreRegister", "Target", "Type", "Value", "Variable", "active", "building",
    "current", "integer_type", "prune", "to_text", "verify",
]  # fmt: skip
