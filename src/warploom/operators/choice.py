"""Which operator a one-line call uses."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import TypeAlias

from .. import runtime
from ..frontend.compiled import remember
from . import repeats
from .arch import TargetSm
from .arguments import ProductArguments
from .providers.cutedsl.gemm import FAMILIES, KernelOperator

# It gets the operators best first. None stands for the first, and has it be asked again.
Chooser: TypeAlias = Callable[[ProductArguments, Iterator[KernelOperator]], KernelOperator | None]

_choosers: list[Chooser] = []
_chosen: dict[Hashable, KernelOperator] = {}


@contextmanager
def chosen_by(chooser: Chooser) -> Iterator[None]:
    """Put a function in the place of the cost model, for the duration."""
    _choosers.append(chooser)
    _forget()
    try:
        yield
    finally:
        _choosers.remove(chooser)
        _forget()


def _forget() -> None:
    _chosen.clear()
    repeats.forget()


def choose(args: ProductArguments) -> tuple[KernelOperator, bool]:
    """Return the best of warploom's operators for the data's device, and whether that is final."""
    device = runtime.device_properties(runtime.choose_place(args.devices()))
    key = device.place, device.sm_count, args.layout_key()
    if (operator := _chosen.get(key)) is not None:
        return operator, True
    target = TargetSm(str(device.place.target))
    families = [family for family in FAMILIES if isinstance(args, family.supported_args_type)]
    present = [family for family in families if family.designed_for_min_cc <= target.cc]
    ranked = (x for family in present for x in family.ranked(args, target))
    if (first := next(ranked, None)) is None:
        # Of a later architecture's families, the reasons matter only if no other has such operands.
        takers = [family for family in families if family.takes(args)]
        raise _refusal(args, target, [x for x in takers if x in present] or takers or present)
    operator = _choosers[-1](args, chain([first], ranked)) if _choosers else first
    if operator is None:
        return first, False
    remember(_chosen, key, operator)
    return operator, True


def _refusal(
    args: ProductArguments, target: TargetSm, families: list[type[KernelOperator]]
) -> Exception:
    errors = [family.why_none(args, target) for family in families]
    kind = TypeError if all(isinstance(error, TypeError) for error in errors) else ValueError
    reasons = "".join(f"\n  {x.__name__}: {error}" for x, error in zip(families, errors))
    return kind(f"no operator computes this {args.sizes} product on sm_{target}:{reasons}")
