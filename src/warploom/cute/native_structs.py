"""`cute.native_struct`: records whose fields live in registers."""

from __future__ import annotations

import dataclasses
from typing import Any

from ..frontend.hints import numeric_type
from .structs import field_annotations


def native_struct(cls: Any = None, /, *, zero_init: bool = True, packed: bool = False) -> Any:
    """Decorate a class as a mutable record that can be passed to `jit` functions and kernels.

    A number is converted to its field's type when it is assigned. Fields that are left out are
    zero, or have the class's default. `Constexpr` fields stay Python values. `zero_init` and
    `packed` are ignored: each field is a register of its own.
    """
    if cls is None:
        return native_struct
    cls.__annotations__ = annotations = field_annotations(cls)
    dtypes = {name: numeric_type(annotation) for name, annotation in annotations.items()}
    for name, annotation in annotations.items():
        if not hasattr(cls, name):
            is_record = isinstance(annotation, type) and dataclasses.is_dataclass(annotation)
            factory = dtypes[name] or (annotation if is_record else type(None))
            setattr(cls, name, dataclasses.field(default_factory=factory))

    def assign(self: object, name: str, value: Any) -> None:
        if name not in dtypes:
            raise AttributeError(
                f"{cls.__name__} has no field `{name}`; it has {', '.join(dtypes)}"
            )
        dtype = dtypes[name]
        vars(self)[name] = dtype(value) if dtype else value

    cls.__setattr__ = assign
    if not hasattr(cls, "__iter__"):
        cls.__iter__ = lambda self: (getattr(self, name) for name in annotations)
    return dataclasses.dataclass(cls, eq=False)
