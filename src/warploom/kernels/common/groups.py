"""How a GEMM is divided into groups, and which of its operands are gathered."""

from __future__ import annotations

from typing import NamedTuple

from warploom import cute

from .tensors import Index


class Groups(NamedTuple):
    """Vectors of Int32, which are read on the device. At most one of the first three is given.

    `offsets` has the end of each group of rows. A is (M, K, 1), B (N, K, G) and C (M, N, 1). The
    rows after the last group are zeroed.

    `k_offsets` has the end of each group along K. A is (M, K, 1), B (N, K, 1) and C (M, N, G). An
    empty group has accumulators of zero, and nothing outside a group reaches it, not even a NaN.
    With scales that vary along K, a group ends where one of their blocks does.

    `row_counts` has the rows of each batch that are in use. A is (M, K, G), B (N, K, G) and
    C (M, N, G). The other rows of C are zeroed, whatever A holds there.

    Indices gather along the mode that is grouped. With `offsets`, row i of A is row `a_indices[i]`
    of the tensor. With `k_offsets`, element k along K of an operand is that at its `indices[k]`.
    Indices after the last group are not used, and a bad one never reads outside the tensor.
    """

    offsets: cute.Tensor | None = None
    k_offsets: cute.Tensor | None = None
    row_counts: cute.Tensor | None = None
    a_indices: cute.Tensor | None = None
    b_indices: cute.Tensor | None = None

    @property
    def is_dense(self) -> bool:
        """Whether there are no groups."""
        return all(vector is None for vector in self)

    @property
    def is_gathered(self) -> bool:
        return self.a_indices is not None or self.b_indices is not None

    @property
    def of_rows(self) -> cute.Tensor | None:
        """The vector that says where the rows in use end: `offsets`, `row_counts` or neither."""
        return self.row_counts if self.offsets is None else self.offsets

    def k_of(self, a: cute.Tensor) -> Index:
        """Return the K of all groups together, given the tensor that holds A."""
        if self.k_offsets is not None and self.a_indices is not None:
            return cute.size(self.a_indices)
        return a.shape[1]

    def check_major_modes(self, a_is_k_major: bool, b_is_k_major: bool) -> None:
        """Refuse an operand whose major mode is grouped, for a kernel that loads whole chunks."""
        if self.offsets is not None and not a_is_k_major:
            raise ValueError("a group may start at any row, so a grouped A must be K-major")
        if self.k_offsets is not None and (a_is_k_major or b_is_k_major):
            raise ValueError("a group may start anywhere in K, so neither A nor B can be K-major")


NO_GROUPS = Groups()
