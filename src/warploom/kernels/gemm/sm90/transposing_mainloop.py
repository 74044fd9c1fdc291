"""WGMMAs of TF32 whose A is M-major, which they take only by way of the registers."""

from __future__ import annotations

from warploom import Boolean, Float32, Int32, TFloat32, Uint32, cute
from warploom.cute.nvgpu import warpgroup
from warploom.utils import hopper_helpers

from ...common.fragments import WARP_ROWS, WARPGROUP_ROWS, own_rows
from ...common.tensors import Index, is_constant
from ..interfaces import Loader
from ..problem import GemmKind, GemmProblem
from .config import Sm90Config
from .mainloop import WgmmaMainloop

_MMA_K = 8
# On a GH100: to copy an element, and what swapping A and B adds, for the few tiles that it leaves,
# for each element of the result and for each multiplication.
_COPIED_NS, _SWAPPED_NS, _SWAPPED_RESULT_NS, _SWAPPED_FMA_NS = 3.2e-3, 6000, 6e-4, 2.5e-7


def transposes(a: cute.Tensor) -> bool:
    """Whether the kernel's A needs this mainloop."""
    return a.element_type.width == 32 and is_constant(a.stride[0], 1)


def transposing_refusal(kind: GemmKind, config: Sm90Config) -> str | None:
    """Return why a config can't take TF32 in a kind's major modes, if it can't."""
    a, b = (kind.b, kind.a) if config.swap_ab else (kind.a, kind.b)
    if a.element_type.width != 32 or a.major == b.major == "k":
        return None
    if b.major != "k":
        return "of TF32, only the operand that gives the WGMMAs their rows can be transposed"
    # A thread has a stage's fragments in flight, and those of the next.
    if config.tile_m < WARPGROUP_ROWS or config.spare_registers < config.rows // 2:
        return "transposing TF32 needs a tile of 64 rows or more, and spare registers"
    return None


def is_copy_faster(problem: GemmProblem) -> bool:
    """Whether an N-major B of TF32 is better copied than swapped with A and transposed here."""
    b, m, n, k, batch = problem.kind.b, problem.m, problem.n, problem.k, problem.batch
    if b.dtype != "TFloat32" or b.major != "n":
        return False
    swapping = _SWAPPED_NS + m * n * batch * (_SWAPPED_RESULT_NS + k * _SWAPPED_FMA_NS)
    return problem.matrices[1] * n * k * _COPIED_NS < swapping


class TransposingMainloop(WgmmaMainloop):
    """Reads a stage's A from shared memory while the WGMMAs of the stage before still run."""

    def __init__(self, a: Loader, b: Loader, rows: int) -> None:
        self._loaders, self._rows, self._columns = (a, b), rows, b.rows
        k_major, tile = b.order.mma_major_mode(), (WARPGROUP_ROWS, b.rows)
        self._mma = hopper_helpers.make_trivial_tiled_mma(
            a.dtype,
            b.dtype,
            k_major,
            k_major,
            Float32,
            (1, 1, 1),
            tile,
            warpgroup.OperandSource.RMEM,
        )

    def start(self, row_block: Index) -> None:
        """Take block number `row_block` of each tile's rows, and allocate `acc`."""
        a, b = self._loaders
        self._smem_a = cute.recast_tensor(a.smem, Uint32)
        self._a = self._mma.make_fragment_A(self._mma.partition_shape_A((self._rows, a.tile_k)))
        self._b = self._mma.make_fragment_B(self._mma.get_slice(0).partition_B(b.smem))
        self._first_row = row_block * self._rows + cute.arch.warp_idx() % 4 * WARP_ROWS
        self.acc = self._make_acc(self._rows)

    def multiply(self, stage: Int32, is_first: Boolean) -> None:
        """Wait for the WGMMAs of the stage before, and start those of this one."""
        # A lane has two places along K. Odd lanes read the second first, so that no banks conflict.
        own = cute.arch.lane_idx() % 4
        places, is_odd = (own + own % 2 * 4, own + (1 - own % 2) * 4), own % 2 != 0
        loaded = [
            [
                self._smem_a[row, step + k, stage]
                for k in places
                for row in own_rows(self._first_row + block)
            ]
            for step in range(0, self._loaders[0].tile_k, _MMA_K)
            for block in range(0, self._rows, WARPGROUP_ROWS)
        ]
        warpgroup.wait_group(0)
        words = [cute.where(is_odd, four[at ^ 2], four[at]) for four in loaded for at in range(4)]
        self._a.store(cute.TensorSSA(words, self._a.shape).bitcast(TFloat32))
        self._issue(self.acc, self._a, stage, accumulates=~is_first)
