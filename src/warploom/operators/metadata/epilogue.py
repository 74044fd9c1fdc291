"""The epilogue that is fused into an operator."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from typing import Any

from ..arguments import EpilogueArguments, RuntimeArguments
from ..fusion.tracing import TracedEpilogue
from ..status import Status

__all__ = ["EpilogueMetadata"]


@dataclass(frozen=True, init=False)
class EpilogueMetadata:
    """What an epilogue computes. It is equal for functions that compute alike, and keeps no tensor.

    The types and shapes of the epilogue's operands are free: each kind is compiled when it is met.
    """

    traced: TracedEpilogue = field(repr=False)
    epilogue_fn: Any = field(compare=False)

    def __init__(self, epilogue_args: EpilogueArguments) -> None:
        object.__setattr__(self, "traced", epilogue_args.traced)
        object.__setattr__(self, "epilogue_fn", epilogue_args.epilogue_fn)

    @classmethod
    def from_args(cls, epilogue_args: EpilogueArguments) -> EpilogueMetadata:
        """Return the metadata of an operator that is made for these arguments."""
        return cls(epilogue_args)

    @property
    def parameter_names(self) -> list[str]:
        """The names of the inputs, and then of the outputs."""
        return list(dict.fromkeys((*self.traced.inputs, *self.traced.outputs)))

    @property
    def is_gated(self) -> bool:
        """Whether the result has half of the product's columns."""
        return self.traced.program.is_gated

    @cached_property
    def name(self) -> str:
        """A short name for the computation, which is the same in every process."""
        return f"epilogue{sha256(repr(self.traced).encode()).hexdigest()[:12]}"

    def supports(self, args: RuntimeArguments) -> Status:
        """Return whether the arguments have an epilogue that computes the same."""
        given = getattr(args, "epilogue", None)
        if given is None:
            return Status.fail("the operator has an epilogue, and the arguments have none")
        if given.traced != self.traced:
            return Status.fail("the arguments' epilogue is not the one that the operator has")
        return Status.success()
