"""`evaluate`: runs a traced program that has no GEMM, such as an epilogue's derivative."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from math import gcd, prod
from typing import Any, NamedTuple

from ... import cute
from ...cute.arguments import TensorArgument
from ...frontend.hints import Constexpr
from ...frontend.numeric import Int32
from ...hw.warp import WARP_SIZE
from ...kernels.common.strip import MAX_WIDTH
from ...kernels.elementwise import Elementwise, ElementwiseConfig
from ...kernels.fusion import workspace_bytes
from ...kernels.fusion.program import BLOCK_COLUMNS
from ...kernels.gemm.problem import EpilogueKind
from ...runtime import DeviceProperties
from ..arguments import DenseTensor, EpilogueArguments, RuntimeArguments
from ..arguments.kinds import epilogue_kind, epilogue_plan
from ..arguments.memory import check_memory
from ..dispatcher import KernelOperator, run, shortcuts
from ..fusion.binding import is_number
from ..fusion.traced import TracedEpilogue
from ..providers import CuTeDSLProvider
from ..providers.cutedsl.gemm.passing import VECTOR, as_argument, fake_operands
from ..utils.tensor import TensorWrapper

_MAX_EXTENT = 2**31 - 2**12  # Coordinates have 32 bits, and a tile may reach past the edge.
_Constant: Any = Constexpr


def evaluate(
    traced: TracedEpilogue, shape: Sequence[int], operands: Mapping[str, Any], offsets: Any = None
) -> None:
    """Run a program that has no `accum` and no `D` over `shape`, (..., M, N).

    `operands` has its inputs, numbers and output tensors by name, as for a GEMM whose result has
    that shape. With `offsets`, the rows are in groups: those after the last are zero in the
    outputs, and take no part in reductions.
    """
    call, given = operation_of(traced, shape, operands, offsets)
    if len(given) == 1:  # A shortcut is found by the shapes of two operands.
        run(call, given)
    else:
        shortcuts.repeat_or_run(call, given)


def operation_of(
    traced: TracedEpilogue, shape: Sequence[int], operands: Mapping[str, Any], offsets: Any
) -> tuple[_Call, list[Any]]:
    """Return what `evaluate` gives the dispatcher: an operation, and its operands."""
    if missing := [name for name in traced.outputs if name not in operands]:
        raise ValueError(f"the program lacks a tensor for its output `{missing[0]}`")
    last = traced.outputs[-1]  # The dispatcher takes an output last, and arrays first.
    others = sorted(
        [name for name in operands if name != last], key=lambda x: is_number(operands[x])
    )
    given = [operands[name] for name in others]
    if offsets is not None:
        given.append(offsets)
    given.append(operands[last])
    call = _Call(traced, (*others, last), tuple(shape), offsets is not None)
    return call.without_rows(given), given


class _Call(NamedTuple):
    """All that a call says beside its operands. Any offsets come just before the last of those.

    If `rows_from` is the place of an operand, M is that one's first extent and is not in `shape`,
    so that calls which differ only in M are checked once.
    """

    traced: TracedEpilogue
    operand_names: tuple[str, ...]
    shape: tuple[int, ...]
    is_grouped: bool
    rows_from: int | None = None

    def without_rows(self, operands: Sequence[Any]) -> _Call:
        """Return the call that takes M from an operand, if one has it."""
        if len(self.shape) == 2 and self.shape[0] > 1:
            for at, operand in enumerate(operands):
                shape: Sequence[int] = getattr(operand, "shape", ())
                if len(shape) == 2 and shape[0] == self.shape[0] and self._has_rows(at, shape):
                    return _Call(
                        self.traced, self.operand_names, self.shape[1:], self.is_grouped, at
                    )
        return self

    @property
    def names(self) -> tuple[str, ...]:
        """What the checked arguments call each operand."""
        *others, last = [f"epilogue.{name}" for name in self.operand_names]
        return (*others, "offsets", last) if self.is_grouped else (*others, last)

    def arguments(self, operands: Sequence[Any]) -> tuple[ElementwiseArguments, Any]:
        """Return the checked arguments, and the last output."""
        given = dict(zip(self.names, operands))
        own = {name: given[f"epilogue.{name}"] for name in self.operand_names}
        rows = () if self.rows_from is None else (operands[self.rows_from].shape[0],)
        fused = EpilogueArguments.without_result(self.traced, own)
        return ElementwiseArguments(fused, (*rows, *self.shape), given.get("offsets")), operands[-1]

    def row_operands(self, shapes: Sequence[Sequence[int] | None]) -> list[int] | None:
        """Return the operands whose first extent is M, if nothing else changes with M."""
        if self.rows_from is None:
            return None
        places = [at for at, shape in enumerate(shapes) if shape and self._has_rows(at, shape)]
        is_simple = all(len(shapes[at] or ()) <= 2 for at in places)
        return places if is_simple and self.rows_from in places else None

    def _has_rows(self, at: int, shape: Sequence[int]) -> bool:
        """Whether an operand of a call on matrices has a value for each row."""
        last = len(self.operand_names) - 1
        if self.is_grouped and at == last:  # The offsets are there, and the last output follows.
            return False
        name = self.operand_names[min(at, last)]
        for output, dim in self.traced.reduced_modes:
            if output == name:
                return dim is not None and all(mode % 2 == 1 for mode in dim)
        return name in self.traced.outputs or (len(shape) > 1 and shape[-2] != 1)


class _Kind(NamedTuple):
    epilogue: EpilogueKind
    is_grouped: bool


class _Problem(NamedTuple):
    kind: _Kind
    m: int
    n: int
    batches: int
    groups: int


@dataclass
class ElementwiseArguments(RuntimeArguments):
    """The operands of `evaluate`. They are checked when it is made."""

    epilogue: EpilogueArguments
    shape: tuple[int, ...]
    offsets: Any = None

    def __post_init__(self) -> None:
        program, shape, groups = self.epilogue.traced.program, self.shape, None
        if program.reads_accumulator or program.has_result:
            raise ValueError("a program that runs with no GEMM can have no `accum` and no `D`")
        if len(shape) < 2 or not all(0 <= x <= _MAX_EXTENT for x in (*shape, prod(shape[:-2]))):
            raise ValueError(f"`shape` must be (..., M, N), each up to {_MAX_EXTENT}, not {shape}")
        if self.offsets is not None:
            self.offsets = DenseTensor(self.offsets)
            offsets = self.offsets.tensor
            if offsets.dtype is not Int32 or len(offsets.shape) != 1 or not offsets.numel():
                raise TypeError(f"`offsets` must have an Int32 for each group, not be {offsets}")
            if prod(shape[:-2]) != 1:
                raise ValueError(f"groups divide the rows of one matrix, but `shape` is {shape}")
            groups = offsets.shape[0]
        tensors, outputs = self.tensors(), self.outputs()
        apart = {"offsets", *[f"epilogue.{name}" for name in program.unreplaceable_inputs]}
        check_memory(tensors, outputs, tensors.keys() - outputs.keys() - apart)
        self.bound, self.groups = self.epilogue.bind(shape, groups=groups), groups

    def tensors(self) -> dict[str, TensorWrapper]:
        arrays = self.epilogue.inputs | self.epilogue.outputs
        return super().tensors() | {f"epilogue.{x}": TensorWrapper(y) for x, y in arrays.items()}

    def outputs(self) -> dict[str, TensorWrapper]:
        return {f"epilogue.{name}": TensorWrapper(x) for name, x in self.epilogue.outputs.items()}

    def problem(self) -> _Problem:
        *batch, m, n = self.shape
        kind = _Kind(epilogue_kind(self.bound.plan), self.offsets is not None)
        return _Problem(kind, m, n, prod(batch), self.groups or 0)

    def _numbers(self) -> dict[str, int | float]:
        return {f"epilogue.{name}": x for name, x in self.epilogue.operands.items() if is_number(x)}


@cute.jit
def launch_elementwise(
    config: _Constant,
    plan: _Constant,
    fused: Any,
    m: Int32,
    n: Int32,
    batches: Int32,
    cta_rows: Int32,
    offsets: Any = None,
    workspace: Any = None,
) -> None:
    """The host function of `ElementwiseOperator`."""
    operands = plan.by_name(fused)
    shape = m, cute.assume(n, plan.column_divisor), batches
    Elementwise(config, plan.program, operands, shape, cta_rows, workspace, offsets).launch()


@CuTeDSLProvider.register
class ElementwiseOperator(KernelOperator):
    """The one kernel of `evaluate`, for every architecture."""

    supported_args_type = ElementwiseArguments
    designed_for_min_cc = 80

    @classmethod
    def rank(cls, problem: _Problem, device: DeviceProperties) -> list[ElementwiseConfig]:
        # A thread takes as many columns as the best aligned of the large operands moves at once.
        program, operands, _ = problem.kind.epilogue
        scales = program.scale_outputs
        tensors = [x for name, x in operands if x and x.strides[1] == 1 and name not in scales]
        large = [x for x in tensors if x.strides[0] != 0] or tensors
        width = gcd(max([x.vector for x in large], default=1), MAX_WIDTH)
        if scales:  # A warp must have a whole block.
            width = max(width, BLOCK_COLUMNS // WARP_SIZE)
        return [ElementwiseConfig.fitting(problem.n, width)]

    @classmethod
    def build(cls, kind: _Kind, config: ElementwiseConfig) -> Callable[..., Any]:
        return launch_elementwise

    @classmethod
    def _kind(cls, args: ElementwiseArguments, problem: _Problem) -> _Kind:
        return problem.kind

    @classmethod
    def _entry_point(
        cls, kind: _Kind, config: ElementwiseConfig
    ) -> tuple[Callable[..., Any], dict[str, Any]]:
        plan = epilogue_plan(kind.epilogue)
        examples = {"config": config, "plan": plan, "fused": fake_operands(plan)}
        if kind.is_grouped:
            examples["offsets"] = TensorArgument(VECTOR)
        return cls.build(kind, config), examples

    @classmethod
    def _bind(
        cls, args: ElementwiseArguments, kind: _Kind
    ) -> tuple[dict[str, Any], dict[str, str]]:
        passed: dict[str, Any] = {"fused": args.bound.arguments}
        names = [name for name, _ in args.bound.plan.operands]
        sources = {f"fused[{at}]": f"epilogue.{name}" for at, name in enumerate(names)}
        if kind.is_grouped:
            passed["offsets"] = as_argument(args.offsets.tensor, VECTOR)
            sources["offsets"] = "offsets"
        return passed, sources

    @classmethod
    def _launch_options(
        cls, problem: _Problem, config: ElementwiseConfig, device: DeviceProperties
    ) -> tuple[Hashable, dict[str, int], dict[str, int]]:
        (epilogue, is_grouped), m, n, batches, groups = problem
        program, shape = epilogue.program, (m, n, batches)
        cta_rows, workspaces = config.cta_rows(program, shape, is_grouped), {}
        if program.reduces:
            slot = cta_rows, config.tile[1]
            workspaces["workspace"] = max(workspace_bytes(program, shape, groups, slot), 1)
        return config, workspaces, {"m": m, "n": n, "batches": batches, "cta_rows": cta_rows}
