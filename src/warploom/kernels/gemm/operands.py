"""What every GEMM asks of its operands."""

from __future__ import annotations

from math import prod

from warploom import Float32, Int32, cute

from ..common.convolution import Convolution
from ..common.groups import Groups
from ..common.scales import BLOCK_K, Scales, varies_along_k
from ..common.tensors import CHUNK_BYTES, Index, is_constant
from ..fusion import Fusion
from .dtypes import MIXED_DTYPES


@cute.jit
def check_operands(
    a: cute.Tensor,
    b: cute.Tensor,
    c: cute.Tensor,
    scales: Scales | None,
    groups: Groups,
    fusion: Fusion | None,
    convolution: Convolution | None,
) -> None:
    """Refuse operands that don't make one GEMM. Call it in host code."""
    if convolution is None:
        _check_form(groups, scales)
        _check_matrices(a, b, c, groups)
    elif scales is not None or not groups.is_dense:
        raise ValueError("a convolution takes neither scales nor groups")
    else:
        _check_images(a, b, c, convolution)
    halves = 2 if fusion is not None and fusion.is_gated else 1
    assert b.shape[0] == c.shape[1] * halves, "C needs a column for each row of B, or each two"
    is_mixed = (a.element_type, b.element_type) in MIXED_DTYPES
    for scale in () if is_mixed else scales or ():
        if scale.tensor.element_type is not Float32:
            raise TypeError(f"scales must be Float32, not {scale.tensor.element_type}")


@cute.jit
def check_second_half(b: cute.Tensor, half: Index, is_k_major: bool) -> None:
    """Refuse a gate whose second half, from row `half` of B on, TMA can't start to load."""
    assert is_k_major or half * b.element_type.bytes % CHUNK_BYTES == 0, (
        "the second half of an N-major B must start on a multiple of 16 bytes"
    )


def _check_form(groups: Groups, scales: Scales | None) -> None:
    for name, vector in groups._asdict().items():
        if vector is not None and vector.element_type is not Int32:
            raise TypeError(f"the {name} must be Int32, not {vector.element_type}")
    if sum(x is not None for x in (groups.offsets, groups.k_offsets, groups.row_counts)) > 1:
        raise ValueError("a GEMM takes only one of offsets, k_offsets and row_counts")
    if groups.k_offsets is not None:
        are_blocks = all(scale and scale.block[1] == BLOCK_K for scale in scales or ())
        if varies_along_k(scales) and (groups.is_gathered or not are_blocks):
            raise ValueError(
                f"with groups along K, scales vary along K only by {BLOCK_K}, for both operands, "
                "and neither is then gathered"
            )
    elif groups.b_indices is not None:
        raise ValueError("B is gathered only with k_offsets")
    elif groups.a_indices is not None and groups.offsets is None:
        raise ValueError("A is gathered only with offsets or k_offsets")


@cute.jit
def _check_matrices(a: cute.Tensor, b: cute.Tensor, c: cute.Tensor, groups: Groups) -> None:
    if not cute.rank(a) == cute.rank(b) == cute.rank(c) == 3:
        raise ValueError(f"A, B and C need three modes, not {a.shape}, {b.shape} and {c.shape}")
    m, k_of_b = a.shape[0], b.shape[1]
    if groups.offsets is not None and groups.a_indices is not None:
        m = cute.size(groups.a_indices)
    if groups.b_indices is not None:
        k_of_b = cute.size(groups.b_indices)
    assert m == c.shape[0], "A and C must have the same M"
    assert groups.k_of(a) == k_of_b, "A and B must have the same K"
    batches, batched = c.shape[2], [a, b]
    if groups.offsets is not None:
        assert a.shape[2] == 1 and batches == 1, "in a grouped GEMM, A and C have one batch"
        batches, batched = cute.size(groups.offsets), [b]
    elif groups.k_offsets is not None:
        assert a.shape[2] == 1 and b.shape[2] == 1, "in a K-grouped GEMM, A and B have one batch"
        assert batches == cute.size(groups.k_offsets), "C needs a batch for each group"
        batched = []
    elif groups.row_counts is not None:
        assert batches == cute.size(groups.row_counts), "C needs a batch for each count"
    for operand in batched:
        count = cute.size(operand, [2])
        assert is_constant(count, 1) or count == batches, "an operand has the wrong batch count"


@cute.jit
def _check_images(a: cute.Tensor, b: cute.Tensor, c: cute.Tensor, convolution: Convolution) -> None:
    if not cute.rank(a) == cute.rank(b) == len(convolution.stride) + 2 or cute.rank(c) != 3:
        raise ValueError(f"{convolution} doesn't fit the shapes {a.shape}, {b.shape}, {c.shape}")
    assert a.shape[-1] == b.shape[-1], "the images and the filters must have the same channels"
    extents = convolution.output_extents(a.shape[1:-1], b.shape[1:-1])
    pixels = a.shape[0] * prod(Int32(extent).maximum(0) for extent in extents)
    assert c.shape[0] == pixels and c.shape[2] == 1, "C needs a row for each output pixel"
