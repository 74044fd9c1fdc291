"""All that is fixed about an operator."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..arch import TargetSm
from ..arguments import RuntimeArguments
from ..status import Status
from .design import DesignMetadata
from .epilogue import EpilogueMetadata
from .operands import OperandsMetadata

if TYPE_CHECKING:
    from ..base import Operator
    from ..providers.provider import Provider

__all__ = ["OperatorMetadata"]


@dataclass
class OperatorMetadata:
    """What an operator supports, how it is built, and the epilogue that is fused into it.

    `supported_targets` has only the earliest target of each family. `operator_name` is unique,
    but may change in any release: filter on the other fields.
    """

    operator_name: str
    operator_class: type[Operator]
    supported_targets: list[TargetSm]
    operands: OperandsMetadata
    design: DesignMetadata | None = None
    epilogue: EpilogueMetadata | None = None

    @property
    def provider(self) -> type[Provider]:
        """The provider that the operator's class is registered with."""
        provider = self.operator_class.provider
        if provider is None:
            raise ValueError(f"{self.operator_class.__name__} is registered with no provider")
        return provider

    def supports(
        self, args: RuntimeArguments | None, *, target_sm: TargetSm | str | None = None
    ) -> Status:
        """Return whether the arguments and the target are supported. One of them may be None."""
        if args is None and target_sm is None:
            raise ValueError("there is nothing to check: both `args` and `target_sm` are None")
        if target_sm is not None:
            target = TargetSm.ensure(target_sm)
            if not target.supports_operators_from(self.supported_targets):
                needed = " or ".join(f"sm_{own}" for own in self.supported_targets)
                return Status.fail(f"the operator needs {needed}, and the target is sm_{target}")
        if args is None:
            return Status.success()
        if (misfit := getattr(args, "_misfit", None)) is not None:
            return Status.fail(str(misfit))
        status = self.operands.supports(args)
        if status and self.design is not None:
            status = self.design.supports(args)
        if status and self.epilogue is not None:
            return self.epilogue.supports(args)
        if status and getattr(args, "epilogue", None) is not None:
            return Status.fail("the arguments have an epilogue, and the operator has none")
        return status
