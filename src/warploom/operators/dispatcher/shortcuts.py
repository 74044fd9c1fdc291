"""The short way for a repeated call on plain torch tensors, which must cost less than torch's own.

Reading a signature, and asking whether torch must see the call, takes some thirty calls into torch.
One of torch's own guards answers all of that in one: it compares each tensor's class, type, device,
shape, strides and `requires_grad`, and the dispatch keys of the tensors and of the thread.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Sequence
from functools import partial
from math import gcd
from threading import get_ident
from typing import Any, TypeAlias

from ...runtime import plans, simulation
from ...runtime.frameworks import ALIGNMENT
from ..recording import plain_classes
from . import calling
from .calling import Operation
from .choosing import DISPATCHED
from .launching import PreparedCall
from .sequences import CallSequence, Recording

#: Takes a call's operands, and launches and returns the result; or returns None, and does nothing.
Shortcut: TypeAlias = Callable[[Sequence[Any]], Any]

_INT32 = range(-(2**31), 2**31)
_LAYOUTS_OF_A_KEY = 4  # Calls of one shape may differ in their types or strides, and take turns.

_find: Callable[[tuple[Any, ...]], Any] = plans.get
_recordings: dict[int, Recording] = {}  # By thread. While there is one, no call takes a shortcut.


def repeat(name: object, operands: Sequence[Any]) -> Any:
    """Launch and return the result, if a call has a shortcut; or else return None.

    `name` is hashable, and says all but the operands. Two arrays come first, and `out` last.
    """
    a, b = operands[0], operands[1]
    if type(a) in plain_classes and type(b) in plain_classes and not _recordings:
        try:
            shortcut = _find((DISPATCHED, name, operands[-1] is None, a.shape, b.shape))
        except (TypeError, RuntimeError):  # The sizes are symbolic, or the tensor is nested.
            return None
        if shortcut is not None:
            return shortcut(operands)
    return None


def run(
    name: object,
    operation: Operation,
    operands: Sequence[Any],
    given: Sequence[Any] | None = None,
    shape: tuple[int, ...] | None = None,
) -> Any:
    """Run a call that torch need not see, and from its second time on keep a shortcut for it.

    The shortcut takes operands like `given`, which are views at the addresses of `operands`, and
    its result has `shape`.
    """
    if _recordings and (recording := _recordings.get(get_ident())):
        return recording.run(operation, operands)
    return calling.run(operation, operands, partial(_keep, name, given or operands, shape))


def repeat_or_run(operation: Operation, operands: Sequence[Any]) -> Any:
    """Return the result of an operation that is its own name, by its shortcut if it has one."""
    result = repeat(operation, operands)
    return run(operation, operation, operands) if result is None else result


def run_sequence(
    name: object, function: Callable[[], Any], names: Sequence[str], operands: Sequence[Any]
) -> Any:
    """Return a function's new tensor or `Several`, and from its second time keep one shortcut.

    It may only make calls that come to `run`, and tensors for them. `operands` are as for `repeat`,
    and end with None. `names` has what those calls name each number among them.
    """
    if simulation() or get_ident() in _recordings or not _is_simple(operands):
        return function()
    layouts = [(x.shape, x.stride()) if type(x) in plain_classes else None for x in operands]
    refusal = DISPATCHED, name, *layouts
    if _find(refusal):
        return function()
    recording = _recordings[get_ident()] = Recording()
    try:
        result = function()
    finally:
        del _recordings[get_ident()]
    if recording.is_settled:
        sequence = CallSequence.of(recording.steps, names, operands[:-1], result)
        if sequence is None:
            plans.put(refusal, True)
        else:
            _keep(name, operands, None, sequence)
    return result


def _keep(
    name: object,
    operands: Sequence[Any],
    shape: tuple[int, ...] | None,
    call: PreparedCall | CallSequence,
) -> None:
    if _is_simple(operands):
        places = [at for at, x in enumerate(operands) if type(x) in plain_classes]
        numbers = [(at, type(x)) for at, x in enumerate(operands) if _is_small_number(x)]
        tensors = [operands[at] for at in places]
        key = DISPATCHED, name, operands[-1] is None, operands[0].shape, operands[1].shape
        earlier = _find(key)
        count = earlier.count % _LAYOUTS_OF_A_KEY if earlier else 0
        otherwise = earlier if count else lambda operands: None
        pick_tensors = operator.itemgetter(*places)
        shortcut: Any = _shortcut(call, pick_tensors, tensors, numbers, shape, otherwise)
        shortcut.count = count + 1
        plans.put(key, shortcut)


def _is_simple(operands: Sequence[Any]) -> bool:
    """Whether a call has only plain tensors that are aligned, and numbers after the first two."""
    for at, x in enumerate(operands[:-1] if operands[-1] is None else operands):
        if type(x) in plain_classes:
            if not x.data_ptr() or x.data_ptr() % ALIGNMENT:
                return False
        elif at < 2 or not _is_small_number(x):
            return False
    return True


def _is_small_number(value: object) -> bool:
    return type(value) is float or (type(value) is int and value in _INT32)


def _guard(*examples: Any) -> Any:
    if len(set(map(id, examples))) < len(examples):  # One guard refuses a tensor that comes twice.
        guards = list(map(_guard, examples))
        return lambda *tensors: all(map(operator.call, guards, tensors))
    sizes, strides = [list(x.shape) for x in examples], [list(x.stride()) for x in examples]
    make = sys.modules["torch"]._C._dynamo.guards.TensorGuards
    return make(*examples, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides).check


def _shortcut(
    call: PreparedCall | CallSequence,
    pick_tensors: Callable[[Sequence[Any]], Sequence[Any]],
    examples: Sequence[Any],
    numbers: Sequence[tuple[int, type]],
    shape: tuple[int, ...] | None,
    otherwise: Shortcut,
) -> Shortcut:
    torch = sys.modules["torch"]
    is_like_examples = _guard(*examples)
    may_want_gradient = any(x.requires_grad for x in examples)
    is_grad_enabled, forward_ad = torch.is_grad_enabled, torch.autograd.forward_ad
    address_of, launch = torch.Tensor.data_ptr, call.launcher(shape)

    def shortcut(operands: Sequence[Any]) -> Any:
        tensors = pick_tensors(operands)
        if not is_like_examples(*tensors):
            return otherwise(operands)
        if forward_ad._current_level >= 0 or simulation():
            return None
        if may_want_gradient and is_grad_enabled():
            return None
        values = [*map(address_of, tensors)]
        if gcd(ALIGNMENT, *values) != ALIGNMENT or 0 in values:
            return None
        for at, cls in numbers:
            number = operands[at]
            if type(number) is not cls or (cls is int and number not in _INT32):
                return otherwise(operands)
            values.insert(at, number)
        return launch(values, tensors)

    return shortcut
