"""The 32 bits that give a `tcgen05.mma` its shape and its types."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from .formats import element_bytes

_NARROW = {0: "e4m3", 1: "e5m2", 3: "e2m3", 4: "e3m2", 5: "e2m1"}
_FLOATS = {0: "f16", 1: "f32"}
_RESERVED = 1 << 6 | 1 << 23 | 1 << 29
_RESERVED_WITH_SCALES = 0b11 | 1 << 3 | 1 << 6 | 0b111 << 24 | 1 << 31
_SATURATE, _NEGATE, _TRANSPOSE = 1 << 3, 0b11 << 13, 0b11 << 15
# For each kind: the formats of A and B, those of D, and the bits that must be clear.
_KINDS = {
    "f16": ({0: "f16", 1: "bf16"}, _FLOATS, _RESERVED | _SATURATE),
    "tf32": ({2: "tf32"}, {1: "f32"}, _RESERVED | _SATURATE),
    "f8f6f4": (_NARROW, _FLOATS, _RESERVED | _SATURATE),
    "i8": ({0: "u8", 1: "s8"}, {2: "s32"}, _RESERVED | _NEGATE),
    "mxf8f6f4": (_NARROW, {}, _RESERVED_WITH_SCALES),
    "mxf4": ({1: "e2m1x2"}, {}, _RESERVED_WITH_SCALES | _TRANSPOSE),
    "mxf4nvf4": ({1: "e2m1x2"}, {}, _RESERVED_WITH_SCALES | _TRANSPOSE),
}


class Form(NamedTuple):
    """What the instruction itself says; see `isa.tcgen05.Umma`."""

    kind: str
    cta_group: int
    a_in_tmem: bool
    sparse: bool
    scale_block: int | None
    d_shift: int
    shifts_a: bool
    collector: str | None
    is_weight_stationary: bool = False

    @property
    def scale_count(self) -> int:
        """The scales of each row of A and each column of B."""
        return (
            (32 if self.kind == "mxf8f6f4" else 64) // self.scale_block if self.scale_block else 0
        )


class Factor(NamedTuple):
    """A or B. Its scales start at byte `scale_id` of their words."""

    format: str
    is_transposed: bool
    scale_id: int


class Description(NamedTuple):
    """A descriptor, decoded. `m` and `n` are those of the whole group of CTAs."""

    m: int
    n: int
    a: Factor
    b: Factor
    d_format: str
    scale_format: str
    negates: bool
    saturates: bool
    selector: int


@lru_cache(maxsize=256)
def describe(form: Form, bits: int) -> Description:
    """Decode a descriptor. Raises a ValueError that says what is wrong with it."""

    def field(first: int, width: int = 1) -> int:
        return bits >> first & (1 << width) - 1

    def format_of(matrix: str, code: int, formats: dict[int, str]) -> str:
        if code not in formats:
            known = ", ".join(f"{code} ({name})" for code, name in formats.items())
            raise ValueError(f"gives {matrix} the format {code}, but kind {form.kind} has {known}")
        return formats[code]

    inputs, outputs, reserved = _KINDS[form.kind]
    if bits & reserved:
        raise ValueError(f"sets the bits {bits & reserved:#x}, which kind {form.kind} can't have")
    scaled = bool(form.scale_block)
    a_scale_id, b_scale_id = (field(29, 2), field(4, 2)) if scaled else (0, 0)
    found = Description(
        m=field(24, 5) << 4,
        n=field(17, 6) << 3,
        a=Factor(format_of("A", field(7, 3), inputs), bool(field(15)), a_scale_id),
        b=Factor(format_of("B", field(10, 3), inputs), bool(field(16)), b_scale_id),
        d_format="f32" if scaled else format_of("D", field(4, 2), outputs),
        scale_format="ue8m0" if field(23) else "ue4m3",
        negates=field(13) != field(14),
        saturates=bool(field(3)),
        selector=field(0, 2),
    )
    if field(2) != form.sparse:
        raise ValueError(f"says that A is {'sparse' if field(2) else 'dense'}, unlike the MMA")
    _check_shape(form, found)
    _check_operands(form, found)
    return found


def _check_shape(form: Form, found: Description) -> None:
    group, n = form.cta_group, found.n
    only_whole = form.shifts_a and group == 1
    only_whole |= bool(form.scale_block) and (group == 1 or form.sparse)
    heights = [128 * group] if only_whole else [64 * group, 128 * group]
    if form.is_weight_stationary:
        heights = [32, *heights]
        widths = (64, 128) if form.sparse else (64, 128, 256)
        if n not in widths:
            raise ValueError(f"has N = {n}, but this MMA takes {' or '.join(map(str, widths))}")
    if found.m not in heights:
        raise ValueError(f"has M = {found.m}, but this MMA takes {' or '.join(map(str, heights))}")
    is_coarse = found.b.is_transposed and element_bytes(found.b.format) == 1
    is_coarse |= form.kind == "i8" and (group == 2 or n > 32)
    step = (16 if is_coarse else 8) * group
    if not 0 < n <= 256 or n % step:
        raise ValueError(f"has N = {n}, but this MMA takes a multiple of {step} up to 256")


def _check_operands(form: Form, found: Description) -> None:
    formats = {found.a.format, found.b.format}
    if "bf16" in formats and (len(formats) > 1 or found.d_format != "f32"):
        raise ValueError("has bf16, which goes only with bf16 and with an f32 accumulator")
    if form.a_in_tmem and found.a.is_transposed:
        raise ValueError("makes A M-major, but in tensor memory it is K-major")
    if form.sparse and found.selector and element_bytes(found.a.format) == 1:
        raise ValueError(f"has the sparsity selector {found.selector}, but {form.kind} has only 0")
    if count := form.scale_count:
        if found.scale_format == "ue4m3" and form.scale_block != 16:
            raise ValueError("has scales in ue4m3, which need kind mxf4nvf4 and blocks of 16")
        for name, factor in (("A", found.a), ("B", found.b)):
            if factor.scale_id % count:
                raise ValueError(
                    f"puts {name}'s {count} scales at byte {factor.scale_id} of a word"
                )
