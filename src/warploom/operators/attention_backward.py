"""The gradients of attention: their call, their arguments and Hopper's operator."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..cute.arguments import TensorArgument
from ..cute.passing import TensorSpec
from ..errors import hiding_library_frames
from ..frontend.numeric import Float32, Int32
from ..ir import SM_90A
from ..kernels.attention.backward import (
    BackwardConfig,
    Sm90AttentionBackward,
    backward_configs,
    workspace_bytes,
)
from ..kernels.attention.problem import AttentionKind, AttentionProblem, Window
from ..runtime import DeviceProperties
from .allocation import new_array
from .arguments import DenseTensor, RuntimeArguments
from .arguments.attention import attention_problem, check_tensor, lse_shape, scale_of, window_of
from .arguments.score_functions import TracedFunctions, trace_functions, with_functions
from .dispatcher import KernelOperator, dispatch
from .providers import CuTeDSLProvider
from .providers.cutedsl.attention import (
    Sm90AttentionOperator,
    bind_scores,
    heads_constraints,
    heads_spec,
    score_examples,
    strided_spec,
    with_tma_strides,
)
from .providers.cutedsl.gemm.passing import as_argument
from .status import Status
from .typing import NumericLike
from .utils.tensor import TensorWrapper

_LIKE_Q, _LIKE_K = ("q", "result", "d_out", "out"), ("k", "v", "dk", "dv")
_LIKE_LSE, _OFFSETS = ("lse", "d_lse"), ("q_offsets", "k_offsets")
_OPERAND = "operands."  # So that a function's operand may have the name of a field.


@hiding_library_frames
def attention_backward(
    q: Any,
    k: Any,
    v: Any,
    out: Any,
    lse: Any,
    d_out: Any,
    d_lse: Any = None,
    *,
    causal: bool = False,
    window: Sequence[int | None] | None = None,
    scale: float | None = None,
    q_offsets: Any = None,
    k_offsets: Any = None,
    deterministic: bool = False,
    score: Callable[..., Any] | TracedFunctions | None = None,
    mask: Callable[..., Any] | None = None,
    operands: Mapping[str, Any] | None = None,
) -> tuple[Any, Any, Any]:
    """Return the gradients of `q`, `k` and `v`, given those of `out` and, optionally, of `lse`.

    `out` and `lse` are what `attention` returned with the same options. The last bits of dQ may
    change from run to run, unless it is `deterministic`; those of dK and dV never do. The
    `operands` of `score` and `mask` get no gradients.
    """
    traced, read = trace_functions(score, mask, operands or {}, with_slope=True)
    keys = TensorWrapper(k)
    dk, dv = (new_array(k, keys.shape, keys.dtype, name) for name in ("dk", "dv"))
    tensors = {"q": q, "k": k, "v": v, "result": out, "d_out": d_out, "lse": lse, "d_lse": d_lse}
    tensors |= {"q_offsets": q_offsets, "k_offsets": k_offsets, "dk": dk, "dv": dv}
    dq = dispatch(
        AttentionBackwardArguments,
        **tensors,
        scale=scale_of(scale, q.shape),
        window=window_of(causal, window),
        is_deterministic=bool(deterministic),
        functions=traced,
        **{_OPERAND + name: x for name, x in read.items()},
    )
    return dq, dk, dv


@dataclass(init=False)
class AttentionBackwardArguments(RuntimeArguments):
    """The operands of `attention_backward`. `result` is that of the forward pass, and `out` dQ."""

    q: DenseTensor
    k: DenseTensor
    v: DenseTensor
    result: DenseTensor
    d_out: DenseTensor
    lse: DenseTensor
    dk: DenseTensor
    dv: DenseTensor
    out: DenseTensor
    d_lse: DenseTensor | None
    q_offsets: DenseTensor | None
    k_offsets: DenseTensor | None
    scale: float
    is_deterministic: bool
    operands: dict[str, TensorWrapper | float]

    def __init__(
        self,
        *,
        scale: float,
        window: Window,
        is_deterministic: bool,
        functions: TracedFunctions,
        **arrays: Any,
    ) -> None:
        self.scale, self.is_deterministic = scale, is_deterministic
        for name in (*_LIKE_Q, *_LIKE_K, *_LIKE_LSE, *_OFFSETS):
            array = arrays.pop(name, None)
            is_left_out = array is None and name in ("d_lse", *_OFFSETS)
            setattr(self, name, None if is_left_out else DenseTensor(array))
        q, k = self.q, self.k
        problem = attention_problem(q, k, self.v, window, self.q_offsets, self.k_offsets)
        given = {name.removeprefix(_OPERAND): x for name, x in arrays.items()}
        scores = (*lse_shape(q.shape), problem.keys)
        self._problem, self.operands = with_functions(problem, scores, functions, given)
        kinds = (_LIKE_Q, q.shape, q.dtype), (_LIKE_K, k.shape, q.dtype)
        for names, shape, dtype in (*kinds, (_LIKE_LSE, lse_shape(q.shape), Float32)):
            for name in names:
                if (tensor := getattr(self, name)) is not None:
                    check_tensor(_as_called(name), tensor, shape, dtype)

    @classmethod
    def result_of(cls, **fields: Any) -> tuple[Sequence[int], NumericLike]:
        return fields["q"].shape, fields["q"].dtype

    def outputs(self) -> dict[str, TensorWrapper]:
        return {name: x for name, x in self.tensors().items() if name in ("dk", "dv", "out")}

    def problem(self) -> AttentionProblem:  # type: ignore[override]
        return self._problem

    def tensors(self) -> dict[str, TensorWrapper]:
        return super().tensors() | self._operands_of(TensorWrapper)

    def _numbers(self) -> dict[str, int | float]:
        return super()._numbers() | self._operands_of(float)

    def _operands_of(self, cls: type) -> dict[str, Any]:
        return {_OPERAND + name: x for name, x in self.operands.items() if isinstance(x, cls)}

    def _options(self) -> tuple[Any, ...]:
        return *super()._options(), self.is_deterministic

    def _title(self) -> str:
        return f"the gradients of attention of {self.q.dtype} {self.q.shape} and {self.k.shape}"


def _as_called(name: str) -> str:
    """Return what `attention_backward` calls an operand."""
    return {"result": "out", "out": "dq"}.get(name, name)


class _BackwardKind(NamedTuple):
    attention: AttentionKind
    has_d_lse: bool
    is_deterministic: bool

    def specs(self) -> dict[str, TensorSpec]:
        heads = heads_spec(self.attention)
        specs = dict.fromkeys((*_LIKE_Q, *_LIKE_K), heads)
        statistics = _LIKE_LSE if self.has_d_lse else ("lse",)
        specs |= dict.fromkeys(statistics, strided_spec(Float32, len(heads.shape) - 1))
        if self.attention.is_packed:
            specs |= dict.fromkeys(_OFFSETS, strided_spec(Int32, 1))
        return specs


@CuTeDSLProvider.register
class Sm90AttentionBackwardOperator(KernelOperator):
    """The backward pass, for whatever `Sm90AttentionOperator` computes."""

    supported_args_type = AttentionBackwardArguments
    designed_for_min_cc = 90

    @classmethod
    def rank(cls, problem: AttentionProblem, device: DeviceProperties) -> Iterator[BackwardConfig]:
        if device.target == SM_90A:
            yield from backward_configs(problem.kind)

    @classmethod
    def can_implement(cls, problem: AttentionProblem, config: BackwardConfig) -> Status:
        return Sm90AttentionOperator.can_implement(problem, None)

    @classmethod
    def build(cls, kind: _BackwardKind, config: BackwardConfig) -> Callable[..., None]:
        return Sm90AttentionBackward(config, kind.attention, kind.is_deterministic)

    @classmethod
    def workspace_bytes(cls, problem: AttentionProblem, config: BackwardConfig) -> int:
        return workspace_bytes(problem, config)

    @classmethod
    def _refusal(cls, args: Any, problem: Any, device: DeviceProperties) -> Exception:
        return Sm90AttentionOperator._refusal(args, problem, device)

    @classmethod
    def _kind(cls, args: AttentionBackwardArguments, problem: AttentionProblem) -> _BackwardKind:
        for name in (*_LIKE_Q, *_LIKE_K):
            if not (status := heads_constraints(problem.kind).supports(getattr(args, name))):
                status.about(f"`{_as_called(name)}`").raise_on_error()
        return _BackwardKind(problem.kind, args.d_lse is not None, args.is_deterministic)

    @classmethod
    def _entry_point(
        cls, kind: _BackwardKind, config: BackwardConfig
    ) -> tuple[Callable[..., Any], dict[str, Any]]:
        examples = {name: TensorArgument(spec) for name, spec in kind.specs().items()}
        return cls.build(kind, config), examples | score_examples(kind.attention)

    @classmethod
    def _bind(
        cls, args: AttentionBackwardArguments, kind: _BackwardKind
    ) -> tuple[dict[str, Any], dict[str, str]]:
        tensors = args.tensors()
        arguments, sources = bind_scores(kind.attention, args.scale, args.operands, _OPERAND)
        for name, spec in kind.specs().items():
            tensor, sources[name] = tensors[name], name
            if name in ("q", "d_out") and tensor.numel() == 0:  # A tensor map needs an address.
                tensor, sources[name] = tensors["k"].laid_out(tensor.shape, tensor.stride), "k"
            if name in (*_LIKE_Q, *_LIKE_K):
                tensor = with_tma_strides(tensor)
            arguments[name] = as_argument(tensor, spec)
        return arguments, sources
