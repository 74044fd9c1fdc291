"""`EpilogueArguments`: an epilogue's function together with its operands."""

from __future__ import annotations

from collections.abc import Hashable
from numbers import Real
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from ... import cute, runtime
from ...frontend.compiled import remember
from ...frontend.guard import Guard
from ...frontend.numeric import Numeric
from ...frontend.snapshot import Snapshot
from ...frontend.tokens import tokens
from ...kernels.fusion.program import RESULT
from ...runtime.arrays import is_torch_class
from .binding import BoundEpilogue, bind
from .tracing import TracedEpilogue, function_of, parameters_of, trace
from .transport import Load, Store

_REMEMBERED_FUNCTIONS = 256


class _Known(NamedTuple):
    epilogue: Any  # Kept, so that its ids stay its own.
    guard: Guard
    traced: TracedEpilogue
    defaults: dict[str, Any]
    reaches_torch: bool  # The guard can't see what a tensor holds.


_known: dict[Hashable, _Known] = {}


def _identity(epilogue: Any) -> Hashable:
    """A lambda is a new object each time that its line runs, but it is made of the same parts."""
    if type(epilogue) is not FunctionType or epilogue.__kwdefaults__:
        return epilogue if isinstance(epilogue, str) else id(epilogue)
    held = [cell.cell_contents for cell in epilogue.__closure__ or ()]
    parts = epilogue.__code__, epilogue.__globals__, *held, *(epilogue.__defaults__ or ())
    return tuple(map(id, parts))


def look_up(epilogue: Any) -> _Known:
    """Trace a function again only if something that it can read has changed."""
    key = _identity(epilogue)
    known = _known.get(key)
    if known is None or not known.guard.holds():
        function = function_of(epilogue)
        snapshot = Snapshot([((), function)])
        held = tuple(x for record in snapshot.records.values() for x in record.fields.values())
        parameters = parameters_of(function).values()
        defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        known = _Known(epilogue, Guard(snapshot), trace(function), defaults, _has_torch(held))
        remember(_known, key, known, _REMEMBERED_FUNCTIONS)
    elif known.reaches_torch:
        return known._replace(traced=trace(epilogue))
    return known


def _has_torch(value: Any) -> bool:
    return any(map(_has_torch, value)) if type(value) is tuple else is_torch_class(type(value))


class EpilogueArguments:
    """What a GEMM does to its product before storing it, and the operands for that.

    `epilogue_fn` is a function, or its source text, which is then run as Python. Its first
    parameter is `accum`, and it returns `D` and any other outputs by name. Each other parameter
    takes a tensor or a number from `kwargs`, and each output a tensor.
    """

    def __init__(self, epilogue_fn: Any, **kwargs: Any) -> None:
        self._take(epilogue_fn, kwargs, needs_result=True)

    @classmethod
    def without_result(cls, epilogue_fn: Any, operands: dict[str, Any]) -> EpilogueArguments:
        """Return the arguments of a call that provides D itself, and so must not be given it."""
        if RESULT in operands:
            raise TypeError(f"the epilogue's `{RESULT}` is the call's result; pass it as `out`")
        made = cls.__new__(cls)
        made._take(epilogue_fn, operands, needs_result=False)
        return made

    def _take(self, epilogue_fn: Any, given: dict[str, Any], needs_result: bool) -> None:
        _, _, traced, defaults, _ = look_up(epilogue_fn)
        self.epilogue_fn, self.traced = epilogue_fn, traced
        names = dict.fromkeys((*traced.inputs, *traced.outputs))
        if not needs_result and RESULT not in traced.inputs:
            del names[RESULT]
        given = defaults | given
        if given.keys() != names.keys():
            missing = [f"lacks `{name}`" for name in names if name not in given]
            unknown = [f"has no use for `{name}`" for name in given if name not in names]
            raise ValueError(
                f"the epilogue {' and '.join(missing + unknown)}; it takes {', '.join(names)}"
            )
        self.operands = {name: _operand(name, given[name], traced) for name in names}

    @property
    def parameter_names(self) -> list[str]:
        """The names of the inputs, and then of the outputs."""
        return list(self.operands)

    @property
    def parameters(self) -> list[Any]:
        """The tensors and numbers, in the order of `parameter_names`."""
        return list(self.operands.values())

    @property
    def inputs(self) -> dict[str, Any]:
        """The tensors that are read, by name."""
        given = {name: self.operands[name] for name in self.traced.inputs}
        return {name: value for name, value in given.items() if not isinstance(value, float)}

    @property
    def outputs(self) -> dict[str, Any]:
        """The tensors that are written, by name."""
        return {name: value for name, value in self.operands.items() if name in self.traced.outputs}

    @property
    def result(self) -> Any:
        """The tensor D, or None if the call provides it."""
        return self.operands.get(RESULT)

    @property
    def is_gated(self) -> bool:
        """Whether the result has half of the product's columns."""
        return self.traced.program.is_gated

    @property
    def token(self) -> Hashable:
        """A cheap summary, equal only for the same computation on the same memory and numbers."""
        return self.traced, tokens(self.operands.values())

    def bind(self, result: Any, *, row_modes: int = 1, groups: int | None = None) -> BoundEpilogue:
        """Check the operands' shapes against a GEMM's result, and return what its launch needs.

        `result` is the tensor D or its `ArrayView`, shaped as the user sees it: batch modes, then
        `row_modes` modes that together are M, then N. A grouped GEMM gives the number of its
        `groups`. Devices and overlaps are for the operation's arguments to check.
        """
        return bind(self.traced, self.operands, result, row_modes, groups)


def _operand(name: str, value: Any, traced: TracedEpilogue) -> Any:
    """Return a tensor without its wrapper, or a number as a float."""
    is_output = name in traced.outputs
    if isinstance(value, Load | Store):
        if name not in (traced.inputs if isinstance(value, Load) else traced.outputs):
            role = "an output" if is_output else "an input"
            raise TypeError(f"`{name}` is {role} of the epilogue, not a {type(value).__name__}")
        value = value.tensor
    if runtime.is_array(value) or isinstance(value, cute.runtime.Tensor):
        return value
    if not is_output and isinstance(value, Real | Numeric | np.bool_):
        return float(value)
    wanted = "a tensor, since it is an output" if is_output else "a tensor or a number"
    raise TypeError(f"the epilogue's `{name}` must be {wanted}, not {type(value).__name__}")
