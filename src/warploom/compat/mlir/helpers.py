"""`cutlass._mlir_helpers`: the dialects, for callers that hold numbers."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from ...frontend.user_op import public_op
from . import llvm

__all__ = ["DialectAutoConvertProxy", "bitcast"]


def DialectAutoConvertProxy(dialect: ModuleType) -> ModuleType:
    """Return a dialect whose operations take numbers as they are, as all of warploom's do."""
    return dialect


@public_op
def bitcast(src: Any, res_elem_type: Any) -> Any:
    """Return the same bits as another type."""
    return llvm.bitcast(res_elem_type, src)
