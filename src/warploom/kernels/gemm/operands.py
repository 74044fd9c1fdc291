"""What every GEMM asks of its operands."""

from __future__ import annotations

from math import prod

from warploom import Float32, Int32, cute

from ..common.convolution import Convolution
from ..common.scales import Scales
from ..common.tensors import CHUNK_BYTES, Index, is_constant
from ..fusion import Fusion


@cute.jit
def check_operands(
    a: cute.Tensor,
    b: cute.Tensor,
    c: cute.Tensor,
    scales: Scales | None,
    offsets: cute.Tensor | None,
    fusion: Fusion | None,
    convolution: Convolution | None,
) -> None:
    """Refuse operands that don't make one GEMM. Call it in host code."""
    if convolution is None:
        _check_matrices(a, b, c, offsets)
    elif scales is not None or offsets is not None:
        raise ValueError("a convolution takes neither scales nor offsets")
    else:
        _check_images(a, b, c, convolution)
    halves = 2 if fusion is not None and fusion.is_gated else 1
    assert b.shape[0] == c.shape[1] * halves, "C needs a column for each row of B, or each two"
    for scale in scales or ():
        if scale.tensor.element_type is not Float32:
            raise TypeError(f"scales must be Float32, not {scale.tensor.element_type}")


@cute.jit
def check_second_half(b: cute.Tensor, half: Index, is_k_major: bool) -> None:
    """Refuse a gate whose second half, from row `half` of B on, TMA can't start to load."""
    assert is_k_major or half * b.element_type.bytes % CHUNK_BYTES == 0, (
        "the second half of an N-major B must start on a multiple of 16 bytes"
    )


@cute.jit
def _check_matrices(
    a: cute.Tensor, b: cute.Tensor, c: cute.Tensor, offsets: cute.Tensor | None
) -> None:
    if not cute.rank(a) == cute.rank(b) == cute.rank(c) == 3:
        raise ValueError(f"A, B and C need three modes, not {a.shape}, {b.shape} and {c.shape}")
    assert a.shape[0] == c.shape[0], "A and C must have the same M"
    assert a.shape[1] == b.shape[1], "A and B must have the same K"
    batches, batched = c.shape[2], (a, b) if offsets is None else (b,)
    if offsets is not None:
        if offsets.element_type is not Int32:
            raise TypeError(f"the offsets must be Int32, not {offsets.element_type}")
        assert a.shape[2] == 1 and batches == 1, "in a grouped GEMM, A and C have one batch"
        batches = cute.size(offsets)
    for operand in batched:
        count = operand.shape[2]
        assert is_constant(count, 1) or count == batches, "an operand has the wrong batch count"


@cute.jit
def _check_images(a: cute.Tensor, b: cute.Tensor, c: cute.Tensor, convolution: Convolution) -> None:
    if not cute.rank(a) == cute.rank(b) == len(convolution.stride) + 2 or cute.rank(c) != 3:
        raise ValueError(f"{convolution} doesn't fit the shapes {a.shape}, {b.shape}, {c.shape}")
    assert a.shape[-1] == b.shape[-1], "the images and the filters must have the same channels"
    extents = convolution.output_extents(a.shape[1:-1], b.shape[1:-1])
    pixels = a.shape[0] * prod(Int32(extent).maximum(0) for extent in extents)
    assert c.shape[0] == pixels and c.shape[2] == 1, "C needs a row for each output pixel"
