"""Choosing operators by timing them, and keeping the choices on disk."""

from __future__ import annotations

import json
import os
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from .. import runtime
from ..errors import WarploomError
from . import choice
from .arguments import ProductArguments
from .providers.cutedsl.gemm import KernelOperator
from .utils.tensor import is_torch_tensor

__all__ = ["Timing", "TuningFileError", "autotune", "time_operators"]

FILE_VERSION = 1
_ROUNDS = 11


class TuningFileError(WarploomError):
    """The file of choices is damaged, or is from another version. It has been left as it is."""


class Timing(NamedTuple):
    """The GPU's time for one run."""

    operator: KernelOperator
    microseconds: float


@contextmanager
def autotune(
    candidates: int = 16, *, folder: str | os.PathLike[str] | None = None, progress: bool = True
) -> Iterator[None]:
    """Have the one-line calls of all threads choose by timing, for the duration.

    The first call of each problem times the `candidates` that the cost model ranks best, unless
    the GPU's file in `folder` has a choice. The folder is by default `autotune` in the cache. The
    simulator, and a call under graph capture, time nothing.
    """
    if candidates < 1:
        raise ValueError(f"there must be at least one candidate, not {candidates}")
    where = Path(folder) if folder is not None else runtime.cache_folder() / "autotune"

    def choose(args: ProductArguments, ranked: Iterator[KernelOperator]) -> KernelOperator | None:
        device = runtime.device_properties(runtime.choose_place(args.devices()))
        operators = list(ranked)
        if not _can_time(args, device):
            return operators[0]
        file, problem = ChoiceFile(where, device.name), operators[0].describe(args)
        name = file.read().get(problem, {}).get("operator")
        for operator in operators:
            if operator.metadata.operator_name == name:
                return operator
        if _is_capturing():
            return None
        best = time_operators(args, operators[:candidates], progress=progress)[0]
        file.add(problem, best)
        return best.operator

    with choice.chosen_by(choose):
        yield


def time_operators(
    args: ProductArguments, operators: Sequence[KernelOperator], *, progress: bool = False
) -> list[Timing]:
    """Return the times of warploom's operators on CUDA torch tensors, the fastest first.

    Each starts with the operands out of L2. The outputs are left as they were found.
    """
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import track

    device = runtime.device_properties(runtime.choose_place(args.devices()))
    if not _can_time(args, device):
        raise ValueError("only torch tensors on a GPU can be timed")
    owners: list[Any] = [tensor.view.owner for tensor in args.outputs().values()]
    outputs = [owner.detach() for owner in owners]
    saved = [output.clone() for output in outputs]
    title = escape(f"Tuning {args.sizes}")
    shown = track(operators, title, console=Console(stderr=True), disable=not progress)
    try:
        timings = [Timing(x, _time(x.prepare(args), device)) for x in shown]
    finally:
        for output, before in zip(outputs, saved):
            output.copy_(before)
    return sorted(timings, key=lambda timing: timing.microseconds)


def _can_time(args: ProductArguments, device: runtime.DeviceProperties) -> bool:
    owners = [tensor.view.owner for tensor in args.tensors().values()]
    return device.place.device is not None and all(map(is_torch_tensor, owners))


def _is_capturing() -> bool:
    import torch

    return bool(torch.cuda.is_current_stream_capturing())


def _time(launch: Callable[[], None], device: runtime.DeviceProperties) -> float:
    import torch

    with torch.cuda.device(device.place.device):
        # Reading this empties L2, and keeps the GPU busy while the host queues the launch.
        other_data = torch.zeros(device.l2_bytes, dtype=torch.float32, device="cuda")
        pairs = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(_ROUNDS)]
        for start, end in pairs:
            other_data.sum()
            start.record()
            launch()
            end.record()
        pairs[-1][1].synchronize()
    return float(median(start.elapsed_time(end) for start, end in pairs) * 1e3)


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

    def add(self, problem: str, best: Timing) -> None:
        """Publish the file in one step, with whatever other processes have added by now."""
        entry = {"operator": best.operator.metadata.operator_name, "us": round(best[1], 2)}
        choices = self.read() | {problem: entry}
        content = {"version": FILE_VERSION, "device": self._device_name, "choices": choices}
        draft = self.path.with_suffix(f".{os.urandom(8).hex()}.draft")
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")
            draft.replace(self.path)
        except OSError as error:
            with suppress(OSError):
                draft.unlink()
            warnings.warn(f"the tuned choice is not kept in {self.path}: {error}", stacklevel=2)

    def _refusal(self, fault: str) -> TuningFileError:
        return TuningFileError(
            f"the file of tuned choices, {self.path}, {fault}; repair or delete it"
        )
