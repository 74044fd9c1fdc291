"""From an operation's arguments to a kernel's. Every size is passed at run time.

What is compiled in is what the operator's constraints promise, and which batches are broadcast.
"""

from __future__ import annotations

from typing import Any

from ..... import cute
from .....cute.passing import Dynamic
from .....frontend.hints import Constexpr
from .....frontend.numeric import Int32, Uint8
from .....kernels.common.scales import Scale
from .....runtime.view import row_major_strides
from ....arguments import (
    ConvolutionArguments,
    GroupedGemmArguments,
    ProductArguments,
    ScaledOperand,
    ScaleMode,
)
from ....metadata import DenseTensorConstraints
from ....utils.tensor import TensorWrapper

WORKSPACE_ALIGNMENT = 16
_STRIDE_BITS = 64
_Constant: Any = Constexpr  # Whatever its type, it is compiled in.


@cute.jit
def launch_gemm(
    gemm: _Constant,
    a: cute.Tensor,
    b: cute.Tensor,
    c: cute.Tensor,
    max_clusters: Int32,
    stream: Any = None,
    factors: Any = None,
    blocks: _Constant = None,
    offsets: Any = None,
    workspace: Any = None,
    convolution: _Constant = None,
    plan: _Constant = None,
    fused: Any = None,
    partials: Any = None,
) -> None:
    """The host function of every operator. Without `gemm`, it only completes empty reductions."""
    fusion = None if plan is None else plan.fusion(fused, c, partials, offsets, stream)
    if gemm is not None:
        gemm(
            a,
            b,
            c,
            max_clusters,
            stream,
            scales=None if factors is None else tuple(map(Scale, factors, blocks)),
            offsets=offsets,
            fusion=fusion,
            workspace=workspace,
            convolution=convolution,
        )
    elif fusion is not None:
        fusion.finish(stream)


def kernel_arguments(args: ProductArguments, operands: Any) -> dict[str, Any]:
    """Return the arguments of `launch_gemm` that come from the operands."""
    of_a, of_b = (getattr(x, "quantized", x) for x in (operands.A, operands.B))
    a, b = (getattr(x, "quantized", x).tensor for x in (args.A, args.B))
    result = args.result.tensor
    if isinstance(args, ConvolutionArguments):
        rows = result.laid_out((args.sizes.m, result.shape[-1]), (result.shape[-1], 1))
        return {
            "a": _channels_last(a, of_a, is_filter=False),
            "b": _channels_last(b, of_b, is_filter=True),
            "c": as_matrices(rows, operands.out),
            "convolution": args.convolution,
        }
    is_grouped = isinstance(args, GroupedGemmArguments)
    passed = {
        "a": as_matrices(a, of_a),
        "b": as_matrices(b, of_b, is_transposed=True, is_grouped=is_grouped),
        "c": as_matrices(result, operands.out),
    }
    if isinstance(args.A, ScaledOperand):
        factors = args.A.factors("A", k_first=False), args.B.factors("B", k_first=True)
        passed["factors"] = tuple(map(as_matrices, factors, (operands.A.scale, operands.B.scale)))
        passed["blocks"] = tuple([ScaleMode.block(x.mode)[1:] for x in (args.A, args.B)])
    if isinstance(args, GroupedGemmArguments):
        passed["offsets"] = args.offsets.tensor.passed_as([Dynamic()], [Dynamic()], Int32.bytes)
    return passed


def workspace_part(workspace: TensorWrapper | None, start: int) -> Any:
    """Return a workspace's bytes from `start` on; without one, what will do to compile with."""
    if workspace is None:
        workspace = TensorWrapper(cute.runtime.make_fake_tensor(Uint8, [start], [1]))
    count = workspace.numel() * workspace.dtype.bytes - start
    part = workspace.read_as(Uint8)
    part.view = part.view._replace(
        address=part.data_ptr + start, shape=(count,), strides=(1,), dtype="uint8"
    )
    return part.passed_as([Dynamic(64)], [1], WORKSPACE_ALIGNMENT)


def as_matrices(
    tensor: TensorWrapper,
    constraints: DenseTensorConstraints,
    is_transposed: bool = False,
    is_grouped: bool = False,
) -> Any:
    """Pass (L, rows, columns) as (rows, columns, L), or as (columns, rows, L)."""
    shape, strides = (1, *tensor.shape)[-3:], (0, *tensor.stride)[-3:]
    step = Dynamic(_STRIDE_BITS, constraints.divisibility)
    run = Dynamic(32, constraints.extent_divisibility)
    leaves: list[tuple[int | Dynamic, int | Dynamic]] = [
        (run, 1) if is_contiguous else (Dynamic(), step) for is_contiguous in constraints.pattern(3)
    ]
    is_repeated = shape[0] > 1 and strides[0] == 0 and 0 not in shape
    if not is_grouped and (shape[0] == 1 or is_repeated):
        shape, leaves[0] = (1, *shape[1:]), (1, 0)
    order = (2, 1, 0) if is_transposed else (1, 2, 0)
    moved = tensor.laid_out([shape[mode] for mode in order], [strides[mode] for mode in order])
    extents, steps = zip(*[leaves[mode] for mode in order])
    return moved.passed_as(extents, steps, constraints.ptr_alignment_bytes)


def _channels_last(
    tensor: TensorWrapper, constraints: DenseTensorConstraints, is_filter: bool
) -> Any:
    """A filter's window is compiled in."""
    shape, step = tensor.shape, Dynamic(_STRIDE_BITS, constraints.divisibility)
    modes = zip(shape, tensor.stride, row_major_strides(shape))
    strides = [
        stride if extent > 1 and 0 not in shape else compact for extent, stride, compact in modes
    ]
    spatial = [extent if is_filter else Dynamic() for extent in shape[1:-1]]
    return tensor.laid_out(shape, strides).passed_as(
        [Dynamic(), *spatial, Dynamic(32, constraints.divisibility)],
        [*[step] * (len(shape) - 1), step if constraints.stride is None else 1],
        constraints.ptr_alignment_bytes,
    )
