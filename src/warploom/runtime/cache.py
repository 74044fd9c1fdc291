"""The disk cache. It can only save time: what is damaged or out of reach is a miss.

An entry is one file, and its modification time is that of its last use. Processes share the
folder without a lock, since an entry is published in one step and losing one costs only time.
"""

from __future__ import annotations

import os
import re
import struct
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from .. import environment
from .atomic_files import DRAFT_SUFFIX, write_atomically

DEFAULT_MAX_BYTES = 1 << 30
_FORMAT = "1"
_LENGTH = struct.Struct("<Q")
_CHECKSUM_BYTES = 32
# Only files with such names are ever removed, so the folder may hold other things.
_FILE_NAME = re.compile(rf"[0-9a-f]{{64}}(?:\.(?P<kind>[a-z]+))?(?P<draft>{DRAFT_SUFFIX})?")
_SIZE = re.compile(r"(\d+(?:\.\d+)?) *(?:([KMGT])I?)?B?")
_ABANDONED_SECONDS = 3600  # A draft of this age has no writer any more.
# Shares of the limit: what eviction leaves, and what a process may write between two scans.
_KEPT_SHARE = 7 / 8
_UNSCANNED_SHARE = 1 / 64

_room: dict[tuple[Path, int], float] = {}  # The bytes left until a scan, by folder and limit.


class Entry(NamedTuple):
    """A file of the cache. Entries sort with the least recently used first."""

    last_used_ns: int
    path: Path
    kind: str
    size: int


def cache_folder() -> Path:
    """Return `WARPLOOM_CACHE_DIR`, or a folder in `CUTE_DSL_CACHE_DIR` or the user's caches."""
    if chosen := os.environ.get("WARPLOOM_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    if shared := environment.cache_dir():
        return Path(os.path.expanduser(shared), "warploom")
    variable = "LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME"
    return Path(os.environ.get(variable) or os.path.expanduser("~/.cache"), "warploom")


def tuning_folder() -> Path:
    """Return where tuned choices are kept by default. They are not entries, and never evicted."""
    return cache_folder() / "autotune"


def max_bytes() -> int:
    """Return `WARPLOOM_CACHE_MAX_SIZE` in bytes, or else the default limit."""
    text = os.environ.get("WARPLOOM_CACHE_MAX_SIZE", "").strip()
    if not text:
        return DEFAULT_MAX_BYTES
    match = _SIZE.fullmatch(text.upper())
    if not match:
        raise ValueError(f"WARPLOOM_CACHE_MAX_SIZE must be a size such as 500M or 2G, not {text!r}")
    return int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " "))


def make_key(*ingredients: str, kind: str = "kernel") -> str:
    """Return the name of the entry that is made from these. `kind` is one lower-case word."""
    texts = [text.encode(errors="surrogatepass") for text in (_FORMAT, *ingredients)]
    digest = sha256(_join(texts)).hexdigest()
    return digest if kind == "kernel" else f"{digest}.{kind}"


def contains(key: str) -> bool:
    """Whether there is an entry, which is not read. It may yet prove damaged, or be evicted."""
    return environment.caches_files() and os.path.isfile(cache_folder() / key)


def load(key: str) -> list[bytes] | None:
    """Return the parts that were stored under a key, if they are there and whole."""
    if not environment.caches_files():
        return None
    path = cache_folder() / key
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    checksum, body = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
    if checksum != _checksum(key, body):
        return None
    _mark_used(path)
    return _split(body)


def store(key: str, parts: Sequence[bytes]) -> None:
    """Publish an entry, and evict the least recently used if the cache is then too large."""
    path, body, limit = cache_folder() / key, _join(parts), max_bytes()
    entry = _checksum(key, body) + body
    if len(entry) > limit or not environment.caches_files():
        return
    try:
        write_atomically(path, entry)
    except OSError:
        return
    _mark_used(path)
    account = path.parent, limit
    _room[account] = _room.get(account, 0) - len(entry)
    if _room[account] < 0:
        _room[account] = min(limit - _evict(limit, path), limit * _UNSCANNED_SHARE)


def entries() -> list[Entry]:
    """Return the entries and any abandoned drafts, the least recently used first."""
    found, abandoned_ns = [], time.time_ns() - _ABANDONED_SECONDS * 10**9
    with suppress(OSError), os.scandir(cache_folder()) as files:
        for file in files:
            if not (match := _FILE_NAME.fullmatch(file.name)):
                continue
            with suppress(OSError):  # Another process may have removed it.
                status = file.stat()
                if not match["draft"] or status.st_mtime_ns < abandoned_ns:
                    kind = "draft" if match["draft"] else match["kind"] or "kernel"
                    found.append(Entry(status.st_mtime_ns, Path(file), kind, status.st_size))
    return sorted(found)


def _evict(limit: int, newest: Path) -> int:
    """Scan the folder, bring it under the limit, and return the bytes that it then holds."""
    found = entries()
    total = sum(entry.size for entry in found)
    if total <= limit:
        return total
    for entry in found:
        if total <= limit * _KEPT_SHARE:
            break
        if entry.path != newest:
            with suppress(OSError):
                entry.path.unlink(missing_ok=True)
                total -= entry.size
    return total


def _mark_used(path: Path) -> None:
    now = time.time_ns()  # The file system's own clock ticks only every few milliseconds.
    try:
        os.utime(path, ns=(now, now))
    except OSError:
        with suppress(OSError):  # One who may write a file, but doesn't own it, can do only this.
            os.utime(path)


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
