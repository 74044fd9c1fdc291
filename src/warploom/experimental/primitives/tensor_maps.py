"""Fetching, editing and publishing a tensor map in a kernel."""

from __future__ import annotations

from operator import index

from ...cute import arch
from ...cute.arch.operands import address_of
from ...frontend.numeric import Int32, Scalar, Uint64, is_dynamic
from ...frontend.user_op import public_op
from ...hw.tensor_map import TENSOR_MAP_BYTES
from ...isa.tensor_map import PublishTensorMap, ReplaceInTensorMap
from .addresses import Address, in_global, in_own_shared, pointer_to
from .modifiers import MemScope, Modifier, optional, word


class TensormapSpace(Modifier):
    """Where a tensor map lies. Its address tells, so both mean the same here."""

    CONST = "const"
    PARAM = "param"


class TensormapField(Modifier):
    """What `tensormap_replace` changes."""

    GLOBAL_ADDRESS = "global_address"
    RANK = "rank"
    BOX_DIM = "box_dim"
    GLOBAL_DIM = "global_dim"
    GLOBAL_STRIDE = "global_stride"
    ELEMENT_STRIDE = "element_stride"
    ELEMTYPE = "elemtype"
    INTERLEAVE_LAYOUT = "interleave_layout"
    SWIZZLE_MODE = "swizzle_mode"
    SWIZZLE_ATOMICITY = "swizzle_atomicity"
    FILL_MODE = "fill_mode"


class TensormapElemtype(Modifier):
    """The values of the field ELEMTYPE, in the order in which PTX numbers them."""

    U8 = "u8"
    U16 = "u16"
    U32 = "u32"
    S32 = "s32"
    U64 = "u64"
    S64 = "s64"
    F16 = "f16"
    F32 = "f32"
    F32_FTZ = "f32_ftz"
    F64 = "f64"
    BF16 = "bf16"
    TF32 = "tf32"
    TF32_FTZ = "tf32_ftz"
    B4X16 = "b4x16"
    B4X16_P64 = "b4x16_p64"
    B6X16_P32 = "b6x16_p32"


class TensormapInterleaveLayout(Modifier):
    """The values of the field INTERLEAVE_LAYOUT."""

    NO_INTERLEAVE = "no_interleave"
    B16 = "b16"
    B32 = "b32"


class TensormapSwizzleMode(Modifier):
    """The values of the field SWIZZLE_MODE."""

    NO_SWIZZLING = "no_swizzling"
    B32 = "b32"
    B64 = "b64"
    B128 = "b128"
    B96 = "b96"


class TensormapSwizzleAtomicity(Modifier):
    """The values of the field SWIZZLE_ATOMICITY, which `tensormap_replace` refuses."""

    B16 = "b16"
    B32 = "b32"
    B32_FLIP_B8 = "b32_flip_b8"
    B64 = "b64"


class TensormapFillMode(Modifier):
    """The values of the field FILL_MODE: what a load gives outside the tensor."""

    ZERO_FILL = "zero_fill"
    OOB_NAN_FILL = "oob_nan_fill"


_VALUES: dict[str, type[Modifier]] = {
    "elemtype": TensormapElemtype,
    "interleave_layout": TensormapInterleaveLayout,
    "swizzle_mode": TensormapSwizzleMode,
    "swizzle_atomicity": TensormapSwizzleAtomicity,
    "fill_mode": TensormapFillMode,
}


def check_size(size: Scalar) -> None:
    """Refuse any size but that of a tensor map."""
    if is_dynamic(size) or int(size) != TENSOR_MAP_BYTES:
        raise ValueError(f"the size of a tensor map is the constant {TENSOR_MAP_BYTES}, not {size}")


@public_op
def prefetch_tensormap(addr: Address, *, space: TensormapSpace | str = "const") -> None:
    """Hint that a tensor map will soon be used."""
    word("space", space, TensormapSpace)
    arch.prefetch(pointer_to(addr), tensormap=True)


@public_op
def tensormap_replace(
    field: TensormapField | str,
    addr: Address,
    *,
    new_value: Scalar | None = None,
    ord: int | None = None,
    new_value_attr: Modifier | str | None = None,
) -> None:
    """Change one field of the tiled map at an address in global or shared memory.

    A field with an enumeration of its own takes `new_value_attr`, and the others `new_value`, with
    `ord` if there is one for each dimension. A stride is in bytes, and RANK is the rank less one.
    """
    name = word("field", field, TensormapField)
    kind, immediate = _VALUES.get(name), None if ord is None else index(ord)
    if (new_value is None, new_value_attr is None) != (bool(kind), not kind):
        raise ValueError(f"the field {name} takes `{'new_value_attr' if kind else 'new_value'}`")
    if kind and ord is not None:
        raise ValueError(f"the field {name} takes no `ord`")
    if kind:
        immediate = list(kind).index(word("new_value_attr", new_value_attr, kind))
    space, address = address_of(pointer_to(addr))
    dtype = Uint64 if name in ("global_address", "global_stride") else Int32
    ReplaceInTensorMap(space, name, immediate)(address, *optional(new_value, dtype))


@public_op
def tensormap_cp_fenceproxy(
    dst: Address, src: Address, size: Scalar, scope: MemScope | str
) -> None:
    """Copy a tensor map from shared to global memory, and release it. A whole warp calls this."""
    check_size(size)
    publish = PublishTensorMap(word("scope", scope, MemScope))
    publish(in_global(dst, "the destination"), in_own_shared(src, "the source"))
