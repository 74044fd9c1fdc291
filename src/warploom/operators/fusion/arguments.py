"""`EpilogueArguments`: an epilogue's function together with its operands."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from copy import copy
from numbers import Integral, Real
from typing import Any

import numpy as np

from ... import cute, runtime
from ...frontend.numeric import Float32, Integer, Numeric
from ...kernels.fusion.program import RESULT
from .binding import BoundEpilogue, bind, is_number, view_of
from .traced import TracedEpilogue
from .tracing import trace
from .transport import Load, Store


class EpilogueArguments:
    """What a GEMM does to its accumulator before storing it, and the operands for that.

    `epilogue_fn` is a function, or its source text, which is then run as Python. Its first
    parameter is `accum`, and it returns its outputs by name, of which `D` is the result. Each other
    parameter takes a tensor or a number from `kwargs`, and each output a tensor.
    """

    # In the Operator API a vector of M values is a column, unless M is N. The one-line calls
    # broadcast as NumPy does, so that an operand means the same at every M.
    _takes_vectors_as_columns = True

    def __init__(self, epilogue_fn: Any, **kwargs: Any) -> None:
        self._take(epilogue_fn, kwargs, needs_result=True)

    @classmethod
    def without_result(cls, epilogue_fn: Any, operands: dict[str, Any]) -> EpilogueArguments:
        """Return the arguments of a call that provides D itself, and so must not be given it."""
        if RESULT in operands:
            raise TypeError(f"the epilogue's `{RESULT}` is the call's result; pass it as `out`")
        made = cls.__new__(cls)
        made._takes_vectors_as_columns = False
        made._take(epilogue_fn, operands, needs_result=False)
        return made

    def _with_result(self, result: Any) -> EpilogueArguments:
        made = copy(self)
        made.operands = self.operands | {RESULT: _operand(RESULT, result, self.traced)}
        return made

    def _take(self, epilogue_fn: Any, given: dict[str, Any], needs_result: bool) -> None:
        traced, defaults = trace(epilogue_fn)
        self.epilogue_fn, self.traced = epilogue_fn, traced
        names = dict.fromkeys((*traced.inputs, *traced.outputs))
        if not needs_result and RESULT not in traced.inputs:
            names.pop(RESULT, None)
        given = defaults | given
        if not traced.has_result and given.keys().isdisjoint(traced.outputs):
            raise ValueError(
                f"an epilogue must return `{RESULT}`, the result, or be given a tensor for each "
                f"output, but returns {', '.join(traced.outputs)}"
            )
        check_names(names, given)
        self.operands = {name: _operand(name, given[name], traced) for name in names}
        #: The `Load`s and `Store`s that operands were given in, by name.
        self.transports = {name: x for name, x in given.items() if isinstance(x, Load | Store)}

    @property
    def tensors(self) -> dict[str, Any]:
        """The tensors and numbers, by name."""
        return self.operands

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
        return {name: value for name, value in given.items() if not is_number(value)}

    @property
    def outputs(self) -> dict[str, Any]:
        """The tensors that are written, by name."""
        return {name: value for name, value in self.operands.items() if name in self.traced.outputs}

    @property
    def result(self) -> Any:
        """The tensor D, or None if the call provides it or the epilogue has none."""
        return self.operands.get(RESULT)

    @property
    def is_gated(self) -> bool:
        """Whether the result has half of the accumulator's columns."""
        return self.traced.program.is_gated

    @property
    def token(self) -> Hashable:
        """A cheap summary, equal only for the same computation on the same memory and numbers."""
        return self.traced, *map(_token, self.operands.values())

    def bind(self, result: Any, *, row_modes: int = 1, groups: int | None = None) -> BoundEpilogue:
        """Check the operands' shapes against a GEMM's result, and return what its launch needs.

        `result` is the tensor D or its `ArrayView`, shaped as the user sees it: batch modes, then
        `row_modes` modes that together are M, then N. With no D, it is the shape that D would
        have. A grouped GEMM gives the number of its `groups`.

        Devices and overlaps are for the operation's arguments to check.
        """
        return self._bind(result, row_modes, groups, Float32)

    def _bind(
        self, result: Any, row_modes: int, groups: int | None, accumulator: type[Numeric]
    ) -> BoundEpilogue:
        return bind(
            self.traced,
            self.operands,
            result,
            row_modes,
            groups,
            accumulator,
            self._takes_vectors_as_columns,
        )


def check_names(names: Collection[str], given: Collection[str]) -> None:
    """Raise a ValueError unless exactly an epilogue's operands are given."""
    missing = [f"lacks `{name}`" for name in names if name not in given]
    unknown = [f"has no use for `{name}`" for name in given if name not in names]
    if missing or unknown:
        raise ValueError(
            f"the epilogue {' and '.join(missing + unknown)}; it takes {', '.join(names) or 'none'}"
        )


def _token(operand: Any) -> Hashable:
    if is_number(operand):
        return repr(operand)
    view = view_of(operand)
    return view.address, view.shape, view.strides, view.dtype, view.device


def _operand(name: str, value: Any, traced: TracedEpilogue) -> Any:
    """Return a tensor without its wrapper, or a number as an int or a float."""
    is_output = name in traced.outputs
    if isinstance(value, Load | Store):
        if name not in (traced.inputs if isinstance(value, Load) else traced.outputs):
            role = "an output" if is_output else "an input"
            raise TypeError(f"`{name}` is {role} of the epilogue, not a {type(value).__name__}")
        value = value.tensor
    if runtime.is_array(value) or isinstance(value, cute.Tensor):
        return value
    if is_output:
        raise TypeError(
            f"the epilogue's `{name}` must be a tensor, since it is an output, not "
            f"{type(value).__name__}"
        )
    return as_number(value, f"the epilogue's `{name}` must be a tensor or a number")


def as_number(value: Any, complaint: str) -> int | float:
    """Return a number as an int, if its type is an integer's and 64 bits hold it, or as a float."""
    if not isinstance(value, Real | Numeric | np.bool_):
        raise TypeError(f"{complaint}, not {type(value).__name__}")
    if isinstance(value, Integral | Integer | np.bool_) and -(2**63) <= int(value) < 2**63:
        return int(value)
    return float(value)
