"""The stored form of a quantised weight: its parts in the plain layout, and a header of JSON."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..arguments import FLOATS
from ..epilogues import dtype_name
from .checkpoints import Layer
from .formats import TENSORS, Parts, check_format, group_count, row_bytes

VERSION = 1
HEADER = "quantization"

_FLOATS = {dtype_name(dtype): dtype for dtype in FLOATS}


class Stored(NamedTuple):
    """All that is kept of a weight."""

    parts: Parts
    dtype: torch.dtype
    is_transposed: bool = False


def tensors_of(stored: Stored) -> dict[str, Tensor]:
    """Return contiguous tensors by name, which share no memory with the weight."""
    parts = stored.parts
    tensors = parts.map(lambda x: x.clone(memory_format=torch.contiguous_format)).tensors()
    header = {
        "version": VERSION,
        "format": parts.format,
        "group_size": parts.group_size,
        "shape": parts.shape,
        "dtype": dtype_name(stored.dtype),
        "is_transposed": stored.is_transposed,
        "tensors": {name: dtype_name(x.dtype) for name, x in tensors.items()},
    }
    text = bytearray(json.dumps(header), "ascii")
    return {HEADER: torch.frombuffer(text, dtype=torch.uint8).clone(), **tensors}


def read(layer: Layer) -> Stored:
    """Return the weight that `tensors_of` gave, or raise a ValueError that names what is wrong."""
    header = _header(layer)
    format, group_size, names = header["format"], header["group_size"], header["tensors"]
    for name in TENSORS:
        if name in layer and name not in names:
            raise layer.error(name, f"is not among the tensors that `{HEADER}` lists")
    *rows, columns = header["shape"]
    codes = layer.get("codes", (*rows, row_bytes(format, columns)), torch.uint8)
    shape, zero_point, order = (*rows, group_count(columns, group_size)), None, None
    scale_type = torch.uint8 if format == "mxfp4" else _FLOATS[names["scale"]]
    scale = layer.scale("scale", shape, scale_type)
    if "zero_point" in names:
        zero_point = layer.get("zero_point", shape, torch.uint8)
        if format == "int4" and not zero_point.is_meta and (zero_point > 15).any():
            raise layer.error("zero_point", "holds a value of more than four bits")
    if "order" in names:
        order = layer.get("order", (columns,), torch.int64)
        places = torch.arange(columns, device=order.device)
        if not (order.is_meta or torch.equal(order.sort().values, places)):
            raise layer.error("order", "is not a permutation of the columns")
    parts = Parts(format, group_size, columns, codes, scale, zero_point, order)
    return Stored(parts, _FLOATS[header["dtype"]], header["is_transposed"])


def _header(layer: Layer) -> dict[str, Any]:
    text = bytes(layer.get(HEADER, None, torch.uint8).flatten().tolist())
    try:
        header: dict[str, Any] = json.loads(text)
        version = header["version"]
        if version <= VERSION:
            _check_header(header)
    except (ValueError, TypeError, KeyError) as error:
        raise layer.error(HEADER, f"is damaged: {type(error).__name__}: {error}") from None
    if version > VERSION:
        raise layer.error(
            HEADER, f"has version {version}, and this warploom reads up to {VERSION}; upgrade it"
        )
    return header


def _check_header(header: dict[str, Any]) -> None:
    names, shape = header["tensors"], header["shape"]
    check_format(header["format"], header["group_size"], "zero_point" in names)
    is_valid = {
        "version": header["version"] == VERSION,
        "shape": len(shape) in (2, 3) and all(type(x) is int and x > 0 for x in shape),
        "dtype": header["dtype"] in _FLOATS,
        "is_transposed": type(header["is_transposed"]) is bool,
        "tensors": (names["scale"] in _FLOATS) != (header["format"] == "mxfp4")
        and set(names) <= set(TENSORS),
    }
    for field in is_valid:
        if not is_valid[field]:
            raise ValueError(f"its {field} can't be {header[field]!r}")
