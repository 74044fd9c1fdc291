"""`dispatch` on JAX's arrays: a user's own operator as a custom call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..operators.dispatcher.generic import DataclassCall
from ..operators.utils.tensor import fake_tensor
from .dtypes import jax_to_cutlass_dtype
from .functional import as_array, dtype_name
from .operations import Lowering
from .primitives import alike, lower_by, new_primitive


class _Dispatch(NamedTuple):
    """`numbers` has each operand that is a float, as its exact text, and None for an array."""

    operation: DataclassCall
    numbers: tuple[str | None, ...]
    result: tuple[tuple[int, ...], str]

    def __repr__(self) -> str:
        return self.operation.args_type.__name__


def dispatch(operation: DataclassCall, operands: Sequence[Any]) -> Any:
    """Return the result of an operation, given its operands but that."""
    fields = {name: x for name, _, x in operation.constants} | dict(zip(operation.names, operands))
    arrays = {
        x: as_array(fields[x], f"`{x}`")
        for x, y in zip(operation.names, operands)
        if type(y) is not float
    }
    fields |= {x: fake_tensor(y.shape, jax_to_cutlass_dtype(y.dtype)) for x, y in arrays.items()}
    shape, dtype = operation.args_type.result_of(**fields)
    numbers = tuple([x.hex() if type(x) is float else None for x in operands])
    call = _Dispatch(operation, numbers, ((*shape,), dtype_name(dtype)))
    return _dispatch_p.bind(*alike([*arrays.values()]), call=call)[0]


def _lower(platform: str, ctx: Any, *arrays: Any, call: _Dispatch) -> Sequence[Any]:
    lowering = Lowering(platform, ctx, arrays)
    inputs = iter(lowering.inputs)
    operands = [next(inputs) if x is None else float.fromhex(x) for x in call.numbers]
    return lowering.emit(call.operation, [*operands, *lowering.outputs])


_dispatch_p = new_primitive("warploom_dispatch", lambda *_, call: [call.result])
lower_by(_dispatch_p, _lower)
