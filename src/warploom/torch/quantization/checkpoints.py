"""Reads the layers of GPTQ, AWQ, compressed-tensors and gpt-oss, with no change to their values."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from math import gcd
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...operators.utils.common import ceil_div
from ..arguments import FLOATS
from .formats import (
    GROUP_SIZES,
    MX_GROUP_SIZE,
    Parts,
    check_scale,
    check_tensor,
    group_count,
    packed,
    typed_scale,
    unpacked,
)

_WORD_BITS = 32
_AWQ_PLACES = [0, 4, 1, 5, 2, 6, 3, 7]  # The nibble of a word that has each of its eight channels.
_INDICES = torch.int32, torch.int64
_COMPRESSED_FORMATS = (
    "pack-quantized", "int-quantized", "float-quantized", "naive-quantized", "mixed-precision",
    "mxfp4-pack-quantized", "mxfp8-quantized",
)  # fmt: skip


class Layer:
    """The tensors of a checkpoint whose names have one prefix. It notes which have been read."""

    def __init__(self, state_dict: Mapping[str, Any], prefix: str) -> None:
        self._state_dict, self.prefix = state_dict, prefix
        self.read: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self._state_dict

    def get(self, name: str, shape: tuple[int, ...] | None, *dtypes: torch.dtype) -> Tensor:
        """Return a tensor, which must have one of some types, and any shape that is given."""
        key = self.prefix + name
        self.read.add(key)
        return check_tensor(key, self._state_dict.get(key), shape, *dtypes).detach()

    def matrix(self, name: str, *dtypes: torch.dtype) -> Tensor:
        """Return a matrix that is not empty."""
        x = self.get(name, None, *dtypes)
        if x.dim() != 2 or not x.numel():
            raise self.error(name, f"must be a matrix, but has shape {tuple(x.shape)}")
        return x

    def scale(self, name: str, shape: tuple[int, ...] | None, *dtypes: torch.dtype) -> Tensor:
        """Return scales that are all finite."""
        x = self.get(name, shape, *dtypes)
        check_scale(self.prefix + name, x)
        return x

    def error(self, name: str, cause: str) -> ValueError:
        """Return the error of one tensor."""
        return ValueError(f"`{self.prefix}{name}` {cause}")


class Method(NamedTuple):
    """How one maker's layers are found and read."""

    read: Callable[[Layer, Mapping[str, Any]], Parts]
    marks: tuple[str, ...]  # Every quantised layer has a tensor of one of these names.
    unused: tuple[str, ...] = ()  # What a layer may have for quantising its activations.


def as_dict(config: Any) -> Mapping[str, Any]:
    """Return a `quantization_config` as it is in `config.json`."""
    found = config.to_dict() if hasattr(config, "to_dict") else config
    if not isinstance(found, Mapping):
        raise TypeError(f"`config` must be a quantization_config, not {type(config).__name__}")
    return found


def method_of(config: Mapping[str, Any]) -> Method:
    """Return the method that a config names."""
    return _METHODS[_setting(config, ("quant_method",), None, *_METHODS)]


def _setting(config: Mapping[str, Any], names: tuple[str, ...], default: Any, *known: Any) -> Any:
    """Return the first of a setting's spellings that a config has, if its value can be read."""
    name = next((name for name in names if config.get(name) is not None), names[0])
    value = default if config.get(name) is None else getattr(config[name], "value", config[name])
    value = value.lower() if isinstance(value, str) else value
    if value not in known:
        choices = " or ".join(map(repr, known))
        raise ValueError(f"the config's `{name}` must be {choices}, not {value!r}")
    return value


def _fields(words: Tensor, bits: int) -> Tensor:
    """Return the unsigned fields of Int32s along the last mode, the lowest of each word first."""
    return unpacked(words.contiguous().flatten().view(torch.uint8), bits).view(len(words), -1)


def _gptq(layer: Layer, config: Mapping[str, Any]) -> Parts:
    """`qweight` is (K, N) packed along K, `qzeros` (groups, N) packed along N."""
    version = _setting(config, ("checkpoint_format", "format"), "gptq", "gptq", "gptq_v2")
    _setting(config, ("is_marlin_format",), False, False)
    words, zeros = layer.matrix("qweight", torch.int32), layer.matrix("qzeros", torch.int32)
    groups, rows = len(zeros), words.shape[1]
    is_dynamic = bool(config.get("dynamic"))  # Then each layer may have settings of its own.
    bits = _WORD_BITS * zeros.shape[1] // rows
    if not (is_dynamic and bits in (4, 8)):
        bits = _setting(config, ("bits",), None, 4, 8)
    zeros = layer.get("qzeros", (groups, ceil_div(rows * bits, _WORD_BITS)), torch.int32)
    fields, scale = _fields(words.T, bits), layer.scale("scales", (groups, rows), *FLOATS)

    # Version 1 stores each zero point less one. GPTQModel subtracts from whole words, so that a
    # zero point of 0 borrows from the next field.
    if version == "gptq" and "gptqmodel" in str((config.get("meta") or {}).get("quantizer")):
        zero_point = _fields(zeros + (2**_WORD_BITS - 1) // (2**bits - 1), bits)
    elif version == "gptq":
        zero_point = (_fields(zeros, bits) + 1) & (2**bits - 1)
    else:
        zero_point = _fields(zeros, bits)

    size, order = config.get("group_size"), None
    if "g_idx" in layer:
        size, order = _group_order(layer, "g_idx", fields.shape[1], groups)
    elif config.get("desc_act") and groups > 1 and not config.get("static_groups"):
        raise layer.error("g_idx", "is missing, and `desc_act` says that the groups need it")
    elif is_dynamic or size is None:
        size = fields.shape[1] // groups
    grouped = _grouped(layer, "scales", fields.shape[1], size, scale.T, zero_point[:, :rows].T)
    return _integers(fields, bits, *grouped, order)


def _awq(layer: Layer, config: Mapping[str, Any]) -> Parts:
    """`qweight` is (K, N) and `qzeros` (groups, N), both packed along N and interleaved."""
    _setting(config, ("version", "format"), "gemm", "gemm")
    bits = _setting(config, ("bits", "w_bit"), 4, 4)
    words, groups = layer.matrix("qweight", torch.int32), len(layer.matrix("scales", *FLOATS))
    zeros = layer.get("qzeros", (groups, words.shape[1]), torch.int32)
    fields, zero_point = [
        _fields(x, bits).unflatten(1, (-1, 8))[..., _AWQ_PLACES].flatten(1).T
        for x in (words, zeros)
    ]
    scale = layer.scale("scales", (groups, len(fields)), *FLOATS).T
    size = config.get("group_size", config.get("q_group_size")) or len(words) // groups
    return _integers(fields, bits, *_grouped(layer, "scales", len(words), size, scale, zero_point))


def _compressed(layer: Layer, config: Mapping[str, Any]) -> Parts:
    """The tensors tell a layer's scheme, so the config's patterns of names are not needed."""
    _setting(config, ("format",), "pack-quantized", *_COMPRESSED_FORMATS)
    _setting(config.get("sparsity_config") or {}, ("format",), "dense", "dense")
    if config.get("transform_config"):
        raise ValueError("the config has a `transform_config`, whose rotations can't be loaded")
    if "weight_global_scale" in layer:
        raise layer.error("weight_global_scale", "belongs to NVFP4, which can't be loaded")
    if "weight_packed" not in layer:
        codes = layer.matrix("weight", torch.int8, torch.float8_e4m3fn)
        fields, bits = codes.view(torch.uint8), 8
    elif (codes := layer.matrix("weight_packed", torch.int32, torch.uint8)).dtype == torch.uint8:
        columns = 2 * codes.shape[1]
        shape = len(codes), group_count(columns, MX_GROUP_SIZE)
        scale = layer.scale("weight_scale", shape, torch.uint8)
        return Parts("mxfp4", MX_GROUP_SIZE, columns, codes, scale)
    else:
        fields, bits = _compressed_fields(layer, config, codes)

    rows, columns = fields.shape
    scale = layer.scale("weight_scale", None, *FLOATS, torch.uint8)
    scale = typed_scale(scale).float() if scale.dtype == torch.uint8 else scale
    scale = scale.reshape(-1, 1) if scale.dim() < 2 else scale
    height, size = _block_of(layer, config, (rows, columns), scale)
    zero_point, order = _compressed_zero_point(layer, config, scale, bits), None
    if "weight_g_idx" in layer and -1 not in layer.get("weight_g_idx", None, *_INDICES):
        size, order = _group_order(layer, "weight_g_idx", columns, scale.shape[1])
    by_row = [x.repeat_interleave(height, 0)[:rows] for x in (scale, zero_point)]
    own_size, scale, zero_point = _grouped(layer, "weight_scale", columns, size, *by_row)
    if codes.dtype != torch.float8_e4m3fn:
        fields = fields ^ 128 if codes.dtype == torch.int8 else fields
        return _integers(fields, bits, own_size, scale, zero_point, order)
    if (zero_point != 128).any():
        raise layer.error("weight_zero_point", "must be zero for FP8")
    return Parts("fp8", own_size, columns, _in_order(fields, order), scale, None, order)


def _schemes(config: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    for group in (config.get("config_groups") or {}).values():
        if isinstance(group, Mapping) and group.get("weights"):
            yield group["weights"]


def _compressed_fields(
    layer: Layer, config: Mapping[str, Any], words: Tensor
) -> tuple[Tensor, int]:
    """`weight_packed` is (N, K) packed along K, with half the range added to each signed code."""
    rows, columns = layer.get("weight_shape", (2,), *_INDICES).tolist()
    for bits in sorted({x.get("num_bits") for x in _schemes(config)} or {4, 8}, key=str):
        if bits in (4, 8) and words.shape == (rows, ceil_div(columns * bits, _WORD_BITS)):
            return _fields(words, bits)[:, :columns], bits
    raise layer.error(
        "weight_packed",
        f"has shape {tuple(words.shape)}, which is not that of {rows} by {columns} codes of the "
        "config's `num_bits`; that must be 4 or 8",
    )


def _block_of(
    layer: Layer, config: Mapping[str, Any], shape: tuple[int, int], scale: Tensor
) -> tuple[int, int]:
    """Return how many rows and columns share a scale."""
    blocks = [x.get("block_structure") or (1, x.get("group_size") or -1) for x in _schemes(config)]
    if scale.dim() == 2 and scale.numel():
        even = [max(extent // count, 1) for extent, count in zip(shape, scale.shape)]
        for height, width in [*blocks, even]:
            if width > 0 and scale.shape == (ceil_div(shape[0], height), ceil_div(shape[1], width)):
                return height, width
    raise layer.error("weight_scale", f"has shape {tuple(scale.shape)}, for a weight of {shape}")


def _compressed_zero_point(
    layer: Layer, config: Mapping[str, Any], scale: Tensor, bits: int
) -> Tensor:
    """Return unsigned zero points. They are stored signed, or else packed along N."""
    name, middle, schemes = "weight_zero_point", 1 << (bits - 1), list(_schemes(config))
    if name not in layer:
        if schemes and not any(x.get("symmetric", True) for x in schemes):
            raise layer.error(name, "is missing, and the config says that it is not symmetric")
        return torch.full_like(scale, middle, dtype=torch.uint8)
    stored = layer.get(name, None, torch.int32, torch.int8, torch.float8_e4m3fn)
    if stored.dtype == torch.int32:
        rows, groups = scale.shape
        words = layer.get(name, (ceil_div(rows * bits, _WORD_BITS), groups), torch.int32)
        return _fields(words.T, bits)[:, :rows].T
    stored = stored.reshape(-1, 1) if stored.dim() < 2 else stored
    check_tensor(layer.prefix + name, stored, tuple(scale.shape), stored.dtype)
    return (stored.float() + middle).to(torch.uint8)


def _gpt_oss(layer: Layer, config: Mapping[str, Any]) -> Parts:
    """`blocks` is (..., N, groups, 16) bytes, and `scales` (..., N, groups) of E8M0."""
    blocks = layer.get("blocks", None, torch.uint8)
    if blocks.dim() not in (3, 4) or blocks.shape[-1] != MX_GROUP_SIZE // 2 or not blocks.numel():
        raise layer.error("blocks", f"must be (..., N, groups, 16), not {tuple(blocks.shape)}")
    scale = layer.scale("scales", tuple(blocks.shape[:-1]), torch.uint8)
    columns = MX_GROUP_SIZE * scale.shape[-1]
    return Parts("mxfp4", MX_GROUP_SIZE, columns, blocks.flatten(-2), scale)


def _group_order(layer: Layer, name: str, columns: int, groups: int) -> tuple[int, Tensor | None]:
    """Return the size of the groups that an index gives, and any order that makes them runs."""
    index = layer.get(name, (columns,), *_INDICES)
    runs, order = index.sort(stable=True)
    size, places = max(int((index == 0).sum()), 1), torch.arange(columns, device=index.device)
    if group_count(columns, size) != groups or not torch.equal(runs.long(), places // size):
        raise layer.error(name, f"must divide the columns evenly among {groups} groups")
    return size, None if torch.equal(order, places) else order


def _grouped(
    layer: Layer, name: str, columns: int, size: Any, scale: Tensor, zero_point: Tensor
) -> tuple[int | None, Tensor, Tensor]:
    """Return a size of groups that the kernels have. Larger groups repeat their values."""
    size = columns if size == -1 else size
    if type(size) is not int or size < 1 or scale.shape[1] != group_count(columns, size):
        raise layer.error(
            name, f"has {scale.shape[1]} groups, which {columns} columns in groups of {size} don't"
        )
    if size >= columns:
        return None, scale, zero_point
    own = gcd(size, max(GROUP_SIZES))
    if own not in GROUP_SIZES:
        raise layer.error(name, f"is for groups of {size}, which is not a multiple of 32")
    count = group_count(columns, own)
    scale, zero_point = [
        x.repeat_interleave(size // own, 1)[:, :count] for x in (scale, zero_point)
    ]
    return own, scale, zero_point


def _in_order(fields: Tensor, order: Tensor | None) -> Tensor:
    return fields if order is None else fields.index_select(1, order)


def _integers(
    fields: Tensor,
    bits: int,
    group_size: int | None,
    scale: Tensor,
    zero_point: Tensor,
    order: Tensor | None = None,
) -> Parts:
    """Zero points that are all in the middle of the range are dropped, for signed codes."""
    middle, fields = 1 << (bits - 1), _in_order(fields, order).contiguous()
    is_symmetric = bool((zero_point == middle).all())
    codes = packed(fields ^ middle if is_symmetric else fields, bits)
    kept = None if is_symmetric else zero_point
    return Parts(f"int{bits}", group_size, fields.shape[1], codes, scale, kept, order)


_OF_ACTIVATIONS = tuple(
    [f"{kind}_{x}" for kind in ("input", "output", "q", "k", "v") for x in ("scale", "zero_point")]
)
_METHODS = {
    "gptq": Method(_gptq, ("qweight",)),
    "awq": Method(_awq, ("qweight",)),
    "compressed-tensors": Method(_compressed, ("weight_packed", "weight_scale"), _OF_ACTIVATIONS),
    "mxfp4": Method(_gpt_oss, ("blocks",)),
}
