"""The way from a call to its launch, for any operation.

A call whose signature is known goes straight to its launch. One that differs from a known call
only in its number of rows is ranked, but not checked again. Any other is checked in full.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

from ...runtime import known_by_identity, plans, signature, simulation
from ..arguments import RuntimeArguments
from . import choosing
from .choosing import DISPATCHED
from .family import device_of
from .launching import CheckedCall, PreparedCall, checked_call, simulate, values_of
from .slowness import warn_if_slow

_ANY_ROWS = "any rows"
_MAX_ROWS = 2**30  # Near the limit on sizes, a call is checked in full.


class Operation(Protocol):
    """All that a call says beside its operands. It is hashable, and part of the call's key."""

    @property
    def names(self) -> tuple[str, ...]:
        """What the arguments call each operand. The first is an array, and the last the result."""

    def arguments(self, operands: Sequence[Any]) -> tuple[RuntimeArguments, Any]:
        """Return the checked arguments, and the result, which is allocated if it is None."""

    def row_operands(self, shapes: Sequence[Sequence[int] | None]) -> Sequence[int] | None:
        """Return which of some operands count the rows in their first mode, as the result does.

        None means that something else would have to change with the rows.
        """


def run(
    operation: Operation,
    operands: Sequence[Any],
    if_known: Callable[[PreparedCall], None] | None = None,
) -> Any:
    """Compute an operation, and return its result. `if_known` is told of a repeated call."""
    values: list[Any] = []
    owners: list[Any] = []
    layouts = signature(operands, values, owners)
    try:
        call = plans.get((DISPATCHED, operation, layouts))
    except TypeError as unhashable:
        raise _option_error(operation, operands, unhashable) from None
    if call is None or simulation() or (call.needs_checking and not call.holds(values)):
        call = _with_other_rows(operation, layouts, values)
        if call is None:
            return _run_anew(operation, operands, layouts, values)
    elif if_known is not None:
        if_known(call)
    result = call(values, owners)
    return operands[-1] if result is None else result


def _option_error(
    operation: Operation, operands: Sequence[Any], unhashable: TypeError
) -> Exception:
    """Return the error for a call whose options can't be a key. Its own checks say it best."""
    try:
        operation.arguments(operands)
    except (TypeError, ValueError) as error:
        return error
    return TypeError(f"an argument that is no array or float must be hashable ({unhashable})")


def _run_anew(
    operation: Operation, operands: Sequence[Any], layouts: tuple[Any, ...], read: list[Any]
) -> Any:
    args, result = operation.arguments(operands)
    args._check_real()
    device = device_of(args)
    problem = args.problem()
    family, config, is_final = choosing.choose(args, problem, device)
    warn_if_slow(family, problem, config, device)
    if device.ordinal is None:
        simulate(args, problem, device, family, config)
        return result

    is_new = operands[-1] is None
    *others, last = operation.names
    names = [*[name for name, operand in zip(others, operands) if operand is not None], last]
    values, owners = values_of(args, names)
    checked = checked_call(args, problem, device, family, names, is_new)
    if is_new:  # The arguments may see it in another shape.
        checked = checked._replace(result=tuple(result.shape))
    call = _prepared(checked, config, len(values))
    call.approve(values)
    # The signature stands for the call only if it found the same values, and nothing unknown.
    is_read = read == (values[:-1] if is_new else values) and not known_by_identity(operands)
    call.launch(values, owners, None, None)
    if is_final and is_read:
        plans.put((DISPATCHED, operation, layouts), call)
        rows = _rows(operation, layouts)
        if rows is not None and checked.has_rows(rows[0], rows[2]) and not choosing.choosers:
            plans.put(rows[1], checked)
    return result


def _prepared(checked: CheckedCall, config: Hashable, value_count: int) -> PreparedCall:
    variant, loaded, pending = choosing.kernel_to_launch(checked, config)
    return PreparedCall(checked, variant, loaded, value_count, pending)


def _with_other_rows(
    operation: Operation, layouts: tuple[Any, ...], values: Sequence[Any]
) -> PreparedCall | None:
    """Return the launch of a call that has been checked with another number of rows, if any."""
    rows = None if simulation() else _rows(operation, layouts)
    known: CheckedCall | None = rows and plans.get(rows[1])
    if rows is None or known is None:
        return None
    m, _, sources = rows
    checked = known.with_rows(m, sources)
    ranked = choosing.candidates(checked.args_type, checked.problem, checked.device)
    family, config = next(ranked, (None, None))
    if family is not checked.family:
        return None
    warn_if_slow(checked.family, checked.problem, config, checked.device)
    call = _prepared(checked, config, len(values) + (1 if checked.new_result else 0))
    if call.needs_checking and not call.admits(values):
        return None
    plans.put((DISPATCHED, operation, layouts), call)
    return call


def _rows(operation: Operation, layouts: tuple[Any, ...]) -> tuple[int, Hashable, list[int]] | None:
    """Return a call's rows, its key without them, and the places of the values that have them.

    One row is a case of its own, since its stride means nothing.
    """
    shapes: list[Sequence[int] | None] = []
    for layout in layouts:
        is_array = type(layout) is tuple and isinstance(layout[0], tuple)
        is_number = type(layout) is str  # Its layout is its type's name.
        if not (is_array or is_number or layout is None):
            return None
        shapes.append(layout[0] if is_array else None)
    places = operation.row_operands(shapes)
    if not places:
        return None
    first = layouts[places[0]]
    m, general, sources = first[0][0], list(layouts), []
    for at in places:
        shape, strides, *rest = layouts[at]
        row = 1 + sum([(extent - 1) * abs(step) for extent, step in zip(shape[1:], strides[1:])])
        if shape[0] != m or strides[0] < row:  # With more rows, they might overlap or transpose.
            return None
        general[at] = (shape[1:], strides, *rest)
        sources.append(at - layouts[:at].count(None))
    if layouts[-1] is None:
        sources.append(len(layouts) - layouts.count(None))
    return (m, (DISPATCHED, _ANY_ROWS, operation, *general), sources) if 1 < m < _MAX_ROWS else None
