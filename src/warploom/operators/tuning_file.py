"""The file in which autotuning keeps its choices. Processes may share it."""

from __future__ import annotations

import json
import re
import warnings
from pathlib import Path
from typing import Any

from ..errors import WarploomError
from ..runtime.atomic_files import write_atomically

FILE_VERSION = 1
_LOCK_SECONDS = 60


class TuningFileError(WarploomError):
    """The file of choices is damaged, or is from another version. It has been left as it is."""


class ChoiceFile:
    """The choices for one model of GPU."""

    def __init__(self, folder: Path, device_name: str) -> None:
        self._device_name = device_name
        self.path = folder / f"{re.sub(r'[^A-Za-z0-9]+', '-', device_name)}.json"

    def read(self) -> dict[str, dict[str, Any]]:
        """Return each problem's choice."""
        try:
            content = json.loads(self.path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except (OSError, ValueError, RecursionError) as error:
            raise self._refusal(f"can't be read ({error})") from None
        if not isinstance(content, dict) or "version" not in content:
            raise self._refusal("has no version")
        if content["version"] != FILE_VERSION:
            raise self._refusal(f"is of version {content['version']!r}, not {FILE_VERSION}")
        choices = content.get("choices")
        if not isinstance(choices, dict) or not all(
            isinstance(entry, dict) and isinstance(entry.get("operator"), str)
            for entry in choices.values()
        ):
            raise self._refusal("has malformed choices")
        return choices

    def add(self, problem: str, operator_name: str, microseconds: float) -> None:
        """Publish the file in one step, with whatever other processes have added by now."""
        from filelock import FileLock

        entry = {"operator": operator_name, "us": round(microseconds, 2)}
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(self.path.with_suffix(".lock"), timeout=_LOCK_SECONDS):
                choices = self.read() | {problem: entry}
                content = {"version": FILE_VERSION, "device": self._device_name, "choices": choices}
                write_atomically(self.path, (json.dumps(content, indent=1) + "\n").encode())
        except (OSError, NotImplementedError) as error:  # Some file systems have no locks.
            warnings.warn(f"the tuned choice is not kept in {self.path}: {error}", stacklevel=2)

    def _refusal(self, fault: str) -> TuningFileError:
        return TuningFileError(
            f"the file of tuned choices, {self.path}, {fault}; repair or delete it"
        )
