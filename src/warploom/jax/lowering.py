"""From compiled code to a custom call in StableHLO."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import jax

from .. import runtime
from ..runtime import Argument, Executable, LaunchPlan, saving
from ..runtime.devices import gpu_device
from ..runtime.frameworks.jax import simulation_key
from ..runtime.settings import is_simulation_local
from . import execution
from .execution import CAPTURABLE, UNCAPTURABLE
from .program import Form, Program

_names: dict[Hashable, bytes] = {}


def gpus() -> list[int]:
    """Return the ordinals of the GPUs that JAX uses in this process."""
    try:
        ordinals = [device.local_hardware_id for device in jax.local_devices(backend="cuda")]
    except RuntimeError:
        return []
    if ordinals and not runtime.gpu_count() and runtime.simulation() is None:
        runtime.driver.load()  # It says what is missing.
    return ordinals if runtime.gpu_count() else []


def first_gpu() -> runtime.Device | None:
    """Return the GPU that XLA compiles for, if there is one."""
    return next(map(gpu_device, gpus()), None)


def is_simulated(ctx: Any, platform: str) -> bool:
    """Whether a call that is being lowered will run on the simulator."""
    return platform == "cpu" or (runtime.simulation() is not None and not _is_for_export(ctx))


def _is_for_export(ctx: Any) -> bool:
    return bool(ctx.module_context.lowering_parameters.for_export)


class Code(NamedTuple):
    """What a program runs, and the arguments of that."""

    arguments: tuple[Argument, ...]
    form: Form
    data: bytes
    is_simulated: bool = False


def code_for(
    ctx: Any,
    platform: str,
    plan: Callable[[], LaunchPlan | None],
    executable: Callable[[], Executable],
) -> Code:
    """Return a function's plan if that will do, or else all that was traced of it."""
    simulated = is_simulated(ctx, platform)
    if not simulated and (found := plan()) is not None:
        return Code(found.arguments, "plan", found.to_bytes())
    function = executable()
    if _is_for_export(ctx):
        saved = saving.save(function, machine_code=not simulated).to_bytes()
        return Code(function.arguments, "saved", saved, simulated)
    # XLA may run the call in another thread, which knows only the settings of the process.
    setting = runtime.simulation() if is_simulation_local() else None
    name = _names.setdefault((function, setting and simulation_key(setting)), uuid.uuid4().bytes)
    execution.traced[name] = function, setting
    return Code(function.arguments, "traced", name, simulated)


def custom_call(
    ctx: Any,
    operands: Sequence[Any],
    results: Sequence[Any],
    program: Program,
    code: Code,
    aliases: Mapping[int, int] | None = None,
    is_capturable: bool = True,
) -> Sequence[Any]:
    """Emit the call of a program, with results of some types. Those past `ctx`'s are dropped."""
    data = program._replace(
        is_simulated=code.is_simulated, form=code.form, code=code.data
    ).to_bytes()
    if code.form == "plan" and not _is_for_export(ctx):
        # Loading waits for the GPU, which at run time may be waiting for another in a collective.
        for device in gpus():
            with suppress(ValueError):  # It is refused again if the call does run there.
                execution.runner_of(data).load(device)
    layouts = [buffer.minor_to_major for buffer in program.buffers]
    rule = jax.ffi.ffi_lowering(
        CAPTURABLE if code.form == "plan" and is_capturable else UNCAPTURABLE,
        operand_layouts=layouts[: len(operands)],
        result_layouts=layouts[len(operands) :],
        operand_output_aliases=dict(aliases or {}),
    )
    found = rule(ctx.replace(avals_out=results), *operands, program=data)
    return list(found)[: len(ctx.avals_out)]
