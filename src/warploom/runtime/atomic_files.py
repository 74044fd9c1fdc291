"""Writing files so that no reader ever sees half of one."""

from __future__ import annotations

import errno
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

#: What follows a file's name while it is being written.
DRAFT_SUFFIX = r"\.[0-9a-f]{16}\.draft"


def write_atomically(path: Path, data: bytes) -> None:
    """Make or replace a file in one step, so that no reader sees half of it."""
    write_together({path: data})


def write_together(files: Mapping[Path, bytes]) -> None:
    """Make or replace some files, each in one step, and none until all have been written."""
    drafts = {path: path.with_name(f"{path.name}.{os.urandom(8).hex()}.draft") for path in files}
    try:
        for path, draft in drafts.items():
            if path.is_dir():
                raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(files[path])
        for path, draft in drafts.items():
            draft.replace(path)
    except BaseException:
        for draft in drafts.values():
            with suppress(OSError):
                draft.unlink()
        raise
