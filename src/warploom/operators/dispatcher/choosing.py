"""Which config a call gets, and which one stands in for that while it is being compiled."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from itertools import chain
from typing import TypeAlias

from ...runtime import DeviceProperties, LoadedPlan, plans
from ...runtime.streams import is_capturing
from ..arch import TargetSm
from ..arguments import RuntimeArguments
from ..arguments.base import Problem
from ..providers.provider import Provider, registered_families
from . import library
from .family import KernelOperator
from .launching import CheckedCall, Variant
from .workers import background_worker_count

Family: TypeAlias = type[KernelOperator]
# It gets the operators best first. None stands for the first, and has it be asked again.
Chooser: TypeAlias = Callable[[RuntimeArguments, Iterator[KernelOperator]], KernelOperator | None]

#: The first item of every key that the dispatcher has in the cache of plans.
DISPATCHED = "dispatched"

choosers: list[Chooser] = []
_families: dict[type[RuntimeArguments], tuple[Family, ...]] = {}


@contextmanager
def chosen_by(chooser: Chooser) -> Iterator[None]:
    """Put a function in the place of the ranking, for the duration."""
    choosers.append(chooser)
    forget_choices()
    try:
        yield
    finally:
        choosers.remove(chooser)
        forget_choices()


def forget_choices() -> None:
    """Have every call choose again."""
    _families.clear()
    plans.discard(lambda key: type(key) is tuple and key[:1] == (DISPATCHED,))


def families_for(args_type: type[RuntimeArguments]) -> tuple[Family, ...]:
    """Return the families of an operation. Later architectures come first, then newer families."""
    if (known := _families.get(args_type)) is not None:
        return known
    found = [
        family
        for family in reversed(registered_families())
        if issubclass(family, KernelOperator) and issubclass(args_type, family.supported_args_type)
    ]
    found.sort(key=lambda family: -family.designed_for_min_cc)
    return _families.setdefault(args_type, tuple(found))


def candidates(
    args_type: type[RuntimeArguments], problem: Problem, device: DeviceProperties
) -> Iterator[tuple[Family, Hashable]]:
    """Yield each family and config that can compute a problem, best first."""
    for family in families_for(args_type):
        if family.designed_for_min_cc <= device.target.capability:
            for config in family._ranked(problem, device):
                yield family, config


def choose(
    args: RuntimeArguments, problem: Problem, device: DeviceProperties
) -> tuple[Family, Hashable, bool]:
    """Return the best family and config, and whether that choice is final."""
    ranked = candidates(type(args), problem, device)
    if (first := next(ranked, None)) is None:
        raise refusal(args, problem, device)
    if not choosers:
        return *first, True
    operators = (family._member(args, problem, x) for family, x in chain([first], ranked))
    operator = choosers[-1](args, operators)
    return (*first, False) if operator is None else (type(operator), operator.config, True)


def refusal(args: RuntimeArguments, problem: Problem, device: DeviceProperties) -> Exception:
    """Return the error that says why no family computes a problem."""
    target, families = TargetSm(str(device.target)), families_for(type(args))
    present = [family for family in families if family.designed_for_min_cc <= target.cc]
    # Of a later architecture's families, the reasons matter only if no other has such operands.
    takers = [family for family in families if family._has_types_of(problem)]
    asked = [family for family in takers if family in present] or takers or present
    errors = [family._refusal(args, problem, device) for family in asked]
    kind = TypeError if errors and all(isinstance(x, TypeError) for x in errors) else ValueError
    reasons = "".join(f"\n  {family.__name__}: {error}" for family, error in zip(asked, errors))
    return kind(
        f"no operator computes {args._title()} on sm_{target}:{reasons or ' none is registered'}"
    )


def kernel_to_launch(
    checked: CheckedCall, config: Hashable
) -> tuple[Variant, LoadedPlan, Future[bytes] | None]:
    """Return a config's kernel; or one that gives the same bits, and the job that compiles it.

    A graph would keep a stand-in for good, and a tuner would time it, so those wait.
    """
    wanted, device = checked.variant(config), checked.device.ordinal
    assert device is not None
    if (loaded := library.at_hand(wanted.kernel, device)) is not None:
        return wanted, loaded, None
    limit = 0 if choosers or is_capturing(device) else background_worker_count()
    if limit and library.can_compile_in_background(wanted.kernel):
        family, problem = checked.family, checked.problem
        general = [
            checked.variant(each).kernel for each in family._general_configs(problem, config)
        ]
        for kernel in general:
            if not library.is_stored(kernel):
                library.compile_in_background(kernel, limit)
        others = list(map(checked.variant, family._equivalents(problem, config, checked.device)))
        if found := _stand_in(others, device):
            return *found, library.compile_in_background(wanted.kernel, limit)
    return wanted, library.loaded(wanted.kernel, device), None


def _stand_in(variants: list[Variant], device: int) -> tuple[Variant, LoadedPlan] | None:
    """The best that is in memory, or else on disk, or else being compiled already."""
    for reads_disk in (False, True):
        for variant in variants:
            if loaded := library.at_hand(variant.kernel, device, reads_disk):
                return variant, loaded
    for variant in variants:
        if library.is_being_compiled(variant.kernel):
            return variant, library.loaded(variant.kernel, device)
    return None


Provider._on_register.append(forget_choices)
