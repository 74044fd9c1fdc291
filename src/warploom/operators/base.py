"""The interface that every operator has."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from inspect import isabstract
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from .. import runtime
from ..locations import hiding_library_frames
from .arch import TargetSm
from .arguments import EpilogueArguments, RuntimeArguments
from .artifact import CompiledArtifact
from .metadata import OperatorMetadata
from .status import Status
from .workspace import AllocationRequirement, Workspace

if TYPE_CHECKING:
    from .providers.provider import Provider

__all__ = ["Operator"]

MetadataFilter: TypeAlias = Callable[[OperatorMetadata], bool]


def target_of(args: RuntimeArguments) -> TargetSm:
    """Return the target of the device that the arguments' data would run on."""
    return TargetSm(str(runtime.choose_device(args.devices()).target))


class Operator(ABC):
    """One configuration of a kernel, which can be asked what it supports, compiled and run.

    A subclass is a family of them. It sets `supported_args_type` and `designed_for_min_cc`, and
    defines `_generate_operators`, `_compile` and `_run`; `_supports` and `_get_workspace_size`
    are optional. A base class that defines those methods, and leaves the attributes to its
    subclasses, lists `ABC` among its bases.
    """

    supported_args_type: ClassVar[type[RuntimeArguments]]
    designed_for_min_cc: ClassVar[int]
    provider: ClassVar[type[Provider] | None] = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        has_hooks = not vars(cls).keys().isdisjoint(Operator.__abstractmethods__)
        if has_hooks and not isabstract(cls) and ABC not in cls.__bases__:
            cls._check_attributes()

    @classmethod
    def _check_attributes(cls) -> None:
        names = ["supported_args_type"] + ([] if isabstract(cls) else ["designed_for_min_cc"])
        for name in names:
            if not hasattr(cls, name):
                raise TypeError(f"{cls.__name__} must set the class attribute `{name}`")

    def __init__(self, metadata: OperatorMetadata) -> None:
        self.metadata = metadata

    def __repr__(self) -> str:
        return f"<{self.metadata.operator_name}>"

    @classmethod
    def generate_operators(
        cls,
        metadata_filter: MetadataFilter | None = None,
        epilogue_args: EpilogueArguments | None = None,
        target_sm: TargetSm | str | None = None,
        args: RuntimeArguments | None = None,
    ) -> list[Operator]:
        """Return the members of this family that pass a filter and support all that is given."""
        target = None if target_sm is None else TargetSm.ensure(target_sm)
        if target is not None and target.cc < cls.designed_for_min_cc:
            return []
        if args is not None and (not isinstance(args, cls.supported_args_type) or args._misfit):
            return []
        wanted = metadata_filter or (lambda metadata: True)
        found = cls._generate_operators(wanted, epilogue_args, target, args)
        if args is not None:
            return [operator for operator in found if operator.supports(args, target)]
        return [x for x in found if not target or x.metadata.supports(None, target_sm=target)]

    def supports(self, args: RuntimeArguments, target_sm: TargetSm | str | None = None) -> Status:
        """Return whether the operator computes these arguments correctly, and if not, why."""
        target = None if target_sm is None else TargetSm.ensure(target_sm)
        return self.metadata.supports(args, target_sm=target) and self._supports(args, target)

    @hiding_library_frames
    def compile(
        self, args: RuntimeArguments, target_sm: TargetSm | str | None = None
    ) -> CompiledArtifact:
        """Compile for arguments like these, which may be fake. Their support is not checked.

        The target is by default that of the arguments' device.
        """
        target = target_of(args) if target_sm is None else TargetSm.ensure(target_sm)
        self.metadata.supports(None, target_sm=target).raise_on_error()
        compiled = self._compile(args, target)
        if isinstance(compiled, CompiledArtifact):
            return compiled
        return CompiledArtifact(compiled, self, target)

    @hiding_library_frames
    def run(
        self,
        args: RuntimeArguments,
        compiled_artifact: CompiledArtifact | None = None,
        stream: Any = None,
        workspace: Any = None,
        assume_supported_args: bool = False,
    ) -> None:
        """Check the arguments, compile unless there is an artifact, and launch.

        The stream is by default the current one. `workspace` is a tensor, or a `Workspace`, of
        the size that `get_workspace_size` gives.
        """
        if not assume_supported_args and not (status := self.supports(args)):
            if not isinstance(status, Status):  # A user's `supports` may give a plain False.
                status = Status.fail("its `supports` is false")
            subject = f"{self.metadata.operator_name} can't run these arguments:"
            status.about(subject).raise_on_error()
        artifact = compiled_artifact or self._artifact_to_run(args)
        maker = artifact.operator_obj
        if maker is not self and maker.metadata != self.metadata:
            raise ValueError(f"`compiled_artifact` is that of {maker}, not of {self}")
        if workspace is not None and not assume_supported_args:
            Workspace(workspace).check(self.get_workspace_size(args))
        self._run(args, artifact, self._stream_to_run_in(stream), workspace)

    def get_workspace_size(self, args: RuntimeArguments) -> AllocationRequirement:
        """Return the scratch memory that a run with these arguments needs."""
        return self._get_workspace_size(args)

    @classmethod
    @abstractmethod
    def _generate_operators(
        cls,
        metadata_filter: MetadataFilter,
        epilogue_args: EpilogueArguments | None = None,
        target_sm: TargetSm | None = None,
        args: Any = None,
    ) -> list[Operator]:
        """Return the members that pass the filter, best first. The rest may narrow the search."""

    @abstractmethod
    def _compile(self, args: Any, target_sm: TargetSm | None = None) -> Any:
        """Return an artifact, or the compiled object for one."""

    @abstractmethod
    def _run(
        self, args: Any, artifact: CompiledArtifact, stream: Any, workspace: Any = None
    ) -> None:
        """Launch."""

    def _supports(self, args: Any, target_sm: TargetSm | None = None) -> Status:
        """Check what the metadata can't say."""
        return Status.success()

    def _artifact_to_run(self, args: RuntimeArguments) -> CompiledArtifact:
        return self.compile(args)

    def _stream_to_run_in(self, stream: Any) -> Any:
        return stream

    def _get_workspace_size(self, args: Any) -> AllocationRequirement:
        return AllocationRequirement.empty()
