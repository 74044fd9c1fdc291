"""What the operators of all of warploom's kernels share, since the kernels are called alike."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any, ClassVar, Self

from ..... import cute, ir, runtime
from .....frontend.compiled import CompiledFunction, Replay, remember
from .....kernels.common.tensors import tile_k_of
from .....kernels.gemm.architecture import Architecture, KernelConfig
from .....kernels.gemm.problem import EpilogueKind, GemmKind, GemmProblem
from .....kernels.gemm.spaces import KindSpace, with_layouts
from ....allocation import new_workspace
from ....arch import TargetSm
from ....arguments import ConvolutionArguments, EpilogueArguments, ProductArguments
from ....arguments.memory import check_memory
from ....artifact import CompiledArtifact
from ....base import MetadataFilter, Operator
from ....metadata import BLASDesignMetadata, EpilogueMetadata, OperatorMetadata
from ....status import Status
from ....utils.common import round_up
from ....utils.tensor import TensorWrapper
from ....workspace import AllocationRequirement, Workspace
from ..operator import CuteDslOperator
from .operands import no_nearest_error, operands_metadata, operands_name
from .passing import WORKSPACE_ALIGNMENT, kernel_arguments, launch_gemm, workspace_part
from .problem import gemm_problem

_compiled: dict[Hashable, CompiledFunction] = {}


class KernelOperator(CuteDslOperator):
    """One `config` of a kernel, for one kind of operands and of epilogue.

    It is compiled once for all sizes, and the result is kept. If it needs a workspace and is
    given none, it takes one from torch's allocator.
    """

    architecture: ClassVar[Architecture[Any]]
    _space: ClassVar[KindSpace]
    _stand_in: ClassVar[ir.Target]  # What it is ranked for, on a device that can't run it.

    def __init__(self, metadata: OperatorMetadata, config: Any, layouts: GemmKind) -> None:
        super().__init__(metadata)
        self.config, self._layouts = config, layouts
        self._replays: dict[Hashable, Replay] = {}

    @classmethod
    @abstractmethod
    def _design(cls, config: Any, tile_k: int) -> tuple[str, BLASDesignMetadata]:
        """Return a config's part of the name, and its metadata. Tuning files hold the name."""

    @classmethod
    def members(
        cls, kind: GemmKind, configs: Iterable[Any], epilogue_args: EpilogueArguments | None
    ) -> Iterator[Self]:
        """Yield the operator of each config, for a specialised kind."""
        epilogue = None if epilogue_args is None else EpilogueMetadata.from_args(epilogue_args)
        operands, prefix = operands_metadata(kind), f"{cls.__name__}_{operands_name(kind)}_"
        suffix = f"_{epilogue.name}" if epilogue else ""
        tile_k = tile_k_of(kind.a.element_type)
        targets: list[TargetSm] = []
        for config in configs:
            name, design = _design(cls, config, tile_k)
            targets = list(targets or TargetSm.get_supported_targets(design, operands))
            metadata = OperatorMetadata(
                prefix + name + suffix, cls, targets, operands, design, epilogue
            )
            yield cls(metadata, config, kind)

    @classmethod
    def _nearest(cls, args: ProductArguments) -> GemmProblem | Exception:
        """Return the problem with the family's nearest kind, or why it has none."""
        try:
            problem = gemm_problem(args)
        except TypeError as error:
            return error
        if (kind := cls._space.nearest(problem.kind)) is None:
            return no_nearest_error(cls._space, problem.kind, args.result_name)
        return problem._replace(kind=kind)

    @classmethod
    def _candidates(cls, args: ProductArguments) -> Iterator[Self]:
        problem = cls._nearest(args)
        if isinstance(problem, GemmProblem) and operands_metadata(problem.kind).supports(args):
            device = runtime.device_properties(runtime.choose_place(args.devices()))
            if not cls.architecture.runs_on(problem.kind, device.place.target):
                device = replace(device, place=runtime.Place(None, cls._stand_in))
            configs = cls.architecture.rank(problem, device)
            yield from cls.members(problem.kind, configs, args.epilogue)

    @classmethod
    def takes(cls, args: ProductArguments) -> bool:
        """Whether the family is for operands of these types and scales, on some GPU."""
        return isinstance(cls._nearest(args), GemmProblem)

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
        problem = cls._nearest(args)
        if isinstance(problem, Exception):
            return problem
        if error := operands_metadata(problem.kind).supports(args).error:
            return error
        configs = cls.architecture.configs(problem.kind)
        nearest = next(cls._candidates(args), None)
        nearest = nearest or next(cls.members(problem.kind, configs, args.epilogue))
        return nearest.supports(args, target).error or ValueError(
            "none of its tiles suits the product"
        )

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
        epilogue = None if epilogue_args is None else EpilogueKind(epilogue_args.traced.program)
        for kind in cls._space.kinds():
            configs = cls.architecture.configs(kind._replace(epilogue=epilogue))
            yield from cls.members(kind, configs, epilogue_args)

    def problem(self, args: ProductArguments) -> GemmProblem:
        """Return the problem of some arguments, with the kind that this operator compiles in."""
        problem = gemm_problem(args)
        return problem._replace(kind=with_layouts(problem.kind, self._layouts))

    def _supports(self, args: ProductArguments, target_sm: TargetSm | None = None) -> Status:
        if refusal := self.architecture.can_implement(self.problem(args), self.config):
            return Status.fail(f"{refusal}, but the product is {args.sizes}")
        return Status.success()

    def describe(self, args: ProductArguments) -> str:
        """Return a text that is the same for problems on which the same operator is fastest."""
        epilogue = self.metadata.epilogue
        parts = [
            args.sizes,
            operands_name(self._layouts),
            *([args.A.shape, args.B.shape] if len(args.A.shape) + len(args.B.shape) > 4 else []),
            args.convolution if isinstance(args, ConvolutionArguments) else None,
            epilogue and epilogue.name,
            args.performance,
        ]
        return " ".join(str(part) for part in parts if part)

    def _get_workspace_size(self, args: ProductArguments) -> AllocationRequirement:
        size = self._workspace_parts(self.problem(args))[-1]
        return (
            AllocationRequirement(size, WORKSPACE_ALIGNMENT)
            if size
            else AllocationRequirement.empty()
        )

    def _workspace_parts(self, problem: GemmProblem) -> tuple[int, int]:
        """Where the kernel's part of the workspace ends, and where the epilogue's does."""
        own = round_up(self.architecture.workspace_bytes(problem, self.config), WORKSPACE_ALIGNMENT)
        if problem.kind.epilogue is None or not problem.kind.epilogue.program.reduces:
            return own, own
        return own, own + max(problem.epilogue_workspace_bytes, 1)

    def _compile(
        self, args: ProductArguments, target_sm: TargetSm | None = None
    ) -> CompiledFunction:
        passed = self._arguments(args, self.problem(args), None) | {
            "stream": cute.runtime.make_fake_stream()
        }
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
        problem = self.problem(args)
        passed = self._arguments(args, problem, workspace)
        if 0 in args.result.shape and "partials" not in passed:
            return None
        if stream is not None:
            passed["stream"] = cute.runtime.make_fake_stream()
        compiled = self._compiled_for(passed, device.place.target, 0 in args.result.shape)
        return compiled, passed | {
            "stream": stream,
            "max_clusters": self.architecture.max_clusters(problem, self.config, device),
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

    def _arguments(
        self, args: ProductArguments, problem: GemmProblem, workspace: TensorWrapper | None
    ) -> dict[str, Any]:
        passed = kernel_arguments(args, problem.kind)
        bound = args.bound_epilogue()
        if bound is not None:
            passed |= {"plan": bound.plan, "fused": bound.arguments}
        middle, end = self._workspace_parts(problem)
        if self.architecture.needs_workspace(self.config):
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
                None if is_empty else self.architecture.build(self.config),
                max_clusters=1,
                **passed,
                options=f"--gpu-arch {target}",
            )
            remember(_compiled, key, compiled)
        return compiled


@cache
def _design(
    family: type[KernelOperator], config: KernelConfig, tile_k: int
) -> tuple[str, BLASDesignMetadata]:
    return family._design(config, tile_k)


def _compiled_in(name: str, value: Any) -> Hashable:
    if name == "factors":
        return tuple([tensor._argument_spec() for tensor in value])
    return value._argument_spec() if hasattr(value, "_argument_spec") else value  # type: ignore[no-any-return]
