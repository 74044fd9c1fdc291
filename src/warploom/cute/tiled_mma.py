"""An MMA atom repeated over threads, and each thread's share of the operands."""

from __future__ import annotations

from typing import Any

from ..frontend.user_op import public_op
from ..layout import (
    Layout,
    append,
    complement,
    composition,
    concat,
    is_static,
    logical_divide,
    pretty_str,
    product_each,
    rank,
    right_inverse,
    size,
    slice_,
    tiled_product,
    zipped_divide,
)
from .atom import MmaAtom, MmaOp, MmaTrait, make_mma_atom
from .tensor import Tensor

# The modes of (M, N, K) that each operand has.
_MODES = {"A": (0, 2), "B": (1, 2), "C": (0, 1)}


class TiledMma(MmaAtom):
    """An MMA atom repeated over threads in M, N and K, from `make_tiled_mma`.

    `get_slice` gives the view with which a thread partitions the operands, and `cute.gemm` runs it.
    """

    def __init__(
        self, op: MmaOp, trait: MmaTrait, thr_layout_vmnk: Layout, permutation_mnk: tuple[Any, ...]
    ) -> None:
        super().__init__(op, trait)
        self.thr_layout_vmnk = thr_layout_vmnk
        self.permutation_mnk = permutation_mnk

    def __str__(self) -> str:
        return (
            f"Tiled MMA\n  Thr Layout VMNK: {self.thr_layout_vmnk}\n"
            f"  Permutation MNK: {pretty_str(self.permutation_mnk)}\n{super().__str__()}"
        )

    @property
    def size(self) -> int:
        """The number of threads."""
        return int(size(self.thr_layout_vmnk))

    def get_tile_size(self, mode_idx: int) -> int:
        """Return the extent of the tiled MMA in M, N or K, for a `mode_idx` of 0, 1 or 2."""
        if mode_idx not in (0, 1, 2):
            raise ValueError(f"a tiled MMA has the modes 0, 1 and 2, not {mode_idx}")
        return int(size(self.permutation_mnk[mode_idx]))

    @property
    def tv_layout_A_tiled(self) -> Layout:
        """The layout from (thread, value) to the column-major index in the (M, K) tile."""
        return self._tv_layout("A")

    @property
    def tv_layout_B_tiled(self) -> Layout:
        """The layout from (thread, value) to the column-major index in the (N, K) tile."""
        return self._tv_layout("B")

    @property
    def tv_layout_C_tiled(self) -> Layout:
        """The layout from (thread, value) to the column-major index in the (M, N) tile."""
        return self._tv_layout("C")

    @public_op
    def get_slice(self, thr_idx: Any) -> ThrMma:
        """Return the `ThrMma` of thread `thr_idx`. It shares this object's fields.

        For a tcgen05 MMA the index is that of the CTA in its pair, or 0.
        """
        return ThrMma(self, thr_idx)

    get_thread_slice = get_slice

    @public_op
    def partition_shape_A(self, shape_mk: Any) -> Any:
        """Return the shape (V, M, K, ...) that `partition_A` gives for an A of this shape."""
        return self._partition("A", Layout(shape_mk), (0, 0, 0, 0)).shape

    @public_op
    def partition_shape_B(self, shape_nk: Any) -> Any:
        """Return the shape (V, N, K, ...) that `partition_B` gives for a B of this shape."""
        return self._partition("B", Layout(shape_nk), (0, 0, 0, 0)).shape

    @public_op
    def partition_shape_C(self, shape_mn: Any) -> Any:
        """Return the shape (V, M, N, ...) that `partition_C` gives for a C of this shape."""
        return self._partition("C", Layout(shape_mn), (0, 0, 0, 0)).shape

    def _thrfrg_A(self, input: Any) -> Any:
        return self._by_thread("A", input)

    def _thrfrg_B(self, input: Any) -> Any:
        return self._by_thread("B", input)

    def _thrfrg_C(self, input: Any) -> Any:
        return self._by_thread("C", input)

    def _of_operand(self, operand: str, mnk: Any) -> tuple[Any, Any]:
        """Return the two of the extents (M, N, K) that an operand has, as it is stored."""
        first, second = (mnk[mode] for mode in _MODES[operand])
        if operand == "A" and self._trait.compression > 1:
            if type(second) is not int:
                raise ValueError(f"the K of a sparse MMA is tiled by an int, not by {second}")
            second //= self._trait.compression
        return first, second

    def _by_thread(self, operand: str, matrix: Any) -> Any:
        """Rearrange (X, Y, ...) as ((lane, (atom X, atom Y)), (value, (rest X, rest Y, ...)))."""
        if rank(matrix) < 2:
            raise ValueError(
                f"{operand} needs at least two modes, but its shape is {pretty_str(matrix.shape)}"
            )
        modes = _MODES[operand]
        permuted = logical_divide(matrix, self._of_operand(operand, self.permutation_mnk))
        atoms = zipped_divide(permuted, self._of_operand(operand, self.shape_mnk))
        shared_out = composition(atoms, (self._trait.layouts[operand], None))
        counts = [size(self.thr_layout_vmnk, 1 + mode) for mode in modes]
        return zipped_divide(shared_out, (None, counts))

    def _partition(self, operand: str, matrix: Any, vmnk: tuple[Any, ...]) -> Any:
        thread = (vmnk[0], tuple(vmnk[1 + mode] for mode in _MODES[operand]))
        return slice_(self._by_thread(operand, matrix), (thread, (None, (None,) * rank(matrix))))

    def _tv_layout(self, operand: str) -> Layout:
        modes = _MODES[operand]
        tile = Layout(self._of_operand(operand, product_each(self.permutation_mnk)))
        threads, values = (self._by_thread(operand, tile)[half] for half in (0, 1))
        vmnk = self.thr_layout_vmnk
        # Atoms along the mode that the operand lacks all hold the same elements.
        by_vmnk = [Layout(extent, 0) for extent in product_each(vmnk)]
        by_vmnk[0] = threads[0]
        for index, mode in enumerate(modes):
            by_vmnk[1 + mode] = threads[1][index]
        numbering = right_inverse(concat(vmnk, complement(vmnk, 1)))
        return concat(composition(concat(*by_vmnk, Layout(1, 0)), numbering), values)


class ThrMma(TiledMma):
    """One thread's view of a tiled MMA, from `get_slice`.

    `partition_A`, `partition_B` and `partition_C` give the thread's elements of each operand. In
    their shapes, V is the thread's values in one instruction, and the next two modes count the
    instruction's repeats.
    """

    def __init__(self, tiled: TiledMma, thr_idx: Any) -> None:
        super().__init__(tiled.op, tiled._trait, tiled.thr_layout_vmnk, tiled.permutation_mnk)
        self.thr_idx = thr_idx

    @public_op
    def partition_A(self, input_mk: Tensor) -> Tensor:
        """Return the thread's elements of A (M, K, ...), as (V, repeats in M, in K, ...)."""
        return self._share("A", input_mk)

    @public_op
    def partition_B(self, input_nk: Tensor) -> Tensor:
        """Return the thread's elements of B (N, K, ...), as (V, repeats in N, in K, ...)."""
        return self._share("B", input_nk)

    @public_op
    def partition_C(self, input_mn: Tensor) -> Tensor:
        """Return the thread's elements of C (M, N, ...), as (V, repeats in M, in N, ...)."""
        return self._share("C", input_mn)

    def _share(self, operand: str, matrix: Tensor) -> Tensor:
        share: Tensor = self._partition(
            operand, matrix, self.thr_layout_vmnk.get_flat_coord(self.thr_idx)
        )
        return share


@public_op
def make_tiled_mma(
    op_or_atom: MmaOp | MmaAtom,
    atom_layout_mnk: Any = (1, 1, 1),
    permutation_mnk: Any = None,
    **kwargs: Any,
) -> TiledMma:
    """Return the tiled MMA that repeats an MMA operation or atom over more threads.

    - `atom_layout_mnk` is the number of atoms along M, N and K, as a shape or a layout. With
      `(2, 2, 1)`, an `mma.sync` is spread over 2 x 2 warps.
    - `permutation_mnk` has a tiler for each mode, or None. An int widens the tile beyond what the
      threads cover at once, and a layout also reorders that mode.
    - The other keywords set fields of the atom.
    """
    atom = op_or_atom if isinstance(op_or_atom, MmaAtom) else make_mma_atom(op_or_atom)
    atoms = atom_layout_mnk if isinstance(atom_layout_mnk, Layout) else Layout(atom_layout_mnk)
    tilers = () if permutation_mnk is None else tuple(permutation_mnk)
    if rank(atoms) > 3 or len(tilers) > 3 or not is_static((atoms, tilers)):
        raise ValueError(
            "atom_layout_mnk and permutation_mnk are static and have the modes M, N and K, "
            f"but are {atoms} and {pretty_str(tilers)}"
        )
    threads = tiled_product(atom.thr_id, append(atoms, Layout(1, 0), 3))
    permutation = []
    for mode, (name, tiler) in enumerate(zip("MNK", (*tilers, None, None, None))):
        covered = atom.shape_mnk[mode] * size(threads, 1 + mode)
        if tiler is not None and size(tiler) % covered:
            raise ValueError(
                f"the atoms cover {covered} of {name}, which must divide "
                f"the permutation {pretty_str(tiler)}"
            )
        permutation.append(covered if tiler is None else tiler)
    return TiledMma(atom.op, atom._trait.unpack(**kwargs), threads, tuple(permutation))
