"""Asks Dynamo what it knows of a value, where the code that it traces can't tell."""

from __future__ import annotations

from types import FunctionType
from typing import Any

from torch._dynamo import variables
from torch._dynamo.comptime import comptime


def is_variable(number: Any) -> bool:
    """Whether Dynamo holds a number as a symbol, where the code that it traces sees a number."""
    result = False
    comptime(_find_symbol)
    return result


def _find_symbol(context: Any) -> None:
    frame = context._i_will_not_complain_if_bc_breaks_InstructionTranslator().symbolic_locals
    is_symbol = isinstance(frame["number"].realize(), variables.SymNodeVariable)
    frame["result"] = variables.ConstantVariable.create(is_symbol)


def input_viewed_by(tensor: Any) -> Any:
    """Return the input of the compiled function that a tensor is, or is a view of, or else None."""
    result = None
    comptime(_find_input)
    return result


def _find_input(context: Any) -> None:
    tx = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()
    example = tx.symbolic_locals["tensor"].realize().as_proxy().node.meta["example_value"]
    leaf = example if example.is_leaf else example._base
    for variable in tx.output.input_source_to_var.values():
        is_tensor = isinstance(variable, variables.TensorVariable)
        if is_tensor and variable.as_proxy().node.meta["example_value"] is leaf:
            tx.symbolic_locals["result"] = variable


def closure_of(function: Any) -> tuple[str, str, dict[str, Any]]:
    """Return a Python function's module, qualified name and closure, in or out of Dynamo.

    For any other callable they are empty.
    """
    found: Any = None
    comptime(_find_closure)
    if found is None:
        if not isinstance(function, FunctionType):
            return "", "", {}
        code, values = function.__code__, [x.cell_contents for x in function.__closure__ or ()]
        found = function.__module__, code.co_qualname, code.co_freevars, values
    return found[0], found[1], dict(zip(found[2], found[3]))


def _find_closure(context: Any) -> None:
    """Dynamo can't trace the attributes of a function that the compiled code has made."""
    tx = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()
    function = tx.symbolic_locals["function"].realize()
    if isinstance(function, variables.NestedUserFunctionVariable):
        cells = getattr(function.closure, "items", ())
    elif isinstance(function, variables.UserFunctionVariable) and not function.fn.__closure__:
        cells = ()
    else:
        return
    code = function.get_code()
    names = function.get_globals()["__name__"], code.co_qualname, code.co_freevars
    values = variables.TupleVariable([tx.output.side_effects.load_cell(x) for x in cells])
    found = [*map(variables.ConstantVariable.create, names), values]
    tx.symbolic_locals["found"] = variables.TupleVariable(found)
