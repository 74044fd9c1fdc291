"""The modifiers that several families of instructions share, and reading one from an argument."""

from __future__ import annotations

from enum import StrEnum
from typing import Any, Self

from ... import ir
from ...cute.arch.operands import choice, word_of
from ...frontend.numeric import Numeric, Scalar, to_ir


class Modifier(StrEnum):
    """A choice among an instruction's modifiers. A string that names a member stands for it."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        names = {name.lower(): member for name, member in cls.__members__.items()}
        return names.get(word_of(value))


class MemScope(Modifier):
    """The threads for which an operation orders memory."""

    CTA = "cta"
    CLUSTER = "cluster"
    GPU = "gpu"
    SYS = "sys"


class MemOrder(Modifier):
    """How an access or a fence is ordered with the accesses round it."""

    WEAK = "weak"
    RELAXED = "relaxed"
    ACQUIRE = "acquire"
    RELEASE = "release"
    ACQ_REL = "acq_rel"
    SC = "sc"
    MMIO = "mmio"
    VOLATILE = "volatile"


class LoadCacheModifier(Modifier):
    """The cache operator of a load. CG bypasses L1."""

    CA = "ca"
    CG = "cg"
    CS = "cs"
    LU = "lu"
    CV = "cv"


class CTAGroup(Modifier):
    """Whether an instruction is for one CTA, or for one of Blackwell's pairs."""

    CTA_1 = "cta_1"
    CTA_2 = "cta_2"


class MMALayout(Modifier):
    """Whether a matrix lies by rows, or is transposed (COL)."""

    ROW = "row"
    COL = "col"


class FPRoundingMode(Modifier):
    """To nearest even, down, up, to zero, to nearest away from zero, or stochastically."""

    NONE = "none"
    RN = "rn"
    RM = "rm"
    RP = "rp"
    RZ = "rz"
    RNA = "rna"
    RS = "rs"


def word(what: str, option: object, kind: type[Modifier], default: str | None = None) -> Any:
    """Return the value of the member that an option names. None gives `default`."""
    if option is None:
        return default
    return (kind._missing_(option) or choice(what, option, kind)).value


def optional(number: Scalar | None, dtype: type[Numeric]) -> list[ir.Value]:
    """Return an operand that may be left out, as a list of one or none."""
    return [] if number is None else [to_ir(number, dtype)]


def cta_count(group: CTAGroup | str | None) -> int:
    """Return how many CTAs an instruction is for: 1 or 2."""
    return 2 if word("group", group, CTAGroup) == CTAGroup.CTA_2 else 1


def rounding_mode(rnd: object, default: str) -> Any:
    """Return the rounding that an option names. None and NONE give `default`."""
    rounding = word("rnd", rnd, FPRoundingMode, "none")
    return default if rounding == "none" else rounding


def type_named(name: str) -> ir.Type:
    """Return the type that PTX calls `name`. Untyped bits are unsigned, and tf32 lies in an F32."""
    known = {"b32": "u32", "b64": "u64", "tf32": "f32"}.get(name, name)
    type = getattr(ir, known.upper(), None)
    if not isinstance(type, ir.Type):
        raise ValueError(f"warploom has no instruction for elements of the type {name}")
    return type
