"""Runs an epilogue for `torch.compile` as plain Python, and guards the graph on what it gave.

Dynamo can't trace all that an epilogue may do, such as NumPy's functions or activations that were
never imported. So the function is rebuilt from Dynamo's description of it and really called: once
while compiling, and again by a guard before each run of the graph.
"""

from __future__ import annotations

import gc
import inspect
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any, TypeAlias, TypeVar

import torch
from torch._dynamo import guards, variables
from torch._dynamo.comptime import comptime
from torch._dynamo.source import GlobalStateSource

T = TypeVar("T")

# It makes a value, given those of the inputs of the compiled function that it is made from.
_Recipe: TypeAlias = Callable[[Sequence[Any]], Any]

_LIBRARIES = ("builtins", "numpy", "torch", "warploom")


def evaluated_and_guarded(function: Callable[..., T], epilogue: Any, given: Any) -> T:
    """Return `function(epilogue, given)`, which is made of constants. Only Dynamo runs this."""
    result: Any = None
    comptime(_evaluate)
    return _uncompiled(function, epilogue, given) if result is None else result  # type: ignore[no-any-return]


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _uncompiled(function: Callable[..., T], epilogue: Any, given: Any) -> T:
    """What runs if the graph was broken."""
    return function(epilogue, given)


def _evaluate(context: Any) -> None:
    tx = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()
    frame = tx.symbolic_locals
    function, given = frame["function"].get_function(), frame["given"].as_python_constant()
    recipes = _Recipes(tx.output.side_effects, context.graph_break)
    rebuild = recipes.of(frame["epilogue"])
    scope = {"L": tx.output.local_scope, "G": tx.output.global_scope, **guards._get_closure_vars()}
    epilogue = rebuild([eval(source, scope) for source in recipes.sources])
    if changed := _changed_input(epilogue, tx.output.side_effects):
        context.graph_break(
            f"an epilogue may read {changed}, which the compiled function changes before the "
            "call; pass the value as an operand"
        )
    result = function(epilogue, given)
    if not variables.ConstantVariable.is_literal(result):
        context.graph_break("an epilogue has a tensor as a default; pass it by name")
    frame["result"] = variables.ConstantVariable.create(result)
    expected = repr(result)  # It tells 1 from 1.0, and 0.0 from -0.0.

    def is_unchanged(*inputs: Any) -> bool:
        with torch._C._EnableTorchFunction():  # Guards run without it.
            return repr(function(rebuild(inputs), given)) == expected

    def add_guard(builder: Any, guard: Any) -> None:
        builder.add_python_lambda_leaf_guard_to_root(
            [f"___is_unchanged({', '.join(recipes.sources)})"],
            [f"the warploom epilogue {getattr(epilogue, '__name__', '')} computes the same"],
            closure_vars={**guards._get_closure_vars(), "___is_unchanged": is_unchanged},
        )

    guards.install_guard(GlobalStateSource().make_guard(add_guard))


class _Recipes:
    """Turns Dynamo's variables into recipes. `sources` has an expression for each of the inputs."""

    def __init__(self, side_effects: Any, refuse: Callable[[str], None]) -> None:
        self._side_effects, self._refuse = side_effects, refuse
        self._open: set[int] = set()
        self.sources: list[str] = []

    def of(self, variable: Any) -> _Recipe:
        variable = variable and variable.realize()
        if id(variable) in self._open:
            self._refuse("an epilogue that refers to itself must be made outside torch.compile")
        self._open.add(id(variable))
        recipe = self._made(variable)
        self._open.remove(id(variable))
        return recipe

    def _made(self, variable: Any) -> _Recipe:
        if variable is None:
            return lambda _: None
        if variable.source is not None:
            name, at = variable.source.name, len(self.sources)
            self.sources.append(name() if callable(name) else name)
            return lambda inputs: inputs[at]
        if isinstance(variable, variables.NestedUserFunctionVariable):
            cells = [
                self._side_effects.load_cell(x) for x in getattr(variable.closure, "items", ())
            ]
            make = partial(_function, variable.get_code(), variable.f_globals)
            return self._call(make, variable.defaults, variable.kwdefaults, *cells)
        if isinstance(variable, variables.UserMethodVariable):
            return self._call(partial(MethodType, variable.fn), variable.obj)
        if isinstance(variable, variables.functions.FunctoolsPartialVariable):
            return self._call(partial, variable.func, *variable.args, **variable.keywords)
        if isinstance(variable, variables.SymNodeVariable):
            number = variable.evaluate_expr()
            return lambda _: number
        if type(variable) in (variables.TupleVariable, variables.ListVariable):
            cls = variable.python_type()
            return self._call(lambda *items: cls(items), *variable.items)
        if type(variable) is variables.ConstDictVariable:
            keys = [key.vt.as_python_constant() for key in variable.items]
            return self._call(lambda *items: dict(zip(keys, items)), *variable.items.values())
        if type(variable) in _PLAIN_OBJECTS:
            fields = self._side_effects.store_attr_mutations.get(variable, {})
            return self._call(partial(_instance, variable.python_type()), **fields)
        if not variable.is_python_constant():
            self._refuse(
                f"an epilogue reads a {variable.python_type_name()} that the compiled function "
                "makes; make that a parameter, and pass it by name"
            )
        value = variable.as_python_constant()
        return lambda _: value

    def _call(self, make: Callable[..., Any], /, *args: Any, **kwargs: Any) -> _Recipe:
        by_position, by_name = list(map(self.of, args)), {k: self.of(x) for k, x in kwargs.items()}
        return lambda inputs: make(
            *[recipe(inputs) for recipe in by_position],
            **{name: recipe(inputs) for name, recipe in by_name.items()},
        )


_PLAIN_OBJECTS = (
    variables.UserDefinedObjectVariable,
    variables.user_defined.FrozenDataClassVariable,
)


def _function(
    code: CodeType, namespace: dict[str, Any], defaults: Any, keywords: Any, *closure: Any
) -> FunctionType:
    function = FunctionType(code, namespace, None, defaults, tuple(map(CellType, closure)))
    function.__kwdefaults__ = keywords
    return function


def _instance(cls: Any, /, **fields: Any) -> Any:
    instance = cls.__new__(cls)
    for name, value in fields.items():
        object.__setattr__(instance, name, value)
    return instance


def _changed_input(epilogue: Any, side_effects: Any) -> str | None:
    """Name something that an epilogue may read, and whose change Dynamo has not yet carried out."""
    names, reached = _reach(epilogue)
    for variable, fields in side_effects.store_attr_mutations.items():
        if variable.source is not None and (shared := names & fields.keys()):
            return f"`{min(shared)}`"
    for key, variable in side_effects.id_to_variable.items():
        is_container = isinstance(reached.get(key), list | dict | set | deque | CellType)
        if is_container and side_effects.is_modified(variable):
            return f"a {type(reached[key]).__name__}"
    return None


def _reach(epilogue: Any) -> tuple[set[str], dict[int, Any]]:
    """Return the names in the user's code that an epilogue may run, and what they lead to."""
    names, reached, known = {"__call__", "forward"}, {id(epilogue): epilogue}, None
    while known != (known := (len(names), len(reached))):
        for value in list(reached.values()):
            reached.update({id(part): part for part in _parts(value, names)})
    return names, reached


def _parts(value: Any, names: set[str]) -> Iterable[Any]:
    if isinstance(value, FunctionType):
        if str(value.__module__).partition(".")[0] in _LIBRARIES:
            return ()
        names.update(own := set(_names_in(value.__code__)))
        used = [value.__globals__.get(name) for name in own]
        return value.__closure__, value.__defaults__, value.__kwdefaults__, *used
    if isinstance(value, CellType):
        return gc.get_referents(value)
    if isinstance(value, dict | list | tuple | set | deque):
        return value.values() if isinstance(value, dict) else value
    if isinstance(value, MethodType | partial | property | staticmethod | classmethod):
        parts = "__func__", "__self__", "func", "args", "keywords", "fget"
        return [getattr(value, name, None) for name in parts]
    submodules = inspect.getattr_static(value, "_modules", None)
    found = [inspect.getattr_static(value, name, None) for name in names]
    return found + [submodules.get(name) for name in names if isinstance(submodules, dict)]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str):  # It may be given to `getattr`.
            yield constant
