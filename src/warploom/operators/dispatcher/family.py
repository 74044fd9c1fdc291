"""`KernelOperator`: a family of kernels that the dispatcher can choose among, and run cheaply."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from ... import runtime
from ...cute.arguments import TensorArgument
from ...ir import Target
from ...runtime import DeviceProperties, plans, signature
from ..arch import TargetSm
from ..arguments import EpilogueArguments, RuntimeArguments
from ..arguments.base import Problem
from ..arguments.memory import check_memory
from ..artifact import CompiledArtifact
from ..base import MetadataFilter, Operator
from ..metadata import OperandsMetadata, OperatorMetadata
from ..status import Status
from ..utils.tensor import TensorWrapper
from ..workspace import AllocationRequirement, Workspace
from . import library
from .exporting import KernelArtifact, example_call
from .launching import PreparedCall, Variant, checked_call, simulate, variant_of


class KernelOperator(Operator):
    """One `config` of a kernel. Its class is the family of all the configs.

    A subclass sets `supported_args_type` and `designed_for_min_cc`, and defines `rank` and `build`.
    `can_implement` and `workspace_bytes` are optional. Once it is registered, `dispatch`,
    `autotune` and `get_operators` all find it.
    """

    def __init__(self, metadata: OperatorMetadata, config: Hashable) -> None:
        super().__init__(metadata)
        self.config = config

    @classmethod
    @abstractmethod
    def rank(cls, problem: Any, device: DeviceProperties) -> Iterable[Hashable]:
        """Return or yield configs for a problem, best first. A config is any hashable value."""

    @classmethod
    def can_implement(cls, problem: Any, config: Any) -> Status:
        """Return whether a config computes a problem correctly, and if not, why."""
        return Status.success()

    @classmethod
    @abstractmethod
    def build(cls, kind: Any, config: Any) -> Callable[..., Any]:
        """Return the `jit` function that launches a config, for the problems of one `kind`.

        Its parameters are the arguments' tensors and floats, by name. It is traced once, and
        serves every size.
        """

    @classmethod
    def workspace_bytes(cls, problem: Any, config: Any) -> int:
        """Return the scratch memory that the function needs, as a tensor of bytes `workspace`."""
        return 0

    # What the dispatcher asks. Only a family whose parameters are not its operands changes these.

    @classmethod
    def _ranked(cls, problem: Any, device: DeviceProperties) -> Iterator[Hashable]:
        return (x for x in cls.rank(problem, device) if cls.can_implement(problem, x))

    @classmethod
    def _kind(cls, args: Any, problem: Any) -> Hashable:
        """Return all that is compiled in, but for the config."""
        specs = [
            (name, x.compile_time_tensor._argument_spec()) for name, x in args.tensors().items()
        ]
        return problem.kind, tuple(specs), tuple(args._numbers())

    @classmethod
    def _entry_point(cls, kind: Any, config: Any) -> tuple[Callable[..., Any], dict[str, Any]]:
        """Return the `jit` function, and arguments to compile it with."""
        own, specs, numbers = kind
        examples = {_parameter(name): TensorArgument(spec) for name, spec in specs}
        return cls.build(own, config), examples | dict.fromkeys(map(_parameter, numbers), 0.0)

    @classmethod
    def _bind(cls, args: Any, kind: Any) -> tuple[dict[str, Any], dict[str, str]]:
        """Return the function's arguments, and the operand that each of a plan's comes from."""
        given = {name: x.compile_time_tensor for name, x in args.tensors().items()}
        given |= args._numbers()
        return {_parameter(name): x for name, x in given.items()}, {_parameter(x): x for x in given}

    @classmethod
    def _launch_options(
        cls, problem: Any, config: Any, device: DeviceProperties
    ) -> tuple[Hashable, dict[str, int], dict[str, int]]:
        """Return what is compiled in of a config, each workspace's bytes, and any integers."""
        size = cls.workspace_bytes(problem, config)
        return config, {"workspace": size} if size else {}, {}

    @classmethod
    def _equivalents(cls, problem: Any, config: Any, device: DeviceProperties) -> Iterable[Any]:
        """Return the configs that give the same bits as one, best first."""
        return ()

    @classmethod
    def _general_configs(cls, problem: Any, config: Any) -> Iterable[Any]:
        """Return a few configs whose kernels can stand in at any size of a problem's kind."""
        return ()

    @classmethod
    def _row_arguments(cls, kind: Any, problem: Any) -> Collection[str]:
        """Return the arguments whose first extent is M, if a config serves any M."""
        return ()

    @classmethod
    def _has_waiting_ctas(cls, problem: Any, config: Any) -> bool:
        """Whether CTAs of different clusters wait for each other, and so must all be resident."""
        return False

    @classmethod
    def _slowness(cls, problem: Any, config: Any, device: DeviceProperties) -> str | None:
        """Return the cause and the remedy, if a problem is far slower than it need be."""
        return None

    @classmethod
    def _has_types_of(cls, problem: Any) -> bool:
        """Whether the family is for operands of these types, on some GPU."""
        return True

    @classmethod
    def _refusal(cls, args: Any, problem: Any, device: DeviceProperties) -> Exception:
        """Return why no config computes a problem."""
        if cls.designed_for_min_cc > device.target.capability:
            return ValueError(f"it needs sm_{cls.designed_for_min_cc}")
        errors = (cls.can_implement(problem, x).error for x in cls.rank(problem, device))
        return next(filter(None, errors), ValueError("it ranks no config"))

    @classmethod
    def _member(cls, args: Any, problem: Any, config: Hashable) -> Self:
        targets, operands = [TargetSm(cls.designed_for_min_cc)], _OfType(cls.supported_args_type)
        return cls(OperatorMetadata(f"{cls.__name__}_{config}", cls, targets, operands), config)

    def _tuning_key(self, args: Any) -> str:
        """Return a text that is the same for problems on which the same operator is fastest."""
        types = [tensor.dtype for tensor in args.tensors().values()]
        return f"{type(args).__name__} {args.problem()} {types}"

    # The Operator API, in terms of all that.

    @classmethod
    def _generate_operators(
        cls,
        metadata_filter: MetadataFilter,
        epilogue_args: EpilogueArguments | None = None,
        target_sm: TargetSm | None = None,
        args: Any = None,
    ) -> list[Operator]:
        if args is None:
            return []
        problem = args.problem()
        members = [cls._member(args, problem, x) for x in cls._ranked(problem, device_of(args))]
        return [member for member in members if metadata_filter(member.metadata)]

    def _problem(self, args: Any) -> Problem:
        problem: Problem = args.problem()
        return problem

    def _supports(self, args: Any, target_sm: TargetSm | None = None) -> Status:
        return self.can_implement(self._problem(args), self.config)

    def _variant(self, args: RuntimeArguments) -> Variant:
        problem, device = self._problem(args), device_of(args)
        if self.designed_for_min_cc > device.target.capability:  # It is only compiled here.
            device = replace(device, ordinal=None, target=Target.best_for(self.designed_for_min_cc))
        return variant_of(type(self), self._kind(args, problem), problem, self.config, device)

    def _get_workspace_size(self, args: Any) -> AllocationRequirement:
        _, size = self._variant(args).workspace_starts
        if not size:
            return AllocationRequirement.empty()
        return AllocationRequirement(size, library.WORKSPACE_ALIGNMENT)

    def _compile(self, args: Any, target_sm: TargetSm | None = None) -> CompiledArtifact:
        kernel = self._variant(args).kernel._replace(target=Target.parse(f"sm_{target_sm}"))
        device = device_of(args)
        if device.ordinal is not None and kernel.target == device.target:
            library.loaded(kernel, device.ordinal)  # So that the first run waits for nothing.
        example = example_call(self, args, device)
        return KernelArtifact(library.compiled(kernel), self, target_sm, example)

    def _artifact_to_run(self, args: RuntimeArguments) -> CompiledArtifact:
        """The library has the code, and may not need to trace it."""
        return CompiledArtifact(None, self)

    def _stream_to_run_in(self, stream: Any) -> Any:
        return stream  # The launch finds the current one for less.

    def _run(
        self, args: Any, artifact: CompiledArtifact, stream: Any, workspace: Any = None
    ) -> None:
        scratch = None if workspace is None else Workspace(workspace).tensor
        if scratch is not None:
            check_memory(args.tensors() | {"workspace": scratch}, ["workspace"])
        operands = args.tensors() | args._numbers()
        values: list[Any] = []
        owners: list[Any] = []
        layouts = signature(operands.values(), values, owners)
        key = (
            type(self),
            self.metadata.operator_name,
            self.config,
            args._options(),
            *operands,
            layouts,
        )
        call = None if runtime.simulation() else plans.get(key)
        if call is None:
            call = self._prepared(args, scratch, list(operands))
            if call is None:
                return
            plans.put(key, call)
        handle = None if stream is None else runtime.stream_handle(stream)
        if scratch is not None:
            Workspace(scratch).check(call.workspace)
        call.launch(values, owners, handle, None if scratch is None else scratch.data_ptr)

    def _prepared(
        self, args: RuntimeArguments, scratch: TensorWrapper | None, names: list[str]
    ) -> PreparedCall | None:
        """Return the launch for a GPU. On the simulator, run, and return None."""
        args._check_real()
        problem, device = self._problem(args), device_of(args)
        self.metadata.supports(None, target_sm=str(device.target)).raise_on_error()
        if device.ordinal is None:
            if scratch is not None:
                Workspace(scratch).check(self._get_workspace_size(args))
            simulate(args, problem, device, type(self), self.config, scratch)
            return None
        checked = checked_call(args, problem, device, type(self), names)
        variant = checked.variant(self.config)
        loaded = library.loaded(variant.kernel, device.ordinal)
        return PreparedCall(checked, variant, loaded, len(names))


def _parameter(operand: str) -> str:
    return operand.replace(".", "_")


def device_of(args: RuntimeArguments) -> DeviceProperties:
    """Return the device that the arguments' data would run on."""
    return runtime.device_properties(runtime.choose_device(args.devices()))


@dataclass(frozen=True)
class _OfType(OperandsMetadata):
    """The operands of a family that leaves every other condition to `can_implement`."""

    args_type: type[RuntimeArguments]

    def supports(self, args: RuntimeArguments) -> Status:
        if isinstance(args, self.args_type):
            return Status.success()
        return Status.fail(f"it takes {self.args_type.__name__}, not {type(args).__name__}")
