"""What an epilogue costs a config of the Hopper GEMM: registers, shared memory, traffic and time.

The cost models know the plain store of the result. The times here are what comes on top of that.
"""

from __future__ import annotations

from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from warploom import Float32

from ...common.epilogue.epilogue import NARROW_SUBTILE, REGS_PER_INPUT_BYTE, STAGED_INPUT_BYTES
from ...common.epilogue.tma_store import slots_per_buffer
from ...common.fragments import WARP_ROWS
from ...common.scales import PER_ROW
from ...common.tensors import CHUNK_BYTES, SWIZZLE_BYTES
from ...fusion import Program
from ...fusion.casts import CASTS
from ...fusion.program import ALTERNATING, QUANTIZING, Table
from ..problem import GemmKind, dtype_named
from .config import Sm90Config

# Registers.
_PER_BYTE = 8  # A thread has 32 values of a subtile, or 16 columns of each of two.
_PER_NARROW_BYTE = 4  # It has 16 values if the epilogue has full-size operands.
_PER_SUBTILE = 16  # Its accumulators. As many again are never counted as spare.
_PER_REDUCTION = 16
_FOR_GROUPS = 16  # A consumer starts with fewer, and has a second way to store.
_INSTRUCTIONS_PER_REGISTER = 2
_GROUPED_WEIGHT = 3  # On what is live across that choice of a store.
_SWAPPED_WEIGHT = 2  # Neighbours in a thread are not neighbours in memory, so none are packed.
_MANY = 80  # They do for all but rare epilogues, and smaller tiles are slow.

# Instructions for each value. The special function unit's count for more than one.
_INSTRUCTIONS = {
    **dict.fromkeys(("input", "constant", "total", "identity", "index"), 0),
    **dict.fromkeys(("floordiv", "mod"), 2),  # Those are mostly of a row's or a column's index.
    **dict.fromkeys(QUANTIZING, 2),
    **dict.fromkeys(("floor", "ceil", "trunc", "round", *CASTS), 4),
    **dict.fromkeys(("silu", "tanh", "exp", "sqrt", "rsqrt", "keeps"), 4),
    **dict.fromkeys(("sigmoid", "div", "gelu", "gelu_tanh"), 7),
    **dict.fromkeys(("silu_gate", "gelu_gate", "gelu_tanh_gate"), 4),
    **dict.fromkeys(("log", "erf", "logaddexp"), 20),
    "pow": 40,
}
_REDUCTION_INSTRUCTIONS = {"sum": 4, "max": 4, "min": 4, "logsumexp": 9}
_BYTE_INSTRUCTIONS = 3  # For an input, or an output that is stored directly.
_BASE_INSTRUCTIONS = 2  # For a subtile's coordinates and limits.

_INSTRUCTION_NS = 0.004  # For one value, when all of the consumer warps compute.
_PING_PONG_FACTOR = 0.7  # Half of them do, but two warpgroups' epilogues may overlap.
_PING_PONG_SHARE = 0.15  # Of an epilogue, that ping-pong can't hide.
_WAIT_NS = 400  # For a subtile to arrive, or for its buffer to be read.
_PLAIN_BUFFER_ROWS = 128  # What the cost models set aside for the epilogue.


class Work(NamedTuple):
    """What an epilogue does for each element of the result. Tensors count by their bytes."""

    read: int  # Full-size inputs.
    written: int  # Full-size outputs, with any D.
    staged_inputs: int  # Those that pass through shared memory.
    staged_outputs: int  # The share of those that one buffer holds.
    direct: int  # The full-size operands but D that don't.
    vectors: int  # Operands with a value for each row or column, and such scales.
    reductions: int
    instructions: int


class TileCost(NamedTuple):
    """What an epilogue adds to a tile."""

    value_ns: float  # For each accumulator.
    exposed_value_ns: float  # The part of that in which the tensor cores wait.
    smem_rows: int  # Of 128 bytes, that the stages lose.


@lru_cache(maxsize=1024)
def work_of(kind: GemmKind) -> Work:
    """Return the work of a kind's epilogue. With none, it is the store of the result."""
    written = widest = kind.c.element_type.bytes if kind.has_result else 0
    scales = [x for x in (kind.a_scale, kind.b_scale) if x and x.block == PER_ROW]
    read = staged = direct = 0
    vectors = Float32.bytes * len(scales)
    if kind.epilogue is None:
        return Work(read, written, staged, widest, direct, vectors, 0, 0)
    program = kind.epilogue.program
    loads = Counter(node.name for node in program.nodes if node.function == "input")
    stores = Counter(output.name for output in program.outputs)
    tables = {node.name for node in program.nodes if isinstance(node.columns, Table)}
    rearranged = {x.name for x in program.nodes if x.columns or x.half in ALTERNATING}
    rearranged |= {x.name for x in program.outputs if x.half in ALTERNATING}
    for name, tensor in kind.epilogue.operands:
        if tensor is None or tensor.strides[:2] == (0, 0) or name in program.scale_outputs:
            continue
        size = dtype_named(tensor.dtype).bytes
        if name in tables:  # They are held for a whole head.
            vectors += 2 * size
            continue
        if not tensor.is_full_size:
            vectors += size
            continue
        read, written = read + loads[name] * size, written + stores[name] * size
        if tensor.vector * size < CHUNK_BYTES or size > Float32.bytes or name in rearranged:
            direct += (loads[name] + stores[name]) * size
        else:
            staged += loads[name] * size
            if name in stores:
                widest = max(widest, size)
    direct += max(staged - STAGED_INPUT_BYTES, 0)
    staged = min(staged, STAGED_INPUT_BYTES)
    reductions = sum(output.reduction is not None for output in program.outputs)
    slots = widest * slots_per_buffer(len(program.outputs) - reductions - len(program.quantized))
    return Work(read, written, staged, slots, direct, vectors, reductions, _instructions(program))


def _instructions(program: Program) -> int:
    reductions = [output.reduction for output in program.outputs if output.reduction]
    count = sum(_INSTRUCTIONS.get(node.function, 1) for node in program.nodes)
    return count + sum(_REDUCTION_INSTRUCTIONS[reduction.function] for reduction in reductions)


def bytes_moved(kind: GemmKind) -> tuple[float, float]:
    """Return the bytes that the epilogue reads, and that it writes, for each accumulator."""
    work, halves = work_of(kind), 2 if kind.is_gated else 1
    return work.read / halves, work.written / halves


def fits_registers(kind: GemmKind, config: Sm90Config) -> bool:
    """Whether what the epilogue holds is likely to fit beside the accumulators, without spills."""
    if config.split_k > 1:  # The accumulators are gone when the epilogue runs.
        return True
    if kind.partner_distance and kind.b_scale and kind.b_scale.block == PER_ROW:
        return config.spare_registers > _MANY  # It holds tables, and the scales of two subtiles.
    work, ends_anywhere = work_of(kind), kind.form in ("grouped", "masked")
    weight = _GROUPED_WEIGHT if ends_anywhere else _SWAPPED_WEIGHT if config.swap_ab else 1
    if kind.has_matrices:
        needed = _PER_NARROW_BYTE * (work.vectors + 2 * weight * work.direct)
        needed += _PER_REDUCTION * work.reductions
        needed += _FOR_GROUPS if ends_anywhere else 0
        needed += _FOR_GROUPS if kind.is_gathered else 0
        needed += _staging_registers(kind, config, ends_anywhere)
    else:
        needed = _PER_BYTE * weight * work.vectors
    if kind.epilogue or kind.a.element_type.width == 8:  # Those mostly come with scales.
        needed = max(needed, _PER_BYTE)
    # A grouped scheduler takes some of the consumers' registers.
    if ends_anywhere or kind.form == "k_grouped":
        needed = max(needed, _FOR_GROUPS)
    needed = min(needed, _MANY)
    if config.swap_ab:  # A thread then has a value of a row's operand for each of its columns.
        needed = max(needed, _PER_BYTE * _SWAPPED_WEIGHT * _row_input_bytes(kind))
    return config.spare_registers >= needed


def _row_input_bytes(kind: GemmKind) -> int:
    """Return the bytes of an epilogue's operands that have one value for each row."""
    tensors = [x for _, x in kind.epilogue.operands if x] if kind.epilogue else []
    by_rows = [x for x in tensors if x.strides[0] != 0 and x.strides[1] == 0]
    return sum(dtype_named(x.dtype).bytes for x in by_rows)


def _staging_registers(kind: GemmKind, config: Sm90Config, ends_anywhere: bool) -> int:
    """Return what a subtile's full-size operands and its arithmetic take, of the spare ones."""
    work = work_of(kind)
    inputs, outputs = _PER_NARROW_BYTE * work.staged_inputs, _PER_NARROW_BYTE * work.written
    values = _PER_SUBTILE * (2 if kind.is_gated else 1)
    temporaries = work.instructions // _INSTRUCTIONS_PER_REGISTER - _PER_SUBTILE
    if not config.ping_pong:
        return inputs + outputs + temporaries
    if ends_anywhere and inputs:  # A loop over the subtiles copies the accumulators of each.
        return inputs + outputs + temporaries + values
    if config.swap_ab and work.staged_inputs >= Float32.bytes:
        return _SWAPPED_WEIGHT * inputs + temporaries + values
    return max(inputs, outputs - values) + temporaries  # Outputs take the place of what they use.


@lru_cache(maxsize=1 << 14)
def tile_cost(kind: GemmKind, config: Sm90Config) -> TileCost:
    """Return what a kind's epilogue adds to the tiles of a config that doesn't split K."""
    if kind.epilogue is None:
        return TileCost(0, 0, 0)
    work, halves = work_of(kind), 2 if kind.is_gated else 1
    moving = _BYTE_INSTRUCTIONS * (work.staged_inputs + work.direct)
    busy = (_BASE_INSTRUCTIONS + (work.instructions + moving) / halves) * _INSTRUCTION_NS
    waits = _waits(work, config, halves) if kind.has_matrices else 0
    waiting = waits * _WAIT_NS / (config.tile_m * config.tile_n)
    buffer = 4 * config.warpgroups * WARP_ROWS * NARROW_SUBTILE // SWIZZLE_BYTES
    rows = 2 * buffer * (work.staged_inputs + work.staged_outputs) if kind.has_matrices else 0
    lost = max(rows - _PLAIN_BUFFER_ROWS, 0)
    total = busy + waiting
    if config.ping_pong:
        return TileCost(total * _PING_PONG_FACTOR, total * _PING_PONG_SHARE, lost)
    return TileCost(total, total, lost)


def _waits(work: Work, config: Sm90Config, halves: int) -> float:
    """Return how often a warp waits for memory, in a tile with full-size operands."""
    subtiles = config.acc_regs / halves / _PER_SUBTILE
    if work.read > work.staged_inputs:
        return subtiles
    if config.ping_pong:  # No store is deferred, so the buffers are used over and over.
        return subtiles * work.written / max(2 * work.staged_outputs, 1)
    if not work.read:
        return 0
    spare = config.spare_registers - _PER_SUBTILE - REGS_PER_INPUT_BYTE * work.read
    held = max(spare, 0) // (_PER_NARROW_BYTE * work.read)
    return max(subtiles - held - 2, 0) / 2 + 1  # Two are in the buffers, or on their way there.
