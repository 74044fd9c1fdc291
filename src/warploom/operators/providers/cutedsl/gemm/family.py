"""What the operators of all of warploom's kernels share, since the kernels are called alike."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cache, partial
from math import prod
from typing import Any, ClassVar, Self

from ..... import cute, ir, runtime
from .....frontend.compiled import CompiledFunction, Replay, remember
from ....allocation import new_workspace
from ....arch import TargetSm
from ....arguments import EpilogueArguments, ProductArguments
from ....arguments.memory import check_memory
from ....artifact import CompiledArtifact
from ....base import MetadataFilter, Operator
from ....fusion import BoundEpilogue
from ....metadata import BLASDesignMetadata, EpilogueMetadata, OperandsMetadata, OperatorMetadata
from ....status import Status
from ....utils.common import round_up
from ....utils.tensor import TensorWrapper
from ....workspace import AllocationRequirement, Workspace
from ..operator import CuteDslOperator
from .naming import operands_name
from .operands import OperandSpace, Type
from .passing import WORKSPACE_ALIGNMENT, kernel_arguments, launch_gemm, workspace_part

_compiled: dict[Hashable, CompiledFunction] = {}


class KernelOperator(CuteDslOperator):
    """One `config` of a kernel, for one kind of operands and of epilogue.

    It is compiled once for all sizes, and the result is kept. If it needs a workspace and is
    given none, it takes one from torch's allocator.
    """

    _space: ClassVar[OperandSpace]

    def __init__(self, metadata: OperatorMetadata, config: Any) -> None:
        super().__init__(metadata)
        self.config = config
        self._replays: dict[Hashable, Replay] = {}

    @classmethod
    @abstractmethod
    def _configs(cls, operands: Any, is_gated: bool) -> Iterable[Any]:
        """Yield the configs for a kind of operands."""

    @classmethod
    @abstractmethod
    def _ranked_configs(
        cls, operands: Any, args: Any, device: runtime.DeviceProperties
    ) -> Iterable[Any]:
        """Yield the configs for some arguments, best first."""

    @classmethod
    @abstractmethod
    def _design(cls, config: Any, dtype: Type) -> tuple[str, BLASDesignMetadata]:
        """Return a config's part of the name, and its metadata."""

    @abstractmethod
    def _kernel(self) -> Any:
        """Return the object whose `jit` call launches the kernel."""

    def _workspace_bytes(self, args: Any) -> int:
        return 0

    @classmethod
    def _members(
        cls, operands: Any, configs: Iterable[Any], epilogue_args: EpilogueArguments | None
    ) -> Iterator[Self]:
        epilogue = None if epilogue_args is None else EpilogueMetadata.from_args(epilogue_args)
        prefix = f"{cls.__name__}_{operands_name(operands)}_"
        suffix = f"_{epilogue.name}" if epilogue else ""
        targets: list[TargetSm] = []
        for config in configs:
            name, design = _design(cls, config, operands.A.dtype)
            targets = list(targets or TargetSm.get_supported_targets(design, operands))
            metadata = OperatorMetadata(
                prefix + name + suffix, cls, targets, operands, design, epilogue
            )
            yield cls(metadata, config)

    @classmethod
    def _candidates(cls, args: ProductArguments) -> Iterator[Self]:
        operands = cls._space.nearest(args)
        if isinstance(operands, OperandsMetadata) and operands.supports(args):
            device = runtime.device_properties(runtime.choose_place(args.devices()))
            configs = cls._ranked_configs(operands, args, device)
            yield from cls._members(operands, configs, args.epilogue)

    @classmethod
    def takes(cls, args: ProductArguments) -> bool:
        """Whether the family is for operands of these types and scales, on some GPU."""
        return isinstance(cls._space.nearest(args), OperandsMetadata)

    @classmethod
    def ranked(cls, args: ProductArguments, target: TargetSm) -> Iterator[Self]:
        """Yield the members that support some arguments, best first, as they are asked for."""
        return (operator for operator in cls._candidates(args) if operator.supports(args, target))

    @classmethod
    def serves(cls, target: TargetSm) -> bool:
        """Whether the family's plainest member can be compiled for a target."""
        return target.supports_operators_from(next(cls._every(None)).metadata.supported_targets)

    @classmethod
    def why_none(cls, args: ProductArguments, target: TargetSm) -> Exception:
        """Return the reason for which the nearest member does not support some arguments."""
        operands = cls._space.nearest(args)
        status = operands if isinstance(operands, Status) else operands.supports(args)
        if status and (nearest := next(cls._candidates(args), None)):
            status = nearest.supports(args, target)
        return status.error or ValueError("none of its tiles suits the product")

    @classmethod
    def _generate_operators(
        cls,
        metadata_filter: MetadataFilter,
        epilogue_args: EpilogueArguments | None = None,
        target_sm: TargetSm | None = None,
        args: Any = None,
    ) -> list[Operator]:
        if args is not None:
            return [x for x in cls._candidates(args) if metadata_filter(x.metadata)]
        return [x for x in cls._every(epilogue_args) if metadata_filter(x.metadata)]

    @classmethod
    def _every(cls, epilogue_args: EpilogueArguments | None) -> Iterator[Self]:
        is_gated = epilogue_args is not None and epilogue_args.is_gated
        for operands in cls._space.every():
            yield from cls._members(operands, cls._configs(operands, is_gated), epilogue_args)

    def describe(self, args: ProductArguments) -> str:
        """Return a text that is the same for problems on which the same operator is fastest."""
        epilogue = self.metadata.epilogue
        parts = [
            args.sizes,
            operands_name(self.metadata.operands),
            *([args.A.shape, args.B.shape] if len(args.A.shape) + len(args.B.shape) > 4 else []),
            getattr(args, "convolution", None),
            epilogue and epilogue.name,
            args.performance,
        ]
        return " ".join(str(part) for part in parts if part)

    def _get_workspace_size(self, args: Any) -> AllocationRequirement:
        size = self._workspace_parts(args, args.bound_epilogue())[-1]
        return (
            AllocationRequirement(size, WORKSPACE_ALIGNMENT)
            if size
            else AllocationRequirement.empty()
        )

    def _workspace_parts(self, args: Any, bound: BoundEpilogue | None) -> tuple[int, int]:
        """Where the kernel's part of the workspace ends, and where the epilogue's does."""
        own = round_up(self._workspace_bytes(args), WORKSPACE_ALIGNMENT)
        return own, own + (
            max(bound.workspace_bytes, 1) if bound and bound.plan.program.reduces else 0
        )

    def _compile(self, args: Any, target_sm: TargetSm | None = None) -> CompiledFunction:
        passed = self._arguments(args, None) | {"stream": cute.runtime.make_fake_stream()}
        return self._compiled_for(passed, ir.Target.parse(f"sm_{target_sm}"))

    def _run(
        self, args: Any, artifact: CompiledArtifact, stream: Any, workspace: Any = None
    ) -> None:
        place = runtime.choose_place(args.devices())
        if stream is None:
            stream = runtime.current_stream(place.device or 0)
        handle = runtime.stream_handle(stream)
        if workspace is None:
            workspace = self.new_workspace(args, handle)
        scratch = None if workspace is None else Workspace(workspace).tensor
        key = args.launch_key(), handle, scratch and scratch.view[:5]
        replay = self._replays.get(key)
        if replay is not None and runtime.simulation() is None:
            return replay()
        if scratch is not None:
            Workspace(scratch).check(self._get_workspace_size(args))
            check_memory(args.tensors() | {"workspace": scratch}, ["workspace"])
        if (replay := self.launch(args, scratch, handle)) is not None:
            remember(self._replays, key, replay)

    def new_workspace(self, args: ProductArguments, stream: int | None = None) -> Any:
        """Allocate what one run needs, if anything."""
        like = next(iter(args.tensors().values())).view.owner
        return new_workspace(like, self._get_workspace_size(args).size_bytes, stream)

    def launch(
        self, args: ProductArguments, workspace: TensorWrapper | None, stream: int | None = None
    ) -> Replay | None:
        """Run on supported arguments. Return what does the same again, if anything can.

        Without `stream`, that goes to whichever stream is then the current one.
        """
        call = self.bind(args, workspace, stream)
        return None if call is None else call[0].run(call[1])[1]

    def bind(
        self, args: ProductArguments, workspace: TensorWrapper | None, stream: int | None = None
    ) -> tuple[CompiledFunction, dict[str, Any]] | None:
        """Return the compiled function and its arguments; None if there is nothing to compute."""
        if fakes := [name for name, tensor in args.tensors().items() if tensor.is_fake]:
            raise TypeError(f"`{fakes[0]}` is a fake tensor, which will do only to compile with")
        device = runtime.device_properties(runtime.choose_place(args.devices()))
        self.metadata.supports(None, target_sm=str(device.place.target)).raise_on_error()
        passed = self._arguments(args, workspace)
        if 0 in args.result.shape and "partials" not in passed:
            return None
        if stream is not None:
            passed["stream"] = cute.runtime.make_fake_stream()
        compiled = self._compiled_for(passed, device.place.target, 0 in args.result.shape)
        return compiled, passed | {
            "stream": stream,
            "max_clusters": self._max_clusters(args, device),
        }

    def prepare(self, args: ProductArguments) -> Callable[[], None]:
        """Run once, and return a function that runs again at little cost to the host."""
        workspace = self.new_workspace(args)
        scratch = None if workspace is None else TensorWrapper(workspace)
        replay = self.launch(args, scratch)
        again: Callable[[], Any] = replay or partial(self.launch, args, scratch)

        def run(_alive: object = workspace) -> None:
            again()

        return run

    def _max_clusters(self, args: ProductArguments, device: runtime.DeviceProperties) -> int:
        design: Any = self.metadata.design
        blocks = prod(design.cluster_shape)
        limit = (args.performance and args.performance.max_sms) or device.sm_count
        return max(min(device.max_active_clusters(blocks), limit // blocks), 1)

    def _arguments(self, args: ProductArguments, workspace: TensorWrapper | None) -> dict[str, Any]:
        passed = kernel_arguments(args, self.metadata.operands)
        bound = args.bound_epilogue()
        if bound is not None:
            passed |= {"plan": bound.plan, "fused": bound.arguments}
        middle, end = self._workspace_parts(args, bound)
        if middle:
            passed["workspace"] = workspace_part(workspace, 0)
        if end > middle:
            passed["partials"] = workspace_part(workspace, middle)
        return passed

    def _compiled_for(
        self, passed: dict[str, Any], target: ir.Target, is_empty: bool = False
    ) -> CompiledFunction:
        specs = [(name, _compiled_in(name, x)) for name, x in passed.items() if name != "fused"]
        key = type(self), self.config, target, is_empty, *specs
        compiled = _compiled.get(key)
        if compiled is None:
            compiled = cute.compile(
                launch_gemm,
                None if is_empty else self._kernel(),
                max_clusters=1,
                **passed,
                options=f"--gpu-arch {target}",
            )
            remember(_compiled, key, compiled)
        return compiled


@cache
def _design(family: type[KernelOperator], config: Any, dtype: Type) -> tuple[str, Any]:
    return family._design(config, dtype)


def _compiled_in(name: str, value: Any) -> Hashable:
    if name == "factors":
        return tuple([tensor._argument_spec() for tensor in value])
    return value._argument_spec() if hasattr(value, "_argument_spec") else value  # type: ignore[no-any-return]
