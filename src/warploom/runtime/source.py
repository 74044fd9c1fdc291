"""The digest of warploom's own source, which stands for the compiler and the shipped kernels."""

from __future__ import annotations

import os
from functools import cache
from hashlib import sha256
from pathlib import Path

from .. import lazy

_ROOT = Path(lazy.__file__).parent


@cache
def _files() -> list[Path]:
    return sorted(_ROOT.rglob("*.py"))


def is_as_imported() -> bool:
    """Whether the files are those that this process runs. An upgrade or an edit ends that."""
    try:
        return max(file.stat().st_ctime_ns for file in _files()) <= lazy.IMPORTED_NS
    except (OSError, ValueError):  # A file is gone, or the package has no source.
        return False


@cache
def source_digest() -> str | None:
    """Return the digest, or None if the files no longer say what this process runs."""
    digest = sha256()
    try:
        for file in _files():
            digest.update(sha256(file.read_bytes()).digest())
    except OSError:
        return None
    return digest.hexdigest() if is_as_imported() else None


@cache
def source_identity() -> str:
    """Return the digest, or where there is none, a text as long that no other process has."""
    return source_digest() or os.urandom(32).hex()
