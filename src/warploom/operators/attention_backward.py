"""The gradients of attention: their call, their arguments and Hopper's operator."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..cute.arguments import TensorArgument
from ..cute.passing import TensorSpec
from ..frontend.numeric import Float32, Int32
from ..ir import SM_90A
from ..kernels.attention.backward import (
    BackwardConfig,
    BackwardKind,
    Sm90AttentionBackward,
    backward_configs,
    lists_bytes,
    partials_bytes,
    workspace_bytes,
)
from ..kernels.attention.problem import INDICES, AttentionProblem, Window
from ..kernels.fusion.program import ACCUM
from ..locations import hiding_library_frames
from ..runtime import DeviceProperties
from .allocation import new_array
from .arguments import DenseTensor, RuntimeArguments
from .arguments.attention import attention_problem, check_tensor, lse_shape, scale_of, window_of
from .arguments.score_functions import (
    TracedFunctions,
    operand_of,
    over_scores,
    trace_functions,
    with_functions,
)
from .dispatcher import KernelOperator, dispatch
from .providers import CuTeDSLProvider
from .providers.cutedsl.attention import (
    Sm90AttentionOperator,
    bind_scores,
    heads_constraints,
    heads_spec,
    operand_spec,
    score_examples,
    strided_spec,
    with_tma_strides,
)
from .providers.cutedsl.gemm.passing import as_argument
from .status import Status
from .typing import NumericLike
from .utils.tensor import TensorWrapper

_LIKE_Q, _LIKE_K = ("q", "result", "d_out", "out"), ("k", "v", "dk", "dv")
_OFFSETS = "q_offsets", "k_offsets"
#: These go before the name of a function's operand, which may then be that of a field.
OPERAND, GRADIENT = "operands.", "gradients."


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
    d_operands: Mapping[str, Any] | None = None,
) -> tuple[Any, Any, Any]:
    """Return the gradients of `q`, `k` and `v`, given those of `out` and, optionally, of `lse`.

    `out` and `lse` are what `attention` wrote with the same options. With a score function, `lse`
    is the form that has the residual too. The last bits of dQ may change from run to run, unless
    it is `deterministic`; those of dK and dV never do.

    The gradients of the score function's `operands` are added to the FP32 tensors of the same
    names in `d_operands`. These broadcast to the scores, and get the sum over each mode that they
    lack. If the call is `deterministic`, they may lack only the queries.
    """
    traced, read = trace_functions(score, mask, operands or {})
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
        **{OPERAND + name: x for name, x in read.items()},
        **{GRADIENT + name: x for name, x in (d_operands or {}).items()},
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
    gradients: dict[str, TensorWrapper]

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
        for name in (*_LIKE_Q, *_LIKE_K, "lse", "d_lse", *_OFFSETS):
            array = arrays.pop(name, None)
            is_left_out = array is None and name in ("d_lse", *_OFFSETS)
            setattr(self, name, None if is_left_out else DenseTensor(array))
        q, k = self.q, self.k
        problem = attention_problem(q, k, self.v, window, self.q_offsets, self.k_offsets)
        given, wanted = (
            {name.removeprefix(kind): x for name, x in arrays.items() if name.startswith(kind)}
            for kind in (OPERAND, GRADIENT)
        )
        scores, names = (*lse_shape(q.shape), problem.keys), (ACCUM, *wanted)
        self._problem, self.operands = with_functions(problem, scores, functions, given, names)
        self.gradients = {name: self._gradient(name, x, scores) for name, x in wanted.items()}
        for names, like in ((_LIKE_Q, q), (_LIKE_K, k)):
            for name in names:
                check_tensor(_as_called(name), getattr(self, name), like.shape, q.dtype)
        saved = lse_shape(q.shape, has_residual=functions.score is not None)
        if functions.score is not None and self.lse.shape != saved:
            raise ValueError(
                "the gradients of a score function need the log-sum-exp with its residual, which "
                f"attention writes to an `lse` of the shape {saved}, but this has {self.lse.shape}"
            )
        check_tensor("lse", self.lse, saved, Float32)
        if self.d_lse is not None:
            check_tensor("d_lse", self.d_lse, lse_shape(q.shape), Float32)

    def _gradient(self, name: str, array: Any, scores: tuple[int, ...]) -> TensorWrapper:
        if name not in self.operands:
            raise ValueError(f"`d_operands` has `{name}`, which is not an operand that is read")
        tensor = over_scores(f"d_operands[{name!r}]", TensorWrapper(array), scores)
        if tensor.dtype is not Float32:
            raise TypeError(f"the gradient of `{name}` must hold Float32, not {tensor.dtype}")
        extents = zip(INDICES, tensor.shape, (1, *scores)[-len(INDICES) :])
        if self.is_deterministic and any(x < n and mode != "query" for mode, x, n in extents):
            raise ValueError(
                f"a deterministic gradient of `{name}` must have the batch, heads and keys of the "
                f"scores, {scores}, but its shape is {tuple(array.shape)}"
            )
        return tensor

    @classmethod
    def result_of(cls, **fields: Any) -> tuple[Sequence[int], NumericLike]:
        return fields["q"].shape, fields["q"].dtype

    def outputs(self) -> dict[str, TensorWrapper]:
        written = "dk", "dv", "out", *[GRADIENT + name for name in self.gradients]
        return {name: x for name, x in self.tensors().items() if name in written}

    def problem(self) -> AttentionProblem:  # type: ignore[override]
        return self._problem

    def tensors(self) -> dict[str, TensorWrapper]:
        gradients = {GRADIENT + name: x for name, x in self.gradients.items()}
        return super().tensors() | self._operands_of(TensorWrapper) | gradients

    def _numbers(self) -> dict[str, int | float]:
        return super()._numbers() | self._operands_of(float)

    def _operands_of(self, cls: type) -> dict[str, Any]:
        return {OPERAND + name: x for name, x in self.operands.items() if isinstance(x, cls)}

    def _options(self) -> tuple[Any, ...]:
        return *super()._options(), self.is_deterministic

    def _title(self) -> str:
        return f"the gradients of attention of {self.q.dtype} {self.q.shape} and {self.k.shape}"


def _as_called(name: str) -> str:
    """Return what `attention_backward` calls an operand."""
    return {"result": "out", "out": "dq"}.get(name, name)


def _specs(kind: BackwardKind) -> dict[str, TensorSpec]:
    heads = heads_spec(kind.attention)
    specs = dict.fromkeys((*_LIKE_Q, *_LIKE_K), heads)
    rank = len(heads.shape)
    specs["lse"] = strided_spec(Float32, rank if kind.has_residual else rank - 1)
    if kind.has_d_lse:
        specs["d_lse"] = strided_spec(Float32, rank - 1)
    if kind.attention.is_packed:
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
            yield from backward_configs(problem, device.sm_count)

    @classmethod
    def can_implement(cls, problem: AttentionProblem, config: BackwardConfig) -> Status:
        return Sm90AttentionOperator.can_implement(problem, None)

    @classmethod
    def build(cls, kind: BackwardKind, config: BackwardConfig) -> Callable[..., None]:
        return Sm90AttentionBackward(config, kind)

    @classmethod
    def _launch_options(
        cls, problem: AttentionProblem, config: BackwardConfig, device: DeviceProperties
    ) -> tuple[Hashable, dict[str, int], dict[str, int]]:
        workspaces = {"workspace": workspace_bytes(problem, config)}
        if problem.kind.functions.mask:
            workspaces["lists"] = lists_bytes(problem, config)
        if config.splits > 1:
            workspaces["partials"] = max(partials_bytes(problem, config), 1)
            return config._replace(splits=1), workspaces, {"splits": config.splits}
        return config, workspaces, {}

    @classmethod
    def _refusal(cls, args: Any, problem: Any, device: DeviceProperties) -> Exception:
        return Sm90AttentionOperator._refusal(args, problem, device)

    @classmethod
    def _kind(cls, args: AttentionBackwardArguments, problem: AttentionProblem) -> BackwardKind:
        for name in (*_LIKE_Q, *_LIKE_K):
            if not (status := heads_constraints(problem.kind).supports(getattr(args, name))):
                status.about(f"`{_as_called(name)}`").raise_on_error()
        wanted = args.gradients if problem.kind.functions.score else {}
        gradients = tuple(operand_of(name, x) for name, x in wanted.items())
        has_d_lse, has_residual = args.d_lse is not None, len(args.lse.shape) == len(args.q.shape)
        return BackwardKind(problem.kind, has_d_lse, args.is_deterministic, gradients, has_residual)

    @classmethod
    def _entry_point(
        cls, kind: BackwardKind, config: BackwardConfig
    ) -> tuple[Callable[..., Any], dict[str, Any]]:
        examples: dict[str, Any] = {name: TensorArgument(x) for name, x in _specs(kind).items()}
        examples["gradients"] = tuple(TensorArgument(operand_spec(x)) for x in kind.gradients)
        return cls.build(kind, config), examples | score_examples(kind.attention)

    @classmethod
    def _bind(
        cls, args: AttentionBackwardArguments, kind: BackwardKind
    ) -> tuple[dict[str, Any], dict[str, str]]:
        tensors = args.tensors()
        arguments, sources = bind_scores(kind.attention, args.scale, args.operands, OPERAND)
        for name, spec in _specs(kind).items():
            tensor, sources[name] = tensors[name], name
            if name in ("q", "d_out") and tensor.numel() == 0:  # A tensor map needs an address.
                tensor, sources[name] = tensors["k"].laid_out(tensor.shape, tensor.stride), "k"
            if name in (*_LIKE_Q, *_LIKE_K):
                tensor = with_tma_strides(tensor)
            arguments[name] = as_argument(tensor, spec)
        gradients = []
        for at, each in enumerate(kind.gradients):
            sources[f"gradients[{at}]"] = GRADIENT + each.name
            gradients.append(as_argument(args.gradients[each.name], operand_spec(each)))
        return arguments | {"gradients": tuple(gradients)}, sources
