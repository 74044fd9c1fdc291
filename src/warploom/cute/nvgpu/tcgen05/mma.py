"""`tcgen05.mma`: the MMA of one CTA or of a pair, which accumulates in TMEM."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import Any, ClassVar

from ....frontend.numeric import (
    BFloat16,
    Float4E2M1FN,
    Float6E2M3FN,
    Float6E3M2FN,
    Float8E4M3FN,
    Float8E5M2,
    Float8E8M0FNU,
    Float16,
    Float32,
    Int8,
    Int32,
    Numeric,
    Scalar,
    TFloat32,
    Uint8,
    Uint16,
    to_ir,
)
from ....frontend.user_op import public_op
from ....isa.tcgen05 import UmmaCommit
from ... import atom
from ...arch.operands import shared_address
from ...pointer import Pointer
from ..modes import CtaGroup, OperandMajorMode
from . import issue
from .issue import Field as Field
from .layouts import SmemLayoutAtomKind as SmemLayoutAtomKind

_ACC_FORMATS = {Float16: 0, Float32: 1, Int32: 2}
_SMALL_FLOATS = {Float8E4M3FN: 0, Float8E5M2: 1, Float6E2M3FN: 3, Float6E3M2FN: 4, Float4E2M1FN: 5}


class OperandSource(Enum):
    """Whether a tcgen05 MMA reads A from TMEM or from shared memory."""

    TMEM = "tmem"
    SMEM = "smem"


@dataclass(frozen=True)
class MmaOp(atom.MmaOp):
    """The base of the `tcgen05.mma` operations, which accumulate in TMEM.

    With `CtaGroup.TWO` the instruction's shape is that of both CTAs together. Each CTA has 64 or
    128 of M, and an equal part of B's rows. N is up to 256, and a multiple of 8 for each CTA. K is
    32 bytes. B is read from shared memory, and A from where `a_src` says.

    A whole warp calls `cute.gemm`, in the even CTA of a pair, and one of its lanes issues the MMAs.
    They are asynchronous: `commit` makes an mbarrier track their completion.
    """

    a_dtype: type[Numeric]
    b_dtype: type[Numeric]
    acc_dtype: type[Numeric]
    shape_mnk: tuple[int, ...]
    cta_group: CtaGroup
    a_src: OperandSource
    a_major_mode: OperandMajorMode
    b_major_mode: OperandMajorMode

    descriptive_name: ClassVar[str]
    _kind: ClassVar[str]
    _formats: ClassVar[dict[Any, int]]  # The types of A and B, with their numbers in a descriptor.
    _accumulators: ClassVar[tuple[type[Numeric], ...]] = (Float32,)
    _stored_bits: ClassVar[int] = 8
    _trait: ClassVar[type[issue.MmaTrait]] = issue.MmaTrait

    def __post_init__(self) -> None:
        self._require_among("the type of A", self.a_dtype, list(self._formats))
        self._require_among("the type of B", self.b_dtype, list(self._formats))
        acc_dtypes = (Float32,) if self.a_dtype is BFloat16 else self._accumulators
        self._require_among(f"the accumulator for {self.a_dtype}", self.acc_dtype, acc_dtypes)
        self._require_among("cta_group", self.cta_group, list(CtaGroup))
        self._require_among("a_src", self.a_src, list(OperandSource))
        operands = ("A", self.a_dtype, self.a_major_mode), ("B", self.b_dtype, self.b_major_mode)
        for operand, dtype, mode in operands:
            self._require_among(f"the major mode of {operand}", mode, list(OperandMajorMode))
            self._require(
                mode is OperandMajorMode.K or dtype.width >= 8,
                f"{operand} must be K-major: {dtype} can't be transposed",
            )
        self._require(
            self.a_src is OperandSource.SMEM or self.a_major_mode is OperandMajorMode.K,
            "A must be K-major when it is in TMEM",
        )
        self._check_shape()

    def _check_shape(self) -> None:
        m, n, k = self._settle_shape(self.shape_mnk)
        ctas = self.cta_group.value
        rows = (64, 128) if self._trait in (issue.MmaTrait, issue.IntegerTrait) else (128,)
        self._require_among(f"M for {self.cta_group}", m, [ctas * each for each in rows])
        transposes_bytes = self.b_dtype.width == 8 and self.b_major_mode is OperandMajorMode.MN
        wide_integers = self.a_dtype.is_integer and (n > 32 or ctas == 2)
        step = ctas * (16 if transposes_bytes or wide_integers else 8)
        self._require(
            0 < n <= 256 and n % step == 0,
            f"N must be a multiple of {step} up to 256 for these types, major modes and cta_group, "
            f"not {n}",
        )
        depth = 256 // self._stored_bits * self._trait.compression
        self._require_among(f"K for {self.a_dtype}", k, (depth,))

    @property
    def _reads_a_from_tmem(self) -> bool:
        return self.a_src is OperandSource.TMEM

    @property
    def _acc_format(self) -> int:
        return _ACC_FORMATS[self.acc_dtype]

    def _make_trait(self) -> issue.MmaTrait:
        return self._trait(self)


class _OneTypeOp(MmaOp):
    def __init__(
        self,
        ab_dtype: type[Numeric],
        acc_dtype: type[Numeric],
        instruction_shape: Any,
        cta_group: CtaGroup,
        a_src: OperandSource,
        a_major_mode: OperandMajorMode,
        b_major_mode: OperandMajorMode,
    ) -> None:
        modes = (cta_group, a_src, a_major_mode, b_major_mode)
        super().__init__(ab_dtype, ab_dtype, acc_dtype, instruction_shape, *modes)


class MmaF16BF16Op(_OneTypeOp):
    """A tcgen05 MMA of Float16 or BFloat16 inputs, with a K of 16.

    The accumulator is Float32, or for Float16 may be Float16. `tcgen05.MmaOp` has the other rules.
    """

    descriptive_name = "tcgen05 F16/BF16 MMA Operation"
    _kind, _stored_bits, _accumulators = "f16", 16, (Float16, Float32)
    _formats: ClassVar = {Float16: 0, BFloat16: 1}


class MmaTF32Op(MmaOp):
    """A tcgen05 MMA of TFloat32 inputs, with a K of 8 and a Float32 accumulator.

    Float32 inputs are truncated.
    """

    descriptive_name = "tcgen05 TF32 MMA Operation"
    _kind, _stored_bits = "tf32", 32
    _formats: ClassVar = {TFloat32: 2}

    def __init__(
        self,
        instruction_shape: Any,
        cta_group: CtaGroup,
        a_src: OperandSource,
        a_major_mode: OperandMajorMode,
        b_major_mode: OperandMajorMode,
    ) -> None:
        modes = (cta_group, a_src, a_major_mode, b_major_mode)
        super().__init__(TFloat32, TFloat32, Float32, instruction_shape, *modes)


class MmaI8Op(MmaOp):
    """A tcgen05 MMA of Int8 or Uint8 inputs, with a K of 32 and an Int32 accumulator that wraps."""

    descriptive_name = "tcgen05 I8 MMA Operation"
    _kind, _accumulators = "i8", (Int32,)
    _trait: ClassVar[type[issue.MmaTrait]] = issue.IntegerTrait
    _formats: ClassVar = {Uint8: 0, Int8: 1}

    def __init__(
        self,
        ab_dtype: type[Numeric],
        instruction_shape: Any,
        cta_group: CtaGroup,
        a_src: OperandSource,
        a_major_mode: OperandMajorMode,
        b_major_mode: OperandMajorMode,
    ) -> None:
        modes = (cta_group, a_src, a_major_mode, b_major_mode)
        super().__init__(ab_dtype, ab_dtype, Int32, instruction_shape, *modes)


class MmaFP8Op(_OneTypeOp):
    """A tcgen05 MMA of Float8E4M3FN or Float8E5M2 inputs, with a K of 32.

    The accumulator is Float16 or Float32.
    """

    descriptive_name = "tcgen05 F8 MMA Operation"
    _kind, _accumulators = "f8f6f4", (Float16, Float32)
    _formats: ClassVar = {Float8E4M3FN: 0, Float8E5M2: 1}


class MmaF8F6F4Op(MmaOp):
    """A tcgen05 MMA of floats of 8, 6 or 4 bits in any mix, with a K of 32.

    The accumulator is Float16 or Float32. Inputs of 6 or 4 bits are given as tensors of Uint8,
    padded as TMA does for that `internal_type`.
    """

    descriptive_name = "tcgen05 F8F6F4 MMA Operation"
    _kind, _accumulators, _formats = "f8f6f4", (Float16, Float32), _SMALL_FLOATS

    def __init__(
        self,
        a_dtype: type[Numeric],
        b_dtype: type[Numeric],
        acc_dtype: type[Numeric],
        instruction_shape: Any,
        cta_group: CtaGroup,
        a_src: OperandSource,
        a_major_mode: OperandMajorMode,
        b_major_mode: OperandMajorMode,
    ) -> None:
        modes = (cta_group, a_src, a_major_mode, b_major_mode)
        super().__init__(a_dtype, b_dtype, acc_dtype, instruction_shape, *modes)


class MmaF16BF16SparseOp(MmaF16BF16Op):
    """A tcgen05 MMA with the types of `MmaF16BF16Op`, a 2:4 sparse A and a K of 32.

    Each CTA has 128 of M. Tensors of A hold only the elements that are kept, so their K is half of
    B's, and `cute.gemm` takes `[a, metadata]`; see `blackwell_helpers.make_tmem_layout_e`.
    """

    descriptive_name = "tcgen05 F16/BF16 Sparse MMA Operation"
    _trait = issue.SparseTrait


class MmaTF32SparseOp(MmaTF32Op):
    """A tcgen05 MMA of TFloat32 with a 1:2 sparse A and a K of 16; see `MmaF16BF16SparseOp`."""

    descriptive_name = "tcgen05 TF32 Sparse MMA Operation"
    _trait = issue.SparseTrait


class MmaI8SparseOp(MmaI8Op):
    """A sparse tcgen05 MMA with the types of `MmaI8Op` and a K of 64; see `MmaF16BF16SparseOp`."""

    descriptive_name = "tcgen05 I8 Sparse MMA Operation"
    _trait = issue.SparseIntegerTrait


class MmaF8F6F4SparseOp(MmaF8F6F4Op):
    """A sparse tcgen05 MMA with the types of `MmaF8F6F4Op`; see `MmaF16BF16SparseOp`. K is 64."""

    descriptive_name = "tcgen05 F8F6F4 Sparse MMA Operation"
    _trait = issue.SparseTrait


@dataclass(frozen=True, init=False)
class BlockScaledMmaOp(MmaOp):
    """The base of the tcgen05 MMAs whose inputs have a scale for each `sf_vec_size` elements of K.

    The accumulator is Float32, and each CTA has 128 of M. `cute.gemm` takes `[a, scales]` and
    `[b, scales]`, or else finds one instruction's scales by `Field.SFA` and `Field.SFB`; see
    `utils.blockscaled_layout`.
    """

    sf_dtype: type[Numeric]
    sf_vec_size: int

    _trait = issue.BlockScaledTrait
    _scales: ClassVar[tuple[tuple[type[Numeric], int], ...]] = ((Float8E8M0FNU, 32),)

    def __init__(
        self,
        a_dtype: type[Numeric],
        b_dtype: type[Numeric],
        acc_dtype: type[Numeric],
        sf_dtype: type[Numeric],
        sf_vec_size: int,
        shape_mnk: Any,
        cta_group: CtaGroup,
        a_src: OperandSource,
        a_major_mode: OperandMajorMode,
        b_major_mode: OperandMajorMode,
    ) -> None:
        dtypes = list(dict(self._scales))
        self._require_among("the type of the scales", sf_dtype, dtypes)
        sizes = [size for dtype, size in self._scales if dtype is sf_dtype]
        self._require_among(f"sf_vec_size for {sf_dtype}", sf_vec_size, sizes)
        object.__setattr__(self, "sf_dtype", sf_dtype)
        object.__setattr__(self, "sf_vec_size", sf_vec_size)
        modes = (cta_group, a_src, a_major_mode, b_major_mode)
        super().__init__(a_dtype, b_dtype, acc_dtype, shape_mnk, *modes)

    @property
    def _scale_format(self) -> int:
        return int(self.sf_dtype is Float8E8M0FNU)


class MmaMXF8F6F4Op(BlockScaledMmaOp):
    """A block-scaled MMA of `MmaF8F6F4Op`'s inputs, with an E8M0 scale for every 32. K is 32."""

    descriptive_name = "tcgen05 MXF8F6F4 BlockScaled MMA Operation"
    _kind, _formats = "mxf8f6f4", _SMALL_FLOATS

    def __init__(
        self,
        a_dtype: type[Numeric],
        b_dtype: type[Numeric],
        instruction_shape: Any,
        cta_group: CtaGroup,
        a_src: OperandSource,
        a_major_mode: OperandMajorMode,
        b_major_mode: OperandMajorMode,
    ) -> None:
        modes = (cta_group, a_src, a_major_mode, b_major_mode)
        super().__init__(a_dtype, b_dtype, Float32, Float8E8M0FNU, 32, instruction_shape, *modes)


class MmaMXF8Op(MmaMXF8F6F4Op):
    """A block-scaled MMA of E4M3 or E5M2 inputs, with an E8M0 scale for every 32. K is 32."""

    descriptive_name = "tcgen05 MXF8 BlockScaled MMA Operation"
    _formats = MmaFP8Op._formats

    def __init__(
        self,
        ab_dtype: type[Numeric],
        instruction_shape: Any,
        cta_group: CtaGroup,
        a_src: OperandSource,
        a_major_mode: OperandMajorMode,
        b_major_mode: OperandMajorMode,
    ) -> None:
        modes = (cta_group, a_src, a_major_mode, b_major_mode)
        super().__init__(ab_dtype, ab_dtype, instruction_shape, *modes)


class _PackedOp(BlockScaledMmaOp):
    _stored_bits = 4
    _formats: ClassVar = {Float4E2M1FN: 1}

    def __init__(
        self, shape: Any, group: CtaGroup, a_src: OperandSource, sf_dtype: Any, sf_vec_size: int
    ) -> None:
        types, modes = (Float4E2M1FN, Float4E2M1FN, Float32), (OperandMajorMode.K,) * 2
        super().__init__(*types, sf_dtype, sf_vec_size, shape, group, a_src, *modes)


class MmaMXF4Op(_PackedOp):
    """A block-scaled MMA of K-major Float4E2M1FN, with an E8M0 scale for every 32. K is 64."""

    descriptive_name = "tcgen05 MXF4 BlockScaled MMA Operation"
    _kind = "mxf4"

    def __init__(self, instruction_shape: Any, cta_group: CtaGroup, a_src: OperandSource) -> None:
        super().__init__(instruction_shape, cta_group, a_src, Float8E8M0FNU, 32)


class MmaMXF4NVF4Op(_PackedOp):
    """A block-scaled MMA of K-major Float4E2M1FN, with a scale for every 16. K is 64.

    `sf_dtype` is Float8E8M0FNU, or Float8E4M3FN with positive values.
    """

    descriptive_name = "tcgen05 MXF4NVF4 BlockScaled MMA Operation"
    _kind = "mxf4nvf4"
    _scales = ((Float8E8M0FNU, 16), (Float8E8M0FNU, 32), (Float8E4M3FN, 16))

    def __init__(
        self,
        sf_dtype: type[Numeric],
        instruction_shape: Any,
        cta_group: CtaGroup,
        a_src: OperandSource,
    ) -> None:
        super().__init__(instruction_shape, cta_group, a_src, sf_dtype, 16)


@public_op
def commit(
    mbar_ptr: Pointer, mask: Scalar | None = None, cta_group: CtaGroup = CtaGroup.ONE
) -> None:
    """Arrive on an mbarrier once this thread's MMAs and copies to TMEM are done.

    Call it under `elect_one`, which picks the lane that issued them. With a `mask`, the arrival is
    on the barrier of each of those CTAs of the cluster.
    """
    if not isinstance(cta_group, CtaGroup):
        raise TypeError(f"expected a tcgen05.CtaGroup, not {cta_group!r}")
    ctas = [] if mask is None else [to_ir(mask, Uint16)]
    UmmaCommit(cta_group.value, bool(ctas))(shared_address(mbar_ptr, "an mbarrier"), *ctas)
