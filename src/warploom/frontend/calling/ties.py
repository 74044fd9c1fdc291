"""Ties the values in a call's signature to the arguments of its launch plan."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ... import runtime
from ...runtime.plan import Argument
from ..dtypes import dtype as dtype_named
from ..numeric import Float32, Float64, Numeric
from .arguments import AdaptedSpec, ObjectSpec, Spec, StaticSpec, TupleSpec, needs_adapting
from .constants import splitter
from .readers import read_field

#: Gives a call's arguments by the names of the parameters that they go to.
Match = Callable[[tuple[Any, ...], dict[str, Any]], Mapping[str, Any]]


class Ties(NamedTuple):
    """Positions among a signature's values and owners.

    `sources` has the value of each of the plan's arguments, or None if the signature decides it.
    The other values, which are `pinned`, are compiled in, and so are part of the key.
    """

    sources: list[int | None]
    pinned: list[int]
    written: list[int]


class _Position(NamedTuple):
    """Stands for a positional or keyword argument, to see which parameter takes it."""

    at: int


class _Leaf(NamedTuple):
    name: str | None  # None for a constant.
    value: Any
    is_field: bool


class _Hidden(Exception):
    """An argument holds something that its signature does not show."""


def tie(
    arguments: Sequence[Argument],
    bound: Sequence[Any],
    specs: Mapping[str, Spec],
    match: Match,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Ties | None:
    """Return the ties for a call that gave a plan's `arguments` the numbers in `bound`.

    None means that another call with the same signature might not be launched alike.
    """
    try:
        leaves = list(_call_leaves(specs, match, args, kwargs))
    except _Hidden:
        return None
    places = {argument.name: at for at, argument in enumerate(arguments)}
    ties = Ties([None] * len(arguments), [], [])
    unseen = {at for at, argument in enumerate(arguments) if argument.kind in ("tensor", "pointer")}
    values: list[Any] = []
    owners: list[Any] = []
    for name, value, is_field in leaves:
        first, first_owner = len(values), len(owners)
        if is_field:
            read_field(value, values, owners)
        else:
            runtime.signature((value,), values, owners)
        at = places.get(name) if name and len(values) == first + 1 else None
        if at is not None and at in unseen and len(owners) > first_owner:
            unseen.remove(at)
            if values[first] == bound[at]:  # An empty tensor is passed as the address 0.
                ties.sources[at] = first
            if arguments[at].is_written:
                ties.written.append(first_owner)
        elif at is not None and _is_passed_as_is(value, arguments[at]):
            ties.sources[at] = first
        else:
            unseen.discard(at)  # A bare address is pinned, since nothing else tells its device.
            ties.pinned.extend(range(first, len(values)))
    return None if unseen or len(places) < len(arguments) else ties


def _is_passed_as_is(value: Any, argument: Argument) -> bool:
    """Whether a plan converts a scalar as a checked call does. It knows no narrow float's rules."""
    if argument.kind != "scalar":
        return argument.kind == "stream"
    dtype = dtype_named(argument.dtype)
    if isinstance(value, Numeric):
        return type(value) is dtype
    return not dtype.is_float or dtype in (Float32, Float64)


def _call_leaves(
    specs: Mapping[str, Spec], match: Match, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Iterator[_Leaf]:
    """Yield the leaves of a call in the order of its signature."""
    given = (*args, *kwargs.values())
    positions = tuple(map(_Position, range(len(given))))
    takers: dict[int, tuple[Spec | None, str]] = {}
    by_name = match(positions[: len(args)], dict(zip(kwargs, positions[len(args) :])))
    for name, taken in by_name.items():
        if isinstance(taken, _Position):
            takers[taken.at] = specs[name], name
        elif type(taken) in (tuple, dict):  # It may be *args or **kwargs.
            for spec, own, part in _parts(specs[name], name, taken):
                if isinstance(part, _Position):
                    takers[part.at] = spec, own
    for at, value in enumerate(given):
        yield from _leaves(*takers.get(at, (None, "")), value, is_field=False)


def _leaves(spec: Spec | None, name: str, value: Any, is_field: bool) -> Iterator[_Leaf]:
    if isinstance(spec, AdaptedSpec) and needs_adapting(value):
        raise _Hidden
    if isinstance(spec, TupleSpec | ObjectSpec):
        for part in _parts(spec, name, value):
            yield from _leaves(*part, is_field or isinstance(spec, ObjectSpec))
    else:
        yield _Leaf(None if spec is None or isinstance(spec, StaticSpec) else name, value, is_field)


def _parts(spec: Spec, name: str, value: Any) -> list[tuple[Spec | None, str, Any]]:
    """The spec, name and value of each part of a container, in the order of its signature."""
    if isinstance(spec, TupleSpec):
        return list(zip(spec.items, spec.names(name), value))
    if not isinstance(spec, ObjectSpec):
        return []
    split, fields = splitter(value.__class__), dict(spec.fields)
    if split is None:
        raise _Hidden
    keys: list[Any] = (
        [*value] if isinstance(value, dict) else [x.name for x in dataclasses.fields(value)]
    )
    if not all(key in keys or isinstance(own, StaticSpec) for key, own in fields.items()):
        raise _Hidden
    # A dict's keys come before its values, and what a dataclass adds to its fields after them.
    named = [(None, "")] * len(keys) if isinstance(value, dict) else []
    takers = [*named, *[(fields.get(key), f"{name}.{key}") for key in keys]]
    takers += [(None, "")] * (len(parts := split(value)) - len(takers))
    return [(own, label, part) for (own, label), part in zip(takers, parts)]
