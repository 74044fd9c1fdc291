"""Shows the configs of an architecture's GEMM as operators, to the dispatcher and to users."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import replace
from functools import cache, lru_cache
from itertools import chain
from typing import Any, ClassVar, Self

from ..... import ir
from .....frontend.numeric import Float16
from .....kernels.common.tensors import tile_k_of
from .....kernels.gemm.architecture import Architecture, KernelConfig
from .....kernels.gemm.problem import EpilogueKind, GemmKind, GemmProblem
from .....kernels.gemm.sm80.heuristic import SM80, suits_gemv
from .....kernels.gemm.spaces import KindSpace, with_layouts
from .....runtime import DeviceProperties
from ....arch import TargetSm
from ....arguments import (
    ConvolutionArguments,
    EpilogueArguments,
    MaskedGemmArguments,
    ProductArguments,
    RuntimeArguments,
)
from ....base import MetadataFilter, Operator
from ....dispatcher.family import KernelOperator, device_of
from ....metadata import BLASDesignMetadata, EpilogueMetadata, OperatorMetadata
from ....status import Status
from ..operator import CuteDslOperator
from .operands import no_nearest_error, operands_metadata, operands_name
from .passing import fake_arguments, kernel_arguments, launch_gemm
from .slowness import unfolded_rows


class GemmOperator(KernelOperator, CuteDslOperator):
    """One `config` of a GEMM's kernel, for one kind of operands and of epilogue."""

    architecture: ClassVar[Architecture[Any]]
    _space: ClassVar[KindSpace]
    _own_target: ClassVar[ir.Target]  # What it is ranked for, on a device that can't run it.

    def __init__(self, metadata: OperatorMetadata, config: KernelConfig, layouts: GemmKind) -> None:
        super().__init__(metadata, config)
        self._layouts = layouts

    @classmethod
    def rank(cls, problem: GemmProblem, device: DeviceProperties) -> Iterator[KernelConfig]:
        """Yield the configs that compute a problem on a device, best first."""
        if _runs(cls, problem.kind, device.target):
            yield from cls._suitable(problem, device)

    @classmethod
    def _suitable(cls, problem: GemmProblem, device: DeviceProperties) -> Iterable[KernelConfig]:
        """Later architectures come first, so they leave a vector to the GEMV of sm_80's."""
        if cls.architecture is not SM80 and suits_gemv(problem):
            return ()
        return cls.architecture.rank(problem, device)

    @classmethod
    def can_implement(cls, problem: GemmProblem, config: KernelConfig) -> Status:
        """Return whether a config computes a problem, and if not, why."""
        refusal = cls.architecture.can_implement(problem, config)
        return Status.fail(refusal) if refusal else Status.success()

    @classmethod
    def build(cls, kind: GemmKind, config: KernelConfig) -> Callable[..., None]:
        """Return the object whose `jit` call launches a config."""
        return cls.architecture.build(config)

    @classmethod
    def workspace_bytes(cls, problem: GemmProblem, config: KernelConfig) -> int:
        """Return the workspace of split-K. An epilogue's reductions have another."""
        return cls.architecture.workspace_bytes(problem, config)

    @classmethod
    def _ranked(cls, problem: GemmProblem, device: DeviceProperties) -> Iterator[KernelConfig]:
        return cls.rank(problem, device)  # It has only those that can implement the problem.

    @classmethod
    def _kind(cls, args: ProductArguments, problem: GemmProblem) -> GemmKind:
        kind = cls._space.nearest(problem.kind)
        if kind is None:
            raise no_nearest_error(cls._space, problem.kind, args.result_name)
        return kind

    @classmethod
    def _entry_point(
        cls, kind: GemmKind, config: KernelConfig | None
    ) -> tuple[Callable[..., Any], dict[str, Any]]:
        examples = {"gemm": config and cls.build(kind, config), **fake_arguments(kind)}
        if kind.epilogue is not None:
            examples["slot_columns"] = cls.architecture.slot_columns(kind, config)
        return launch_gemm, examples

    @classmethod
    def _bind(cls, args: ProductArguments, kind: GemmKind) -> tuple[dict[str, Any], dict[str, str]]:
        return kernel_arguments(args, kind)

    @classmethod
    def _launch_options(
        cls, problem: GemmProblem, config: KernelConfig, device: DeviceProperties
    ) -> tuple[KernelConfig | None, dict[str, int], dict[str, int]]:
        architecture, epilogue, workspaces = cls.architecture, problem.kind.epilogue, {}
        if architecture.needs_workspace(config) and not problem.is_empty:
            workspaces["workspace"] = architecture.workspace_bytes(problem, config)
        if epilogue is not None and epilogue.program.reduces:
            slot_columns = architecture.slot_columns(problem.kind, config)
            workspaces["partials"] = max(problem.epilogue_workspace_bytes(slot_columns), 1)
        if problem.is_empty:
            return None, workspaces, {}
        compiled, integers = architecture.compiled_part(config)
        clusters = architecture.max_clusters(problem, config, device)
        if (placement := architecture.placement(config, device)) is not None:
            integers = {**integers, "placement": placement}
        return compiled, workspaces, {"max_clusters": clusters, **integers}

    @classmethod
    def _equivalents(
        cls, problem: GemmProblem, config: KernelConfig, device: DeviceProperties
    ) -> list[KernelConfig]:
        general = [
            x for x in cls._general_configs(problem, config) if cls.can_implement(problem, x)
        ]
        order_of = cls.architecture.summation_order
        order = order_of(problem.kind, config)
        configs = chain(cls.rank(problem, device), general)
        return [other for other in configs if order_of(problem.kind, other) == order]

    @classmethod
    def _general_configs(cls, problem: GemmProblem, config: KernelConfig) -> Iterable[KernelConfig]:
        return () if problem.is_empty else cls.architecture.general_configs(problem, config)

    @classmethod
    def _row_arguments(cls, kind: GemmKind, problem: GemmProblem) -> list[str]:
        is_plain = kind.form in ("dense", "grouped") and not kind.is_gathered and kind.has_result
        if not is_plain or problem.batch > 1 or min(problem.m, problem.n) < 2:
            return []
        scale = kind.a_scale
        if scale and scale.zero_points:
            return []
        has_row_scales = scale is not None and scale.block[0] is not None
        if scale and has_row_scales and (scale.block[0] != 1 or scale.is_swizzled):
            return []
        operands = kind.epilogue.operands if kind.epilogue else ()
        fused = [f"fused[{at}]" for at in range(len(operands))]
        return ["a", "c", *fused, *(["factors[0]"] if has_row_scales else [])]

    @classmethod
    def _has_waiting_ctas(cls, problem: GemmProblem, config: KernelConfig) -> bool:
        return cls.architecture.summation_order(problem.kind, config).stream_k is not None

    @classmethod
    def _slowness(cls, problem: GemmProblem, config: Any, device: DeviceProperties) -> str | None:
        text = unfolded_rows(problem, device) or cls._slow_inputs(problem, config, device)
        return text and f"this {problem.m}x{problem.n}x{problem.k} GEMM {text}."

    @classmethod
    def _slow_inputs(
        cls, problem: GemmProblem, config: Any, device: DeviceProperties
    ) -> str | None:
        """The part of `_slowness` for a family that takes what others can't load."""
        return None

    @classmethod
    def _has_types_of(cls, problem: GemmProblem) -> bool:
        return cls._space.nearest(problem.kind) is not None

    @classmethod
    def _refusal(
        cls, args: ProductArguments, problem: GemmProblem, device: DeviceProperties
    ) -> Exception:
        """Return the reason for which the nearest member does not support some arguments."""
        if (kind := cls._space.nearest(problem.kind)) is None:
            return no_nearest_error(cls._space, problem.kind, args.result_name)
        if error := operands_metadata(kind).supports(args).error:
            return error
        every = cls.members(kind, cls.architecture.configs(kind), args.epilogue)
        nearest = next(chain(cls._candidates(args), every), None)
        error = None if nearest is None else nearest.supports(args, str(device.target)).error
        if not error and kind.block_columns and not cls.architecture.runs_on(kind, device.target):
            return ValueError(f"block_quantize needs sm_89, and the target is {device.target}")
        return error or ValueError("none of its tiles suits the sizes")

    @classmethod
    def _member(cls, args: ProductArguments, problem: GemmProblem, config: Any) -> Self:
        return next(cls.members(cls._kind(args, problem), [config], args.epilogue))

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
        tile_k = tile_k_of(kind.mma_dtype)
        targets: list[TargetSm] = []
        for config in configs:
            name, design = _design(cls, config, tile_k)
            targets = list(targets or TargetSm.get_supported_targets(design, operands))
            metadata = OperatorMetadata(
                prefix + name + suffix, cls, targets, operands, design, epilogue
            )
            yield cls(metadata, config, kind)

    @classmethod
    def _candidates(cls, args: ProductArguments) -> Iterator[Self]:
        try:
            problem = args.problem()
        except TypeError:  # An operand is of a class that only other operators know.
            return
        if (kind := cls._space.specialize(problem.kind)) is not None:
            device = device_of(args)
            if not cls.architecture.runs_on(kind, device.target):
                device = replace(device, ordinal=None, target=cls._own_target)
            yield from cls.members(kind, cls._suitable(problem, device), args.epilogue)

    @classmethod
    def serves(cls, target: TargetSm) -> bool:
        """Whether the family's plainest member can be compiled for a target."""
        return target.supports_operators_from(next(cls._every(None)).metadata.supported_targets)

    @classmethod
    def _generate_operators(
        cls,
        metadata_filter: MetadataFilter,
        epilogue_args: EpilogueArguments | None = None,
        target_sm: TargetSm | None = None,
        args: ProductArguments | None = None,
    ) -> list[Operator]:
        if args is None and target_sm is not None and not cls.serves(target_sm):
            return []
        members = cls._every(epilogue_args) if args is None else cls._candidates(args)
        return [member for member in members if metadata_filter(member.metadata)]

    @classmethod
    def _every(cls, epilogue_args: EpilogueArguments | None) -> Iterator[Self]:
        epilogue = None if epilogue_args is None else EpilogueKind(epilogue_args.traced.program)
        for kind in cls._space.kinds():
            configs = cls.architecture.configs(kind._replace(epilogue=epilogue))
            yield from cls.members(kind, configs, epilogue_args)

    def _problem(self, args: ProductArguments) -> GemmProblem:
        """An operator compiles in its own layouts, even if the arguments' allow more."""
        problem = args.problem()
        return problem._replace(kind=with_layouts(problem.kind, self._layouts))

    def supports(self, args: RuntimeArguments, target_sm: TargetSm | str | None = None) -> Status:
        """Return whether the operator computes these arguments, and if not, why.

        An FP32 accumulator serves where an FP16 one is asked for.
        """
        if isinstance(args, ProductArguments) and args.accumulator_type is Float16:
            args = copy(args)
            args.accumulator_type = args._shipped_accumulator
        return super().supports(args, target_sm)

    def _supports(self, args: ProductArguments, target_sm: TargetSm | None = None) -> Status:
        if error := super()._supports(args, target_sm).error:
            return Status.fail(f"{error}, but the GEMM is {args.sizes}")
        return Status.success()

    def _tuning_key(self, args: ProductArguments) -> str:
        epilogue = self.metadata.epilogue
        parts = [
            args.sizes,
            operands_name(self._layouts),
            *([args.A.shape, args.B.shape] if len(args.A.shape) + len(args.B.shape) > 4 else []),
            args.convolution if isinstance(args, ConvolutionArguments) else None,
            args.expected_m if isinstance(args, MaskedGemmArguments) else None,
            epilogue and epilogue.name,
            args.performance,
        ]
        return " ".join(str(part) for part in parts if part)


@lru_cache(maxsize=1024)
def _runs(family: type[GemmOperator], kind: GemmKind, target: ir.Target) -> bool:
    return family._space.specialize(kind) is not None and family.architecture.runs_on(kind, target)


@cache
def _design(
    family: type[GemmOperator], config: KernelConfig, tile_k: int
) -> tuple[str, BLASDesignMetadata]:
    return family._design(config, tile_k)
