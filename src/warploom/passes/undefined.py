"""Warns of a kernel's undefined values, and drops the stores of them."""

from __future__ import annotations

from typing import Any

from ..ir import Constant, Effect, Kernel, Value
from ..isa.memory import Store
from ..isa.undefined import DroppedStore, Undef
from ..locations import Location, warn_at

_warned: dict[Any, Any] = {}


def drop_undefined_stores(kernel: Kernel) -> None:
    """Keep an undefined value from overwriting a right one, as kernels written for LLVM expect."""
    undefined: set[Value] = set()
    causes: dict[str, tuple[Location | None, str]] = {}
    for op in kernel.body.walk():
        operation = op.operation
        if isinstance(operation, Undef):
            undefined.update(op.results)
            causes.setdefault(str(op.location), (op.location, operation.cause))
        elif undefined.isdisjoint(op.operands):
            continue
        elif isinstance(operation, Store):
            values = [op.operands[at] for at in operation.moved_operands]
            if undefined.issuperset(values):
                op.operation, op.operands = DroppedStore(operation.type), (values[0],)
                op.writes = None
        elif operation.effect is Effect.PURE and all(
            operand in undefined or isinstance(operand, Constant) for operand in op.operands
        ):
            undefined.update(op.results)
    for location, cause in causes.values():
        text = f"{cause}, so the value is undefined; the kernel is right only if it never needs it"
        warn_at(location, text, registry=_warned)
