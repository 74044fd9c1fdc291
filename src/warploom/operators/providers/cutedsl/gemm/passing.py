"""From an operation's arguments to a kernel's. Every size is passed at run time.

What is compiled in is a specialised `GemmKind`, so that alone is enough to compile with.
"""

from __future__ import annotations

from typing import Any

from ..... import cute
from .....cute.arguments import TensorArgument
from .....cute.passing import Dynamic, PointerSpec, TensorSpec
from .....frontend.hints import Constexpr
from .....frontend.numeric import Int32, Int64
from .....kernels.common.groups import Groups
from .....kernels.common.scales import Scale
from .....kernels.common.tensors import shape_only, with_batch_grouped
from .....kernels.fusion.program import RESULT
from .....kernels.gemm.problem import GemmKind, ScaleKind, TensorKind
from .....runtime.view import row_major_strides
from ....arguments import ProductArguments
from ....arguments.gathered import source_of
from ....arguments.kinds import epilogue_plan, values_of
from ....fusion.plan import EpiloguePlan
from ....utils.tensor import TensorWrapper

_STRIDE_BITS = 64
_Constant: Any = Constexpr  # Whatever its type, it is compiled in.
_GMEM = cute.AddressSpace.gmem
VECTOR = TensorSpec(PointerSpec(Int32, _GMEM, Int32.bytes), (Dynamic(),), (Dynamic(),))


@cute.jit
def launch_gemm(
    gemm: _Constant,
    a: cute.Tensor,
    b: cute.Tensor,
    c: Any = None,
    max_clusters: Any = None,
    split_k: Any = None,
    placement: Any = None,
    factors: Any = None,
    blocks: _Constant = None,
    offsets: Any = None,
    k_offsets: Any = None,
    row_counts: Any = None,
    a_indices: Any = None,
    b_indices: Any = None,
    workspace: Any = None,
    convolution: _Constant = None,
    plan: _Constant = None,
    fused: Any = None,
    partials: Any = None,
    slot_columns: _Constant = None,
    extents: Any = None,
    zero_points: Any = None,
) -> None:
    """The host function of every operator. Without `gemm`, it only completes empty reductions.

    If the epilogue has no D, `extents` stands for `c`: M, N and, unless it is always 1, L.
    `factors` has those of each input that has one of the `blocks`.
    """
    c = shape_only(*extents) if c is None else c
    if convolution is None:
        a, b = with_batch_grouped(a), with_batch_grouped(b)
    fusion = plan and plan.fusion(fused, c, partials, offsets, None, row_counts, slot_columns)
    gathered_rows = None if offsets is None else a_indices
    scales = None if factors is None else _scales(factors, blocks, gathered_rows, zero_points)
    if split_k is not None:
        gemm = gemm.with_split_k(split_k)
    if gemm is not None:
        gemm(
            a,
            b,
            c if fusion is None else fusion.result,
            max_clusters,
            scales=scales,
            groups=Groups(offsets, k_offsets, row_counts, a_indices, b_indices),
            fusion=fusion,
            workspace=workspace,
            convolution=convolution,
            **({} if placement is None else {"placement": placement}),
        )
    elif fusion is not None and partials is not None:
        fusion.finish()


def _scales(factors: Any, blocks: Any, gathered_rows: Any, zero_points: Any) -> Any:
    of_a, of_b = blocks
    return (
        of_a and Scale(factors[0], of_a, gathered_rows, zero_points),
        of_b and Scale(factors[-1], of_b, None, zero_points),
    )


def _scale_kinds(kind: GemmKind) -> dict[str, ScaleKind]:
    return {name: x for name, x in (("A", kind.a_scale), ("B", kind.b_scale)) if x is not None}


def _as_factors(tensor: TensorWrapper, kind: TensorKind) -> cute.Tensor:
    return as_argument(as_matrices(tensor, kind), matrix_spec(kind, "mk"))


def kernel_arguments(
    args: ProductArguments, kind: GemmKind
) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the run-time arguments of `launch_gemm`, and the operand that each comes from."""
    a, b, c = values_of(args.A, "A"), values_of(args.B, "B"), args.result.tensor
    if kind.convolution is None:
        a, b = as_matrices(a, kind.a), as_matrices(b, kind.b, is_transposed=True)
    else:
        a, b = _with_compact_strides(a), _with_compact_strides(b)
        c = c.laid_out((args.sizes.m, c.shape[-1]), (c.shape[-1], 1))
    tensors = zip("abc", (a, b, as_matrices(c, kind.c)), _operand_specs(kind))
    passed: dict[str, Any] = {name: as_argument(tensor, spec) for name, tensor, spec in tensors}
    sources = {"a": "A", "b": "B"}
    if kind.has_result:
        (sources["c"],) = [x for x in args.outputs() if x in ("out", f"epilogue.{RESULT}")]
    else:
        del passed["c"]
        passed["extents"] = as_matrices(c, kind.c).shape[: _extent_count(kind)]
        sources |= {f"extents[{mode}]": "" for mode in range(_extent_count(kind))}
    for at, (name, scale) in enumerate(_scale_kinds(kind).items()):
        scaled = source_of(getattr(args, name))
        factors = _as_factors(scaled.factors(name, name == "B"), scale.factors)
        passed["factors"] = (*passed.get("factors", ()), factors)
        sources[f"factors[{at}]"] = f"{name}.scale"
        if scale.zero_points is not None:
            zero_points = scaled.zero_points(name, name == "B")
            passed["zero_points"] = _as_factors(zero_points, scale.zero_points)
            sources["zero_points"] = f"{name}.zero_point"
    for name, (operand, vector) in args._vectors().items():
        passed[name], sources[name] = as_argument(vector, VECTOR), operand
    if (bound := args.bound_epilogue()) is not None:
        passed["fused"] = bound.arguments
        names = [name for name, _ in bound.plan.operands]
        sources |= {f"fused[{at}]": f"epilogue.{name}" for at, name in enumerate(names)}
    return passed, sources


def fake_arguments(kind: GemmKind) -> dict[str, Any]:
    """Return the operands and constants with which `launch_gemm` is compiled for a kind."""
    passed: dict[str, Any] = dict(zip("abc", map(TensorArgument, _operand_specs(kind))))
    passed |= _constants(kind)
    if not kind.has_result:
        del passed["c"]
        passed["extents"] = (Int32(1),) * _extent_count(kind)
    for scale in _scale_kinds(kind).values():
        factors = TensorArgument(matrix_spec(scale.factors, "mk"))
        passed["factors"] = (*passed.get("factors", ()), factors)
        if scale.zero_points is not None:
            passed["zero_points"] = TensorArgument(matrix_spec(scale.zero_points, "mk"))
    passed |= {name: TensorArgument(VECTOR) for name in kind.vectors}
    if kind.epilogue is not None:
        plan = passed["plan"] = epilogue_plan(kind.epilogue)
        passed["fused"] = fake_operands(plan)
    return passed


def fake_operands(plan: EpiloguePlan) -> tuple[Any, ...]:
    """Return the tensors and numbers with which an epilogue is compiled."""
    dtypes = {node.name: node.dtype for node in plan.program.nodes if node.function == "input"}
    return tuple(
        TensorArgument(spec) if spec else 0.0 if dtypes[name] == "Float32" else Int64(0)
        for name, spec in plan.operands
    )


def as_argument(tensor: TensorWrapper, spec: TensorSpec) -> cute.Tensor:
    """Return a tensor as an argument that compiles in what a spec says."""
    argument: cute.Tensor = tensor.passed_as(spec.shape, spec.stride, spec.pointer.alignment)
    return argument


def as_matrices(
    tensor: TensorWrapper, kind: TensorKind, is_transposed: bool = False
) -> TensorWrapper:
    """Return (*L, rows, columns) as (rows, columns, *L reversed), or with the columns first."""
    rank = max(len(tensor.shape), 3)
    shape, strides = (1, *tensor.shape)[-rank:], (0, *tensor.stride)[-rank:]
    if kind.is_broadcast:
        shape = (1, *shape[1:])
    order = *((-1, -2) if is_transposed else (-2, -1)), *range(rank - 3, -1, -1)
    return tensor.laid_out([shape[mode] for mode in order], [strides[mode] for mode in order])


def matrix_spec(kind: TensorKind, modes: str) -> TensorSpec:
    """Return the spec of matrices whose first two modes are named by `modes`, such as "mk"."""
    step, run = Dynamic(_STRIDE_BITS, kind.stride_divisor), Dynamic(32, kind.extent_divisor)
    leaves: list[tuple[int | Dynamic, int | Dynamic]]
    leaves = [(run, 1) if mode == kind.major else (Dynamic(), step) for mode in modes]
    batch = [(Dynamic(), 0 if is_broadcast else step) for is_broadcast in kind.batch_modes]
    leaves += batch or [(1, 0) if kind.is_broadcast else (Dynamic(), step)]
    shape, stride = zip(*leaves)
    return TensorSpec(PointerSpec(kind.element_type, _GMEM, kind.alignment), shape, stride)


def _image_spec(kind: TensorKind, spatial: tuple[int | Dynamic, ...]) -> TensorSpec:
    step = Dynamic(_STRIDE_BITS, kind.stride_divisor)
    shape = Dynamic(), *spatial, Dynamic(32, kind.extent_divisor)
    stride = *[step] * (len(shape) - 1), 1 if kind.major else step
    return TensorSpec(PointerSpec(kind.element_type, _GMEM, kind.alignment), shape, stride)


def _operand_specs(kind: GemmKind) -> tuple[TensorSpec, TensorSpec, TensorSpec]:
    c = matrix_spec(kind.c, "mn")
    if kind.convolution is None:
        return matrix_spec(kind.a, "mk"), matrix_spec(kind.b, "nk"), c
    return _image_spec(kind.a, (Dynamic(),) * len(kind.window)), _image_spec(kind.b, kind.window), c


def _extent_count(kind: GemmKind) -> int:
    return 2 if kind.c.is_broadcast else 3


def _constants(kind: GemmKind) -> dict[str, Any]:
    if kind.a_scale or kind.b_scale:
        return {"blocks": tuple(x and x.block for x in (kind.a_scale, kind.b_scale))}
    return {} if kind.convolution is None else {"convolution": kind.convolution}


def _with_compact_strides(tensor: TensorWrapper) -> TensorWrapper:
    """Give the modes whose strides mean nothing those of a compact tensor."""
    shape = tensor.shape
    modes = zip(shape, tensor.stride, row_major_strides(shape))
    strides = [
        stride if extent > 1 and 0 not in shape else compact for extent, stride, compact in modes
    ]
    return tensor.laid_out(shape, strides)
