"""Guards the code that Python calls by itself, such as a property, and that is never rewritten.

It could test an attribute for None, or for being there, without a word to the `Unmerged` in it.
"""

from __future__ import annotations

import dis
import functools
import sys
from types import CodeType, FrameType, SimpleNamespace

from ...errors import CompileError
from ...locations import Location, is_library_file
from .slots import Unmerged, access_for, is_library_module
from .syntax import HOOKS


def watch(owner: object) -> None:
    """Check each call from now on, since an attribute of `owner` has no one value."""
    is_users = isinstance(owner, SimpleNamespace) or not is_library_module(type(owner).__module__)
    if is_users and sys.getprofile() is None:
        sys.setprofile(_check)


def is_watching() -> bool:
    """Whether `watch` is in effect."""
    return sys.getprofile() is _check


def stop_watching() -> None:
    """Undo `watch`."""
    if is_watching():
        sys.setprofile(None)


def _check(frame: FrameType, event: str, _: object) -> None:
    if event != "call":
        return
    compared, probed = _tested_attributes(frame.f_code)
    for thing in frame.f_locals.values() if compared or probed else ():
        cls: type = type(thing)
        access = access_for(cls)
        for name, value in (access.read(thing) if access else {}).items():
            if type(value) is Unmerged and (
                name in compared or (value.is_partial and name in probed)
            ):
                place = Location(frame.f_code, frame.f_lineno, -1)
                raise CompileError(value.reason.cause, value.reason.hint, place)


@functools.lru_cache(maxsize=8192)
def _tested_attributes(code: CodeType) -> tuple[frozenset[str], frozenset[object]]:
    """Return the attributes that some code tests with `is`, and those it may give to `hasattr`."""
    if HOOKS in code.co_freevars or is_library_file(code.co_filename):
        return frozenset(), frozenset()
    steps = list(dis.get_instructions(code))
    compared = [
        step.argval
        for step, second, third in zip(steps, steps[1:], steps[2:])
        if step.opname == "LOAD_ATTR" and ("_NONE" in second.opname or third.opname == "IS_OP")
    ]
    return frozenset(compared), frozenset(code.co_consts if "hasattr" in code.co_names else ())
