"""Hopper's attention as an operator."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple, Self

from ....cute.arguments import TensorArgument
from ....cute.passing import Dynamic, PointerSpec, TensorSpec
from ....cute.storage import AddressSpace
from ....frontend.numeric import BFloat16, Float16, Float32, Int32
from ....ir import SM_90A
from ....kernels.attention.block_lists import lists_bytes
from ....kernels.attention.config import ForwardConfig, forward_configs
from ....kernels.attention.decoding import partials_bytes
from ....kernels.attention.forward import Sm90Attention
from ....kernels.attention.problem import (
    HEAD_SIZES,
    INDICES,
    AttentionKind,
    AttentionProblem,
    FunctionOperand,
)
from ....kernels.common.tensors import CHUNK_BYTES
from ....runtime import DeviceProperties
from ...arch import TargetSm
from ...arguments import AttentionArguments, EpilogueArguments
from ...base import MetadataFilter, Operator
from ...dispatcher.family import KernelOperator, device_of
from ...metadata import (
    AttentionOperandsMetadata,
    DenseTensorConstraints,
    OperatorMetadata,
    Sm90DesignMetadata,
    StaticPersistentTileSchedulerMetadata,
)
from ...mma import HopperWgmma
from ...status import Status
from ...utils.tensor import TensorWrapper
from .gemm.passing import as_argument
from .operator import CuTeDSLProvider

__all__ = ["Sm90AttentionOperator"]

_CHUNK = CHUNK_BYTES // Float16.bytes
_PAGE_ROWS = 8


class _ForwardKind(NamedTuple):
    attention: AttentionKind
    lse_rank: int  # It is 0 if none is written.


@CuTeDSLProvider.register
class Sm90AttentionOperator(KernelOperator):
    """The forward pass for one type and head size, compiled for each window and function."""

    supported_args_type = AttentionArguments
    designed_for_min_cc = 90

    @classmethod
    def rank(cls, problem: AttentionProblem, device: DeviceProperties) -> Iterator[ForwardConfig]:
        """Yield the configs for a problem, best first. Only Hopper has WGMMA."""
        if device.target == SM_90A:
            yield from forward_configs(problem, _sms(problem, device))

    @classmethod
    def can_implement(cls, problem: AttentionProblem, config: ForwardConfig | None) -> Status:
        """Return whether a config, or with None any, computes a problem, and if not, why."""
        dtype, size = problem.kind.dtype, problem.kind.head_size
        if dtype not in (BFloat16, Float16):
            return Status.fail(TypeError(f"`q` must hold BFloat16 or Float16, not {dtype}"))
        if size not in HEAD_SIZES:
            return Status.fail(f"the head size must be one of {HEAD_SIZES}, not {size}")
        if problem.kind.page_size % _PAGE_ROWS:
            found = problem.kind.page_size
            return Status.fail(f"the page size must be a multiple of {_PAGE_ROWS}, not {found}")
        if config and _workspaces(problem, config).get("lists", 0) >= 2**31 * Int32.bytes:
            return Status.fail("the lists of the blocks that the mask leaves would exceed 8 GiB")
        if config and config.group > 1 and problem.heads > config.group * problem.kv_heads:
            return Status.fail(f"at most {config.group} heads of `q` may share one of `k`")
        return Status.success()

    @classmethod
    def build(cls, kind: AttentionKind, config: ForwardConfig) -> Callable[..., None]:
        """Return the object whose `jit` call launches a config."""
        return Sm90Attention(config, kind)

    @classmethod
    def workspace_bytes(cls, problem: AttentionProblem, config: ForwardConfig) -> int:
        """Return the room for the results of splits, a mask's lists and the count of tiles."""
        return sum(_workspaces(problem, config).values())

    @classmethod
    def _refusal(cls, args: Any, problem: Any, device: DeviceProperties) -> Exception:
        reason = cls.can_implement(problem, None).error
        return reason or ValueError("it runs only on Hopper, sm_90a")

    @classmethod
    def _kind(cls, args: AttentionArguments, problem: AttentionProblem) -> _ForwardKind:
        _operands(problem.kind).supports(args).raise_on_error()
        return _ForwardKind(problem.kind, 0 if args.lse is None else len(args.lse.shape))

    @classmethod
    def _entry_point(
        cls, kind: _ForwardKind, config: ForwardConfig
    ) -> tuple[Callable[..., Any], dict[str, Any]]:
        examples = {name: TensorArgument(spec) for name, spec in _specs(kind).items()}
        return cls.build(kind.attention, config), examples | score_examples(kind.attention)

    @classmethod
    def _bind(
        cls, args: AttentionArguments, kind: _ForwardKind
    ) -> tuple[dict[str, Any], dict[str, str]]:
        tensors = args.tensors()
        arguments, sources = bind_scores(kind.attention, args.scale, args.operands)
        for name, spec in _specs(kind).items():
            tensor, sources[name] = tensors[name], name
            if name in ("k", "v") and tensor.numel() == 0:  # A tensor map needs an address.
                tensor, sources[name] = tensors["q"].laid_out(tensor.shape, tensor.stride), "q"
            if name in ("q", "k", "v", "out"):
                tensor = with_tma_strides(tensor)
            arguments[name] = as_argument(tensor, spec)
        return arguments, sources

    @classmethod
    def _launch_options(
        cls, problem: AttentionProblem, config: ForwardConfig, device: DeviceProperties
    ) -> tuple[Hashable, dict[str, int], dict[str, int]]:
        workspaces, integers = _workspaces(problem, config), {"max_ctas": _sms(problem, device)}
        if "partials" not in workspaces:
            return config._replace(splits=1), workspaces, integers
        return config._replace(splits=2), workspaces, integers | {"splits": config.splits}

    @classmethod
    def _member(cls, args: Any, problem: AttentionProblem, config: Any) -> Self:
        kind = problem.kind
        design = Sm90DesignMetadata(
            mma_instruction_type=HopperWgmma,
            tile_shape=(config.tile_m, config.tile_n, kind.head_size),
            cluster_shape=(1, 1, 1),
            num_smem_stages=config.kv_stages,
            tile_scheduler=StaticPersistentTileSchedulerMetadata(),
            config=config,
        )
        name = "_".join(map(str, [cls.__name__, kind.dtype.__name__, kind.head_size, *config]))
        return cls(OperatorMetadata(name, cls, [TargetSm("90a")], _operands(kind), design), config)

    @classmethod
    def _generate_operators(
        cls,
        metadata_filter: MetadataFilter,
        epilogue_args: EpilogueArguments | None = None,
        target_sm: TargetSm | None = None,
        args: Any = None,
    ) -> list[Operator]:
        """Without arguments there are none, since filters then count on a GEMM's metadata."""
        if args is None or not cls.can_implement(problem := args.problem(), None):
            return []
        configs = forward_configs(problem, _sms(problem, device_of(args)))
        members = [cls._member(args, problem, x) for x in configs]
        return [member for member in members if metadata_filter(member.metadata)]


def heads_constraints(kind: AttentionKind) -> DenseTensorConstraints:
    """Return what TMA needs of Q, or of any tensor that has its modes."""
    return DenseTensorConstraints(kind.dtype, (0, 0, 0, 1), _CHUNK)


def _sms(problem: AttentionProblem, device: DeviceProperties) -> int:
    return min(device.sm_count, problem.max_sms or device.sm_count)


def _workspaces(problem: AttentionProblem, config: ForwardConfig) -> dict[str, int]:
    sizes = {
        "partials": partials_bytes(problem, config.splits) if config.splits > 1 else 0,
        "lists": lists_bytes(problem, config) if problem.kind.functions.mask else 0,
        "counter": Int32.bytes if config.is_dynamic else 0,
    }
    return {name: size for name, size in sizes.items() if size}


def _operands(kind: AttentionKind) -> AttentionOperandsMetadata:
    heads = heads_constraints(kind)
    return AttentionOperandsMetadata(heads, heads, heads, heads, kind.head_size)


def heads_spec(kind: AttentionKind) -> TensorSpec:
    """Return what is compiled in of Q, or of any tensor that has its modes."""
    outer, step = 2 if kind.is_packed else 3, Dynamic(64, _CHUNK)
    start = PointerSpec(kind.dtype, AddressSpace.gmem, CHUNK_BYTES)
    return TensorSpec(start, (*[Dynamic()] * outer, kind.head_size), (*[step] * outer, 1))


def with_tma_strides(tensor: TensorWrapper) -> TensorWrapper:
    """Return the same elements, with strides that TMA takes in place of those that mean nothing."""
    *modes, _ = zip(tensor.shape, tensor.stride)
    strides = [step if extent > 1 and tensor.numel() else _CHUNK for extent, step in modes]
    return tensor.laid_out(tensor.shape, (*strides, 1))


def strided_spec(dtype: Any, rank: int) -> TensorSpec:
    """Return what is compiled in of a tensor that may have any strides."""
    start = PointerSpec(dtype, AddressSpace.gmem, dtype.bytes)
    return TensorSpec(start, (Dynamic(),) * rank, (Dynamic(64),) * rank)


def operand_spec(operand: FunctionOperand) -> TensorSpec:
    """Return what is compiled in of a function's tensor, or of its gradient."""
    assert operand.dtype is not None
    shape = [Dynamic() if mode in operand.modes else 1 for mode in INDICES]
    run = 2 if operand.has_aligned_pairs else 1
    *steps, key_step = (Dynamic(64, run) if mode in operand.modes else 0 for mode in INDICES)
    start = PointerSpec(operand.dtype, AddressSpace.gmem, run * max(operand.dtype.width // 8, 1))
    return TensorSpec(start, (*shape,), (*steps, 1 if operand.has_adjacent_keys else key_step))


def score_examples(kind: AttentionKind) -> dict[str, Any]:
    """Return the scale and the functions' operands to compile with."""
    operands = tuple(
        Float32(0) if x.dtype is None else TensorArgument(operand_spec(x))
        for x in kind.functions.operands
    )
    return {"scale": Float32(1), "operands": operands}


def bind_scores(
    kind: AttentionKind, scale: float, given: Mapping[str, TensorWrapper | float], prefix: str = ""
) -> tuple[dict[str, Any], dict[str, str]]:
    """Do `_bind` for the scale and the functions' operands, whose names in a call have `prefix`."""
    sources, operands = {"scale": "scale"}, []
    for at, operand in enumerate(kind.functions.operands):
        value, sources[f"operands[{at}]"] = given[operand.name], prefix + operand.name
        operands.append(
            as_argument(value, operand_spec(operand)) if isinstance(value, TensorWrapper) else value
        )
    return {"scale": scale, "operands": tuple(operands)}, sources


def _specs(kind: _ForwardKind) -> dict[str, TensorSpec]:
    own, vector = kind.attention, strided_spec(Int32, 1)
    specs = dict.fromkeys(("q", "k", "v", "out"), heads_spec(own))
    if own.is_packed:
        specs["q_offsets"] = vector
    if own.is_cached:
        cache = heads_spec(own._replace(is_packed=False))
        count, rows, *rest = cache.shape
        specs["k"] = specs["v"] = TensorSpec(
            cache.pointer, (count, own.page_size or rows, *rest), cache.stride
        )
        specs["k_lengths"] = vector
    elif own.is_packed:
        specs["k_offsets"] = vector
    if own.page_size:
        specs["page_table"] = strided_spec(Int32, 2)
    if kind.lse_rank:
        specs["lse"] = strided_spec(Float32, kind.lse_rank)
    return specs
