"""What a mixture of experts does on either side of its GEMMs: `route` and `combine`."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from math import gcd
from typing import Any, NamedTuple

from ... import runtime
from ...frontend.numeric import Int32, Int64, Numeric
from ...kernels.routing import Combine, CombineConfig, Sort, SortConfig
from ...runtime import DeviceProperties
from ..arguments import DenseTensor, RuntimeArguments
from ..dispatcher.generic import DataclassCall
from ..dispatcher.shortcuts import repeat_or_run
from ..providers import CuTeDSLProvider
from ..typing import NumericLike
from ..utils.dtype import to_cutlass_type
from ..utils.tensor import TensorWrapper
from .memory_bound import BySpecs, Specs, spec_of, width_of

MAX_ENTRIES = 2**30


class Routing(NamedTuple):
    """A router's (token, slot)s sorted by expert, and within an expert by token and slot.

    The rows from `offsets[-1]` on are of no expert, and have the token -1 and the weight 0.
    """

    offsets: Any  # The end of each expert's rows.
    tokens: Any  # The token of each row.
    scales: Any  # The weight of each row, as a column of FP32.
    rows: Any  # The row of each (token, slot), or -1.


def route(expert_ids: Any, weights: Any, experts: int) -> Routing:
    """Sort `expert_ids`, (tokens, k), and the `weights` of that shape, without waiting for them.

    An id of -1 means no expert. Any other that is out of range fails an assertion on the device.
    """
    if len(expert_ids.shape) != 2 or experts < 1:
        raise ValueError(
            f"`expert_ids` must be (tokens, k), and choose among one expert at least, but has "
            f"shape {tuple(expert_ids.shape)} for {experts} experts"
        )
    tokens, k = expert_ids.shape
    allocate = runtime.framework_of(expert_ids).allocate
    sorted_ = (
        allocate(expert_ids, (experts,), "int32"),
        allocate(expert_ids, (tokens * k,), "int32"),
        allocate(expert_ids, (tokens * k, 1), "float32"),
    )
    return Routing(*sorted_, repeat_or_run(_ROUTE, (expert_ids, weights, *sorted_, None)))


def combine(x: Any, rows: Any, out_dtype: NumericLike = None) -> Any:
    """Return the sum over each token's slots of `x[rows[token, slot]]`, where -1 adds nothing.

    It is taken in FP32, in the order of the slots. By default the result has the type of `x`.
    """
    call = _COMBINE
    if out_dtype is not None:
        call = call._replace(constants=(("out_dtype", type, to_cutlass_type(out_dtype)),))
    return repeat_or_run(call, (x, rows, None))


def _check_floats(name: str, tensor: TensorWrapper) -> None:
    if not tensor.dtype.is_float or tensor.dtype.width < 8:
        raise TypeError(f"`{name}` must hold floats of a byte or more, not {tensor.dtype}")


class _RouteProblem(NamedTuple):
    kind: Specs
    m: int  # The (token, slot)s.
    experts: int


@dataclass
class RouteArguments(RuntimeArguments):
    """The operands of `route`. `out` is its `rows`."""

    expert_ids: Any
    weights: Any
    offsets: Any
    tokens: Any
    scales: Any
    out: Any

    def __post_init__(self) -> None:
        for name in _ROUTE.names:
            setattr(self, name, DenseTensor(getattr(self, name)))
        ids, weights = self.expert_ids.tensor, self.weights.tensor
        if ids.dtype not in (Int32, Int64):
            raise TypeError(f"`expert_ids` must hold Int32 or Int64, not {ids.dtype}")
        _check_floats("weights", weights)
        if weights.shape != ids.shape:
            raise ValueError(
                f"`weights` must have the shape of `expert_ids`, {ids.shape}, not {weights.shape}"
            )
        if ids.numel() > MAX_ENTRIES:
            raise ValueError(f"`expert_ids` may have {MAX_ENTRIES} elements, not {ids.numel()}")

    @classmethod
    def result_of(cls, **fields: TensorWrapper) -> tuple[tuple[int, ...], type[Numeric]]:
        return fields["expert_ids"].shape, Int32

    def outputs(self) -> dict[str, TensorWrapper]:
        return {name: x for name, x in self.tensors().items() if name in _ROUTE.names[2:]}

    def problem(self) -> _RouteProblem:
        specs = tuple([(name, spec_of(x)) for name, x in self.tensors().items()])
        return _RouteProblem(specs, self.out.tensor.numel(), self.offsets.shape[0])

    def _title(self) -> str:
        return f"the routing of {self.out.shape[0]} tokens"


class _CombineProblem(NamedTuple):
    kind: Specs
    m: int
    columns: int
    width: int
    k: int


@dataclass
class CombineArguments(RuntimeArguments):
    """The operands of `combine`."""

    x: Any
    rows: Any
    out: Any
    out_dtype: type[Numeric] | None = None

    def __post_init__(self) -> None:
        self.x, self.rows, self.out = map(DenseTensor, (self.x, self.rows, self.out))
        _check_floats("x", self.x.tensor)
        if self.rows.dtype is not Int32:
            raise TypeError(f"`rows` must hold Int32, not {self.rows.dtype}")

    @classmethod
    def result_of(cls, **fields: Any) -> tuple[tuple[int, ...], type[Numeric]]:
        x, rows = fields["x"], fields["rows"]
        if not len(x.shape) == len(rows.shape) == 2:
            raise ValueError(f"`x` and `rows` must be matrices, not {x.shape} and {rows.shape}")
        return (rows.shape[0], x.shape[1]), fields.get("out_dtype", x.dtype)

    def problem(self) -> _CombineProblem:
        x, rows, out = self.tensors().values()
        width = width_of(x)
        specs = spec_of(x, width), spec_of(rows), spec_of(out, gcd(width, width_of(out)))
        (tokens, k), kind = rows.shape, tuple(zip(_COMBINE.names, specs))
        return _CombineProblem(kind, tokens, x.shape[1], width, k)


_ROUTE = DataclassCall(
    RouteArguments, ("expert_ids", "weights", "offsets", "tokens", "scales", "out")
)
_COMBINE = DataclassCall(CombineArguments, ("x", "rows", "out"))


@CuTeDSLProvider.register
class RouteOperator(BySpecs):
    """The counting sort."""

    supported_args_type = RouteArguments

    @classmethod
    def rank(cls, problem: _RouteProblem, device: DeviceProperties) -> list[SortConfig]:
        config = SortConfig.fitting(problem.experts, device.shared_bytes)
        return [config] if config else []

    @classmethod
    def build(cls, kind: None, config: SortConfig) -> Sort:
        return Sort(config)

    @classmethod
    def _launch_options(
        cls, problem: _RouteProblem, config: SortConfig, device: DeviceProperties
    ) -> tuple[Hashable, dict[str, int], dict[str, int]]:
        ctas, turns = config.partition(problem.m)
        workspaces = {"workspace": ctas * problem.experts * Int32.bytes} if ctas > 1 else {}
        return config, workspaces, {"ctas": ctas, "turns": turns}

    @classmethod
    def _refusal(cls, args: Any, problem: _RouteProblem, device: DeviceProperties) -> Exception:
        return ValueError(f"the counts of {problem.experts} experts don't fit in shared memory")


@CuTeDSLProvider.register
class CombineOperator(BySpecs):
    """The sum of each token's rows."""

    supported_args_type = CombineArguments

    @classmethod
    def rank(cls, problem: _CombineProblem, device: DeviceProperties) -> list[CombineConfig]:
        return [CombineConfig.fitting(problem.columns, problem.width, problem.k)]

    @classmethod
    def build(cls, kind: None, config: CombineConfig) -> Combine:
        return Combine(config)
