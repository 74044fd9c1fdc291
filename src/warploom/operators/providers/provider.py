"""A registry of families of operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar, TypeVar

from ..arch import TargetSm
from ..arguments import EpilogueArguments, RuntimeArguments
from ..base import MetadataFilter, Operator

__all__ = ["Provider", "available_providers"]

Family = TypeVar("Family", bound=type[Operator])

#: The providers that `get_operators` searches, by the names of their classes.
available_providers: dict[str, type[Provider]] = {}


class Provider:
    """Each subclass is a registry, which is searched from the moment that it is defined."""

    _families: ClassVar[dict[tuple[str, str], type[Operator]]]
    _on_register: ClassVar[list[Callable[[], None]]] = []

    def __init_subclass__(cls) -> None:
        cls._families = {}
        available_providers[cls.__name__] = cls

    @classmethod
    def register(cls, family: Family) -> Family:
        """Add a class of operators, as a decorator. Defining it again replaces it."""
        if not (isinstance(family, type) and issubclass(family, Operator)):
            raise TypeError(f"only a subclass of Operator can be registered, not {family!r}")
        family._check_attributes()
        cls._families[family.__module__, family.__qualname__] = family
        family.provider = cls
        for notify in cls._on_register:
            notify()
        return family

    @classmethod
    def generate_operators(
        cls,
        metadata_filter: MetadataFilter | None = None,
        epilogue_args: EpilogueArguments | None = None,
        target_sm: TargetSm | str | None = None,
        args: RuntimeArguments | None = None,
    ) -> list[Operator]:
        """Return the operators that match. Families for later architectures come first."""
        families = [
            family
            for family in cls._families.values()
            if args is None or isinstance(args, family.supported_args_type)
        ]
        return [
            operator
            for family in sorted(families, key=lambda x: -getattr(x, "designed_for_min_cc", 0))
            for operator in family.generate_operators(
                metadata_filter, epilogue_args, target_sm, args
            )
        ]


def registered_families() -> list[type[Operator]]:
    """Return the families of every provider, in the order of their registration."""
    return [x for provider in available_providers.values() for x in provider._families.values()]
