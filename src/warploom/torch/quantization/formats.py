"""What a quantised weight is made of, and the values that it stands for."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...operators.utils.common import ceil_div, round_up

BITS = {"int4": 4, "int8": 8, "fp8": 8, "mxfp4": 4}
INTEGERS = "int4", "int8"
GROUP_SIZES = 32, 64, 128
MX_GROUP_SIZE = 32
TENSORS = "codes", "scale", "zero_point", "order"

_E8M0_NAN = 255
_TMA_ALIGNMENT = 16
_ELEMENTS_AT_ONCE = 2**24  # It bounds the FP32 temporaries of a conversion.


class Parts(NamedTuple):
    """A weight of (N, K) or (experts, N, K), which is worth `(codes - zero_point) * scale`.

    The comments give its plain layout, in which it is stored. `for_kernels` gives the other one.
    """

    format: str
    group_size: int | None  # None is a whole row.
    columns: int
    codes: Tensor  # Bytes, the low nibble first. Integers are unsigned if they have zero points.
    scale: Tensor  # (..., N, groups): floats, or for MXFP4 the bytes of E8M0.
    zero_point: Tensor | None = None  # Bytes, in the shape of `scale`.
    order: Tensor | None = None  # Which column of the weight each column of the codes is.

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.codes.shape[:-1], self.columns

    def tensors(self) -> dict[str, Tensor]:
        """Return those that it has, by name."""
        return {name: x for name in TENSORS if (x := getattr(self, name)) is not None}

    def map(self, function: Callable[[Tensor], Tensor]) -> Parts:
        """Return it with a function applied to each of its tensors."""
        changed: dict[str, Any] = {name: function(x) for name, x in self.tensors().items()}
        return self._replace(**changed)


def for_kernels(parts: Parts) -> Parts:
    """Return a copy that TMA can load: rows are padded, and scales are (..., groups, N)."""
    *_, rows, groups = parts.scale.shape
    pitch = round_up(rows, _TMA_ALIGNMENT)
    if pitch == rows == groups:  # `ScaledOperand` can't tell the modes of a contiguous square.
        pitch += _TMA_ALIGNMENT
    return parts._replace(
        codes=_padded(parts.codes, round_up(parts.codes.shape[-1], _TMA_ALIGNMENT)),
        scale=_padded(parts.scale.mT, pitch),
        zero_point=None if parts.zero_point is None else _padded(parts.zero_point.mT, pitch),
        order=None if parts.order is None else parts.order.clone(),
    )


def as_plain(parts: Parts) -> Parts:
    """Return views of what `for_kernels` gave, which have the plain layout's shapes."""
    rows, zero_point = parts.codes.shape[-2], parts.zero_point
    return parts._replace(
        codes=parts.codes[..., : row_bytes(parts.format, parts.columns)],
        scale=parts.scale[..., :rows].mT,
        zero_point=None if zero_point is None else zero_point[..., :rows].mT,
    )


def _padded(x: Tensor, columns: int) -> Tensor:
    padded = x.new_zeros((*x.shape[:-1], columns))
    padded[..., : x.shape[-1]] = x
    return padded


def row_bytes(format: str, columns: int) -> int:
    """Return how many bytes the codes of a row take."""
    return ceil_div(columns * BITS[format], 8)


def check_format(format: object, group_size: object, has_zero_points: bool) -> None:
    """Raise a ValueError unless the three go together."""
    if not isinstance(format, str) or format not in BITS:
        raise ValueError(f"the format must be one of {', '.join(BITS)}, not {format!r}")
    if format == "mxfp4" and group_size != MX_GROUP_SIZE:
        raise ValueError(f"mxfp4 has groups of {MX_GROUP_SIZE}, not of {group_size!r}")
    if group_size is not None and (type(group_size) is not int or group_size not in GROUP_SIZES):
        raise ValueError(
            "`group_size` must be 32, 64 or 128, or None for one scale in each output channel, "
            f"not {group_size!r}"
        )
    if has_zero_points and format not in INTEGERS:
        raise ValueError(f"only int4 and int8 have zero points, and {format} has none")


def check_tensor(
    name: str, x: object, shape: tuple[int, ...] | None, *dtypes: torch.dtype
) -> Tensor:
    """Return a stored tensor, or raise a ValueError that names it. No `shape` means any."""
    if not isinstance(x, Tensor):
        raise ValueError(f"`{name}` is missing" if x is None else f"`{name}` is not a tensor")
    if x.dtype not in dtypes:
        raise ValueError(f"`{name}` must hold {' or '.join(map(str, dtypes))}, not {x.dtype}")
    if shape is not None and x.shape != shape:
        raise ValueError(f"`{name}` must have shape {shape}, not {tuple(x.shape)}")
    return x


def check_scale(name: str, scale: Tensor) -> None:
    """Raise a ValueError unless all the scales are finite."""
    is_finite = scale != _E8M0_NAN if scale.dtype == torch.uint8 else scale.isfinite()
    if not (scale.is_meta or is_finite.all()):
        raise ValueError(f"`{name}` holds an infinity or a NaN")


def group_count(columns: int, group_size: int | None) -> int:
    """Return how many scales a row has. Its last group may be short."""
    return 1 if group_size is None else ceil_div(columns, group_size)


def packed(fields: Tensor, bits: int) -> Tensor:
    """Return bytes that hold one integer each as `codes`. An odd row ends in a nibble of zero."""
    fields = fields.view(torch.uint8)
    if bits == 8:
        return fields
    fields = pad(fields, (0, fields.shape[-1] % 2))
    return (fields[..., 0::2] & 15) | (fields[..., 1::2] << 4)


def unpacked(codes: Tensor, bits: int) -> Tensor:
    """Return each field of some bytes in a byte of its own."""
    return codes if bits == 8 else torch.stack((codes & 15, codes >> 4), -1).flatten(-2)


def in_groups(x: Tensor, group_size: int | None) -> Tensor:
    """Return (..., K) as (..., groups, columns), with the last group filled up with zeros."""
    if group_size is None:
        return x.unsqueeze(-2)
    return pad(x, (0, -x.shape[-1] % group_size)).unflatten(-1, (-1, group_size))


def by_rows(function: Callable[..., list[Tensor]], *tensors: Tensor) -> list[Tensor]:
    """Return a function's results for matrices or their stacks, from some rows at a time."""
    *leading, columns = tensors[0].shape
    step = max(_ELEMENTS_AT_ONCE // columns, 1)
    if prod(leading) <= step:
        return function(*tensors)
    pieces = zip(*[x.flatten(0, -2).split(step) for x in tensors])
    found = zip(*[function(*piece) for piece in pieces])
    return [torch.cat(each).unflatten(0, leading) for each in found]


def typed_scale(scale: Tensor) -> Tensor:
    """Return scales in a floating type, which for bytes is E8M0."""
    return scale.view(torch.float8_e8m0fnu) if scale.dtype == torch.uint8 else scale


def values(parts: Parts, dtype: torch.dtype) -> Tensor:
    """Return the weight, by torch's own operations. It is computed in FP32, and then rounded."""

    def of_rows(codes: Tensor, scale: Tensor, zero_point: Tensor | None = None) -> list[Tensor]:
        numbers = _numbers(codes, parts.format, zero_point is None)[..., : parts.columns]
        numbers = in_groups(numbers, parts.group_size)
        if zero_point is not None:
            numbers = numbers - zero_point.unsqueeze(-1)
        scaled = (numbers * typed_scale(scale).float().unsqueeze(-1)).flatten(-2)
        return [scaled[..., : parts.columns].to(dtype).contiguous()]

    given = [x for x in (parts.codes, parts.scale, parts.zero_point) if x is not None]
    return in_own_order(by_rows(of_rows, *given)[0], parts.order)


def in_own_order(weight: Tensor, order: Tensor | None) -> Tensor:
    """Return a weight whose columns are in the order of its codes with those in their places."""
    return weight if order is None else torch.empty_like(weight).index_copy_(-1, order, weight)


def _numbers(codes: Tensor, format: str, is_signed: bool) -> Tensor:
    fields = unpacked(codes, BITS[format])
    if format == "fp8":
        return fields.view(torch.float8_e4m3fn).float()
    if format == "mxfp4":  # The bits of E2M1, placed in E4M3, are worth 2**-6 times as much.
        widened = ((fields & 8) << 4) | ((fields & 7) << 2)
        return widened.view(torch.float8_e4m3fn).float() * 64
    sign = 1 << (BITS[format] - 1)
    return (fields ^ sign).float() - sign if is_signed else fields.float()
