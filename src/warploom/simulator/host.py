"""The semantics of instructions in host code, on Python numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import MemoryAccessError
from ..ir import Bounds, Effect, Number
from ..isa.arithmetic import Division
from ..isa.assumption import Assume
from ..isa.debug import Print, Refuse, Trap
from ..isa.instruction import Instruction
from ..isa.memory import Load, Store, Transfer
from ..isa.tensor_map import EncodeTensorMap
from ..locations import Location, located
from ..machine import GlobalMemory
from ..machine.checks.footprint import footprint_of
from ..machine.checks.overruns import Reach, in_global
from ..machine.checks.reports import Site


def host_semantics(
    instruction: Instruction,
    memory: Callable[[], GlobalMemory],
    location: Location | None = None,
    bounds: Bounds | None = None,
) -> Callable[..., Any]:
    """Return a function that does any instruction that `runs_on_host`.

    It takes the operands and returns None, the result, or a tuple of several. `memory()` is
    asked for the tensors of the present call at each load or store, whose tensor has `bounds`.
    """
    site = Site(instruction.name, location)
    reach = Reach(bounds, None) if bounds and bounds.argument else None
    match instruction:
        case Load():

            def load(address: int, *policy: int) -> Any:
                values = _elements(instruction, site, memory(), address, reach).tolist()
                return values[0] if instruction.count == 1 else tuple(values)

            return load
        case Store():

            def store(address: int, *values: Number) -> None:
                elements = _elements(instruction, site, memory(), address, reach)
                elements[:] = values[: instruction.count]

            return store
        case Print():
            return lambda *numbers: print(instruction.render(*numbers), end="")
        case Refuse():

            def refuse() -> None:
                raise ValueError(located(instruction.message, location))

            return refuse
        case Trap():

            def trap() -> None:
                raise AssertionError(instruction.message)

            return trap
        case EncodeTensorMap():
            return instruction.build
        case Assume() | Division():
            return instruction.fold
    if instruction.effect not in (Effect.PURE, Effect.PARTIAL):
        raise NotImplementedError(f"{instruction.name} has no semantics in host code")
    return lambda *numbers: _evaluate(instruction, numbers)


def _evaluate(instruction: Instruction, numbers: tuple[Number, ...]) -> Any:
    folded = instruction.fold(*numbers)
    if folded is not None:
        return folded
    operands = [type.dtype.type(number) for type, number in zip(instruction.operand_types, numbers)]
    with np.errstate(all="ignore"):
        results = instruction.evaluate(*operands)
    if isinstance(results, tuple):
        return tuple([np.asarray(result).item() for result in results])
    return np.asarray(results).item()


def _elements(
    transfer: Transfer, site: Site, memory: GlobalMemory, address: int, reach: Reach | None
) -> Any:
    size, writing = transfer.bytes, isinstance(transfer, Store)
    region = memory.find(address, address + size, writing)
    if region is None:
        rule, target = memory.explain_fault(address, size)
    elif stray := in_global(memory, reach, region, *footprint_of(np.uint64(address), 1, size)):
        rule, _, target = stray
    else:
        return region.data[address - region.address :][:size].view(transfer.type.dtype)
    summary = f"host code {'writes' if writing else 'reads'} {target}"
    raise MemoryAccessError(f"{summary}\n{site.show('on the host')}", rule)
