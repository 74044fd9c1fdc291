"""How a compiled function takes its arguments, as data that is saved with it.

A spec is a list that starts with its kind. Tensors, pointers and numbers refer by name to the
arguments of the launch plan, which has their types and layouts.
"""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from inspect import Parameter, Signature, _ParameterKind
from types import FunctionType
from typing import Any

import numpy as np

from ... import runtime
from ...layout.value import Value as LayoutValue
from ...runtime.export.bytecode import Fields, Passed
from ..control.slots import access_for
from ..dtypes import dtype as dtype_named
from ..numeric import Numeric, is_dynamic
from .arguments import (
    AdaptedSpec,
    Binding,
    ObjectSpec,
    PythonNumberSpec,
    Spec,
    StaticSpec,
    StreamSpec,
    TupleSpec,
    adapted,
    fields_access,
)

_DEEPEST_CONSTANT = 4


def describe(
    specs: Mapping[str, Spec],
    signatures: Sequence[Signature],
    omittable: Collection[str],
    result: Any,
    names: Collection[str],
) -> dict[str, Any]:
    """Return a function's interface, given the `names` of its plan's arguments."""
    every = signatures[-1].parameters
    return {
        "specs": {
            name: _describe(spec, name, names)
            for name, spec in specs.items()
            if name in every or not isinstance(spec, StaticSpec)
        },
        "parameters": [[x.name, int(x.kind), *_default(x, specs[x.name])] for x in every.values()],
        "signatures": [list(signature.parameters) for signature in signatures],
        "omittable": sorted(omittable),
        "result": _result(result),
    }


def passed(interface: dict[str, Any]) -> list[Passed]:
    """Return what each positional argument of a call without Constexprs is."""

    def of(spec: list[Any]) -> Passed:
        match spec:
            case ["constant", *_] | ["current stream"]:
                return None
            case ["adapted", inner]:
                return of(inner)
            case ["tuple", _, _, items]:
                return list(map(of, items))
            case ["object", *_]:
                return Fields()
        return str(spec[1])

    return [of(interface["specs"][name]) for name in interface["signatures"][0]]


def _describe(spec: Spec, name: str, names: Collection[str]) -> list[Any]:
    if isinstance(spec, StaticSpec):
        return ["constant", spec.likeness if isinstance(spec, _Constant) else _likeness(spec.value)]
    if spec == StreamSpec(is_implicit=True):
        return ["current stream"]
    if isinstance(spec, AdaptedSpec):
        return ["adapted", _describe(spec.spec, name, names)]
    if isinstance(spec, TupleSpec):
        items = [_describe(item, own, names) for item, own in zip(spec.items, spec.names(name))]
        return ["tuple", spec.cls.__name__, getattr(spec.cls, "_fields", None), items]
    if isinstance(spec, ObjectSpec) and all(type(key) in (str, int) for key, _ in spec.fields):
        fields = [[key, _describe(own, f"{name}.{key}", names)] for key, own in spec.fields]
        return ["object", spec.cls.__name__, fields]
    if name not in names:
        raise TypeError(f"`{name}` is of a custom type, which an exported function can't take")
    if isinstance(spec, PythonNumberSpec):
        return ["python number", name, spec.dtype.__name__]
    return ["argument", name]


def _default(parameter: Parameter, spec: Spec) -> list[Any]:
    """A default is kept if it is a number or a stream. A constant's is never passed on."""
    value = parameter.default
    if value is Parameter.empty:
        return []
    if isinstance(spec, StaticSpec):
        return [None]
    try:
        return [_result(runtime.stream_handle(value) if runtime.is_stream(value) else value)]
    except TypeError:
        return []


def _result(value: Any) -> Any:
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Numeric):
        return ["number", type(value).__name__, None if is_dynamic(value) else value.value]
    if type(value) in (tuple, list):
        return [type(value).__name__, *map(_result, value)]
    raise TypeError(f"an exported function can't return a {type(value).__name__}")


def _likeness(value: Any, depth: int = 0) -> Any:
    """What a constant looks like in any process: a text, or a class's name and some parts."""
    cls: Any = type(value)
    if value is None or cls in (bool, int, float, complex, str, bytes, range, slice):
        return repr(value)
    if isinstance(value, type | FunctionType):
        return value.__qualname__
    if isinstance(value, Enum):
        return f"{cls.__name__}.{value.name}"
    if isinstance(value, Numeric | LayoutValue | np.generic) or cls.__module__ == "torch":
        return f"{cls.__name__}({value})" if not runtime.is_array(value) else cls.__name__
    parts: Any = {}
    if isinstance(value, tuple | list):
        parts = dict(enumerate(value)) | {"length": len(value)}
    elif isinstance(value, set | frozenset):
        parts = {"items": repr(sorted([repr(_likeness(item, depth)) for item in value]))}
    elif depth < _DEEPEST_CONSTANT and (access := access_for(cls)):
        parts = {key: x for key, x in access.read(value).items() if type(key) in (str, int)}
        parts |= {"length": len(value)} if cls is dict else {}
    if not isinstance(value, tuple):
        depth += 1
    return [cls.__name__, {str(key): _likeness(part, depth) for key, part in parts.items()}]


def _resembles(given: Any, compiled: Any) -> bool:
    """None stands for any constant. Tracing may have added attributes to an object."""
    if isinstance(given, str) or isinstance(compiled, str):
        return given in ("None", compiled)
    parts = compiled[1]
    shared = [(part, parts[key]) for key, part in given[1].items() if key in parts]
    return given[0] == compiled[0] and all(_resembles(*pair) for pair in shared)


def _shown(likeness: Any) -> str:
    if isinstance(likeness, str):
        return likeness
    name, parts = likeness
    return f"{name}({', '.join(_shown(part) for key, part in parts.items() if key != 'length')})"


@dataclass(frozen=True, eq=False)
class _Constant(StaticSpec):
    """A constant of another process, of which only the likeness is known."""

    likeness: Any = None

    def bind(self, value: Any, name: str, binding: Binding) -> None:
        if not _resembles(given := _likeness(value), self.likeness):
            compiled = _shown(self.likeness)
            raise ValueError(f"`{name}` was compiled in as {compiled}, but is now {_shown(given)}")


class _Object(ObjectSpec):
    """An object whose class is known only by its name."""

    def bind(self, value: Any, name: str, binding: Binding) -> None:
        cls: Any = type(value)
        is_like = any(base.__name__ == self.cls.__name__ for base in cls.__mro__)
        access: Any = fields_access(cls) if is_like else None
        ObjectSpec(cls if access else self.cls, self.fields, access, None).bind(
            value, name, binding
        )


def specs_in(interface: dict[str, Any], spec_of: Callable[[str], Spec]) -> dict[str, Spec]:
    """Return the specs that were described, given that of each argument of the plan."""

    def read(spec: list[Any]) -> Spec:
        match spec:
            case ["constant", likeness]:
                return _Constant(None, None, likeness=likeness)
            case ["current stream"]:
                return StreamSpec(is_implicit=True)
            case ["adapted", inner]:
                return AdaptedSpec(adapted, read(inner))
            case ["tuple", name, fields, items]:
                cls = tuple if fields is None else namedtuple("Fields", fields, rename=True)
                return TupleSpec(cls, tuple(map(read, items)))
            case ["object", name, fields]:
                none: Any = None
                return _Object(
                    type(name, (), {}), (*[(k, read(x)) for k, x in fields],), none, none
                )
            case ["python number", _, dtype]:
                return PythonNumberSpec(dtype_named(dtype))
        return spec_of(spec[1])

    return {name: read(spec) for name, spec in interface["specs"].items()}


def signatures_in(interface: dict[str, Any]) -> list[Signature]:
    """Return the ways to call that were described."""
    parameters = {
        name: Parameter(
            name,
            _ParameterKind(kind),
            default=result_in(default[0], lambda dtype: None) if default else Parameter.empty,
        )
        for name, kind, *default in interface["parameters"]
    }
    return [
        Signature([parameters[name] for name in names], __validate_parameters__=False)
        for names in interface["signatures"]
    ]


def result_in(described: Any, computed: Callable[[type[Numeric]], Any]) -> Any:
    """Return a result that was described. `computed` gives each of its run-time numbers in turn."""
    match described:
        case ["number", dtype, number]:
            return computed(dtype_named(dtype)) if number is None else dtype_named(dtype)(number)
        case [kind, *items]:
            return (tuple if kind == "tuple" else list)([result_in(x, computed) for x in items])
    return described
