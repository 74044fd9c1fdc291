"""Where an operator's code comes from: this process, the disk cache, a worker, or a trace."""

from __future__ import annotations

import os
from collections.abc import Hashable
from concurrent.futures import Future
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from ... import cute
from ...cute.arguments import TensorArgument
from ...cute.passing import Dynamic, PointerSpec, TensorSpec
from ...frontend.calling.options import Options
from ...frontend.compiled import CompiledFunction
from ...frontend.jit import trace_for
from ...frontend.numeric import Int32, Uint8
from ...ir import Target
from ...runtime import LaunchPlan, LoadedPlan, PlanFormatError, cache, load_plan
from ...runtime.nvrtc import nvrtc_identity
from ...runtime.source import is_as_imported, source_digest
from .workers import workers

if TYPE_CHECKING:
    from .family import KernelOperator

WORKSPACE_ALIGNMENT = 16
WORKSPACE_SPEC = TensorSpec(
    PointerSpec(Uint8, cute.AddressSpace.gmem, WORKSPACE_ALIGNMENT), (Dynamic(64),), (1,)
)


class Kernel(NamedTuple):
    """All that is compiled in of an operator, as data. It serves every size.

    `workspaces` and `integers` name the parameters that the dispatcher itself provides.
    """

    family: type[KernelOperator]
    kind: Hashable
    config: Hashable
    target: Target
    workspaces: tuple[str, ...]
    integers: tuple[str, ...]

    @property
    def is_shipped(self) -> bool:
        """Whether it is warploom's own, whose code changes only with the package's source."""
        return self.family.__module__.startswith("warploom.")


# A module is never unloaded, so this only grows.
_loaded: dict[tuple[Kernel, int], LoadedPlan] = {}
_in_background: dict[Kernel, Future[bytes]] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_background.clear)


@lru_cache(maxsize=256)
def compiled(kernel: Kernel) -> CompiledFunction:
    """Trace a kernel. The simulator needs this; a GPU needs only its plan."""
    function, examples = kernel.family._entry_point(kernel.kind, kernel.config)
    examples |= {name: TensorArgument(WORKSPACE_SPEC) for name in kernel.workspaces}
    examples |= {name: Int32(1) for name in kernel.integers}
    # What is fused would depend on the config, and configs that stand in must give the same bits.
    return trace_for(kernel.target, function, examples, Options(fmad=False))


def loaded(kernel: Kernel, device: int) -> LoadedPlan:
    """Return a kernel on a device, however long that takes."""
    found = at_hand(kernel, device)
    if found is None:
        job = _in_background.get(kernel)
        if job is not None and not job.cancel():
            job.exception()  # It has begun, so it will end sooner than a new compilation.
        found = at_hand(kernel, device) or _load(kernel, _new_plan(kernel), device)
    return found


def at_hand(kernel: Kernel, device: int, reads_disk: bool = True) -> LoadedPlan | None:
    """Return a kernel on a device, if that takes no compiling and no waiting."""
    found = _loaded.get((kernel, device))
    if found is None:
        plan = _arrived_plan(kernel) or (_stored_plan(kernel) if reads_disk else None)
        found = None if plan is None else _load(kernel, plan, device)
    return found


def can_compile_in_background(kernel: Kernel) -> bool:
    """Whether a worker would compile the same code as this process, and has not failed to."""
    job = _in_background.get(kernel)
    has_failed = job is not None and job.done() and not job.cancelled() and job.exception()
    return _key(kernel) is not None and not has_failed


def compile_in_background(kernel: Kernel, worker_limit: int) -> Future[bytes]:
    """Have a worker compile a kernel, unless one has been asked to."""
    job = _in_background.get(kernel)
    if job is None or job.cancelled():
        job = _in_background[kernel] = workers.submit(worker_limit, _work, kernel, _key(kernel))
    return job


def is_being_compiled(kernel: Kernel) -> bool:
    """Whether a worker has begun on a kernel."""
    return kernel in _in_background and _in_background[kernel].running()


def is_stored(kernel: Kernel) -> bool:
    """Whether the disk cache has a kernel's plan."""
    key = _key(kernel)
    return key is not None and cache.contains(key)


def plan_of(kernel: Kernel) -> LaunchPlan:
    """Return a kernel's plan, and leave it on disk. No GPU is needed."""
    return _arrived_plan(kernel) or _stored_plan(kernel) or _new_plan(kernel)


def _load(kernel: Kernel, plan: LaunchPlan, device: int) -> LoadedPlan:
    return _loaded.setdefault((kernel, device), load_plan(plan, device))


def _key(kernel: Kernel) -> str | None:
    """A user's kernel has none, since only tracing it tells what its code is now."""
    digest = source_digest() if kernel.is_shipped else None
    return digest and cache.make_key(repr(kernel), digest, nvrtc_identity(), kind="plan")


def _stored_plan(kernel: Kernel) -> LaunchPlan | None:
    key = _key(kernel)
    if parts := key and cache.load(key):
        with suppress(PlanFormatError):
            return LaunchPlan.from_bytes(parts[0])
    return None


def _arrived_plan(kernel: Kernel) -> LaunchPlan | None:
    job = _in_background.get(kernel)
    if job is None or not job.done() or job.cancelled() or job.exception():
        return None
    return LaunchPlan.from_bytes(job.result())


def _new_plan(kernel: Kernel) -> LaunchPlan:
    plan, key = compiled(kernel).plan, _key(kernel)
    if key is not None and is_as_imported():
        cache.store(key, [plan.to_bytes()])
    return plan


def _work(kernel: Kernel, key: str) -> bytes:
    """What a worker does. If it fails, the caller compiles the kernel, and so meets the error."""
    plan = plan_of(kernel)
    if _key(kernel) != key or not is_as_imported():
        raise RuntimeError("the worker runs other code than its caller")
    return plan.to_bytes()
