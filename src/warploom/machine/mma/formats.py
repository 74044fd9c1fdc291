"""How the tensor cores read the bits of their operands and scales."""

from __future__ import annotations

from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from ...ir import F32, Type
from ..lanes import Bytes
from ..tma.boxes import CHUNK_BYTES

TF32_BITS = np.uint32(0xFFFFE000)  # The bits of an F32 that the tensor cores read.
# The nibbles that may describe a group of a sparse matrix.
_METADATA = (0b0100, 0b1000, 0b1100, 0b1001, 0b1101, 0b0110, 0b1110)
_TF32_METADATA = (0b0100, 0b1110)
METADATA_HINT = "each four bits hold the places of a group's two stored parts, the lower first"

# For each format of a byte or less: its type, and which bits of a byte hold one element.
_NARROW = {
    "e4m3": (ml_dtypes.float8_e4m3fn, 0, 8),
    "e5m2": (ml_dtypes.float8_e5m2, 0, 8),
    "e2m3": (ml_dtypes.float6_e2m3fn, 0, 6),
    "e3m2": (ml_dtypes.float6_e3m2fn, 0, 6),
    "e2m1": (ml_dtypes.float4_e2m1fn, 2, 4),
    "ue4m3": (ml_dtypes.float8_e4m3fn, 0, 7),
    "ue8m0": (ml_dtypes.float8_e8m0fnu, 0, 8),
}
# For the other formats: their type, and the float in which they are multiplied.
_PLAIN = {
    "f16": (np.float16, np.float32),
    "bf16": (ml_dtypes.bfloat16, np.float32),
    "f64": (np.float64, np.float64),
    "u8": (np.uint8, np.float64),
    "s8": (np.int8, np.float64),
}


def format_of(type: Type) -> str:
    """Return PTX's name for an MMA's input of a type. Tensor cores read an F32 as tf32."""
    return "tf32" if type is F32 else type.name


def packed_bits(format: str) -> int:
    """Return the bits of an element that shared memory packs and pads, and otherwise 8."""
    return _NARROW[format][2] if format in _NARROW else 8


def element_bytes(format: str) -> int:
    """Return the bytes that an element of a `tcgen05.mma` takes, once it is unpacked."""
    return {"tf32": 4, "f16": 2, "bf16": 2}.get(format, 1)


def unpacked(chunks: Bytes, bits: int) -> Bytes:
    """Give a byte each to the 16 elements of 4 or 6 bits that begin each chunk of 16 bytes."""
    if bits == 8:
        return chunks
    payload = chunks.reshape(-1, CHUNK_BYTES)[:, : 2 * bits]
    digits = np.unpackbits(payload, axis=1, bitorder="little").reshape(-1, bits)
    codes: Bytes = np.packbits(digits, axis=1, bitorder="little").reshape(chunks.shape)
    return codes


def widened(chunks: Bytes, bits: int) -> Bytes:
    """As `unpacked`, with four bits in the middle of their byte, where tensor cores read them."""
    codes = unpacked(chunks, bits)
    return codes << np.uint8(2) if bits == 4 else codes


@cache
def _values_of_bytes(format: str) -> Any:
    codes = np.arange(256, dtype=np.uint8)
    if format == "e2m1x2":
        return _values_of_bytes("e2m1")[np.stack([codes & 15, codes >> 4], axis=1) << 2]
    dtype, shift, bits = _NARROW[format]
    return (codes >> shift & (1 << bits) - 1).view(dtype).astype(np.float32)


def decode(rows: Bytes, format: str) -> Any:
    """Return the numbers in rows of bytes, as the floats in which they are multiplied."""
    if format == "tf32":
        return (rows.view(np.uint32) & TF32_BITS).view(np.float32)
    if format in _PLAIN:
        stored, wide = _PLAIN[format]
        return rows.view(stored).astype(wide)
    return _values_of_bytes(format).take(rows, axis=0).reshape(*rows.shape[:-1], -1)


def nibbles_of(packed: Bytes) -> Bytes:
    """Return the four bits of metadata of each group, given a row of bytes for each row of A."""
    return np.stack([packed & 15, packed >> 4], axis=-1).reshape(len(packed), -1)


def metadata_fault(nibbles: Bytes, format: str, is_defined: Any = True) -> str | None:
    """Say what is wrong with a sparse A's metadata, if anything is, in the defined nibbles."""
    valid = _TF32_METADATA if format == "tf32" else _METADATA
    invalid = np.argwhere(~np.isin(nibbles, valid) & is_defined)
    if not len(invalid):
        return None
    row, group = invalid[0]
    found = f"{nibbles[row, group]:#06b} for group {group} of row {row}"
    return f"has the metadata {found}, which PTX gives no meaning"


def expanded(stored: Any, nibbles: Any) -> Any:
    """Return the dense bytes of a sparse A. Each nibble says which two of four units are held."""
    rows, groups = nibbles.shape
    units = stored.view(f"u{stored.shape[1] // (2 * groups)}").reshape(rows, groups, 2)
    dense = np.zeros((rows, groups, 4), units.dtype)
    np.put_along_axis(dense, np.stack([nibbles & 3, nibbles >> 2], axis=-1), units, axis=-1)
    return dense.reshape(rows, -1).view(np.uint8)
