"""How an instruction's semantics are called: on its operands alone, or with the warp."""

from __future__ import annotations

from collections.abc import Callable
from inspect import isgeneratorfunction
from typing import Any

from ..ir import Effect
from ..isa.instruction import Instruction
from ..isa.label import Activity, Label
from ..machine import Warp


def uses_warp(instruction: Instruction) -> bool:
    """Whether its semantics are `execute` rather than `evaluate`."""
    return type(instruction).execute is not Instruction.execute


def may_wait(instruction: Instruction) -> bool:
    """Whether its `execute` is a generator."""
    return isgeneratorfunction(instruction.execute)


def has_evaluate(instruction: Instruction) -> bool:
    """Whether it is a function of each lane's operands."""
    return type(instruction).evaluate is not Instruction.evaluate


def recorded(instruction: Instruction, execute: Callable[..., Any]) -> Callable[..., Any]:
    """Return an `execute` that shows on the launch's timeline, unless it only computes or names."""
    if instruction.effect is Effect.PURE or isinstance(instruction, Label | Activity):
        return execute

    def run(warp: Warp, *operands: Any) -> Any:
        assert warp.device.timeline
        with warp.device.timeline.instruction(warp):
            return execute(warp, *operands)

    def wait(warp: Warp, *operands: Any) -> Any:
        assert warp.device.timeline
        with warp.device.timeline.instruction(warp):
            return (yield from execute(warp, *operands))

    return wait if may_wait(instruction) else run
