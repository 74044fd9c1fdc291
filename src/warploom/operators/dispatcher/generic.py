"""`dispatch`: the one-line call of an operation whose arguments are a user's own dataclass."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from ... import runtime
from ...locations import hiding_library_frames
from ...runtime.frameworks.jax import is_jax_tracer
from ..allocation import new_array
from ..arguments import RuntimeArguments
from ..arguments.memory import check_memory
from ..recording import (
    has_jax_array,
    is_compiling,
    is_for_jax,
    is_seen_by_torch,
    refuse_derivatives,
)
from ..utils.dtype import to_cutlass_type
from ..utils.tensor import TensorWrapper
from . import shortcuts
from .calling import run

_RESULT = "out"


@hiding_library_frames
def dispatch(args_type: type[RuntimeArguments], /, out: Any = None, **fields: Any) -> Any:
    """Run the best registered `KernelOperator` on `args_type(out=out, **fields)`, and return `out`.

    Arrays and floats are run-time values, which reach the kernel as they are given. Other fields
    are hashable constants. The arguments are built, and so checked, only for a layout and constants
    that are new. Without `out`, one is allocated as `args_type.result_of(**fields)` says.
    """
    names, operands, constants = [], [], []
    for name, value in fields.items():
        if type(value) is float or runtime.is_array(value) or is_jax_tracer(value):
            names.append(name)
            operands.append(value)
        else:
            constants.append((name, type(value), value))
    operands.append(out)
    operation = DataclassCall(args_type, (*names, _RESULT), tuple(constants))
    may_repeat = len(names) >= 2 and not is_compiling()  # Two inputs' shapes find a shortcut.
    if may_repeat and (result := shortcuts.repeat(operation, operands)) is not None:
        return result
    if is_seen_by_torch(operands):
        refuse_derivatives(operands, f"an operator for {args_type.__name__}")
    if has_jax_array(operands) and is_for_jax(operands, {_RESULT: out}):
        from ...jax import dispatching

        return dispatching.dispatch(operation, operands[:-1])
    return shortcuts.run(operation, operation, operands) if may_repeat else run(operation, operands)


class DataclassCall(NamedTuple):
    """The operation whose arguments are made from operands and constants, all given by name."""

    args_type: type[RuntimeArguments]
    names: tuple[str, ...]
    constants: tuple[tuple[str, type, Hashable], ...] = ()

    def arguments(self, operands: Sequence[Any]) -> tuple[RuntimeArguments, Any]:
        *given, out = operands
        fields: dict[str, Any] = dict(zip(self.names, given))
        fields |= {name: x for name, _, x in self.constants}
        arrays = [x for x in given if type(x) is not float]
        if not arrays:
            raise TypeError(f"a call of {self.args_type.__name__} needs an array among its inputs")
        if out is None:
            wrapped = {
                x: TensorWrapper(y) for x, y in zip(self.names, given) if type(y) is not float
            }
            shape, dtype = self.args_type.result_of(**fields | wrapped)
            out = new_array(arrays[0], shape, to_cutlass_type(dtype), _RESULT)
        args = self.args_type(**fields, **{_RESULT: out})
        tensors, numbers = args.tensors(), args._numbers()
        for name, value in zip(self.names, (*given, out)):
            if type(value) is float and repr(numbers.get(name)) != repr(value):
                raise ValueError(f"{self.args_type.__name__} must keep `{name}` as it is given")
            if type(value) is not float and name not in tensors:
                raise TypeError(f"{self.args_type.__name__} must keep `{name}` as a DenseTensor")
        if extra := tensors.keys() - set(self.names):
            raise TypeError(f"`{min(extra)}` must be given to dispatch as an array")
        check_memory(tensors, args.outputs())
        return args, out

    def row_operands(self, shapes: Sequence[Sequence[int] | None]) -> Sequence[int] | None:
        wanted = self.args_type.row_operands
        if _RESULT not in wanted:
            return None
        return [at for at, name in enumerate(self.names) if name in wanted and shapes[at]]
