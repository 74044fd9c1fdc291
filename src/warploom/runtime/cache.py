"""The disk cache. It can only save time: what is damaged or out of reach is a miss."""

from __future__ import annotations

import os
import struct
import sys
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

_FORMAT = "1"
_LENGTH = struct.Struct("<Q")
_CHECKSUM_BYTES = 32


def cache_folder() -> Path:
    """Return `WARPLOOM_CACHE_DIR`, or else a folder among the user's caches."""
    if chosen := os.environ.get("WARPLOOM_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    variable = "LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME"
    return Path(os.environ.get(variable) or os.path.expanduser("~/.cache"), "warploom")


def make_key(*ingredients: str) -> str:
    """Return the name of the entry that is made from these."""
    return sha256(_join([text.encode() for text in (_FORMAT, *ingredients)])).hexdigest()


def load(key: str) -> list[bytes] | None:
    """Return the parts that were stored under a key, if they are there and whole."""
    try:
        entry = (cache_folder() / key).read_bytes()
    except OSError:
        return None
    checksum, body = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
    return _split(body) if checksum == _checksum(key, body) else None


def store(key: str, parts: Sequence[bytes]) -> None:
    """Publish an entry in one step, so that no reader sees half of it."""
    folder, body = cache_folder(), _join(parts)
    draft = folder / f"{key}.{os.urandom(8).hex()}.draft"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(_checksum(key, body) + body)
        draft.replace(folder / key)
    except OSError:
        with suppress(OSError):
            draft.unlink()


def _checksum(key: str, body: bytes) -> bytes:
    return sha256(key.encode() + body).digest()


def _join(parts: Sequence[bytes]) -> bytes:
    return b"".join(_LENGTH.pack(len(part)) + part for part in parts)


def _split(body: bytes) -> list[bytes]:
    parts, end = [], 0
    while end < len(body):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(body, end)[0]
        parts.append(body[start:end])
    return parts
