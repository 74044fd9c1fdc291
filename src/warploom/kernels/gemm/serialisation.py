"""Problems, kinds and configs as JSON, to key a cache or to go to another process."""

from __future__ import annotations

import json
from dataclasses import astuple
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

T = TypeVar("T")


def to_json(value: object) -> str:
    """Return a text that is the same for equal values. Fields go by position."""
    return json.dumps(value, default=astuple, separators=(",", ":"))


def from_json(kind: type[T], text: str) -> T:
    """Return the value of a type that `to_json` wrote, or raise a ValueError."""
    try:
        value: T = _decode(kind, json.loads(text))
    except (TypeError, ValueError) as error:
        raise ValueError(f"the text is not the JSON of a {kind.__name__}: {error}") from None
    return value


def _decode(kind: Any, data: object) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        (other,) = (argument for argument in arguments if argument is not NoneType)
        return None if data is None else _decode(other, data)
    if type(data) is kind:
        return data
    if kind in (bool, int, str) or not isinstance(data, list):
        raise TypeError(f"expected {kind}, not {data!r}")
    fields = arguments if origin is tuple else tuple(get_type_hints(kind).values())
    if fields[-1] is ...:
        fields = fields[:1] * len(data)
    values = [_decode(field, item) for field, item in zip(fields, data, strict=True)]
    return tuple(values) if origin is tuple else kind(*values)
