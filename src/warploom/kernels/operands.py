"""What every GEMM asks of its operands, and where they keep a batch."""

from __future__ import annotations

from math import prod
from typing import Any

from warploom import Float32, Int32, cute

from .convolution import Convolution
from .fusion.piece import is_constant


def batch_of(tensor: cute.Tensor, batch: Any) -> Any:
    """Return where an operand keeps a batch. One whose static extent is 1 is broadcast."""
    return 0 if is_constant(tensor.shape[2], 1) else batch


@cute.jit
def check_operands(
    a: cute.Tensor,
    b: cute.Tensor,
    c: cute.Tensor,
    scales: Any,
    offsets: cute.Tensor | None,
    fusion: Any,
    convolution: Convolution | None,
) -> None:
    """Refuse operands that don't make one product. Call it in host code."""
    if convolution is None:
        _check_matrices(a, b, c, offsets)
    elif scales is not None or offsets is not None:
        raise ValueError("a convolution takes neither scales nor offsets")
    else:
        _check_images(a, b, c, convolution)
    parts = 2 if fusion is not None and fusion.is_gated else 1
    assert b.shape[0] == c.shape[1] * parts, "C needs a column for each row of B, or each two"
    for scale in scales or ():
        if scale.tensor.element_type is not Float32:
            raise TypeError(f"scales must be Float32, not {scale.tensor.element_type}")


@cute.jit
def check_second_half(b: cute.Tensor, half: Any, is_k_major: bool) -> None:
    """Refuse a gate whose second half, from row `half` of B on, TMA can't start to load."""
    assert is_k_major or half * b.element_type.bytes % 16 == 0, (
        "the second half of an N-major B must start on a multiple of 16 bytes"
    )


@cute.jit
def _check_matrices(a: cute.Tensor, b: cute.Tensor, c: cute.Tensor, ends: Any) -> None:
    if not cute.rank(a) == cute.rank(b) == cute.rank(c) == 3:
        raise ValueError(f"A, B and C need three modes, not {a.shape}, {b.shape} and {c.shape}")
    assert a.shape[0] == c.shape[0], "A and C must have the same M"
    assert a.shape[1] == b.shape[1], "A and B must have the same K"
    batches, batched = c.shape[2], (a, b) if ends is None else (b,)
    if ends is not None:
        if ends.element_type is not Int32:
            raise TypeError(f"the offsets must be Int32, not {ends.element_type}")
        assert a.shape[2] == 1 and batches == 1, "in a grouped GEMM, A and C have one batch"
        batches = cute.size(ends)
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
