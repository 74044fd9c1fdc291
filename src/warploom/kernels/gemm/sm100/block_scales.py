"""The block scales that the tensor cores apply: those of MXFP8, MXFP4 and NVFP4.

Their `Scale` has the block (1, 16) or (1, 32). Its tensor is compact, and its shape is (rows,
blocks, L), rounded up to whole chunks of 128 rows by 4 blocks. In memory the chunks follow each
other along K first, and factor (r, b) of one is at 16 (r % 32) + 4 (r // 32) + b.
"""

from __future__ import annotations

from warploom import Float4E2M1FN, Float8E4M3FN, Float8E5M2, Float8E8M0FNU, Numeric, cute

from ...common.groups import Groups
from ...common.scales import Scales
from ...common.tensors import CHUNK_BYTES, is_constant
from ...fusion import Fusion

CHUNK_ROWS, CHUNK_BLOCKS = 128, 4
#: For each type of input, the types of the factors of each length of block.
FORMATS: dict[type[Numeric], dict[int, tuple[type[Numeric], ...]]] = {
    Float8E4M3FN: {32: (Float8E8M0FNU,)},
    Float8E5M2: {32: (Float8E8M0FNU,)},
    Float4E2M1FN: {32: (Float8E8M0FNU,), 16: (Float8E4M3FN, Float8E8M0FNU)},
}


def covers_whole_chunks(tile_n: int, is_gated: bool) -> bool:
    """Whether a tile of B, or each half of a gated one, is some chunks of scales wide."""
    return (tile_n // 2 if is_gated else tile_n) % CHUNK_ROWS == 0


@cute.jit
def check_block_scales(
    scales: Scales,
    operands: tuple[cute.Tensor, cute.Tensor],
    c: cute.Tensor,
    tile_n: int,
    groups: Groups,
    fusion: Fusion | None,
) -> None:
    """Refuse block scales that the tensor cores can't apply to a GEMM. Call it in host code."""
    is_gated, length = fusion is not None and fusion.is_gated, scales[0].block[1] or 0
    if groups.offsets is not None or groups.k_offsets is not None:
        raise ValueError("a group may start inside a chunk of scales, so it can't have any")
    if not covers_whole_chunks(tile_n, is_gated):
        raise ValueError(
            f"block scales need tiles, or halves, of {CHUNK_ROWS} columns, not {tile_n}"
        )
    if operands[0].element_type.width != operands[1].element_type.width:
        raise TypeError("A and B must have the same width")
    assert not is_gated or c.shape[1] % CHUNK_ROWS == 0, (
        "with block scales, the second half of B must start on a multiple of 128"
    )
    for scale, operand in zip(scales, operands):
        factors, block = scale.tensor, scale.block
        formats = FORMATS.get(operand.element_type, {})
        if block != (1, length) or factors.element_type not in formats.get(length, ()):
            raise TypeError(
                f"the factors of {operand.element_type} are, by the length of a block of one row, "
                f"{formats}; not {factors.element_type} in blocks of {block}"
            )
        if factors.iterator.alignment < CHUNK_BYTES:
            raise ValueError("block scales must be known to be aligned to 16 bytes")
        rows, blocks, batches = factors.shape
        assert rows == cute.round_up(operand.shape[0], CHUNK_ROWS), "scales have the wrong rows"
        assert blocks == cute.ceil_div(operand.shape[1], length * CHUNK_BLOCKS) * CHUNK_BLOCKS, (
            "scales have the wrong number of blocks along K"
        )
        assert cute.cosize(factors.layout) == cute.size(factors), "scales must have no gaps"
        assert is_constant(batches, 1) or batches == c.shape[2], "scales have the wrong batch count"
