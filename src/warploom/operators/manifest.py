"""Finding operators."""

from __future__ import annotations

import warnings
from collections.abc import Iterable

from .arch import TargetSm
from .arguments import RuntimeArguments
from .base import MetadataFilter, Operator, target_of
from .providers import Provider, available_providers

__all__ = ["Manifest", "get_operators"]


def get_operators(
    args: RuntimeArguments | None = None,
    metadata_filter: MetadataFilter | None = None,
    target_sm: TargetSm | str | None = None,
    providers: Iterable[type[Provider]] | None = None,
    *,
    limit: int | None = None,
) -> list[Operator]:
    """Return the operators that support `args`, pass a filter and can be compiled for a target.

    With `args`, the best comes first, and those that can't run where its data is come last.
    `providers` narrows the search, and `limit` keeps only that many. A `target_sm` such as "100"
    names a GPU, with all its instructions; `TargetSm("100")` has only the portable ones.

    With no `args` it goes through every operator, nearly a million, which takes half a minute.
    """
    if args is not None and not isinstance(args, RuntimeArguments):
        raise TypeError(f"`args` must be such as GemmArguments, not {type(args).__name__}")
    if metadata_filter is not None and not callable(metadata_filter):
        raise TypeError(f"`metadata_filter` must be a function, not {metadata_filter!r}")
    if limit is not None and limit < 0:
        raise ValueError(f"`limit` must not be negative, but is {limit}")
    target = _searched_target(target_sm)
    if args is not None and args._misfit is not None:
        warnings.warn(f"no operator supports these arguments: {args._misfit}", stacklevel=2)
        return []
    epilogue = getattr(args, "epilogue", None)
    found = [
        operator
        for provider in (available_providers.values() if providers is None else providers)
        for operator in provider.generate_operators(metadata_filter, epilogue, target, args)
    ]
    if args is not None and target is None:
        present = target_of(args)
        found.sort(key=lambda x: not present.supports_operators_from(x.metadata.supported_targets))
    return found[:limit]


def _searched_target(target_sm: TargetSm | str | None) -> TargetSm | None:
    """A text with no suffix names a GPU, and so stands for all of that GPU's instructions."""
    if target_sm is None:
        return None
    target = TargetSm.ensure(target_sm)
    names_gpu = isinstance(target_sm, str) and target_sm[-1].isdigit()
    return TargetSm(f"{target.cc}a") if names_gpu and target.cc >= 90 else target


class Manifest:
    """A collection of operators, to search again and again without generating them."""

    def __init__(self, operators: Iterable[Operator] = ()) -> None:
        self.operators = list(operators)

    get_operators = staticmethod(get_operators)

    def add_operators(
        self,
        args: RuntimeArguments | None = None,
        metadata_filter: MetadataFilter | None = None,
        target_sm: TargetSm | str | None = None,
        providers: Iterable[type[Provider]] | None = None,
    ) -> None:
        """Add the operators that `get_operators` finds, unless they are here already."""
        known = {operator.metadata.operator_name for operator in self.operators}
        found = get_operators(args, metadata_filter, target_sm, providers)
        self.operators += [x for x in found if x.metadata.operator_name not in known]

    def filter_operators(
        self,
        args: RuntimeArguments | None = None,
        metadata_filter: MetadataFilter | None = None,
        target_sm: TargetSm | str | None = None,
    ) -> list[Operator]:
        """Return the operators of the collection that match, as for `get_operators`, in order."""
        target = _searched_target(target_sm)
        return [
            operator
            for operator in self.operators
            if (metadata_filter is None or metadata_filter(operator.metadata))
            and (target is None or operator.metadata.supports(None, target_sm=target))
            and (args is None or operator.supports(args, target))
        ]
