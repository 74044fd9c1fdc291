"""Which configs of the Hopper GEMM take groups, of any form, and which are made for them."""

from __future__ import annotations

from ...common.fragments import WARPGROUP_ROWS
from ..problem import GemmKind, GemmProblem
from .config import FEW_ACC_REGS, Sm90Config
from .cost import promotes_fp8

# Without a cluster along the groups' rows, fewer rows are wasted.
_OF_ROWS = (
    Sm90Config(256, 160, 2, 1, swap_ab=True),
    Sm90Config(256, 160, 1, 1, swap_ab=True),
    Sm90Config(128, 256, 2, 1),
    Sm90Config(128, 256, 1, 1),
    Sm90Config(128, 192, 1, 1),
    Sm90Config(128, 128, 1, 2),
    Sm90Config(128, 128, 1, 1),
    Sm90Config(128, 128, 1, 2, ping_pong=True),
    Sm90Config(128, 128, 1, 1, ping_pong=True),
    Sm90Config(64, 128, 1, 1, ping_pong=True),
    Sm90Config(64, 64, 1, 1, ping_pong=True),
    Sm90Config(32, 128, 1, 1, ping_pong=True),
    Sm90Config(32, 64, 1, 1, ping_pong=True),
    Sm90Config(16, 128, 1, 1, ping_pong=True),
    Sm90Config(16, 64, 1, 1, ping_pong=True),
)
_OF_8_BIT_ROWS = (*_OF_ROWS, Sm90Config(256, 128, 1, 2))  # The largest that can promote.
# What is gathered can't be multicast, so each shape comes both ways round.
_ALONG_K = (
    Sm90Config(128, 256, 2, 1),
    Sm90Config(256, 128, 1, 2),
    Sm90Config(128, 128, 2, 1, ping_pong=True),
    Sm90Config(128, 128, 1, 2, ping_pong=True),
    Sm90Config(128, 128, 1, 1),
    Sm90Config(64, 128, 1, 1, ping_pong=True),
    Sm90Config(64, 64, 1, 1, ping_pong=True),
)
_OF_8_BITS_ALONG_K = (*_ALONG_K, Sm90Config(128, 160, 2, 1), Sm90Config(128, 128, 2, 1))
_GATHERING_ACC_REGS = 128
_SIGNIFICANT_BITS = 4


def has_groups(kind: GemmKind) -> bool:
    """Whether a kind has groups of rows, groups along K or masked groups."""
    return kind.form not in ("dense", "convolution")


def grouped_configs(kind: GemmKind) -> tuple[Sm90Config, ...]:
    """Return the configs that are ranked first. Those of dense GEMMs follow."""
    if kind.k_offsets is not None:
        return _OF_8_BITS_ALONG_K if kind.has_block_scales else _ALONG_K
    return _OF_8_BIT_ROWS if kind.a.element_type.width == 8 else _OF_ROWS


def groups_refusal(kind: GemmKind, config: Sm90Config) -> str | None:
    """Return why a config takes no groups of a kind, if it doesn't."""
    if config.divides_k or config.cluster_size > 2:
        return "a grouped GEMM takes neither a split K nor a cluster of more than two CTAs"
    if config.rows > 2 * WARPGROUP_ROWS:
        return "the tile is too tall for groups"
    if config.swap_ab:
        return _swap_refusal(kind, config)
    is_for_gradients = kind.has_column_scales or (kind.k_offsets and kind.has_block_scales)
    if is_for_gradients and config not in grouped_configs(kind):
        return "with these scales, only the tiles that are made for groups are offered"
    if kind.is_gathered and not _has_registers_to_gather(kind, config):
        return "the tile leaves too few registers for the warps that gather"
    if kind.k_offsets is None:
        return None
    for indices, side in (kind.a_indices, config.tile_m), (kind.b_indices, config.tile_n):
        if indices and side % WARPGROUP_ROWS:
            return "the tile of an operand that is gathered along K needs a multiple of 64 rows"
    return None


def _has_registers_to_gather(kind: GemmKind, config: Sm90Config) -> bool:
    if promotes_fp8(kind, config.fast_accumulation):
        return config.warpgroups == 2 and config.acc_regs <= FEW_ACC_REGS
    return config.warpgroups == 2 and config.acc_regs <= _GATHERING_ACC_REGS


def _swap_refusal(kind: GemmKind, config: Sm90Config) -> str | None:
    if kind.k_offsets or kind.epilogue or kind.a_scale or kind.b_scale:
        return "only groups of rows with no scales and no epilogue can be swapped"
    if {kind.a.element_type.width, kind.c.element_type.width} != {16} or kind.c.major != "n":
        return "swapped groups need 16-bit operands, and a 16-bit result with aligned rows"
    if config not in _OF_ROWS:
        return "groups are swapped only in the tiles that are made for them"
    return None


def rounded(problem: GemmProblem) -> GemmProblem:
    """Return a problem that is ranked alike, so that few rankings serve all numbers of rows."""
    size = problem.m if problem.kind.k_offsets is None else problem.k
    shift = max(size.bit_length() - _SIGNIFICANT_BITS, 0)
    size = -(-size >> shift) << shift
    return problem._replace(m=size) if problem.kind.k_offsets is None else problem._replace(k=size)
