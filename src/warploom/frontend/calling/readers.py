"""How the signature of a call reads the frontend's numbers, and containers of arguments."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np

from ...runtime.plan_cache import Reader, register_reader, register_readers, signature
from ..numeric import Numeric
from .constants import Identities, Splitter, splitter


def read_field(part: Any, values: list[Any], owners: list[Any]) -> Hashable:
    """Read a part of a dict or an object, where a Python number is a constant."""
    if type(part) in (int, float, bool) or isinstance(part, np.number | np.bool_):
        return type(part).__name__, repr(part)  # It tells 0.0 from -0.0.
    if isinstance(part, tuple | list):
        key = _read_parts(tuple, part, values, owners)
        return (key, Identities([part])) if getattr(part, "__dict__", None) else key
    return signature((part,), values, owners)


def _read_parts(split: Splitter, whole: Any, values: list[Any], owners: list[Any]) -> Hashable:
    return (type(whole), *[read_field(part, values, owners) for part in split(whole)])


def _read_numeric(number: Numeric, values: list[Any], owners: list[Any]) -> Hashable:
    values.append(number.value)
    return type(number)


def _read_token(argument: Any, values: list[Any], owners: list[Any]) -> Hashable:
    token: Hashable = argument._argument_token
    return "token", token


def _find_reader(cls: type) -> Reader | None:
    if hasattr(cls, "_argument_spec"):
        return _read_token
    split = splitter(cls)
    return None if split is None else partial(_read_parts, split)


register_reader(Numeric, _read_numeric)
register_readers(_find_reader)
