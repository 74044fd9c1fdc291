"""The names that a function returns. They are read from its bytecode, so no source is needed."""

from __future__ import annotations

import dis
from types import CodeType

from ...kernels.fusion.program import RESULT


def returned_names(code: CodeType) -> tuple[str, ...] | None:
    """Return the variables in a function's `return`. One value without a name is D.

    None means that several are returned, and not always the same variables.
    """
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    found = {
        _names(steps[: end + 1]) for end, step in enumerate(steps) if step.opname == "RETURN_VALUE"
    }
    if len(found) == 1 and code.co_name != "<lambda>":
        return found.pop()
    if all(names and len(names) == 1 for names in found):
        return (RESULT,)
    return found.pop() if len(found) == 1 else None


def _names(steps: list[dis.Instruction]) -> tuple[str, ...] | None:
    is_tuple = steps[-2].opname in ("BUILD_TUPLE", "BUILD_LIST")
    count = steps[-2].argval if is_tuple else 1
    names: list[str] = []
    at = len(steps) - (2 if is_tuple else 1)
    while len(names) < count:
        loaded = _loaded(steps[at - 1])
        if not loaded or steps[at].is_jump_target:  # Another path may bring another value.
            return None if is_tuple else (RESULT,)
        names[:0], at = loaded, at - 1
    return tuple(names[len(names) - count :])


def _loaded(step: dis.Instruction) -> list[str]:
    """Newer Pythons fuse a load with the load or the store before it."""
    if step.opname == "STORE_FAST_LOAD_FAST":
        return [step.argval[1]]
    if step.opname.startswith(("LOAD_FAST", "LOAD_DEREF")):
        return list(step.argval) if isinstance(step.argval, tuple) else [step.argval]
    return []
