"""The epilogue that is fused into an operator."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ...cute.runtime import make_fake_tensor
from ...frontend.numeric import Float32
from ..arguments import EpilogueArguments, RuntimeArguments
from ..fusion.binding import is_number
from ..fusion.traced import TracedEpilogue
from ..status import Status
from ..utils.tensor import TensorWrapper

__all__ = ["EpilogueMetadata"]


@dataclass(frozen=True, init=False)
class EpilogueMetadata:
    """What an epilogue computes. It is equal for functions that compute alike, and keeps no tensor.

    The types and shapes of the epilogue's operands are free: each kind is compiled when it is met.
    """

    traced: TracedEpilogue = field(repr=False)
    epilogue_fn: Any = field(compare=False)
    _outlines: list[Any] = field(compare=False, repr=False)

    def __init__(self, epilogue_args: EpilogueArguments) -> None:
        object.__setattr__(self, "traced", epilogue_args.traced)
        object.__setattr__(self, "epilogue_fn", epilogue_args.epilogue_fn)
        object.__setattr__(self, "_outlines", list(map(_outline, epilogue_args.parameters)))

    @classmethod
    def from_args(cls, args: EpilogueArguments) -> EpilogueMetadata:
        """Return the metadata of an operator that is made for these arguments."""
        return cls(args)

    @property
    def parameter_names(self) -> list[str]:
        """The names of the inputs, and then of the outputs."""
        return list(dict.fromkeys((*self.traced.inputs, *self.traced.outputs)))

    @property
    def parameters(self) -> list[Any]:
        """The numbers that it was made from, and fakes of the tensors, by `parameter_names`."""
        return [Float32(x) if is_number(x) else make_fake_tensor(*x) for x in self._outlines]

    @property
    def is_gated(self) -> bool:
        """Whether the result has half of the accumulator's columns."""
        return self.traced.program.is_gated

    @property
    def name(self) -> str:
        """A short name for the computation, which is the same in every process."""
        return self.traced.name

    def supports(self, args: RuntimeArguments) -> Status:
        """Return whether the arguments have an epilogue that computes the same."""
        given = getattr(args, "epilogue", None)
        if given is None:
            return Status.fail("the operator has an epilogue, and the arguments have none")
        if given.traced != self.traced:
            return Status.fail("the arguments' epilogue is not the one that the operator has")
        return Status.success()


def _outline(operand: Any) -> Any:
    if is_number(operand):
        return operand
    tensor = TensorWrapper(operand)
    return tensor.dtype, tensor.shape, tensor.stride
