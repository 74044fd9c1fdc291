"""Choosing operators by timing them, and keeping the choices on disk."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple, cast

from .. import runtime
from ..runtime.cache import tuning_folder
from ..testing import timing
from .arguments import DenseTensor, GatheredOperand, RuntimeArguments, ScaledOperand
from .dispatcher import KernelOperator, chosen_by
from .dispatcher.family import device_of
from .tuning_file import ChoiceFile, TuningFileError
from .utils.tensor import is_torch_tensor

__all__ = ["Timing", "TuningFileError", "autotune", "time_operators"]

# Operands of this many times L2's size leave next to nothing in it, and are not copied.
_L2_MULTIPLE_WITHOUT_COPIES = 8

_Operand = DenseTensor | ScaledOperand | GatheredOperand


class Timing(NamedTuple):
    """The GPU's time for one run."""

    operator: KernelOperator
    microseconds: float


@contextmanager
def autotune(
    candidates: int = 16, *, folder: str | os.PathLike[str] | None = None, progress: bool = True
) -> Iterator[None]:
    """Have the one-line calls of all threads choose by timing, for the duration.

    The first call of each problem times the `candidates` that are ranked best, unless
    the GPU's file in `folder` has a choice. The folder is by default `autotune` in the cache. The
    simulator, and a call under graph capture, time nothing.
    """
    if candidates < 1:
        raise ValueError(f"there must be at least one candidate, not {candidates}")
    where = Path(folder) if folder is not None else tuning_folder()

    def choose(args: RuntimeArguments, ranked: Iterator[KernelOperator]) -> KernelOperator | None:
        device = device_of(args)
        operators = list(ranked)
        file, problem = ChoiceFile(where, device.name), operators[0]._tuning_key(args)
        name = file.read().get(problem, {}).get("operator")
        for operator in operators:
            if operator.metadata.operator_name == name:
                return operator
        if not _can_time(args, device):
            return operators[0]
        if _is_capturing():
            return None
        best = time_operators(args, operators[:candidates], progress=progress)[0]
        file.add(problem, best.operator.metadata.operator_name, best.microseconds)
        return best.operator

    with chosen_by(choose):
        yield


def time_operators(
    args: RuntimeArguments, operators: Sequence[KernelOperator], *, progress: bool = False
) -> list[Timing]:
    """Return the times of some `KernelOperator`s on CUDA torch tensors, the fastest first.

    They are timed as the cost model's data was: in CUDA graphs, on copies of the operands that are
    out of L2. The outputs are left as they were found.
    """
    import torch
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import track

    device = device_of(args)
    if not _can_time(args, device):
        raise ValueError("only torch tensors on a GPU can be timed")
    if not operators or not all(tensor.numel() for tensor in args.outputs().values()):
        return [Timing(operator, 0.0) for operator in operators]
    owners: list[Any] = [tensor.view.owner for tensor in args.outputs().values()]
    outputs = [owner.detach() for owner in owners]
    saved = [output.clone() for output in outputs]
    title = escape(f"Tuning {args._title()}")
    shown = track(operators, title, console=Console(stderr=True), disable=not progress)
    size = max(operator.get_workspace_size(args).size_bytes for operator in operators)
    workspace = outputs[0].new_empty(size, dtype=torch.uint8) if size else None
    try:
        with torch.cuda.device(device.ordinal):
            timings = map(Timing, operators, _time(args, shown, workspace, device.l2_bytes))
    finally:
        timing.release_memory()
        for output, before in zip(outputs, saved):
            output.copy_(before)
    return sorted(timings, key=lambda each: each.microseconds)


def _can_time(args: RuntimeArguments, device: runtime.DeviceProperties) -> bool:
    owners = [tensor.view.owner for tensor in args.tensors().values()]
    return device.ordinal is not None and all(map(is_torch_tensor, owners))


def _is_capturing() -> bool:
    import torch

    return bool(torch.cuda.is_current_stream_capturing())


def _time(
    args: RuntimeArguments, operators: Iterable[KernelOperator], workspace: Any, l2_bytes: int
) -> list[float]:
    graphs: list[timing.Graph] = []
    rotation: list[RuntimeArguments] = []
    for operator in operators:
        run = partial(operator.run, compiled_artifact=operator.compile(args), workspace=workspace)
        run(args)  # Nothing can be loaded during a capture.
        if not rotation:
            estimate = timing.once(timing.capture_warm([partial(run, args)]))
            rotation = _rotation(args, timing.ranking_calls(estimate), l2_bytes)
        graphs.append(timing.capture_warm([partial(run, each) for each in rotation]))
    return timing.fastest(graphs)


def _rotation(args: RuntimeArguments, calls: int, l2_bytes: int) -> list[RuntimeArguments]:
    """Return the arguments of each call of a graph, so that none finds its operands in L2."""
    used = args.tensors()
    names = [x for x, y in vars(args).items() if isinstance(y, _Operand) and x in used]
    tensors = [x for name in names for x in getattr(args, name).tensors(name).values()]
    set_bytes = sum(high - low for low, high in (tensor.view.span for tensor in tensors))
    sets = [args]
    if 0 < set_bytes < _L2_MULTIPLE_WITHOUT_COPIES * l2_bytes:
        for _ in range(min(calls, timing.input_set_count(set_bytes, l2_bytes)) - 1):
            sets.append(copy.copy(args))
            for name in names:
                setattr(sets[-1], name, _copy_of(getattr(args, name)))
    return list(islice(cycle(sets), calls))


def _copy_of(operand: _Operand) -> Any:
    """Return an operand whose values lie elsewhere, with the same strides."""
    import torch

    made = copy.copy(operand)
    if isinstance(made, GatheredOperand):
        made.source = _copy_of(made.source)
    elif isinstance(made, ScaledOperand):
        made.quantized = _copy_of(made.quantized)
    elif made.numel():
        view = made.tensor.view
        owner = cast(Any, view.owner).detach()
        length = 1 + sum((extent - 1) * step for extent, step in zip(owner.shape, owner.stride()))
        memory = owner.as_strided((length,), (1,)).view(torch.uint8).clone()
        clone = memory.view(owner.dtype).as_strided(owner.shape, owner.stride())
        made.tensor = copy.copy(made.tensor)
        address = clone.data_ptr() + view.address - owner.data_ptr()
        made.tensor.view = view._replace(address=address, owner=clone)
    return made
