"""The one product that a grouped GEMM's gradients need, and that is not itself a grouped GEMM."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..cute.arguments import TensorArgument
from ..frontend.numeric import Int32, Numeric
from ..kernels.gemm.problem import TensorKind
from ..kernels.gemm.sm80 import KGroupedGemm, Sm80Config, choose_config
from ..runtime import DeviceProperties
from .arguments import DenseTensor, RuntimeArguments
from .arguments.kinds import matrix_kind
from .dispatcher import KernelOperator, run
from .dispatcher.generic import DataclassCall
from .providers import CuTeDSLProvider
from .providers.cutedsl.gemm.passing import OFFSETS, as_argument, as_matrices, matrix_spec
from .utils.tensor import TensorWrapper

_Kinds = tuple[TensorKind, ...]
# The kernel's parameter for each operand, and its modes there. The inputs are passed transposed.
_MATRICES = {"a": ("a", "nm"), "b": ("b", "nm"), "out": ("c", "mn")}


def grouped_outer(a: Any, b: Any, offsets: Any) -> Any:
    """Return `a[start:end].T @ b[start:end]` for each group, given a (M, K) and b (M, N)."""
    return run(_CALL, (a, b, offsets, None))


class _Problem(NamedTuple):
    kind: _Kinds
    m: int
    n: int
    groups: int


@dataclass
class KGroupedArguments(RuntimeArguments):
    """`out[g] = a[start:end].T @ b[start:end]`, where `offsets` has the end of each group."""

    a: Any
    b: Any
    offsets: Any
    out: Any

    def __post_init__(self) -> None:
        self.a, self.b, self.offsets = map(DenseTensor, (self.a, self.b, self.offsets))
        self.out = DenseTensor(self.out)

    @classmethod
    def result_of(cls, **fields: TensorWrapper) -> tuple[tuple[int, ...], type[Numeric]]:
        a, b, offsets = fields["a"], fields["b"], fields["offsets"]
        if not len(a.shape) == len(b.shape) == 2 or a.shape[0] != b.shape[0]:
            raise ValueError(
                f"`a` and `b` must be matrices of one height, not {a.shape}, {b.shape}"
            )
        if offsets.dtype is not Int32 or len(offsets.shape) != 1:
            raise TypeError(f"`offsets` must be a vector of Int32, not {offsets}")
        return (offsets.shape[0], a.shape[1], b.shape[1]), a.dtype

    def problem(self) -> _Problem:
        groups, m, n = self.out.shape
        return _Problem(
            tuple([_kind_of(x.tensor) for x in (self.a, self.b, self.out)]), m, n, groups
        )


def _kind_of(tensor: TensorWrapper) -> TensorKind:
    """Each operand is stored by rows if it is aligned at all. The inputs are one matrix each."""
    kind = TensorKind.aligned(tensor.dtype, "n")
    if not matrix_kind(tensor, "out").satisfies(kind):
        kind = TensorKind.strided(tensor.dtype)
    return kind._replace(is_broadcast=len(tensor.shape) == 2)


_CALL = DataclassCall(KGroupedArguments, ("a", "b", "offsets", "out"))


@CuTeDSLProvider.register
class Sm80KGroupedOperator(KernelOperator):
    """The GEMM that is grouped along K."""

    supported_args_type = KGroupedArguments
    designed_for_min_cc = 80

    @classmethod
    def rank(cls, problem: _Problem, device: DeviceProperties) -> list[Sm80Config]:
        return [choose_config(problem.m, problem.n, problem.groups, device.sm_count)]

    @classmethod
    def build(cls, kind: _Kinds, config: Sm80Config) -> KGroupedGemm:
        return KGroupedGemm(config)

    @classmethod
    def _kind(cls, args: KGroupedArguments, problem: _Problem) -> _Kinds:
        return problem.kind

    @classmethod
    def _entry_point(
        cls, kind: _Kinds, config: Sm80Config
    ) -> tuple[Callable[..., Any], dict[str, Any]]:
        specs = {name: matrix_spec(x, modes) for x, (name, modes) in zip(kind, _MATRICES.values())}
        examples = {name: TensorArgument(x) for name, x in (specs | {"offsets": OFFSETS}).items()}
        return cls.build(kind, config), examples

    @classmethod
    def _bind(cls, args: KGroupedArguments, kind: _Kinds) -> tuple[dict[str, Any], dict[str, str]]:
        tensors = args.tensors()
        passed, sources = (
            {"offsets": as_argument(tensors["offsets"], OFFSETS)},
            {"offsets": "offsets"},
        )
        for own, (operand, (name, modes)) in zip(kind, _MATRICES.items()):
            matrices = as_matrices(tensors[operand], own, is_transposed=modes == "nm")
            passed[name], sources[name] = as_argument(matrices, matrix_spec(own, modes)), operand
        return passed, sources
