"""A GEMM as plain data: what a kernel compiles in, and the sizes that it takes at run time.

All of it is hashable, and has the same `repr` in every process. Types go by their names.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, TypeAlias

import warploom
from warploom import Numeric

from ..common.convolution import Convolution
from ..common.fragments import WARP_ROWS
from ..common.groups import Groups
from ..common.scales import A_BLOCKS, Block
from ..common.tensors import CHUNK_BYTES
from ..fusion import Program, workspace_bytes
from ..fusion.program import BLOCK_COLUMNS, CHUNKS
from .dtypes import MIXED_DTYPES, mma_dtype

Form: TypeAlias = Literal["dense", "grouped", "k_grouped", "masked", "convolution"]


def dtype_named(name: str) -> type[Numeric]:
    """Return the type that has a name such as "BFloat16"."""
    dtype = getattr(warploom, name, None)
    if not (isinstance(dtype, type) and issubclass(dtype, Numeric)):
        raise ValueError(f"{name!r} is not the name of a type")
    return dtype


def chunk_of(dtype: type[Numeric]) -> int:
    """Return how many elements make the widest access."""
    return int(8 * CHUNK_BYTES // dtype.width)


class TensorKind(NamedTuple):
    """What is known of a tensor whatever its sizes, or what a kernel requires of one."""

    dtype: str
    major: str | None = None  # The mode of stride 1: "m", "n" or "k". None allows any strides.
    alignment: int = 1  # Of the address, in bytes.
    stride_divisor: int = 1  # Divides the other strides.
    extent_divisor: int = 1  # Divides the extent of the major mode.
    fits_tma: bool = False  # Its rows are in order, apart, and under 2^40 bytes from each other.
    is_compact: bool = False  # It has no gaps. Only a convolution's tensors are examined for that.
    is_broadcast: bool = False  # One matrix serves every batch.
    # If no one stride steps through the batch: whether each of its modes is broadcast.
    batch_modes: tuple[bool, ...] = ()

    @classmethod
    def strided(cls, dtype: type[Numeric]) -> TensorKind:
        """Return the kind of which nothing is known but that each element is aligned."""
        return cls(dtype.__name__, None, max(dtype.width // 8, 1))

    @classmethod
    def aligned(cls, dtype: type[Numeric], major: str) -> TensorKind:
        """Return the kind whose rows along `major` are whole chunks of 16 bytes, and aligned."""
        return cls(dtype.__name__, major, CHUNK_BYTES, chunk_of(dtype), chunk_of(dtype))

    @property
    def element_type(self) -> type[Numeric]:
        return dtype_named(self.dtype)

    def with_batch_of(self, other: TensorKind) -> TensorKind:
        """Return this layout of a matrix, in the batch that another kind has."""
        return self._replace(is_broadcast=other.is_broadcast, batch_modes=other.batch_modes)

    def satisfies(self, required: TensorKind) -> bool:
        """Whether every tensor of this kind is also of another, broadcast or not."""
        return (
            self.dtype == required.dtype
            and required.major in (None, self.major)
            and self.alignment % required.alignment == 0
            and self.stride_divisor % required.stride_divisor == 0
            and self.extent_divisor % required.extent_divisor == 0
            and (self.fits_tma or not required.fits_tma)
            and (self.is_compact or not required.is_compact)
        )

    def nearest(self, layouts: Sequence[TensorKind]) -> TensorKind | None:
        """Return the first of some layouts that this kind satisfies, or else one that is near."""
        near = min(layouts, key=lambda x: x.major not in (None, self.major), default=None)
        return next(filter(self.satisfies, layouts), near)


class ScaleKind(NamedTuple):
    """An operand's scale factors, and the rows, K and batches that share one.

    Factors and zero points are matrices whose modes are "m", for the operand's rows, and "k".
    """

    factors: TensorKind
    block: Block
    is_swizzled: bool = False  # They are in Blackwell's chunks of 128 by 4.
    batches: int | None = 1
    zero_points: TensorKind | None = None

    def satisfies(self, required: ScaleKind) -> bool:
        """Whether every scale of this kind is also of another, which has the same block."""
        own, its = self.zero_points, required.zero_points
        return (
            self.is_swizzled == required.is_swizzled
            and self.factors.satisfies(required.factors)
            and (own.satisfies(its) if own and its else own is its)
        )

    @property
    def varies_along_k(self) -> bool:
        return self.block[1] is not None


#: The layouts that the operand "a", "b" or "c" of a type may have, the fastest first.
Layouts: TypeAlias = Callable[[str, type[Numeric]], list[TensorKind]]
#: The scales of A and of B.
Scaling: TypeAlias = tuple[ScaleKind | None, ScaleKind | None]


class EpilogueTensorKind(NamedTuple):
    """A tensor that an epilogue reads or writes, seen as (M, N, L)."""

    dtype: str
    strides: tuple[int | None, ...]  # 0 where it is broadcast, 1, or None for any.
    vector: int  # Divides its address and the strides that are None, in elements.

    @property
    def is_full_size(self) -> bool:
        """Whether it has a value for each element of the result."""
        return 0 not in self.strides[:2]


class EpilogueKind(NamedTuple):
    """An epilogue's program, and its operands by name: a tensor's kind, or None for a number."""

    program: Program
    operands: tuple[tuple[str, EpilogueTensorKind | None], ...] = ()
    column_divisor: int = 1  # Divides the result's columns.


class GemmKind(NamedTuple):
    """All that a kernel compiles in, apart from its config. It has no run-time size.

    A is (M, K), B is (N, K) and C is (M, N). With a `convolution`, A is the images and B the
    filters, of a `window` of taps. The vectors of `Groups` have their kinds under the same names.
    """

    a: TensorKind
    b: TensorKind
    c: TensorKind
    acc_dtype: str = "Float32"
    a_scale: ScaleKind | None = None
    b_scale: ScaleKind | None = None
    offsets: TensorKind | None = None
    convolution: Convolution | None = None
    window: tuple[int, ...] = ()
    epilogue: EpilogueKind | None = None
    k_offsets: TensorKind | None = None
    row_counts: TensorKind | None = None
    a_indices: TensorKind | None = None
    b_indices: TensorKind | None = None

    @property
    def form(self) -> Form:
        if self.convolution is not None:
            return "convolution"
        if self.k_offsets is not None:
            return "k_grouped"
        if self.row_counts is not None:
            return "masked"
        return "grouped" if self.is_grouped else "dense"

    @property
    def is_mixed(self) -> bool:
        """Whether one input is narrow, and is widened to the 16-bit floats of the other."""
        return (self.a.element_type, self.b.element_type) in MIXED_DTYPES

    @property
    def narrow(self) -> Literal["a", "b"] | None:
        """Which input that is."""
        if not self.is_mixed:
            return None
        return "b" if self.a.element_type is self.mma_dtype else "a"

    @property
    def mma_dtype(self) -> type[Numeric]:
        """The type in which A is multiplied."""
        return mma_dtype(self.a.element_type, self.b.element_type)

    @property
    def vectors(self) -> dict[str, TensorKind]:
        """The kinds of those of `Groups` that there are, by name."""
        return {name: kind for name in Groups._fields if (kind := getattr(self, name))}

    @property
    def is_grouped(self) -> bool:
        """Whether the rows are in groups that end at `offsets`."""
        return self.offsets is not None

    @property
    def is_gathered(self) -> bool:
        return self.a_indices is not None or self.b_indices is not None

    @property
    def is_gated(self) -> bool:
        """Whether C has a column for each two rows of B."""
        return self.epilogue is not None and self.epilogue.program.is_gated

    @property
    def loads_halves(self) -> bool:
        """Whether a tile takes its rows of B from both halves, as a gate by `chunk` needs."""
        return self.epilogue is not None and self.epilogue.program.accumulator_halves == CHUNKS

    @property
    def is_interleaved(self) -> bool:
        """Whether the halves of a gate are in alternating columns."""
        return self.is_gated and not self.loads_halves

    @property
    def partner_distance(self) -> int:
        """How far apart the columns are that the epilogue rotates together, or 0 if not far."""
        partner = self.epilogue and self.epilogue.program.distant_partner
        return partner.distance if partner else 0

    @property
    def has_result(self) -> bool:
        """Whether C is stored. If the epilogue has no D, it gives only a shape."""
        return self.epilogue is None or self.epilogue.program.has_result

    @property
    def has_matrices(self) -> bool:
        """Whether the epilogue has full-size operands, beside a result that the GEMM stores."""
        if self.is_interleaved and self.has_result:
            return True
        if self.epilogue is None:
            return False
        program, operands, _ = self.epilogue
        return any(
            x and x.is_full_size and name not in program.scale_outputs for name, x in operands
        )

    @property
    def block_columns(self) -> int:
        """The accumulator's columns that make one block of FP8 in the epilogue, or else 0."""
        if self.epilogue is None or not self.epilogue.program.quantized:
            return 0
        return 2 * BLOCK_COLUMNS if self.is_gated else BLOCK_COLUMNS

    @property
    def has_block_scales(self) -> bool:
        """Whether the scales vary along K, so that the mainloop has to apply them."""
        return any(scale and scale.varies_along_k for scale in (self.a_scale, self.b_scale))

    @property
    def has_column_scales(self) -> bool:
        """Whether both inputs have 1x128 scales, so that each accumulator has its own factor."""
        return all(scale and scale.block == A_BLOCKS for scale in (self.a_scale, self.b_scale))


class GemmProblem(NamedTuple):
    """One call: its kind, its sizes, and what it allows for the sake of speed."""

    kind: GemmKind
    m: int  # The rows of C: of all groups of rows, or a convolution's output pixels.
    n: int  # The rows of B, before any gate halves them.
    k: int  # Of all groups along K. For a convolution, the values of a window.
    batch: int = 1  # Of C.
    groups: int = 0  # 0 unless it is grouped, along either mode, or masked.
    a_pitch: int | None = None  # The bytes between the rows of a K-major A, if not those of K.
    fast_accumulation: bool = False  # FP8 accumulators may stay in the tensor cores.
    max_sms: int | None = None
    expected_m: int | None = None  # The caller's guess at the rows in use of a masked group.
    input_batches: tuple[int, int] | None = None  # See `matrices`. None leaves it to the kind.

    @property
    def matrices(self) -> tuple[int, int]:
        """How many different matrices A and B have."""
        count = self.groups if self.kind.is_grouped else self.batch
        of_a, of_b = (1 if x.is_broadcast else count for x in (self.kind.a, self.kind.b))
        return self.input_batches or (of_a, of_b)

    @property
    def least_bytes(self) -> int:
        """The bytes of A, B and C."""
        (of_a, of_b), kind = self.matrices, self.kind
        bits = of_a * self.m * kind.a.element_type.width + of_b * self.n * kind.b.element_type.width
        inputs = bits * self.k // 8
        return int(inputs + self.batch * self.m * self.n * kind.c.element_type.bytes)

    @property
    def typical(self) -> tuple[int, int, int]:
        """The M and K of a mean group or batch, and how many of those there are."""
        if self.kind.is_grouped:
            return self.m // self.groups, self.k, self.groups
        if self.kind.k_offsets is not None:
            return self.m, self.k // (self.groups or 1), self.groups
        return min(self.m, self.expected_m or self.m), self.k, self.batch

    @property
    def is_empty(self) -> bool:
        """Whether the result has no elements."""
        return not (self.m and self.n and self.batch)

    def epilogue_workspace_bytes(self, slot_columns: int) -> int:
        """Return the workspace that the epilogue's reductions need, apart from the kernel's own."""
        if self.kind.epilogue is None:
            return 0
        columns = self.n // 2 if self.kind.is_gated else self.n
        shape = self.m, columns, self.batch
        groups = self.groups if self.kind.is_grouped else 0
        return workspace_bytes(self.kind.epilogue.program, shape, groups, (WARP_ROWS, slot_columns))
