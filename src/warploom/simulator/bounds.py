"""Gives an instruction, as it runs, the bounds of the tensors that it goes through."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from functools import reduce
from operator import add
from typing import Any

from ..ir import Bounds, Constant, Kernel, Value
from ..isa.arithmetic import Add, made_by
from ..machine import Warp
from ..machine.checks.overruns import Reach
from ..machine.checks.undefined import value_of


def resolved(bounds: Bounds | None, kernel: Kernel, computed: Container[Value]) -> Bounds | None:
    """Return the bounds with a `start` made of `computed` values, or None if it can't be.

    The address at which a tensor starts may itself be unused, and pruned. Its terms are also those
    of the addresses that are accessed.
    """
    if bounds is None or bounds.argument:
        return bounds and bounds._replace(start=())
    terms, pending = [], [*bounds.start]
    while pending:
        value = pending.pop()
        if value.block and value.block.function is not kernel:
            passed = zip(kernel.arguments, kernel.parameters)
            value = next((parameter for given, parameter in passed if given is value), value)
        if isinstance(value, Constant) or value in computed:
            terms.append(value)
        elif operands := made_by(value, Add):
            pending += operands
        else:
            return None
    return bounds._replace(start=tuple(terms))


def bounded(
    execute: Callable[..., Any], reads: Bounds | None, writes: Bounds | None
) -> Callable[..., Any]:
    """Return an `execute` that takes the terms of each `start` after the other operands."""
    count = len(reads.start) if reads else 0
    total = count + (len(writes.start) if writes else 0)

    def run(warp: Warp, *operands: Any) -> Any:
        end = len(operands) - total
        warp.reads = reads and _reach(reads, operands[end : end + count])
        warp.writes = writes and _reach(writes, operands[end + count :])
        results = execute(warp, *operands[:end])
        warp.reads = warp.writes = None
        return results

    return run


def _reach(bounds: Bounds, terms: Sequence[Any]) -> Reach:
    return Reach(bounds, reduce(add, map(value_of, terms)) if terms else None)
